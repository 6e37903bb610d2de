"""What clusters gain: `python -m benchmarks.clusters [CASE ...]` on an NVIDIA GPU from sm_90 on.

Each configuration runs with no cluster and in each way below, all taking turns. A `!` marks a
result whose bits differ, and a `-` a way that made no cluster.
"""

import sys
from functools import partial
from typing import Any

import torch

from benchmarks import device
from benchmarks.cases import CASES
from benchmarks.isolation import Failure, run_isolated
from benchmarks.loading import load_kernel
from benchmarks.problem import Config
from benchmarks.speed import median_times, wait_for_gpu

WAYS = ("alone", "multicast=2", "multicast=4", "num_ctas=2")
USUAL = ("block_scales", "few_tiles", "matmul_f16_ragged", "matmul_f16_4096", "attention_d128")
WORKERS = 8


def config_of(way: str, config: Config) -> Config:
    """With `num_ctas` a tile has twice the rows, so that each block's stays the same."""
    if way == "num_ctas=2":
        taller = {name: 2 * size for name, size in config.items() if name == "BLOCK_M"}
        return config | taller | {"num_ctas": 2}
    return config | {"multicast": 1 if way == "alone" else int(way.partition("=")[2])}


def compile_ahead(job: tuple[str, int, str]) -> None:
    name, position, way = job
    case = CASES[name]
    problem, config = case.problem(*case.full), config_of(way, case.configs[position])
    kernel = load_kernel(case.kernel, "despina")
    kernel.warmup(**device.stand_ins(problem), **config, grid=problem.grid(config))._init_handles()


def row_of(name: str, kernel: Any, arguments: dict[str, Any], config: Config) -> str:
    problem = CASES[name].problem(*CASES[name].full)
    result, expected = arguments[problem.outputs[0]], None
    launches, marks = {}, {}
    for way in WAYS:
        own = config_of(way, config)
        launches[way, 0] = partial(kernel[problem.grid(own)], **arguments, **own)
        result.zero_()
        text = launches[way, 0]().asm["ptx"]
        wait_for_gpu()
        expected = result.clone() if expected is None else expected
        marks[way] = "!" * (not torch.equal(result, expected)) + "-" * (
            "barrier.cluster" not in text
        )
    times = median_times(launches)
    alone = times["alone", 0]
    gains = "".join(f"{alone / times[way, 0]:>11.2f}{marks[way]:2}" for way in WAYS[1:])
    return f"{name:26}{tuple(config.values())!s:24}{alone:8.1f}{gains}"


def measure(name: str) -> str:
    case = CASES[name]
    kernel = load_kernel(case.kernel, "despina")
    arguments = device.arguments_on_gpu(case.problem(*case.full))
    return "\n".join(row_of(name, kernel, arguments, config) for config in case.configs)


def main() -> None:
    names = sys.argv[1:] or USUAL
    jobs = [
        (name, position, way)
        for name in names
        for position in range(len(CASES[name].configs))
        for way in WAYS
    ]
    for _ in run_isolated(compile_ahead, jobs, WORKERS):
        pass  # What fails here fails again below, where it is reported.
    print(f"{'speed beside a block alone':50}{'its µs':>8}" + "".join(f"{w:>13}" for w in WAYS[1:]))
    for name, rows in run_isolated(measure, names):
        print(f"{name}: {rows.reason}" if isinstance(rows, Failure) else rows, flush=True)


if __name__ == "__main__":
    main()
