"""Arithmetic on two neighbouring registers at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from despina.gluon.builder import builder
from despina.language.core import operation, tensor
from despina.language.dtypes import bfloat16, float16, float32

_KINDS = ("add", "sub", "mul", "fma")
"""In the order of the IR's PairKind."""

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*"}


def _result_type(name: str, operands: tuple[Any, ...], dtype: Any) -> Any:
    build = builder()
    tiles = [each for each in operands if type(each) is tensor and each.shape]
    if not tiles:
        raise TypeError(f"{name}2 takes at least one tile")
    for each in tiles:
        if each.dtype not in (float32, float16, bfloat16):
            raise NotImplementedError(
                f"Despina's {name}2 takes fp32, fp16 or bf16, not {each.dtype}"
            )
    if dtype is None:
        samples = [build.full((), 0, e.dtype) if type(e) is tensor else e for e in operands]
        floats = [e for e in samples if type(e) is tensor and e.dtype.is_floating()]
        dtype = functools.reduce(lambda a, b: a + b, floats).dtype
    if dtype != float32 and any(each.dtype != dtype for each in tiles):
        raise NotImplementedError(
            f"Despina has no {name}2 that rounds to {dtype} from another type; convert its result"
        )
    return dtype


def compute(name: str, operands: tuple[Any, ...], dtype: Any = None) -> tensor:
    """The compiler pairs 16-bit floats by itself."""
    build = builder()
    build.require_capability(f"{name}2", 80)
    dtype = _result_type(name, operands, dtype)
    typed = [e.to(dtype) if type(e) is tensor else build.full((), e, dtype) for e in operands]
    tiles = build.broadcast_together(tuple(typed))
    if dtype == float32 and name in _KINDS and build.options.capability >= 100:
        layout = build.common_layout(operands)
        return build.held(build.add("paired", tiles, [_KINDS.index(name)], tiles[:1])[0], layout)
    result = build.fma(*tiles) if name == "fma" else build.binary(_SYMBOLS.get(name, name), *tiles)
    return result.to(dtype)  # type: ignore[no-any-return]


def _binary(name: str, meaning: str) -> Callable[..., tensor]:
    def implementation(lhs: Any, rhs: Any, dtype: Any = None) -> tensor:
        return compute(name, (lhs, rhs), dtype)

    implementation.__name__ = implementation.__qualname__ = f"{name}2"
    implementation.__doc__ = f"{meaning}, for two elements at a time."
    return operation(implementation)


add2 = _binary("add", "`lhs + rhs`")
sub2 = _binary("sub", "`lhs - rhs`")
mul2 = _binary("mul", "`lhs * rhs`")
min2 = _binary("min", "The smaller")
max2 = _binary("max", "The larger")


@operation
def fma2(lhs: Any, rhs: Any, acc: Any, dtype: Any = None) -> tensor:
    """`lhs * rhs + acc`, rounded once, for two elements at a time."""
    return compute("fma", (lhs, rhs, acc), dtype)
