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
SCALES = {"low": 119, "high": 122}


def int4_weights(split):
    library = module(f"{OPS}.quantization.w4a16_small_m_gfx1151")
    x = normal(5, 1024)
    words, scales = library.quantize_w4a16(torch.randn(256, 1024))
    shifts = torch.tensor([4 * (j // 2) + 16 * (j % 2) for j in range(8)])
    weights = ((words[..., None] >> shifts & 15) - 8).flatten(1) * scales.float().repeat_interleave(
        128, 1
    )
    return library.w4a16_small_m_gemm(x, words, scales, split=split), lambda: x.float() @ weights.T


def grouped(is_nvfp4):
    library = module(f"{OPS}.moe.inkling2_experts_gluon")
    elements, scales, weights = (nvfp4 if is_nvfp4 else mxfp8)(2, 64, 512)
    x = normal(20, 512, dtype=torch.float16 if is_nvfp4 else torch.bfloat16)
    result = torch.zeros(20, 64)
    route = SimpleNamespace(
        offsets=integers([0, 3, 20]),
        dst2src=integers(range(20)),
        schedule=integers([0, 1, 1 << 16 | 1, -1]),
    )
    scales = library.mfma_order_scales(scales.view(FP8) if is_nvfp4 else scales)
    library.grouped_gemm(
        x, library.mfma_order_weights(elements), scales, result, route, 20, 1, 1, 4
    )
    return result, lambda: torch.cat([x[:3].float() @ weights[0].T, x[3:].float() @ weights[1].T])


def layer_of_experts(width, inner):
    """As SGLang's reference takes it. Its router is exact, and only a few experts are ever chosen,
    so the others' weights take no memory."""
    packing = module("sglang.srt.layers.moe.glm_mxfp4_gluon")
    favoured = torch.randperm(EXPERTS)[:11].tolist()
    layer = SimpleNamespace(raw=[], weights=[], expert_start=0, local_experts=EXPERTS, shared=True)
    for rows, depth in (2 * inner, width), (width, inner):
        for share, pack, bounds in (2, packing._pack_weight, {}), (32, packing._pack_scale, SCALES):
            raw = {at: random_bytes(rows, depth // share, **bounds) for at in [*favoured, -1]}
            packed = torch.empty(EXPERTS + 1, rows, depth // share, dtype=torch.uint8)
            for at, weights in raw.items():
                packed[at] = pack(weights[None])[0]
            layer.raw.append(raw)
            layer.weights.append(packed)
    layer.router = torch.nn.functional.one_hot(torch.randperm(width)[:EXPERTS], width).bfloat16()
    layer.bias = torch.zeros(EXPERTS).index_fill(0, torch.tensor(favoured), 1).bfloat16()
    return layer


def without_shortcut(launcher):
    """SGLang keeps five kernels for 3 to 7 tokens, behind an earlier branch that takes those."""
    source, names = inspect.getsource(launcher), dict(launcher.__globals__)
    exec(source.replace("3 <= m <= 8", "False"), names)
    return names[launcher.__name__]


def experts(family, tokens, width, adapt=lambda launcher: launcher):
    layer = layer_of_experts(width, 512 if family.startswith("tp4") else 256)
    layer.tokens = (normal(37, width) / 4).repeat(tokens // 37 + 1, 1)[:tokens]
    run = adapt(module(f"{OPS}.moe.gluon_moe_gfx950.fused_moe_{family}").fused_moe)
    choices = {"fuse_shared_expert": True} if family.startswith("tp4") else {}
    reference = module("sglang.test.kernels.gluon_moe_reference").GluonMoeFixture.reference
    result = run(layer.tokens, layer.router, layer.bias, *layer.weights, **choices)
    return result, partial(reference, layer, routed_scaling_factor=2.5)


#: For each file, the tokens and widths to simulate, and the tokens to compile for at the model's.
FAMILIES = {
    "tp4_m1_16": ([(2, 3072), (7, 2048)], [16]),
    "tp4_m32_64": ([(20, 1536)], [64]),
    "tp4_m128_4192": ([(70, 512)], [2048]),
    "tp4_m4193_16768_shared": ([(70, 512)], [8192]),
    "tp8_m1_16": ([(1, 6144), (2, 6144), (3, 6144), (4, 6144), (9, 6144), (12, 6144)], [8]),
    "tp8_m1_16_mtp": ([(2, 6144), (3, 6144), (10, 6144)], []),
    "tp8_m32_128": ([(20, 512)], [128]),
    "tp8_m32_256_mtp": ([(20, 2048)], [256]),
    "tp8_m256": ([(20, 3072)], [256]),
    "tp8_m1024_4192": ([(70, 512)], [2048]),
    "tp8_m1024_4192_mtp": ([(1024, 512)], [4096]),
    "tp8_m4193_16768": ([(4193, 256)], [8192]),
}

PROBLEMS = {
    "int4/whole": Problem(partial(int4_weights, 1), 2**-8, "gfx1151"),
    "int4/split": Problem(partial(int4_weights, 2), 2**-8, "gfx1151"),
    "grouped/nvfp4": Problem(partial(grouped, True), 1e-5),
    "grouped/mxfp8": Problem(partial(grouped, False), 1e-5),
}
for tokens in (3, 5):
    solve = partial(experts, "tp8_m1_16", tokens, 6144, without_shortcut)
    PROBLEMS[f"experts/staggered/{tokens}x6144"] = Problem(solve, 2**-6)
for family, (simulated, compiled) in FAMILIES.items():
    for tokens, width in simulated:
        solve = partial(experts, family, tokens, width)
        # A rounding of bf16 can move an activation to the next number of e2m1.
        PROBLEMS[f"experts/{family}/{tokens}x{width}"] = Problem(solve, 2**-6)
    for tokens in compiled:
        solve = partial(experts, family, tokens, MODEL_WIDTH)
        PROBLEMS[f"model/{family}/{tokens}"] = Problem(solve, None)
