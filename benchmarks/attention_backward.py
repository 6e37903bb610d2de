"""Attention's whole backward pass, as three kernels at their best configurations, against cuDNN."""

import sys
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from benchmarks import device
from benchmarks.cases import CASES
from benchmarks.cases.attention import F16_PROBABILITIES, cudnn
from benchmarks.loading import COMPILERS, load_kernel
from benchmarks.problem import worst_error
from benchmarks.speed import Contender, Launch, median_times

SHAPES = ("d64", "d128_causal")
GRADIENTS = ("DQ", "DK", "DV")
DELTA_ROWS = 64


def launches_of(name: str, compiler: str, values: dict[str, Any]) -> list[Launch]:
    """One for each configuration of a benchmark, on these values."""
    case = CASES[name]
    problem = case.problem(*case.full)
    kernel = load_kernel(case.kernel, compiler)
    arguments = {key: values[key] for key in problem.arguments}
    return [partial(kernel[problem.grid(config)], **arguments, **config) for config in case.configs]


def fastest(launches: Sequence[Launch]) -> Launch:
    for launch in launches:
        launch()
    times = median_times({("", position): launch for position, launch in enumerate(launches)})
    return launches[min(times, key=times.__getitem__)[1]]


def backward_pass(shape: str, compiler: str, values: dict[str, Any]) -> Launch:
    launches_of(f"attention_{shape}", compiler, values)[0]()
    delta = load_kernel("attention.backward_delta", compiler)
    steps: list[Launch] = [
        partial(
            delta[(values["Delta"].numel() // DELTA_ROWS,)],
            *(values[key] for key in ("Out", "DOut", "Delta", "DIM")),
            DELTA_ROWS,
        )
    ]
    for part in ("keys", "queries"):
        steps.append(fastest(launches_of(f"attention_backward_{part}_{shape}", compiler, values)))
    return lambda: [step() for step in steps]


def distance(ours: Sequence[torch.Tensor], theirs: Sequence[torch.Tensor]) -> float:
    return max(worst_error(a.float(), b.float()) for a, b in zip(ours, theirs, strict=True))


def measure(shape: str) -> bool:
    """Prints a row for each contender, and returns whether the compilers' gradients agree."""
    values: dict[str, Any] = {}
    for part in ("", "backward_keys_", "backward_queries_"):
        case = CASES[f"attention_{part}{shape}"]
        values |= device.arguments_on_gpu(case.problem(*case.full))
    leaves = {key: values[key].detach().requires_grad_() for key in "QKV"}
    out = cudnn(SimpleNamespace(**leaves, CAUSAL=values["CAUSAL"]))
    library = partial(
        torch.autograd.grad, out, list(leaves.values()), values["DOut"], retain_graph=True
    )

    launches: dict[Contender, Launch] = {("cuDNN", 0): library}
    gradients = {"cuDNN": library()}
    for compiler in COMPILERS:
        launches[compiler, 0] = backward_pass(shape, compiler, values)
        for key in GRADIENTS:
            values[key].fill_(torch.nan)
        launches[compiler, 0]()
        gradients[compiler] = tuple(values[key].clone() for key in GRADIENTS)
    errors = {who: distance(gradients["despina"], theirs) for who, theirs in gradients.items()}
    times = median_times(launches)
    for (who, _), time in times.items():
        ratio = time / times["despina", 0]
        print(f"{shape:12} {who:8} {time:6.0f} us {ratio:5.2f}  differs by {errors[who]:.1e}")
    return errors["triton"] <= F16_PROBABILITIES


def main() -> int:
    device.prepare()
    print(torch.cuda.get_device_name())
    agreements = [measure(shape) for shape in SHAPES]
    return int(not all(agreements))


if __name__ == "__main__":
    sys.exit(main())
