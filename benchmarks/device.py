"""A benchmark's arguments as PyTorch tensors on the GPU."""

import importlib
from typing import Any

import torch

from benchmarks.loading import COMPILERS
from benchmarks.problem import Array, Problem


def prepare() -> None:
    """Starts CUDA in this process."""
    torch.zeros(1, device="cuda")
    torch.backends.cuda.matmul.allow_tf32 = True
    for compiler in COMPILERS:
        importlib.import_module(compiler).set_allocator(allocate_scratch)


def allocate_scratch(size: int, alignment: int, stream: int | None) -> torch.Tensor:
    return torch.empty(size, dtype=torch.int8, device="cuda")


def torch_type(array: Array) -> torch.dtype:
    return getattr(torch, array.dtype.name)


def filled(array: Array) -> torch.Tensor:
    if array.fill == "normal":
        values = torch.randn(array.shape, device="cuda") * array.high
    elif array.fill == "uniform":
        values = torch.empty(array.shape, device="cuda").uniform_(array.low, array.high)
    elif array.fill == "integers":
        values = torch.randint(int(array.low), int(array.high), array.shape, device="cuda")
    elif array.fill == "given":
        values = torch.from_numpy(array.values).cuda()
    else:
        values = torch.full(array.shape, array.poison, device="cuda")
    return values.to(torch_type(array))


def arguments_on_gpu(problem: Problem) -> dict[str, Any]:
    return problem.arguments | {name: filled(array) for name, array in problem.arrays.items()}


def stand_ins(problem: Problem) -> dict[str, Any]:
    """Arguments that compile as the real ones do, but cannot be run on."""
    return problem.arguments | {
        name: torch.empty(1, dtype=torch_type(array), device="cuda")
        for name, array in problem.arrays.items()
    }
