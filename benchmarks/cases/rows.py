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


def softmax_of(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def row_mean(x: np.ndarray) -> np.ndarray:
    return x.mean(axis=1, keepdims=True)


def by_row(rows: int, width: int, arguments: dict[str, Any], reference: Any) -> Problem:
    sizes = {"width": width, "BLOCK": next_power_of_2(width)}
    return Problem(sizes | arguments, lambda _: (rows,), reference)


def softmax(rows: int, width: int, type: str) -> Problem:
    shape = (rows, width)
    arguments = {"x_ptr": normal(shape, type), "out_ptr": output(shape, type), "stride": width}
    return by_row(rows, width, arguments, lambda a: [softmax_of(a.x_ptr)])


def softmax_backward(rows: int, width: int) -> Problem:
    arguments = {
        "y_ptr": uniform((rows, width), "bf16", 0, 2 / width),
        "dy_ptr": normal((rows, width), "bf16"),
        "dx_ptr": output((rows, width), "bf16"),
        "stride": width,
    }

    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        return [a.y_ptr * (a.dy_ptr - (a.y_ptr * a.dy_ptr).sum(axis=1, keepdims=True))]

    return by_row(rows, width, arguments, reference)


def layer_norm(rows: int, width: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        mean = row_mean(a.X)
        rstd = 1 / np.sqrt(row_mean((a.X - mean) ** 2) + a.eps)
        return [(a.X - mean) * rstd * a.W + a.B, mean[:, 0], rstd[:, 0]]

    arguments = {
        "X": uniform((rows, width), "fp16", -1, 3),
        "W": normal((width,), "fp16"),
        "B": normal((width,), "fp16"),
        "Y": output((rows, width), "fp16"),
        "Mean": output((rows,), "fp32"),
        "Rstd": output((rows,), "fp32"),
        "stride": width,
        "eps": 1e-5,
    }
    return by_row(rows, width, arguments, reference)


def layer_norm_backward(rows: int, width: int, rows_per_program: int) -> Problem:
    programs = cdiv(rows, rows_per_program)

    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        normalised = (a.X - a.Mean[:, None]) * a.Rstd[:, None]
        weighted = a.W * a.DY
        centred = weighted - normalised * row_mean(normalised * weighted) - row_mean(weighted)
        starts = np.arange(0, rows, rows_per_program)
        partial_sums = [np.add.reduceat(terms, starts) for terms in (a.DY * normalised, a.DY)]
        return [centred * a.Rstd[:, None], *partial_sums]

    arguments = {
        "DY": normal((rows, width), "fp16"),
        "X": normal((rows, width), "fp16"),
        "W": normal((width,), "fp16"),
        "Mean": normal((rows,), "fp32", 0.1),
        "Rstd": uniform((rows,), "fp32", 0.8, 1.2),
        "DX": output((rows, width), "fp16"),
        "DW": output((programs, width), "fp32"),
        "DB": output((programs, width), "fp32"),
        "rows": rows,
        "rows_per_program": rows_per_program,
    }
    return by_row(programs, width, arguments, reference)


def rms_norm(rows: int, width: int, rows_per_program: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        return [a.x_ptr / np.sqrt(row_mean(a.x_ptr**2) + a.eps) * a.weight_ptr]

    arguments = {
        "x_ptr": normal((rows, width), "bf16"),
        "weight_ptr": normal((width,), "bf16"),
        "out_ptr": output((rows, width), "bf16"),
        "rows": rows,
        "eps": 1e-6,
        "ROWS": rows_per_program,
    }
    return by_row(cdiv(rows, rows_per_program), width, arguments, reference)


def rms_norm_backward(rows: int, width: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        rstd, weighted = a.rstd_ptr[:, None], a.dy_ptr * a.weight_ptr
        return [rstd * (weighted - a.x_ptr * rstd**2 * row_mean(weighted * a.x_ptr))]

    arguments = {
        "dy_ptr": normal((rows, width), "bf16"),
        "x_ptr": normal((rows, width), "bf16"),
        "weight_ptr": normal((width,), "bf16"),
        "rstd_ptr": uniform((rows,), "fp32", 0.8, 1.2),
        "dx_ptr": output((rows, width), "bf16"),
    }
    return by_row(rows, width, arguments, reference)


def cross_entropy(rows: int, vocabulary: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        probability = softmax_of(a.logits_ptr)
        chosen = np.arange(vocabulary) == a.labels_ptr[:, None]
        return [-np.log(probability[chosen]), probability - chosen]

    arguments = {
        "logits_ptr": normal((rows, vocabulary), "bf16", 3),
        "labels_ptr": integers((rows,), "i64", 0, vocabulary),
        "loss_ptr": output((rows,), "fp32"),
        "grad_ptr": output((rows, vocabulary), "bf16"),
        "vocabulary": vocabulary,
    }
    return Problem(arguments, lambda _: (rows,), reference)


def column_sum(m: int, n: int) -> Problem:
    return Problem(
        {"x_ptr": normal((m, n), "fp32"), "out_ptr": output((n,), "fp32"), "M": m, "N": n},
        lambda config: (cdiv(n, config["BLOCK_N"]),),
        lambda a: [a.x_ptr.sum(axis=0)],
    )


def argmax(rows: int, width: int) -> Problem:
    arguments = {"x_ptr": normal((rows, width), "fp16"), "out_ptr": output((rows,), "i32")}
    return by_row(rows, width, arguments, lambda a: [a.x_ptr.argmax(axis=1)])


def cumsum(rows: int, width: int) -> Problem:
    arguments = {"x_ptr": normal((rows, width), "fp32"), "out_ptr": output((rows, width), "fp32")}
    return by_row(rows, width, arguments, lambda a: [a.x_ptr.cumsum(axis=1)])


def recurrence(rows: int, length: int) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        states = a.x_ptr.copy()
        for step in range(1, length):
            states[:, step] += a.gate_ptr[:, step] * states[:, step - 1]
        return [states]

    arguments = {
        "gate_ptr": uniform((rows, length), "fp32", 0.9, 1),
        "x_ptr": normal((rows, length), "fp32"),
        "out_ptr": output((rows, length), "fp32"),
        "LENGTH": length,
    }
    return Problem(arguments, lambda _: (rows,), reference)


def case(name: str, problem: Any, full: tuple, small: tuple, configs: list[Config]) -> Case:
    return Case(name, f"rows.{problem.__name__}", "memory", problem, full, small, configs)


def warps(*counts: int) -> list[Config]:
    return [{"num_warps": count} for count in counts]


VOCABULARY: list[Config] = [{"BLOCK": 8192, "num_warps": 16}, {"BLOCK": 32768, "num_warps": 32}]
COLUMNS: list[Config] = [{"BLOCK_M": 64, "BLOCK_N": 64}, {"BLOCK_M": 128, "BLOCK_N": 32}]

CASES = [
    case("softmax_f32", softmax, (8192, 4096, "fp32"), (3, 4096, "fp32"), warps(8, 16)),
    case("softmax_f16_odd", softmax, (32768, 1531, "fp16"), (5, 1531, "fp16"), warps(4, 2)),
    case("softmax_backward", softmax_backward, (8192, 4096), (3, 4096), warps(8, 4)),
    case("softmax_backward_odd", softmax_backward, (32768, 781), (5, 781), warps(4, 2)),
    case("layer_norm", layer_norm, (8192, 4096), (3, 4096), warps(8, 4)),
    case("layer_norm_odd", layer_norm, (16384, 3001), (3, 3001), warps(8, 4)),
    case(
        "layer_norm_backward", layer_norm_backward, (8192, 4096, 16), (20, 1024, 16), warps(8, 16)
    ),
    case(
        "layer_norm_backward_odd",
        layer_norm_backward,
        (16384, 1000, 16),
        (20, 1000, 16),
        warps(4, 8),
    ),
    case("rms_norm", rms_norm, (8192, 5120, 1), (3, 5120, 1), warps(8, 16)),
    case("rms_norm_heads", rms_norm, (1 << 18, 128, 16), (48, 128, 16), warps(4, 2)),
    case("rms_norm_backward", rms_norm_backward, (8192, 4096), (3, 4096), warps(8, 4)),
    case("cross_entropy", cross_entropy, (1024, 128256), (2, 17008), VOCABULARY),
    case("cross_entropy_odd", cross_entropy, (2048, 50257), (2, 17001), VOCABULARY),
    case("column_sum", column_sum, (2048, 16384), (144, 80), COLUMNS),
    case("argmax", argmax, (8192, 8192), (3, 8192), warps(8, 4)),
    case("cumsum", cumsum, (8192, 4096), (3, 4096), warps(8, 4)),
    case("recurrence", recurrence, (8192, 2048), (3, 2048), warps(4, 8)),
]
