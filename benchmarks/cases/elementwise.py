import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.problem import (
    Case,
    Config,
    Problem,
    cdiv,
    integers,
    next_power_of_2,
    normal,
    output,
    uniform,
)


def flat(arguments: dict[str, Any], reference: Any) -> Problem:
    return Problem(arguments, lambda config: (cdiv(arguments["n"], config["BLOCK"]),), reference)


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def add(n: int, type: str) -> Problem:
    arguments = {
        "x_ptr": normal((n,), type),
        "y_ptr": normal((n,), type),
        "out_ptr": output((n,), type),
        "n": n,
    }
    return flat(arguments, lambda a: [a.x_ptr + a.y_ptr])


def bias_gelu(rows: int, width: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        x = a.x_ptr + a.bias_ptr
        return [0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))]

    arguments = {
        "x_ptr": normal((rows, width), "fp16"),
        "bias_ptr": normal((width,), "fp16"),
        "out_ptr": output((rows, width), "fp16"),
        "n": rows * width,
        "width": width,
    }
    return flat(arguments, reference)


def swiglu(rows: int, width: int) -> Problem:
    arguments = {
        "gate_ptr": normal((rows, width), "bf16"),
        "up_ptr": normal((rows, width), "bf16"),
        "out_ptr": output((rows, width), "bf16"),
        "width": width,
        "BLOCK": next_power_of_2(width),
    }
    return Problem(
        arguments, lambda _: (rows,), lambda a: [a.gate_ptr * sigmoid(a.gate_ptr) * a.up_ptr]
    )


