"""The types of scalars, pointers and tiles."""

from __future__ import annotations

import math
from collections.abc import Iterable
from enum import Enum
from typing import Any, ClassVar

from despina.language.values import base_type, constexpr_type, plain, tuple_type

TRITON_MAX_TENSOR_NUMEL = 1 << 20

# In the order of `Element` in src/front/dtype.h, which also explains the codes of pointers.
_ELEMENTS = (
    *("int1", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("fp8e4b15", "fp8e4nv", "fp8e5", "fp8e4b8", "fp8e5b16", "fp16", "bf16", "fp32", "fp64"),
)
_POINTER_BIT = 32
_POINTEE_SHIFT = 6

# name: (bits, bits of mantissa, bias of the exponent)
_FLOAT_FORMATS = {
    "fp8e4b15": (8, 3, 15),
    "fp8e4nv": (8, 3, 7),
    "fp8e4b8": (8, 3, 8),
    "fp8e5": (8, 2, 15),
    "fp8e5b16": (8, 2, 16),
    "fp16": (16, 10, 15),
    "bf16": (16, 7, 127),
    "fp32": (32, 23, 127),
    "fp64": (64, 52, 1023),
}


class dtype(base_type):
    """The type of an element. Each name has a test of its own too: `is_fp16()`, `is_int64()`."""

    SINT_TYPES: ClassVar = ["int8", "int16", "int32", "int64"]
    UINT_TYPES: ClassVar = ["int1", "uint8", "uint16", "uint32", "uint64"]
    FP_TYPES: ClassVar = list(_FLOAT_FORMATS)
    STANDARD_FP_TYPES: ClassVar = ["fp16", "bf16", "fp32", "fp64"]
    OTHER_TYPES: ClassVar = ["void"]

    class SIGNEDNESS(Enum):
        SIGNED = 0
        UNSIGNED = 1

    class KIND(Enum):
        BOOLEAN = 0
        INTEGRAL = 1
        FLOATING = 2

    def __init__(self, name: str) -> None:
        self.name: str = plain(name)
        if self.is_floating():
            bits, self.fp_mantissa_width, self.exponent_bias = _FLOAT_FORMATS[self.name]
        elif self.is_int():
            bits = self.int_bitwidth = int(self.name.rpartition("int")[2])
            self.int_signedness = dtype.SIGNEDNESS(0 if self.is_int_signed() else 1)
        elif self.is_void():
            bits = 0
        else:
            raise ValueError(f"there is no dtype called {name!r}; they are {', '.join(_ELEMENTS)}")
        self.primitive_bitwidth = bits
        self.itemsize = bits // 8

    @property
    def native_code(self) -> int:
        if self.name not in _ELEMENTS:
            raise ValueError(f"type {self} is not supported in this architecture")
        return _ELEMENTS.index(self.name)

    @property
    def scalar(self) -> dtype:
        return self

    @property
    def cache_key_part(self) -> str:
        return self.name

    @staticmethod
    def is_dtype(type_str: str) -> bool:
        return type_str in (*_ELEMENTS, *_FLOAT_FORMATS, "void")

    def is_floating(self) -> bool:
        return self.name in _FLOAT_FORMATS

    def is_standard_floating(self) -> bool:
        return self.name in dtype.STANDARD_FP_TYPES

    def is_fp8(self) -> bool:
        """Also true of a tile of them, and of a pointer to them."""
        return "fp8" in self.name

    def is_int_signed(self) -> bool:
        return self.name in dtype.SINT_TYPES

    def is_int_unsigned(self) -> bool:
        return self.name in dtype.UINT_TYPES

    def is_int(self) -> bool:
        return self.is_int_signed() or self.is_int_unsigned()

    def is_bool(self) -> bool:
        return self.name == "int1"

    def is_void(self) -> bool:
        return self.name == "void"

    def is_block(self) -> bool:
        return False

    def is_ptr(self) -> bool:
        return False

    def is_const(self) -> bool:
        return False

    def kind(self) -> dtype.KIND:
        if self.is_floating():
            return dtype.KIND.FLOATING
        return dtype.KIND.BOOLEAN if self.is_bool() else dtype.KIND.INTEGRAL

    def get_int_min_value(self) -> int:
        return -(1 << (self.int_bitwidth - 1)) if self.is_int_signed() else 0

    def get_int_max_value(self) -> int:
        return self.get_int_min_value() + (1 << self.int_bitwidth) - 1

    def with_element_ty(self, element_ty: dtype) -> dtype:
        return element_ty

    def codegen_name(self) -> str:
        """Its name in this module."""
        return self.name.replace("fp", "float").replace("bf16", "bfloat16")

    def mangle(self) -> str:
        """Its name in a signature."""
        if not self.is_int():
            return self.name
        return f"{'i' if self.is_int_signed() else 'u'}{self.int_bitwidth}"

    def __eq__(self, other: object) -> bool:
        other = plain(other)
        return isinstance(other, dtype) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        # PyTorch writes this into the kernels that it generates.
        return f"triton.language.{self.codegen_name()}"


for _name in (*dtype.SINT_TYPES, *dtype.UINT_TYPES, *_FLOAT_FORMATS):
    setattr(dtype, f"is_{_name}", lambda self, name=_name: self.name == name)


class pointer_type(dtype):
    """The type of an address. Nothing may be stored through a `const` one."""

    def __init__(self, element_ty: dtype, address_space: int = 1, const: bool = False) -> None:
        self.element_ty: Any = plain(element_ty)
        if not isinstance(self.element_ty, dtype):
            raise TypeError(f"a pointer points to a dtype, not to {element_ty!r}")
        self.address_space = plain(address_space)
        self.const = bool(const)
        self.name = f"{'const_' if const else ''}pointer<{self.element_ty}>"
        self.primitive_bitwidth = 64
        self.itemsize = 8

    @property
    def native_code(self) -> int:
        return int(self.element_ty.native_code) << _POINTEE_SHIFT | _POINTER_BIT | self.const

    def is_ptr(self) -> bool:
        return True

    def is_const(self) -> bool:
        return self.const

    def mangle(self) -> str:
        return f"*{'k' if self.const else ''}{self.element_ty.mangle()}"

    def __repr__(self) -> str:
        return self.name


class block_type(dtype):
    """The type of a tile."""

    def __init__(self, element_ty: dtype, shape: Iterable[int]) -> None:
        self.element_ty: dtype = plain(element_ty)
        self.shape: tuple[int, ...] = plain(tuple(shape))
        self.numel = math.prod(self.shape)
        self.name = f"{self.element_ty}{list(self.shape)}"

    @property
    def native_code(self) -> int:
        return self.element_ty.native_code

    @property
    def scalar(self) -> dtype:
        return self.element_ty

    @property
    def nbytes(self) -> int:
        return self.numel * self.element_ty.itemsize

    def is_block(self) -> bool:
        return True

    def get_block_shapes(self) -> tuple[int, ...]:
        return self.shape

    def with_element_ty(self, element_ty: dtype) -> dtype:
        return block_type(element_ty, self.shape)

    def __repr__(self) -> str:
        return self.name


class tensor_descriptor_type(base_type):
    """The type of a descriptor that moves tiles of `block_type`."""

    def __init__(self, block_type: block_type) -> None:
        self.block_type = block_type

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tensor_descriptor_type) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.block_type)

    def __repr__(self) -> str:
        return f"tensordesc<{self.block_type}>"


