"""A compiler and runtime for the Triton kernel language."""

from __future__ import annotations

import importlib
import operator
from typing import TYPE_CHECKING, Any

from despina import _version, compat, language, runtime
from despina.errors import CompilationError, DespinaError, OutOfResources, TritonError
from despina.frontend import constexpr_function
from despina.language import _aggregate as aggregate
from despina.runtime import (
    AsyncCompileMode,
    Config,
    DeviceArray,
    JITFunction,
    KernelInterface,
    MockTensor,
    TensorWrapper,
    autotune,
    heuristics,
    reinterpret,
    set_allocator,
    to_device,
    use_device,
)
from despina.runtime.jit import jit

if TYPE_CHECKING:
    from despina.compiler import ASTSource, GPUTarget, compile

__version__ = _version.LANGUAGE
"""The level of the language. Programs read it to choose what they may use."""

release = "0.1.0"
"""Despina's own version."""

__all__ = [
    "ASTSource",
    "AsyncCompileMode",
    "CompilationError",
    "Config",
    "DespinaError",
    "DeviceArray",
    "GPUTarget",
    "JITFunction",
    "KernelInterface",
    "MockTensor",
    "OutOfResources",
    "TensorWrapper",
    "TritonError",
    "aggregate",
    "autotune",
    "cdiv",
    "compile",
    "constexpr_function",
    "heuristics",
    "jit",
    "language",
    "next_power_of_2",
    "reinterpret",
    "runtime",
    "set_allocator",
    "to_device",
    "use_device",
]

# Whatever a launch does not need is imported when it is first named.
_LAZY_MODULES = (
    "_C",
    "_utils",
    "backends",
    "compiler",
    "experimental",
    "gluon",
    "jax",
    "knobs",
    "testing",
    "tools",
)
_LAZY_NAMES = {
    "ASTSource": "despina.compiler",
    "GPUTarget": "despina.compiler",
    "compile": "despina.compiler",
    "FutureKernel": "despina.runtime.background",
    "InterpreterError": "despina.compat.errors",
    "must_use_result": "despina.language.core",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"despina.{name}")
    if name not in _LAZY_NAMES:
        raise AttributeError(f"module 'despina' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_LAZY_NAMES[name]), name)
    return globals()[name]


def cdiv(x: Any, y: Any) -> Any:
    """`x / y`, rounded up."""
    return (x + y - 1) // y


def next_power_of_2(n: Any) -> int:
    """The least power of two that is at least `n`; zero if `n` is not positive."""
    number = operator.index(n)
    return 1 << (number - 1).bit_length() if number > 0 else 0


compat.install()
