"""Random tensors on the GPU, for the workloads."""

import importlib
from typing import Any

import torch

FP8 = torch.float8_e4m3fn


def found(path: str) -> Any:
    """`module.name`, imported only when a workload runs."""
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda").to(dtype)


def scales(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="cuda").uniform_(0.01, 0.03)


def bits(*shape: int, dtype: torch.dtype) -> torch.Tensor:
    limits = torch.iinfo(dtype)
    return torch.randint(limits.min, limits.max, shape, dtype=dtype, device="cuda")


def indices(values: Any, dtype: torch.dtype = torch.int32) -> torch.Tensor:
    return torch.tensor(list(values), dtype=dtype, device="cuda")


def shuffled(count: int, dtype: torch.dtype = torch.int32) -> torch.Tensor:
    return torch.randperm(count, dtype=dtype, device="cuda")
