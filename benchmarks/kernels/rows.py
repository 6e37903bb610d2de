"""Kernels that reduce or scan along rows."""

import triton
import triton.language as tl


@triton.jit
def softmax(x_ptr, out_ptr, stride, width, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    columns = tl.arange(0, BLOCK)
    mask = columns < width
    x = tl.load(x_ptr + row * stride + columns, mask=mask, other=-float("inf")).to(tl.float32)
    numerator = tl.exp(x - tl.max(x, axis=0))
    tl.store(out_ptr + row * stride + columns, numerator / tl.sum(numerator, axis=0), mask=mask)


@triton.jit
def softmax_backward(y_ptr, dy_ptr, dx_ptr, stride, width, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * stride + tl.arange(0, BLOCK)
    mask = tl.arange(0, BLOCK) < width
    y = tl.load(y_ptr + offsets, mask=mask, other=0.0).to(tl.float32)
    dy = tl.load(dy_ptr + offsets, mask=mask, other=0.0).to(tl.float32)
    tl.store(dx_ptr + offsets, y * (dy - tl.sum(y * dy)), mask=mask)


@triton.jit
def layer_norm(X, W, B, Y, Mean, Rstd, stride, width, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    X += row * stride
    Y += row * stride
    total = tl.zeros([BLOCK], dtype=tl.float32)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        total += tl.load(X + columns, mask=columns < width, other=0.0).to(tl.float32)
    mean = tl.sum(total, axis=0) / width
    squares = tl.zeros([BLOCK], dtype=tl.float32)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(X + columns, mask=columns < width, other=0.0).to(tl.float32)
        centred = tl.where(columns < width, x - mean, 0.0)
        squares += centred * centred
    rstd = 1 / tl.sqrt(tl.sum(squares, axis=0) / width + eps)
    tl.store(Mean + row, mean)
    tl.store(Rstd + row, rstd)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        mask = columns < width
        x = tl.load(X + columns, mask=mask, other=0.0).to(tl.float32)
        y = (x - mean) * rstd * tl.load(W + columns, mask=mask) + tl.load(B + columns, mask=mask)
        tl.store(Y + columns, y, mask=mask)


@triton.jit
def layer_norm_backward(
    DY, X, W, Mean, Rstd, DX, DW, DB, rows, width, rows_per_program, BLOCK: tl.constexpr
):
    program = tl.program_id(0)
    columns = tl.arange(0, BLOCK)
    mask = columns < width
    w = tl.load(W + columns, mask=mask, other=0.0).to(tl.float32)
    dw = tl.zeros((BLOCK,), dtype=tl.float32)
    db = tl.zeros((BLOCK,), dtype=tl.float32)
    first = program * rows_per_program
    for row in range(first, min(first + rows_per_program, rows)):
        x = tl.load(X + row * width + columns, mask=mask, other=0.0).to(tl.float32)
        dy = tl.load(DY + row * width + columns, mask=mask, other=0.0).to(tl.float32)
        rstd = tl.load(Rstd + row)
        normal = tl.where(mask, (x - tl.load(Mean + row)) * rstd, 0.0)
        weighted = w * dy
        along = tl.sum(normal * weighted, axis=0) / width
        offset = tl.sum(weighted, axis=0) / width
        tl.store(DX + row * width + columns, (weighted - normal * along - offset) * rstd, mask=mask)
        dw += dy * normal
        db += dy
    tl.store(DW + program * width + columns, dw, mask=mask)
    tl.store(DB + program * width + columns, db, mask=mask)


@triton.jit
def rms_norm(x_ptr, weight_ptr, out_ptr, rows, width, eps, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, BLOCK)[None, :]
    mask = (row < rows) & (columns < width)
    x = tl.load(x_ptr + row * width + columns, mask=mask, other=0.0).to(tl.float32)
    rstd = tl.rsqrt(tl.sum(x * x, axis=1)[:, None] / width + eps)
    weight = tl.load(weight_ptr + columns, mask=columns < width)
    tl.store(out_ptr + row * width + columns, (x * rstd).to(weight.dtype) * weight, mask=mask)


@triton.jit
def rms_norm_backward(dy_ptr, x_ptr, weight_ptr, rstd_ptr, dx_ptr, width, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK)
    mask = columns < width
    dy = tl.load(dy_ptr + row * width + columns, mask=mask, other=0).to(tl.float32)
    x = tl.load(x_ptr + row * width + columns, mask=mask, other=0).to(tl.float32)
    weighted = dy * tl.load(weight_ptr + columns, mask=mask, other=0).to(tl.float32)
    rstd = tl.load(rstd_ptr + row)
    normal = x * rstd
    dx = rstd * (weighted - normal * tl.sum(weighted * normal, axis=0) / width)
    tl.store(dx_ptr + row * width + columns, dx, mask=mask)


@triton.jit
def cross_entropy(logits_ptr, labels_ptr, loss_ptr, grad_ptr, vocabulary, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    logits_ptr += row * vocabulary
    grad_ptr += row * vocabulary
    label = tl.load(labels_ptr + row)
    peak = float("-inf")
    total = 0.0
    for start in range(0, vocabulary, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(logits_ptr + columns, mask=columns < vocabulary, other=float("-inf"))
        x = x.to(tl.float32)
        new_peak = tl.maximum(peak, tl.max(x))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(x - new_peak))
        peak = new_peak
    log_total = peak + tl.log(total)
    tl.store(loss_ptr + row, log_total - tl.load(logits_ptr + label).to(tl.float32))
    for start in range(0, vocabulary, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        mask = columns < vocabulary
        probability = tl.exp(tl.load(logits_ptr + columns, mask=mask).to(tl.float32) - log_total)
        tl.store(grad_ptr + columns, tl.where(columns == label, probability - 1, probability), mask)


@triton.jit
def column_sum(x_ptr, out_ptr, M, N, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    columns = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    total = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for start in range(0, M, BLOCK_M):
        rows = start + tl.arange(0, BLOCK_M)
        mask = (rows[:, None] < M) & (columns[None, :] < N)
        total += tl.load(x_ptr + rows[:, None] * N + columns[None, :], mask=mask, other=0.0)
    tl.store(out_ptr + columns, tl.sum(total, axis=0), mask=columns < N)


@triton.jit
def argmax(x_ptr, out_ptr, width, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    columns = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * width + columns, mask=columns < width, other=float("-inf"))
    tl.store(out_ptr + row, tl.argmax(x, axis=0))


@triton.jit
def cumsum(x_ptr, out_ptr, width, BLOCK: tl.constexpr):
    start = tl.program_id(0) * width
    columns = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + start + columns, mask=columns < width, other=0.0)
    tl.store(out_ptr + start + columns, tl.cumsum(x, axis=0), mask=columns < width)


@triton.jit
def compose_affine(gate_left, state_left, gate_right, state_right):
    return gate_left * gate_right, state_left * gate_right + state_right


@triton.jit
def recurrence(gate_ptr, x_ptr, out_ptr, LENGTH: tl.constexpr):
    offsets = tl.program_id(0) * LENGTH + tl.arange(0, LENGTH)
    pair = (tl.load(gate_ptr + offsets), tl.load(x_ptr + offsets))
    _, states = tl.associative_scan(pair, axis=0, combine_fn=compose_affine)
    tl.store(out_ptr + offsets, states)
