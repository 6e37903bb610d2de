"""How a benchmark is described: its arrays, its launch and its right answer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np

Config = dict[str, int]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class ElementType:
    numpy: Any
    #: What an element may differ by, relative to its own size plus that of a typical one: a few
    #: roundings to this type, or for f32 the error of a long sum.
    tolerance: float


# Keyed by Triton's names. PyTorch calls each of them what NumPy does.
TYPES = {
    "fp64": ElementType(np.float64, 1e-12),
    "fp32": ElementType(np.float32, 5e-5),
    "fp16": ElementType(np.float16, 4e-3),
    "bf16": ElementType(ml_dtypes.bfloat16, 3e-2),
    "fp8e4nv": ElementType(ml_dtypes.float8_e4m3fn, 0.125),
    "i8": ElementType(np.int8, 0.0),
    "u8": ElementType(np.uint8, 0.0),
    "i32": ElementType(np.int32, 0.0),
    "i64": ElementType(np.int64, 0.0),
}


@dataclass(frozen=True)
class Array:
    """A contiguous argument. `fill` is normal, uniform, integers, given or poison."""

    shape: Shape
    type: str
    fill: str
    low: float = 0.0
    high: float = 1.0
    values: Any = None
    written: bool = False

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(TYPES[self.type].numpy)

    @property
    def traffic(self) -> int:
        """The bytes that a kernel must move."""
        updated = self.written and self.fill != "poison"
        return math.prod(self.shape) * self.dtype.itemsize * (2 if updated else 1)

    @property
    def poison(self) -> float:
        return -1 if self.type.startswith("i") else math.nan

    def on_host(self, random: np.random.Generator) -> np.ndarray:
        if self.fill == "normal":
            values = random.standard_normal(self.shape, dtype=np.float32) * self.high
        elif self.fill == "uniform":
            values = random.uniform(self.low, self.high, self.shape)
        elif self.fill == "integers":
            values = random.integers(int(self.low), int(self.high), self.shape)
        else:
            values = self.values if self.fill == "given" else np.full(self.shape, self.poison)
        return values.astype(self.dtype)


def normal(shape: Shape, type: str, deviation: float = 1.0, written: bool = False) -> Array:
    return Array(shape, type, "normal", high=deviation, written=written)


def uniform(shape: Shape, type: str, low: float, high: float, written: bool = False) -> Array:
    return Array(shape, type, "uniform", low, high, written=written)


def integers(shape: Shape, type: str, low: int, high: int) -> Array:
    return Array(shape, type, "integers", low, high)


def given(values: np.ndarray, type: str) -> Array:
    return Array(values.shape, type, "given", values=values)


def output(shape: Shape, type: str) -> Array:
    return Array(shape, type, "poison", written=True)


@dataclass(frozen=True)
class Problem:
    """One size of one benchmark."""

    #: By the kernel's names for them; a configuration supplies the rest.
    arguments: dict[str, Any]
    grid: Callable[[Config], Shape]
    #: From the arguments, with floats widened to f64, to each written array in order.
    reference: Callable[[SimpleNamespace], Sequence[np.ndarray]]
    #: From PyTorch tensors to the first written array, by cuBLAS or cuDNN.
    library: Callable[[SimpleNamespace], Any] | None = None
    flops: float = 0.0
    #: Replaces the tolerance of the outputs' types, where the arithmetic is coarser than they are.
    tolerance: float | None = None

    @property
    def arrays(self) -> dict[str, Array]:
        return {name: value for name, value in self.arguments.items() if isinstance(value, Array)}

    @property
    def outputs(self) -> list[str]:
        return [name for name, array in self.arrays.items() if array.written]

    def tolerance_of(self, name: str) -> float:
        return self.tolerance or TYPES[self.arrays[name].type].tolerance

    def on_host(self, seed: int = 0) -> dict[str, Any]:
        random = np.random.default_rng(seed)
        return self.arguments | {name: array.on_host(random) for name, array in self.arrays.items()}

    def expected(self, arguments: dict[str, Any]) -> dict[str, np.ndarray]:
        widened = {
            name: arguments[name].astype(np.int64 if array.type[0] in "iu" else np.float64)
            for name, array in self.arrays.items()
        }
        results = self.reference(SimpleNamespace(**(arguments | widened)))
        return dict(zip(self.outputs, results, strict=True))


@dataclass(frozen=True)
class Case:
    name: str
    #: "file.function" in benchmarks/kernels.
    kernel: str
    #: "memory", "matmul", "attention", "generated", "serving", "sizes" or "awkward".
    family: str
    problem: Callable[..., Problem]
    #: Arguments for `problem`: the size that is timed, and one that a simulator can afford.
    full: tuple[Any, ...]
    small: tuple[Any, ...]
    #: The first is the ordinary one; the rest are tried when tuning.
    configs: Sequence[Config] = field(default_factory=lambda: [{}])
    #: What Triton runs instead, where it would refuse the kernel or its configurations.
    for_triton: tuple[str, Sequence[Config]] | None = None

    def under(self, compiler: str) -> "Case":
        if compiler != "triton" or self.for_triton is None:
            return self
        return replace(self, kernel=self.for_triton[0], configs=self.for_triton[1])


def worst_error(actual: Any, expected: Any) -> float:
    """The largest error of any element, as `ElementType.tolerance` measures it; NaN counts.

    Takes float arrays of NumPy or of PyTorch.
    """
    typical = float((expected * expected).mean()) ** 0.5
    worst = float((abs(actual - expected) / (abs(expected) + typical + 1e-30)).max())
    return math.inf if math.isnan(worst) else worst


def cdiv(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def next_power_of_2(number: int) -> int:
    return 1 << (number - 1).bit_length()