def swiglu_backward(n: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        s = sigmoid(a.gate_ptr)
        slope = s * (1 + a.gate_ptr * (1 - s))
        return [a.dout_ptr * a.up_ptr * slope, a.dout_ptr * a.gate_ptr * s]

    inputs = dict.fromkeys(["dout_ptr", "gate_ptr", "up_ptr"], normal((n,), "bf16"))
    outputs = dict.fromkeys(["dgate_ptr", "dup_ptr"], output((n,), "bf16"))
    return flat({**inputs, **outputs, "n": n}, reference)


def philox_uniform(seed: int, count: int) -> np.ndarray:
    low = np.uint64(0xFFFFFFFF)
    words = [np.arange(count, dtype=np.uint64)] + 3 * [np.zeros(count, dtype=np.uint64)]
    for turn in range(10):
        first_key = np.uint64(seed + turn * 0x9E3779B9) & low
        second_key = np.uint64((seed >> 32) + turn * 0xBB67AE85) & low
        first, second = words[0] * np.uint64(0xD2511F53), words[2] * np.uint64(0xCD9E8D57)
        words = [
            (second >> np.uint64(32)) ^ words[1] ^ first_key,
            second & low,
            (first >> np.uint64(32)) ^ words[3] ^ second_key,
            first & low,
        ]
    signed = words[0].astype(np.uint32).view(np.int32)
    return np.where(signed < 0, ~signed, signed).astype(np.float32) * np.float32(4.6566127342e-10)


def dropout(n: int) -> Problem:
    arguments = {
        "x_ptr": normal((n,), "fp32"),
        "out_ptr": output((n,), "fp32"),
        "n": n,
        "p": 0.25,
        "seed": 77,
    }
    return flat(arguments, lambda a: [(philox_uniform(a.seed, n) > a.p) * a.x_ptr / (1 - a.p)])


def adam(n: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        mean = a.beta1 * a.mean_ptr + (1 - a.beta1) * a.grad_ptr
        square = a.beta2 * a.square_ptr + (1 - a.beta2) * a.grad_ptr**2
        return [a.weight_ptr - a.rate * mean / (np.sqrt(square) + 1e-8), mean, square]

    arguments = {
        "weight_ptr": normal((n,), "fp32", written=True),
        "grad_ptr": normal((n,), "fp32"),
        "mean_ptr": normal((n,), "fp32", written=True),
        "square_ptr": uniform((n,), "fp32", 0.1, 2, written=True),
        "n": n,
        "rate": 0.125,
        "beta1": 0.9,
        "beta2": 0.99,
    }
    return flat(arguments, reference)


def rotary(batch: int, length: int, heads: int, dim: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        first, second = np.split(a.x_ptr, 2, axis=-1)
        cos, sin = a.cos_ptr[:, None], a.sin_ptr[:, None]
        return [np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)]

    arguments = {
        "x_ptr": normal((batch, length, heads, dim), "bf16"),
        "cos_ptr": uniform((length, dim // 2), "fp32", -1, 1),
        "sin_ptr": uniform((length, dim // 2), "fp32", -1, 1),
        "out_ptr": output((batch, length, heads, dim), "bf16"),
        "length": length,
        "HEADS": heads,
        "HEAD_DIM": dim,
    }
    return Problem(arguments, lambda _: (batch * length,), reference)


def transpose(m: int, n: int, type: str) -> Problem:
    return Problem(
        {"x_ptr": normal((m, n), type), "out_ptr": output((n, m), type), "M": m, "N": n},
        lambda config: (cdiv(m, config["BLOCK_M"]), cdiv(n, config["BLOCK_N"])),
        lambda a: [a.x_ptr.T],
    )


def embedding(n: int, width: int) -> Problem:
    arguments = {
        "table_ptr": normal((n, width), "bf16"),
        "ids_ptr": integers((n,), "i64", 0, n),
        "out_ptr": output((n, width), "bf16"),
        "n": n,
        "width": width,
    }
    return Problem(
        arguments,
        lambda config: (cdiv(n, config["BLOCK_N"]), cdiv(width, config["BLOCK_D"])),
        lambda a: [a.table_ptr[a.ids_ptr]],
    )


def quantise(groups: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        scale = np.abs(a.x_ptr).max(axis=1) / 448
        return [a.x_ptr / scale[:, None], scale]

    arguments = {
        "x_ptr": normal((groups, 128), "bf16"),
        "out_ptr": output((groups, 128), "fp8e4nv"),
        "scale_ptr": output((groups,), "fp32"),
        "groups": groups,
        "GROUP": 128,
    }
    return Problem(arguments, lambda config: (cdiv(groups, config["BLOCK"]),), reference)


def case(name: str, problem: Any, full: tuple, small: tuple, configs: list[Config]) -> Case:
    return Case(name, f"elementwise.{problem.__name__}", "memory", problem, full, small, configs)


FLAT: list[Config] = [{"BLOCK": 1024}, {"BLOCK": 4096, "num_warps": 8}]
SQUARES: list[Config] = [{"BLOCK_M": 64, "BLOCK_N": 64}, {"BLOCK_M": 32, "BLOCK_N": 32}]

CASES = [
    case("add_f32", add, (1 << 25, "fp32"), (3008, "fp32"), FLAT),
    case("add_bf16_odd", add, (50_000_001, "bf16"), (3001, "bf16"), FLAT),
    case("bias_gelu", bias_gelu, (8192, 6144), (7, 400), FLAT),
    case("swiglu", swiglu, (4096, 11008), (3, 2752), [{"num_warps": 16}, {"num_warps": 32}]),
    case("swiglu_backward", swiglu_backward, (1 << 25,), (3008,), FLAT),
    case("dropout", dropout, (1 << 25,), (3008,), FLAT),
    case("adam", adam, (1 << 24,), (3008,), FLAT),
    case("rotary", rotary, (4, 4096, 32, 128), (2, 3, 32, 128), [{}, {"num_warps": 8}]),
    case("transpose_f16", transpose, (8192, 8192, "fp16"), (80, 144, "fp16"), SQUARES),
    case("transpose_f32_odd", transpose, (5001, 6007, "fp32"), (70, 131, "fp32"), SQUARES),
    case("embedding", embedding, (16384, 4096), (48, 272), [{"BLOCK_N": 32, "BLOCK_D": 128}]),
    case("quantise_fp8", quantise, (1 << 19,), (48,), [{"BLOCK": 32}, {"BLOCK": 8}]),
]
