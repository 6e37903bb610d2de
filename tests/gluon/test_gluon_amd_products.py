"""Products on matrix cores, and the conversions of their microscaled factors."""

import ml_dtypes
import numpy as np
import pytest
from gluon_amd_support import ROWS, mfma_layout, on
from gluon_support import PLAIN, numbers, places

from despina.errors import CompilationError
from despina.experimental import gluon
from despina.experimental.gluon import language as gl
from despina.experimental.gluon.language.amd import AMDWMMALayout, cdna3, cdna4, rdna3, rdna4

E4M3, E5M2, BF16 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16
E2M1 = np.arange(16, dtype="u1").view(ml_dtypes.float4_e2m1fn).astype("f8")


@gluon.jit
def read(x, shape: gl.constexpr, layout: gl.constexpr):
    at = gl.reshape(gl.arange(0, shape[0] * shape[1] * (shape + (1,))[2]), shape)
    return gl.load(x + gl.set_auto_layout(at, layout))


@gluon.jit
def write(x, tile):
    at = gl.reshape(gl.arange(0, tile.numel), tile.shape)
    gl.store(x + gl.set_auto_layout(at, tile.type.layout), tile)


@gluon.jit
def product(
    a, b, c, SHAPES: gl.constexpr, SUMS: gl.constexpr, WIDTH: gl.constexpr, F: gl.constexpr
):
    left = read(a, SHAPES[0], gl.DotOperandLayout(0, SUMS, WIDTH))
    right = read(b, SHAPES[1], gl.DotOperandLayout(1, SUMS, WIDTH))
    write(c, F(left, right, read(c, SHAPES[2], SUMS)))


def check_product(multiply, layout, width, dtype, m, n, k, warps=2, batch=()):
    own = {"int8": "i4", "float64": "f8"}.get(np.dtype(dtype).name, "f4")
    a, b = numbers(*batch, m, k, dtype=dtype), numbers(*batch, k, n, dtype=dtype, seed=1)
    c = numbers(*batch, m, n, dtype=own, seed=2)
    expected = a.astype("f8") @ b.astype("f8") + c
    shapes = a.shape, b.shape, c.shape
    kernel = product[(1,)](a, b, c, shapes, layout, width, multiply, num_warps=warps)
    assert (c == expected).all()
    return kernel.asm["llir"]


@on("gfx950")
@pytest.mark.parametrize(
    ("dtype", "size", "depth", "width", "transposed", "instruction"),
    [
        (BF16, 16, 32, 8, True, "f32.16x16x32.bf16"),
        ("f2", 32, 8, 4, False, "f32.32x32x8f16"),
        ("i1", 16, 64, 16, False, "i32.16x16x64.i8"),
    ],
)
def test_the_named_instruction(both_ways, dtype, size, depth, width, transposed, instruction):
    layout = mfma_layout(size, depth, transposed)
    assert instruction in check_product(cdna4.mfma, layout, width, dtype, 32, 64, 64)


