"""The CPU benchmarks: a kernel, and what a PyTorch user would write in its place."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.loading import load_kernel
from benchmarks.problem import cdiv, next_power_of_2


@dataclass
class Launch:
    run: Callable[[], Any]
    #: Compiles and loads the kernel, and runs no program.
    prepare: Callable[[], Any]


@dataclass
class Contest:
    #: The kernel, which fills `output`.
    ours: Launch
    output: torch.Tensor
    #: From `inputs` to the same result. `eager` fills `output` too, where PyTorch has an
    #: operator that can.
    formula: Callable[..., torch.Tensor]
    inputs: tuple[torch.Tensor, ...]
    eager: Callable[[], torch.Tensor] | None = None
    flops: float = 0.0
    tolerance: float = 5e-5


def launcher(name: str, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> Launch:
    kernel = load_kernel(name, "despina")
    return Launch(
        run=lambda: kernel[grid](*arguments, **constants),
        prepare=lambda: kernel[(0,)](*arguments, **constants),
    )


def add(size: int, dtype: torch.dtype = torch.float32) -> Contest:
    x, y, out = (torch.randn(size).to(dtype) for _ in range(3))
    kernel, grid = load_kernel("elementwise.add", "despina"), (cdiv(size, 1024),)
    # Written out as a user would, since unpacking the arguments would be a tenth of a launch.
    ours = Launch(
        run=lambda: kernel[grid](x, y, out, size, BLOCK=1024),
        prepare=lambda: kernel[(0,)](x, y, out, size, BLOCK=1024),
    )
    return Contest(ours, out, torch.add, (x, y), lambda: torch.add(x, y, out=out))


def bias_gelu(rows: int, width: int) -> Contest:
    x, out = torch.randn(rows, width), torch.empty(rows, width)
    bias = torch.randn(width)
    size = rows * width
    grid = (cdiv(size, 1024),)
    ours = launcher("elementwise.bias_gelu", grid, x, bias, out, size, width, BLOCK=1024)

    def eager() -> torch.Tensor:
        return torch.ops.aten.gelu_(torch.add(x, bias, out=out))

    return Contest(ours, out, lambda x, bias: F.gelu(x + bias), (x, bias), eager)


def transpose(rows: int, width: int) -> Contest:
    x, out = torch.randn(rows, width), torch.empty(width, rows)
    grid = (cdiv(rows, 64), cdiv(width, 64))
    ours = launcher("elementwise.transpose", grid, x, out, rows, width, BLOCK_M=64, BLOCK_N=64)
    return Contest(ours, out, lambda x: x.T.contiguous(), (x,), lambda: out.copy_(x.T))


def softmax(rows: int, width: int) -> Contest:
    x, out = torch.randn(rows, width), torch.empty(rows, width)
    ours = launcher("rows.softmax", (rows,), x, out, width, width, BLOCK=next_power_of_2(width))
    return Contest(ours, out, lambda x: x.softmax(1), (x,), lambda: torch.softmax(x, 1, out=out))


def layer_norm(rows: int, width: int) -> Contest:
    x, out = torch.randn(rows, width), torch.empty(rows, width)
    weight, bias = torch.randn(width), torch.randn(width)
    arguments = x, weight, bias, out, torch.empty(rows), torch.empty(rows), width, width, 1e-5
    ours = launcher("rows.layer_norm", (rows,), *arguments, BLOCK=next_power_of_2(width))
    return Contest(ours, out, lambda x, w, b: F.layer_norm(x, [width], w, b), (x, weight, bias))


def rms_norm(rows: int, width: int) -> Contest:
    x, weight, out = torch.randn(rows, width), torch.randn(width), torch.empty(rows, width)
    arguments = x, weight, out, rows, width, 1e-5
    ours = launcher("rows.rms_norm", (rows,), *arguments, ROWS=1, BLOCK=next_power_of_2(width))
    return Contest(ours, out, lambda x, w: F.rms_norm(x, [width], w, 1e-5), (x, weight))


def cumsum(rows: int, width: int) -> Contest:
    x, out = torch.randn(rows, width), torch.empty(rows, width)
    ours = launcher("rows.cumsum", (rows,), x, out, width, BLOCK=next_power_of_2(width))
    return Contest(ours, out, lambda x: x.cumsum(1), (x,), lambda: torch.cumsum(x, 1, out=out))


def swiglu(rows: int, width: int) -> Contest:
    gate, up, out = (torch.randn(rows, width) for _ in range(3))
    block = next_power_of_2(width)
    ours = launcher("elementwise.swiglu", (rows,), gate, up, out, width, BLOCK=block)

    def eager() -> torch.Tensor:
        return torch.ops.aten.silu.out(gate, out=out).mul_(up)

    return Contest(ours, out, lambda gate, up: F.silu(gate) * up, (gate, up), eager)


def cross_entropy(rows: int, vocabulary: int) -> Contest:
    """The loss, and its gradient as autograd computes it."""
    logits, gradient, logs, spread = (torch.randn(rows, vocabulary) for _ in range(4))
    labels = torch.randint(vocabulary, (rows,))
    arguments = logits, labels, torch.empty(rows), gradient, vocabulary
    ours = launcher("rows.cross_entropy", (rows,), *arguments, BLOCK=4096)
    aten, ones = torch.ops.aten, torch.ones(rows)

    def eager() -> torch.Tensor:
        aten._log_softmax.out(logits, 1, False, out=logs)
        _, total = aten.nll_loss_forward(logs, labels, None, 0, -100)
        aten.nll_loss_backward.grad_input(
            ones, logs, labels, None, 0, -100, total, grad_input=spread
        )
        return aten._log_softmax_backward_data.out(spread, logs, 1, torch.float32, out=gradient)

    def formula(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return logits.softmax(1) - (torch.arange(vocabulary) == labels[:, None]).float()

    return Contest(ours, gradient, formula, (logits, labels), eager)


def matmul(size: int, block: int, depth: int) -> Contest:
    a, b, out = (torch.randn(size, size) for _ in range(3))
    arguments = a, b, out, size, size, size, *a.stride(), *b.stride(), size
    blocks = {"BLOCK_M": block, "BLOCK_N": block, "BLOCK_K": depth}
    ours = launcher("matmul.matmul", (cdiv(size, block) ** 2,), *arguments, **blocks)
    return Contest(ours, out, torch.mm, (a, b), lambda: torch.mm(a, b, out=out), 2.0 * size**3)


def attention(heads: int, length: int, dim: int, causal: bool) -> Contest:
    q, k, v, out = (torch.randn(1, heads, length, dim) for _ in range(4))
    arguments = q, k, v, out, torch.empty(heads, length), length, dim**-0.5
    constants = {"DIM": dim, "CAUSAL": causal, "BLOCK_M": 128, "BLOCK_N": 64}
    ours = launcher("attention.forward", (length // 128, heads), *arguments, **constants)

    def formula(*qkv: torch.Tensor) -> torch.Tensor:
        return F.scaled_dot_product_attention(*qkv, is_causal=causal)

    return Contest(
        ours, out, formula, (q, k, v), flops=(2 if causal else 4) * heads * length**2 * dim
    )


CASES: dict[str, Callable[[], Contest]] = {
    "launch: add 1024": lambda: add(1024),
    "add 2^18": lambda: add(2**18),
    "add 2^24": lambda: add(2**24),
    "add bf16 2^24": lambda: add(2**24, torch.bfloat16),
    "bias and GELU 4096x3072": lambda: bias_gelu(4096, 3072),
    "transpose 4000x3000": lambda: transpose(4000, 3000),
    "softmax 256x1024": lambda: softmax(256, 1024),
    "softmax 256x781": lambda: softmax(256, 781),
    "softmax 4096x4096": lambda: softmax(4096, 4096),
    "softmax 16384x781": lambda: softmax(16384, 781),
    "layer norm 512x768": lambda: layer_norm(512, 768),
    "layer norm 4096x4096": lambda: layer_norm(4096, 4096),
    "RMS norm 4096x4096": lambda: rms_norm(4096, 4096),
    "cumsum 4096x4096": lambda: cumsum(4096, 4096),
    "SwiGLU 128x2048": lambda: swiglu(128, 2048),
    "SwiGLU 2048x11008": lambda: swiglu(2048, 11008),
    "cross-entropy 512x50257": lambda: cross_entropy(512, 50257),
    "matmul 1024, blocks 64x64x32": lambda: matmul(1024, 64, 32),
    "matmul 1024, blocks 128x128x64": lambda: matmul(1024, 128, 64),
    "matmul 2048, blocks 128x128x64": lambda: matmul(2048, 128, 64),
    "matmul 2048, blocks 256x256x64": lambda: matmul(2048, 256, 64),
    "attention 8x2048x64": lambda: attention(8, 2048, 64, False),
    "attention causal 8x2048x128": lambda: attention(8, 2048, 128, True),
}
