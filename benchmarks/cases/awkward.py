import functools
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.cases import rows
from benchmarks.cases.matmul import blocks, matmul, tiles
from benchmarks.cases.serving import fields, product
from benchmarks.problem import (
    TYPES,
    Case,
    Config,
    Problem,
    integers,
    next_power_of_2,
    normal,
    output,
    uniform,
)

E2M1 = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel()


def converted_product(m: int, n: int, k: int, type: str, order: str, as_halves: bool) -> Problem:
    is_transposed = order == "nt"
    arguments = {
        "a_ptr": normal((m, k), type),
        "b_ptr": normal((n, k) if is_transposed else (k, n), type),
        "c_ptr": output((m, n), type),
        "M": m,
        "N": n,
        "K": k,
        "stride_bk": 1 if is_transposed else n,
        "stride_bn": k if is_transposed else 1,
        "AS_HALVES": as_halves,
    }
    return Problem(
        arguments,
        functools.partial(tiles, m, n),
        lambda a: [a.a_ptr @ (a.b_ptr.T if is_transposed else a.b_ptr)],
        flops=2 * m * n * k,
        tolerance=TYPES["fp16" if as_halves else type].tolerance,
    )


def convolution(images: int, side: int, channels: int, filters: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        padded = np.pad(a.x_ptr, ((0, 0), (1, 1), (1, 1), (0, 0)))
        places = np.ndindex(3, 3)
        return [sum(padded[:, y : y + side, x : x + side] @ a.w_ptr[y, x] for y, x in places)]

    pixels = images * side * side
    arguments = {
        "x_ptr": normal((images, side, side, channels), "fp16"),
        "w_ptr": normal((3, 3, channels, filters), "fp16"),
        "out_ptr": output((images, side, side, filters), "fp16"),
        "pixels": pixels,
        "side": side,
        "channels": channels,
        "filters": filters,
        "window": 3,
    }
    grid = functools.partial(tiles, pixels, filters)
    return Problem(arguments, grid, reference, flops=18 * pixels * channels * filters)


def microscaled(m: int, n: int, k: int, format: str) -> Problem:
    is_fp8 = format == "e4m3"

    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        values = a.b_ptr if is_fp8 else E2M1[fields(a.b_ptr, 2, 1)]
        return [a.a_ptr @ (values * 2.0 ** (a.scale_ptr.repeat(32, 1) - 127)).T]

    arguments = {
        "a_ptr": normal((m, k), "bf16"),
        "b_ptr": normal((n, k), "fp8e4nv") if is_fp8 else integers((n, k // 2), "u8", 0, 256),
        "scale_ptr": integers((n, k // 32), "u8", 120, 126),
        "c_ptr": output((m, n), "bf16"),
        "FORMAT": format,
    }
    return product(arguments, m, n, k, reference)


def int8_attention(heads: int, length: int, dim: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        scores = a.q_ptr @ a.k_ptr.swapaxes(1, 2) * a.scale_ptr.repeat(64, 1)[:, None]
        return [rows.softmax_of(scores * np.log(2)) @ a.v_ptr]

    shape = (heads, length, dim)
    arguments = {
        "q_ptr": integers(shape, "i8", -127, 128),
        "k_ptr": integers(shape, "i8", -127, 128),
        "v_ptr": normal(shape, "fp16"),
        "scale_ptr": uniform((heads, length // 64), "fp32", 1e-5, 3e-5),
        "out_ptr": output(shape, "fp16"),
        "length": length,
        "DIM": dim,
    }
    return Problem(
        arguments,
        lambda config: (length // config["BLOCK_M"], heads),
        reference,
        flops=4 * heads * length * length * dim,
    )


def merge_splits(heads: int, splits: int, dim: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        return [(rows.softmax_of(a.log_total_ptr)[:, :, None] * a.part_ptr).sum(axis=1)]

    arguments = {
        "part_ptr": normal((heads, splits, dim), "fp32"),
        "log_total_ptr": normal((heads, splits), "fp32"),
        "out_ptr": output((heads, dim), "bf16"),
        "splits": splits,
        "DIM": dim,
    }
    return Problem(arguments, lambda _: (heads,), reference)


def welford(count: int, width: int) -> Problem:
    arguments = {
        "x_ptr": normal((count, width), "bf16"),
        "out_ptr": output((count,), "fp32"),
        "width": width,
        "BLOCK": next_power_of_2(width),
    }
    return Problem(
        arguments, lambda config: (count // config["ROWS"],), lambda a: [a.x_ptr.var(axis=1)]
    )


def wide_gate(count: int, width: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        share = 1 / (1 + np.exp(-a.gate_ptr))
        slope = share * (1 + a.gate_ptr * (1 - share))
        return [a.grad_ptr * a.up_ptr * slope, a.grad_ptr * a.gate_ptr * share]

    arguments = {
        "grad_ptr": normal((count, width), "bf16"),
        "gate_ptr": normal((count, width), "bf16", written=True),
        "up_ptr": normal((count, width), "bf16", written=True),
        "width": width,
        "BLOCK": 1 << (width - 1).bit_length(),
    }
    return Problem(arguments, lambda _: (count,), reference)


def case(name: str, problem: Any, full: tuple, small: tuple, configs: list[Config]) -> Case:
    file = problem.__module__.rpartition(".")[2]
    return Case(name, f"{file}.{problem.__name__}", "awkward", problem, full, small, configs)


def converted(name: str, side: int, kind: tuple, configs: list[Config]) -> Case:
    return case(name, converted_product, (side, side, side, *kind), (48, 80, 96, *kind), configs)


def scaled(name: str, m: int, format: str, configs: list[Config]) -> Case:
    return case(name, microscaled, (m, 8192, 4096, format), (16, 64, 256, format), configs)


SMALL, MEDIUM = blocks((32, 32, 32, 4, 3)), blocks((64, 64, 32, 4, 3))
SKINNY = blocks((16, 64, 128, 4, 3))

CASES = [
    converted("f64_transposed", 2048, ("fp64", "nt", False), MEDIUM),
    converted("f32_ieee", 2048, ("fp32", "nn", False), SMALL),
    converted("f32_as_f16", 4096, ("fp32", "nn", True), blocks((128, 128, 32, 8, 3))),
    case("convolution", convolution, (32, 56, 128, 128), (2, 6, 64, 64), MEDIUM),
    scaled("mxfp4_skinny", 16, "e2m1", SKINNY),
    scaled("mxfp8_small_tiles", 512, "e4m3", blocks((64, 64, 64, 4, 3))),
    scaled("fp4_by_selects", 16, "selects", SKINNY),
    case(
        "thin_steps", matmul, (2176, 2048, 2048, "fp16", "nn"), (144, 144, 96, "fp16", "nn"),
        blocks((128, 128, 32, 4, 4)),
    ),
    case(
        "int8_scores", int8_attention, (32, 4096, 128), (1, 128, 64),
        [{"BLOCK_M": 128, "BLOCK_N": 64, "num_warps": 8}],
    ),
    case("merge_splits", merge_splits, (4096, 16, 128), (3, 5, 128), [{"num_stages": 2}]),
    case("wide_softmax", rows.softmax, (2048, 32768, "bf16"), (1, 8192, "bf16"), rows.warps(16)),
    case("wide_gate", wide_gate, (4096, 14336), (2, 9008), rows.warps(16, 4)),
    case("welford", welford, (1 << 18, 96), (32, 96), [{"ROWS": 16}]),
]  # fmt: skip
