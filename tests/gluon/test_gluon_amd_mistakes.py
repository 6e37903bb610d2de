"""Planted mistakes with a wave's copies. The simulator names the lines that are marked for each."""

import re
from pathlib import Path

import numpy as np
import pytest
from gluon_amd_support import COLUMNS, ROWS, on
from gluon_support import counting, places

from despina.errors import KernelFault
from despina.experimental import gluon
from despina.experimental.gluon import language as gl
from despina.experimental.gluon.language.amd.cdna4 import async_copy

pytestmark = on("gfx950")

STEPS = gl.constexpr(4)
SWIZZLED = gl.constexpr(gl.SwizzledSharedLayout(8, 1, 8, [1, 0]))


@gluon.jit
def buffered(out, x, BUG: gl.constexpr):
    tiles = gl.allocate_shared_memory(gl.int16, [2, 32, 64], SWIZZLED)
    at = places(32, 64, ROWS)
    async_copy.global_load_to_shared(tiles.index(0), x + at)  # first copy
    if BUG != "no first commit":
        async_copy.commit_group()
    for step in range(STEPS):
        into = tiles.index((step + (BUG != "same tile")) % 2)
        async_copy.buffer_load_to_shared(into, x, (step + 1) % STEPS * 2048 + at)  # copy
        if BUG != "no commit":
            async_copy.commit_group()
        if BUG != "no wait" and (BUG != "first wait only" or step == 0):
            async_copy.wait_group(2 if BUG == "short wait" else 1)
        tile = tiles.index((step + (BUG == "wrong tile")) % 2)
        value = async_copy.load_shared_relaxed(tile, ROWS if BUG == "no wait" else COLUMNS)  # read
        gl.store(out + step * 2048 + places(32, 64, value.type.layout), value)
    if BUG != "no last wait":
        async_copy.wait_group(0)
    tiles.index(0).store(at.to(gl.int16) + 1)  # reuse


@gluon.jit
def masked(out, x, BUG: gl.constexpr):
    tile = gl.allocate_shared_memory(gl.int16, [128, 64], SWIZZLED)
    at = places(128, 64, ROWS)
    async_copy.global_load_to_shared(tile, x + at, at < 4096)
    if BUG != "half unwritten":
        async_copy.global_load_to_shared(tile, x + at, at >= 4096)
    async_copy.wait_group(0)
    gl.store(out + places(128, 64, COLUMNS), tile.load(COLUMNS))  # read halves


def run(kernel, bug):
    x = counting(128, 64, dtype="i2")
    out = np.zeros_like(x)
    kernel[(1,)](out, x, bug, num_warps=2)
    assert (out == x).all()


def line_of(mark):
    lines = Path(__file__).read_text().splitlines()
    return next(at for at, line in enumerate(lines, 1) if line.endswith(f"# {mark}"))


@pytest.mark.parametrize("kernel", [buffered, masked])
def test_there_is_no_false_alarm(both_ways, kernel):
    run(kernel, "")


@pytest.mark.parametrize(
    ("kernel", "bug", "complaint", "marks"),
    [
        (buffered, "no wait", "still in flight", ["first copy", "read"]),
        (buffered, "short wait", "still in flight", ["first copy", "read"]),
        (buffered, "first wait only", "still in flight", ["copy", "read"]),
        (buffered, "no commit", "still in flight", ["first copy", "read"]),
        (buffered, "no first commit", "still in flight", ["first copy", "read"]),
        (buffered, "same tile", "still in flight", ["first copy", "copy"]),
        (buffered, "wrong tile", "still in flight", ["copy", "read"]),
        (buffered, "no last wait", "still in flight", ["copy", "reuse"]),
        (masked, "half unwritten", "nothing has written", ["read halves"]),
    ],
)
def test_both_lines_are_named(device, kernel, bug, complaint, marks):
    with pytest.raises(KernelFault, match=complaint) as caught:
        run(kernel, bug)
    named = re.findall(rf"{Path(__file__).name}:(\d+)", str(caught.value))
    assert {line_of(mark) for mark in marks} <= set(map(int, named))
