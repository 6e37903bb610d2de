"""Launches of Triton's own PTX, each with the result that it must give."""

import math
from dataclasses import dataclass
from unittest import mock

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource

from tests.executor import for_gluon, for_triton

#: Every type holds them, and their sums are exact. Their order is that of fp4's codes.
MAGNITUDES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
NUMPY_TYPES = {"fp16": "f2", "fp32": "f4", "fp64": "f8", "i8": "i1", "i32": "i4", "u8": "u1"}
SCALED_TYPES = {"e4m3": "fp8e4nv", "e5m2": "fp8e5", "e2m1": "u8"}


@dataclass
class Tensor:
    kind: str
    array: np.ndarray


def tensor(kind, values):
    """The numbers must be exact in the type."""
    if kind == "bf16":
        array = (values.astype("f4").view("u4") >> 16).astype("u2")
    elif kind == "fp8e5":
        array = (values.astype("f2").view("u2") >> 8).astype("u1")
    elif kind == "fp8e4nv":
        halves = (values / 256).astype("f2").view("u2")
        array = (halves >> 8 & 0x80 | halves >> 7 & 0x7F).astype("u1")
    else:
        array = values.astype(NUMPY_TYPES[kind])
    return Tensor(kind, np.ascontiguousarray(array))


def numbers(*shape, most=6):
    generator = np.random.default_rng(shape + (most,))
    return generator.choice(MAGNITUDES[MAGNITUDES <= most], shape) * generator.choice(
        [-1, 1], shape
    )


@dataclass
class Launch:
    """The last tensor among the arguments is the result."""

    kernel: object
    arguments: list
    keywords: dict
    expected: np.ndarray
    grid: tuple = (1,)
    tolerance: float = 0

    def compile(self, capability, **more):
        names = self.kernel.arg_names
        kinds = ["*" + it.kind if isinstance(it, Tensor) else "i32" for it in self.arguments]
        constants = {name: value for name, value in self.keywords.items() if name in names}
        options = {name: value for name, value in self.keywords.items() if name not in names}
        signature = dict(zip(names, kinds + ["constexpr"] * len(constants), strict=True))
        hints = {(position,): [["tt.divisibility", 16]] for position in range(len(kinds))}
        make_source = GluonASTSource if self.kernel.is_gluon() else ASTSource
        source = make_source(self.kernel, signature, constants, hints)
        options |= {"enable_fp_fusion": True, **more}
        with mock.patch.object(CUDABackend, "make_cubin", return_value=b""):
            return triton.compile(source, GPUTarget("cuda", capability, 32), options)

    def run(self, gpu, compiled):
        facts = compiled.metadata
        grid = (self.grid[0] * facts.num_ctas, *self.grid[1:])
        values = [it.array.copy() if isinstance(it, Tensor) else it for it in self.arguments]
        scratch = np.zeros(max(facts.global_scratch_size * math.prod(grid), 1), np.uint8)
        shape = {"grid": grid, "threads": 32 * facts.num_warps, "shared": facts.shared}
        gpu.run(compiled.asm["ptx"], *values, scratch, 0, **shape)
        return [value for value in values if isinstance(value, np.ndarray)][-1]

    def check(self, result):
        np.testing.assert_allclose(result, self.expected, rtol=0, atol=self.tolerance)


def result_for(expected, kind="fp32"):
    return tensor(kind, np.full(expected.shape, 99))


def product(kind, m=128, n=128, bk=64, major="kn", sums="fp32", **options):
    """`major` names the contiguous axis of each operand."""
    k = 4 * bk
    factor, most = (2 if kind == "i8" else 1), (1 if sums == "fp16" else 6)
    a, b = numbers(m, k, most=most) * factor, numbers(k, n, most=most) * factor
    stored = (
        tensor(kind, a if major[0] == "k" else a.T),
        tensor(kind, b if major[1] == "n" else b.T),
    )
    sizes = {"M": m, "N": n, "BK": bk, "A_BY_ROWS": major[0] == "k", "B_BY_ROWS": major[1] == "n"}
    return Launch(for_triton.product, [*stored, result_for(a @ b, sums), k], sizes | options, a @ b)


def described_product(kind="fp16", bm=128, bn=128, bk=64, split=False, **options):
    m, n, k = bm + 16, bn - 16, 5 * bk - 16
    a, b = numbers(m, k), numbers(k, n)
    arguments = [tensor(kind, a), tensor(kind, b), result_for(a @ b), m, n, k]
    sizes = {"BM": bm, "BN": bn, "BK": bk, "SPLIT": split}
    return Launch(for_triton.described_product, arguments, sizes | options, a @ b, (2, 1))


