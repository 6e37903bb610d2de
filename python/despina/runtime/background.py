"""Compiling several kernels at once."""

from __future__ import annotations

import contextvars
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

    from despina.compiler import CompiledKernel

active_mode: contextvars.ContextVar[AsyncCompileMode | None]
active_mode = contextvars.ContextVar("active_mode", default=None)


class AsyncCompileMode:
    """Within this context `warmup` returns as soon as a kernel's source has been read, and an
    executor of threads does the rest. Leaving it waits for them, and raises their first error."""

    def __init__(self, executor: Executor, *, ignore_errors: bool = False) -> None:
        self.executor = executor
        self.ignore_errors = ignore_errors
        self._work: dict[int, Future[None]] = {}

    def submit(self, kernel: CompiledKernel) -> None:
        if id(kernel) not in self._work:
            self._work[id(kernel)] = self.executor.submit(kernel._init_handles)

    def __enter__(self) -> AsyncCompileMode:
        self._token = active_mode.set(self)
        return self

    def __exit__(self, kind: Any, *details: object) -> None:
        active_mode.reset(self._token)
        for future in self._work.values():
            if kind is not None:
                future.cancel()
            elif (error := future.exception()) and not self.ignore_errors:
                raise error


def __getattr__(name: str) -> Any:
    if name != "FutureKernel":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from despina.compiler import CompiledKernel

    return CompiledKernel
