"""Products and copies by Blackwell's tensor cores."""

import numpy as np
import pytest
from gluon_support import ON_BLACKWELL, ROWS, described, fetched, new_mbarrier, numbers, places
from test_gluon_tensor_memory import drain, fill

from despina import devices
from despina.errors import CompilationError
from despina.experimental import gluon
from despina.experimental.gluon import language as gl
from despina.experimental.gluon.language.nvidia import blackwell as bw
from despina.experimental.gluon.language.nvidia.blackwell import TensorMemoryLayout, mbarrier
from despina.experimental.gluon.nvidia.blackwell import TensorDescriptor

pytestmark = ON_BLACKWELL

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@gluon.jit
def staged(x, M: gl.constexpr, N: gl.constexpr, dtype: gl.constexpr, turned: gl.constexpr = False):
    layout: gl.constexpr = gl.NVMMASharedLayout.get_default_for([M, N], dtype, transposed=turned)
    tile = gl.load(x + places(M, N, ROWS)).to(dtype)
    return gl.allocate_shared_memory(dtype, [M, N], layout, tile)


@gluon.jit
def product(
    c, a, b, adds, shape: gl.constexpr, block: gl.constexpr, dtype: gl.constexpr, how: gl.constexpr
):
    M: gl.constexpr = shape[0]
    N: gl.constexpr = shape[1]
    K: gl.constexpr = shape[2]
    stride: gl.constexpr = 32 // c.dtype.element_ty.primitive_bitwidth
    sums = bw.allocate_tensor_memory(c.dtype.element_ty, [M, N], TensorMemoryLayout(block, stride))
    fill(sums, c)
    if "left in lanes" in how:
        left = bw.allocate_tensor_memory(dtype, [M, K], TensorMemoryLayout((block[0], K), 1))
        left.store(gl.load(a + places(M, K, left.get_reg_layout())).to(dtype))
    else:
        left = staged(a, M, K, dtype, "left turned" in how)
    right = staged(b, K, N, dtype, "right across" not in how)
    done = new_mbarrier()
    bw.tcgen05_mma(left, right, sums, use_acc=adds > 0)
    bw.tcgen05_mma(left, right, sums, pred=adds > 5)
    bw.tcgen05_mma(left, right, sums, mbarriers=[done])
    mbarrier.wait(done, 0)
    drain(c, sums)


@pytest.mark.parametrize(
    ("shape", "block", "dtype", "sums", "how"),
    [
        ((128, 64, 64), (128, 64), gl.float16, "f4", ""),
        ((256, 32, 32), (128, 16), gl.bfloat16, "f4", "left turned, right across"),
        ((64, 64, 32), (64, 32), gl.float16, "f2", "right across"),
        ((128, 32, 32), (64, 32), gl.float32, "f4", ""),
        ((128, 32, 64), (128, 32), gl.float8e4nv, "f4", "right across"),
        ((128, 32, 32), (128, 32), gl.int8, "i4", ""),
        ((128, 32, 64), (128, 32), gl.float16, "f4", "left in lanes"),
        ((64, 32, 32), (64, 32), gl.float8e5, "f4", "left in lanes"),
    ],
)
def test_products_are_exact(device, shape, block, dtype, sums, how):
    target = devices.target_of(0 if device == "cuda" else devices.HOST)
    if dtype == gl.int8 and target.arch in (103, 107):
        pytest.skip("needs products of int8 in tensor memory")
    m, n, k = shape
    a, b, c = numbers(m, k), numbers(k, n, seed=1), numbers(m, n, dtype=sums, seed=2)
    for adds in (0, 2):
        out = c.copy()
        product[(1,)](out, a, b, adds, shape, block, dtype, how)
        assert (out == 2 * a @ b + c * (adds > 0)).all()


