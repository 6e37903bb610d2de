"""Matrix products."""

import triton
import triton.language as tl


@triton.jit
def grouped_tile(tile, M, N, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, GROUP: tl.constexpr):
    """Walks down a few rows of tiles at a time, so that neighbours share operands in L2."""
    tiles_in_group = GROUP * tl.cdiv(N, BLOCK_N)
    first_row = tile // tiles_in_group * GROUP
    height = min(tl.cdiv(M, BLOCK_M) - first_row, GROUP)
    return first_row + tile % tiles_in_group % height, tile % tiles_in_group // height


@triton.jit
def matmul(
    a_ptr, b_ptr, c_ptr, M, N, K, stride_am, stride_ak, stride_bk, stride_bn, stride_cm,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    tile_m, tile_n = grouped_tile(tl.program_id(0), M, N, BLOCK_M, BLOCK_N, 8)
    rows = tile_m * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = tile_n * BLOCK_N + tl.arange(0, BLOCK_N)
    depth = tl.arange(0, BLOCK_K)
    a_ptrs = a_ptr + ((rows % M)[:, None] * stride_am + depth[None, :] * stride_ak)
    b_ptrs = b_ptr + (depth[:, None] * stride_bk + (columns % N)[None, :] * stride_bn)
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for k in range(tl.cdiv(K, BLOCK_K)):
        a = tl.load(a_ptrs, mask=depth[None, :] < K - k * BLOCK_K, other=0.0)
        b = tl.load(b_ptrs, mask=depth[:, None] < K - k * BLOCK_K, other=0.0)
        acc = tl.dot(a, b, acc)
        a_ptrs += BLOCK_K * stride_ak
        b_ptrs += BLOCK_K * stride_bk
    c_ptrs = c_ptr + rows[:, None] * stride_cm + columns[None, :]
    mask = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(c_ptrs, acc.to(c_ptr.dtype.element_ty), mask=mask)


@triton.jit
def linear_gelu(
    x_ptr, w_ptr, bias_ptr, residual_ptr, out_ptr, M, N, K,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for start in range(0, K, BLOCK_K):
        depth = start + tl.arange(0, BLOCK_K)
        x_mask = (rows[:, None] < M) & (depth[None, :] < K)
        w_mask = (columns[:, None] < N) & (depth[None, :] < K)
        x = tl.load(x_ptr + rows[:, None] * K + depth[None, :], mask=x_mask, other=0.0)
        w = tl.load(w_ptr + columns[:, None] * K + depth[None, :], mask=w_mask, other=0.0)
        acc += tl.dot(x, tl.trans(w))
    acc += tl.load(bias_ptr + columns, mask=columns < N, other=0.0).to(tl.float32)[None, :]
    acc *= tl.sigmoid(1.702 * acc)
    offsets = rows[:, None] * N + columns[None, :]
    mask = (rows[:, None] < M) & (columns[None, :] < N)
    acc += tl.load(residual_ptr + offsets, mask=mask).to(tl.float32)
    tl.store(out_ptr + offsets, acc, mask=mask)


@triton.jit
def batched(
    a_ptr, b_ptr, c_ptr, M, N, K,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    batch = tl.program_id(2)
    depths = tl.arange(0, BLOCK_K)
    a = a_ptr + batch * M * K + rows * K + depths[None, :]
    b = b_ptr + batch * K * N + depths[:, None] * N + columns
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for k in range(0, K, BLOCK_K):
        left = tl.load(a, (rows < M) & (k + depths[None, :] < K), 0.0)
        right = tl.load(b, (k + depths[:, None] < K) & (columns < N), 0.0)
        acc += tl.dot(left, right)
        a += BLOCK_K
        b += BLOCK_K * N
    c = c_ptr + batch * M * N + rows * N + columns
    tl.store(c, acc.to(c_ptr.dtype.element_ty), (rows < M) & (columns < N))


@triton.jit
def persistent_descriptors(
    a_ptr, b_ptr, c_ptr, M, N, K,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    a = tl.make_tensor_descriptor(a_ptr, [M, K], [K, 1], [BLOCK_M, BLOCK_K])
    b = tl.make_tensor_descriptor(b_ptr, [N, K], [K, 1], [BLOCK_N, BLOCK_K])
    c = tl.make_tensor_descriptor(c_ptr, [M, N], [N, 1], [BLOCK_M, BLOCK_N])
    tiles = tl.cdiv(M, BLOCK_M) * tl.cdiv(N, BLOCK_N)
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=True):
        tile_m, tile_n = grouped_tile(tile, M, N, BLOCK_M, BLOCK_N, 8)
        acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
        for k in range(tl.cdiv(K, BLOCK_K)):
            left = a.load([tile_m * BLOCK_M, k * BLOCK_K])
            right = b.load([tile_n * BLOCK_N, k * BLOCK_K])
            acc = tl.dot(left, right.T, acc)
        c.store([tile_m * BLOCK_M, tile_n * BLOCK_N], acc.to(c_ptr.dtype.element_ty))


@triton.jit
def int4_weights(
    a_ptr, packed_ptr, scale_ptr, c_ptr, M, N, K, GROUP: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Eight weights along K share an int32, and GROUP of them a scale."""
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    depth = tl.arange(0, BLOCK_K)
    a_ptrs = a_ptr + rows[:, None] * K + depth[None, :]
    packed_ptrs = packed_ptr + (depth[:, None] // 8) * N + columns[None, :]
    shifts = (depth % 8) * 4
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for start in range(0, K, BLOCK_K):
        a = tl.load(a_ptrs, mask=rows[:, None] < M, other=0.0)
        scale = tl.load(scale_ptr + (start // GROUP) * N + columns)
        weights = ((tl.load(packed_ptrs) >> shifts[:, None]) & 0xF) - 8
        acc += tl.dot(a, weights.to(a.dtype) * scale[None, :])
        a_ptrs += BLOCK_K
        packed_ptrs += (BLOCK_K // 8) * N
    tl.store(c_ptr + rows[:, None] * N + columns[None, :], acc, mask=rows[:, None] < M)


@triton.jit
def mixture_of_experts(
    x_ptr, w_ptr, order_ptr, expert_ptr, gate_ptr, out_ptr, slots, N, K, TOP_K: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """`order` lists (token, choice) slots by expert; those past the end are padding."""
    tile_m = tl.program_id(1)
    slot = tl.load(order_ptr + tile_m * BLOCK_M + tl.arange(0, BLOCK_M))
    live = slot < slots
    expert = tl.load(expert_ptr + tile_m).to(tl.int64)
    columns = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    depth = tl.arange(0, BLOCK_K)
    x_ptrs = x_ptr + (slot // TOP_K)[:, None] * K + depth[None, :]
    w_ptrs = w_ptr + expert * N * K + (columns % N)[None, :] * K + depth[:, None]
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for start in range(0, K, BLOCK_K):
        x = tl.load(x_ptrs, mask=live[:, None] & (depth[None, :] < K - start), other=0.0)
        w = tl.load(w_ptrs, mask=depth[:, None] < K - start, other=0.0)
        acc += tl.dot(x, w)
        x_ptrs += BLOCK_K
        w_ptrs += BLOCK_K
    acc *= tl.load(gate_ptr + slot, mask=live, other=0.0)[:, None]
    mask = live[:, None] & (columns[None, :] < N)
    tl.store(out_ptr + slot[:, None] * N + columns[None, :], acc, mask=mask)
