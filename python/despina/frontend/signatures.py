"""The terms in which a kernel's arguments are described to the compiler."""

from __future__ import annotations

from typing import Any

from despina.language.values import plain

Path = tuple[int, ...]
"""A parameter's position, and then positions within tuples."""

# What may be known of an argument, as the bits that the native launcher uses too.
DIVISIBLE = 1
NON_NEGATIVE = 2

ELEMENT_TYPES = {
    "bool": "u1",
    "int1": "u1",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (1, 8, 16, 32, 64)},
    **{f"float{bits}": f"fp{bits}" for bits in (16, 32, 64)},
    **{f"float8{kind}": f"fp8{kind}" for kind in ("e4nv", "e5", "e4b8", "e4b15", "e5b16")},
    "half": "fp16",
    "bfloat16": "bf16",
    "float": "fp32",
    "double": "fp64",
    "int": "i32",
    "float8_e4m3fn": "fp8e4nv",
    "float8_e4m3fnuz": "fp8e4b8",
    "float8_e5m2": "fp8e5",
    "float8_e5m2fnuz": "fp8e5b16",
}
"""From the names that libraries give their types to the names in signatures."""
ELEMENT_TYPES.update({name: name for name in ELEMENT_TYPES.values()})


def element_type(dtype: Any) -> str:
    name = str(getattr(dtype, "__name__", dtype)).rpartition(".")[2]
    if name in ELEMENT_TYPES:
        return ELEMENT_TYPES[name]
    advice = "convert the array, or view it as integers"
    if not getattr(dtype, "isnative", True):
        advice = "convert the array to this machine's byte order"
    raise TypeError(f"kernels have no type for elements of {dtype}; {advice}")


def element_size(element: str) -> int:
    digits = element.lstrip("ifpub").partition("e")[0]
    return max(int(digits) // 8, 1)


def block_of(descriptor: Any) -> Any:
    """With an extent for each axis, which a block for im2col lacks."""
    block = plain(descriptor.block_shape)
    is_im2col = hasattr(descriptor, "walk")
    return (1,) * (len(descriptor.shape) - 2) + tuple(block) if is_im2col else block


def descriptor_type(descriptor: Any, element: str) -> str:
    block = ",".join(map(str, block_of(descriptor)))
    treatment = ",nan" if descriptor.padding == "nan" else ""
    treatment += ",tf32" if getattr(descriptor, "round_f32_to_tf32", False) else ""
    if walk := getattr(descriptor, "walk", None):
        treatment += f",im2col({','.join(map(str, walk))})"
    if layout := getattr(descriptor, "layout", None):
        treatment += f",{layout.mangle()}"
    return f"tensordesc<{element}[{block}]{treatment}>"