@gluon.jit
def load_too_soon(c, a, b):
    sums = bw.allocate_tensor_memory(gl.float32, [128, 32], TensorMemoryLayout((128, 32), 1))
    left, right = gl.allocate_shared_memory(a.dtype, a.block_shape, a.layout), fetched(b, [0, 0])
    landed, done = new_mbarrier(), new_mbarrier()
    for step in range(3):
        mbarrier.expect(landed, a.block_type.nbytes)
        bw.tma.async_load(a, [step * 128, 0], landed, left)
        mbarrier.wait(landed, step & 1)
        bw.tcgen05_mma(left, right, sums, use_acc=step > 0)
    bw.tcgen05_commit(done)
    mbarrier.wait(done, 0)
    drain(c, sums)


def test_a_load_waits_for_the_product_that_surely_reads_its_tile(device):
    a, b, c = numbers(384, 32, dtype="f2"), numbers(32, 32, dtype="f2"), numbers(128, 32)
    load_too_soon[(1,)](c, described(a, [128, 32]), described(b, [32, 32]))
    assert (c == a.reshape(3, 128, 32).sum(0) @ b).all()


def test_factors_of_two_types_are_refused(device):
    a, c = numbers(128, 32), numbers(128, 32, dtype="f2")
    with pytest.raises(CompilationError, match="cannot add products of bf16 and bf16 to fp16"):
        product[(1,)](c, a, a, 0, (128, 32, 32), (128, 32), gl.bfloat16, "")


@gluon.jit
def scales_of(x, lines: gl.constexpr, groups: gl.constexpr, dtype: gl.constexpr, by_copy):
    matrix = bw.allocate_tensor_memory(dtype, [lines, groups], bw.TensorMemoryScalesLayout())
    held: gl.constexpr = matrix.get_reg_layout()
    tile = gl.load(x + places(lines, groups, held)).to(dtype, bitcast=True)
    if by_copy:
        # Rows of 16 bytes, as they are to lie in a lane.
        along: gl.constexpr = [[0, 1], [0, 2], [32, 0], [64, 0]]
        down: gl.constexpr = [[1, 0], [2, 0], [4, 0], [8, 0], [16, 0], [0, 4]]
        layout: gl.constexpr = gl.SharedLinearLayout(along + down)
        bw.tcgen05_copy(gl.allocate_shared_memory(dtype, [lines, groups], layout, tile), matrix)
    else:
        matrix.store(tile)
    return matrix


@gluon.jit
def scaled_product(
    c, a, b, a_scale, b_scale, formats: gl.constexpr, scale: gl.constexpr, by_copy: gl.constexpr
):
    sums = bw.allocate_tensor_memory(gl.float32, [128, 128], TensorMemoryLayout((128, 128), 1))
    left, right = fetched(a, [0, 0]), fetched(b, [0, 0]).permute((1, 0))
    of_left = scales_of(a_scale, 128, 8, scale, by_copy)
    of_right = scales_of(b_scale, 128, 8, scale, by_copy)
    done = new_mbarrier()
    bw.tcgen05_mma_scaled(
        left, right, sums, of_left, of_right, formats[0], formats[1], use_acc=False
    )
    bw.tcgen05_commit(done)
    mbarrier.wait(done, 0)
    drain(c, sums)


