"""Kernels that miss the usual fast paths, by their types, their shapes or their indices."""

import triton
import triton.language as tl


@triton.jit
def converted_product(
    a_ptr, b_ptr, c_ptr, M, N, K, stride_bk, stride_bn, AS_HALVES: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Multiplies f32 or f64 with all their bits, or else as f16."""
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=c_ptr.dtype.element_ty)
    for start in range(0, K, BLOCK_K):
        depth = start + tl.arange(0, BLOCK_K)
        a = tl.load(a_ptr + rows * K + depth[None, :], rows < M, 0.0)
        b = tl.load(b_ptr + depth[:, None] * stride_bk + columns * stride_bn, columns < N, 0.0)
        if AS_HALVES:
            acc += tl.dot(a.to(tl.float16), b.to(tl.float16))
        else:
            acc += tl.dot(a, b, input_precision="ieee", out_dtype=acc.dtype)
    tl.store(c_ptr + rows * N + columns, acc, (rows < M) & (columns < N))


@triton.jit
def convolution(
    x_ptr, w_ptr, out_ptr, pixels, side, channels, filters, window,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Channels come last, and the images keep their size."""
    pixel = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    image, row, column = pixel // (side * side), pixel // side % side, pixel % side
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for down in range(window):
        for across in range(window):
            y, x = row + down - window // 2, column + across - window // 2
            inside = (pixel < pixels) & (y >= 0) & (y < side) & (x >= 0) & (x < side)
            sources = x_ptr + ((image * side + y) * side + x)[:, None] * channels
            weights = w_ptr + (down * window + across) * channels * filters + columns
            for start in range(0, channels, BLOCK_K):
                depth = start + tl.arange(0, BLOCK_K)
                a = tl.load(sources + depth[None, :], inside[:, None], 0.0)
                acc += tl.dot(a, tl.load(weights + depth[:, None] * filters))
    tl.store(out_ptr + pixel[:, None] * filters + columns, acc, pixel[:, None] < pixels)


@triton.jit
def e2m1_by_selects(code):
    size = code & 7
    small = tl.where(size == 0, 0.0, tl.where(size == 1, 0.5, tl.where(size == 2, 1.0, 1.5)))
    large = tl.where(size == 4, 2.0, tl.where(size == 5, 3.0, tl.where(size == 6, 4.0, 6.0)))
    magnitude = tl.where(size < 4, small, large)
    return tl.where((code & 8) != 0, -magnitude, magnitude)


@triton.jit
def microscaled(
    a_ptr, b_ptr, scale_ptr, c_ptr, M, N, K, FORMAT: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Each 32 weights of a column share an exponent. "selects" decodes e2m1 by hand."""
    packing: tl.constexpr = 1 if FORMAT == "e4m3" else 2
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    a_ptrs = a_ptr + rows * K + tl.arange(0, BLOCK_K)[None, :]
    b_ptrs = b_ptr + columns[:, None] * (K // 32 * (32 // packing))
    b_ptrs += tl.arange(0, BLOCK_K // packing)[None, :]
    scale_ptrs = scale_ptr + columns[:, None] * (K // 32) + tl.arange(0, BLOCK_K // 32)[None, :]
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for _ in range(K // BLOCK_K):
        a, b, scales = tl.load(a_ptrs, rows < M, 0.0), tl.load(b_ptrs), tl.load(scale_ptrs)
        if FORMAT == "selects":
            values = tl.interleave(e2m1_by_selects(b & 15), e2m1_by_selects(b >> 4))
            factors = (scales.to(tl.int32) << 23).to(tl.float32, bitcast=True)
            values = values.reshape(BLOCK_N, BLOCK_K // 32, 32) * factors[:, :, None]
            acc = tl.dot(a, values.reshape(BLOCK_N, BLOCK_K).to(a.dtype).T, acc)
        else:
            acc = tl.dot_scaled(a, None, "bf16", b.T, scales, FORMAT, acc)
        a_ptrs += BLOCK_K
        b_ptrs += BLOCK_K // packing
        scale_ptrs += BLOCK_K // 32
    tl.store(c_ptr + rows * N + columns[None, :], acc, rows < M)


@triton.jit
def int8_attention(
    q_ptr, k_ptr, v_ptr, scale_ptr, out_ptr, length, DIM: tl.constexpr, BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):  # fmt: skip
    """Queries and keys are bytes, and each 64 keys have a scale."""
    first = tl.program_id(1) * length
    rows = first + tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    dims = tl.arange(0, DIM)[None, :]
    q = tl.load(q_ptr + rows * DIM + dims)
    peak = tl.full((BLOCK_M,), float("-inf"), tl.float32)
    total = tl.zeros((BLOCK_M,), tl.float32)
    acc = tl.zeros((BLOCK_M, DIM), tl.float32)
    for start in range(first, first + length, BLOCK_N):
        offsets = (start + tl.arange(0, BLOCK_N)[:, None]) * DIM + dims
        scores = tl.dot(q, tl.load(k_ptr + offsets).T).to(tl.float32)
        scores *= tl.load(scale_ptr + start // 64)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        total = total * fade + tl.sum(weights, 1)
        acc = tl.dot(weights.to(tl.float16), tl.load(v_ptr + offsets), acc * fade[:, None])
        peak = new_peak
    tl.store(out_ptr + rows * DIM + dims, acc / total[:, None])


@triton.jit
def merge_splits(part_ptr, log_total_ptr, out_ptr, splits, DIM: tl.constexpr):
    """Ends an attention whose keys were shared out among programs."""
    head, dims = tl.program_id(0), tl.arange(0, DIM)
    peak, total = float("-inf"), 0.0
    acc = tl.zeros((DIM,), tl.float32)
    for split in range(head * splits, (head + 1) * splits):
        log_total = tl.load(log_total_ptr + split)
        new_peak = tl.maximum(peak, log_total)
        fade, weight = tl.exp(peak - new_peak), tl.exp(log_total - new_peak)
        acc = acc * fade + weight * tl.load(part_ptr + split * DIM + dims)
        total = total * fade + weight
        peak = new_peak
    tl.store(out_ptr + head * DIM + dims, acc / total)


@triton.jit
def combine_moments(mean_a, square_a, count_a, mean_b, square_b, count_b):
    step, count = mean_b - mean_a, count_a + count_b
    share = tl.where(count == 0.0, 0.0, count_b / count)
    return mean_a + step * share, square_a + square_b + step * step * count_a * share, count


@triton.jit
def welford(x_ptr, out_ptr, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.arange(0, BLOCK)[None, :]
    x = tl.load(x_ptr + rows[:, None] * width + columns, columns < width, 0.0).to(tl.float32)
    counts = tl.broadcast_to((columns < width).to(tl.float32), (ROWS, BLOCK))
    _, square, count = tl.reduce((x, tl.zeros_like(x), counts), 1, combine_moments)
    tl.store(out_ptr + rows, square / count)


@triton.jit
def wide_gate(grad_ptr, gate_ptr, up_ptr, width, BLOCK: tl.constexpr):
    """The backward pass of a gated unit, in place, with a whole row to each program."""
    columns = tl.arange(0, BLOCK)
    offsets, mask = tl.program_id(0) * width + columns, columns < width
    grad = tl.load(grad_ptr + offsets, mask).to(tl.float32)
    gate = tl.load(gate_ptr + offsets, mask).to(tl.float32)
    up = tl.load(up_ptr + offsets, mask).to(tl.float32)
    share = tl.sigmoid(gate)
    tl.store(gate_ptr + offsets, grad * up * share * (1 + gate * (1 - share)), mask)
    tl.store(up_ptr + offsets, grad * gate * share, mask)
