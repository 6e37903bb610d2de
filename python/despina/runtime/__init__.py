"""Launching kernels: `jit`, tuning, the devices and their memory."""

from __future__ import annotations

import importlib
from typing import Any

from despina.errors import OutOfResources
from despina.runtime.autotuner import Autotuner, Config, Heuristics, autotune, heuristics
from despina.runtime.background import AsyncCompileMode
from despina.runtime.buffer import DeviceArray, set_allocator, to_device
from despina.runtime.devices import available_devices, current_device_name, use_device
from despina.runtime.jit import JITFunction, KernelInterface
from despina.runtime.wrappers import MockTensor, TensorWrapper, reinterpret

__all__ = [
    "AsyncCompileMode",
    "Autotuner",
    "Config",
    "DeviceArray",
    "Heuristics",
    "JITFunction",
    "KernelInterface",
    "MockTensor",
    "OutOfResources",
    "TensorWrapper",
    "autotune",
    "available_devices",
    "current_device_name",
    "heuristics",
    "reinterpret",
    "set_allocator",
    "to_device",
    "use_device",
]


def __getattr__(name: str) -> Any:
    if name in ("_allocation", "_async_compile", "build", "cache", "driver", "errors"):
        return importlib.import_module(f"{__name__}.{name}")
    if name in ("RedisRemoteCacheBackend", "RemoteCacheBackend"):
        return getattr(importlib.import_module("despina.compat.cache"), name)
    if name == "InterpreterError":
        return importlib.import_module("despina.compat.errors").InterpreterError
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
