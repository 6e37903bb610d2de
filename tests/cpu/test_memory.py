"""Masks, strides and overlapping arguments, against the interpreter."""

import ctypes
import mmap

import numpy as np
import pytest
from processors import matches_interpreter, native, program_of, run_on, skip_unless_runnable

import despina as triton
import despina.language as tl


@triton.jit
def shifted(X, Out, low, high, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + at, mask=(at >= low) & (high > at), other=3)
    tl.store(Out + at, x + 1, mask=at <= high)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64])
def test_edges(target, dtype):
    x = np.arange(256).astype(dtype)
    matches_interpreter(target, shifted, (2,), x, np.zeros_like(x), 5, 171, BLOCK=128)


@pytest.mark.parametrize("shift", [-37, -1, 0, 1, 37, 128])
def test_a_store_does_not_change_what_was_loaded_before_it(target, shift):
    memory = np.arange(512, dtype=np.float32)
    matches_interpreter(target, shifted, (1,), memory[64:], memory[64 + shift :], 0, 120, BLOCK=128)


@triton.jit
def corner(X, Out, height, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    rows, columns = tl.arange(0, 4)[:, None], tl.arange(0, BLOCK)[None, :]
    inside = (rows < height) & (columns < WIDTH)
    tl.store(Out + rows * BLOCK + columns, tl.load(X + rows * 40 + columns, mask=inside, other=0))
    tl.store(Out + (4 + rows) * BLOCK + columns, tl.load(X + rows + columns, mask=inside, other=7))


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.float64])
@pytest.mark.parametrize(("width", "block"), [(1, 2), (3, 4), (3, 8), (5, 16), (19, 32)])
def test_a_constant_bound_that_leaves_a_register_empty(target, dtype, width, block):
    x, out = np.arange(1, 161).astype(dtype), np.zeros(8 * block, dtype)
    matches_interpreter(target, corner, (1,), x, out, 3, WIDTH=width, BLOCK=block)


@triton.jit
def in_place(X, stride):
    at = tl.arange(0, 32)[:, None] * stride + tl.arange(0, 32)[None, :]
    first = tl.load(X + at)
    second = tl.load(X + at + 32)
    tl.store(X + at + 32, first)
    tl.store(X + at, tl.trans(second))
    tl.debug_barrier()
    third = tl.load(X + at)
    tl.store(X + (31 - tl.arange(0, 32))[:, None] * stride + tl.arange(0, 32)[None, :], third + 1)


def test_swaps_within_one_array(target):
    matches_interpreter(target, in_place, (1,), np.arange(32 * 70, dtype=np.float32), 70)


@triton.jit
def indirect(X, Where, Out, width, step):
    at = tl.arange(0, 256)
    where = tl.load(Where + at)
    tl.store(Out + at, tl.load(X + where, mask=where >= 0, other=-at))
    tl.store(Out + 256 + at, tl.load(X + at % width) + tl.load(X + at // width))
    tl.store(Out + 512 + at * step, at, mask=at % 50 != 0)
    tl.store(Out + 1280 + where, at, mask=where >= 0)


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.float64])
def test_gathers_and_scatters(target, dtype):
    where = np.random.default_rng(0).permutation(256).astype(np.int32)
    where = np.where(where < 40, -(2**30), where)
    where[64:128] = np.arange(256, 320)
    where[128:192] = -1
    x = np.arange(320).astype(dtype)
    matches_interpreter(target, indirect, (1,), x, where, np.zeros(1600, dtype), 100, 3)


@triton.jit
def bounded_rows(X, Out, Sums, width):
    rows, columns = tl.arange(0, 4)[:, None], tl.arange(0, 512)[None, :]
    x = tl.load(X + rows * 512 + columns)
    tl.store(Out + rows * 512 + columns, tl.where(columns >= width, rows, x))
    tl.store(Sums + rows, tl.sum(tl.where(columns < width, x, 1), 1, keep_dims=True))
    tl.store(Sums + 4 + rows, tl.max(tl.where(columns < width, x, -9), 1, keep_dims=True))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
@pytest.mark.parametrize("width", [0, 16, 208, 211, 512])
def test_selects_on_a_bound(target, dtype, width):
    x = np.random.default_rng(0).integers(-100, 100, 2048).astype(dtype)
    matches_interpreter(target, bounded_rows, (1,), x, np.zeros_like(x), np.zeros(8, dtype), width)


