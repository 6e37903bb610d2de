"""Training libraries, forward and backward: flash-linear-attention and Liger."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from benchmarks.real.inputs import found, normal

Step = Callable[[], Any]
#: Sequences, their length, heads, and the size of a head.
HEADS = (4, 4096, 8, 128)


def with_gradients(function: Any, *arguments: Any, **keywords: Any) -> Step:
    for value in (*arguments, *keywords.values()):
        if torch.is_tensor(value) and value.is_floating_point():
            value.requires_grad_()

    def step() -> None:
        result = function(*arguments, **keywords)
        output = result[0] if isinstance(result, tuple) else result
        output.backward(torch.randn_like(output))

    return step


def linear_attention(name: str, gate_axes: int = 0, has_beta: bool = False) -> Step:
    q, k = (functional.normalize(normal(*HEADS), dim=-1) for _ in range(2))
    more = {}
    if gate_axes:
        more["g"] = functional.logsigmoid(normal(*HEADS[:gate_axes], dtype=torch.float32)) / 16
    if has_beta:
        more["beta"] = normal(*HEADS[:3]).sigmoid()
    return with_gradients(found(f"fla.ops.{name}"), q=q, k=k, v=normal(*HEADS), **more)


def recurrent_decoding() -> Step:
    shape = (64, 1, 32, 128)
    q, k = (functional.normalize(normal(*shape), dim=-1) for _ in range(2))
    return partial(
        found("fla.ops.fused_recurrent_gated_delta_rule"),
        *(q, k, normal(*shape)),
        g=functional.logsigmoid(normal(*shape[:3], dtype=torch.float32)),
        beta=normal(*shape[:3]).sigmoid(),
        initial_state=normal(64, 32, 128, 128, dtype=torch.float32),
        output_final_state=True,
    )


def on_normals(path: str, *arguments: Any) -> Callable[[], Step]:
    """Each tuple among the arguments is the shape of a tensor."""

    def workload() -> Step:
        values = [normal(*each) if isinstance(each, tuple) else each for each in arguments]
        function = found(path)
        return with_gradients(getattr(function, "apply", function), *values)

    return workload


def cross_entropy(path: str, words: int, *more: Any) -> Step:
    function = found(path)
    labels = torch.randint(words, (2048,), device="cuda")
    return with_gradients(getattr(function, "apply", function), normal(2048, words), labels, *more)


def divergence() -> Step:
    logits = [normal(2048, 32768, dtype=torch.float32).log_softmax(-1) for _ in range(2)]
    return with_gradients(found("liger_kernel.ops.jsd.LigerJSDFunction").apply, *logits)


ROWS, WIDE = (16384, 4096), (4096, 14336)
LIGER = "liger_kernel.ops"

WORKLOADS = {
    "gated-delta-rule": partial(linear_attention, "chunk_gated_delta_rule", 3, True),
    "delta-rule": partial(linear_attention, "chunk_delta_rule", 0, True),
    "kimi-delta": partial(linear_attention, "chunk_kda", 4, True),
    "gated-linear": partial(linear_attention, "chunk_gla", 4),
    "simple-gated-linear": partial(linear_attention, "chunk_simple_gla", 3),
    "fused-retention": partial(linear_attention, "fused_chunk_retention"),
    "parallel-attention": partial(linear_attention, "parallel_attn"),
    "forgetting-attention": partial(linear_attention, "parallel_forgetting_attn", 3),
    "recurrent-decoding": recurrent_decoding,
    "fla-rms-norm": on_normals("fla.modules.norm.layernorm.rms_norm", ROWS, (4096,), None),
    "fla-gated-norm": on_normals(
        "fla.modules.norm.fused_norm_gate.rms_norm_gated", HEADS, HEADS, (128,), None
    ),
    "fla-l2-norm": on_normals("fla.modules.norm.l2norm.l2norm", HEADS),
    "fla-convolution": on_normals(
        "fla.modules.causal_conv1d.ops.causal_conv1d",
        (4, 4096, 2048),
        (2048, 4),
        *[None] * 4,
        "silu",
    ),
    "fla-rotary": on_normals("fla.modules.rotary.rotary_embedding", HEADS, (4096, 64), (4096, 64)),
    "fla-cross-entropy": partial(
        cross_entropy, "fla.modules.fused_cross_entropy.cross_entropy_loss", 50257
    ),
    "liger-rms-norm": on_normals(f"{LIGER}.rms_norm.LigerRMSNormFunction", ROWS, (4096,), 1e-6),
    "liger-layer-norm": on_normals(
        f"{LIGER}.layer_norm.LigerLayerNormFunction", ROWS, (4096,), (4096,), 1e-6
    ),
    "liger-group-norm": on_normals(
        f"{LIGER}.group_norm.LigerGroupNormFunction", (32, 256, 4096), (256,), (256,), 256, 32, 1e-6
    ),
    "liger-swiglu": on_normals(f"{LIGER}.swiglu.LigerSiLUMulFunction", WIDE, WIDE),
    "liger-geglu": on_normals(f"{LIGER}.geglu.LigerGELUMulFunction", WIDE, WIDE),
    "liger-softmax": on_normals(f"{LIGER}.softmax.LigerSoftmaxFunction", (2048, 32768)),
    "liger-cross-entropy": partial(
        cross_entropy, f"{LIGER}.cross_entropy.LigerCrossEntropyFunction", 128256, None
    ),
    "liger-divergence": divergence,
}
