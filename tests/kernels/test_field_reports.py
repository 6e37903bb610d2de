"""Kernels that Triton's users reported as going wrong, each with its right value.

Each test names the report that it retells, in github.com/triton-lang/triton.
"""

import numpy as np
import pytest
from tile_expressions import check

import despina
import despina.language as tl
from despina.errors import CompilationError, KernelFault

LOWEST = np.finfo(np.float32).min


def test_an_accumulator_is_stored_before_each_update(device, warps):
    """Report 11836."""

    @despina.jit
    def kernel(x, out):
        rows, columns = tl.arange(0, 16), tl.arange(0, 256)
        total = tl.zeros([16], tl.float32)
        for step in tl.range(4):
            sums = tl.sum(tl.load(x + step * 4096 + rows[:, None] * 256 + columns[None, :]), 1)
            tl.store(out + step * 16 + rows, total)
            total += sums
        tl.store(out + 64 + rows, total)

    out = np.ones((5, 16), np.float32)
    kernel[(1,)](np.ones((4, 16, 256), np.float32), out, num_warps=warps)
    assert (out.T == [0, 256, 512, 768, 1024]).all()


@pytest.mark.parametrize(("bound", "expected"), [(3, 0), (7, 8)])
def test_a_flattened_inner_loop_may_be_empty(device, warps, bound, expected):
    """Report 11656."""

    @despina.jit
    def kernel(out, bound):
        count = 0
        for _ in tl.range(4, flatten=True):
            for _ in tl.range(5, bound):
                count += 1
        tl.store(out, count)

    out = np.full(1, -1, np.int32)
    kernel[(1,)](out, bound, num_warps=warps)
    assert out[0] == expected


def test_negative_neighbours_have_different_quotients(device, warps):
    """Report 7749."""
    quotients = np.trunc((np.arange(2048) - 64) / 32).astype(np.int32)
    table = np.arange(128, dtype=np.int32)
    expected = {
        "(tl.arange(0, 2048) - 64) // 32": quotients,
        "tl.load(table_at + 2 + (tl.arange(0, 2048) - 64) // 32)": quotients + 2,
    }
    assert quotients[:8].tolist() == [-2] + 7 * [-1]
    check(expected, warps, table=table)


def test_negative_zero_is_a_maximum(device, warps):
    """Report 6376."""

    @despina.jit
    def kernel(x, out):
        pair = tl.arange(0, 2)
        tl.atomic_max(out + pair, tl.max(tl.load(x + pair[:, None] * 2 + pair[None, :]), 1))

    out = np.full(2, LOWEST)
    kernel[(1,)](np.array([[-0.0, LOWEST], [-1, -4]], np.float32), out, num_warps=warps)
    assert out.tolist() == [0, -1] and np.signbit(out[0])


def test_a_reversed_scan_of_pairs(device, warps):
    """Report 4362."""
    scan = "tl.associative_scan((f, x), 0, compose, reverse=True)"
    expected = {
        f"{scan}[0]": np.float32([120, 60, 20, 5]),
        f"{scan}[1]": np.float32([33, 16, 5, 1]),
    }
    check(expected, warps, f=np.float32([2, 3, 4, 5]), x=np.ones(4, np.float32))


def test_a_summed_product_is_no_tf32_dot(device, warps):
    """Report 9609."""
    a = np.full((32, 32), 1 + 2**-12, np.float32)
    check({"tl.sum(a[:, :, None] * b[None, :, :], 1)": a}, warps, a=a, b=np.eye(32, dtype="f4"))


def test_flipping_an_infinity(device, warps):
    """Report 5439."""
    a = np.float32([*range(15), np.inf])
    check({"tl.flip(a.reshape(8, 2), 1).reshape(16)": a.reshape(8, 2)[:, ::-1].ravel()}, warps, a=a)


def test_a_pipelined_load_stays_behind_the_store_before_it(device, warps, is_card):
    """Report 8259."""

    @despina.jit
    def kernel(x, scratch, out):
        for outer in tl.range(2, num_stages=2):
            for inner in tl.range(4, num_stages=2, flatten=True, loop_unroll_factor=2):
                offsets = ((tl.program_id(0) * 2 + outer) * 4 + inner) * 128 + tl.arange(0, 128)
                value = tl.load(x + offsets)
                tl.store(scratch + offsets, value)
                tl.store(out + offsets, tl.load(scratch + offsets) - value)

    programs = 4096 if is_card else 16
    x = np.arange(programs * 1024, dtype=np.float32)
    out = np.ones_like(x)
    kernel[(programs,)](x, np.full_like(x, -1), out, num_warps=warps)
    assert not out.any()


@pytest.mark.parametrize("factor", [42, 1])
def test_an_argument_of_one_can_be_cast(device, factor):
    """Reports 2939 and 9547."""

    @despina.jit
    def kernel(x, factor):
        tl.store(x, tl.load(x) * factor.to(tl.int64))

    x = np.ones(1, np.int64)
    kernel[(1,)](x, factor)
    assert x[0] == factor


