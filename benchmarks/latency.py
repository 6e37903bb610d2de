"""What the host waits for: a first call with empty caches, a launch, an import."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from benchmarks import device
from benchmarks.cases import CASES
from benchmarks.compile_time import WARM_UP, for_both_compilers
from benchmarks.isolation import Failure, run_isolated
from benchmarks.loading import COMPILERS, empty_caches, load_kernel

LAUNCHES_IN_BATCH = 500
BATCHES = 15

IMPORT = """
import time
start = time.perf_counter()
import {compiler}, {compiler}.language
print(time.perf_counter() - start)
"""

FIRST_KERNEL = """
import time, torch
from benchmarks.loading import load_kernel
kernel = load_kernel("elementwise.add", "{compiler}")
x, out = torch.ones(4096, device="cuda"), torch.zeros(4096, device="cuda")
torch.cuda.synchronize()
start = time.perf_counter()
kernel[(4,)](x, x, out, 4096, BLOCK=1024)
torch.cuda.synchronize()
print(time.perf_counter() - start)
assert (out == 2).all()
"""


def cold_call(job: tuple[str, str]) -> dict[str, float]:
    """The small problem is specialised as the full one is, and takes no time to run."""
    name, compiler = job
    case = CASES[name].under(compiler)
    problem, config = case.problem(*case.small), case.configs[0]
    with empty_caches():
        device.prepare()
        one = torch.ones(1, device="cuda")
        load_kernel(WARM_UP, compiler)[(1,)](one, one)
        arguments = device.arguments_on_gpu(problem)
        kernel = load_kernel(case.kernel, compiler)
        torch.cuda.synchronize()
        start = time.perf_counter()
        kernel[problem.grid(config)](**arguments, **config)
        torch.cuda.synchronize()
        return {"ms": 1000 * (time.perf_counter() - start)}


def run_cold(names: Sequence[str], workers: int) -> Iterator[tuple[str, Any]]:
    return for_both_compilers(cold_call, names, workers)


def launch_times(launches: dict[str, Callable[[], Any]]) -> dict[str, Any]:
    times: dict[str, list[float]] = {compiler: [] for compiler in launches}
    for _ in range(BATCHES):
        for compiler, launch in launches.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(LAUNCHES_IN_BATCH):
                launch()
            times[compiler].append((time.perf_counter() - start) / LAUNCHES_IN_BATCH)
    return {compiler: {"us": 1e6 * statistics.median(each)} for compiler, each in times.items()}


def plain_launch(compiler: str) -> Callable[[], Any]:
    kernel = load_kernel("elementwise.scaled_add", compiler)
    x, y, out = (torch.ones(1024, device="cuda") for _ in range(3))
    return lambda: kernel[(1,)](x, y, out, 1024, 2.0, BLOCK=1024)


def matmul_launch(compiler: str) -> Callable[[], Any]:
    """Despina builds tensor maps for this one."""
    kernel = load_kernel("matmul.matmul", compiler)
    a, b, c = (torch.ones((64, 64), device="cuda", dtype=torch.float16) for _ in range(3))
    return lambda: kernel[(1,)](
        a, b, c, 64, 64, 64, 64, 1, 64, 1, 64, BLOCK_M=64, BLOCK_N=64, BLOCK_K=32
    )


def in_new_processes(script: str, repeats: int) -> dict[str, Any]:
    """The median of the seconds that the script prints."""
    times: dict[str, list[float]] = {compiler: [] for compiler in COMPILERS}
    for compiler in COMPILERS * repeats:
        with empty_caches():
            command = [sys.executable, "-c", script.format(compiler=compiler)]
            times[compiler].append(float(subprocess.check_output(command, text=True)))
    return {compiler: {"ms": 1000 * statistics.median(each)} for compiler, each in times.items()}


def measure_start(name: str) -> dict[str, Any]:
    if name == "import":
        return in_new_processes(IMPORT, repeats=5)
    if name == "first kernel":
        return in_new_processes(FIRST_KERNEL, repeats=1)
    device.prepare()
    launch = plain_launch if name == "launch" else matmul_launch
    return launch_times({compiler: launch(compiler) for compiler in COMPILERS})


def run_start() -> Iterator[tuple[str, Any]]:
    names = ["launch", "launch of a matmul", "import", "first kernel"]
    for name, result in run_isolated(measure_start, names):
        yield name, {"failure": result.reason} if isinstance(result, Failure) else result
