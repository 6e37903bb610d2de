"""`triton._internal_testing`: what Triton's test suite expects to find in the package it tests."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection
from typing import Any

import numpy
import pytest
import torch

from despina import language
from despina.compat import driver, knobs
from despina.compat.processes import run_in_process, use_process_pool
from despina.devices import GPUTarget
from despina.frontend.signatures import element_type
from despina.runtime import TensorWrapper, reinterpret

__all__ = ["run_in_process", "use_process_pool"]

int_dtypes = [f"int{bits}" for bits in (8, 16, 32, 64)]
uint_dtypes = [f"u{name}" for name in int_dtypes]
integral_dtypes = [*int_dtypes, *uint_dtypes]
float_dtypes = [f"float{bits}" for bits in (16, 32, 64)]
float_dtypes_with_bfloat16 = [*float_dtypes, "bfloat16"]
dtypes = [*integral_dtypes, *float_dtypes]
dtypes_with_bfloat16 = [*dtypes, "bfloat16"]
torch_float8_dtypes = ["float8_e4m3fn", "float8_e5m2"]
torch_dtypes = ["bool", *int_dtypes, "uint8", *float_dtypes_with_bfloat16]
tma_dtypes = sorted(name for name in dtypes_with_bfloat16 if not name.endswith("64"))


def is_interpreter() -> bool:
    return bool(knobs.runtime.interpret)


def get_current_target() -> GPUTarget | None:
    return None if is_interpreter() else driver.active.get_current_target()


def get_arch() -> str:
    target = get_current_target()
    return str(target.arch) if target else ""


def _is_nvidia(lowest: int = 0, below: int = 1000) -> Callable[..., bool]:
    def test(*unused: Any, **ignored: Any) -> bool:
        target = get_current_target()
        return target is not None and target.backend == "cuda" and lowest <= target.arch < below

    return test


is_cuda = _is_nvidia()
is_ampere_or_newer = _is_nvidia(80)
is_hopper = _is_nvidia(90, 100)
is_hopper_or_newer = supports_tma = supports_ws = _is_nvidia(90)
is_blackwell = _is_nvidia(100, 110)
is_blackwell_ultra = _is_nvidia(103, 104)
is_rubin = _is_nvidia(107, 108)
supports_clc = _is_nvidia(100)
is_sm12x = _is_nvidia(120, 130)
requires_tma = pytest.mark.skipif(not supports_tma(), reason="needs sm_90 or later")


def tma_skip_msg(byval_only: bool = False) -> str:
    return "needs sm_90 or later"


def skip_if_unsupported_cluster_size(num_ctas: int) -> None:
    if num_ctas > 1 and is_cuda() and not is_hopper_or_newer():
        pytest.skip("clusters need sm_90 or later")


def is_compile_warmup() -> bool:
    """Triton can run its suite once just to fill its cache. Despina never does."""
    return False


def random_int(low: int, high: int, *, warmup_value: Any = None, **choices: Any) -> int:
    return int(torch.randint(low, high, (), **choices))


def random_float(*, warmup_value: Any = None, **choices: Any) -> float:
    return float(torch.rand((), **choices))


def get_hip_lds_size() -> int:
    return 160 * 1024 if get_arch() == "gfx950" else 64 * 1024


def is_cpu() -> bool:
    target = get_current_target()
    return target is not None and target.backend == "cpu"


_AMD_FAMILIES: dict[str, str | tuple[str, ...]] = {
    "is_hip": "gfx",
    "is_hip_cdna": "gfx9",
    "is_hip_cdna2": "gfx90a",
    "is_hip_cdna3": "gfx942",
    "is_hip_cdna3_or_newer": ("gfx942", "gfx950"),
    "is_hip_cdna4": "gfx950",
    "is_hip_rdna": "gfx1",
    "is_hip_rdna3": "gfx11",
    "is_hip_rdna4": "gfx120",
}
"""How the names of the processors start for which each test holds."""


def __getattr__(name: str) -> Callable[[], bool]:
    if not name.startswith(("is_hip", "is_xpu")):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return lambda: name in _AMD_FAMILIES and get_arch().startswith(_AMD_FAMILIES[name])


def numpy_random(
    shape: Any, dtype_str: str, rs: Any = None, low: int | None = None, high: int | None = None
) -> Any:
    """The suite's tolerances were set on these very draws. No integer is zero, so any may divide;
    bf16 comes as float32, and an 8-bit float as its bits."""
    generator = rs or numpy.random.RandomState(17)
    if dtype_str in integral_dtypes:
        limits = numpy.iinfo(dtype_str)
        lowest = limits.min if low is None else max(limits.min, low)
        highest = limits.max if high is None else min(limits.max, high)
        drawn = generator.randint(lowest, highest, shape, dtype_str)
        return numpy.where(drawn == 0, drawn.dtype.type(1), drawn)
    if "float8" in dtype_str:
        return generator.randint(20, 40, shape, "int8")
    normal = generator.standard_normal(shape)
    if dtype_str == "bfloat16":
        return (normal.astype("float32").view("uint32") >> 16 << 16).view("float32")
    return normal > 0 if dtype_str in ("bool", "bool_", "int1") else normal.astype(dtype_str)


def to_triton(x: Any, device: Any, dst_type: str | None = None) -> Any:
    name = x.dtype.name
    if name in uint_dtypes:
        return reinterpret(to_triton(x.astype(name[1:]), device), getattr(language, name))
    tensor = torch.tensor(x, device=device)
    if dst_type and "float8" in dst_type:
        return reinterpret(tensor, getattr(language, dst_type))
    return tensor.bfloat16() if (name, dst_type) == ("float32", "bfloat16") else tensor


def unwrap_tensor(tensor: Any) -> Any:
    return tensor.base if isinstance(tensor, TensorWrapper) else tensor


def to_numpy(x: Any) -> Any:
    tensor = unwrap_tensor(x).cpu()
    values = (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy()
    return values.astype(torch_dtype_name(x.dtype)) if isinstance(x, TensorWrapper) else values


def torch_dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def str_to_triton_dtype(name: str) -> Any:
    return language.str_to_ty(element_type(name))


def default_alloc_fn(size: int, alignment: int, stream: int | None) -> Any:
    return torch.empty(size, dtype=torch.int8, device=driver.active.get_active_torch_device())


def _fresh_knobs_impl(skipped_attr: Collection[str] | None = None) -> tuple[Any, Any]:
    """A function that clears the knobs and returns them, and one that puts them back."""
    undo = contextlib.ExitStack()

    def clear() -> Any:
        undo.callback(setattr, knobs, "propagate_env", knobs.propagate_env)
        for name, group in vars(knobs).items():
            if isinstance(group, knobs.base_knobs) and name not in (skipped_attr or ()):
                undo.enter_context(group.scope())
                group.reset()
                for knob in group.knob_descriptors.values():
                    os.environ.pop(knob.key, None)
        return knobs

    return clear, undo.close
