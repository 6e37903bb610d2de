"""Kernels for Triton itself to compile. Its PTX for them is known to run on hardware."""

import triton
import triton.language as tl


@triton.jit
def product(
    a,
    b,
    c,
    K,
    M: tl.constexpr,
    N: tl.constexpr,
    BK: tl.constexpr,
    A_BY_ROWS: tl.constexpr,
    B_BY_ROWS: tl.constexpr,
):
    m, n = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :]
    total = tl.zeros((M, N), c.dtype.element_ty)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        x = tl.load(a + (m * K + k[None, :] if A_BY_ROWS else m + k[None, :] * M))
        y = tl.load(b + (k[:, None] * N + n if B_BY_ROWS else k[:, None] + n * K))
        total = tl.dot(x, y, total, out_dtype=c.dtype.element_ty)
    tl.store(c + m * N + n, total)


@triton.jit
def described_product(
    a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SPLIT: tl.constexpr
):
    left = tl.make_tensor_descriptor(a, [M, K], [K, 1], [BM, BK])
    right = tl.make_tensor_descriptor(b, [K, N], [N, 1], [BK, BN])
    result = tl.make_tensor_descriptor(c, [M, N], [N, 1], [BM, BN])
    m, n = tl.program_id(0) * BM, tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for k in tl.range(0, K, BK, warp_specialize=SPLIT):
        total = tl.dot(left.load([m, k]), right.load([k, n]), total)
    result.store([m, n], total.to(c.dtype.element_ty))


@triton.jit
def load_scales(
    scales, step, K: tl.constexpr, LINES: tl.constexpr, GROUPS: tl.constexpr, TILED: tl.constexpr
):
    """Tiled scales lie as the tensor cores want them, so that `tcgen05.cp` can copy them."""
    if TILED:
        described = tl.make_tensor_descriptor(
            scales,
            [1, LINES // 128, K // 4, 2, 256],
            [LINES * K, K * 128, 512, 256, 1],
            [1, LINES // 128, GROUPS // 4, 2, 256],
        )
        found = described.load([0, 0, step * (GROUPS // 4), 0, 0])
        found = found.reshape(LINES // 128, GROUPS // 4, 32, 4, 4)
        return found.trans(0, 3, 2, 1, 4).reshape(LINES, GROUPS)
    else:
        groups = step * GROUPS + tl.arange(0, GROUPS)
        return tl.load(scales + tl.arange(0, LINES)[:, None] * K + groups[None, :])


@triton.jit
def load_box(lines, step, LINES: tl.constexpr, K: tl.constexpr, BK: tl.constexpr):
    return tl.make_tensor_descriptor(lines, [LINES, K], [K, 1], [LINES, BK]).load([0, step * BK])


@triton.jit
def scaled_product(
    a,
    a_scales,
    b,
    b_scales,
    c,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    BK: tl.constexpr,
    A: tl.constexpr,
    B: tl.constexpr,
    GROUP: tl.constexpr,
    TILED: tl.constexpr,
):
    IN_A: tl.constexpr = 2 if A == "e2m1" else 1
    IN_B: tl.constexpr = 2 if B == "e2m1" else 1
    m, n = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :]
    total = tl.zeros((M, N), tl.float32)
    for step in range(K // BK):
        along_a = step * (BK // IN_A) + tl.arange(0, BK // IN_A)
        along_b = step * (BK // IN_B) + tl.arange(0, BK // IN_B)
        if TILED:
            x = load_box(a, step, M, K // IN_A, BK // IN_A)
            y = load_box(b, step, N, K // IN_B, BK // IN_B).T
        else:
            x = tl.load(a + m * (K // IN_A) + along_a[None, :])
            y = tl.load(b + n * (K // IN_B) + along_b[:, None])
        x_scales = load_scales(a_scales, step, K // GROUP, M, BK // GROUP, TILED)
        y_scales = load_scales(b_scales, step, K // GROUP, N, BK // GROUP, TILED)
        total = tl.dot_scaled(x, x_scales, A, y, y_scales, B, total)
    tl.store(c + m * N + n, total)


@triton.jit
def attention(q, k, v, out, L, M: tl.constexpr, D: tl.constexpr, SPLIT: tl.constexpr):
    keys = tl.make_tensor_descriptor(k, [L, D], [D, 1], [64, D])
    values = tl.make_tensor_descriptor(v, [L, D], [D, 1], [64, D])
    result = tl.make_tensor_descriptor(out, [M, D], [D, 1], [M, D])
    first = tl.program_id(0) * M
    queries = tl.make_tensor_descriptor(q, [M, D], [D, 1], [M, D]).load([first, 0])
    top, weight = tl.full((M,), -1e9, tl.float32), tl.zeros((M,), tl.float32)
    total = tl.zeros((M, D), tl.float32)
    for start in tl.range(0, L, 64, warp_specialize=SPLIT):
        scores = tl.dot(queries, keys.load([start, 0]).T) * 0.0625
        new_top = tl.maximum(top, tl.max(scores, 1))
        shares, decay = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
        top, weight = new_top, weight * decay + tl.sum(shares, 1)
        total = tl.dot(shares.to(tl.float16), values.load([start, 0]), total * decay[:, None])
    result.store([first, 0], total / weight[:, None])


@triton.jit
def column_sums(x, out, M: tl.constexpr, N: tl.constexpr):
    """In a cluster, its blocks exchange their parts through each other's shared memory."""
    m, n = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :]
    tile = tl.load(x + m * N + n)
    tl.store(out + m * N + n, tile + tl.sum(tile, 0)[None, :] + tl.max(tile, 1)[:, None])


@triton.jit
def added_boxes(x, out, M, N):
    source = tl.make_tensor_descriptor(x, [M, N], [N, 1], [16, 32])
    target = tl.make_tensor_descriptor(out, [M, N], [N, 1], [16, 32])
    target.atomic_add([8, 16], source.load([tl.program_id(0) * 16 - 4, 0]))


@triton.jit
def moved_rows(x, sources, targets, out, M, N):
    source = tl.make_tensor_descriptor(x, [M, N], [N, 1], [1, 32])
    target = tl.make_tensor_descriptor(out, [M, N], [N, 1], [1, 32])
    rows = tl.arange(0, 32)
    target.scatter(source.gather(tl.load(sources + rows), 0), tl.load(targets + rows), 0)
