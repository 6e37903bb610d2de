"""Descriptors that a kernel builds or chooses, im2col, and loads that nothing waits for."""

import itertools

import numpy as np
import pytest
from gluon_support import ROWS, counting, described, fetched, numbers, places

import despina
from despina.compiler import ASTSource, GPUTarget
from despina.errors import CompilationError, KernelFault
from despina.experimental import gluon
from despina.experimental.gluon import language as gl
from despina.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from despina.experimental.gluon.nvidia.hopper import TensorDescriptorIm2Col

SWIZZLED = gl.constexpr(gl.NVMMASharedLayout(128, 32))


@gluon.jit
def group_of(x, bounds, group, stride, padding: gl.constexpr = "zero"):
    first = gl.load(bounds + group)
    shape = [gl.load(bounds + group + 1) - first, 28]
    return tma.make_tensor_descriptor(
        x + first * stride, shape, [stride, 1], [16, 32], SWIZZLED, padding
    )


@gluon.jit
def add_group_numbers(out, sums, x, bounds, groups):
    for group in range(gl.program_id(0), groups, gl.num_programs(0)):
        block = fetched(group_of(x, bounds, group, 32), [0, 0])
        tile = block.load(ROWS)
        gl.store(sums + group, gl.sum(tile))
        block.store(tile + group)
        tma.async_store(group_of(out, bounds, group, 48), [0, 0], block)
        tma.store_wait(0)


def test_each_group_has_a_descriptor_of_its_own(hopper, is_card):
    sizes = np.resize([3, 0, 16, 7, 1, 0, 12], 100_002 if is_card else 13)
    bounds = np.cumsum([0, *sizes], dtype="i4")
    x, out = numbers(bounds[-1], 32), np.zeros((bounds[-1], 48), "f4")
    sums = np.ones(len(sizes), "f4")
    for programs in (3, 30_000) if is_card else (3,):
        add_group_numbers[(programs,)](out, sums, x, bounds, len(sizes))
        assert (out[:, :28] == x[:, :28] + np.repeat(range(len(sizes)), sizes)[:, None]).all()
        assert not out[:, 28:].any()
        assert (sums == np.diff(np.cumsum([0, *x[:, :28].sum(1)])[bounds])).all()


@gluon.jit
def fetch_groups(x, bounds, blocks, landed):
    for group in range(8):
        mbarrier.expect(landed.index(group), 2048)
        source = group_of(x, bounds, 8 * gl.program_id(0) + group, 32, "nan")
        tma.async_load(source, [0, 0], landed.index(group), blocks.index(group))


@gluon.jit
def write_groups(out, blocks, landed):
    for group in range(8):
        mbarrier.wait(landed.index(group), 0)
        at = (8 * gl.program_id(0) + group) * 512 + places(16, 32, ROWS)
        gl.store(out + at, blocks.index(group).load(ROWS))


@gluon.jit
def pad_groups(out, x, bounds):
    blocks = gl.allocate_shared_memory(gl.float32, [8, 16, 32], SWIZZLED)
    landed = mbarrier.allocate_mbarrier(8)
    for group in gl.static_range(8):
        mbarrier.init(landed.index(group), 1)
    roles = [(write_groups, (out, blocks, landed)), (fetch_groups, (x, bounds, blocks, landed))]
    gl.warp_specialize(roles, [1])


def test_a_worker_changes_its_descriptor_while_loads_are_in_flight(hopper, is_card):
    programs = 4000 if is_card else 2
    sizes = np.resize([5, 16, 0, 9, 2], 8 * programs)
    bounds = np.cumsum([0, *sizes], dtype="i4")
    x, out = numbers(bounds[-1], 32), np.zeros((len(sizes), 16, 32), "f4")
    pad_groups[(programs,)](out, x, bounds)
    expected = np.full_like(out, np.nan)
    expected[np.arange(16) < sizes[:, None], :28] = x[:, :28]
    np.testing.assert_array_equal(out, expected)


@gluon.aggregate
class Walk:
    source: tma.tensor_descriptor
    row: gl.tensor


