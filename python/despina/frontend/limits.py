"""How much one kernel may ask of the front end. docs/language.md states these."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from despina.frontend.source import interpreter_lock

UNROLLED_ITERATIONS = 16_384
"""Of one unrolled loop, multiplied by those of the unrolled loops around it."""

STATEMENTS = 50_000
"""After unrolling and inlining."""

CALL_DEPTH = 64

BLOCK_DEPTH = 256
"""Run-time branches and loops within each other, across calls. Each `elif` is one deeper."""

_FRAMES_FOR_EACH_LEVEL = 14


def _add_to_recursion_limit(frames: int) -> None:
    with interpreter_lock:
        sys.setrecursionlimit(sys.getrecursionlimit() + frames)


@contextlib.contextmanager
def room_on_the_stack() -> Iterator[None]:
    """The walk recurses, and at the depths above it needs more than Python allows by default."""
    frames = (CALL_DEPTH + BLOCK_DEPTH) * _FRAMES_FOR_EACH_LEVEL
    _add_to_recursion_limit(frames)
    try:
        yield
    finally:
        _add_to_recursion_limit(-frames)
