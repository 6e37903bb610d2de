"""`triton.runtime._allocation`."""

from __future__ import annotations

from typing import NoReturn

from despina.runtime.buffer import set_allocator

__all__ = ["NullAllocator", "set_allocator"]


class NullAllocator:
    def __call__(self, size: int, alignment: int, stream: int | None) -> NoReturn:
        raise RuntimeError("no allocator has been set")
