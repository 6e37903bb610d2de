"""Inductor's templates: flex attention, and products under max-autotune."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from benchmarks.real.inputs import normal

Step = Callable[[], Any]


def tuned(step: Step) -> Step:
    """Only the configurations that win are to be recorded."""
    torch._inductor.config.compile_threads = 1
    step()
    return step


def attention(head: int, window: int) -> Step:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    length = 4096
    inputs = [normal(4, 16, length, head).requires_grad_() for _ in range(3)]
    mask = create_block_mask(
        lambda batch, head, q, k: (q >= k) & (q - k < window), None, None, length, length
    )
    attend = torch.compile(flex_attention, dynamic=False)
    return tuned(lambda: attend(*inputs, block_mask=mask).backward(torch.randn_like(inputs[0])))


def linear(m: int, n: int, k: int) -> Step:
    options = {"max_autotune": True, "max_autotune_gemm_backends": "TRITON"}
    layer = torch.compile(lambda x, w: (x @ w.T).relu(), dynamic=False, options=options)
    return tuned(partial(layer, normal(m, k), normal(n, k)))


WORKLOADS = {
    "flex-causal-64": partial(attention, 64, 4096),
    "flex-causal-128": partial(attention, 128, 4096),
    "flex-window-128": partial(attention, 128, 1024),
    "linear-wide": partial(linear, 4096, 14336, 4096),
    "linear-shallow": partial(linear, 8192, 3072, 768),
}
