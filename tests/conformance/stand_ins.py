"""What upstream's tests import from Triton's own test tools, such as those that read its IR.

Their kernels are still translated, so errors and `static_assert`s count. A check of the text is
noted as one that failed.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
import types
from collections.abc import Callable
from typing import Any
from unittest import mock

import text_checks

_ABSENT = {
    "compiler.code_generator": "CodeGenerator",
    "_compile_warmup": "CompilationTrace _require_complete_warmup compile_warmup_only "
    "pytest_collection_modifyitems pytest_xdist_setupnodes summarize_compile_trace",
    "_compile_warmup_pool": "ProcessPoolWarmupDispatcher SharedWarmupCoordinator _jit_dumps",
}
"""Names that a file imports for a few of its cases. Those fail, and the rest can run."""


class _Text(str):
    def str_nodebug(self) -> str:
        return self


def run_parser(kernel: Any, args: Any = (), kwargs: Any = None, target: Any = None) -> _Text:
    compiled = kernel.warmup(*args, grid=(1,), **(kwargs or {}))
    return _Text(compiled.asm["ttir"])


def run_filecheck(name: str, text: str, template: str) -> None:
    text_checks.mismatches.append("FileCheck")


def run_filecheck_test(kernel: Any, *args: Any, **kwargs: Any) -> None:
    run_filecheck(kernel.__name__, run_parser(kernel, *args, **kwargs), "")


def filecheck_test(kernel: Any) -> Callable[[], None]:
    return functools.wraps(kernel)(lambda: run_filecheck_test(kernel))


def run_in_process(function: Any, args: Any = (), kwargs: Any = None, env: Any = None) -> Any:
    """For the tests of `consan`. The simulator raises its faults, and spoils no process."""
    from despina.errors import KernelFault

    with mock.patch.dict(os.environ, env or {}):
        try:
            function(*args, **(kwargs or {}))
        except KernelFault as fault:
            text_checks.faults.append(str(fault))
            return types.SimpleNamespace(exc=fault, driver_stderr_output="")
    return types.SimpleNamespace(exc=None, driver_stderr_output="")


def install(suite: str) -> None:
    if suite == "gluon":
        vars(importlib.import_module("triton._internal_testing"))["run_in_process"] = run_in_process
    sys.modules["triton._filecheck"] = sys.modules[__name__]
    triton = importlib.import_module("triton")
    for module, names in _ABSENT.items():
        stand_in = sys.modules[f"triton.{module}"] = types.ModuleType(f"triton.{module}")
        vars(stand_in).update(dict.fromkeys(names.split()))
    vars(triton)["_test_runner"] = None
    # A test takes it from sys.modules, since Triton imports it at the start.
    importlib.import_module("triton.runtime.driver")
