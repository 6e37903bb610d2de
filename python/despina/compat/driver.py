"""`triton.runtime.driver`, which is both a module and the object `driver` inside it.

Launches never consult it: they follow their data.
"""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from despina.compat.backends import DriverBase, backends

driver = sys.modules[__name__]
_active: DriverBase | None = None
"""The one that was set."""
_default: DriverBase | None = None
"""The one for the hardware, once it has been asked for."""


@functools.cache
def _driver_of(backend: str) -> DriverBase:
    if backend not in backends:
        raise RuntimeError(f"Unknown backend device {backend!r}; there are {', '.join(backends)}")
    if not backends[backend].driver.is_active():
        raise RuntimeError(f"Backend device {backend!r} is not active")
    return backends[backend].driver()


def _default_driver() -> DriverBase:
    global _default
    if backend := os.environ.get("TRITON_DEFAULT_BACKEND"):
        return _driver_of(backend)
    if _default is None:
        _default = next(each.driver() for each in backends.values() if each.driver.is_active())
    return _default


def set_active(chosen: DriverBase | None) -> None:
    global _active
    _active = chosen


def reset_active() -> None:
    set_active(None)


def __getattr__(name: str) -> Any:
    if name == "active" and _active is not None:
        return _active
    if name in ("active", "default"):
        return _default_driver()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
