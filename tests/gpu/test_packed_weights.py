"""Words, scales and indices that many elements of a product share are loaded once, and ahead."""

import re

import ml_dtypes
import numpy as np
import pytest
from gpu_support import operations, product, untouched, whole_numbers

import despina
import despina.language as tl

ROWS, COLUMNS, DEPTH, STEPS = 16, 64, 32, 3


def truncated_quotient(x, divisor):
    return np.sign(x) * (abs(x) // divisor)


@despina.jit
def part(index, RUN: tl.constexpr, HOW: tl.constexpr):
    if HOW == "shift":
        return index >> (RUN.bit_length() - 1)
    if HOW == "wide":
        return index.to(tl.int64) // RUN
    if HOW == "hinted":
        return tl.max_constancy(index // RUN, 1)
    return index // RUN


@despina.jit
def repeated_weights(
    a, w, out, first, limit, DOWN: tl.constexpr, ACROSS: tl.constexpr, HOW: tl.constexpr,
    TRANSPOSED: tl.constexpr,
):  # fmt: skip
    rows, columns = tl.arange(0, 16), tl.arange(0, 64)
    total = tl.zeros((16, 64), tl.float32)
    for start in range(0, 96, 32):
        depth = start + tl.arange(0, 32)
        down = part(first + depth, DOWN, HOW)[:, None] + 64
        across = part(columns + tl.program_id(0) * 64, ACROSS, HOW)[None, :]
        offsets = down + across * 256 if TRANSPOSED else down * 256 + across
        weights = tl.load(w + offsets, depth[:, None] < limit, other=1)
        weights += ((first + depth) % 4)[:, None] + (depth & 1)[:, None]
        x = tl.load(a + rows[:, None] * 96 + depth[None, :])
        total = tl.dot(x, weights.to(tl.float16), total)
    tl.store(out + rows[:, None] * 128 + tl.program_id(0) * 64 + columns[None, :], total)


def run_repeated(first, limit, down, across, how, transposed):
    a, w = whole_numbers(ROWS, DEPTH * STEPS), whole_numbers(256, 256, dtype=np.int32)
    out = untouched(ROWS, 2 * COLUMNS)
    kernel = repeated_weights[(2,)](a, w, out, first, limit, down, across, how, transposed)
    depth = np.arange(DEPTH * STEPS)[:, None]
    rows = (first + depth) // down if how == "shift" else truncated_quotient(first + depth, down)
    weights = (w.T if transposed else w)[rows + 64, np.arange(2 * COLUMNS) // across]
    weights = np.where(depth < limit, weights, 1) + np.fmod(first + depth, 4) + depth % 2
    np.testing.assert_array_equal(out, product(a, weights))
    return kernel


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("down", "across"), [(8, 1), (2, 1), (1, 8), (4, 2), (32, 1), (64, 64), (1, 128), (6, 12)]
)
def test_runs_along_either_axis(down, across, transposed, device):
    run_repeated(0, 96, down, across, "divide", transposed)


@pytest.mark.parametrize("how", ["divide", "shift", "wide", "hinted"])
@pytest.mark.parametrize(("first", "limit"), [(32, 80), (-48, 96), (3, 96), (-5, 96), (16, 67)])
def test_runs_that_are_cut_by_their_start_their_sign_or_a_mask(first, limit, how, device):
    run_repeated(first, limit, 8, 2, how, False)


@pytest.mark.parametrize("transposed", [False, True])
def test_each_word_is_fetched_once(transposed, device):
    kernel = run_repeated(0, 96, 8, 1, "divide", transposed)
    if "scheduled" in kernel.asm and kernel.target.backend == "cuda":
        pipes = re.findall(r"shared<\d+ x i32\[(\d+x\d+)\]", kernel.asm["scheduled"])
        assert pipes == ([] if kernel.options.arch == "sm75" else ["4x64"])


@despina.jit
def fields(
    words, zeros, out, MASK: tl.constexpr, ADDED: tl.constexpr, ZERO_MASK: tl.constexpr,
    ZERO_ADDED: tl.constexpr,
):  # fmt: skip
    i = tl.arange(0, 1024)
    values = (tl.load(words + i) & MASK) + ADDED
    if ZERO_MASK:
        values -= (tl.load(zeros + i) & ZERO_MASK) + ZERO_ADDED
    tl.store(out + i, values.to(out.dtype.element_ty))


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    ("word", "mask", "added", "zero_mask", "zero_added"),
    [
        (np.int32, 15, -8, 0, 0), (np.int32, 15, 0, 15, 1), (np.int32, 15, -8, 7, -32),
        (np.int32, 63, -32, 0, 0), (np.int32, 63, -33, 0, 0), (np.int32, 31, 32, 31, 0),
        (np.int32, 127, -64, 0, 0), (np.int32, 255, 0, 255, 1), (np.int32, 511, -256, 0, 0),
        (np.int32, 511, -256, 255, -256), (np.int32, 1023, -512, 0, 0),
        (np.int32, 1023, 0, 1023, 0),
        (np.int32, 0xF0, -128, 0, 0), (np.uint8, 15, 0, 0, 0), (np.uint8, 0xF0, 0, 0, 0),
        (np.uint8, 15, 0, 15, 0), (np.int8, 127, 100, 0, 0), (np.int8, -16, 0, 0, 0),
        (np.uint32, 15, 0, 15, 0), (np.int16, 63, -32, 0, 0),
    ],
)  # fmt: skip
def test_fields_become_halves_exactly(word, mask, added, zero_mask, zero_added, half, device):
    bits = np.random.default_rng(0).integers(0, 1 << 32, (2, 1024))
    bits[:, :4] = [[0, -1, 0, -1], [0, 0, -1, -1]]
    words, zeros = bits.astype(word)
    out = np.zeros(1024, half)
    fields[(1,)](words, zeros, out, mask, added, zero_mask, zero_added)
    wanted = (words & word(mask)) + word(added)
    if zero_mask:
        wanted -= (zeros & word(zero_mask)) + word(zero_added)
    with np.errstate(over="ignore"):
        assert out.tobytes() == wanted.astype(np.float32).astype(half).tobytes()


def test_a_field_and_its_zero_point_take_one_subtraction(device):
    words = np.zeros(1024, np.int32)
    kernel = fields[(1,)](words, words.copy(), np.zeros(1024, np.float16), 15, 0, 15, 0)
    if "ptx" in kernel.asm:
        assert len(operations(kernel, "on_pairs")) == 4


@despina.jit
def paged(a, b, pages, places, out, length, SCALAR: tl.constexpr, TWICE: tl.constexpr):
    rows, columns = tl.arange(0, 16), tl.arange(0, 64)
    total = tl.zeros((16, 64), tl.float32)
    for start in range(0, length, 32):
        keys = start + tl.arange(0, 32)
        if SCALAR:
            page = tl.load(pages + start // 32)
        else:
            page = tl.load(pages + keys // 32, keys < length, other=7)
        if TWICE:
            page = tl.load(places + page)
        y = tl.load(b + (page * 32 + keys % 32)[:, None] * 64 + columns[None, :])
        x = tl.load(a + rows[:, None] * 256 + keys[None, :], keys[None, :] < length, other=0)
        total = tl.dot(x, y, total)
    tl.store(out + rows[:, None] * 64 + columns[None, :], total)


@pytest.mark.parametrize("twice", [False, True])
@pytest.mark.parametrize("scalar", [False, True])
@pytest.mark.parametrize("length", [0, 5, 64, 227])
def test_indices_are_not_read_past_the_loops_end(length, scalar, twice, device):
    a, b, out = whole_numbers(ROWS, 256), whole_numbers(256, COLUMNS), untouched(ROWS, COLUMNS)
    order, places = (np.random.default_rng(n).permutation(8).astype(np.int32) for n in (1, 2))
    pages = order[: -(-length // 32)].copy()
    paged[(1,)](a, b, pages, places, out, length, scalar, twice)
    chosen = b.reshape(8, 32, COLUMNS)[places[pages] if twice else pages]
    np.testing.assert_array_equal(out, product(a[:, :length], chosen.reshape(-1, COLUMNS)[:length]))
