"""What Despina tells its user while it works."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterable
from typing import Any

from despina.errors import KernelFault

_noticed: set[str] = set()


class KernelWarning(RuntimeWarning):
    """A mistake that TRITON_INTERPRET found, and DESPINA_CHECK would have raised."""


def enabled(topic: str) -> bool:
    return topic in os.environ.get("DESPINA_LOG", "").replace(",", " ").split()


def say(message: str) -> None:
    print(f"despina: {message}", file=sys.stderr, flush=True)


def notice_once(message: str) -> None:
    if message not in _noticed:
        _noticed.add(message)
        say(message)


def warn_of_fault(message: str, frames: Iterable[tuple[Any, ...]]) -> None:
    warnings.warn(str(KernelFault(message, frames)), KernelWarning, stacklevel=2)
