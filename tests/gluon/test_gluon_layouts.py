"""Each element is where its layout says. The expected bases are those of Triton 3.9."""

import hashlib

import numpy as np
import pytest
import tensor_memory_cases
from gluon_support import COLUMNS, ROWS, counting, places

import despina.language as tl
from despina.errors import CompilationError
from despina.experimental import gluon
from despina.experimental.gluon import language as gl
from despina.gluon.linear import combined

BLOCKED = gl.BlockedLayout([2, 2], [4, 8], [2, 2], [0, 1])
MMA = gl.NVMMADistributedLayout([2, 0], [2, 2], [16, 8])
WGMMA = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 32, 16])
LINEAR = gl.DistributedLinearLayout(
    [[0, 8], [16, 0], [0, 1]],
    [[1, 0], [0, 2], [8, 0], [0, 16], [2, 0]],
    [[0, 4], [4, 0]],
    [],
    [32, 32],
)
MATRIX_LAYOUTS = [
    *(BLOCKED, ROWS.value, COLUMNS.value, MMA, WGMMA, LINEAR),
    *(gl.DotOperandLayout(0, MMA, 2), gl.DotOperandLayout(1, MMA, 4)),
    gl.SliceLayout(1, gl.BlockedLayout([1, 2, 2], [4, 2, 4], [2, 2, 1], [2, 1, 0])),
]


@pytest.mark.parametrize(
    ("layout", "shape", "bases"),
    [
        (BLOCKED, [32, 64], [[64, 1, 1024, 32], [128, 256, 2, 4, 8], [512, 16]]),
        (BLOCKED, [4, 1], [[1], [2, 0, 0, 0, 0], [0, 0]]),
        (gl.SliceLayout(0, BLOCKED), [64], [[1, 32], [0, 0, 2, 4, 8], [0, 16]]),
        (MMA, [64, 32], [[1, 256, 16, 1024], [2, 4, 32, 64, 128], [8, 512]]),
        (MMA, [8, 8], [[1, 0], [2, 4, 8, 16, 32], [0, 0]]),
        (WGMMA, [128, 64], [[1, 512, 8, 16, 32, 4096], [2, 4, 64, 128, 256], [1024, 2048]]),
        (LINEAR, [64, 32], [[8, 512, 1, 1024], [32, 2, 256, 16, 64], [4, 128]]),
        (
            gl.DotOperandLayout(0, MMA, 2),
            [32, 32],
            [[1, 256, 8, 16], [2, 4, 32, 64, 128], [0, 512]],
        ),
        (
            gl.DotOperandLayout(1, MMA, 4),
            [64, 32],
            [[32, 64, 512, 1024, 16], [128, 256, 1, 2, 4], [8, 0]],
        ),
        (
            gl.DotOperandLayout(0, WGMMA, 2),
            [64, 32],
            [[1, 256, 8, 16], [2, 4, 32, 64, 128], [512, 1024]],
        ),
        (gl.DotOperandLayout(1, BLOCKED, 0), [4, 32], [[32, 64, 1], [0, 0, 2, 4, 8], [0, 16]]),
    ],
)
def test_the_bases_of_registers_lanes_and_warps(layout, shape, bases):
    assert list(map(list, layout.spread(shape))) == [*bases, []]


@pytest.mark.parametrize(
    ("layout", "shape", "bases"),
    [
        (gl.SwizzledSharedLayout(4, 2, 4, [1, 0]), [8, 16], [1, 2, 4, 8, 16, 36, 72]),
        (gl.SwizzledSharedLayout(2, 1, 8, [0, 1]), [8, 8], [8, 16, 32, 17, 34, 4]),
        (gl.NVMMASharedLayout(128, 32), [8, 64], [1, 2, 4, 8, 16, 68, 136, 272, 32]),
        (gl.NVMMASharedLayout(64, 32, transposed=True), [32, 8], [8, 16, 32, 64, 1, 34, 68, 128]),
        (gl.NVMMASharedLayout(32, 64, 3), [2, 8, 8], [1, 2, 8, 16, 34, 64, 4]),
        (gl.NVMMASharedLayout(0, 32), [2, 512], [1, 2, 4, 8, 16, 32, 64, 128, 512, 256]),
        (gl.NVMMASharedLayout(32, 16, 3, True), [16, 2, 8], [16, 32, 64, 128, 2, 4, 136, 1]),
    ],
)
def test_the_bases_of_offsets(layout, shape, bases):
    assert layout.offset_bases_for(shape) == bases


@gluon.jit
def note_owners(out, layout: gl.constexpr):
    at = places(32, 32, layout)
    code: gl.constexpr = "mov.u32 $0, %tid.x;"
    gl.store(out + at, gl.inline_asm_elementwise(code, "=r,r", [at], gl.int32, True, 1))


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("layout", MATRIX_LAYOUTS)
def test_each_element_is_in_a_thread_that_its_layout_names(device, layout):
    owners = np.zeros(32 * 32, "i4")
    note_owners[(1,)](owners, layout)
    spread = layout.spread([32, 32])
    registers = {combined(r, spread.registers) for r in range(1 << len(spread.registers))}
    for element, thread in enumerate(owners):
        assert element ^ combined(int(thread), spread.threads) in registers