def scaled_factor(format, depth, is_padded, has_e4m3_scales, seed):
    """Its descriptor, the bits of its scales, and its values."""
    rng = np.random.default_rng(seed)
    if format == "e2m1":
        codes = rng.integers(0, 16, (128, depth))
        bits, values = codes[:, ::2] | codes[:, 1::2] << 4, E2M1[codes]
    else:
        powers, signs = rng.integers(0, 3, (128, depth)), rng.integers(0, 2, (128, depth))
        bits = signs << 7 | (powers + 7 << 3 if format == "e4m3" else powers + 15 << 2)
        values = (1 - 2 * signs) * 2.0**powers
    powers = rng.integers(-1, 2, (128, 8))
    scales = (powers + 7 << 3 if has_e4m3_scales else powers + 127).astype("u1")
    bits = bits.astype("u1")
    if is_padded:
        layout = gl.NVMMASharedLayout(128, 8, fp4_padded=True)
        room = np.zeros(bits.size + 32, "u1")
        aligned = room[-room.ctypes.data % 32 :][: bits.size].reshape(bits.shape)
        aligned[:] = bits
        descriptor = TensorDescriptor.from_tensor(aligned, list(bits.shape), layout)
    else:
        descriptor = described(bits, list(bits.shape))
    return descriptor, scales, values * np.repeat(2.0**powers, depth // 8, axis=1)


@pytest.mark.parametrize(
    ("formats", "scale", "by_copy"),
    [
        (("e4m3", "e5m2"), gl.uint8, False),
        (("e4m3", "e2m1"), gl.uint8, True),
        (("e2m1", "e2m1"), gl.uint8, True),
        (("e2m1", "e2m1"), gl.float8e4nv, False),
    ],
)
def test_scaled_products_are_exact(device, formats, scale, by_copy):
    is_nvfp4 = scale == gl.float8e4nv
    (a, a_scale, left), (b, b_scale, right) = (
        scaled_factor(
            format, 128 if is_nvfp4 else 256, format == "e2m1" != formats[0], is_nvfp4, seed
        )
        for seed, format in enumerate(formats)
    )
    c = np.zeros((128, 128), "f4")
    scaled_product[(1,)](c, a, b, a_scale, b_scale, formats, scale, by_copy)
    assert (c == left @ right.T).all()


@gluon.jit
def start_a_copy(source, matrix):
    bw.tcgen05_copy(source, matrix)


@gluon.jit
def idle():
    pass


@gluon.jit
def copy_in_vain(x, leaves, how: gl.constexpr):
    matrix = bw.allocate_tensor_memory(x.dtype, x.block_shape, TensorMemoryLayout((128, 32), 1))
    source = fetched(x, [0, 0])
    if how == "by a worker":
        gl.warp_specialize([(idle, ()), (start_a_copy, (source, matrix))], [1])
    else:
        start_a_copy(source, matrix)
        if leaves > 0:
            return
        done = new_mbarrier()
        bw.tcgen05_commit(done, pred=how == "awaited")
        mbarrier.wait(done, 0, pred=how == "awaited")


@pytest.mark.parametrize(("how", "leaves"), [("by a worker", 0), ("stray", 0), ("awaited", 2)])
def test_a_copy_that_nothing_needs_ends_before_its_columns_are_freed(device, how, leaves):
    ptx = copy_in_vain[(2,)](described(numbers(128, 32), [128, 32]), leaves, how).asm["ptx"]
    assert ptx.index("tcgen05.cp") < ptx.rindex("tcgen05.commit") < ptx.rindex("mbarrier.inval")


@gluon.jit
def through_a_copy(out, x, block: gl.constexpr):
    matrix = bw.allocate_tensor_memory(x.dtype, x.block_shape, TensorMemoryLayout(block, 1))
    done = new_mbarrier()
    bw.tcgen05_copy(fetched(x, [0, 0]), matrix)
    bw.tcgen05_commit(done)
    mbarrier.wait(done, 0)
    drain(out, matrix)


@pytest.mark.parametrize(
    ("shape", "block", "dtype", "swizzle"),
    [
        ((128, 64), (128, 64), "i4", 128),
        ((256, 32), (128, 16), "i4", 32),
        ((128, 64), (128, 64), "f2", 64),
    ],
)
def test_a_copy_fills_tensor_memory(device, shape, block, dtype, swizzle):
    x = np.random.default_rng(0).integers(0, 2000, shape).astype(dtype)
    out = np.zeros_like(x)
    through_a_copy[(1,)](out, described(x, list(shape), swizzle), block)
    assert (out == x).all()
