"""Decoding, experts and quantised products of vLLM, SGLang and triton_kernels, at models' sizes.

Each goes through the package's own function, which chooses the configuration.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from benchmarks.real.inputs import FP8, bits, found, indices, normal, scales, shuffled

Step = Callable[[], Any]
LAYERS = "vllm.model_executor.layers"
VLLM_ATTENTION = "vllm.v1.attention.ops"
SGLANG = "sglang.kernels.ops"
#: Llama 3 8B's heads of queries, heads of keys, and the size of each.
HEADS, KEY_HEADS, HEAD = 32, 8, 128
PAGE = 16
GROUP = 128


def floats(*shape: int) -> torch.Tensor:
    return torch.zeros(shape, device="cuda")


def unified_attention(batch: int, queries: int, keys: int, segments: int | None = None) -> Step:
    tokens, pages = batch * queries, batch * keys // PAGE
    q = normal(tokens, HEADS, HEAD)
    k, v = (normal(pages, PAGE, KEY_HEADS, HEAD) for _ in range(2))
    split = {}
    if segments:
        split = {
            "seq_threshold_3D": batch,
            "num_par_softmax_segments": segments,
            "softmax_segm_output": floats(batch, HEADS, segments, HEAD),
            "softmax_segm_max": floats(batch, HEADS, segments),
            "softmax_segm_expsum": floats(batch, HEADS, segments),
        }
    return partial(
        found(f"{VLLM_ATTENTION}.triton_unified_attention.unified_attention"),
        *(q, k, v, torch.zeros_like(q), indices(range(0, tokens + 1, queries)), queries),
        *(indices([keys] * batch), keys, HEAD**-0.5, True, (-1, -1)),
        *(shuffled(pages).view(batch, -1), 0, None, None, None),
        **split,
    )


def split_decoding(batch: int, keys: int, is_latent: bool) -> Step:
    """With `is_latent`, as DeepSeek's on one of eight cards."""
    heads, key_heads, head, value = (
        (16, 1, 576, 512) if is_latent else (HEADS, KEY_HEADS, HEAD, HEAD)
    )
    pages, splits = batch * keys // PAGE, 4
    k = normal(pages, PAGE, key_heads, head)
    v = k[..., :value] if is_latent else normal(*k.shape)
    return partial(
        found(f"{VLLM_ATTENTION}.triton_decode_attention.decode_attention_fwd"),
        *(normal(batch, heads, head), k, v, normal(batch, heads, value), normal(batch, heads)),
        *(shuffled(pages).view(batch, -1), indices([keys] * batch)),
        *(floats(batch, heads, splits, value + 1), splits, head**-0.5, PAGE),
        is_mla=is_latent,
    )


def token_decoding(batch: int, keys: int, key_heads: int) -> Step:
    splits = 8
    k, v = (normal(batch * keys, key_heads, HEAD) for _ in range(2))
    return partial(
        found(f"{SGLANG}.attention.decode_attention.decode_attention_fwd"),
        *(normal(batch, HEADS, HEAD), k, v, normal(batch, HEADS, HEAD)),
        *(indices(range(0, batch * keys + 1, keys)), shuffled(batch * keys, torch.int64)),
        *(floats(batch, HEADS, splits, HEAD), floats(batch, HEADS, splits)),
        *(indices([splits] * batch), splits, HEAD**-0.5, 1.0, 1.0),
    )


def extending(batch: int, queries: int, keys: int) -> Step:
    tokens, cached = batch * queries, batch * keys
    return partial(
        found(f"{SGLANG}.attention.extend_attention.extend_attention_fwd"),
        *(normal(tokens, heads, HEAD) for heads in (HEADS, KEY_HEADS, KEY_HEADS, HEADS)),
        *(normal(cached, KEY_HEADS, HEAD) for _ in range(2)),
        *(indices(range(0, tokens + 1, queries)), indices(range(0, cached + 1, keys))),
        *(shuffled(cached, torch.int64), None, True, None, queries, 1.0, 1.0),
    )


def state_update() -> Step:
    """Mamba 2's step of decoding."""
    batch, heads, head, state = 64, 64, 64, 128
    x = normal(batch, heads, head)
    return partial(
        found(f"{LAYERS}.mamba.ops.mamba_ssm.selective_state_update"),
        *(normal(batch, heads, head, state), x, normal(batch, heads, 1).expand_as(x)),
        -scales(heads, 1, 1).expand(heads, head, state),
        *(normal(batch, 8, state) for _ in range(2)),
        *(normal(heads, 1).expand(heads, head) for _ in range(2)),
        dt_softplus=True,
        out=torch.zeros_like(x),
    )