@on("gfx90a", "gfx942", "gfx950")
@pytest.mark.parametrize("dtype", ["f2", BF16, "f4", "f8", "i1", E5M2, ml_dtypes.float8_e4m3fnuz])
def test_every_type_in_random_layouts(device, dtype):
    """Tiles and K may be smaller than an instruction, and runs shorter or longer than its own."""
    random = np.random.default_rng(list(f"{device}{dtype}".encode()))
    for _ in range(5):
        size = [16, 32, [4, 64], [64, 4]][random.choice(4, p=[0.4, 0.4, 0.1, 0.1])]
        depth, width, m, n, k = (1 << int(bits) for bits in random.integers(1, 7, 5))
        warps, tiles = ([1 << int(bits) for bits in random.integers(0, 2, 2)] for _ in range(2))
        transposed = size == [64, 4] or (size != [4, 64] and random.random() < 0.5)
        bits = 64 if dtype == "f8" and size == 16 else 32
        layout = mfma_layout(
            size, depth, transposed, warps, tiles_per_warp=tiles, element_bitwidth=bits
        )
        check_product(cdna3.mfma, layout, width // 2, dtype, m, n, k, warps[0] * warps[1])


@on("gfx950")
@pytest.mark.parametrize("transposed", [False, True])
def test_a_batch(device, transposed):
    layout = mfma_layout(16, 32, transposed, (2, 1, 1))
    check_product(cdna4.mfma, layout, 8, "f2", 16, 32, 32, batch=(4,))


def wmma_of(device):
    return (rdna3.wmma, 1, 16) if device.startswith("gfx11") else (rdna4.wmma, 2, 8)


@on("gfx1151", "gfx1201")
def test_wmma(device, both_ways):
    multiply, version, width = wmma_of(device)
    layout = AMDWMMALayout(version, version == 1, [[0, 1]])
    assert "amdgcn.wmma" in check_product(multiply, layout, width, BF16, 32, 32, 32)


@on("gfx1100", "gfx1201")
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("dtype", "warps", "registers", "sizes"),
    [
        ("f2", [[2, 0], [0, 1]], [[1, 0]], (64, 32, 32)),
        ("i1", [[1, 1], [1, 0]], [], (32, 32, 64)),
        (E4M3, [[0, 0], [0, 1]], [], (8, 4, 8)),
    ],
)
def test_wmma_in_other_layouts(device, transposed, dtype, warps, registers, sizes):
    multiply, version, width = wmma_of(device)
    layout = AMDWMMALayout(version, transposed, warps, registers)
    check_product(multiply, layout, width, dtype, *sizes, warps=4)


@gluon.jit
def scaled(
    a, a_scale, b, b_scale, c, SHAPES: gl.constexpr, SUMS: gl.constexpr, FORMATS: gl.constexpr
):
    A: gl.constexpr = gl.DotOperandLayout(0, SUMS, 16)
    B: gl.constexpr = gl.DotOperandLayout(1, SUMS, 16)
    if a_scale is not None:
        a_scale = read(a_scale, SHAPES[1], cdna4.get_mfma_scale_layout(A, SHAPES[1]))
    b_scale = read(b_scale, SHAPES[3], cdna4.get_mfma_scale_layout(B, SHAPES[3]))
    left, right, sums = read(a, SHAPES[0], A), read(b, SHAPES[2], B), read(c, SHAPES[4], SUMS)
    write(c, cdna4.mfma_scaled(left, a_scale, FORMATS[0], right, b_scale, FORMATS[1], sums))


