"""Launching kernels: `jit`, tuning, the devices and their memory."""

from __future__ import annotations

from typing import Any

from despina.concurrency import import_before_forks
from despina.devices import available_devices, current_device_name, use_device
from despina.errors import OutOfResources
from despina.extensions import extensions
from despina.runtime.allocation import set_allocator
from despina.runtime.autotuner import Autotuner, Config, Heuristics, autotune, heuristics
from despina.runtime.background import AsyncCompileMode
from despina.runtime.buffer import DeviceArray, to_device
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


import_before_forks(
    "hashlib",
    "inspect",
    "threading",
    "despina.compiler",
    "despina.debugging",
    "despina.frontend.diagnosis",
    "despina.frontend.kernel",
    "despina.runtime.tuning",
)


def __getattr__(name: str) -> Any:
    return extensions.attribute_of(__name__, name)
