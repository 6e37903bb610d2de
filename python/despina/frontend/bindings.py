"""What a compilation read through modules, classes, objects and Python functions.

A binding is a holder, a key, and the object that the key meant there. The holder is a dict, a list,
a class's namespace, a cell, or a function, which holds its code. Launches compare by identity.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from enum import Enum
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from despina.frontend.source import FunctionSource
from despina.language.values import base_value, constexpr

Binding = tuple[Any, Any, Any]
ABSENT = NotImplemented

_LONGEST_WATCHED = 64
"""Of a longer list or dict, only the keys that the code names are watched."""
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


def current(holder: Any, key: Any) -> Any:
    if isinstance(holder, FunctionType):
        return holder.__code__
    try:
        if isinstance(holder, CellType):
            return holder.cell_contents
        return dict.get(holder, key, ABSENT) if isinstance(holder, dict) else holder[key]
    except (LookupError, ValueError):
        return ABSENT


def _package(name: Any) -> str:
    return str(name).partition(".")[0]


def _is_ours(thing: Any) -> bool:
    name = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
    return _package(name) in ("despina", "triton", "builtins", "abc", "enum", "typing")


def _namespaces(owner: Any) -> Iterator[tuple[Any, Any]]:
    """Where the attributes of `owner` may be set, nearest first, each with the object it is of."""
    if isinstance(owner, ModuleType):
        yield from () if _is_ours(owner) else [(owner, vars(owner))]
        return
    kind = owner if isinstance(owner, type) else type(owner)
    is_frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
    is_fixed = is_frozen or isinstance(owner, (type, base_value, Enum, tuple)) or _is_despinas(kind)
    if not is_fixed and hasattr(owner, "__dict__"):
        yield owner, vars(owner)
    yield from ((base, vars(base)) for base in kind.__mro__ if _can_change(base))


def _is_despinas(kind: type) -> bool:
    return _package(kind.__module__) == "despina"


def _can_change(kind: type) -> bool:
    is_immutable = kind.__flags__ & 1 << 8
    return not is_immutable and not _is_ours(kind)


def _words_of(code: CodeType) -> Iterator[Any]:
    """The names and constants in it, any of which may be an attribute or a key."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words_of(constant)
        elif type(constant) in (str, int):
            yield constant


class Bindings:
    def __init__(self, module: str) -> None:
        self._package = _package(module)
        self._found: dict[tuple[int, Any], Binding] = {}
        self._functions: set[FunctionType] = set()

    def lasting(self) -> dict[tuple[int, Any], Binding]:
        """Leaves out what changed during the compilation itself, such as a count of calls."""
        return {at: found for at, found in self._found.items() if current(*found[:2]) is found[2]}

    def _note(self, owner: Any, holder: Any, key: Any) -> Any:
        return self._found.setdefault((id(owner), key), (holder, key, current(holder, key)))[2]

    def note_global(self, namespace: dict[str, Any], name: str) -> None:
        if cells := getattr(namespace, "cells", None):
            self._note(cells[name], cells[name], None)
        else:
            self._note(namespace, namespace, name)

    def note_attribute(self, owner: Any, name: str) -> Any:
        """Returns what was bound to it, before any descriptor is applied."""
        for place, namespace in _namespaces(owner):
            if (value := self._note(place, namespace, name)) is not ABSENT:
                self.note_contents(value)
                if isinstance(value, property):
                    self.note_call(value.fget, [owner])
                return value
        return ABSENT

    def note_contents(self, value: Any, words: Iterable[Any] = ()) -> list[Any]:
        """For a value that can change in place. Returns what it holds."""
        holder: Any
        keys: list[Any]
        if isinstance(value, constexpr):
            holder, keys = vars(value), ["value"]
        elif isinstance(value, (list, dict)):
            every: Any = range(len(value)) if isinstance(value, list) else value
            is_short = len(value) <= _LONGEST_WATCHED
            holder, keys = value, list(every) if is_short else [w for w in words if w in every]
            # What is absent may be added: a key that the code names, or the next item.
            keys += (
                [len(value)] if isinstance(value, list) else [w for w in words if w not in every]
            )
        else:
            return []
        fresh = [key for key in keys if (id(value), key) not in self._found]
        items = [self._note(value, holder, key) for key in keys]
        for key in fresh:
            self.note_contents(current(holder, key))
        return items

    def note_call(self, function: Any, arguments: Iterable[Any]) -> None:
        """For Python code that runs during compilation: all that it names, at any depth."""
        if isinstance(function, FunctionSource):
            function = function.fn
        elif not self._is_users(function):
            return
        words = dict.fromkeys(_words_of(function.__code__))
        reached = list(arguments)
        if function not in self._functions:
            self._functions.add(function)
            self._note(function, function, None)
            scope = function.__globals__
            reached += [self._note(scope, scope, word) for word in words if word in scope]
            reached += [self._note(cell, cell, None) for cell in function.__closure__ or ()]
            reached += function.__defaults__ or ()
        self._follow(reached, words)

    def _follow(self, reached: list[Any], words: dict[Any, None]) -> None:
        seen = {}
        while reached:
            value = reached.pop()
            if id(value) in seen:
                continue
            seen[id(value)] = value
            reached += self.note_contents(value, words)
            if isinstance(value, (MethodType, staticmethod, classmethod)):
                reached.append(value.__func__)
            elif isinstance(value, tuple):
                reached += value
            elif isinstance(value, (FunctionType, FunctionSource)):
                if getattr(value, "fn", value) not in self._functions:
                    self.note_call(value, [item for item in seen.values() if not callable(item)])
            elif type(value).__module__ == "functools" and hasattr(value, "__wrapped__"):
                reached.append(value.__wrapped__)
            else:
                named = {w: None for _, space in _namespaces(value) for w in words if w in space}
                reached += [self.note_attribute(value, name) for name in named]

    def _is_users(self, function: Any) -> bool:
        """What other installed libraries keep in their globals is their own affair."""
        if not isinstance(function, FunctionType) or _is_ours(function):
            return False
        file = function.__code__.co_filename
        is_installed = file.startswith((_STANDARD_LIBRARY, "<frozen")) or "-packages" in file
        return not is_installed or _package(function.__module__) == self._package
