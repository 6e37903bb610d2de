import functools
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.cases.attention import paged_decode
from benchmarks.cases.matmul import COARSE_ARITHMETIC, blocks, matmul, tiles
from benchmarks.problem import Case, Config, Problem, integers, normal, output, uniform

GROUP = 128


def fields(words: np.ndarray, count: int, axis: int) -> np.ndarray:
    """The `count` fields of 4 bits in each word, side by side along `axis`."""
    places = np.arange(words.shape[axis] * count)
    return words.take(places // count, axis) >> np.expand_dims(places % count * 4, 1 - axis) & 15


def product(arguments: dict[str, Any], m: int, n: int, k: int, reference: Any) -> Problem:
    sized = arguments | {"M": m, "N": n, "K": k}
    return Problem(sized, functools.partial(tiles, m, n), reference, flops=2 * m * n * k)


def zero_points(m: int, n: int, k: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        group = np.arange(k) // GROUP
        weights = fields(a.packed_ptr, 8, 0) - fields(a.zero_ptr, 8, 1)[group]
        return [a.a_ptr @ (weights * a.scale_ptr[group])]

    arguments = {
        "a_ptr": normal((m, k), "fp16"),
        "packed_ptr": integers((k // 8, n), "i32", -(2**31), 2**31 - 1),
        "zero_ptr": integers((k // GROUP, n // 8), "i32", -(2**31), 2**31 - 1),
        "scale_ptr": uniform((k // GROUP, n), "fp16", 0.01, 0.03),
        "c_ptr": output((m, n), "fp16"),
        "GROUP": GROUP,
    }
    return product(arguments, m, n, k, reference)


def nibbles(m: int, n: int, k: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        return [a.a_ptr @ ((fields(a.packed_ptr, 2, 1) - 8) * a.scale_ptr.repeat(GROUP, 1)).T]

    arguments = {
        "a_ptr": normal((m, k), "bf16"),
        "packed_ptr": integers((n, k // 2), "i8", -128, 127),
        "scale_ptr": uniform((n, k // GROUP), "bf16", 0.01, 0.03),
        "c_ptr": output((m, n), "bf16"),
        "GROUP": GROUP,
    }
    return product(arguments, m, n, k, reference)


def block_scales(m: int, n: int, k: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        left = a.a_ptr * a.a_scale_ptr.repeat(GROUP, 1)
        return [left @ (a.b_ptr * a.b_scale_ptr.repeat(GROUP, 0).repeat(GROUP, 1)).T]

    arguments = {
        "a_ptr": normal((m, k), "fp8e4nv"),
        "b_ptr": normal((n, k), "fp8e4nv"),
        "a_scale_ptr": uniform((m, k // GROUP), "fp32", 0.5, 2),
        "b_scale_ptr": uniform((n // GROUP, k // GROUP), "fp32", 0.5, 2),
        "c_ptr": output((m, n), "bf16"),
        "side": GROUP,
        "groups": k // GROUP,
    }
    return replace(product(arguments, m, n, k, reference), tolerance=COARSE_ARITHMETIC["fp8e4nv"])


def case(name: str, problem: Any, full: tuple, small: tuple, configs: list[Config]) -> Case:
    return Case(name, f"serving.{problem.__name__}", "serving", problem, full, small, configs)


DECODING = blocks((16, 64, 128, 4, 3), (16, 32, 64, 4, 3), (16, 128, 128, 8, 4))
PREFILLING = blocks((64, 64, 64, 4, 3), (128, 128, 64, 8, 3))
SCALED = blocks((64, 128, 128, 4, 3), (128, 128, 128, 8, 4))

CASES = [
    case("zero_points_decode", zero_points, (8, 14336, 4096), (8, 128, 256), DECODING),
    case("zero_points_prefill", zero_points, (2048, 4096, 4096), (80, 128, 256), PREFILLING),
    case("nibbles_decode", nibbles, (8, 14336, 4096), (8, 128, 256), DECODING),
    case("nibbles_prefill", nibbles, (2048, 4096, 4096), (80, 128, 256), PREFILLING),
    case("block_scales", block_scales, (4096, 7168, 4096), (80, 256, 384), SCALED),
    Case(
        "few_tiles", "matmul.matmul", "serving", matmul,
        (128, 4096, 14336, "bf16", "nt"), (128, 128, 320, "bf16", "nt"),
        blocks((64, 64, 64, 4, 3), (64, 64, 64, 4, 12)),
    ),
    Case(
        "narrow_grid", "matmul.matmul", "serving", matmul,
        (16, 4096, 14336, "bf16", "nt"), (16, 128, 320, "bf16", "nt"),
        blocks((16, 128, 64, 4, 4), (64, 128, 128, 4, 3)),
    ),
    Case(
        "few_sequences", "attention.paged_decode", "serving", paged_decode,
        (8, 8, 8192, False), (1, 2, 256), [{"BLOCK_N": 64}, {"BLOCK_N": 64, "num_stages": 7}],
    ),
]  # fmt: skip
