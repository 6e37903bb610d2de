"""Reading a launch plan, which says how each Python argument becomes parameters of the IR."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from despina.frontend.signatures import Path, descriptor_type, element_type


class Access(NamedTuple):
    """What a kernel may do to the memory behind one parameter."""

    reads: bool
    writes: bool


def leaves(entry: Any) -> Iterator[str]:
    """The types in one entry of a launch plan, in order."""
    if isinstance(entry, list):
        for item in entry:
            yield from leaves(item)
    else:
        yield entry[0]


def words_of(kind: str) -> int:
    """How many parameters of the IR stand for one value of this type."""
    if kind.startswith("tensordesc"):
        return 2 * (kind.partition("]")[0].count(",") + 1)
    return 0 if kind in ("constexpr", "1") else 1


def parameters_of_words(names: list[str], plan: list[Any]) -> list[str]:
    """For each parameter of the IR, the name of the function's that it stands for."""
    counts = (sum(map(words_of, leaves(entry))) for entry in plan)
    return [name for name, count in zip(names, counts, strict=True) for _ in range(count)]


def accesses_by_parameter(effects: Any, plan: list[Any]) -> Iterator[Access]:
    flags = zip(effects.reads, effects.writes, strict=True)
    for entry in plan:
        used = [next(flags) for kind in leaves(entry) for _ in range(words_of(kind))]
        yield Access(any(read for read, _ in used), any(write for _, write in used))


def general_type(path: Path, kind: Any, entry: Any, value: Any, constants: dict[Path, Any]) -> Any:
    """The type that fits `value`. An integer that was taken to be 1 leaves `constants`."""
    if isinstance(entry, list):
        parts = enumerate(zip(kind, entry, value, strict=True))
        kinds = [general_type((*path, index), *part, constants) for index, part in parts]
        return kind._make(kinds) if hasattr(kind, "_fields") else tuple(kinds)
    if entry[0] == "1" and isinstance(value, int) and value != 1:
        del constants[path]
        return "i32" if -(2**31) <= value < 2**31 else "i64"
    if kind.startswith("tensordesc"):
        return descriptor_type(value, element_type(value.base.dtype))
    return kind
