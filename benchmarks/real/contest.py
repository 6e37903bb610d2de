"""Times one recording under both compilers, on the same inputs, and compares their results."""

import contextlib
import importlib
import multiprocessing
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks import device
from benchmarks.isolation import describe
from benchmarks.loading import COMPILERS
from benchmarks.real.launches import Descriptor, Launch, Memory, Recording, View
from benchmarks.real.portable import Reader
from benchmarks.speed import median_times, wait_for_gpu

#: The norm of the difference between the two results, over the norm of Triton's.
TOLERANCE = 0.02
#: Workers load and compile at once, and take turns on the card.
CARD = multiprocessing.Lock()

Tensors = dict[Memory, torch.Tensor]


def load(path: Path, compiler: str) -> Recording:
    with path.open("rb") as file:
        return Reader(file, compiler).load()


def realised(value: Any, compiler: str, tensor_of: Callable[[View], torch.Tensor]) -> Any:
    if isinstance(value, View):
        return tensor_of(value)
    if isinstance(value, Descriptor):
        module = importlib.import_module(f"{compiler}.tools.tensor_descriptor")
        base = tensor_of(value.base)
        return module.TensorDescriptor(base, value.shape, value.strides, value.block_shape)
    if type(value) in (tuple, list):
        return type(value)(realised(item, compiler, tensor_of) for item in value)
    return value


def prepared(launch: Launch, compiler: str, tensors: Tensors) -> tuple[Any, Callable[[], Any]]:
    """The kernel, compiled and loaded, and what launches it in the way that it was recorded."""
    arguments = realised(launch.arguments, compiler, lambda view: view.of(tensors[view.memory]))
    if launch.source is None:
        kernel = launch.function.warmup(*arguments, grid=launch.grid, **launch.options)
        run = partial(launch.function[launch.grid], *arguments, **launch.options)
    else:
        module = importlib.import_module(f"{compiler}.compiler")
        source = module.ASTSource(launch.function, *launch.source)
        kernel = module.compile(source, options=launch.options)
        run = partial(kernel[launch.grid], *arguments)
    kernel._init_handles()
    return kernel, run


def difference(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """Sampled inputs can make results overflow. Few may do so under one compiler alone."""
    if torch.equal(actual.view(torch.uint8), expected.view(torch.uint8)):
        return 0.0
    actual, expected = actual.float(), expected.float()
    is_usual, should_be = actual.abs() < 1e15, expected.abs() < 1e15
    both = is_usual & should_be
    norm = torch.where(both, expected, 0).norm() + 1e-30
    error = torch.where(both, actual - expected, 0).norm() / norm
    return max(float(error), float((is_usual != should_be).float().mean()))


class Contest:
    def __init__(self, path: Path, compilers: tuple[str, ...]) -> None:
        self.recordings = {compiler: load(path, compiler) for compiler in compilers}
        self.memories = self.recordings[compilers[0]].memories
        self.tensors = [
            torch.empty(each.count, dtype=each.dtype, device="cuda") for each in self.memories
        ]
        self.runs: dict[tuple[str, int], Callable[[], Any]] = {}
        self.details: dict[tuple[str, int], dict[str, Any]] = {}

    def compile(self) -> None:
        for compiler, recording in self.recordings.items():
            tensors = dict(zip(recording.memories, self.tensors, strict=True))
            for position, launch in enumerate(recording.launches):
                try:
                    kernel, self.runs[compiler, position] = prepared(launch, compiler, tensors)
                    details = {"registers": kernel.n_regs, "spills": kernel.n_spills}
                except Exception as error:  # noqa: BLE001
                    details = {"failure": describe(error)}
                self.details[compiler, position] = details

    def check(self) -> None:
        """Each configuration is compared with the first compiler's."""
        torch.manual_seed(0)
        initial = [memory.made() for memory in self.memories]
        expected: dict[int, list[torch.Tensor]] = {}
        for (compiler, position), run in self.runs.items():
            for tensor, values in zip(self.tensors, initial, strict=True):
                tensor.copy_(values)
            run()
            wait_for_gpu()
            if position not in expected:
                expected[position] = [tensor.clone() for tensor in self.tensors]
                continue
            errors = map(difference, self.tensors, expected[position])
            self.details[compiler, position]["error"] = max(errors) / TOLERANCE

    def time(self) -> None:
        for contender, microseconds in median_times(self.runs).items():
            self.details[contender]["us"] = microseconds


@contextlib.contextmanager
def turn_on_card() -> Any:
    # A worker that was killed during its turn never gives it up.
    CARD.acquire(timeout=20)
    try:
        yield
        torch.cuda.synchronize()
    finally:
        with contextlib.suppress(ValueError):
            CARD.release()


def measure(path: Path, compilers: tuple[str, ...] = COMPILERS[::-1]) -> dict[str, Any]:
    if not torch.cuda.is_initialized():
        with turn_on_card():
            device.prepare()
    contest = Contest(path, compilers)
    contest.compile()
    with turn_on_card():
        contest.check()
        contest.time()
    recording = contest.recordings[compilers[0]]
    result: dict[str, Any] = {"count": recording.count, "grid": recording.launches[0].grid}
    for (compiler, _), details in contest.details.items():
        result.setdefault(compiler, []).append(details)
    del contest
    if torch.cuda.memory_reserved() > 2 << 30:
        torch.cuda.empty_cache()
    return result
