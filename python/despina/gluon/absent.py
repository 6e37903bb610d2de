"""Stand-ins for what Despina lacks, so that a module which merely names it can be imported."""

from __future__ import annotations

from typing import Any


class Absent:
    """An operation, a class or a module of Gluon's. Using it says that it is not supported."""

    def __init__(self, name: str, belongs_to: str) -> None:
        self._name = name
        self._belongs_to = belongs_to

    def __getattr__(self, name: str) -> Absent:
        if name.startswith("_"):
            raise AttributeError(name)
        return Absent(f"{self._name}.{name}", self._belongs_to)

    def __call__(self, *args: Any, **kwargs: Any) -> Absent:
        """Modules make layouts as they are imported, so those fail only when they are used."""
        refuse_if_absent(None if self._name.endswith("Layout") else self)
        return self

    def __or__(self, other: Any) -> Absent:
        """For annotations."""
        return self

    __ror__ = __or__

    def __instancecheck__(self, instance: Any) -> bool:
        return False


def refuse_if_absent(value: Any) -> None:
    if isinstance(value, Absent):
        raise NotImplementedError(
            f"`{value._name}` is part of {value._belongs_to}, which Despina does not support"
        )


def absent_member(name: str, belongs_to: str) -> Absent:
    """For a module's `__getattr__`."""
    if name.startswith("__"):
        raise AttributeError(name)
    return Absent(name, belongs_to)
