"""Runs jobs in child processes, so that a crash or a hang loses only its own job."""

import multiprocessing
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any


@dataclass(frozen=True)
class Failure:
    reason: str


def describe(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def _serve(function: Callable[[Any], Any], parent: Connection) -> None:
    while True:
        job = parent.recv()
        try:
            parent.send(function(job))
        except Exception as error:  # noqa: BLE001
            parent.send(Failure(describe(error)))


class _Worker:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.pipe, child_end = multiprocessing.Pipe()
        # Forking shares what the parent has imported, which must not have started CUDA.
        context = multiprocessing.get_context("fork")
        self.process = context.Process(target=_serve, args=(function, child_end), daemon=True)
        self.process.start()
        child_end.close()
        self.job: Any = None
        self.deadline = 0.0

    def begin(self, job: Any, seconds: float) -> None:
        self.job, self.deadline = job, time.monotonic() + seconds
        self.pipe.send(job)

    def outcome(self) -> Any:
        if not self.pipe.poll():
            return Failure("it did not finish in time")
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            return Failure(f"its process ended with status {self.process.exitcode}")

    def stop(self) -> None:
        self.process.kill()
        self.pipe.close()


def run_isolated(
    function: Callable[[Any], Any],
    jobs: Iterable[Any],
    workers: int = 1,
    seconds: float = 60,
    fresh: bool = False,
) -> Iterator[tuple[Any, Any]]:
    """Yields each job with its result or its Failure, as they finish.

    A process takes the next job too, unless it failed or `fresh` is set.
    """
    waiting = deque(jobs)
    busy: list[_Worker] = []
    idle: list[_Worker] = []
    try:
        while waiting or busy:
            while waiting and len(busy) < workers:
                busy.append(idle.pop() if idle else _Worker(function))
                busy[-1].begin(waiting.popleft(), seconds)
            first_deadline = min(worker.deadline for worker in busy)
            ready = wait(
                [worker.pipe for worker in busy], max(first_deadline - time.monotonic(), 0)
            )
            now = time.monotonic()
            for worker in [each for each in busy if each.pipe in ready or each.deadline <= now]:
                result = worker.outcome()
                busy.remove(worker)
                if fresh or isinstance(result, Failure):
                    worker.stop()
                else:
                    idle.append(worker)
                yield worker.job, result
    finally:
        for worker in busy + idle:
            worker.stop()
        for worker in busy + idle:
            worker.process.join()
