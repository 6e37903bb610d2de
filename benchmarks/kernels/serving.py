"""Quantised products in the style of inference servers."""

import triton
import triton.language as tl


@triton.jit
def zero_points(
    a_ptr, packed_ptr, zero_ptr, scale_ptr, c_ptr, M, N, K, GROUP: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Eight weights along K share an int32, and so do eight zero points along N."""
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for start in range(0, K, BLOCK_K):
        depth = start + tl.arange(0, BLOCK_K)
        group = (depth // GROUP)[:, None]
        a = tl.load(a_ptr + rows[:, None] * K + depth[None, :], mask=rows[:, None] < M, other=0.0)
        words = tl.load(packed_ptr + (depth[:, None] // 8) * N + columns[None, :])
        zero_words = tl.load(zero_ptr + group * (N // 8) + columns[None, :] // 8)
        scales = tl.load(scale_ptr + group * N + columns[None, :])
        weights = (words >> (depth % 8 * 4)[:, None]) & 0xF
        zeros = (zero_words >> (columns % 8 * 4)[None, :]) & 0xF
        acc = tl.dot(a, (weights - zeros).to(a.dtype) * scales, acc)
    tl.store(c_ptr + rows[:, None] * N + columns[None, :], acc, mask=rows[:, None] < M)


@triton.jit
def nibbles(
    a_ptr, packed_ptr, scale_ptr, c_ptr, M, N, K, GROUP: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Each column's weights lie side by side, two to a byte, and are scaled in f32."""
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    depth = tl.arange(0, BLOCK_K)
    a_ptrs = a_ptr + rows[:, None] * K + depth[None, :]
    packed_ptrs = packed_ptr + depth[:, None] // 2 + columns[None, :] * (K // 32 * 16)
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for step in range(tl.cdiv(K, BLOCK_K)):
        a = tl.load(a_ptrs, mask=rows[:, None] < M, other=0.0)
        weights = (tl.load(packed_ptrs) >> (depth[:, None] % 2 * 4)) & 0xF
        group = (depth[:, None] + step * BLOCK_K) // GROUP
        scales = tl.load(scale_ptr + columns[None, :] * (K // GROUP) + group).to(tl.float32)
        acc = tl.dot(a, ((weights.to(tl.float32) - 8) * scales).to(a.dtype), acc)
        a_ptrs += BLOCK_K
        packed_ptrs += BLOCK_K // 2
    tl.store(c_ptr + rows[:, None] * N + columns[None, :], acc, mask=rows[:, None] < M)


@triton.jit
def block_scales(
    a_ptr, b_ptr, a_scale_ptr, b_scale_ptr, c_ptr, M, N, K, side, groups,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Each `side` values of a row of `a` share a scale, as does each square of `b`."""
    row_block, column_block = tl.program_id(0), tl.program_id(1)
    rows = (row_block * BLOCK_M + tl.arange(0, BLOCK_M)) % M
    columns = (column_block * BLOCK_N + tl.arange(0, BLOCK_N)) % N
    depth = tl.arange(0, BLOCK_K)
    a_ptrs = a_ptr + rows[:, None] * K + depth[None, :]
    b_ptrs = b_ptr + depth[:, None] + columns[None, :] * K
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for step in range(tl.cdiv(K, BLOCK_K)):
        a = tl.load(a_ptrs, mask=depth[None, :] < K - step * BLOCK_K, other=0.0)
        b = tl.load(b_ptrs, mask=depth[:, None] < K - step * BLOCK_K, other=0.0)
        group = step * BLOCK_K // side
        a_scales = tl.load(a_scale_ptr + rows * groups + group)
        b_scales = tl.load(b_scale_ptr + columns // side * groups + group)
        acc += tl.dot(a, b) * a_scales[:, None] * b_scales[None, :]
        a_ptrs += BLOCK_K
        b_ptrs += BLOCK_K
    rows = row_block * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = column_block * BLOCK_N + tl.arange(0, BLOCK_N)
    mask = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(c_ptr + rows[:, None] * N + columns[None, :], acc, mask=mask)
