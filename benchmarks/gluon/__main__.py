"""Times Gluon kernels under Despina and Triton on a Hopper GPU, and compares their results."""

import argparse
import gc
import importlib
import os
import re
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from triton.runtime.cache import triton_key

from benchmarks import device, report
from benchmarks.__main__ import machine
from benchmarks.gluon.cases import LIBRARIES, REFERENCES, TUTORIALS, Step
from benchmarks.gluon.sources import Sources
from benchmarks.isolation import Failure, run_isolated
from benchmarks.loading import COMPILERS
from benchmarks.problem import worst_error
from benchmarks.speed import median_times, wait_for_gpu

FAMILIES = {"tutorials": TUTORIALS, "libraries": LIBRARIES, "all": TUTORIALS | LIBRARIES}
#: Two last places of a narrow result, and what the order of a long sum does to a wide one.
TOLERANCES = {torch.bfloat16: 2**-6, torch.float16: 2**-9, torch.float32: 1e-4}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gluon", description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of Triton, for its tutorials")
    parser.add_argument(
        "libraries", type=Path, help="the folder that holds the packages fla, sglang and vllm"
    )
    parser.add_argument("-k", dest="pattern", default="", help="a regular expression for names")
    return parser.parse_args()


def prepared(arguments: argparse.Namespace, name: str, compiler: str) -> Step:
    """On the same inputs for each compiler, and with a cache of the case's own."""
    cache = os.path.join(arguments.caches, name, compiler)
    os.environ[f"{compiler.upper()}_CACHE_DIR"] = cache
    torch.manual_seed(0)
    return (TUTORIALS | LIBRARIES)[name](Sources(compiler, arguments.checkout, arguments.libraries))


def cold_call(arguments: argparse.Namespace, job: tuple[str, str]) -> dict[str, float]:
    """A kernel of one scalar goes first, so that a process's one-time costs stay out."""
    name, compiler = job
    device.prepare()
    step = prepared(arguments, name, compiler)
    one = torch.ones(1, device="cuda")
    Sources(compiler, arguments.checkout, arguments.libraries).tutorial("01-intro").copy_scalar(
        one, one
    )
    torch.cuda.synchronize()
    gc.freeze()  # A collection of PyTorch's objects would fall on some call by chance.
    start = time.perf_counter()
    step()
    elapsed = time.perf_counter() - start
    wait_for_gpu()
    return {"ms": 1000 * elapsed}


def tensors_in(result: Any) -> list[torch.Tensor]:
    if isinstance(result, (tuple, list)):
        return [tensor for part in result for tensor in tensors_in(part)]
    return [result] if isinstance(result, torch.Tensor) else []


def error_in_tolerances(results: list[torch.Tensor], expected: list[torch.Tensor]) -> float:
    return max(
        worst_error(actual.float(), wanted.float()) / TOLERANCES[actual.dtype]
        for actual, wanted in zip(results, expected, strict=True)
    )


def contest(arguments: argparse.Namespace, name: str) -> dict[str, Any]:
    device.prepare()
    steps, results = {}, {}
    for compiler in COMPILERS:
        steps[compiler, 0] = prepared(arguments, name, compiler)
        results[compiler] = tensors_in(steps[compiler, 0]())
        wait_for_gpu()
    torch.manual_seed(0)
    expected = [REFERENCES[name]()] if name in REFERENCES else results["triton"]
    errors = {compiler: error_in_tolerances(results[compiler], expected) for compiler in COMPILERS}
    times = median_times(steps)
    return {
        "despina": {"us": times["despina", 0], "error": errors["despina"]},
        "triton": {"us": times["triton", 0]},
        "note": report.failure_of({"error": errors["triton"]}),
    }


def outcome(result: Any) -> Any:
    return {"failure": result.reason} if isinstance(result, Failure) else result


def row(name: str, speed: dict[str, Any], cold: dict[str, Any]) -> str:
    for details in (speed, speed.get("despina", {}), *cold.values()):
        if failure := report.failure_of(details):
            return f"{name:34}{failure}"
    parts = [
        f"{result['despina'][unit]:7.1f} and {result['triton'][unit]:7.1f} {unit}"
        f"{report.time_ratio(result):6.2f}"
        for result, unit in ((speed, "us"), (cold, "ms"))
    ]
    note = f"; Triton's is {speed['note']}" if speed["note"] else ""
    return f"{name:34}{parts[0]};  cold {parts[1]}{note}"


def main() -> int:
    arguments = parse_arguments()
    names = [name for name in TUTORIALS | LIBRARIES if re.search(arguments.pattern, name)]
    print(", ".join(f"{name} {value}" for name, value in machine(True).items()), flush=True)
    triton_key()
    for compiler in COMPILERS:
        importlib.import_module(f"{compiler}.experimental.gluon")
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    cold: dict[str, Any] = {name: {} for name in names}
    speed: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as arguments.caches:
        # One at a time, since processes that share a GPU wait for each other in its driver.
        jobs = [(name, compiler) for name in names for compiler in COMPILERS]
        for (name, compiler), result in run_isolated(partial(cold_call, arguments), jobs):
            cold[name][compiler] = outcome(result)
        for name, result in run_isolated(partial(contest, arguments), names):
            speed[name] = outcome(result)
            print(row(name, speed[name], cold[name]), flush=True)
    for family, cases in FAMILIES.items():
        for label, results in (("speed", speed), ("cold call", cold)):
            own = {name: results[name] for name in names if name in cases}
            print(report.time_summary(f"{family}, {label}", own))
    return int(any(map(report.despina_failed, [*speed.values(), *cold.values()])))


if __name__ == "__main__":
    sys.exit(main())
