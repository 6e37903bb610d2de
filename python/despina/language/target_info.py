"""Questions about the target, which kernels may ask as well as host code."""

from __future__ import annotations

from typing import Any

from despina.devices import GPUTarget, amd_target
from despina.extensions import extensions
from despina.language.core import active_translation, operation


@operation
def current_target() -> Any:
    """The target being compiled for; outside a kernel, that of the active device."""
    compiling = active_translation.get(None)
    arch = str(getattr(compiling and compiling.options, "arch", ""))
    if arch.startswith("sm"):
        return GPUTarget("cuda", int(arch.strip("sm_af")), 32)
    if arch.startswith("gfx"):
        return amd_target(arch)
    if arch == "opencl":
        return GPUTarget("opencl", 0, 32)
    return GPUTarget("cpu", 0, 1) if arch == "cpu" else extensions.active_target()


@operation
def is_cuda() -> bool:
    return bool(current_target().backend == "cuda")


@operation
def cuda_capability_geq(major: int, minor: int = 0) -> bool:
    return is_cuda() and bool(current_target().arch >= 10 * major + minor)


@operation
def is_hip() -> bool:
    return bool(current_target().backend == "hip")


@operation
def is_hip_cdna3() -> bool:
    return bool(current_target().arch == "gfx942")


@operation
def is_hip_gfx1250() -> bool:
    return bool(current_target().arch == "gfx1250")


@operation
def is_hip_cdna4() -> bool:
    return bool(current_target().arch == "gfx950")
