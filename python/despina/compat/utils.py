"""`triton._utils`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from despina.runtime.arrays import ELEMENT_TYPES, element_type

TRITON_MAX_TENSOR_NUMEL = 1 << 20
type_canonicalisation_dict = ELEMENT_TYPES
canonicalize_dtype = element_type

Path = tuple[int, ...]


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
