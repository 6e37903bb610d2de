"""Code from outside the language: inline assembly and the platform's math library."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from despina.language.core import operation, program, tensor, to_tensor

_LIBDEVICE_PREFIX = "__nv_"


@operation
def inline_asm_elementwise(
    asm: str, constraints: str, args: Sequence[Any], dtype: Any, is_pure: bool, pack: int
) -> Any:
    """Runs PTX on each group of `pack` elements; NVIDIA GPUs only.

    `constraints` are in LLVM's form, results first. Elements narrower than 32 bits are packed into
    registers. A tuple of dtypes gives a tuple of results.
    """
    dtypes = dtype if isinstance(dtype, tuple) else (dtype,)
    results = program().inline_asm(asm, constraints, args, dtypes, is_pure, pack)
    return results if isinstance(dtype, tuple) else results[0]


def call_overload(name: str, args: Sequence[Any], overloads: Mapping[Any, Any]) -> tensor:
    """`overloads` maps the operands' dtypes to a libdevice symbol and the result's dtype."""
    operands = tuple(map(to_tensor, args))
    given = tuple(operand.dtype for operand in operands)
    if given not in overloads:
        known = " or ".join(f"({', '.join(map(str, types))})" for types in overloads)
        raise TypeError(
            f"{name} takes {known}, not ({', '.join(map(str, given))}); convert with .to()"
        )
    symbol, result = overloads[given]
    if not symbol.startswith(_LIBDEVICE_PREFIX):
        raise ValueError(f"{symbol} is not in libdevice, and no other library can be linked")
    return program().library_call(symbol.removeprefix(_LIBDEVICE_PREFIX), operands, result)


@operation
def extern_elementwise(
    lib_name: str,
    lib_path: str,
    args: Sequence[Any],
    arg_type_symbol_dict: Mapping[Any, Any],
    is_pure: bool,
) -> tensor:
    """Calls the libdevice function that the dictionary lists for the operands' dtypes."""
    return call_overload("this function", args, arg_type_symbol_dict)
