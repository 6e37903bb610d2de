"""What the generator knows of the values that it makes.

Every float holds a whole number, within a bound that keeps all arithmetic on it exact. So devices
must agree to the last bit, in whatever order they sum and whatever they fuse.
"""

import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

Shape = tuple[int, ...]

#: Inputs lie within this of zero.
INPUT_BOUND = 4


@dataclass(frozen=True)
class DType:
    name: str
    numpy: Any
    #: Whole numbers up to this size are exact in it.
    exact: int

    def __str__(self) -> str:
        return f"tl.{self.name}"

    @property
    def is_float(self) -> bool:
        return "float" in self.name

    @property
    def is_unsigned(self) -> bool:
        return self.name.startswith("uint")

    @property
    def bits(self) -> int:
        return 8 * np.dtype(self.numpy).itemsize


BOOL = DType("int1", np.bool_, 1)
I8 = DType("int8", np.int8, 2**7)
U8 = DType("uint8", np.uint8, 2**8)
I16 = DType("int16", np.int16, 2**15)
U16 = DType("uint16", np.uint16, 2**16)
I32 = DType("int32", np.int32, 2**31)
U32 = DType("uint32", np.uint32, 2**32)
I64 = DType("int64", np.int64, 2**63)
E4M3 = DType("float8e4nv", ml_dtypes.float8_e4m3fn, 16)
E5M2 = DType("float8e5", ml_dtypes.float8_e5m2, 8)
F16 = DType("float16", np.float16, 2**11)
BF16 = DType("bfloat16", ml_dtypes.bfloat16, 2**8)
F32 = DType("float32", np.float32, 2**24)
F64 = DType("float64", np.float64, 2**30)

#: Those that have arithmetic, the common ones more than once.
NUMBERS = (I32, I32, I32, F32, F32, F32, F16, F16, BF16, I64, I8, U8, I16, U16, U32, F64)


@dataclass(frozen=True)
class Value:
    #: A variable's name, or an expression in brackets.
    text: str
    dtype: DType
    shape: Shape
    #: No element is further from zero. An integer may wrap, and then has its type's bound.
    bound: int

    def __str__(self) -> str:
        return self.text

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(own in (1, wanted) for own, wanted in pairs)


def along(text: str, axis: int, rank: int) -> str:
    """Indexes a vector so that it lies along one axis of a tile."""
    if rank == 1:
        return text
    return f"{text}[{', '.join(':' if each == axis else 'None' for each in range(rank))}]"


def tamed(value: Value, bound: int) -> Value:
    """The value if it is within `bound`, and otherwise a remainder of it that is."""
    if value.bound <= bound:
        return value
    modulus = min(bound + 1, 13)
    whole = f"{value}.to(tl.int32)" if value.dtype.is_float else value.text
    text = f"({whole} % {modulus}).to({value.dtype})"
    return Value(text, value.dtype, value.shape, modulus - 1)


def converted(value: Value, dtype: DType) -> Value:
    if dtype == value.dtype:
        return value
    if dtype == BOOL:
        return Value(f"({value} > 0)", BOOL, value.shape, 1)
    if dtype.is_float and dtype.bits == 8 and not value.dtype.is_float:
        value = converted(value, F32)
    if value.dtype.is_float and not dtype.is_float and dtype not in (I32, I64):
        value = converted(value, I32)  # A float that does not fit would be unspecified.
    if dtype.is_float:
        value = tamed(value, dtype.exact)
    bound = dtype.exact if dtype.is_unsigned else min(value.bound, dtype.exact)
    return Value(f"{value}.to({dtype})", dtype, value.shape, bound)
