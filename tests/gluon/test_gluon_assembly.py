"""Assembly sees each element in the thread and the register that its layout names."""

import numpy as np
import pytest
from gluon_support import COLUMNS, PLAIN, ROWS, counting, places

from despina.errors import CompilationError
from despina.experimental import gluon
from despina.experimental.gluon import language as gl

LAYOUTS = [
    ROWS.value,
    COLUMNS.value,
    gl.NVMMADistributedLayout([2, 0], [4, 1], [16, 8]),
    # A spare register, and warps that hold copies.
    gl.DistributedLinearLayout(
        [[0, 16], [0, 0], [1, 0], [0, 1], [16, 0]],
        [[0, 2], [0, 4], [0, 8], [2, 0], [4, 0]],
        [[0, 0], [8, 0]],
        [],
        [32, 32],
    ),
    # Bases that combine bits.
    gl.DistributedLinearLayout(
        [[0, 1], [1, 2], [16, 0]],
        [[0, 2], [0, 4], [2, 8], [2, 0], [4, 0]],
        [[0, 16], [8, 1]],
        [],
        [32, 32],
    ),
]

pytestmark = pytest.mark.parametrize("device", ["cuda"], indirect=True)


def elements_by_thread(layout):
    """For each thread and register, the flat index in a tile of 32 by 32."""
    linear = gl.to_linear_layout(layout, [32, 32])
    table = np.zeros(1, int)
    for row, column in linear.reg_bases + linear.lane_bases + linear.warp_bases:
        table = np.concatenate([table, table ^ (32 * row + column)])
    return table.reshape(128, -1)


@gluon.constexpr_function
def weigh(outputs, inputs):
    (total,), (count,) = outputs
    elements, (start,) = inputs
    steps = [f"mad.lo.s32 {total}, {total}, 3, {element};" for element in elements]
    return f"mov.b32 {count}, {len(elements)}; mov.b32 {total}, {start};" + "".join(steps)


@gluon.jit
def weigh_registers(out, x, start, layout: gl.constexpr):
    threads = gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0]))
    operands = [gl.load(x + places(32, 32, layout)), start]
    results: gl.constexpr = (threads.type, gl.int32)
    total, count = gl.inline_asm(weigh, ("=&r", "=r", "r", "r"), operands, results, is_pure=True)
    gl.store(out + threads, total)
    gl.store(out + 128, count)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_tile_is_all_of_a_threads_registers(ampere, layout):
    out, table = np.zeros(129, "i4"), elements_by_thread(layout)
    weigh_registers[(1,)](out, counting(1024), 5, layout)
    expected = np.full(128, 5, "i4")
    for column in table.T.astype("i4"):
        expected = 3 * expected + column
    assert list(out) == [*expected, table.shape[1]]


@gluon.constexpr_function
def number(outputs, inputs):
    lines = [f"mov.u32 {o}, %tid.x; mad.lo.s32 {o}, {o}, 100, {n};" for n, o in enumerate(*outputs)]
    return "\n".join(lines)


@gluon.jit
def number_registers(out, layout: gl.constexpr):
    at = places(32, 32, layout)
    gl.store(out + at, gl.inline_asm(number, ("=r",), result_types=at.type))


@pytest.mark.parametrize("layout", [LAYOUTS[1], LAYOUTS[4]])
def test_a_result_is_made_of_registers(ampere, layout):
    out, table = np.zeros(1024, "i4"), elements_by_thread(layout)
    number_registers[(1,)](out, layout)
    assert (out[table] == 100 * np.arange(128)[:, None] + np.arange(8)).all()


@gluon.jit
def swap_lanes(out, x, layout: gl.constexpr):
    at = places(32, 32, layout)
    code: gl.constexpr = "shfl.sync.bfly.b32 $0, $1, 4, 31, -1;"
    swapped = gl.inline_asm_elementwise(code, "=r,r", [gl.load(x + at)], gl.int32, True, 1)
    gl.store(out + at, swapped)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_shuffle_meets_the_layouts_own_lanes(ampere, layout):
    out, table = np.zeros(1024, "i4"), elements_by_thread(layout)
    swap_lanes[(1,)](out, counting(1024), layout)
    assert (out[table] == table[np.arange(128) ^ 4]).all()


@gluon.jit
def read_a_slice(out, x, stage, PURE: gl.constexpr):
    tiles = gl.allocate_shared_memory(gl.float16, [2, 32, 32], PLAIN)
    tiles.index(stage).store(gl.load(x + places(32, 32, ROWS)))
    gl.barrier()
    threads = gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0]))
    code: gl.constexpr = "{ .reg .b32 at; mad.lo.u32 at, $2, 2, $1; ld.shared.b16 $0, [at]; }"
    rows = tiles.index(stage).slice(16, 16)
    halves: gl.constexpr = threads.type.with_element_ty(gl.float16)
    gl.store(out + threads, gl.inline_asm(code, "=h,r,r", [rows, threads], halves, PURE))


def test_a_view_is_its_address(ampere):
    x, out = counting(1024, dtype="f2"), np.zeros(128, "f2")
    read_a_slice[(1,)](out, x, 1, False)
    assert (out == x[512:640]).all()
    with pytest.raises(CompilationError, match="cannot be pure"):
        read_a_slice[(1,)](out, x, 1, True)


@gluon.jit
def copy_between_views(out):
    threads = gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0]))
    flat: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
    target = gl.allocate_shared_memory(gl.int32, [128], flat)
    source = gl.allocate_shared_memory(gl.int32, [128], flat, threads)
    code: gl.constexpr = """{ .reg .b32 at, word;
        mad.lo.s32 at, $2, 4, $1; ld.shared.b32 word, [at];
        mad.lo.s32 at, $2, 4, $0; st.shared.b32 [at], word; }"""
    gl.inline_asm(code, "r,r,r", [target, source, threads])
    gl.store(out + threads, target.gather(127 - threads, 0))


def test_a_barrier_follows_for_each_of_its_views(ampere):
    out = np.zeros(128, "i4")
    copy_between_views[(1,)](out)
    assert (out == counting(128)[::-1]).all()
