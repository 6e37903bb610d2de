"""Softmax, matmul and attention on the best device here, each checked against NumPy."""

import time

import numpy as np

import despina as triton
import despina.language as tl


@triton.jit
def softmax(out, x, columns, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    inside = column < columns
    offsets = tl.program_id(0) * columns + column
    row = tl.load(x + offsets, mask=inside, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + offsets, weights / tl.sum(weights, axis=0), mask=inside)


@triton.jit
def matmul(out, a, b, M, N, K, BLOCK: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, K, DEPTH):
        k = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows * K + k[None, :], mask=(rows < M) & (k[None, :] < K))
        right = tl.load(b + k[:, None] * N + columns, mask=(k[:, None] < K) & (columns < N))
        total = tl.dot(left, right, total)
    tl.store(out + rows * N + columns, total, mask=(rows < M) & (columns < N))


@triton.jit
def attention(out, q, k, v, length, scale, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """One block of queries of one head. `length` is a multiple of BLOCK."""
    head = tl.program_id(1) * length * WIDTH
    block = head + tl.arange(0, BLOCK)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    own = block + tl.program_id(0) * BLOCK * WIDTH
    queries = tl.load(q + own)
    peak = tl.full((BLOCK,), -float("inf"), tl.float32)
    mass = tl.zeros((BLOCK,), tl.float32)
    total = tl.zeros((BLOCK, WIDTH), tl.float32)
    for start in range(0, length, BLOCK):
        scores = tl.dot(queries, tl.load(k + block + start * WIDTH).T) * scale
        new_peak = tl.maximum(peak, tl.max(scores, axis=1))
        weights = tl.exp(scores - new_peak[:, None])
        decay = tl.exp(peak - new_peak)
        mass = mass * decay + tl.sum(weights, axis=1)
        values = tl.load(v + block + start * WIDTH)
        total = tl.dot(weights.to(values.dtype), values, total * decay[:, None])
        peak = new_peak
    tl.store(out + own, total / mass[:, None])


def numpy_softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def demonstrate(title, launch, inputs, expected, tolerance):
    arrays = [np.zeros(expected.shape, np.float32), *inputs]
    if ON_GPU:
        arrays = [triton.to_device(array) for array in arrays]
    started = time.perf_counter()
    launch(*arrays)
    result = np.asarray(arrays[0])
    first_call = (time.perf_counter() - started) * 1000
    np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance * expected.std())
    run = triton.testing.do_bench(lambda: launch(*arrays), return_mode="median")
    print(f"{title:<28}{first_call:>17.1f} ms{run:>10.3f} ms   matches NumPy")


def main():
    print(f"Device: {'NVIDIA GPU' if ON_GPU else triton.runtime.current_device_name()}")
    print(f"{'':<28}{'compile + first run':>20}{'run':>13}")
    generator = np.random.default_rng(0)

    x = generator.standard_normal((512, 1000), np.float32)
    demonstrate(
        "softmax 512 x 1000",
        lambda *arrays: softmax[(512,)](*arrays, 1000, BLOCK=triton.next_power_of_2(1000)),
        [x],
        numpy_softmax(x),
        tolerance=1e-5,
    )

    a, b = generator.standard_normal((2, 512, 512)).astype(np.float16)
    demonstrate(
        "matmul 512 x 512 x 512, f16",
        lambda *arrays: matmul[(8, 8)](*arrays, 512, 512, 512, BLOCK=64, DEPTH=32),
        [a, b],
        a.astype(np.float64) @ b.astype(np.float64),
        tolerance=1e-4,
    )

    qkv = generator.standard_normal((3, 4, 512, 64)).astype(np.float16)
    q, k, v = qkv.astype(np.float64)
    demonstrate(
        "attention 4 x 512 x 64, f16",
        lambda *arrays: attention[(8, 4)](*arrays, 512, 64**-0.5, WIDTH=64, BLOCK=64),
        list(qkv),
        numpy_softmax(q @ k.transpose(0, 2, 1) * 64**-0.5) @ v,
        tolerance=5e-3,  # The weights are rounded to f16.
    )


ON_GPU = not triton.runtime.available_devices()["cuda"]

if __name__ == "__main__":
    main()
