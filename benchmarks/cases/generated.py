import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.problem import (
    Case,
    Config,
    Problem,
    Shape,
    cdiv,
    given,
    next_power_of_2,
    normal,
    output,
    uniform,
)


def over(n: int) -> Callable[[Config], Shape]:
    return lambda config: (cdiv(n, config["XBLOCK"]),)


def gelu(n: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        return [0.5 * a.x_ptr * (1 + np.vectorize(math.erf)(a.x_ptr / math.sqrt(2)))]

    arguments = {"x_ptr": normal((n,), "bf16"), "out_ptr": output((n,), "bf16")}
    return Problem(arguments, over(n), reference)


def windows(images: int, side: int, window: int, channels: int) -> Problem:
    across, n = side // window, images * side * side * channels

    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        rolled = np.roll(a.x_ptr, -(window // 2), axis=(1, 2))
        parts = rolled.reshape(images, across, window, across, window, channels)
        return [parts.swapaxes(2, 3).reshape(n)]

    arguments = {
        "x_ptr": normal((images, side, side, channels), "bf16"),
        "out_ptr": output((n,), "bf16"),
        "n": n,
        "SIDE": side,
        "WINDOW": window,
        "C": channels,
    }
    return Problem(arguments, over(n), reference)


def pad(planes: int, side: int) -> Problem:
    n = planes * (side + 2) ** 2
    arguments = {
        "x_ptr": normal((planes, side, side), "bf16"),
        "out_ptr": output((planes, side + 2, side + 2), "bf16"),
        "n": n,
        "SIDE": side,
    }
    return Problem(arguments, over(n), lambda a: [np.pad(a.x_ptr, ((0, 0), (1, 1), (1, 1)))])


def shuffle(planes: int, side: int, scale: int) -> Problem:
    n = planes * (side * scale) ** 2
    arguments = {
        "x_ptr": normal((planes, scale, scale, side, side), "bf16"),
        "out_ptr": output((planes, side, scale, side, scale), "bf16"),
        "n": n,
        "SIDE": side,
        "SCALE": scale,
    }
    return Problem(arguments, over(n), lambda a: [a.x_ptr.transpose(0, 3, 1, 4, 2)])


def rotate(length: int, heads: int, dim: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        angle = np.arange(length)[:, None, None] * np.tile(a.frequency_ptr, 2)
        first, second = np.split(a.x_ptr, 2, axis=-1)
        return [a.x_ptr * np.cos(angle) + np.concatenate([-second, first], -1) * np.sin(angle)]

    arguments = {
        "x_ptr": normal((length, heads, dim), "bf16"),
        "frequency_ptr": given(10_000.0 ** -(np.arange(0, dim, 2) / dim), "fp32"),
        "out_ptr": output((length, heads, dim), "bf16"),
        "HEADS": heads,
        "DIM": dim,
    }
    return Problem(arguments, over(length * heads * dim), reference)


def short_norm(images: int, plane: int, width: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        centred = a.x_ptr - a.x_ptr.mean(axis=2, keepdims=True)
        scale = a.weight_ptr / np.sqrt(a.x_ptr.var(axis=2, keepdims=True) + 1e-5)
        return [(centred * scale).swapaxes(1, 2)]

    arguments = {
        "x_ptr": normal((images, plane, width), "bf16"),
        "weight_ptr": normal((width,), "bf16"),
        "out_ptr": output((images, width, plane), "bf16"),
        "n": images * plane,
        "WIDTH": width,
        "PLANE": plane,
        "RBLOCK": next_power_of_2(width),
    }
    return Problem(arguments, over(images * plane), reference)


def strided_sum(parts: int, rows: int, width: int) -> Problem:
    arguments = {
        "x_ptr": normal((parts, rows, width), "bf16"),
        "out_ptr": output((parts, width), "fp32"),
        "n": parts * width,
        "WIDTH": width,
        "ROWS": rows,
    }
    return Problem(arguments, over(parts * width), lambda a: [a.x_ptr.sum(axis=1)])


def log_softmax_backward(rows: int, width: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        return [a.dout_ptr - np.exp(a.y_ptr) * a.dout_ptr.sum(axis=1, keepdims=True)]

    arguments = {
        "dout_ptr": normal((rows, width), "bf16"),
        "y_ptr": uniform((rows, width), "bf16", -12, -4),
        "out_ptr": output((rows, width), "bf16"),
        "WIDTH": width,
    }
    return Problem(arguments, over(rows), reference)


def norm_backward(parts: int, rows: int, width: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        scaled = a.grad_ptr * a.weight_ptr
        slope = (scaled * a.normal_ptr).mean(axis=2, keepdims=True)
        grad = scaled - scaled.mean(axis=2, keepdims=True) - a.normal_ptr * slope
        return [grad, (a.grad_ptr * a.normal_ptr).sum(axis=1)]

    arguments = {
        "grad_ptr": normal((parts, rows, width), "bf16", written=True),
        "normal_ptr": normal((parts, rows, width), "bf16"),
        "weight_ptr": normal((width,), "bf16"),
        "dweight_ptr": output((parts, width), "fp32"),
        "WIDTH": width,
        "ROWS": rows,
        "RBLOCK": next_power_of_2(width),
    }
    return Problem(arguments, lambda _: (parts,), reference)


def index_add(count: int, bins: int, is_sorted: bool) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        return [a.out_ptr + np.bincount(a.index_ptr, a.x_ptr, bins)]

    indices = np.random.default_rng(0).integers(0, bins, count)
    arguments = {
        "index_ptr": given(np.sort(indices) if is_sorted else indices, "i32"),
        "x_ptr": uniform((count,), "fp32", 0.5, 1),
        "out_ptr": normal((bins,), "fp32", written=True),
    }
    return Problem(arguments, lambda config: (count // config["XBLOCK"],), reference)


def case(name: str, problem: Any, full: tuple, small: tuple, configs: list[Config]) -> Case:
    return Case(name, f"generated.{problem.__name__}", "generated", problem, full, small, configs)


# Inductor's usual choices.
FLAT: list[Config] = [{"XBLOCK": 1024}, {"XBLOCK": 512, "num_warps": 8}]
SHORT_ROWS: list[Config] = [{"XBLOCK": 32, "num_warps": 8}, {"XBLOCK": 128, "num_warps": 8}]
COLUMNS: list[Config] = [
    {"XBLOCK": 64, "RBLOCK": 8},
    {"XBLOCK": 64, "RBLOCK": 64, "num_warps": 16},
]
LONG_ROWS: list[Config] = [
    {"XBLOCK": 1, "RBLOCK": 2048, "num_warps": 16},
    {"XBLOCK": 1, "RBLOCK": 1024, "num_warps": 8},
]
FEW_ROWS: list[Config] = [{"XBLOCK": 1}, {"XBLOCK": 2, "num_warps": 8}]

CASES = [
    case("gelu_erf", gelu, (1 << 25,), (2048,), FLAT),
    case("windows", windows, (64, 56, 7, 96), (2, 14, 7, 8), FLAT),
    case("pad", pad, (6144, 56), (8, 14), FLAT),
    case("pixel_shuffle", shuffle, (192, 112, 3), (4, 8, 3), FLAT),
    case("rotary_with_angles", rotate, (4096, 32, 128), (6, 4, 128), FLAT),
    case("short_norm", short_norm, (128, 3136, 40), (3, 48, 40), SHORT_ROWS),
    case("strided_sum", strided_sum, (256, 128, 768), (2, 24, 96), COLUMNS),
    case("log_softmax_backward", log_softmax_backward, (1024, 50257), (3, 2257), LONG_ROWS),
    case("norm_backward_in_place", norm_backward, (1024, 32, 768), (2, 4, 768), FEW_ROWS),
    case("few_bins", index_add, (1 << 22, 4096, True), (2048, 8, True), FLAT),
    case("many_bins", index_add, (1 << 22, 1 << 20, False), (2048, 512, False), FLAT),
]
