"""Tiles whose rows are named by a table of pages."""

import numpy as np
import pytest
from gpu_support import operations, product, untouched, whole_numbers

import despina
import despina.language as tl


@despina.jit
def paged(q, cache, table, out, length, PAGE: tl.constexpr, MASK: tl.constexpr):
    heads, dims = tl.arange(0, 16), tl.arange(0, 128)
    queries = tl.load(q + heads[:, None] * 64 + tl.arange(0, 64)[None, :])
    total = tl.zeros((16, 128), tl.float32)
    for first in range(0, length, 64):
        keys = first + tl.arange(0, 64)
        live = keys < length
        known = live
        if MASK == "late":
            known = live & (keys >= 5)
        if MASK == "odd":
            known = live & (keys % 2 == 1)
        if MASK == "shorter":
            known = keys < length - 7
        page = tl.load(table + keys // PAGE, known, 1)
        rows = page.to(tl.int64) * PAGE + keys % PAGE
        reads = live[:, None]
        if MASK == "across":
            reads = (first + dims < length)[None, :]
        values = tl.load(cache + rows[:, None] * 128 + dims[None, :], reads, 0)
        total = tl.dot(queries, values, total)
    tl.store(out + heads[:, None] * 128 + dims[None, :], total)


def check_paged(length, page, mask):
    pages = -(-length // page)
    table = (np.random.default_rng(0).permutation(pages) + 2).astype(np.int32)
    q, cache, out = (
        whole_numbers(16, 64),
        whole_numbers((pages + 2) * page, 128),
        untouched(16, 128),
    )
    kernel = paged[(1,)](q, cache, table, out, length, page, mask)
    keys, dims = np.arange(-(-length // 64) * 64)[:, None], np.arange(128)
    known = {"late": keys >= 5, "odd": keys % 2 == 1, "shorter": keys < length - 7}.get(mask, True)
    rows = np.where(known & (keys < length), table.take(keys // page, mode="clip"), 1) * page
    reads = keys // 64 * 64 + dims < length if mask == "across" else keys < length
    values = np.where(reads, cache[rows + keys % page, dims], 0).reshape(-1, 64, 128)
    np.testing.assert_array_equal(out, product(q, values).sum(0))
    return kernel


@pytest.mark.parametrize("mask", ["same", "late", "odd", "shorter", "across"])
@pytest.mark.parametrize(("length", "page"), [(133, 16), (70, 4), (200, 128), (65, 1)])
def test_a_masked_index_gives_its_other_value_wherever_that_is_read(device, length, page, mask):
    check_paged(length, page, mask)


@pytest.mark.parametrize("device", ["sm_80", "sm_90", "cuda"], indirect=True)
def test_a_thread_loads_one_index_for_all_its_rows(device):
    kernel = check_paged(133, 16, "same")
    # Before the pipe fills, while it does, and in the loop.
    assert len(operations(kernel, "load.global")) == 3
