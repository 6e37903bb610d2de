"""Kernels with tiles of their true sizes or with indexing, and those that Triton needs instead."""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def attend_padded(
    acc, total, peak, q, K, V, rows, start, stop, scale,
    DIM: tl.constexpr, PADDED: tl.constexpr, BLOCK_N: tl.constexpr, MASKED: tl.constexpr,
):  # fmt: skip
    keys = tl.arange(0, BLOCK_N)
    dims = tl.arange(0, PADDED)
    k_ptrs = K + (start + keys)[None, :] * DIM + dims[:, None]
    v_ptrs = V + (start + keys)[:, None] * DIM + dims[None, :]
    for first in range(start, stop, BLOCK_N):
        scores = tl.dot(q, tl.load(k_ptrs, mask=dims[:, None] < DIM, other=0.0)) * scale
        if MASKED:
            scores = tl.where(rows[:, None] >= first + keys[None, :], scores, -1.0e6)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        p = tl.math.exp2(scores - new_peak[:, None])
        shrink = tl.math.exp2(peak - new_peak)
        total = total * shrink + tl.sum(p, 1)
        v = tl.load(v_ptrs, mask=dims[None, :] < DIM, other=0.0)
        acc = tl.dot(p.to(q.dtype), v, acc * shrink[:, None])
        peak = new_peak
        k_ptrs += BLOCK_N * DIM
        v_ptrs += BLOCK_N * DIM
    return acc, total, peak


@triton.jit
def padded_attention(
    Q, K, V, Out, Lse, length, scale,
    DIM: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    """`attention.forward`, with its head padded to a power of two and masked."""
    PADDED: tl.constexpr = triton.next_power_of_2(DIM)
    first_row = tl.program_id(0) * BLOCK_M
    head = tl.program_id(1)
    base = head.to(tl.int64) * length * DIM
    rows = first_row + tl.arange(0, BLOCK_M)
    dims = tl.arange(0, PADDED)[None, :]
    offsets = base + rows[:, None] * DIM + dims
    q = tl.load(Q + offsets, mask=dims < DIM, other=0.0)
    acc = tl.zeros([BLOCK_M, PADDED], dtype=tl.float32)
    total = tl.zeros([BLOCK_M], dtype=tl.float32)
    peak = tl.full([BLOCK_M], float("-inf"), dtype=tl.float32)
    scale *= LOG2_E
    K += base
    V += base
    stop = first_row if CAUSAL else length
    acc, total, peak = attend_padded(
        acc, total, peak, q, K, V, rows, 0, stop, scale, DIM, PADDED, BLOCK_N, False
    )
    if CAUSAL:
        acc, total, peak = attend_padded(
            acc, total, peak, q, K, V, rows, stop, stop + BLOCK_M, scale, DIM, PADDED, BLOCK_N, True
        )
    tl.store(Lse + head * length + rows, peak + tl.math.log2(total))
    tl.store(Out + offsets, (acc / total[:, None]).to(Out.type.element_ty), mask=dims < DIM)


@triton.jit
def norm(X, W, B, Y, eps, WIDTH: tl.constexpr, CENTRED: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    offsets = tl.program_id(0) * WIDTH + columns
    x = tl.load(X + offsets).to(tl.float32)
    if CENTRED:
        x -= tl.sum(x) / WIDTH
    y = x * tl.rsqrt(tl.sum(x * x) / WIDTH + eps) * tl.load(W + columns)
    if CENTRED:
        y += tl.load(B + columns)
    tl.store(Y + offsets, y)


@triton.jit
def padded_norm(X, W, B, Y, eps, WIDTH: tl.constexpr, CENTRED: tl.constexpr):
    columns = tl.arange(0, triton.next_power_of_2(WIDTH))
    mask = columns < WIDTH
    offsets = tl.program_id(0) * WIDTH + columns
    x = tl.load(X + offsets, mask=mask, other=0.0).to(tl.float32)
    if CENTRED:
        x = tl.where(mask, x - tl.sum(x) / WIDTH, 0.0)
    y = x * tl.rsqrt(tl.sum(x * x) / WIDTH + eps) * tl.load(W + columns, mask=mask)
    if CENTRED:
        y += tl.load(B + columns, mask=mask)
    tl.store(Y + offsets, y, mask=mask)


@triton.jit
def triangular_inverse(A, Out, N: tl.constexpr):
    """The inverse of 1 plus the strictly lower part of each matrix, by forward substitution."""
    rows, columns = tl.arange(0, N)[:, None], tl.arange(0, N)[None, :]
    offsets = tl.program_id(0) * N * N + rows * N + columns
    a = tl.where(rows > columns, -tl.load(A + offsets), 0.0)
    for i in range(1, N):
        a[i] += tl.sum(a[i, :, None] * a, 0)
    tl.store(Out + offsets, a + (rows == columns))


@triton.jit
def masked_triangular_inverse(A, Out, N: tl.constexpr):
    rows, columns = tl.arange(0, N)[:, None], tl.arange(0, N)[None, :]
    offsets = tl.program_id(0) * N * N + rows * N + columns
    a = tl.where(rows > columns, -tl.load(A + offsets), 0.0)
    for i in range(1, N):
        row = tl.sum(tl.where(rows == i, a, 0.0), 0)
        a = tl.where(rows == i, row + tl.sum(row[:, None] * a, 0), a)
    tl.store(Out + offsets, a + (rows == columns))
