"""Rough ceilings of a GPU, as cost models want them. They assume Ampere's rates for each clock."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from despina import devices
from despina._native import runtime as native
from despina.frontend.signatures import element_size, element_type

_SCHEDULERS_PER_MULTIPROCESSOR = 4


def _properties(device: int | None) -> dict[str, int]:
    return dict(native.cuda.properties(devices.current_gpu() if device is None else device))


def nvsmi(attrs: Iterable[str]) -> list[int]:
    """Asks nvidia-smi for these numbers of the first GPU."""
    import subprocess

    command = ["nvidia-smi", "--id=0", "--format=csv,noheader,nounits"]
    answer = subprocess.check_output([*command, f"--query-gpu={','.join(attrs)}"], text=True)
    return [int(field) for field in answer.split(",")]


@contextlib.contextmanager
def set_gpu_clock(ref_sm_clock: int = 1350, ref_mem_clock: int = 1215) -> Iterator[Any]:
    """Holds the first GPU's clocks at so many MHz, which takes an administrator's rights.
    Gives the TFLOPS of its tensor cores in fp16 and the GB/s of its memory at those clocks."""
    import subprocess

    def command(flag: str) -> None:
        subprocess.check_output(["nvidia-smi", "--id=0", flag])

    with contextlib.ExitStack() as undo:
        for part, megahertz in (("gpu", ref_sm_clock), ("memory", ref_mem_clock)):
            command(f"--lock-{part}-clocks={megahertz:d},{megahertz:d}")
            undo.callback(command, f"--reset-{part}-clocks")
        bus_bytes = _properties(0)["mem_bus_width"] // 8
        tflops = get_max_tensorcore_tflops("float16", ref_sm_clock * 1000, 0)
        yield tflops, 2 * bus_bytes * ref_mem_clock / 1000


def get_dram_gbps(device: int | None = None) -> float:
    properties = _properties(device)
    transfers_per_second = 2 * properties["mem_clock_rate"] * 1e3
    return transfers_per_second * properties["mem_bus_width"] / 8 / 1e9


def _tflops(bytes_per_clock: int, dtype: Any, clock_rate: float, device: int | None) -> float:
    schedulers = _properties(device)["multiprocessor_count"] * _SCHEDULERS_PER_MULTIPROCESSOR
    operations = bytes_per_clock // element_size(element_type(dtype))
    return schedulers * operations * clock_rate * 1e-9


def get_max_tensorcore_tflops(dtype: Any, clock_rate: float, device: int | None = None) -> float:
    """`clock_rate` is in kHz."""
    return _tflops(1024, dtype, clock_rate, device)


def get_max_simd_tflops(dtype: Any, clock_rate: float, device: int | None = None) -> float:
    """`clock_rate` is in kHz."""
    return _tflops(128, dtype, clock_rate, device)
