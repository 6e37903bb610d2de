"""What keeps compiling safe beside other threads, forks and Ctrl-C."""

from __future__ import annotations

import _thread
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_imported_late: list[str] = []


def import_before_forks(*names: str) -> None:
    """Names modules that a launch imports when it first needs them."""
    _imported_late.extend(names)


def _finish_imports() -> None:
    """A child would wait for ever for a module that another thread was importing at the fork."""
    if len(sys._current_frames()) > 1:
        for name in _imported_late:
            importlib.import_module(name)


os.register_at_fork(before=_finish_imports)


class made_late(Generic[T]):
    """`functools.cached_property`, without the lock that it has before Python 3.12, which all
    instances share and a forked child may find taken."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._make.__name__, self._make(instance))


def interruptibly(work: Callable[[], T]) -> T:
    """Runs native work that cannot be stopped, so that Ctrl-C ends the wait for it."""
    threading = sys.modules.get("threading")
    if threading and threading.get_ident() != threading.main_thread().ident:
        return work()
    results: list[T] = []
    errors: list[BaseException] = []
    done = _thread.allocate_lock()
    done.acquire()

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)
        done.release()

    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:  # The process may have no more threads, or is ending.
        return work()
    # A signal that reaches another thread does not end a wait.
    while not done.acquire(timeout=0.1):
        pass
    if errors:
        raise errors.pop()
    return results[0]
