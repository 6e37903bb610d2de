"""Quantised products, and whole layers of experts."""

import inspect
from functools import partial
from types import SimpleNamespace

import torch

from tests.conformance.amd_libraries.inputs import FP8, integers, mxfp8, normal, nvfp4, random_bytes
from tests.conformance.amd_libraries.sources import Problem, module

OPS = "sglang.kernels.ops"
EXPERTS = 256
MODEL_WIDTH = 6144


def int4_weights(split):
    library = module(f"{OPS}.quantization.w4a16_small_m_gfx1151")
    x = normal(5, 1024)
    words, scales = library.quantize_w4a16(torch.randn(256, 1024))
    shifts = torch.tensor([4 * (j // 2) + 16 * (j % 2) for j in range(8)])
    weights = ((words[..., None] >> shifts & 15) - 8).flatten(1) * scales.float().repeat_interleave(128, 1)
    return library.w4a16_small_m_gemm(x, words, scales, split=split), lambda: x.float() @ weights.T


def grouped(is_nvfp4):
    library = module(f"{OPS}.moe.inkling2_experts_gluon")
    elements, scales, weights = (nvfp4 if is_nvfp4 else mxfp8)(2, 64, 512)
    x, result = normal(20, 512), torch.zeros(20, 64)
    route = SimpleNamespace(
        offsets=integers([0, 3, 20]),
        dst2src=integers(range(20)),
        schedule=integers([0, 1, 1 << 16 | 1, -1]),
    )
    scales = library.mfma_order_scales(scales.view(FP8) if is_nvfp4 else scales)
    library.grouped_gemm(x, library.mfma_order_weights(elements), scales, result, route, 20, 0, 1, 4)
    return result, lambda: torch.cat([x[:3].float() @ weights[0].T, x[3:].float() @ weights[1].T])


def layer_of_experts(width, inner):
    """As SGLang's reference takes it. Its router is exact, and favours a few experts."""
    packing = module("sglang.srt.layers.moe.glm_mxfp4_gluon")
    raw, packed = [], []
    for rows, depth in (2 * inner, width), (width, inner):
        pairs = random_bytes(EXPERTS + 1, rows, depth // 2)
        scales = random_bytes(EXPERTS + 1, rows, depth // 32, low=119, high=122)
        raw += [pairs, scales]
        packed += [packing._pack_weight(pairs), packing._pack_scale(scales)]
    router = torch.eye(width)[torch.randperm(width)[:EXPERTS]].bfloat16()
    bias = (torch.randperm(EXPERTS) < 11).bfloat16()
    return SimpleNamespace(
        raw=raw, packed=packed, router=router, bias=bias, expert_start=0, local_experts=EXPERTS, shared=True
    )


def unwritten_layer(width, inner):
    shapes = (2 * inner, width // 2), (2 * inner, width // 32), (width, inner // 2), (width, inner // 32)
    packed = [torch.empty(EXPERTS + 1, *shape, dtype=torch.uint8) for shape in shapes]
    return SimpleNamespace(packed=packed, router=normal(EXPERTS, width), bias=normal(EXPERTS))


def experts(family, tokens, width):
    inner = 512 if family.startswith("tp4") else 256
    if width == MODEL_WIDTH:
        layer, x = unwritten_layer(width, inner), torch.empty(tokens, width, dtype=torch.bfloat16)
    else:
        layer, x = layer_of_experts(width, inner), normal(tokens, width) / 4
    layer.tokens = x
    run = module(f"{OPS}.moe.gluon_moe_gfx950.fused_moe_{family}").fused_moe
    choices = {"fuse_shared_expert": True}
    if "fuse_shared_expert" not in inspect.signature(run).parameters:
        choices = {}
    reference = module("sglang.test.kernels.gluon_moe_reference").GluonMoeFixture.reference
    result = run(x, layer.router, layer.bias, *layer.packed, **choices)
    return result, partial(reference, layer, routed_scaling_factor=2.5)


#: The counts of tokens to compile for, which between them launch every kernel.
FAMILIES = {
    "tp4_m1_16": (2, 7),
    "tp4_m32_64": (64,),
    "tp4_m128_4192": (2048,),
    "tp4_m4193_16768_shared": (8192,),
    "tp8_m1_16": (1, 2, 4, 16),
    "tp8_m1_16_mtp": (2, 10),
    "tp8_m32_128": (32,),
    "tp8_m32_256_mtp": (128,),
    "tp8_m256": (256,),
    "tp8_m1024_4192": (2048,),
    "tp8_m1024_4192_mtp": (1024,),
    "tp8_m4193_16768": (8192,),
}
#: Narrower layers that each family can take, as tokens and width.
SIMULATED = {
    "tp4_m1_16": ((7, 2048),),
    "tp4_m32_64": ((20, 1024),),
    "tp8_m32_128": ((20, 512),),
}

PROBLEMS = {
    "int4/whole": Problem(partial(int4_weights, 1), 2**-8, "gfx1151"),
    "int4/split": Problem(partial(int4_weights, 2), 2**-8, "gfx1151"),
    "grouped/nvfp4": Problem(partial(grouped, True), 1e-5),
    "grouped/mxfp8": Problem(partial(grouped, False), 1e-5),
}
for family, counts in FAMILIES.items():
    for tokens, width in SIMULATED.get(family, ()):
        # A rounding of bf16 can move an activation to the next number of e2m1.
        PROBLEMS[f"experts/{family}/{tokens}x{width}"] = Problem(partial(experts, family, tokens, width), 2**-6)
    for tokens in counts:
        PROBLEMS[f"model/{family}/{tokens}"] = Problem(partial(experts, family, tokens, MODEL_WIDTH), None)
