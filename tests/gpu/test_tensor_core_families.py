"""The tensor cores of Turing and of Blackwell, whose sums may lie in tensor memory."""

import re

import numpy as np
import pytest
from gpu_support import operations, product, untouched, whole_numbers

import despina
import despina.language as tl

TENSOR_MEMORY = (100, 103, 107, 110)
on_new_gpus = pytest.mark.parametrize(
    "device", ["sm_75", "sm_100", "sm_120", "cuda"], indirect=True
)
with_tensor_memory = pytest.mark.parametrize("device", ["sm_100", "cuda"], indirect=True)


def assert_tcgen05(kernel, expected=True):
    if kernel.target.arch in TENSOR_MEMORY:
        assert ("tcgen05.mma" in kernel.asm["ptx"]) == expected
        assert ("mma.sync" in kernel.asm["ptx"]) != expected


@despina.jit
def matmul(a, b, out, k, a_steps, b_steps, SHAPE: tl.constexpr, TYPE: tl.constexpr):
    M: tl.constexpr = SHAPE[0]
    N: tl.constexpr = SHAPE[1]
    K: tl.constexpr = SHAPE[2]
    rows, columns = tl.program_id(0) * M + tl.arange(0, M)[:, None], tl.arange(0, N)
    total = tl.zeros([M, N], out.dtype.element_ty)
    for start in range(0, k, K):
        inner = start + tl.arange(0, K)
        left = tl.load(a + rows * a_steps[0] + inner * a_steps[1])
        right = tl.load(b + inner[:, None] * b_steps[0] + columns * b_steps[1])
        left, right = left.to(TYPE, bitcast=True), right.to(TYPE, bitcast=True)
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    tl.store(out + rows * N + columns, total)


def encoded(numbers, dtype):
    """Whole numbers of at most 2, as the bits of that type."""
    sizes = {tl.bfloat16: (0x3F80, 0x4000), tl.float8e4nv: (0x38, 0x40), tl.float8e5: (0x3C, 0x40)}
    if dtype not in sizes:
        plain = {tl.float16: np.float16, tl.float32: np.float32, tl.int8: np.int8}
        return numbers.astype(plain[dtype])
    bits = dtype.primitive_bitwidth
    signs = (numbers < 0) * (1 << bits - 1)
    return (np.choose(abs(numbers), (0, *sizes[dtype])) | signs).astype(f"uint{bits}")


