"""Times Despina's CPU code against PyTorch's, with the same threads, and checks the results.

python -m benchmarks.cpu [--threads N | --cpu-time] [--compile] [WORD ...]
"""

import argparse
import ctypes
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._inductor.cpu_vec_isa import pick_vec_isa

from benchmarks.cpu_cases import CASES, Contest, matmul
from benchmarks.problem import worst_error
from despina._native import cpu as native
from despina._native import runtime as native_runtime

ROUNDS = 5
#: Longer than either side's threads go on spinning after their work.
SETTLE_SECONDS = 0.02
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4

Clock = Callable[[], float]


def recycle_memory() -> None:
    """Spares PyTorch the page faults where an operator can only allocate its result."""
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def seconds_for(clock: Clock, action: Callable[[], Any], calls: int = 1) -> float:
    start = clock()
    for _ in range(calls):
        action()
    return (clock() - start) / calls


def race(clock: Clock, actions: dict[str, Callable[[], Any]], seconds: float) -> dict[str, float]:
    """The time that a tenth of each one's runs beat. They take turns, so that a busy spell slows
    them all."""
    samples: dict[str, list[float]] = {name: [] for name in actions}
    for _ in range(ROUNDS):
        for name, action in actions.items():
            time.sleep(SETTLE_SECONDS)
            end = clock() + seconds / ROUNDS
            action()  # It wakes the threads and fills the caches.
            once = seconds_for(time.perf_counter, action) if clock() < end else math.inf
            calls = max(1, int(1e-4 / once))
            samples[name].append(seconds_for(clock, action, calls))
            while clock() < end:
                samples[name].append(seconds_for(clock, action, calls))
    return {name: sorted(times)[len(times) // 10] for name, times in samples.items()}


def on_threads(count: int, action: Callable[[], Any]) -> Callable[[], Any]:
    def run() -> None:
        before = native_runtime.cpu_threads()
        native.set_threads(count)
        action()
        native.set_threads(before)

    return run


def measure(name: str, contest: Contest, options: argparse.Namespace) -> float:
    """Prints one row of the table, and returns the time that compiling took."""
    clock = time.thread_time if options.cpu_time else time.perf_counter
    compiling = seconds_for(clock, contest.ours.prepare)
    contest.ours.run()
    actions = {
        "ours": contest.ours.run,
        "eager": contest.eager or (lambda: contest.formula(*contest.inputs)),
    }
    if options.compile and not contest.flops:
        compiled = torch.compile(contest.formula, dynamic=False)
        actions["compiled"] = lambda: compiled(*contest.inputs)
    result = contest.output.to(torch.float32, copy=True)
    for peer in list(actions)[1:]:
        contest.output.fill_(math.nan)
        error = worst_error(result, actions[peer]().float())
        if error > contest.tolerance:
            raise SystemExit(f"{name}: the result differs from {peer} PyTorch's by {error:.1e}")
    if contest.flops and options.threads > 1:
        actions["alone"] = on_threads(1, contest.ours.run)

    times = race(clock, actions, options.seconds)
    ours = times["ours"]
    cells = [
        name,
        f"{ours * 1e6:,.1f}",
        f"{contest.flops / ours / 1e9:.0f}" if contest.flops else "",
    ]
    for peer in ("eager", "compiled", "alone"):
        cells.append(f"{times[peer] / ours:.2f}" if peer in times else "")
    print("|", " | ".join([*cells, f"{compiling * 1e3:.0f}"]), "|", flush=True)
    return compiling


def resident_kibibytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0])


def describe_memory() -> str:
    """Call it before any other launch, which would leave its threads' memory for this one."""
    small, large = matmul(512, 128, 64), matmul(1664, 128, 64)
    small.eager()  # It starts the threads.
    small.ours.prepare()
    large.ours.prepare()
    # What a launch frees from here on stays resident, so this finds the peak.
    ctypes.CDLL(None).malloc_trim(0)
    before, growth = resident_kibibytes(), []
    for contest in (small, large):
        contest.ours.run()
        growth.append(resident_kibibytes() - before)
    return (
        f"Memory beyond the arguments, for a matmul whose tiles hold 128 KiB: {growth[0]} KiB, "
        f"and {growth[1]} KiB with ten times the elements"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run the cases whose names hold one of these")
    parser.add_argument("--threads", type=int, default=native_runtime.cpu_threads())
    parser.add_argument("--seconds", type=float, default=0.3, help="for each side of each case")
    parser.add_argument("--compile", action="store_true", help="time torch.compile as well")
    parser.add_argument(
        "--cpu-time", action="store_true", help="for a busy machine: one thread, by its own clock"
    )
    options = parser.parse_args()
    if options.cpu_time:
        options.threads = 1
    if reason := native_runtime.unavailable_reason("cpu"):
        raise SystemExit(reason)
    if options.compile and not pick_vec_isa():
        raise SystemExit(
            "torch.compile can write only scalar code here, which would be no contest. "
            "With conda-forge's PyTorch, put its libsleef.so in LD_PRELOAD"
        )

    recycle_memory()
    torch.set_num_threads(options.threads)
    native.set_threads(options.threads)
    print(f"{native.key()}; PyTorch {torch.__version__}; {options.threads} threads\n")
    print("| case | µs | GFLOP/s | × eager | × torch.compile | × one thread | compile, ms |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    chosen = [name for name in CASES if any(word in name for word in options.words or [""])]
    with tempfile.TemporaryDirectory() as caches:
        os.environ["DESPINA_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = caches
        memory = describe_memory()
        compile_times = []
        for number, name in enumerate(chosen):
            os.environ["DESPINA_CACHE_DIR"] = os.path.join(caches, str(number))
            compile_times.append(measure(name, CASES[name](), options))
    print(f"\nMedian cold compile: {statistics.median(compile_times) * 1e3:.0f} ms")
    print(memory)


if __name__ == "__main__":
    main()
