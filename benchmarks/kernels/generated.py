"""Kernels in the style that torch.compile writes: flat indices taken apart by constant sizes."""

import triton
import triton.language as tl


@triton.jit
def gelu(x_ptr, out_ptr, XBLOCK: tl.constexpr):
    index = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    x = tl.load(x_ptr + index).to(tl.float32)
    tl.store(out_ptr + index, x * 0.5 * (tl.erf(x * 0.7071067811865476) + 1.0))


@triton.jit
def windows(
    x_ptr, out_ptr, n, SIDE: tl.constexpr, WINDOW: tl.constexpr, C: tl.constexpr,
    XBLOCK: tl.constexpr,
):  # fmt: skip
    """Rolls images by half a window, and cuts them into windows."""
    index = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    mask = index < n
    across: tl.constexpr = SIDE // WINDOW
    channel = index % C
    within = (index // C) % (WINDOW * WINDOW)
    window = index // (C * WINDOW * WINDOW)
    row = (WINDOW // 2 + WINDOW * ((window // across) % across) + within // WINDOW) % SIDE
    column = (WINDOW // 2 + WINDOW * (window % across) + within % WINDOW) % SIDE
    image = window // (across * across)
    x = tl.load(x_ptr + channel + C * column + C * SIDE * row + C * SIDE * SIDE * image, mask)
    tl.store(out_ptr + index, x, mask)


@triton.jit
def pad(x_ptr, out_ptr, n, SIDE: tl.constexpr, XBLOCK: tl.constexpr):
    """Puts a border of zeros around each plane."""
    index = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    mask = index < n
    column = index % (SIDE + 2)
    row = (index // (SIDE + 2)) % (SIDE + 2)
    plane = index // ((SIDE + 2) * (SIDE + 2))
    inside = (row - 1 >= 0) & (row - 1 < SIDE) & (column - 1 >= 0) & (column - 1 < SIDE)
    source = x_ptr + (-1 - SIDE + column + SIDE * row + SIDE * SIDE * plane)
    tl.store(out_ptr + index, tl.load(source, inside & mask, other=0.0), mask)


@triton.jit
def shuffle(
    x_ptr, out_ptr, n, SIDE: tl.constexpr, SCALE: tl.constexpr, XBLOCK: tl.constexpr
):  # fmt: skip
    """Interleaves each SCALE² planes into one larger plane."""
    index = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    mask = index < n
    right = index % SCALE
    column = (index // SCALE) % SIDE
    down = (index // (SCALE * SIDE)) % SCALE
    row = (index // (SCALE * SCALE * SIDE)) % SIDE
    plane = index // (SCALE * SCALE * SIDE * SIDE)
    offset = column + SIDE * row + SIDE * SIDE * (right + SCALE * down + SCALE * SCALE * plane)
    tl.store(out_ptr + index, tl.load(x_ptr + offset, mask, eviction_policy="evict_last"), mask)


@triton.jit
def rotate(
    x_ptr, frequency_ptr, out_ptr, HEADS: tl.constexpr, DIM: tl.constexpr, XBLOCK: tl.constexpr
):
    """A rotary embedding that works out its own angles."""
    index = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    half: tl.constexpr = DIM // 2
    column = index % DIM
    row = index // DIM
    position = index // (DIM * HEADS)
    x = tl.load(x_ptr + index).to(tl.float32)
    frequency = tl.load(frequency_ptr + index % half, eviction_policy="evict_last")
    angle = frequency * position.to(tl.float32)
    is_first = column.to(tl.int64) < half
    second = tl.load(x_ptr + (half + DIM * row + column), is_first, other=0.0).to(tl.float32)
    first = tl.load(x_ptr + (DIM * row + (column - half)), ~is_first, other=0.0).to(tl.float32)
    turned = tl.where(is_first, -second, first)
    tl.store(out_ptr + index, x * tl.cos(angle) + turned * tl.sin(angle))


@triton.jit
def short_norm(
    x_ptr, weight_ptr, out_ptr, n, WIDTH: tl.constexpr, PLANE: tl.constexpr, XBLOCK: tl.constexpr,
    RBLOCK: tl.constexpr,
):  # fmt: skip
    """Normalises short rows, and stores them transposed."""
    index = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)[:, None]
    column = tl.arange(0, RBLOCK)[None, :]
    mask = (index < n) & (column < WIDTH)
    x = tl.load(x_ptr + (column + WIDTH * index), mask, other=0.0).to(tl.float32)
    weight = tl.load(weight_ptr + column, column < WIDTH, other=0.0).to(tl.float32)
    centred = x - tl.sum(tl.where(mask, x, 0), 1)[:, None] / WIDTH
    variance = tl.sum(tl.where(mask, centred * centred, 0), 1)[:, None] / WIDTH
    offset = index % PLANE + PLANE * column + PLANE * WIDTH * (index // PLANE)
    tl.store(out_ptr + offset, centred * tl.rsqrt(variance + 1e-5) * weight, mask)


@triton.jit
def strided_sum(
    x_ptr, out_ptr, n, WIDTH: tl.constexpr, ROWS: tl.constexpr, XBLOCK: tl.constexpr,
    RBLOCK: tl.constexpr,
):  # fmt: skip
    """The first half of a bias's gradient: sums of ROWS rows each."""
    index = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)[:, None]
    total = tl.zeros((XBLOCK, RBLOCK), tl.float32)
    for start in range(0, ROWS, RBLOCK):
        row = start + tl.arange(0, RBLOCK)[None, :]
        mask = (index < n) & (row < ROWS)
        source = x_ptr + (index % WIDTH + WIDTH * row + WIDTH * ROWS * (index // WIDTH))
        x = tl.load(source, mask, eviction_policy="evict_first", other=0.0).to(tl.float32)
        total = tl.where(mask, total + x, total)
    tl.store(out_ptr + index, tl.sum(total, 1)[:, None], index < n)


@triton.jit
def log_softmax_backward(
    dout_ptr, y_ptr, out_ptr, WIDTH: tl.constexpr, XBLOCK: tl.constexpr, RBLOCK: tl.constexpr
):
    row = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)[:, None]
    totals = tl.zeros((XBLOCK, RBLOCK), tl.float32)
    for start in range(0, WIDTH, RBLOCK):
        column = start + tl.arange(0, RBLOCK)[None, :]
        dout = tl.load(dout_ptr + (column + WIDTH * row), column < WIDTH, other=0.0)
        totals = tl.where(column < WIDTH, totals + dout.to(tl.float32), totals)
    total = tl.sum(totals, 1)[:, None]
    for start in range(0, WIDTH, RBLOCK):
        column = start + tl.arange(0, RBLOCK)[None, :]
        offset, mask = column + WIDTH * row, column < WIDTH
        dout = tl.load(dout_ptr + offset, mask, eviction_policy="evict_first", other=0.0)
        y = tl.load(y_ptr + offset, mask, eviction_policy="evict_first", other=0.0)
        tl.store(out_ptr + offset, dout.to(tl.float32) - tl.exp(y.to(tl.float32)) * total, mask)


@triton.jit
def norm_backward(
    grad_ptr, normal_ptr, weight_ptr, dweight_ptr, WIDTH: tl.constexpr, ROWS: tl.constexpr,
    XBLOCK: tl.constexpr, RBLOCK: tl.constexpr,
):  # fmt: skip
    """Sums along both axes in one loop, and overwrites the gradient."""
    column = tl.arange(0, RBLOCK)[None, :]
    mask = column < WIDTH
    dweight = tl.zeros((1, RBLOCK), tl.float32)
    for start in range(0, ROWS, XBLOCK):
        row = tl.program_id(0) * ROWS + start + tl.arange(0, XBLOCK)[:, None]
        grad = tl.load(grad_ptr + (column + WIDTH * row), mask, other=0.0).to(tl.float32)
        normal = tl.load(normal_ptr + (column + WIDTH * row), mask, other=0.0).to(tl.float32)
        scaled = grad * tl.load(weight_ptr + column, mask, other=0.0).to(tl.float32)
        mean = tl.sum(tl.where(mask, scaled, 0), 1)[:, None] / WIDTH
        slope = tl.sum(tl.where(mask, scaled * normal, 0), 1)[:, None] / WIDTH
        tl.store(grad_ptr + (column + WIDTH * row), scaled - mean - normal * slope, mask)
        dweight += tl.sum(grad * normal, 0)[None, :]
    tl.store(dweight_ptr + (column + WIDTH * tl.program_id(0)), dweight, mask)


@triton.jit
def index_add(index_ptr, x_ptr, out_ptr, XBLOCK: tl.constexpr):
    i = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    tl.atomic_add(out_ptr + tl.load(index_ptr + i), tl.load(x_ptr + i), sem="relaxed")