@gluon.jit
def add_by_turns(out, first, second, turns, SWAPS: gl.constexpr):
    total = gl.zeros([16, 32], gl.float32, ROWS)
    walk, other = Walk(first, gl.to_tensor(0)), second
    for _ in range(turns):
        total = 2 * total + fetched(walk.source, [walk.row, 0]).load(ROWS)
        if SWAPS:
            walk, other = Walk(other, walk.row + 1), walk.source
        else:
            walk = Walk(walk.source, walk.row + 1)
    last = first if turns > 2 or not SWAPS else second
    gl.store(out + places(16, 32, ROWS), total + fetched(last, [0, 0]).load(ROWS))


@pytest.mark.parametrize(("turns", "swaps"), [(2, True), (3, True), (3, False)])
def test_loops_and_branches_choose_among_descriptors(hopper, turns, swaps):
    arrays, out = [numbers(20, 32), numbers(24, 64, seed=1)], np.zeros((16, 32), "f4")
    kernel = add_by_turns[(1,)](out, *(described(x, [16, 32]) for x in arrays), turns, swaps)
    total = 0
    for turn in range(turns):
        total = 2 * total + arrays[turn % 2 * swaps][turn : turn + 16, :32]
    assert (out == total + arrays[turns == 2][:16, :32]).all()
    assert ("tensormap" in kernel.asm["ptx"]) == swaps