void = dtype("void")
int1 = dtype("int1")
int8 = dtype("int8")
int16 = dtype("int16")
int32 = dtype("int32")
int64 = dtype("int64")
uint8 = dtype("uint8")
uint16 = dtype("uint16")
uint32 = dtype("uint32")
uint64 = dtype("uint64")
float8e4b15 = dtype("fp8e4b15")
float8e4nv = dtype("fp8e4nv")
float8e4b8 = dtype("fp8e4b8")
float8e5 = dtype("fp8e5")
float8e5b16 = dtype("fp8e5b16")
float16 = dtype("fp16")
bfloat16 = dtype("bf16")
float32 = dtype("fp32")
float64 = dtype("fp64")
pi32_t = pointer_type(int32)

# These very objects must be handed out, since kernels compare dtypes with `is`.
_BY_NAME = {value.name: value for value in list(globals().values()) if type(value) is dtype}
_BY_SIGNATURE = {value.mangle(): value for value in _BY_NAME.values()} | {"i1": int1, "B": int1}
_BY_CODE: dict[int, dtype] = {code: _BY_NAME[name] for code, name in enumerate(_ELEMENTS)}


def from_native_code(code: int) -> dtype:
    if code not in _BY_CODE:
        pointee = from_native_code(code >> _POINTEE_SHIFT)
        _BY_CODE[code] = pointer_type(pointee, const=bool(code & 1))
    return _BY_CODE[code]


def get_int_dtype(bitwidth: int, signed: bool) -> dtype:
    """The integer type of that width."""
    bitwidth = plain(bitwidth)
    name = f"int{bitwidth}" if signed or bitwidth == 1 else f"uint{bitwidth}"
    if name not in _BY_NAME:
        raise ValueError(f"no integer type has {bitwidth} bits")
    return _BY_NAME[name]


def str_to_ty(name: Any, c: Any = None) -> Any:
    """The type that a signature spells as "i32", "*kfp16" or "tensordesc<fp16[64,32]>"."""
    if isinstance(name, tuple):
        return tuple_type([str_to_ty(part, c) for part in name], getattr(name, "_fields", None))
    if name.startswith("*"):
        return pointer_type(str_to_ty(name[1:].removeprefix("k")), const=name.startswith("*k"))
    if name.startswith("constexpr"):
        return constexpr_type(c)
    if name.startswith("tensordesc<"):
        element, _, rest = name.removeprefix("tensordesc<").partition("[")
        extents = rest.partition("]")[0].split(",")
        return tensor_descriptor_type(block_type(str_to_ty(element), map(int, extents)))
    found = _BY_SIGNATURE.get(name) or _BY_NAME.get(name)
    if found is None:
        raise ValueError(f"{name!r} is not a type; write one such as 'i32', 'fp32' or '*fp16'")
    return found