@triton.jit
def tallies(Values, Floats, Words, Olds):
    at = tl.arange(0, 64)
    value = tl.load(Values + tl.program_id(0) * 64 + at)
    tl.atomic_add(Floats + at % 8, value.to(Floats.dtype.element_ty), mask=at != 3, sem="relaxed")
    tl.atomic_max(Words + at % 4, value)
    tl.atomic_xor(Words + 4, tl.sum(value), sem="release")
    mine = Olds + tl.program_id(0) * 64 + at
    old = tl.atomic_xchg(mine, value, mask=value > 0)
    tl.atomic_cas(mine, value, old + 100, sem="acquire")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_atomics(target, dtype):
    values = np.random.default_rng(0).integers(-3, 4, 64 * 40).astype(np.int32)
    arrays = values, np.zeros(8, dtype), np.zeros(5, np.int32), np.ones_like(values)
    matches_interpreter(target, tallies, (40,), *arrays)


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_lanes_that_are_masked_off_touch_nothing(target, dtype):
    if not native.runs_here(target):
        pytest.skip("the emulator is given copies of the arrays")
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), dtype)
    half = pages.size // 2
    forbidden = ctypes.c_void_p(pages[half:].ctypes.data)
    assert ctypes.CDLL(None).mprotect(forbidden, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    last = pages[half - 21 : half]
    run_on(target, shifted, (1,), last, last, 0, 20, BLOCK=128)
    assert last.tolist() == [1] * 20 + [4]


@pytest.mark.parametrize("name", ["avx512", "avx2", "neon"])
def test_contiguous_accesses_need_no_gathers(name):
    x = np.zeros(1024, np.float32)
    llvm = native.emit(program_of(shifted, (x, x, 5, 171), {"BLOCK": 1024}), name)
    assert "load <" in llvm
    assert "gather" not in llvm
    assert "scatter" not in llvm


@triton.jit(do_not_specialize=["step"])
def strided(X, Out, step, first, width):
    rows, columns = tl.arange(0, 4)[:, None], tl.arange(0, 64)[None, :]
    x = tl.load(X + rows * 200 + (first + columns) % width * step, mask=columns < 50, other=-1)
    tl.store(Out + rows * 200 + columns.to(tl.int64) * step, x, mask=columns != 20)


@pytest.mark.parametrize("step", [1, 3])
def test_strides_and_wraps_that_are_known_only_at_run_time(target, step):
    x = np.arange(800, dtype=np.float32)
    matches_interpreter(target, strided, (1,), x, np.zeros_like(x), step, 30, 53)


@pytest.mark.parametrize("offset", [0, 1, 4, 8])
def test_an_output_too_large_for_the_caches(compiled, offset):
    x = np.arange(2**23 + 5, dtype=np.int32)
    memory = np.zeros(x.size + 64, np.int32)
    out = memory[-memory.ctypes.data % 64 // 4 + offset :][: x.size]
    shifted[(triton.cdiv(x.size, 1024),)](x, out, 0, x.size - 1, BLOCK=1024)
    np.testing.assert_array_equal(out[:-1], x[:-1] + 1)
    assert np.count_nonzero(memory) == x.size


@triton.jit
def centred_rows(X, Out, width, pitch, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, BLOCK)[None, :]
    x = tl.load(X + rows * pitch + columns, mask=columns < width, other=0)
    for _ in tl.static_range(3):
        x -= tl.max(x * x, axis=1, keep_dims=True) % 7
    tl.store(Out + rows * pitch + columns, x, mask=columns < width)


@pytest.mark.parametrize("name", ["avx512", "avx2", "sse2"])
@pytest.mark.parametrize(
    ("width", "pitch", "offset", "rows"),
    [(1024, 1024, 4, 1), (781, 784, 0, 1), (781, 784, 4, 4), (781, 781, 0, 1), (592, 1024, 0, 2)],
)
def test_rows_that_are_streamed_or_fetched_ahead(name, width, pitch, offset, rows):
    skip_unless_runnable(name)
    x = np.arange(6000 * pitch, dtype=np.int32).reshape(-1, pitch) % 1009
    memory = np.full(x.size + 64, -1, np.int32)
    out = memory[-memory.ctypes.data % 64 // 4 + offset :][: x.size].reshape(x.shape)
    run_on(name, centred_rows, (6000 // rows,), x, out, width, pitch, ROWS=rows, BLOCK=1024)
    padded = np.pad(x[:, :width], ((0, 0), (0, 1024 - width)))
    for _ in range(3):
        padded -= (padded * padded).max(axis=1, keepdims=True) % 7
    assert np.array_equal(out[:, :width], padded[:, :width])
    out[:, :width] = -1
    assert (memory == -1).all()


@triton.jit
def every_other(X, Out, count):
    at = tl.arange(0, 128)
    on = at < count
    tl.store(Out + at, tl.load(X + 2 * at + 1, mask=on) + 3 * tl.load(X + at * 4, mask=on))
    tl.store(Out + 128 + at, tl.load(X + (count - 1 - at), mask=on, other=7))


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_short_and_backward_strides(target, dtype):
    x = np.arange(4 * 99 + 1).astype(dtype)
    matches_interpreter(target, every_other, (1,), x, np.zeros(256, dtype), 100)


@triton.jit
def wrapping_mask(X, Out, first, bound):
    at = tl.arange(0, 64)
    counter = first.to(tl.uint32) + at.to(tl.uint32)
    tl.store(Out + at, tl.load(X + at, mask=counter < bound.to(tl.uint32), other=-1))
    tl.store(Out + 64 + at, at, mask=counter >= bound.to(tl.uint32))


@pytest.mark.parametrize("bound", [3, -2])
def test_a_mask_whose_index_wraps_within_a_vector(target, bound):
    x = np.arange(64, dtype=np.int32)
    matches_interpreter(target, wrapping_mask, (1,), x, np.zeros(128, np.int32), -5, bound)


@triton.jit
def counts_repeated_elements(X, Out, step):
    planes, rows, columns = tl.arange(0, 2), tl.arange(0, 16), tl.arange(0, 64)
    at = (
        planes[:, None, None] * 33 + rows[None, :, None] * 66 + (columns // 8)[None, None, :] * step
    )
    x = tl.load(X + at, mask=rows[None, :, None] < 11, other=0)
    counts = tl.sum((x != 16).to(tl.float32), 0)
    tl.store(Out + rows[:, None] * 64 + columns[None, :], counts)


def test_a_loaded_condition_that_is_alike_in_every_lane(target):
    x = np.arange(1, 1025, dtype=np.float64)
    matches_interpreter(target, counts_repeated_elements, (1,), x, np.zeros(1024, np.float32), 1)
