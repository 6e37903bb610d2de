"""Attention and its relatives. Tensors are (batch x head, length, head dimension)."""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def attend(
    acc, total, peak, q, K, V, rows, start, stop, scale,
    DIM: tl.constexpr, BLOCK_N: tl.constexpr, MASKED: tl.constexpr,
):  # fmt: skip
    keys = tl.arange(0, BLOCK_N)
    dims = tl.arange(0, DIM)
    k_ptrs = K + (start + keys)[None, :] * DIM + dims[:, None]
    v_ptrs = V + (start + keys)[:, None] * DIM + dims[None, :]
    for first in range(start, stop, BLOCK_N):
        scores = tl.dot(q, tl.load(k_ptrs)) * scale
        if MASKED:
            scores = tl.where(rows[:, None] >= first + keys[None, :], scores, -1.0e6)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        p = tl.math.exp2(scores - new_peak[:, None])
        shrink = tl.math.exp2(peak - new_peak)
        total = total * shrink + tl.sum(p, 1)
        acc = tl.dot(p.to(q.dtype), tl.load(v_ptrs), acc * shrink[:, None])
        peak = new_peak
        k_ptrs += BLOCK_N * DIM
        v_ptrs += BLOCK_N * DIM
    return acc, total, peak


@triton.jit
def forward(
    Q, K, V, Out, Lse, length, scale,
    DIM: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    first_row = tl.program_id(0) * BLOCK_M
    head = tl.program_id(1)
    base = head.to(tl.int64) * length * DIM
    rows = first_row + tl.arange(0, BLOCK_M)
    offsets = base + rows[:, None] * DIM + tl.arange(0, DIM)[None, :]
    q = tl.load(Q + offsets)
    acc = tl.zeros([BLOCK_M, DIM], dtype=tl.float32)
    total = tl.zeros([BLOCK_M], dtype=tl.float32)
    peak = tl.full([BLOCK_M], float("-inf"), dtype=tl.float32)
    scale *= LOG2_E
    K += base
    V += base
    stop = first_row if CAUSAL else length
    acc, total, peak = attend(acc, total, peak, q, K, V, rows, 0, stop, scale, DIM, BLOCK_N, False)
    if CAUSAL:
        acc, total, peak = attend(
            acc, total, peak, q, K, V, rows, stop, stop + BLOCK_M, scale, DIM, BLOCK_N, True
        )
    tl.store(Lse + head * length + rows, peak + tl.math.log2(total))
    tl.store(Out + offsets, (acc / total[:, None]).to(Out.type.element_ty))


@triton.jit
def sliding_window(
    Q, K, V, Out, length, window, scale,
    DIM: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    first_row = tl.program_id(0) * BLOCK_M
    base = tl.program_id(1).to(tl.int64) * length * DIM
    rows = first_row + tl.arange(0, BLOCK_M)
    dims = tl.arange(0, DIM)
    offsets = base + rows[:, None] * DIM + dims[None, :]
    q = tl.load(Q + offsets, mask=rows[:, None] < length, other=0.0)
    acc = tl.zeros([BLOCK_M, DIM], dtype=tl.float32)
    total = tl.zeros([BLOCK_M], dtype=tl.float32)
    peak = tl.full([BLOCK_M], -1.0e30, dtype=tl.float32)
    start = tl.maximum(first_row - window + 1, 0) // BLOCK_N * BLOCK_N
    for first in range(start, tl.minimum(first_row + BLOCK_M, length), BLOCK_N):
        keys = first + tl.arange(0, BLOCK_N)
        key_offsets = base + keys[:, None] * DIM + dims[None, :]
        k = tl.load(K + key_offsets, mask=keys[:, None] < length, other=0.0)
        distance = rows[:, None] - keys[None, :]
        scores = tl.dot(q, tl.trans(k)) * scale
        scores = tl.where((distance >= 0) & (distance < window), scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        p = tl.exp(scores - new_peak[:, None])
        shrink = tl.exp(peak - new_peak)
        total = total * shrink + tl.sum(p, 1)
        v = tl.load(V + key_offsets, mask=keys[:, None] < length, other=0.0)
        acc = acc * shrink[:, None] + tl.dot(p.to(v.dtype), v)
        peak = new_peak
    tl.store(Out + offsets, acc / total[:, None], mask=rows[:, None] < length)


@triton.jit
def backward_keys(
    Q, K, V, DOut, Lse, Delta, DK, DV, length, scale,
    DIM: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    first_key = tl.program_id(0) * BLOCK_N
    head = tl.program_id(1)
    base = head.to(tl.int64) * length * DIM
    keys = first_key + tl.arange(0, BLOCK_N)
    dims = tl.arange(0, DIM)
    offsets = base + keys[:, None] * DIM + dims[None, :]
    k = tl.load(K + offsets)
    v = tl.load(V + offsets)
    dk = tl.zeros([BLOCK_N, DIM], dtype=tl.float32)
    dv = tl.zeros([BLOCK_N, DIM], dtype=tl.float32)
    for first in range(first_key if CAUSAL else 0, length, BLOCK_M):
        rows = first + tl.arange(0, BLOCK_M)
        q_t = tl.load(Q + base + rows[None, :] * DIM + dims[:, None])
        lse = tl.load(Lse + head * length + rows)
        p_t = tl.math.exp2(tl.dot(k, q_t) * (scale * LOG2_E) - lse[None, :])
        if CAUSAL:
            p_t = tl.where(rows[None, :] >= keys[:, None], p_t, 0.0)
        dout = tl.load(DOut + base + rows[:, None] * DIM + dims[None, :])
        dv += tl.dot(p_t.to(dout.dtype), dout)
        delta = tl.load(Delta + head * length + rows)
        ds_t = p_t * (tl.dot(v, tl.trans(dout)) - delta[None, :])
        dk += tl.dot(ds_t.to(q_t.dtype), tl.trans(q_t))
    tl.store(DK + offsets, dk * scale)
    tl.store(DV + offsets, dv)


@triton.jit
def backward_queries(
    Q, K, V, DOut, Lse, Delta, DQ, length, scale,
    DIM: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    first_row = tl.program_id(0) * BLOCK_M
    head = tl.program_id(1)
    base = head.to(tl.int64) * length * DIM
    rows = first_row + tl.arange(0, BLOCK_M)
    dims = tl.arange(0, DIM)
    offsets = base + rows[:, None] * DIM + dims[None, :]
    q = tl.load(Q + offsets)
    dout = tl.load(DOut + offsets)
    lse = tl.load(Lse + head * length + rows)
    delta = tl.load(Delta + head * length + rows)
    dq = tl.zeros([BLOCK_M, DIM], dtype=tl.float32)
    for first in range(0, first_row + BLOCK_M if CAUSAL else length, BLOCK_N):
        keys = first + tl.arange(0, BLOCK_N)
        k_t = tl.load(K + base + keys[None, :] * DIM + dims[:, None])
        v_t = tl.load(V + base + keys[None, :] * DIM + dims[:, None])
        p = tl.math.exp2(tl.dot(q, k_t) * (scale * LOG2_E) - lse[:, None])
        if CAUSAL:
            p = tl.where(rows[:, None] >= keys[None, :], p, 0.0)
        ds = p * (tl.dot(dout, v_t) - delta[:, None])
        dq += tl.dot(ds.to(k_t.dtype), tl.trans(k_t))
    tl.store(DQ + offsets, dq * scale)


@triton.jit
def paged_decode(
    Q, KCache, VCache, Pages, Lengths, Out, pages_per_sequence, scale,
    KV_HEADS: tl.constexpr, GROUP: tl.constexpr, DIM: tl.constexpr, PAGE: tl.constexpr,
    BLOCK_N: tl.constexpr,
):  # fmt: skip
    """One new token for each sequence; GROUP query heads share a head of the cache."""
    sequence = tl.program_id(0)
    kv_head = tl.program_id(1)
    length = tl.load(Lengths + sequence)
    dims = tl.arange(0, DIM)
    heads = (sequence * KV_HEADS + kv_head) * GROUP + tl.arange(0, GROUP)
    q = tl.load(Q + heads[:, None] * DIM + dims[None, :])
    acc = tl.zeros([GROUP, DIM], dtype=tl.float32)
    total = tl.zeros([GROUP], dtype=tl.float32)
    peak = tl.full([GROUP], float("-inf"), dtype=tl.float32)
    for first in range(0, length, BLOCK_N):
        keys = first + tl.arange(0, BLOCK_N)
        live = keys < length
        page = tl.load(Pages + sequence * pages_per_sequence + keys // PAGE, mask=live, other=0)
        slots = ((page.to(tl.int64) * PAGE + keys % PAGE) * KV_HEADS + kv_head) * DIM
        k_t = tl.load(KCache + slots[None, :] + dims[:, None], mask=live[None, :], other=0.0)
        scores = tl.where(live[None, :], tl.dot(q, k_t) * scale, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        p = tl.exp(scores - new_peak[:, None])
        shrink = tl.exp(peak - new_peak)
        total = total * shrink + tl.sum(p, 1)
        v = tl.load(VCache + slots[:, None] + dims[None, :], mask=live[:, None], other=0.0)
        acc = acc * shrink[:, None] + tl.dot(p.to(v.dtype), v)
        peak = new_peak
    tl.store(Out + heads[:, None] * DIM + dims[None, :], acc / total[:, None])


@triton.jit
def chunked_linear(
    Q, K, V, Out, length, scale, DIM: tl.constexpr, CHUNK: tl.constexpr, BLOCK_V: tl.constexpr
):
    """Causal attention with no softmax: earlier chunks are summed into one state matrix."""
    columns = tl.program_id(0) * BLOCK_V + tl.arange(0, BLOCK_V)
    dims = tl.arange(0, DIM)
    base = tl.program_id(1).to(tl.int64) * length * DIM
    steps = tl.arange(0, CHUNK)
    state = tl.zeros([DIM, BLOCK_V], dtype=tl.float32)
    for chunk in range(tl.cdiv(length, CHUNK)):
        rows = chunk * CHUNK + steps
        inside = rows < length
        band = base + rows[:, None] * DIM + columns[None, :]
        q = tl.load(Q + base + rows[:, None] * DIM + dims[None, :], inside[:, None], 0.0)
        k_t = tl.load(K + base + rows[None, :] * DIM + dims[:, None], inside[None, :], 0.0)
        v = tl.load(V + band, inside[:, None], 0.0)
        scores = tl.where(steps[:, None] >= steps[None, :], tl.dot(q, k_t), 0.0)
        out = tl.dot(scores.to(v.dtype), v) + tl.dot(q, state.to(q.dtype))
        tl.store(Out + band, (out * scale).to(Out.dtype.element_ty), inside[:, None])
        state += tl.dot(k_t, v)


@triton.jit
def backward_delta(Out, DOut, Delta, DIM: tl.constexpr, BLOCK_M: tl.constexpr):
    """What both backward kernels subtract from each row."""
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    offsets = rows[:, None] * DIM + tl.arange(0, DIM)[None, :]
    products = tl.load(Out + offsets).to(tl.float32) * tl.load(DOut + offsets)
    tl.store(Delta + rows, tl.sum(products, 1))
