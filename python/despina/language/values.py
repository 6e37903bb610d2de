"""Compile-time values as code outside the compiler sees them: `constexpr` and `tuple`.

Inside the compiler a constant is the bare Python object and a tuple is Python's own; `plain` and
`boxed` convert at the border.
"""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any


class base_type:
    """The type of any value of the language."""


class base_value:
    """Any value of the language."""

    __slots__ = ()

    @property
    def type(self) -> Any:
        raise NotImplementedError


class Origin:
    """A part of a Composite that says where it was made, unless a branch or a loop has chosen among
    several."""

    def __init__(self, known: Any = None) -> None:
        self.known = known

    def joined(self, other: Origin) -> Origin:
        return self if self is other or self.known is None else Origin()


class Composite(base_value):
    """A value made of others, which branches and loops take apart and put together again."""

    def parts(self) -> builtins.tuple[Any, ...]:
        raise NotImplementedError

    def with_parts(self, parts: builtins.tuple[Any, ...]) -> Composite:
        raise NotImplementedError


class const:
    """Annotates a pointer parameter through which the kernel must not store."""


class constexpr_type(base_type):
    def __init__(self, value: Any) -> None:
        self.value = plain(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, constexpr_type) and bool(self.value == other.value)

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return f"constexpr_type[{self.value}]"


class constexpr(base_value):
    """A value known during compilation; as an annotation, a name that must hold one."""

    def __init__(self, value: Any) -> None:
        self.value: Any = value.value if isinstance(value, constexpr) else value

    @property
    def type(self) -> constexpr_type:
        return constexpr_type(self.value)

    def __repr__(self) -> str:
        return f"constexpr[{self.value}]"

    def __hash__(self) -> int:
        return hash(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.value)

    def __getitem__(self, index: Any) -> Any:
        return self.value[plain(index)]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.value(*args, **kwargs)

    def logical_and(self, other: Any) -> constexpr:
        return constexpr(self.value and plain(other))

    def logical_or(self, other: Any) -> constexpr:
        return constexpr(self.value or plain(other))


def _forward_operator(name: str, reflect: bool) -> None:
    apply = getattr(operator, f"__{name}__")

    def method(self: constexpr, *others: Any) -> constexpr:
        return constexpr(apply(self.value, *map(plain, others)))

    def reflected(self: constexpr, other: Any) -> constexpr:
        return constexpr(apply(plain(other), self.value))

    setattr(constexpr, f"__{name}__", method)
    if reflect:
        setattr(constexpr, f"__r{name}__", reflected)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    _forward_operator(_name, reflect=True)
for _name in ("and", "or", "xor", "lshift", "rshift"):
    _forward_operator(_name, reflect=True)
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "invert"):
    _forward_operator(_name, reflect=False)


class tuple_type(base_type):
    def __init__(self, types: Iterable[Any], fields: Iterable[str] | None = None) -> None:
        self.types = list(types)
        self.fields = list(fields or [""] * len(self.types))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple_type) and vars(self) == vars(other)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.types)

    def __getitem__(self, index: int) -> Any:
        return self.types[index]

    def __repr__(self) -> str:
        return f"({', '.join(map(str, self.types))})"


class _EveryTuple(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, builtins.tuple)


class tuple(builtins.tuple[Any, ...], metaclass=_EveryTuple):
    """A fixed sequence of values. Every tuple or list in a kernel is one: it mixes with both."""

    def __new__(cls, args: Iterable[Any] = (), type: Any = None) -> Any:
        return super().__new__(cls, args)

    def __add__(self, other: Any) -> Any:
        return tuple((*self, *other))

    def __radd__(self, other: Any) -> Any:
        return tuple((*other, *self))

    def __eq__(self, other: object) -> bool:
        return bool(plain(self) == plain(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return super().__hash__()

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return tuple(item) if isinstance(index, slice) else item

    @property
    def values(self) -> list[Any]:
        return list(self)

    @property
    def type(self) -> tuple_type:
        return type_of(self)


class ConstantTuple(builtins.tuple[Any, ...]):
    """A tuple that was declared constexpr, so that assignment leaves its numbers constant."""


def map_tuple(convert: Callable[[Any], Any], items: Any) -> Any:
    """Converts the items of a list or tuple. A named tuple keeps its class."""
    if hasattr(items, "_fields"):
        return items._make(map(convert, items))
    return builtins.tuple(map(convert, items))


def plain(value: Any) -> Any:
    """`value` without constexpr wrappers, at any depth."""
    if isinstance(value, constexpr):
        return as_constant(value.value)
    if isinstance(value, (builtins.tuple, list)) and not isinstance(value, ConstantTuple):
        return map_tuple(plain, value)
    return value


def as_constant(value: Any) -> Any:
    value = plain(value)
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        return value.item()
    return ConstantTuple(value) if type(value) is builtins.tuple else value


def boxed(value: Any) -> Any:
    """`value` as a user's builtin expects it, with every constant in a constexpr."""
    if isinstance(value, builtins.tuple):
        items = map_tuple(boxed, value)
        return tuple(items) if type(items) is builtins.tuple else items
    return value if isinstance(value, base_value) else constexpr(value)


def type_of(value: Any) -> Any:
    if isinstance(value, builtins.tuple):
        return tuple_type(map(type_of, value), getattr(value, "_fields", None))
    return value.type if isinstance(value, base_value) else constexpr_type(value)
