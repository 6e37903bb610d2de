"""Run time on the GPU: both compilers, and cuBLAS or cuDNN, taking turns on the same inputs."""

import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from triton.runtime.cache import triton_key

from benchmarks import device
from benchmarks.cases import CASES
from benchmarks.isolation import Failure, describe, run_isolated
from benchmarks.loading import COMPILERS, load_kernel
from benchmarks.problem import Config, Problem, worst_error

#: Several times the L2 cache of any card.
FLUSH_BYTES = 256 << 20
ROUNDS = 21
#: About 2 ms on the GPU, in which the host queues work, so that no timing holds a launch gap.
HEAD_START_CYCLES = 4_000_000
HEAD_STARTS = 10

Launch = Callable[[], Any]
#: A compiler, or "library", and the position of a configuration.
Contender = tuple[str, int]


def queue_between_events(launch: Launch, flush: torch.Tensor) -> list[Any]:
    """Tries again if the GPU caught up with the host, since the events would time the host."""
    for _ in range(HEAD_STARTS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        flush.zero_()
        start.record()
        launch()
        end.record()
        if not start.query():
            return [start, end]
        torch.cuda._sleep(HEAD_START_CYCLES)
    raise RuntimeError("the host cannot keep ahead of the GPU")


def median_times(launches: dict[Contender, Launch]) -> dict[Contender, float]:
    """In microseconds. The order rotates, so that none always follows the hottest."""
    flush = torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")
    order = list(launches)
    events: dict[Contender, list[Any]] = {contender: [] for contender in order}
    torch.cuda._sleep(HEAD_START_CYCLES)
    for _ in range(ROUNDS):
        for contender in order:
            events[contender].append(queue_between_events(launches[contender], flush))
        order = order[1:] + order[:1]
    torch.cuda.synchronize()
    return {
        contender: 1000 * statistics.median(start.elapsed_time(end) for start, end in pairs)
        for contender, pairs in events.items()
    }


def wait_for_gpu() -> None:
    """A kernel that hangs should cost seconds, not the whole of its job's time."""
    deadline = time.monotonic() + 2
    while not torch.cuda.current_stream().query():
        if time.monotonic() > deadline:
            raise TimeoutError("a kernel does not end")


def options_of(compiler: str, problem: Problem, config: Config) -> dict[str, Any]:
    """When Triton is held to mma.sync, Despina compiles for the oldest card with the same types."""
    if compiler != "despina" or os.environ.get("DISABLE_MMA_V3") != "1":
        return config
    has_fp8 = any(array.type.startswith("fp8") for array in problem.arrays.values())
    return {**config, "arch": "sm89" if has_fp8 else "sm80"}


def configs_of(name: str, compiler: str, tune: bool) -> Sequence[Config]:
    return CASES[name].under(compiler).configs[: None if tune else 1]


def compile_ahead(job: tuple[str, str, int]) -> None:
    """Fills the compiler's disk cache."""
    name, compiler, position = job
    case = CASES[name].under(compiler)
    problem = case.problem(*case.full)
    config = options_of(compiler, problem, case.configs[position])
    device.prepare()
    kernel = load_kernel(case.kernel, compiler)
    kernel.warmup(**device.stand_ins(problem), **config, grid=(1,))._init_handles()


class Contest:
    """The launches of one problem, each checked against Triton's first."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.arguments = device.arguments_on_gpu(problem)
        self.initial = {name: self.arguments[name].clone() for name in problem.outputs}
        self.expected: dict[str, torch.Tensor] = {}
        self.launches: dict[Contender, Launch] = {}
        self.details: dict[Contender, dict[str, Any]] = {}

    def error_in_tolerances(self, name: str, actual: torch.Tensor) -> float:
        expected = self.expected.setdefault(name, actual.float().clone())
        return worst_error(actual.float(), expected) / max(self.problem.tolerance_of(name), 1e-30)

    def enter_kernel(self, contender: Contender, kernel: Any, config: Config) -> None:
        launch = partial(kernel[self.problem.grid(config)], **self.arguments, **config)
        for name, initial in self.initial.items():
            self.arguments[name].copy_(initial)
        try:
            compiled = launch()
        except Exception as error:  # noqa: BLE001
            self.details[contender] = {"failure": describe(error)}
            return
        wait_for_gpu()
        self.launches[contender] = launch
        self.details[contender] = {
            "error": max(
                self.error_in_tolerances(name, self.arguments[name]) for name in self.initial
            ),
            "registers": compiled.n_regs,
            "spills": compiled.n_spills,
            "shared": compiled.metadata.shared,
        }

    def enter_library(self, library: Callable[[SimpleNamespace], Any]) -> None:
        launch = partial(library, SimpleNamespace(**self.arguments))
        try:
            error = self.error_in_tolerances(self.problem.outputs[0], launch())
        except RuntimeError as refusal:
            self.details["library", 0] = {"failure": describe(refusal)}
            return
        self.launches["library", 0] = launch
        self.details["library", 0] = {"error": error}


def measure(name: str, tune: bool) -> dict[str, Any]:
    case = CASES[name]
    device.prepare()
    problem = case.problem(*case.full)
    contest = Contest(problem)
    for compiler in ("triton", "despina"):
        kernel = load_kernel(case.under(compiler).kernel, compiler)
        for position, config in enumerate(configs_of(name, compiler, tune)):
            contest.enter_kernel(
                (compiler, position), kernel, options_of(compiler, problem, config)
            )
        if not contest.expected:
            raise RuntimeError(f"Triton gave nothing to check against: {contest.details}")
    if problem.library is not None:
        contest.enter_library(problem.library)
    for contender, microseconds in median_times(contest.launches).items():
        contest.details[contender]["us"] = microseconds

    result: dict[str, Any] = {
        "flops": problem.flops,
        "bytes": sum(array.traffic for array in problem.arrays.values()),
        "configs": list(configs_of(name, "despina", tune)),
    }
    for (who, _), details in contest.details.items():
        result.setdefault(who, []).append(details)
    return result


def run(names: Sequence[str], tune: bool, workers: int) -> Iterator[tuple[str, Any]]:
    # Hashing its own library takes Triton a second, which the children can share.
    triton_key()
    # The slowest to compile come last in `names`, and should start first.
    jobs = [
        (name, compiler, position)
        for name in reversed(names)
        for compiler in COMPILERS
        for position in range(len(configs_of(name, compiler, tune)))
    ]
    for _ in run_isolated(compile_ahead, jobs, workers, seconds=40):
        pass  # What fails here fails again below, where it is reported.
    for name, result in run_isolated(partial(measure, tune=tune), names, seconds=40):
        details = {"failure": result.reason} if isinstance(result, Failure) else result
        yield name, {"family": CASES[name].family, **details}
