"""The allocator for scratch memory. Libraries set and read it, though no kernel needs one."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NoReturn


class NullAllocator:
    def __call__(self, size: int, alignment: int, stream: int | None) -> NoReturn:
        raise RuntimeError("no allocator has been set")


_NULL_ALLOCATOR = NullAllocator()
_allocator: ContextVar[Any] = ContextVar("_allocator", default=_NULL_ALLOCATOR)


def set_allocator(allocator: Callable[[int, int, int | None], Any]) -> None:
    """Accepts the allocator that Triton wants for descriptors that are made in a kernel.

    Despina's kernels need no scratch memory, so it is never called.
    """
    if not callable(allocator):
        raise TypeError("an allocator is a function of (size, alignment, stream)")
    _allocator.set(allocator)
