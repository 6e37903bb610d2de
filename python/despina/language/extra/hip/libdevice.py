"""The same functions as `extra.libdevice`."""

from __future__ import annotations

from typing import Any

from despina.language.extra import libdevice as _libdevice


def __getattr__(name: str) -> Any:
    return getattr(_libdevice, name)


def __dir__() -> list[str]:
    return dir(_libdevice)