def state_scan() -> Step:
    """Mamba 2's prefill."""
    tokens, heads, chunk = 4096, 64, 256
    x = normal(tokens, heads, 64)
    return partial(
        found(f"{LAYERS}.mamba.ops.ssd_combined.mamba_chunk_scan_combined_varlen"),
        *(x, normal(tokens, heads), -scales(heads), normal(tokens, 8, 128), normal(tokens, 8, 128)),
        *(chunk, indices([0, tokens]), indices(range(0, tokens + 1, chunk))),
        *(indices([tokens // chunk - 1]), indices([0] * (tokens // chunk)), torch.zeros_like(x)),
        D=normal(heads),
        dt_softplus=True,
    )


# ---- Experts ----

#: Qwen3 30B's experts, those that a token takes, its width, and the width of their first product.
EXPERTS, CHOSEN, WIDTH, INNER = 128, 8, 2048, 1536


def routed(tokens: int, block: int) -> tuple[torch.Tensor, ...]:
    """Each token's experts; the choices sorted by expert, in whole blocks; each block's expert;
    and how many of the sorted places are in use."""
    choices = torch.rand(tokens, EXPERTS).topk(CHOSEN).indices
    places: list[int] = []
    owners: list[int] = []
    for expert in range(EXPERTS):
        taken = (choices.flatten() == expert).nonzero().flatten().tolist()
        places += taken + [choices.numel()] * (-len(taken) % block)
        owners += [expert] * (len(places) // block - len(owners))
    used, room = len(places), choices.numel() + EXPERTS * (block - 1)
    places += [choices.numel()] * (room - used)
    owners += [-1] * (-(-room // block) - len(owners))
    return choices.int().cuda(), indices(places), indices(owners), indices([used])


def expert_config(tokens: int, kind: str | None, block: list[int] | None) -> dict[str, int]:
    choose = found(f"{LAYERS}.fused_moe.fused_moe.get_default_config")
    return dict(choose(tokens, EXPERTS, INNER // 2, WIDTH, CHOSEN, kind, block))


def experts(server: str, tokens: int, has_fp8: bool) -> Step:
    """Both servers get vLLM's configuration."""
    block = [GROUP, GROUP] if has_fp8 else None
    config = expert_config(tokens, "fp8_w8a8" if has_fp8 else None, block)
    choices, *routes = routed(tokens, config["BLOCK_SIZE_M"])
    dtype = FP8 if has_fp8 else torch.bfloat16
    a, b = normal(tokens, WIDTH, dtype=dtype), normal(EXPERTS, INNER, WIDTH, dtype=dtype)
    c, weights = normal(tokens, CHOSEN, INNER), scales(tokens, CHOSEN)
    a_scales = scales(tokens, WIDTH // GROUP) if has_fp8 else None
    b_scales = scales(EXPERTS, INNER // GROUP, WIDTH // GROUP) if has_fp8 else None
    rest = (*routes, False, CHOSEN, config, found("triton.language.bfloat16"), has_fp8)
    rest += (False, False, False, False, block)
    if server == "vllm":
        invoke = found(f"{LAYERS}.fused_moe.fused_moe.invoke_fused_moe_triton_kernel")
        return partial(invoke, a, b, c, a_scales, b_scales, weights, *rest)
    config.pop("SPLIT_K", None)
    invoke = found(f"{SGLANG}.moe.fused_moe_triton_kernels.invoke_fused_moe_kernel")
    return partial(invoke, a, b, None, c, a_scales, b_scales, None, weights, choices, *rest)


def int4_experts(tokens: int) -> Step:
    config = expert_config(tokens, "int4_w4a16", [0, GROUP])
    _, *routes = routed(tokens, config["BLOCK_SIZE_M"])
    return partial(
        found(f"{LAYERS}.fused_moe.fused_moe.invoke_fused_moe_wna16_triton_kernel"),
        *(normal(tokens, WIDTH), bits(EXPERTS, INNER, WIDTH // 2, dtype=torch.uint8)),
        normal(tokens, CHOSEN, INNER),
        *(scales(EXPERTS, INNER, WIDTH // GROUP, dtype=torch.bfloat16), None),
        *(scales(tokens, CHOSEN), *routes, False, CHOSEN, config),
        *(found("triton.language.bfloat16"), False, True, [0, GROUP]),
    )


def gathered_experts(tokens: int, has_mxfp4: bool) -> Step:
    """gpt-oss 20B's routing and first product, by the copy of triton_kernels in vLLM."""
    found("vllm.utils.import_utils.import_triton_kernels")()
    count, width, inner = 32, 3072, 5760
    x, logits = normal(tokens, width), normal(tokens, count)
    w, precision = normal(count, width, inner), None
    if has_mxfp4:
        packed = bits(count, inner, width // 2, dtype=torch.uint8)
        exponents = 120 + bits(count, inner, width // 32, dtype=torch.uint8) % 4
        swizzle = found(f"{LAYERS}.quantization.utils.mxfp4_utils._swizzle_mxfp4")
        w, _, scale = swizzle(packed, exponents)
        precision = found("triton_kernels.matmul_ogs.PrecisionConfig")(weight_scale=scale)

    def step() -> None:
        routes, gather, _ = found("triton_kernels.routing.routing")(logits, 4)
        multiply = found("triton_kernels.matmul_ogs.matmul_ogs")
        multiply(x, w, floats(count, inner), routes, gather, precision_config=precision)

    return step


# ---- Quantised products, as in Llama 3 8B's widest layer ----

N, K = 14336, 4096


def block_scaled(path: str, rows: int, dtype: torch.dtype) -> Step:
    a, b = ((normal(side, K) * 16).to(dtype) for side in (rows, N))
    both = scales(rows, K // GROUP), scales(N // GROUP, K // GROUP)
    return partial(found(path), a, b, *both, [GROUP, GROUP], torch.bfloat16)


def channel_scaled(rows: int, dtype: torch.dtype) -> Step:
    a, b = ((normal(side, K) * 16).to(dtype) for side in (rows, N))
    multiply = found(f"{LAYERS}.quantization.compressed_tensors.triton_scaled_mm.triton_scaled_mm")
    return partial(multiply, a, b.T, scales(rows, 1), scales(N, 1), torch.bfloat16)


def int4_product(path: str, rows: int, last: int) -> Step:
    packed, zeros = (bits(side, N // 8, dtype=torch.int32) for side in (K, K // GROUP))
    a, steps = normal(rows, K, dtype=torch.float16), scales(K // GROUP, N, dtype=torch.float16)
    return partial(found(path), a, packed, steps, zeros, last)


VLLM_FP8 = f"{LAYERS}.quantization.utils.fp8_utils.w8a8_triton_block_scaled_mm"
SGLANG_FP8 = f"{SGLANG}.gemm.fp8_kernel.w8a8_block_fp8_matmul_triton"
SGLANG_INT8 = f"{SGLANG}.gemm.int8_kernel.w8a8_block_int8_matmul"
AWQ = f"{LAYERS}.quantization.awq_triton.awq_gemm_triton"
GPTQ = "vllm.model_executor.kernels.linear.mixed_precision.triton_w4a16.triton_w4a16_gemm"

WORKLOADS: dict[str, Callable[[], Step]] = {
    "vllm-unified-decoding": partial(unified_attention, 64, 1, 2048),
    "vllm-unified-split": partial(unified_attention, 4, 1, 8192, 16),
    "vllm-unified-prefill": partial(unified_attention, 2, 2048, 2048),
    "vllm-grouped-decoding": partial(split_decoding, 32, 2048, False),
    "vllm-latent-decoding": partial(split_decoding, 32, 2048, True),
    "sglang-grouped-decoding": partial(token_decoding, 32, 2048, KEY_HEADS),
    "sglang-plain-decoding": partial(token_decoding, 8, 2048, HEADS),
    "sglang-extending": partial(extending, 4, 512, 2048),
    "vllm-state-update": state_update,
    "vllm-state-scan": state_scan,
}
for phase, rows in (("decoding", 16), ("prefill", 2048)):
    WORKLOADS |= {
        f"vllm-experts-{phase}": partial(experts, "vllm", rows, False),
        f"vllm-fp8-experts-{phase}": partial(experts, "vllm", rows, True),
        f"vllm-int4-experts-{phase}": partial(int4_experts, rows),
        f"sglang-experts-{phase}": partial(experts, "sglang", rows, False),
        f"sglang-fp8-experts-{phase}": partial(experts, "sglang", rows, True),
        f"gathered-experts-{phase}": partial(gathered_experts, rows, False),
        f"gathered-mxfp4-experts-{phase}": partial(gathered_experts, rows, True),
        f"vllm-fp8-blocks-{phase}": partial(block_scaled, VLLM_FP8, rows, FP8),
        f"sglang-fp8-blocks-{phase}": partial(block_scaled, SGLANG_FP8, rows, FP8),
        f"sglang-int8-blocks-{phase}": partial(block_scaled, SGLANG_INT8, rows, torch.int8),
        f"vllm-int8-channels-{phase}": partial(channel_scaled, rows, torch.int8),
        f"vllm-awq-{phase}": partial(int4_product, AWQ, rows, 8 if rows == 16 else 1),
        f"vllm-gptq-{phase}": partial(int4_product, GPTQ, rows, GROUP),
    }
