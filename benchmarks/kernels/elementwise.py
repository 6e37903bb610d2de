"""Kernels that stream through memory once."""

import triton
import triton.language as tl


@triton.jit
def add(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    x = tl.load(x_ptr + offsets, mask=mask)
    y = tl.load(y_ptr + offsets, mask=mask)
    tl.store(out_ptr + offsets, x + y, mask=mask)


@triton.jit
def bias_gelu(x_ptr, bias_ptr, out_ptr, n, width, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    x = tl.load(x_ptr + offsets, mask=mask).to(tl.float32)
    x += tl.load(bias_ptr + offsets % width, mask=mask).to(tl.float32)
    tl.store(out_ptr + offsets, 0.5 * x * (1 + tl.erf(x * 0.7071067811865476)), mask=mask)


@triton.jit
def swiglu(gate_ptr, up_ptr, out_ptr, width, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * width
    columns = tl.arange(0, BLOCK)
    mask = columns < width
    gate = tl.load(gate_ptr + start + columns, mask=mask, other=0).to(tl.float32)
    up = tl.load(up_ptr + start + columns, mask=mask, other=0)
    tl.store(out_ptr + start + columns, (gate * tl.sigmoid(gate)).to(up.dtype) * up, mask=mask)


@triton.jit
def swiglu_backward(dout_ptr, gate_ptr, up_ptr, dgate_ptr, dup_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    dout = tl.load(dout_ptr + offsets, mask=mask).to(tl.float32)
    gate = tl.load(gate_ptr + offsets, mask=mask).to(tl.float32)
    up = tl.load(up_ptr + offsets, mask=mask).to(tl.float32)
    sigmoid = tl.sigmoid(gate)
    silu = gate * sigmoid
    tl.store(dgate_ptr + offsets, dout * up * (silu * (1 - sigmoid) + sigmoid), mask=mask)
    tl.store(dup_ptr + offsets, dout * silu, mask=mask)


@triton.jit
def dropout(x_ptr, out_ptr, n, p, seed, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    x = tl.load(x_ptr + offsets, mask=mask)
    keep = tl.rand(seed, offsets) > p
    tl.store(out_ptr + offsets, tl.where(keep, x / (1 - p), 0.0), mask=mask)


@triton.jit
def adam(weight_ptr, grad_ptr, mean_ptr, square_ptr, n, rate, beta1, beta2, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    grad = tl.load(grad_ptr + offsets, mask=mask)
    mean = beta1 * tl.load(mean_ptr + offsets, mask=mask) + (1 - beta1) * grad
    square = beta2 * tl.load(square_ptr + offsets, mask=mask) + (1 - beta2) * grad * grad
    weight = tl.load(weight_ptr + offsets, mask=mask)
    tl.store(weight_ptr + offsets, weight - rate * mean / (tl.sqrt(square) + 1e-8), mask=mask)
    tl.store(mean_ptr + offsets, mean, mask=mask)
    tl.store(square_ptr + offsets, square, mask=mask)


@triton.jit
def rotary(x_ptr, cos_ptr, sin_ptr, out_ptr, length, HEADS: tl.constexpr, HEAD_DIM: tl.constexpr):
    token = tl.program_id(0)
    half = tl.arange(0, HEAD_DIM // 2)
    angles = (token % length) * (HEAD_DIM // 2) + half
    cos = tl.load(cos_ptr + angles)[None, :]
    sin = tl.load(sin_ptr + angles)[None, :]
    offsets = token * HEADS * HEAD_DIM + tl.arange(0, HEADS)[:, None] * HEAD_DIM + half[None, :]
    first = tl.load(x_ptr + offsets).to(tl.float32)
    second = tl.load(x_ptr + offsets + HEAD_DIM // 2).to(tl.float32)
    tl.store(out_ptr + offsets, first * cos - second * sin)
    tl.store(out_ptr + offsets + HEAD_DIM // 2, second * cos + first * sin)


@triton.jit
def transpose(x_ptr, out_ptr, M, N, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    mask = (rows[:, None] < M) & (columns[None, :] < N)
    tile = tl.load(x_ptr + rows[:, None] * N + columns[None, :], mask=mask)
    tl.store(out_ptr + columns[:, None] * M + rows[None, :], tl.trans(tile), mask=tl.trans(mask))


@triton.jit
def embedding(table_ptr, ids_ptr, out_ptr, n, width, BLOCK_N: tl.constexpr, BLOCK_D: tl.constexpr):
    tokens = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    columns = tl.program_id(1) * BLOCK_D + tl.arange(0, BLOCK_D)
    ids = tl.load(ids_ptr + tokens, mask=tokens < n, other=0)
    mask = (tokens[:, None] < n) & (columns[None, :] < width)
    vectors = tl.load(table_ptr + ids[:, None] * width + columns[None, :], mask=mask)
    tl.store(out_ptr + tokens[:, None] * width + columns[None, :], vectors, mask=mask)


@triton.jit
def quantise(x_ptr, out_ptr, scale_ptr, groups, GROUP: tl.constexpr, BLOCK: tl.constexpr):
    group = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    offsets = group[:, None] * GROUP + tl.arange(0, GROUP)[None, :]
    mask = group < groups
    x = tl.load(x_ptr + offsets, mask=mask[:, None], other=0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(x), axis=1), 1e-10) / 448.0
    scaled = tl.clamp(x / scale[:, None], -448.0, 448.0)
    tl.store(out_ptr + offsets, scaled.to(out_ptr.dtype.element_ty), mask=mask[:, None])
    tl.store(scale_ptr + group, scale, mask=mask)


@triton.jit
def copy(x_ptr, out_ptr):
    tl.store(out_ptr, tl.load(x_ptr))


@triton.jit
def scaled_add(x_ptr, y_ptr, out_ptr, n, scale, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    x = tl.load(x_ptr + offsets, mask=mask)
    tl.store(out_ptr + offsets, scale * x + tl.load(y_ptr + offsets, mask=mask), mask=mask)