@gluon.jit
def copy_block(out, x, rows, stride):
    source = tma.make_tensor_descriptor(x, [rows, 32], [stride // 2, 1], [16, 32], SWIZZLED)
    gl.store(out + places(16, 32, ROWS), fetched(source, [0, 0]).load(ROWS))


@pytest.mark.parametrize("device", ["sm_90"], indirect=True)
def test_a_stride_that_tma_cannot_take_is_a_fault(device):
    with pytest.raises(KernelFault, match="multiples of 16 bytes"):
        copy_block[(1,)](numbers(16, 32), numbers(16, 33), 16, 66)


def test_other_launchers_need_pass_no_map():
    signature = {"out": "*fp32", "x": "*fp32", "rows": "i32"}
    source = ASTSource(copy_block, signature, {"stride": 64})
    assert despina.compile(source, GPUTarget("cuda", 90, 32)).has_plain_interface


@gluon.jit
def load_pixels(out, images, corner, offsets):
    block = gl.allocate_shared_memory(images.dtype, images.block_shape, images.layout)
    landed = mbarrier.allocate_mbarrier()
    mbarrier.init(landed, 1)
    mbarrier.expect(landed, images.nbytes_per_cta)
    tma.async_load_im2col(images, corner, offsets, landed, block)
    mbarrier.wait(landed, 0)
    gl.store(out + places(block.shape[0], block.shape[1], ROWS), block.load(ROWS))


@pytest.mark.parametrize(
    ("shape", "block", "steps", "lower", "upper", "corner", "offsets"),
    [
        ((3, 9, 40), (32, 64), (1, 2, 1), (-2,), (1,), (0, 2, 0), (3,)),
        ((2, 5, 7, 32), (64, 32), (1, 1, 1, 1), (-1, -2), (-1, 0), (0, 1, -2, 0), (2, 1)),
        ((40, 6, 9, 64), (512, 32), (1, 2, 3, 1), (0, -1), (-1, -2), (1, 2, 5, 32), (0, 2)),
        ((9, 4, 4, 32), (32, 32), (2, 2, 1, 1), (0, 0), (0, 0), (1, 0, 0, 0), (1, 0)),
        ((2, 3, 4, 5, 32), (128, 32), None, (0, -1, -2), (-1, 0, 1), (0, 1, 0, 2, 0), (1, 2, 0)),
    ],
)
def test_im2col_walks_over_pixels(hopper, shape, block, steps, lower, upper, corner, offsets):
    x, out = counting(*shape, dtype="f4") + 1, np.ones(block, "f4")
    images = TensorDescriptorIm2Col.from_tensor(
        x,
        block,
        SWIZZLED.value,
        element_strides=steps,
        pixel_box_lower_corner=lower,
        pixel_box_upper_corner=upper,
    )
    load_pixels[(1,)](out, images, corner, offsets)
    steps = steps or [1] * x.ndim
    axes = map(range, (corner[0], *lower), (99, *np.add(shape[1:-1], upper)), steps)
    bases = [base for base in itertools.product(*axes) if base >= corner[:-1]][: block[0]]
    pixels = np.array(bases) + (0, *offsets)
    is_inside = ((pixels >= 0) & (pixels < shape[:-1])).all(1)
    channels = x[tuple(pixels[is_inside].T)][:, corner[-1] :][:, : block[1]]
    expected = np.zeros_like(out)
    expected[is_inside, : channels.shape[1]] = channels
    assert (out == expected).all()


def test_im2col_refuses_what_hardware_lacks():
    def images(lower, upper, **choices):
        corners = {"pixel_box_lower_corner": lower, "pixel_box_upper_corner": upper}
        x = numbers(1, 4, 4, 32)
        return TensorDescriptorIm2Col.from_tensor(x, [16, 32], SWIZZLED, **corners, **choices)

    with pytest.raises(ValueError, match="from -128 to 127"):
        images([0, -129], [0, 0])
    with pytest.raises(ValueError, match="no pixel"):
        images([2, 0], [-2, 0])
    with pytest.raises(ValueError, match="from 1 to 8"):
        images([0, 0], [0, 0], element_strides=[1, 9, 1, 1])
    with pytest.raises(CompilationError, match="takes a tensor_descriptor_im2col"):
        load_pixels[(1,)](numbers(16, 32), described(numbers(16, 32), [16, 32]), (0, 0), ())
    with pytest.raises(KernelFault, match="outside the corners"):
        load_pixels[(1,)](numbers(16, 32), images([0, 0], [-1, 0]), (0, 3, 0, 0), (0, 0))


@gluon.jit
def start_load(source, step, blocks, landed, pred=True):
    mbarrier.expect(landed.index(step % 3), 2048, pred)
    tma.async_load(source, [16 * step, 0], landed.index(step % 3), blocks.index(step % 3), pred)


@gluon.jit
def sum_with_spare_loads(out, source, steps, loads, stop):
    blocks = gl.allocate_shared_memory(gl.float32, [3, 16, 32], SWIZZLED)
    landed = mbarrier.allocate_mbarrier(3)
    if stop < 0:
        return
    for stage in gl.static_range(3):
        mbarrier.init(landed.index(stage), 1)
    for step in range(2):
        start_load(source, step, blocks, landed)
    for step in range(steps):
        start_load(source, step + 2, blocks, landed, step + 2 < loads)
        if step == stop:
            return
        mbarrier.wait(landed.index(step % 3), step // 3 & 1)
        gl.store(out + step, gl.sum(blocks.index(step % 3).load(ROWS)))


@pytest.mark.parametrize(
    ("steps", "loads", "stop"), [(0, 9, 9), (5, 9, 9), (5, 6, 9), (7, 9, 4), (5, 9, -1)]
)
def test_the_last_loads_are_awaited(hopper, steps, loads, stop):
    x, out = numbers(160, 32), np.zeros(10, "f4")
    sum_with_spare_loads[(1,)](out, described(x, [16, 32]), steps, loads, stop)
    assert (out == x.reshape(10, -1).sum(1) * (np.arange(10) < min(steps, stop))).all()


@pytest.mark.parametrize("assembly", ["exit;", "ret;", "nanosleep.u32 1;"])
def test_assembly_cannot_end_a_thread_that_holds_a_descriptor(assembly):
    @gluon.jit
    def leave(x, bounds, ASSEMBLY: gl.constexpr):
        fetched(group_of(x, bounds, gl.program_id(0), 32), [0, 0])
        gl.inline_asm_elementwise(ASSEMBLY + " // $0", "=r", [], gl.int32, False, 1)

    signature = {"x": "*fp32", "bounds": "*i32", "ASSEMBLY": "constexpr"}
    source = ASTSource(leave, signature, {"ASSEMBLY": assembly})

    def ptx():
        return despina.compile(source, GPUTarget("cuda", 90, 32)).asm["ptx"]

    if assembly.startswith("nanosleep"):
        assert "tensormap.replace" in ptx()
    else:
        with pytest.raises(CompilationError, match="cannot end a thread"):
            ptx()