@gluon.jit
def convert_and_reduce(out, sums, scans, x, first: gl.constexpr, second: gl.constexpr):
    tile = gl.convert_layout(gl.load(x + places(32, 32, first)), second)
    gl.store(out + places(32, 32, second), tile)
    gl.store(sums + gl.arange(0, 32, gl.SliceLayout(1, second)), gl.sum(tile, 1))
    gl.store(scans + places(32, 32, second), gl.cumsum(tile, 0))


@pytest.mark.parametrize("index", range(len(MATRIX_LAYOUTS)))
def test_conversions_reductions_and_scans(ampere, index):
    x = counting(32, 32)
    out, sums, scans = np.zeros_like(x), np.zeros(32, "i4"), np.zeros_like(x)
    convert_and_reduce[(1,)](out, sums, scans, x, MATRIX_LAYOUTS[index - 1], MATRIX_LAYOUTS[index])
    assert (out == x).all() and (sums == x.sum(1)).all() and (scans == x.cumsum(0)).all()


@gluon.jit
def sort_rows(out, best, x, layout: gl.constexpr):
    tile = gl.load(x + places(32, 32, layout))
    gl.store(out + places(32, 32, layout), gl.convert_layout(tl.flip(tl.sort(tile)), layout))
    gl.store(best + places(32, 4, ROWS), gl.convert_layout(tl.topk(tile, 4), ROWS))


@pytest.mark.parametrize("layout", [ROWS.value, MMA])
def test_sorting(ampere, layout):
    x = np.random.default_rng(0).standard_normal((32, 32), "f4")
    out, best = np.zeros_like(x), np.zeros((32, 4), "f4")
    sort_rows[(1,)](out, best, x, layout)
    assert (out == np.sort(x)[:, ::-1]).all() and (best == out[:, :4]).all()


@gluon.jit
def rearrange(out, x):
    tile = gl.load(x + places(32, 32, ROWS))
    even, odd = tile.reshape(32, 16, 2).split()
    swapped = gl.join(odd, even).reshape(32, 32)
    swapped = gl.convert_layout(swapped, ROWS, assert_trivial=True)
    gl.store(out + places(32, 32, COLUMNS), swapped.T)


def test_rearranging_moves_no_element_to_another_thread(ampere):
    x = counting(32, 32)
    out = np.zeros_like(x)
    kernel = rearrange[(1,)](out, x)
    assert (out == x.reshape(32, 16, 2)[..., ::-1].reshape(32, 32).T).all()
    assert kernel.metadata.shared == 0 and "shfl" not in kernel.asm["ptx"]


@gluon.jit
def add_in_chosen_layout(out, x, n):
    at = gl.arange(0, 256)
    total = gl.zeros([256], gl.int32)
    for step in range(n):
        total += at * step
    at = gl.set_auto_layout(at, gl.CoalescedLayout())
    gl.store(out + at, gl.load(x + at) + total)


def test_the_compiler_chooses_a_layout_that_is_not_named(ampere):
    x, out = counting(256), np.zeros(256, "i4")
    add_in_chosen_layout[(1,)](out, x, 4)
    assert (out == 7 * x).all()


@gluon.jit
def add_two(out, first: gl.constexpr, second: gl.constexpr):
    gl.store(out + places(32, 32, first), places(32, 32, second))


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (COLUMNS.value, "Layout mismatch.*use gl.convert_layout"),
        (gl.BlockedLayout([1, 1], [4, 8], [2, 1], [1, 0]), "has 2 warps.*runs on 4"),
        (gl.BlockedLayout([1, 3], [4, 8], [4, 1], [1, 0]), "power of 2, not 3"),
        (
            gl.BlockedLayout([1, 1], [4, 8], [4, 1], [1, 0], [[1, 0]]),
            "is for 2 blocks, but num_ctas is 1",
        ),
        (gl.SwizzledSharedLayout(1, 1, 1, [1, 0]), "expected a layout over threads"),
        (gl.amd.AMDMFMALayout(3, [32, 32, 8], True, [2, 2]), "4 warps of 64 threads"),
    ],
)
def test_a_layout_that_cannot_serve_is_refused(layout, message):
    with pytest.raises(CompilationError, match=message):
        add_two[(1,)](np.zeros(1024, "i4"), ROWS, layout)


def test_layouts_are_drawn():
    layout = gl.BlockedLayout([1, 2], [8, 4], [1, 1], [1, 0])
    drawn = layout.draw([8, 8])
    assert drawn.text().splitlines()[2].split()[:3] == ["T4:0", "T4:1", "T5:0"]
    assert "\x1b[" in drawn.text(colour=True) and "\x1b[" not in drawn.text()
    assert drawn._repr_html_().count("<td") == 64
    swizzled = gl.SwizzledSharedLayout(2, 1, 2, [1, 0]).draw([2, 4], gl.float16)
    assert swizzled.text().splitlines()[2].split() == ["12", "14", "8", "10"]


def test_threads_hold_tensor_memory_as_in_triton():
    """The digest is that of what `tensor_memory_cases.py triton 1000` prints."""
    text = "".join(f"{line}\n" for line in tensor_memory_cases.lines("despina", 1000))
    assert hashlib.sha256(text.encode()).hexdigest().startswith("cb8dc4ad762486f4")
