"""Where a launch runs.

A device, a GPU's ordinal or HOST, says where the data is; an engine says what runs the kernel.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

from despina import log, settings
from despina._native import amd, nvidia
from despina._native import runtime as native

HOST = -1


class GPUTarget(NamedTuple):
    """What to compile for: ("cuda", 90, 32) is an H100, and ("cpu", 0, 0) this processor."""

    backend: str
    arch: Any
    warp_size: int


CPU_TARGET = GPUTarget("cpu", 0, 0)
OPENCL_TARGET = GPUTarget("opencl", 0, 32)


def amd_target(processor: str) -> GPUTarget:
    return GPUTarget("hip", processor, 64 if processor.startswith("gfx9") else 32)


def gpu_name(target: GPUTarget) -> str | None:
    """Such as "sm_90" or "gfx90a", for a GPU of NVIDIA or AMD."""
    return {"cuda": f"sm_{target.arch}", "hip": target.arch}.get(target.backend)


SIMULATED = {f"sm_{number}": GPUTarget("cuda", number, 32) for number in nvidia.capabilities()} | {
    processor: amd_target(processor) for processor in amd.PROCESSORS
}


class Engine(Enum):
    GPU = "gpu"
    CPU = "cpu"
    OPENCL = "opencl"
    SIMULATOR = "simulator"
    CHECKER = "checker"
    """The interpreter, raising at a kernel's first mistake."""
    LENIENT_CHECKER = "lenient checker"
    """The same, but it warns."""
    INTERPRETER = "interpreter"
    """With no checks, standing in for the CPU."""


_chosen: list[str] = []


def _require_known(name: str) -> None:
    if name not in ("cpu", "interpreter", "cuda", "opencl", *SIMULATED):
        raise ValueError(
            f"there is no device {name!r}; choose cpu, interpreter, cuda, opencl, "
            f"or one of {', '.join(SIMULATED)}"
        )


class use_device:
    """Sends this process's launches on host arrays to `name`, within a `with` block.

    The names are "cpu", "interpreter" (checked), a simulated GPU such as "sm_90" or "gfx90a", and
    "cuda" or "opencl", for which the arrays are copied there and back around each launch. As in
    PyTorch, "cuda" is the GPU of either vendor.
    """

    def __init__(self, name: str) -> None:
        _require_known(name)
        if name == "cuda":
            current_gpu()
        self.name = name

    def __enter__(self) -> str:
        _chosen.append(self.name)
        settings.announce("device", self.name)
        return self.name

    def __exit__(self, *exception: object) -> None:
        _chosen.pop()
        settings.announce("device", _chosen[-1] if _chosen else None)


def available_devices() -> dict[str, str]:
    """The usual names for `use_device`, each with "" if it works here, or else why not."""
    return {
        "interpreter": "",
        "cpu": native.unavailable_reason("cpu"),
        "sm_80": "",
        "sm_90": "",
        "cuda": native.cuda.unavailable_reason(),
    }


def why_unavailable(name: str) -> str:
    """As `available_devices`, for one name. Only asking for "opencl" starts its drivers."""
    return str(native.unavailable_reason(name))


def chosen_for_host() -> str | None:
    """Where the user has asked launches on host arrays to go."""
    if _chosen:
        return _chosen[-1]
    name = os.environ.get("DESPINA_SIMULATE")
    if name and name not in SIMULATED:
        raise ValueError(f"DESPINA_SIMULATE is {name!r}; it takes one of {', '.join(SIMULATED)}")
    if not name and (name := os.environ.get("DESPINA_DEVICE")):
        _require_known(name)
    return name or None


def current_device_name() -> str:
    """Where a launch on host arrays goes now, as `use_device` names it."""
    return "interpreter" if forced_checker() else chosen_for_host() or "cpu"


def forced_checker() -> Engine | None:
    if settings.flag("DESPINA_CHECK"):
        return Engine.CHECKER
    return Engine.LENIENT_CHECKER if settings.flag("TRITON_INTERPRET") else None


def torch_on_gpu() -> Any:
    """PyTorch, if the program has started it on a GPU."""
    cuda = sys.modules.get("torch.cuda")
    return sys.modules["torch"] if getattr(cuda, "_initialized", False) else None


def current_gpu() -> int:
    """The framework's current device. Raises ToolError if there is no GPU."""
    torch = torch_on_gpu()
    return int(torch.cuda.current_device() if torch else native.cuda.current_device())


def current_stream(device: int) -> int:
    torch = torch_on_gpu()
    return int(torch._C._cuda_getCurrentRawStream(device)) if torch else 0


def cupy_stream(device: int) -> int:
    cuda = sys.modules["cupy"].cuda
    with cuda.Device(device):
        return int(cuda.get_current_stream().ptr)


def default_device() -> int:
    """For work that has no data to follow: the GPU, unless there is none or another was chosen."""
    if chosen_for_host() not in (None, "cuda"):
        return HOST
    if backend := os.environ.get("TRITON_DEFAULT_BACKEND"):
        return _device_of_backend(backend)
    return HOST if native.cuda.unavailable_reason() else current_gpu()


def _device_of_backend(name: str) -> int:
    if name == "cpu":
        return HOST
    if name not in ("nvidia", "amd"):
        raise RuntimeError(f"TRITON_DEFAULT_BACKEND is {name!r}; it takes nvidia, amd or cpu")
    reason = native.cuda.unavailable_reason()
    if not reason and (gpu_target(current_gpu()).backend == "hip") != (name == "amd"):
        reason = "the GPU is the other vendor's"
    if reason:
        raise RuntimeError(f"TRITON_DEFAULT_BACKEND is {name!r}, which is not active: {reason}")
    return current_gpu()


@functools.cache
def gpu_target(device: int) -> GPUTarget:
    name = native.cuda.target(device)
    if name.startswith("gfx"):
        return amd_target(name)
    return GPUTarget("cuda", int(name.removeprefix("sm_")), 32)


def target_of(device: int) -> GPUTarget:
    """What a launch on data that is on `device` is compiled for."""
    if device != HOST:
        return gpu_target(device)
    chosen = chosen_for_host()
    if chosen == "cuda":
        return gpu_target(current_gpu())
    if chosen == "opencl":
        return OPENCL_TARGET
    return SIMULATED.get(chosen or "", CPU_TARGET)


def current_target() -> GPUTarget:
    return target_of(default_device())


def engine_for(target: GPUTarget, device: int = HOST) -> Engine:
    if checker := forced_checker():
        return checker
    if device != HOST:
        return Engine.GPU
    chosen = chosen_for_host()
    if chosen == "interpreter":
        return Engine.CHECKER
    if target.backend == "opencl":
        return Engine.OPENCL
    if target.backend in ("cuda", "hip"):
        return Engine.SIMULATOR if chosen in SIMULATED else Engine.GPU
    if reason := native.unavailable_reason("cpu"):
        log.notice_once(f"kernels will run in the interpreter, which is slow. {reason}")
        return Engine.INTERPRETER
    return Engine.CPU


def with_warps(target: GPUTarget, engine: Engine) -> tuple[GPUTarget, Engine]:
    """For a kernel that speaks of threads. Where no GPU is to run it, the simulator does."""
    if gpu_name(target) is None:
        return SIMULATED["sm_90"], Engine.SIMULATOR
    return target, engine if engine is Engine.GPU else Engine.SIMULATOR


def device_label(device: int) -> str:
    return "the host" if device == HOST else f"cuda:{device}"


StreamReader = Callable[[int], int]