def microscaled(format, shape, seed):
    """Bytes with K last, scales, and the numbers."""
    random = np.random.default_rng(seed)
    scales = random.integers(125, 130, (*shape[:-1], shape[-1] // 32), "u1")
    if format == "e2m1":
        codes = random.integers(0, 16, shape, "u1")
        data, values = codes[..., ::2] | codes[..., 1::2] << 4, E2M1[codes]
    else:
        data = numbers(*shape, dtype=E4M3 if format == "e4m3" else E5M2, seed=seed)
        data, values = data.view("u1"), data.astype("f8")
    return data, scales, values, np.exp2(scales - 127.0).repeat(32, -1)


def check_scaled(formats, size, transposed, k, scales_left=True, batch=()):
    a, a_scale, left, left_powers = microscaled(formats[0], (*batch, 32, k), 1)
    b, b_scale, right, right_powers = microscaled(formats[1], (*batch, 64, k), 2)
    b, c = b.swapaxes(-1, -2).copy(), numbers(*batch, 32, 64)
    expected = (left * left_powers if scales_left else left) @ (right * right_powers).swapaxes(
        -1, -2
    ) + c
    shapes = tuple(each.shape for each in (a, a_scale, b, b_scale, c))
    layout = mfma_layout(size, 2048 // size, transposed, (*batch, 1, 1) if batch else (1, 2))
    a_scale = a_scale if scales_left else None
    scaled[(1,)](a, a_scale, b, b_scale, c, shapes, layout, formats, num_warps=2)
    assert (c == expected).all()


@on("gfx950")
@pytest.mark.parametrize(
    ("formats", "size", "transposed"), [(("e2m1", "e4m3"), 16, True), (("e5m2", "e2m1"), 32, False)]
)
def test_scaled_factors_of_two_widths(both_ways, formats, size, transposed):
    check_scaled(formats, size, transposed, 256)


@on("gfx950")
@pytest.mark.parametrize("formats", [("e2m1", "e2m1"), ("e4m3", "e5m2"), ("e4m3", "e2m1")])
@pytest.mark.parametrize(
    ("size", "transposed", "k"), [(16, False, 32), (16, True, 64), (32, True, 256)]
)
def test_scaled_products(device, formats, size, transposed, k):
    check_scaled(formats, size, transposed, k, scales_left=k != 64)


@on("gfx950")
def test_a_batch_of_scaled_products(device):
    check_scaled(("e2m1", "e4m3"), 16, False, 128, batch=(2,))


@gluon.jit
def unscaled(a, b, c):
    return cdna4.mfma_scaled(a, None, "e4m3", b, 127, "e4m3", c)


@on("gfx950")
def test_one_scale_for_all_of_k_takes_any_runs(device):
    text = check_product(unscaled, mfma_layout(32, 64, True), 4, E4M3, 32, 64, 128)
    assert "mfma.scale" in text and "bpermute" not in text


@gluon.jit
def converting(x, scales, out, SHAPES: gl.constexpr, AXIS: gl.constexpr, TO: gl.constexpr):
    tile = read(x, SHAPES[0], ROWS)
    if TO == "pairs up":
        layout: gl.constexpr = cdna4.get_scaled_upcast_fp4_scale_layout(tile, 32, gl.bfloat16, AXIS)
        write(out, cdna4.scaled_upcast(tile, read(scales, SHAPES[1], layout), gl.bfloat16, AXIS))
    elif TO == "up":
        write(out, cdna3.scaled_upcast(tile, read(scales, SHAPES[1], ROWS), gl.float16))
    else:
        write(out, cdna4.scaled_downcast(tile, read(scales, SHAPES[1], ROWS), TO, AXIS))


def converted(x, scales, like, axis, to):
    x, scales, out = (
        np.ascontiguousarray(x),
        np.ascontiguousarray(scales),
        np.zeros_like(like, order="C"),
    )
    converting[(1,)](x, scales, out, (x.shape, scales.shape), axis, to, num_warps=2)
    return out


@on("gfx942", "gfx950")
@pytest.mark.parametrize("axis", [0, 1])
def test_pairs_are_scaled_up(device, axis):
    pairs, scales, values, _ = microscaled("e2m1", (16, 128), 3)
    scales[0] = 0, 1, 250, 255
    expected = (
        values * np.where(scales == 255, np.nan, np.exp2(scales - 127.0)).repeat(32, 1)
    ).astype(BF16)
    turn = np.transpose if axis == 0 else np.asarray
    result = converted(turn(pairs), turn(scales), turn(expected), axis, "pairs up")
    np.testing.assert_array_equal(turn(result).astype("f4"), expected.astype("f4"))


@on("gfx942")
def test_bytes_are_scaled_up(device):
    x = numbers(16, 64, dtype=E4M3)
    scales = (numbers(16, 64, seed=1) + 127).astype("u1")
    expected = (x.astype("f8") * np.exp2(scales - 127.0)).astype("f2")
    assert (converted(x, scales, expected, None, "up") == expected).all()


@on("gfx942", "gfx950")
@pytest.mark.parametrize(("format", "axis"), [("e2m1", 1), ("e2m1", 0), ("e4m3", 1)])
def test_scaling_down_rounds_to_even_and_saturates(device, format, axis):
    quotients = (np.arange(16 * 64).reshape(16, 64) % 129 - 64) / 8
    scales = (numbers(16, 2) + 127).astype("u1")
    x = (quotients * np.exp2(scales - 127.0).repeat(32, 1)).astype("f4")
    expected = quotients.astype(E4M3)
    if format == "e2m1":
        codes = quotients.clip(-6, 6).astype(ml_dtypes.float4_e2m1fn).view("u1")
        expected = codes[:, ::2] | codes[:, 1::2] << 4
    turn = np.transpose if axis == 0 else np.asarray
    result = converted(turn(x), turn(scales), turn(expected), axis, format)
    assert turn(result).tobytes() == expected.tobytes()


@gluon.jit
def repacking(x, out, SHAPE: gl.constexpr, LAYOUT: gl.constexpr):
    tile = gl.allocate_shared_memory(gl.uint8, SHAPE, PLAIN, read(x, SHAPE, ROWS))
    write(out, cdna4.load_shared_fp4_repacked(tile, LAYOUT))


@on("gfx950")
@pytest.mark.parametrize("index", [0, 1])
def test_pairs_across_k_are_repacked_along_it(device, index):
    codes = np.random.default_rng(0).integers(0, 16, (32, 128), "u1")
    across, along = codes[::2] | codes[1::2] << 4, codes[:, ::2] | codes[:, 1::2] << 4
    given, expected = (each.T.copy() if index else each for each in (across, along))
    out = np.zeros_like(expected)
    layout = gl.DotOperandLayout(index, mfma_layout(16, 128, True), 16)
    repacking[(1,)](given, out, given.shape, layout, num_warps=2)
    assert (out == expected).all()


@gluon.jit
def staged(a, b, c, SUMS: gl.constexpr, SHARED: gl.constexpr, WIDTH: gl.constexpr):
    right = gl.allocate_shared_memory(b.dtype.element_ty, [64, 64], SHARED)
    right.store(gl.load(b + places(64, 64, ROWS)))
    left = read(a, (32, 64), gl.DotOperandLayout(0, SUMS, WIDTH))
    sums = gl.zeros([32, 64], c.dtype.element_ty, SUMS)
    write(c, cdna4.mfma(left, right.load(gl.DotOperandLayout(1, SUMS, WIDTH)), sums))


@on("gfx950")
@pytest.mark.parametrize(
    ("dtype", "padding", "transposes"), [("f2", 16, True), ("i1", 8, True), ("f2", 2, False)]
)
def test_reads_transpose_where_padding_keeps_them_aligned(device, dtype, padding, transposes):
    a, b = numbers(32, 64, dtype=dtype), numbers(64, 64, dtype=dtype, seed=1)
    c = np.zeros((32, 64), "f4" if dtype == "f2" else "i4")
    shared = gl.PaddedSharedLayout.with_identity_for([[64, padding]], [64, 64], [1, 0])
    kernel = staged[(1,)](a, b, c, mfma_layout(16, 32, True), shared, 8, num_warps=2)
    assert (c == a.astype("f8") @ b).all()
    assert ("ds.read.tr" in kernel.asm["llir"]) == transposes


@pytest.mark.parametrize(
    ("device", "multiply", "dtype", "complaint"),
    [
        ("gfx950", rdna4.wmma, "f2", "needs AMD's RDNA 4, and the target is gfx950"),
        ("gfx950", gl.amd.gfx1250.wmma, "f2", "gfx1250 .*does not support"),
        ("gfx942", cdna3.mfma, "u1", "cannot add products of uint8"),
    ],
    indirect=["device"],
)
def test_what_is_refused(device, multiply, dtype, complaint):
    with pytest.raises(CompilationError, match=complaint):
        check_product(multiply, mfma_layout(16, 16, True), 4, dtype, 16, 16, 16)
