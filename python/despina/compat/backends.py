"""`triton.backends` and every module below it."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from despina._native import runtime as native
from despina.compiler import KernelOptions, parse_options
from despina.runtime import devices
from despina.runtime.devices import HOST, GPUTarget
from despina.testing import timing

compiler = driver = nvidia = sys.modules[__name__]
CUDAOptions = KernelOptions


class BaseBackend:
    binary_ext = "object"

    def __init__(self, target: GPUTarget) -> None:
        self.target = target

    def hash(self) -> str:
        is_gpu = self.target.backend == "cuda"
        assembler = native.ptx_limit(self.target.arch) if is_gpu else ""
        return f"{self.target.backend}-{self.target.arch}-{assembler}"

    def parse_options(self, options: dict[str, Any]) -> KernelOptions:
        return parse_options(options, self.target)

    @staticmethod
    def parse_attr(description: str) -> list[list[Any]]:
        return [["tt.divisibility", 16]] if "D" in description else []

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

        return torch.cpu if self._gpu() is None else torch.cuda

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        target = self.get_current_target() if device is None else devices.gpu_target(device)
        if target.backend == "hip":
            return int(target.arch[3:-2]), int(target.arch[-2], 16)
        return divmod(target.arch, 10)

    def set_current_device(self, device: int) -> None:
        self.get_device_interface().set_device(device)

    def get_benchmarker(self) -> Any:
        return timing.do_bench

    def get_empty_cache_for_benchmark(self) -> Any:
        import torch

        device = self.get_active_torch_device()
        return torch.empty(timing.FLUSH_BYTES // 4, dtype=torch.int32, device=device)

    def clear_cache(self, cache: Any) -> None:
        cache.zero_()


class CudaDriver(DriverBase):
    @staticmethod
    def is_active() -> bool:
        # Inductor's compile workers are forked, so that the driver will not start in them; PyTorch
        # remembers what their parent saw.
        torch = sys.modules.get("torch")
        return bool((torch and torch.cuda.is_available()) or native.cuda.device_count())


class CpuDriver(DriverBase):
    @staticmethod
    def is_active() -> bool:
        return not CudaDriver.is_active()

    def _gpu(self) -> None:
        return None

    def get_current_target(self) -> GPUTarget:
        return devices.target_of(HOST)


GPUDriver = DriverBase


class Backend(NamedTuple):
    compiler: type[BaseBackend]
    driver: type[DriverBase]


backends = {"nvidia": Backend(CUDABackend, CudaDriver), "cpu": Backend(BaseBackend, CpuDriver)}
