"""One problem for each kernel. A case gives a step, which launches it and returns its results."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from benchmarks.gluon.sources import Sources
from benchmarks.real.inputs import indices, normal

Step = Callable[[], Any]
Case = Callable[[Sources], Step]

FP16, FP32 = torch.float16, torch.float32
SIDE = 8192
#: Of the tutorials' own choice for Hopper: a block's M, N and K, its stages, and its warps.
PIPE = 128, 256, 64, 3, 8


def writing(function: Any, inputs: Sequence[Any], out: torch.Tensor, *rest: Any) -> Step:
    def step() -> torch.Tensor:
        function(*inputs, out, *rest)
        return out

    return step


def copy(tutorial: str, name: str, *rest: Any) -> Case:
    def case(sources: Sources) -> Step:
        x = normal(SIDE * SIDE, dtype=FP32)
        return writing(getattr(sources.tutorial(tutorial), name), [x], torch.zeros_like(x), *rest)

    return case


def copy_in_layout(sources: Sources) -> Step:
    layout = sources.gl.BlockedLayout([4], [32], [4], [0])
    return copy("02-layouts", "memcpy_1d_impl", 2048, layout, 4)(sources)


def copy_rows(sources: Sources) -> Step:
    x, layout = (
        normal(SIDE, SIDE, dtype=FP32),
        sources.gl.BlockedLayout([1, 1], [1, 32], [1, 4], [1, 0]),
    )
    function = sources.tutorial("02-layouts").memcpy_2d_impl
    return writing(function, [x], torch.zeros_like(x), 1, 2048, layout, 4)


def transpose(sources: Sources) -> Step:
    x = normal(SIDE, SIDE, dtype=FP32)
    return writing(sources.tutorial("02-layouts").memcpy_2d_inout, [x], torch.zeros_like(x).T)


def addition(tutorial: str, name: str, *rest: Any) -> Case:
    def case(sources: Sources) -> Step:
        a, b = (normal(SIDE, SIDE, dtype=FP32) for _ in range(2))
        return writing(
            getattr(sources.tutorial(tutorial), name), [a, b], torch.zeros_like(a), *rest
        )

    return case


def add_by_copies(sources: Sources) -> Step:
    layout = sources.gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
    return addition("03-async-copy", "elementwise_add_cpasync", layout)(sources)


def product(tutorial: str, name: str, *rest: Any) -> Case:
    def case(sources: Sources) -> Step:
        a, b = (normal(4096, 4096, dtype=FP16) for _ in range(2))
        return writing(
            getattr(sources.tutorial(tutorial), name), [a, b], torch.zeros_like(a), *rest
        )

    return case


def persistent_product(name: str, stages: int) -> Case:
    def case(sources: Sources) -> Step:
        scheduler = sources.tutorial("07-persistence").PersistentTileScheduler
        return product("07-persistence", name, *PIPE[:3], stages, PIPE[4], scheduler)(sources)

    return case


def images_and_weights() -> tuple[torch.Tensor, torch.Tensor]:
    return normal(32, 56, 56, 128, dtype=FP16), normal(128, 3, 3, 128, dtype=FP16)


def convolution(sources: Sources) -> Step:
    function = sources.tutorial("13-conv-im2col").conv2d_tma_im2col
    return partial(function, *images_and_weights(), 1, 1)


def convolution_by_pytorch() -> torch.Tensor:
    images, weights = (each.permute(0, 3, 1, 2).float() for each in images_and_weights())
    return torch.conv2d(images, weights, padding=1).permute(0, 2, 3, 1)


def softmax_in_clusters(sources: Sources) -> Step:
    x = normal(1024, 65536, dtype=FP32)
    return partial(sources.tutorial("14-multicta").multicta_softmax_f32, x)


TUTORIALS: dict[str, Case] = {
    "01 copy": copy("01-intro", "memcpy", 64),
    "02 copy": copy_in_layout,
    "02 copy of rows": copy_rows,
    "02 transpose": transpose,
    "03 copy": copy("03-async-copy", "memcpy_1d_cpasync"),
    "03 add": addition("03-async-copy", "elementwise_add"),
    "03 add by cp.async": add_by_copies,
    "03 add, pipelined": addition("03-async-copy", "elementwise_add_pipelined"),
    "04 copy": copy("04-tma", "memcpy_1d_tma"),
    "04 add": addition("04-tma", "elementwise_add_tma", 64, 128, 3),
    "05 product": product("05-wgmma", "blocked_matmul", 128, 256, 128, False, 8),
    "05 product, pipelined": product("05-wgmma", "blocked_matmul_pipelined", 128, 256, 128, 8),
    "07 product": product("07-persistence", "matmul_pipelined", *PIPE),
    "07 persistent": persistent_product("persistent_matmul", 3),
    "07 persistent, pipelined": persistent_product("persistent_matmul_pipelined", 3),
    "07 persistent, borrowing": persistent_product("persistent_matmul_pipelined", 4),
    "08 add": addition("08-warp-specialization", "elementwise_add_warp_specialized", 64, 128, 3, 1),
    "13 convolution": convolution,
    "14 softmax": softmax_in_clusters,
}
#: Where a kernel has a race, Triton's result is no standard.
REFERENCES = {"13 convolution": convolution_by_pytorch}


def cross_entropy(sources: Sources, backward: bool) -> Step:
    module = sources.library("fla.modules.fused_cross_entropy.gluon")
    logits, targets = normal(4096, 32768), torch.randint(32768, (4096,), device="cuda")
    if not backward:
        return partial(module.cross_entropy_fwd_gluon, logits, targets)
    sums, slopes = logits.float().logsumexp(1), normal(4096, dtype=FP32)
    return partial(
        module.cross_entropy_bwd_gluon, logits, targets, sums, slopes, total_classes=32768
    )


def causal_convolution(sources: Sources, backward: bool) -> Step:
    module = sources.library("fla.modules.causal_conv1d.backends.gluon")
    x, choices = normal(4, 4096, 2048), {"weight": normal(2048, 4), "bias": normal(2048)}
    if not backward:
        return partial(module.causal_conv1d_fwd_gluon, x, **choices, activation="silu")
    slopes = normal(*x.shape)
    return partial(module.causal_conv1d_bwd_gluon, x, slopes, None, **choices, activation="silu")


def hyper_connection(sources: Sources, backward: bool) -> Step:
    module = sources.library("fla.ops.hc.gluon")
    inputs = normal(4096, 4, 4096), normal(4096, 4), normal(4096, 4096), normal(4096, 4, 4)
    if not backward:
        return partial(module.hc_fwd_gluon, *inputs, True)
    return partial(module.hc_bwd_gluon, *inputs, normal(4096, 4, 4096), True)


def sinkhorn(sources: Sources, backward: bool) -> Step:
    module, logits = (
        sources.library("fla.ops.utils.sinkhorn.gluon"),
        normal(65536, 4, 4, dtype=FP32),
    )
    if not backward:
        return partial(module.sinkhorn_fwd_gluon, logits, 20)
    return partial(module.sinkhorn_bwd_gluon, logits, normal(*logits.shape, dtype=FP32), 20)


def attention_residuals(sources: Sources, backward: bool) -> Step:
    module = sources.library("fla.ops.attnres.backends.gluon")
    layers = tuple(normal(8192, 2048) for _ in range(4))
    inputs = normal(2048) / 32, layers, layers, normal(2048), None
    if not backward:
        return partial(module._fused_attnres_fwd, *inputs, 1e-6, 1.0, 1)
    stacked = torch.stack(layers).float()
    scales = (stacked.square().mean(2) + 1e-6).rsqrt()
    logits = (stacked * inputs[0] * inputs[3]).sum(2) * scales
    saved = None, scales, logits, logits.logsumexp(0)
    return partial(module._fused_attnres_bwd, normal(8192, 2048), *inputs, *saved, 1e-6, 1.0, 1)


def split_and_normalise(sources: Sources) -> Step:
    module = sources.library("vllm.models.nemotron_shortcut.nvidia.gdp_splitnorm")
    return partial(module.split_heads_l2norm, normal(16384, 6144), 48, 16, 8)


def convolve_and_split(sources: Sources) -> Step:
    """No sequence has a state, so that the one which a step leaves does not change the next."""
    module = sources.library("vllm.models.nemotron_shortcut.nvidia.gdp_front")
    tokens, width, heads, sequences = 16384, 6144, 24, 8
    state = normal(sequences + 1, 3, width).transpose(1, 2), indices(range(1, sequences + 1))
    starts = indices(range(0, tokens + 1, tokens // sequences))
    lengths = indices([0] * sequences, torch.bool), starts, starts.diff().cpu() // 8
    gates = normal(tokens, heads), normal(tokens, 2 * heads)
    decays = normal(heads, dtype=FP32), -normal(heads, dtype=FP32).abs()
    inputs = normal(tokens, width), normal(width, 4), *state, *lengths, *gates, *decays
    return partial(module.front, *inputs, 48, 16, 8, 2)


def experts(sources: Sources) -> Step:
    module = sources.library("sglang.kernels.ops.diffusion.gemm.magi2_moe_triton")
    module._NUM_SMS = torch.cuda.get_device_properties(0).multi_processor_count
    rows = 132 * 4 * 128
    owners = indices(block % 32 for block in range(rows // 128))
    inputs = normal(rows, 256), normal(32, 2560, 256) / 16, owners, indices([rows])
    return writing(module._gluon_up, inputs, normal(rows, 1280), 1.702, 7.0, 128)


LIBRARIES: dict[str, Case] = {
    f"fla {case.__name__} {direction}": partial(case, backward=direction == "backward")
    for case in (cross_entropy, causal_convolution, hyper_connection, sinkhorn, attention_residuals)
    for direction in ("forward", "backward")
}
LIBRARIES |= {
    "vllm gdp_splitnorm": split_and_normalise,
    "vllm gdp_front": convolve_and_split,
    "sglang magi2_moe": experts,
}
