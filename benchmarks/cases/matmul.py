import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.problem import Case, Config, Problem, cdiv, given, integers, normal, output, uniform

# Tensor cores keep 10 bits of an f32 operand, and about 14 of a running sum of fp8 products.
COARSE_ARITHMETIC = {"fp32": 1e-2, "fp8e4nv": 5e-2}
PERSISTENT_PROGRAMS = 132
EXPERT_ROWS = 128


def tiles(m: int, n: int, config: Config) -> tuple[int, int]:
    return cdiv(m, config["BLOCK_M"]), cdiv(n, config["BLOCK_N"])


@functools.cache
def unit_scale() -> Any:
    import torch

    return torch.ones((), device="cuda")


def cublas(a: Any, b: Any) -> Any:
    import torch

    if a.dtype != torch.float8_e4m3fn:
        return torch.matmul(a, b)
    one = unit_scale()
    return torch._scaled_mm(a, b, one, one, out_dtype=torch.float16, use_fast_accum=True)


def matmul(m: int, n: int, k: int, type: str, order: str) -> Problem:
    """In `order`, "t" says that an operand is stored transposed."""
    a_transposed, b_transposed = (letter == "t" for letter in order)

    def operands(a: SimpleNamespace) -> tuple[Any, Any]:
        return a.a_ptr.T if a_transposed else a.a_ptr, a.b_ptr.T if b_transposed else a.b_ptr

    arguments = {
        "a_ptr": normal((k, m) if a_transposed else (m, k), type),
        "b_ptr": normal((n, k) if b_transposed else (k, n), type),
        "c_ptr": output((m, n), "fp16" if type == "fp8e4nv" else type),
        "M": m,
        "N": n,
        "K": k,
        "stride_am": 1 if a_transposed else k,
        "stride_ak": m if a_transposed else 1,
        "stride_bk": 1 if b_transposed else n,
        "stride_bn": k if b_transposed else 1,
        "stride_cm": n,
    }
    return Problem(
        arguments,
        lambda config: (cdiv(m, config["BLOCK_M"]) * cdiv(n, config["BLOCK_N"]),),
        lambda a: [np.matmul(*operands(a))],
        library=lambda a: cublas(*operands(a)),
        flops=2 * m * n * k,
        tolerance=COARSE_ARITHMETIC.get(type),
    )


