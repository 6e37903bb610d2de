"""`triton.backends` and every module below it."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

from despina import _native, devices
from despina._native import runtime as native
from despina.compat import signatures
from despina.compiler import FOR_ANY_LAUNCHER, KernelOptions, parse_options
from despina.devices import HOST, GPUTarget
from despina.runtime.specialisation import ATTRIBUTES, LETTERS

compiler = driver = nvidia = amd = sys.modules[__name__]
CUDAOptions = HIPOptions = KernelOptions
expand_signature = signatures.expand_signature
make_tensordesc_arg = signatures.make_tensordesc_arg
wrap_handle_tensordesc_impl = signatures.wrap_handle_tensordesc_impl


class Language(Enum):
    TRITON = 0
    GLUON = 1


def min_dot_size(target: GPUTarget) -> Callable[[Any, Any], tuple[int, int, int]]:
    """For the operands' types, the least M, N and K. A tensor core's step along K is 32 bytes."""
    return lambda left, right: (1, 1, 256 // left.scalar.primitive_bitwidth)


def get_min_dot_size(target: GPUTarget) -> Callable[[Any, Any], tuple[int, int, int]]:
    """The same for AMD's GPUs."""
    return lambda left, right: (1, 1, 1)


def ty_to_cpp(ty: str) -> str:
    if ty[0] == "*":
        return "CUdeviceptr"
    if ty[0] in "iu":
        return f"{'u' * (ty[0] == 'u')}int{max(int(ty[1:]), 8)}_t"
    return "CUtensorMap" if ty.startswith("tensordesc") else "double"


def libcuda_dirs() -> list[str]:
    """The folder of the driver that this process has loaded."""
    if reason := native.cuda.unavailable_reason():
        raise RuntimeError(reason)
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        paths = {line[line.index("/") :] for line in maps if "/libcuda.so" in line}
    return sorted(map(os.path.dirname, paths))


