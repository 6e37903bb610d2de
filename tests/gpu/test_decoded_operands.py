"""Operands that are decoded on their way to the tensor cores."""

import re

import ml_dtypes
import numpy as np
import pytest
from gpu_support import operations, product, untouched, whole_numbers

import despina
import despina.language as tl
from tests.emit.amd_emulator import emulate_when_loading
from tests.emit.thread_ir import Kernel, simulate

FORMATS = {
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}


def numbers_of(data, format):
    if format == "e2m1":
        data = np.stack([data & 15, data >> 4], -1).reshape(*data.shape[:-1], -1)
    return data.view(FORMATS[format]).astype(np.float32)


@despina.jit
def weighted(a, weights, scales, out, steps, FORMAT: tl.constexpr):
    BYTES: tl.constexpr = 32 if FORMAT == "e2m1" else 64
    rows, columns = tl.arange(0, 16)[:, None], tl.arange(0, 64)
    total = tl.zeros((16, 64), tl.float32)
    for step in range(steps):
        x = tl.load(a + (step * 16 + rows) * 64 + columns)
        lines = step * 64 + columns[:, None]
        w = tl.load(weights + lines * BYTES + tl.arange(0, BYTES))
        factors = tl.load(scales + lines * 2 + tl.arange(0, 2))
        total = tl.dot_scaled(x, None, "bf16", w.T, factors, FORMAT, total)
    tl.store(out + rows * 64 + columns, total)


def check_weighted(format):
    """Each row of the result picks one weight, so every finite one is seen as it is."""
    random = np.random.default_rng(0)
    weights = random.integers(0, 256, (1, 64, 32 if format == "e2m1" else 64), np.uint8)
    if format != "e2m1":
        weights[~np.isfinite(numbers_of(weights, format))] = 0
    scales = random.integers(125, 130, (1, 64, 2), np.uint8)
    a = np.eye(64)[random.permutation(64)[:16]].astype(ml_dtypes.bfloat16)
    out = untouched(16, 64)
    kernel = weighted[(1,)](a, weights, scales, out, 1, format)
    scaled = numbers_of(weights, format) * np.exp2(scales - 127.0).repeat(32, -1)
    np.testing.assert_array_equal(out, product(a, scaled[0].T))
    return kernel


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("device", ["sm_80", "gfx950", "gfx1201", "cuda"], indirect=True)
def test_narrow_weights_beside_bf16(device, format):
    kernel = check_weighted(format)
    if device == "gfx950":
        assert bool(operations(kernel, "widen.bf16")) == (format == "e2m1")
    elif device == "cuda":
        version = float(re.match(r"\.version (\S+)", kernel.asm["ptx"])[1])
        assert (f"cvt.rn.bf16x2.{format}x2" in kernel.asm["ptx"]) == (version >= 9.2)


def test_amds_conversion_of_e2m1(monkeypatch):
    emulate_when_loading(monkeypatch)
    with despina.use_device("gfx950"):
        assert "cvt.scalef32.pk.bf16.fp4" in check_weighted("e2m1").asm["llir"]


@pytest.mark.parametrize("format", FORMATS)
def test_the_simulator_widens_every_pair(format):
    k = Kernel({"out": "ptr", "words": "ptr"}, threads=64)
    (word,) = k.load("%words", k.thread, "i32")
    pairs = 4 if format == "e2m1" else 2
    widened = [k.op("widen.bf16", "i32", word, at=[format, n]) for n in range(pairs)]
    k.store(k.element("%out", k.thread, 4 * pairs), 0, *widened)
    data = np.arange(256, dtype=np.uint8)
    out = simulate(k.function(), np.zeros(128 * pairs, np.uint16), data, capability=120)[0]
    np.testing.assert_array_equal(
        out.view(ml_dtypes.bfloat16).astype("f4"), numbers_of(data, format)
    )


@despina.jit
def shifted(a, weights, out, steps, M: tl.constexpr, N: tl.constexpr):
    rows, columns, depth = tl.arange(0, M)[:, None], tl.arange(0, N), tl.arange(0, 32)
    total = tl.load(out + rows * N + columns)
    for step in range(steps):
        x = tl.load(a + (step * M + rows) * 32 + depth)
        w = tl.load(weights + (step * 32 + depth[:, None]) * N + columns)
        total = tl.dot(x, (w - 1).to(x.dtype), total)
    tl.store(out + rows * N + columns, total)


@pytest.mark.parametrize(("m", "n", "warps"), [(16, 64, 4), (8, 128, 2), (64, 64, 8), (16, 16, 4)])
@pytest.mark.parametrize("device", ["sm_75", "sm_80", "gfx942", "gfx1201", "cuda"], indirect=True)
def test_a_computed_right_operand_stays_in_registers(device, m, n, warps):
    a, weights = whole_numbers(3, m, 32), whole_numbers(3, 32, n, dtype=np.int8)
    out = untouched(m, n)
    expected = out + product(a, weights - 1).sum(0)
    kernel = shifted[(1,)](a, weights, out, 3, m, n, num_warps=warps)
    np.testing.assert_array_equal(out, expected)
    if device != "cuda":
        is_kept = n > 16 and (m <= 16 or device.startswith("sm"))
        assert (f"f16[32x{n}] inner" not in kernel.asm["scheduled"]) == is_kept
