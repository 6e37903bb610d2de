"""Classes whose instances are values of the language."""

from __future__ import annotations

from typing import Any, ClassVar

from despina.language.core import translation
from despina.language.values import Composite, base_type, boxed, plain, type_of


class aggregate_type(base_type):
    def __init__(self, base_cls: type, fields: dict[str, Any]) -> None:
        self.base_cls = base_cls
        self.fields = fields

    def __eq__(self, other: object) -> bool:
        return isinstance(other, aggregate_type) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.base_cls)

    def __repr__(self) -> str:
        return f"{self.base_cls.__name__}({', '.join(map(str, self.fields.values()))})"


class Aggregate(Composite):
    """An instance with the fields that its class annotates, fixed once it is constructed."""

    __triton_aggregate__ = True
    field_types: ClassVar[dict[str, Any]]
    constructor: ClassVar[Any]

    def __init__(self, *args: Any, _semantic: Any = None, **kwargs: Any) -> None:
        constructor = type(self).constructor
        translation().call_builtin(constructor, plain((self, *args)), kwargs)
        for name in self.field_types:
            if name not in vars(self):
                raise AttributeError(f"the constructor of {type(self).__name__} must set '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.field_types:
            raise AttributeError(f"{type(self).__name__} has no field '{name}'; annotate it")
        expected = self.field_types[name]
        if isinstance(expected, type) and not isinstance(value, expected):
            raise TypeError(f"the field '{name}' holds a {expected.__name__}, not {value!r}")
        vars(self)[name] = value

    def parts(self) -> tuple[Any, ...]:
        return tuple(plain(vars(self)[name]) for name in self.field_types)

    def with_parts(self, parts: tuple[Any, ...]) -> Aggregate:
        instance = object.__new__(type(self))
        vars(instance).update(zip(self.field_types, map(boxed, parts), strict=True))
        return instance

    @property
    def type(self) -> aggregate_type:
        types = map(type_of, self.parts())
        return aggregate_type(self.__class__, dict(zip(self.field_types, types, strict=True)))


def _set_fields(self: Aggregate, *args: Any, **kwargs: Any) -> None:
    """The constructor of a class that has none takes its fields in order, or by name."""
    positional = [name for name in self.field_types if name not in kwargs]
    if len(args) != len(positional):
        raise TypeError(f"{type(self).__name__} takes the fields {', '.join(self.field_types)}")
    for name, value in (*zip(positional, args, strict=True), *kwargs.items()):
        setattr(self, name, value)


def _aggregate(cls: Any) -> Any:
    """Makes a class with annotated fields usable in kernels. Its `__init__` is ordinary Python, run
    during compilation; its methods may be jit functions."""
    import inspect

    inherited = {
        name: member for base in cls.__mro__[-2::-1] for name, member in vars(base).items()
    }
    members = {name: inherited[name] for name in inherited.keys() - {"__dict__", "__weakref__"}}
    members["hash_attrs"] = list(members.values())
    members["constructor"] = staticmethod(members.pop("__init__", _set_fields))
    members["field_types"] = inspect.get_annotations(cls)
    members["__qualname__"] = cls.__qualname__
    return type(cls.__name__, (Aggregate,), members)
