"""`dot_scaled` on tensor cores that apply the scales themselves."""

import re

import numpy as np
import pytest
from gpu_support import untouched

import despina
import despina.language as tl

pytestmark = pytest.mark.parametrize("device", ["sm_100", "sm_120", "cuda"], indirect=True)

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
#: The bytes of 0, 1, 1.5 and -2.
FP8 = {"e4m3": [0, 0x38, 0x3C, 0xC0], "e5m2": [0, 0x3C, 0x3E, 0xC0]}


@despina.jit
def operand(data, scales, step, LINES: tl.constexpr, BYTES: tl.constexpr, GROUPS: tl.constexpr):
    lines = step * LINES + tl.arange(0, LINES)[:, None]
    numbers = tl.load(data + lines * BYTES + tl.arange(0, BYTES))
    factors = tl.load(scales + lines * GROUPS + tl.arange(0, GROUPS))
    return numbers, factors


@despina.jit
def scaled(a, a_scales, b, b_scales, out, steps, SHAPE: tl.constexpr, FORMS: tl.constexpr):
    M: tl.constexpr = SHAPE[0]
    N: tl.constexpr = SHAPE[1]
    K: tl.constexpr = SHAPE[2]
    GROUPS: tl.constexpr = K // (16 if FORMS[2] == "nv" or FORMS[2] == "signed" else 32)
    total = tl.zeros([M, N], tl.float32)
    for step in range(steps):
        x, p = operand(a, a_scales, step, M, K // 2 if FORMS[0] == "e2m1" else K, GROUPS)
        y, q = operand(b, b_scales, step, N, K // 2 if FORMS[1] == "e2m1" else K, GROUPS)
        if FORMS[2] == "nv" or FORMS[2] == "signed":
            p, q = p.to(tl.float8e4nv, bitcast=True), q.to(tl.float8e4nv, bitcast=True)
        if FORMS[2] == "nv":
            p, q = tl.abs(p), tl.abs(q)
        if FORMS[2] == "right":
            total = tl.dot_scaled(x, None, FORMS[0], y.T, q, FORMS[1], total)
        else:
            total = tl.dot_scaled(x, p, FORMS[0], y.T, q, FORMS[1], total)
    tl.store(out + tl.arange(0, M)[:, None] * N + tl.arange(0, N), total)


def draw(random, shape, format, scaling):
    """Bytes, scales, the numbers and the factors that they mean."""
    if format == "e2m1":
        codes = random.integers(0, 16, shape)
        data, numbers = codes[..., ::2] | codes[..., 1::2] << 4, E2M1[codes]
    else:
        codes = random.integers(0, 4, shape)
        data, numbers = np.choose(codes, FP8[format]), np.choose(codes, [0, 1, 1.5, -2])
    group = 16 if scaling in ("nv", "signed") else 32
    codes = random.integers(0, 3, (*shape[:-1], shape[-1] // group))
    scales = np.choose(codes, [0x38, 0xBC, 0x40]) if group == 16 else 126 + codes
    meanings = {"nv": [1, 1.5, 2], "signed": [1, -1.5, 2]}
    factors = np.choose(codes, meanings.get(scaling, [0.5, 1, 2]))
    return data.astype(np.uint8), scales.astype(np.uint8), numbers, factors.repeat(group, -1)


def check(shape, forms, steps=3, **options):
    """The kinds of the scaled instructions, or None if the GPU has none."""
    m, n, k = shape
    random = np.random.default_rng(shape)
    a, a_scales, x, p = draw(random, (steps, m, k), forms[0], forms[2])
    b, b_scales, y, q = draw(random, (steps, n, k), forms[1], forms[2])
    out = untouched(m, n)
    kernel = scaled[(1,)](a, a_scales, b, b_scales, out, steps, shape, forms, **options)
    left = x if forms[2] == "right" else x * p
    np.testing.assert_array_equal(out, np.einsum("smk,snk->mn", left, y * q))
    if kernel.target.arch < 100:
        return None
    return set(re.findall(r"kind::(mxf[48])\w*\.block_scale", kernel.asm["ptx"]))


@pytest.mark.parametrize(
    ("forms", "kind"),
    [
        (("e4m3", "e4m3", "mx"), "mxf8"),
        (("e5m2", "e4m3", "mx"), "mxf8"),
        (("e4m3", "e2m1", "mx"), "mxf8"),
        (("e2m1", "e5m2", "mx"), "mxf8"),
        (("e4m3", "e5m2", "right"), "mxf8"),
        (("e2m1", "e2m1", "mx"), "mxf4"),
        (("e2m1", "e2m1", "right"), "mxf4"),
        (("e2m1", "e2m1", "nv"), "mxf4"),
        (("e2m1", "e2m1", "signed"), "mxf4"),
    ],
    ids=str,
)
@pytest.mark.parametrize("shape", [(128, 32, 64), (32, 128, 256), (256, 128, 64)], ids=str)
def test_each_format(device, forms, kind, shape):
    assert check(shape, forms, num_warps=8 if shape[0] > 128 else 4) in (None, {kind})


@pytest.mark.parametrize("stages", [1, 4])
def test_the_widest_sums_with_and_without_a_pipe(device, stages):
    forms = ("e2m1", "e2m1", "signed")
    assert check((128, 256, 128), forms, 6, num_warps=8, num_stages=stages) in (None, {"mxf4"})


@pytest.mark.parametrize(
    ("shape", "forms"),
    [((128, 32, 64), ("e4m3", "e4m3", "nv")), ((128, 32, 32), ("e2m1", "e2m1", "nv"))],
    ids=str,
)
def test_what_no_instruction_takes_is_expanded(device, shape, forms):
    assert not check(shape, forms)


def test_an_assembler_without_block_scales_gets_expanded_operands(device):
    assert not check((128, 32, 64), ("e2m1", "e2m1", "mx"), ptx_version=86)


@despina.jit
def signed(a, a_scales, b, b_scales, out, table, steps, HOW: tl.constexpr):
    places = out + tl.arange(0, 128)[:, None] * 32 + tl.arange(0, 32)
    total = tl.load(places)
    largest = total
    for step in tl.static_range(2) if HOW == "unrolled" else range(steps):
        x, p = operand(a, a_scales, step, 128, 32, 4)
        y, q = operand(b, b_scales, step, 32, 32, 4)
        p, q = p.to(tl.float8e4nv, bitcast=True), q.to(tl.float8e4nv, bitcast=True)
        total = tl.dot_scaled(x, p, "e2m1", y.T, q, "e2m1", total)
        if HOW == "counts":
            tl.store(table, tl.load(table) + 1)
        if HOW == "indexes":
            total += tl.load(table + tl.where(total > 0, 1 << 28, 0))
        if HOW == "carries":
            largest = tl.maximum(largest, total)
    tl.store(places, total + (largest if HOW == "carries" else 0))


def check_signed(how, negative):
    """All numbers are 1 or more. `negative` says which scales of a and of b are -2, and not 1."""
    random = np.random.default_rng(1)
    codes = [random.integers(2, 8, (2, lines, 64)) for lines in (128, 32)]
    a, b = ((each[..., ::2] | each[..., 1::2] << 4).astype(np.uint8) for each in codes)
    factors = [np.ones((2, lines, 4)) for lines in (128, 32)]
    for side, where in zip(factors, negative, strict=True):
        if where is not None:
            side[where] = -2
    p, q = (np.where(side < 0, 0xC0, 0x38).astype(np.uint8) for side in factors)
    out, table = np.full((128, 32), -3, np.float32), np.zeros(1, np.float32)
    kernel = signed[(1,)](a, p, b, q, out, table, 2, how)
    x, y = (E2M1[each] * side.repeat(16, -1) for each, side in zip(codes, factors, strict=True))
    totals = np.einsum("smk,snk->smn", x, y).cumsum(0) - 3
    largest = totals.max(0, initial=-3) if how == "carries" else 0
    np.testing.assert_array_equal(out, totals[-1] + largest)
    assert table[0] == (2 if how == "counts" else 0)
    assert kernel.target.arch < 100 or "kind::mxf4nvf4" in kernel.asm["ptx"]


@pytest.mark.parametrize(
    "negative",
    [(None, None), ((0, 127, 3), None), (None, (1, 17, 0)), ((1, 5), (1, 9, 2))],
    ids=str,
)
def test_an_e4m3_scale_keeps_its_sign(device, negative):
    check_signed("plain", negative)


@pytest.mark.parametrize("how", ["unrolled", "counts", "indexes", "carries"])
def test_sums_that_lack_a_sign_leave_no_trace(device, how):
    check_signed(how, (..., None))


@despina.jit
def signed_tiles(a, a_scales, b, b_scales, out, steps, N: tl.constexpr):
    for tile in range(tl.program_id(0), 3, tl.num_programs(0)):
        total = tl.zeros([128, N], tl.float32)
        for step in range(tile * steps, (tile + 1) * steps):
            x, p = operand(a, a_scales, step, 128, 64, 8)
            y, q = operand(b, b_scales, step, N, 64, 8)
            p, q = p.to(tl.float8e4nv, bitcast=True), q.to(tl.float8e4nv, bitcast=True)
            total = tl.dot_scaled(x, p, "e2m1", y.T, q, "e2m1", total)
        tl.store(out + (tile * 128 + tl.arange(0, 128)[:, None]) * N + tl.arange(0, N), total)


@pytest.mark.parametrize(
    ("n", "steps", "programs"), [(32, 2, 1), (64, 1, 2), (96, 2, 3), (32, 0, 1)]
)
def test_one_tile_of_several_has_a_negative_scale(device, n, steps, programs):
    random = np.random.default_rng(n)
    a, a_scales, x, p = draw(random, (3, steps, 128, 128), "e2m1", "signed")
    b, b_scales, y, q = draw(random, (3, steps, n, 128), "e2m1", "nv")
    a_scales[::2], p[::2], b_scales = a_scales[::2] & 0x7F, abs(p[::2]), b_scales & 0x7F
    out = untouched(3, 128, n)
    signed_tiles[(programs,)](a, a_scales, b, b_scales, out, steps, n, persistent=programs == 2)
    np.testing.assert_array_equal(out, np.einsum("tsmk,tsnk->tmn", x * p, y * q))
