"""`triton._C`, its `libtriton`, and the `gluon_ir`, `ir` and `nvidia` within that."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Sequence
from typing import Any

from despina._native import runtime as native
from despina.compat.jit import native_specialize_impl
from despina.devices import current_gpu

__all__ = ["native_specialize_impl"]

libtriton = gluon_ir = ir = nvidia = cublas = sys.modules[__name__]


_BEARING_ON_CODE = (
    *("DESPINA_CPU_TARGET", "DISABLE_PTXAS_OPT", "PTXAS_OPTIONS", "TRITON_DEFAULT_FP_FUSION"),
    *("TRITON_DISABLE_LINE_INFO", "TRITON_F32_DEFAULT", "TRITON_FORCE_DISABLE_FP_FUSION"),
    *("TRITON_OVERRIDE_ARCH", "TRITON_PTXAS_BLACKWELL_PATH", "TRITON_PTXAS_PATH"),
)


def get_cache_invalidating_env_vars() -> dict[str, str]:
    return {name: os.environ[name] for name in _BEARING_ON_CODE if name in os.environ}


class context:
    """Despina's IR needs none."""


def load_dialects(context: Any) -> None:
    """Nor has it any dialects."""


def make_cga_layout(
    ctas_per_cga: Sequence[int], cta_split_num: Sequence[int], cta_order: Sequence[int]
) -> list[list[int]]:
    """The bases of a cluster's blocks. Those beyond an axis's split hold copies."""

    def basis(axis: int, step: int) -> list[int]:
        return [step if other == axis else 0 for other in range(len(cta_order))]

    return [
        basis(axis, (1 << bit) % cta_split_num[axis])
        for axis in cta_order
        for bit in range(ctas_per_cga[axis].bit_length() - 1)
    ]


_allocations: dict[int, Any] = {}


def device_malloc(size: int) -> int:
    memory = native.cuda.Memory(current_gpu(), size)
    _allocations[memory.address] = memory
    return int(memory.address)


def device_free(address: int) -> None:
    del _allocations[address]


def copy_host_to_device(address: int, data: bytes) -> None:
    staged = ctypes.create_string_buffer(bytes(data))
    native.cuda.copy_now(current_gpu(), address, ctypes.addressof(staged), len(staged) - 1)


def copy_device_to_host(address: int, size: int) -> bytes:
    staged = ctypes.create_string_buffer(size)
    native.cuda.copy_now(current_gpu(), ctypes.addressof(staged), address, size)
    return staged.raw


def synchronize() -> None:
    native.cuda.synchronize(current_gpu())


class CublasLt:
    """The product that Triton's tutorials compare with, made by PyTorch's cuBLAS."""

    def __init__(self, workspace: Any) -> None:
        pass

    def matmul(self, a: Any, b: Any, c: Any) -> None:
        """Sets `c` to `a` times the transpose of `b`."""
        import torch

        if a.element_size() > 1:
            torch.matmul(a, b.T, out=c)
        else:
            one = torch.ones((), device=a.device)
            torch._scaled_mm(a, b.T, one, one, out_dtype=c.dtype, use_fast_accum=True, out=c)
