"""`triton.runtime.driver`, which is both a module and the object `driver` inside it.

Launches never consult it: they follow their data.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from despina.compat.backends import CpuDriver, CudaDriver, DriverBase

driver = sys.modules[__name__]
_chosen: list[DriverBase] = []


@functools.cache
def _default() -> DriverBase:
    return CudaDriver() if CudaDriver.is_active() else CpuDriver()


def set_active(chosen: DriverBase) -> None:
    _chosen[:] = [chosen]


def reset_active() -> None:
    _chosen.clear()


def __getattr__(name: str) -> Any:
    if name == "active" and _chosen:
        return _chosen[0]
    if name in ("active", "default"):
        return _default()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
