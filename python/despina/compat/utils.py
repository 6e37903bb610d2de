"""`triton._utils`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from despina.frontend.signatures import ELEMENT_TYPES, element_size, element_type

TRITON_MAX_TENSOR_NUMEL = 1 << 20
type_canonicalisation_dict = ELEMENT_TYPES
canonicalize_dtype = element_type

Path = tuple[int, ...]


def canonicalize_ptr_dtype(dtype: Any, is_const: bool) -> str:
    return f"{'*k' if is_const else '*'}{element_type(dtype)}"


def get_primitive_bitwidth(dtype: str) -> int:
    element = ELEMENT_TYPES[dtype]
    return 1 if element == "u1" else 8 * element_size(element)


def is_power_of_two(x: int) -> bool:
    return x > 0 and x.bit_count() == 1


def is_namedtuple(val: Any) -> bool:
    return isinstance(val, type) and issubclass(val, tuple) and hasattr(val, "_fields")


def validate_block_shape(shape: Sequence[int]) -> int:
    """Returns the number of elements."""
    for axis, extent in enumerate(shape):
        if not isinstance(extent, int):
            raise TypeError(f"Shape element {axis} must be an integer, not {extent!r}")
        if not is_power_of_two(extent):
            raise ValueError(f"Shape element {axis} must be a power of 2, not {extent}")
    if (count := math.prod(shape)) > TRITON_MAX_TENSOR_NUMEL:
        raise ValueError(f"a tile has at most {TRITON_MAX_TENSOR_NUMEL} elements, not {count}")
    return count


def get_iterable_path(nested: Any, path: Sequence[int]) -> Any:
    return get_iterable_path(nested[path[0]], path[1:]) if path else nested


def _leaves(nested: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(nested, (list, tuple)):
        for index, item in enumerate(nested):
            yield from _leaves(item, (*path, index))
    else:
        yield path, nested


def find_paths_if(nested: Any, wanted: Callable[[Path, Any], bool]) -> list[Path]:
    return [path for path, leaf in _leaves(nested, ()) if wanted(path, leaf)]