def check_matmul(shape, dtype=tl.float16, orders="CC", steps=5, programs=3, **options):
    m, n, k = shape
    a = whole_numbers(programs * m, max(steps, 1) * k, dtype=int)
    b = whole_numbers(a.shape[1], n, dtype=int)
    held = [
        np.asarray(encoded(x, dtype), order=order) for x, order in zip((a, b), orders, strict=True)
    ]
    strides = [tuple(step // x.itemsize for step in x.strides) for x in held]
    out = untouched(programs * m, n, dtype=np.int32 if dtype is tl.int8 else np.float32)
    kernel = matmul[(programs,)](*held, out, steps * k, *strides, shape, dtype, **options)
    np.testing.assert_array_equal(out, product(a, b) if steps else 0)
    return kernel


@on_new_gpus
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize(
    "dtype", [tl.float16, tl.bfloat16, tl.float32, tl.float8e4nv, tl.float8e5, tl.int8], ids=str
)
def test_each_type_in_each_order(device, dtype, orders):
    kernel = check_matmul((128, 64, 32), dtype, orders, steps=3, programs=1)
    assert_tcgen05(kernel, dtype is not tl.int8 or kernel.target.arch in (100, 110))
    if kernel.target.arch == 75:
        expected = {tl.bfloat16: set(), tl.float32: set(), tl.int8: {"m8n8k16"}}
        shapes = set(re.findall(r"mma\.sync\.aligned\.(\w+)", kernel.asm["ptx"]))
        assert shapes == expected.get(dtype, {"m16n8k8"})


@with_tensor_memory
@pytest.mark.parametrize("num_warps", [4, 8, 16])
@pytest.mark.parametrize(
    "shape", [(64, 16, 16), (64, 256, 32), (16, 128, 64), (256, 32, 128), (256, 256, 16)], ids=str
)
def test_each_shape_of_sums(device, shape, num_warps):
    assert_tcgen05(
        check_matmul(shape, steps=2, programs=1, num_warps=num_warps, adjust_warps=False)
    )


@with_tensor_memory
@pytest.mark.parametrize(("shape", "num_warps"), [((32, 32, 32), 4), ((64, 64, 32), 2)])
def test_what_tcgen05_cannot_take_goes_to_warps(device, shape, num_warps):
    assert_tcgen05(check_matmul(shape, num_warps=num_warps, adjust_warps=False), False)


@on_new_gpus
@pytest.mark.parametrize("steps", [0, 1, 7])
@pytest.mark.parametrize(("stages", "persistent"), [(1, None), (3, False), (4, True)])
def test_loops_of_any_length(device, steps, stages, persistent):
    kernel = check_matmul(
        (128, 32, 32), steps=steps, programs=7, num_stages=stages, persistent=persistent
    )
    assert_tcgen05(kernel)
    if persistent and kernel.target.arch >= 100:
        assert " persistent (" in kernel.asm["threads"] and operations(kernel, "tensor.load")


@on_new_gpus
def test_sums_that_are_larger_than_shared_memory_are_stored(device):
    check_matmul((256, 128, 32), steps=2, programs=1, num_warps=8, num_stages=4, persistent=False)


@with_tensor_memory
def test_one_warp_multiplies_while_others_store_the_sums_before(device):
    kernel = check_matmul((128, 256, 64), steps=2, programs=5, num_warps=8)
    if kernel.target.arch in TENSOR_MEMORY:
        assert "tmem<2 x f32[128x256]>" in kernel.asm["scheduled"]
        assert kernel.metadata.tmem_size == 512


@with_tensor_memory
def test_sums_that_start_as_a_tile_and_are_read_at_each_step(device):
    @despina.jit
    def running(a, b, out, steps):
        square = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
        total = tl.load(out + square)
        for step in range(steps):
            total = tl.dot(tl.load(a + step * 4096 + square), tl.load(b + square), total)
            tl.store(out + step * 4096 + square, total)

    a, b, out = whole_numbers(5, 64, 64), whole_numbers(64, 64), untouched(5, 64, 64)
    expected = out + product(a, b).cumsum(0)
    assert_tcgen05(running[(1,)](a, b, out, 5))
    np.testing.assert_array_equal(out, expected)


@with_tensor_memory
def test_products_under_conditions_and_early_returns(device):
    @despina.jit
    def some(a, b, out, steps):
        program = tl.program_id(0)
        if program == 1:
            return
        square = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
        total = tl.zeros([64, 64], tl.float32)
        step = 0
        while step < steps:
            if step % 3 != program:
                total = tl.dot(tl.load(a + step * 4096 + square), tl.load(b + square), total)
            step += 1
        if program == 2:
            return
        tl.store(out + program * 4096 + square, total)

    a, b, out = whole_numbers(5, 64, 64), whole_numbers(64, 64), untouched(4, 64, 64)
    expected = out.copy()
    expected[0], expected[3] = product(a[[1, 2, 4]], b).sum(0), product(a, b).sum(0)
    assert_tcgen05(some[(4,)](a, b, out, 5))
    np.testing.assert_array_equal(out, expected)


@with_tensor_memory
@pytest.mark.parametrize("rows", [64, 128])
def test_a_product_is_the_left_operand_of_the_next(device, rows):
    @despina.jit
    def chain(q, k, v, out, steps, M: tl.constexpr):
        tall = tl.arange(0, M)[:, None] * 32 + tl.arange(0, 32)
        each = tl.arange(0, 64)[:, None] * 32 + tl.arange(0, 32)
        queries, total = tl.load(q + tall), tl.zeros([M, 32], tl.float32)
        for step in range(steps):
            scores = tl.dot(queries, tl.load(k + step * 2048 + each).T)
            weights = (scores - tl.max(scores, 1)[:, None]).to(tl.float16)
            total = tl.dot(weights, tl.load(v + step * 2048 + each), total * 2)
        tl.store(out + tall, total)

    q, k, v = whole_numbers(rows, 32), whole_numbers(4, 64, 32), whole_numbers(4, 64, 32, seed=1)
    out = untouched(rows, 32)
    assert_tcgen05(chain[(1,)](q, k, v, out, 4, rows))
    scores = product(q, k.transpose(0, 2, 1))
    parts = product(scores - scores.max(2, keepdims=True), v)
    np.testing.assert_array_equal(out, np.tensordot([8, 4, 2, 1], parts, 1))


@with_tensor_memory
def test_sums_that_exceed_tensor_memory_go_to_warps(device):
    @despina.jit
    def three(a, b, out, steps):
        left = a + tl.arange(0, 128)[:, None] * 16 + tl.arange(0, 16)
        right = b + tl.arange(0, 16)[:, None] * 256 + tl.arange(0, 256)
        x = y = z = tl.zeros([128, 256], tl.float32)
        for step in range(steps):
            x = tl.dot(tl.load(left + step * 2048), tl.load(right), x)
            y = tl.dot(tl.load(left + step * 2048 + 2048), tl.load(right + 4096), y)
            z = tl.dot(tl.load(left + step * 2048 + 4096), tl.load(right + 8192), z)
        tl.store(out + tl.arange(0, 128)[:, None] * 256 + tl.arange(0, 256), x * y - z)

    a, b, out = whole_numbers(4, 128, 16), whole_numbers(3, 16, 256), untouched(128, 256)
    assert_tcgen05(three[(1,)](a, b, out, 2, num_warps=16), False)
    x, y, z = (product(a[i : i + 2], b[i]).sum(0) for i in range(3))
    np.testing.assert_array_equal(out, x * y - z)
