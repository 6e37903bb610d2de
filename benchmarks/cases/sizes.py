"""Despina runs tiles of their true sizes, or indexes. Triton pads and masks, in one piece."""

from types import SimpleNamespace

import numpy as np

from benchmarks.cases import attention, matmul
from benchmarks.cases.rows import row_mean
from benchmarks.problem import Case, Config, Problem, normal, output


def norm(rows: int, width: int, centred: bool) -> Problem:
    def reference(a: SimpleNamespace) -> list[np.ndarray]:
        x = a.X - row_mean(a.X) if centred else a.X
        return [x / np.sqrt(row_mean(x * x) + a.eps) * a.W + (a.B if centred else 0)]

    arguments = {
        "X": normal((rows, width), "bf16"),
        "W": normal((width,), "bf16"),
        "B": normal((width,), "bf16"),
        "Y": output((rows, width), "bf16"),
        "eps": 1e-5,
        "WIDTH": width,
        "CENTRED": centred,
    }
    return Problem(arguments, lambda _: (rows,), reference)


def triangular_inverse(matrices: int, n: int) -> Problem:
    shape = (matrices, n, n)
    return Problem(
        {"A": normal(shape, "fp32", 0.1), "Out": output(shape, "fp32"), "N": n},
        lambda _: (matrices,),
        lambda a: [np.linalg.inv(np.eye(n) + np.tril(a.A, -1))],
    )


def warps(*counts: int) -> list[Config]:
    return [{"num_warps": count} for count in counts]


def heads(dim: int, configs: list[Config], padded: list[Config]) -> Case:
    sizes = (64, 4096, dim, False), (1, 256, dim, False)
    peer = ("sizes.padded_attention", padded)
    return Case(
        f"heads_of_{dim}", "attention.forward", "sizes", attention.forward, *sizes, configs, peer
    )


def product(tile: int, sizes: tuple[int, int, int], order: str) -> Case:
    """128 such tiles cover the result, and fill a GPU of 132 multiprocessors once."""
    configs = matmul.blocks((128, tile, 64, 8, 4), (128, tile, 64, 8, 5), (128, tile, 64, 4, 4))
    both = (*sizes, "fp16", order), (144, 272, 336, "fp16", order)
    peer = ("matmul.matmul", POWERS_OF_TWO)
    return Case(f"tiles_of_{tile}", "matmul.matmul", "sizes", matmul.matmul, *both, configs, peer)


def rows(name: str, width: int, centred: bool) -> Case:
    sizes, configs = ((16384, width, centred), (3, width, centred)), warps(4, 8, 16, 2)
    peer = ("sizes.padded_norm", configs)
    return Case(f"{name}_of_{width}", "sizes.norm", "sizes", norm, *sizes, configs, peer)


def inverse(name: str, kernel: str) -> Case:
    sizes, configs = ((8192, 64), (2, 64)), warps(2, 1, 4)
    peer = ("sizes.masked_triangular_inverse", [*configs, *warps(8)])
    return Case(name, f"sizes.{kernel}", "sizes", triangular_inverse, *sizes, configs, peer)


MIDDLING = attention.blocks(
    (128, 128, 8, 3),
    (128, 64, 8, 3),
    (128, 64, 4, 3),
    (64, 64, 4, 3),
    (64, 128, 4, 2),
    (256, 64, 8, 3),
)
LARGE = attention.blocks((128, 64, 8, 3), (128, 64, 8, 2), (128, 128, 8, 2), (64, 64, 4, 2))
LARGE_PADDED = attention.blocks((128, 64, 8, 2), (128, 32, 8, 3), (64, 64, 4, 2), (64, 32, 4, 3))
POWERS_OF_TWO = matmul.blocks(
    (128, 256, 64, 8, 4), (256, 128, 64, 8, 4), (128, 128, 64, 4, 4), (128, 128, 64, 4, 3),
    (128, 128, 64, 8, 3), (128, 64, 64, 4, 4), (64, 128, 64, 4, 4),
)  # fmt: skip

CASES = [
    heads(80, MIDDLING, MIDDLING[:5]),
    heads(96, MIDDLING, MIDDLING[:5]),
    heads(192, LARGE, LARGE_PADDED),
    product(192, (2048, 1536, 8192), "nn"),
    product(160, (2048, 1280, 8192), "nt"),
    rows("rms_norm", 5120, False),
    rows("rms_norm", 3072, False),
    rows("layer_norm", 5120, True),
    rows("layer_norm", 3072, True),
    inverse("triangular_inverse", "triangular_inverse"),
    inverse("triangular_inverse_masked", "masked_triangular_inverse"),
]
