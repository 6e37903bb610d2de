"""Rough ceilings of a GPU, as cost models want them. They assume Ampere's rates for each clock."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from despina._native import runtime as native
from despina.runtime import arrays, devices

_SCHEDULERS_PER_MULTIPROCESSOR = 4


def _properties(device: int | None) -> dict[str, int]:
    return dict(native.cuda.properties(devices.current_gpu() if device is None else device))


def nvsmi(attrs: Iterable[str]) -> list[int]:
    """Asks nvidia-smi for these numbers of the first GPU."""
    import subprocess

    command = ["nvidia-smi", "--id=0", "--format=csv,noheader,nounits"]
    answer = subprocess.check_output([*command, f"--query-gpu={','.join(attrs)}"], text=True)
    return [int(field) for field in answer.split(",")]


def get_dram_gbps(device: int | None = None) -> float:
    properties = _properties(device)
    transfers_per_second = 2 * properties["mem_clock_rate"] * 1e3
    return transfers_per_second * properties["mem_bus_width"] / 8 / 1e9


def _tflops(bytes_per_clock: int, dtype: Any, clock_rate: float, device: int | None) -> float:
    schedulers = _properties(device)["multiprocessor_count"] * _SCHEDULERS_PER_MULTIPROCESSOR
    operations = bytes_per_clock // arrays.element_size(arrays.element_type(dtype))
    return schedulers * operations * clock_rate * 1e-9


def get_max_tensorcore_tflops(dtype: Any, clock_rate: float, device: int | None = None) -> float:
    """`clock_rate` is in kHz."""
    return _tflops(1024, dtype, clock_rate, device)


def get_max_simd_tflops(dtype: Any, clock_rate: float, device: int | None = None) -> float:
    """`clock_rate` is in kHz."""
    return _tflops(128, dtype, clock_rate, device)