def linear_gelu(m: int, n: int, k: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        linear = a.x_ptr @ a.w_ptr.T + a.bias_ptr
        return [linear / (1 + np.exp(-1.702 * linear)) + a.residual_ptr]

    arguments = {
        "x_ptr": normal((m, k), "bf16"),
        "w_ptr": normal((n, k), "bf16", k**-0.5),
        "bias_ptr": normal((n,), "bf16"),
        "residual_ptr": normal((m, n), "bf16"),
        "out_ptr": output((m, n), "bf16"),
        "M": m,
        "N": n,
        "K": k,
    }
    return Problem(arguments, lambda config: tiles(m, n, config), reference, flops=2 * m * n * k)


def batched(batch: int, m: int, n: int, k: int) -> Problem:
    arguments = {
        "a_ptr": normal((batch, m, k), "fp16"),
        "b_ptr": normal((batch, k, n), "fp16"),
        "c_ptr": output((batch, m, n), "fp16"),
        "M": m,
        "N": n,
        "K": k,
    }
    return Problem(
        arguments,
        lambda config: (*tiles(m, n, config), batch),
        lambda a: [a.a_ptr @ a.b_ptr],
        library=lambda a: cublas(a.a_ptr, a.b_ptr),
        flops=2 * batch * m * n * k,
    )


def persistent_descriptors(m: int, n: int, k: int, programs: int) -> Problem:
    arguments = {
        "a_ptr": normal((m, k), "fp16"),
        "b_ptr": normal((n, k), "fp16"),
        "c_ptr": output((m, n), "fp16"),
        "M": m,
        "N": n,
        "K": k,
    }
    return Problem(
        arguments,
        lambda _: (programs,),
        lambda a: [a.a_ptr @ a.b_ptr.T],
        library=lambda a: cublas(a.a_ptr, a.b_ptr.T),
        flops=2 * m * n * k,
    )


def on_unpacked_weights() -> Callable[[SimpleNamespace], Any]:
    """cuBLAS on the same weights as f16, which are unpacked at the first call only."""

    @functools.cache
    def unpacked(packed: Any, scales: Any, group: int) -> Any:
        import torch

        fields = torch.stack([packed >> shift & 15 for shift in range(0, 32, 4)], dim=1)
        return (fields.flatten(0, 1) - 8).half() * scales.repeat_interleave(group, 0)

    return lambda a: cublas(a.a_ptr, unpacked(a.packed_ptr, a.scale_ptr, a.GROUP))


def int4_weights(m: int, n: int, k: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        depth = np.arange(k)
        weights = (a.packed_ptr[depth // 8] >> (depth % 8 * 4)[:, None] & 15) - 8
        return [a.a_ptr @ (weights * a.scale_ptr[depth // a.GROUP])]

    arguments = {
        "a_ptr": normal((m, k), "fp16"),
        "packed_ptr": integers((k // 8, n), "i32", -(2**31), 2**31 - 1),
        "scale_ptr": uniform((k // 128, n), "fp16", 0.01, 0.03),
        "c_ptr": output((m, n), "fp16"),
        "M": m,
        "N": n,
        "K": k,
        "GROUP": 128,
    }
    grid = functools.partial(tiles, m, n)
    return Problem(arguments, grid, reference, on_unpacked_weights(), flops=2 * m * n * k)


def mixture_of_experts(tokens: int, experts: int, n: int, k: int) -> Problem:
    slots = 2 * tokens
    choices = np.random.default_rng(0).integers(0, experts, slots)
    groups = [np.flatnonzero(choices == expert) for expert in range(experts)]
    padded = [
        np.pad(group, (0, -len(group) % EXPERT_ROWS), constant_values=slots) for group in groups
    ]
    owners = np.repeat(np.arange(experts), [len(group) // EXPERT_ROWS for group in padded])

    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        out = np.empty((slots, n))
        for expert, group in enumerate(groups):
            out[group] = a.x_ptr[group // 2] @ a.w_ptr[expert].T * a.gate_ptr[group, None]
        return [out]

    arguments = {
        "x_ptr": normal((tokens, k), "bf16"),
        "w_ptr": normal((experts, n, k), "bf16"),
        "order_ptr": given(np.concatenate(padded), "i32"),
        "expert_ptr": given(owners, "i32"),
        "gate_ptr": uniform((slots,), "fp32", 0.2, 0.8),
        "out_ptr": output((slots, n), "bf16"),
        "slots": slots,
        "N": n,
        "K": k,
        "TOP_K": 2,
    }
    return Problem(
        arguments,
        lambda config: (cdiv(n, config["BLOCK_N"]), len(owners)),
        reference,
        flops=2 * slots * n * k,
    )


def blocks(*rows: tuple[int, int, int, int, int]) -> list[Config]:
    names = ("BLOCK_M", "BLOCK_N", "BLOCK_K", "num_warps", "num_stages")
    return [dict(zip(names, row, strict=True)) for row in rows]


def case(name: str, problem: Any, full: tuple, small: tuple, configs: list[Config]) -> Case:
    return Case(name, f"matmul.{problem.__name__}", "matmul", problem, full, small, configs)


def product(name: str, sizes: tuple, type: str, order: str, configs: list[Config]) -> Case:
    """Its small form keeps each size's remainder by 16, on which the compilers specialise."""
    small = [min(size, cap + size % 16) for size, cap in zip(sizes, (144, 272, 336), strict=True)]
    return case(f"matmul_{name}", matmul, (*sizes, type, order), (*small, type, order), configs)


WIDE = blocks(
    (128, 256, 64, 8, 3), (128, 256, 64, 8, 4), (256, 128, 64, 8, 4), (128, 128, 64, 4, 4)
)
SQUARE = blocks((128, 128, 64, 4, 4), (128, 128, 64, 8, 3), (128, 256, 64, 8, 3))
MODEST = blocks((64, 64, 32, 4, 3), (128, 64, 32, 4, 4), (128, 128, 32, 8, 3))
BYTES = blocks((128, 256, 128, 8, 3), (256, 128, 128, 8, 4), (128, 128, 128, 4, 4))
WORDS = blocks((128, 128, 32, 8, 3), (128, 256, 32, 8, 3), (128, 128, 32, 4, 4))
SKINNY = blocks((16, 64, 128, 4, 4), (16, 32, 256, 4, 4), (16, 128, 64, 4, 5))
SKINNY_INT4 = blocks((16, 64, 128, 4, 4), (16, 32, 128, 2, 4))

CASES = [
    product("f16_4096", (4096, 4096, 4096), "fp16", "nn", WIDE),
    product("f16_4096_nt", (4096, 4096, 4096), "fp16", "nt", SQUARE),
    product("bf16_4096_tn", (4096, 4096, 4096), "bf16", "tn", WIDE),
    product("f16_8192", (8192, 8192, 8192), "fp16", "nn", WIDE),
    product("bf16_8192_nt", (8192, 8192, 8192), "bf16", "nt", WIDE),
    product("fp8_4096", (4096, 4096, 4096), "fp8e4nv", "nt", BYTES),
    product("fp8_8192", (8192, 8192, 8192), "fp8e4nv", "nt", BYTES),
    product("tf32_4096_nt", (4096, 4096, 4096), "fp32", "nt", WORDS),
    product("tf32_2048", (2048, 2048, 2048), "fp32", "nn", WORDS),
    product("f16_ragged", (3000, 5008, 1040), "fp16", "nn", SQUARE),
    product("f16_unaligned", (1001, 1503, 999), "fp16", "nn", MODEST),
    product("f16_1024", (1024, 1024, 1024), "fp16", "nn", MODEST),
    product("bf16_skinny", (16, 8192, 8192), "bf16", "nt", SKINNY),
    case("matmul_epilogue", linear_gelu, (8192, 4096, 1024), (144, 144, 336), SQUARE),
    case("matmul_batched", batched, (32, 1024, 1024, 512), (2, 144, 144, 208), SQUARE),
    case(
        "matmul_persistent",
        persistent_descriptors,
        (4096, 4096, 4096, PERSISTENT_PROGRAMS),
        (144, 272, 208, 3),
        blocks((128, 256, 64, 8, 3), (128, 128, 64, 4, 4)),
    ),
    case("matmul_int4_skinny", int4_weights, (16, 8192, 8192), (16, 128, 512), SKINNY_INT4),
    case("matmul_int4", int4_weights, (2048, 4096, 4096), (144, 256, 256), SQUARE[1:]),
    case("matmul_experts", mixture_of_experts, (4096, 8, 4096, 2048), (80, 2, 144, 336), SQUARE),
]