@despina.jit
def first_step(pid):
    while pid < 5:
        pid += 1
        return pid
    return pid


def test_a_return_inside_a_while(device):
    """Report 2576."""

    @despina.jit
    def kernel(out):
        tl.store(out + tl.program_id(0), first_step(tl.program_id(0)))

    out = np.zeros(7, np.int32)
    kernel[(7,)](out)
    assert out.tolist() == [1, 2, 3, 4, 5, 5, 6]


def test_a_batched_dot_with_ieee_as_the_default(device, warps, monkeypatch):
    """Report 6157."""
    monkeypatch.setenv("TRITON_F32_DEFAULT", "ieee")
    zeros = np.zeros((2, 16, 16), np.float32)
    check({"tl.dot(a, a)": zeros}, warps, a=zeros)


def test_offsets_that_overflow_are_exact():
    """Reports 1058 and 6748."""

    @despina.jit
    def kernel(out, first, stride, n):
        offsets = (first + tl.program_id(0)) * stride + tl.arange(0, 1024)
        tl.store(out + offsets, 1, mask=offsets < n)

    with despina.use_device("interpreter"), pytest.raises(KernelFault) as caught:
        kernel[(1,)](np.zeros(16, np.float16), 319, 7_864_320, 3_270_680_000)
    assert f"writes element {319 * 7_864_320} " in str(caught.value)


def test_a_strided_load_past_the_end_is_reported():
    """Reports 10336 and 1088."""

    @despina.jit
    def kernel(source, out):
        tl.store(out + tl.arange(0, 4), tl.load(source + 2 * tl.arange(0, 4)))

    complaint = r"out of bounds.*lane \[3\] reads element 6 of 'source'"
    with despina.use_device("interpreter"), pytest.raises(KernelFault, match=complaint):
        kernel[(1,)](np.zeros(5, np.float32), np.zeros(4, np.float32))


def test_a_loop_variable_keeps_its_last_value(device):
    """Report 11439."""

    @despina.jit
    def kernel(out, n):
        for index in range(n):  # noqa: B007
            pass
        tl.store(out, index)

    out = np.zeros(1, np.int32)
    kernel[(1,)](out, 5)
    assert out[0] == 4


def test_a_program_sees_its_own_stores(device, warps):
    """Report 10924."""

    @despina.jit
    def kernel(scratch, out):
        rows, columns = tl.arange(0, 8), tl.arange(0, 256)
        offsets = rows[:, None] * 256 + columns[None, :]
        tl.store(scratch + offsets, offsets)
        again = tl.load(scratch + rows[None, :] * 256 + 255 - columns[:, None])
        tl.store(out + columns[:, None] * 8 + rows[None, :], again)

    out = np.zeros((256, 8), np.int32)
    kernel[(1,)](np.zeros(2048, np.int32), out, num_warps=warps)
    np.testing.assert_array_equal(out, np.arange(2048).reshape(8, 256)[:, ::-1].T)


def test_constants_floor_and_run_time_values_truncate(device):
    """Reports 10920, 619 and 954. Programs rely on both rules, so both are kept."""
    expected = {
        "-5.0 % 3.0": np.float32(1),
        "x % 3.0": np.float32(-2),
        "tl.cdiv(n, 5)": np.int32(-6),
    }
    check(expected, x=np.array(-5, np.float32), n=np.array(-36, np.int32))


def test_tuning_applies_an_update_once(device):
    """Report 6547."""

    @despina.autotune([despina.Config({"BLOCK": 32}), despina.Config({"BLOCK": 64})], key=[])
    @despina.jit
    def kernel(x, BLOCK: tl.constexpr):
        offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(x + offsets, 2 * tl.load(x + offsets))

    x = np.ones(64, np.float32)
    kernel[lambda config: (64 // config["BLOCK"],)](x)
    assert (x == 2).all()


def test_the_default_precision_of_a_dot_is_visible():
    """Reports 8654 and 6192."""

    @despina.jit
    def kernel(x):
        tile = x + tl.arange(0, 256).reshape(16, 16)
        tl.store(tile, tl.dot(tl.load(tile), tl.load(tile)))

    with despina.use_device("sm_90"):
        compiled = kernel.warmup(np.zeros(256, np.float32), grid=(1,))
    assert "tf32" in compiled.asm["tiles"]


def test_argmax_skips_nan_everywhere(device, warps):
    """Report 9022."""
    a = np.float32([[np.nan, np.inf], [np.inf, np.nan]])
    check({"tl.argmax(a, 1)": np.int32([1, 0])}, warps, a=a)


def test_a_negative_hint_is_an_error_at_its_line():
    """Report 10909."""

    @despina.jit
    def kernel(out):
        tl.store(out + tl.max_contiguous(tl.arange(0, 8), -7), 0)

    with pytest.raises(CompilationError, match=r"max_contiguous\(tl.arange\(0, 8\), -7\)"):
        kernel[(1,)](np.zeros(8, np.int32))