def __getattr__(name: str) -> Any:
    if name not in ("get_ptxas", "ptx_get_version"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from despina.compat import nvidia_tools

    return getattr(nvidia_tools, name)


class BaseBackend:
    binary_ext = "object"

    def __init__(self, target: GPUTarget) -> None:
        self.target = target

    def hash(self) -> str:
        is_gpu = self.target.backend == "cuda"
        assembler = _native.nvidia.ptx_limit(self.target.arch) if is_gpu else ""
        return f"{self.target.backend}-{self.target.arch}-{assembler}"

    def parse_options(self, options: dict[str, Any]) -> KernelOptions:
        """For `compile`, whose binaries any launcher can call."""
        return parse_options(FOR_ANY_LAUNCHER | options, self.target)

    def pack_metadata(self, metadata: Any) -> tuple[int, int, int]:
        return metadata.num_warps, metadata.num_ctas, metadata.shared

    def add_stages(self, *unused: Any) -> None:
        raise NotImplementedError("Despina has none of Triton's stages; call `compile`")

    @staticmethod
    def parse_attr(description: str) -> list[list[Any]]:
        return [ATTRIBUTES[fact] for fact, letter in LETTERS.items() if letter in description]

    @staticmethod
    def get_int_specialization(arg: int, align: bool = False, **unused: Any) -> str:
        return "D" if align and arg % 16 == 0 else ""

    @staticmethod
    def get_tensor_specialization(arg: Any, align: bool = False, **unused: Any) -> str:
        return BaseBackend.get_int_specialization(arg.data_ptr(), align)

    # Despina has no dialects, and no pieces of code generation for a caller to pass around.

    def load_dialects(self, context: Any) -> None:
        pass

    def get_codegen_implementation(self, options: Any) -> dict[str, Any]:
        return {}

    def get_module_map(self) -> dict[str, Any]:
        return {}


class CUDABackend(BaseBackend):
    binary_ext = "cubin"


class HIPBackend(BaseBackend):
    binary_ext = "hsaco"


def make_backend(target: GPUTarget) -> BaseBackend:
    return {"cuda": CUDABackend, "hip": HIPBackend}.get(target.backend, BaseBackend)(target)


class _Utilities:
    @staticmethod
    def get_device_properties(device: Any = None) -> dict[str, int]:
        if devices.default_device() != HOST:
            index = getattr(device, "index", device)
            return dict(native.cuda.properties(devices.current_gpu() if index is None else index))
        target = devices.current_target()
        return {
            "max_shared_mem": native.shared_limit(devices.gpu_name(target) or "sm_90"),
            "max_num_regs": 65536,
            "multiprocessor_count": native.cpu_threads(),
            "warpSize": target.warp_size or 32,
        }


class _HostInterface:
    """`torch.cpu`, with events that can time. A launch on the host has ended when it returns."""

    class Event:
        def __init__(self, enable_timing: bool = False) -> None:
            self._seconds = 0.0

        def record(self, stream: Any = None) -> None:
            self._seconds = time.perf_counter()

        def synchronize(self) -> None:
            pass

        def elapsed_time(self, end: _HostInterface.Event) -> float:
            return (end._seconds - self._seconds) * 1000

    def __getattr__(self, name: str) -> Any:
        import torch

        return getattr(torch.cpu, name)


class DriverBase:
    utils = _Utilities()

    def get_current_target(self) -> GPUTarget:
        return devices.current_target()

    def _gpu(self) -> int | None:
        device = devices.default_device()
        return None if device == HOST else device

    def get_current_device(self) -> int:
        return self._gpu() or 0

    def get_current_stream(self, device: int | None = None) -> int:
        return devices.current_stream(self.get_current_device() if device is None else device)

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu") if self._gpu() is None else torch.device("cuda", self._gpu())

    def get_device_interface(self) -> Any:
        import torch

        return _HostInterface() if self._gpu() is None else torch.cuda

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        target = self.get_current_target() if device is None else devices.gpu_target(device)
        if target.backend == "hip":
            return int(target.arch[3:-2]), int(target.arch[-2], 16)
        return divmod(target.arch, 10)

    def set_current_device(self, device: int) -> None:
        # So a program that keeps to one GPU needs no PyTorch.
        if device != self.get_current_device():
            self.get_device_interface().set_device(device)

    def get_benchmarker(self) -> Any:
        from despina.runtime import timing

        return timing.as_offered(timing.do_bench)

    map_python_to_cpp_type = staticmethod(ty_to_cpp)

    def get_empty_cache_for_benchmark(self) -> Any:
        import torch

        from despina.runtime import timing

        device = self.get_active_torch_device()
        return torch.empty(timing.FLUSH_BYTES // 4, dtype=torch.int32, device=device)

    def clear_cache(self, cache: Any) -> None:
        cache.zero_()


def _vendor() -> str | None:
    """Whose GPU there is."""
    # Inductor's compile workers are forked, so that the driver will not start in them; PyTorch
    # remembers what their parent saw.
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_available():
        return "amd" if torch.version.hip else "nvidia"
    if not native.cuda.device_count():
        return None
    return "amd" if native.cuda.target(0).startswith("gfx") else "nvidia"


class CudaDriver(DriverBase):
    @staticmethod
    def is_active() -> bool:
        return _vendor() == "nvidia"


class HIPDriver(DriverBase):
    @staticmethod
    def is_active() -> bool:
        return _vendor() == "amd"


class CpuDriver(DriverBase):
    @staticmethod
    def is_active() -> bool:
        return os.environ.get("TRITON_DEFAULT_BACKEND") == "cpu" or _vendor() is None

    def _gpu(self) -> None:
        return None

    def get_current_target(self) -> GPUTarget:
        return devices.target_of(HOST)


GPUDriver = DriverBase


class Backend(NamedTuple):
    compiler: type[BaseBackend]
    driver: Any


backends = {
    "nvidia": Backend(CUDABackend, CudaDriver),
    "amd": Backend(HIPBackend, HIPDriver),
    "cpu": Backend(BaseBackend, CpuDriver),
}
