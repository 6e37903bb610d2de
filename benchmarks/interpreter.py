"""Despina's checked mode against Triton's interpreter, on the small problems. It needs no GPU."""

import os
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from benchmarks.cases import CASES
from benchmarks.compile_time import for_both_compilers
from benchmarks.loading import load_kernel
from benchmarks.problem import worst_error

REPEATS = 3


def as_tensor(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return torch.from_numpy(value.view(np.uint8)).view(getattr(torch, value.dtype.name))


def measure(job: tuple[str, str]) -> dict[str, Any]:
    name, compiler = job
    case = CASES[name].under(compiler)
    problem, config = case.problem(*case.small), case.configs[0]
    kernel = load_kernel(case.kernel, compiler)
    expected = problem.expected(problem.on_host())
    times = []
    for _ in range(REPEATS):
        arrays = problem.on_host()
        tensors = {key: as_tensor(value) for key, value in arrays.items()}
        start = time.process_time()
        kernel[problem.grid(config)](**tensors, **config)
        times.append(time.process_time() - start)
    for output, values in expected.items():
        if worst_error(arrays[output].astype(np.float64), values) > problem.tolerance_of(output):
            return {"failure": f"wrong values in {output}"}
    return {"ms": 1000 * min(times)}


def run(names: Sequence[str]) -> Iterator[tuple[str, Any]]:
    os.environ.update(DESPINA_CHECK="1", TRITON_INTERPRET="1")
    return for_both_compilers(measure, names, workers=1)