def scaled_operand(kind, lines, k, group, is_tiled, seed):
    """Its elements, its scales, and the values that they stand for."""
    generator = np.random.default_rng(seed)
    codes = generator.integers(16, size=(lines, k))
    values = np.concatenate([MAGNITUDES, -MAGNITUDES])[codes]
    packed = codes[:, ::2] | codes[:, 1::2] << 4 if kind == "e2m1" else values
    exponents = generator.integers(-1, 2, (lines, k // group))
    scales = exponents + 127 if group == 32 else 1.5 * 2.0**exponents
    values = values * np.repeat(2.0**exponents if group == 32 else scales, group, axis=1)
    if is_tiled:
        scales = scales.reshape(lines // 128, 4, 32, -1, 4).transpose(0, 3, 2, 1, 4)
    stored = tensor(SCALED_TYPES[kind], packed), tensor("u8" if group == 32 else "fp8e4nv", scales)
    return stored, values


def scaled_product(a_kind, b_kind, group=32, m=128, n=128, bk=128, tiled=False, **options):
    k = 3 * bk
    stored_a, a = scaled_operand(a_kind, m, k, group, tiled, 1)
    stored_b, b = scaled_operand(b_kind, n, k, group, tiled, 2)
    sizes = {"M": m, "N": n, "K": k, "BK": bk, "A": a_kind, "B": b_kind, "GROUP": group}
    arguments = [*stored_a, *stored_b, result_for(a @ b.T)]
    return Launch(for_triton.scaled_product, arguments, sizes | {"TILED": tiled} | options, a @ b.T)


def attention(m=128, d=64, split=False, **options):
    length = 256
    q, k, v = numbers(m, d, most=3), numbers(length, d, most=2), numbers(length, d)
    shares = np.exp2(q @ k.T / 16)
    expected = shares @ v / shares.sum(1, keepdims=True)
    arguments = [*(tensor("fp16", each) for each in (q, k, v)), result_for(expected), length]
    sizes = {"M": m, "D": d, "SPLIT": split}
    # Each share is rounded to f16, and the values reach 6.
    return Launch(for_triton.attention, arguments, sizes | options, expected, tolerance=6 * 2**-11)


def column_sums(**options):
    x = numbers(64, 128)
    expected = x + x.sum(0) + x.max(1, keepdims=True)
    arguments = [tensor("fp32", x), result_for(x)]
    return Launch(for_triton.column_sums, arguments, {"M": 64, "N": 128} | options, expected)


def added_boxes():
    x, expected = numbers(48, 32), np.full((48, 32), 99.0)
    expected[8:24, 16:] += np.pad(x, ((4, 12), (0, 0))).reshape(4, 16, 32).sum(0)[:, :16]
    arguments = [tensor("fp32", x), result_for(x), 48, 32]
    return Launch(for_triton.added_boxes, arguments, {}, expected, (4,))


def moved_rows():
    x, sources, targets = numbers(32, 32), np.arange(32) * 7 % 31, np.arange(32) * 5 % 32
    expected = np.empty_like(x)
    expected[targets] = x[sources]
    arguments = [tensor("fp32", x), tensor("i32", sources), tensor("i32", targets), result_for(x)]
    return Launch(for_triton.moved_rows, [*arguments, 32, 32], {}, expected)


def paired_product(m, blocks=2):
    a, b = numbers(m, 64), numbers(64, 64 * blocks)
    more = blocks // 2 - 1
    keywords = {"M": m, "N": 64 * blocks, "K": 64, "BLOCK": (m // 2, 128), "num_ctas": blocks}
    keywords["A_CGA"] = ((1, 0),) + ((0, 0),) * more
    keywords["B_CGA"] = ((0, 1),) + ((0, 2),) * more
    keywords["C_CGA"] = ((1, 0),) + ((0, 1),) * more
    arguments = [tensor("fp16", a), tensor("fp16", b), result_for(a @ b)]
    return Launch(for_gluon.paired_product, arguments, keywords, a @ b)


def paired_scaled_product(n):
    stored_a, a = scaled_operand("e4m3", 256, 128, 32, False, 1)
    stored_b, b = scaled_operand("e4m3", n, 128, 32, False, 2)
    arguments = [*stored_a, *stored_b, result_for(a @ b.T)]
    return Launch(for_gluon.paired_scaled_product, arguments, {"N": n, "num_ctas": 2}, a @ b.T)


def copy(kernel, shape, kind="fp32", **keywords):
    x = np.random.default_rng(0).integers(-99, 99, shape)
    return Launch(getattr(for_gluon, kernel), [tensor(kind, x), result_for(x, kind)], keywords, x)


def row_maxima():
    launch = copy("row_maxima", (128, 64))
    launch.expected = launch.expected + abs(launch.expected).max(1, keepdims=True)
    return launch


def through_tensor_memory(shape, m=128, kind="fp32"):
    stride = 2 if kind == "fp16" else 1
    return copy("through_tensor_memory", (m, 64), kind, M=m, STRIDE=stride, SHAPE=shape)
