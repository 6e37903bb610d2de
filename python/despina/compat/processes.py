"""For `triton._internal_testing`: calling a function whose failure would spoil this process."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock


class ProcessResult(NamedTuple):
    exc: BaseException | None
    driver_stderr_output: str


_idle: list[ProcessPoolExecutor] | None = None
"""Within `use_process_pool`, the children that no call has spoilt."""


def _call(call: Callable[..., Any], args: Any, kwargs: Any, env: Any, log: str) -> None:
    with open(log, "wb") as file:
        os.dup2(file.fileno(), sys.stderr.fileno())
    with mock.patch.dict(os.environ, env):
        call(*args, **kwargs)
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _end(child: ProcessPoolExecutor) -> None:
    # An executor has a public way to kill its workers only from Python 3.14.
    for process in list(child._processes.values()):
        process.kill()
    child.shutdown()


def run_in_process(
    client_fn: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    env: Mapping[str, str] | None = None,
) -> ProcessResult:
    # Some variables are read only once in a process.
    pool = None if env else _idle
    child = pool.pop() if pool else ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    limit = os.environ.get("TRITON_TEST_PROCESS_TIMEOUT")
    with tempfile.NamedTemporaryFile() as log:
        work = child.submit(_call, client_fn, args, kwargs or {}, env or {}, log.name)
        if wait([work], float(limit) if limit else None).not_done:
            _end(child)
            raise TimeoutError(f"the test subprocess {client_fn.__name__} exceeded {limit} s")
        if pool is None or work.exception():
            child.shutdown()
        else:
            pool.append(child)
        return ProcessResult(work.exception(), Path(log.name).read_text(errors="replace"))


@contextlib.contextmanager
def use_process_pool(preload_module: str) -> Iterator[None]:
    """Lets calls share a child for as long as they succeed."""
    global _idle
    outer, _idle = _idle, []
    try:
        yield
    finally:
        for child in _idle:
            child.shutdown()
        _idle = outer
