"""Launches a generated kernel on a GPU.

The buffers of a launch share one allocation, and of a huge one only the rows in use are copied.
"""

import ctypes
import functools
import os
import time
from typing import Any

import numpy as np

import despina
from despina._native import runtime as native
from fuzz import arrays
from fuzz.arrays import Arrays, Pointer
from fuzz.program import PATIENCE, Program

GPU = 0
DEFAULT_STREAM = 0
POOL_BYTES = 64 << 20
ALIGNMENT = 256
#: A wait gives up after two million polls, which take about a second.
TICK = PATIENCE >> 21
#: How long a kernel has to read too early what another stream delivers.
HEAD_START_SECONDS = 0.002


def is_executor() -> bool:
    """Its launches are over when they return, and it checks the bounds of each allocation."""
    return "DESPINA_EXECUTOR_GPU" in os.environ


@functools.cache
def pool() -> despina.DeviceArray:
    return despina.DeviceArray(POOL_BYTES, np.uint8, GPU)


@functools.cache
def second_stream() -> int:
    """One that does not wait for the default stream. Despina makes no streams of its own."""
    driver = ctypes.CDLL("libcuda.so.1")
    context, stream, non_blocking = ctypes.c_void_p(), ctypes.c_void_p(), 1

    def call(name: str, *arguments: Any) -> None:
        if status := getattr(driver, name)(*arguments):
            raise OSError(f"{name} failed with status {status}")

    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), GPU)
    call("cuCtxPushCurrent_v2", context)
    call("cuStreamCreate", ctypes.byref(stream), non_blocking)
    call("cuCtxPopCurrent_v2", ctypes.byref(context))
    assert stream.value
    return stream.value


class CardLaunch:
    """A program's arrays on the GPU."""

    def __init__(self, program: Program, host: Arrays) -> None:
        self.program, self.buffers = program, program.buffers
        self.host = {name: host[name] for name in self.buffers}
        offsets, end = {}, 0
        for name, array in self.host.items():
            offsets[name] = end + self.buffers[name].misalignment * array.itemsize
            end = -(-(offsets[name] + array.nbytes + 1) // ALIGNMENT) * ALIGNMENT
        # A huge allocation ends with its launch, so that all workers fit on the card.
        is_pooled = end <= POOL_BYTES and not is_executor()
        self.memory = pool() if is_pooled else despina.DeviceArray(end, np.uint8, GPU)
        self.addresses = {name: self.memory.data_ptr() + at for name, at in offsets.items()}

    def pointer(self, name: str, start: int, size: int) -> Pointer:
        dtype = self.host[name].dtype
        return Pointer(self.addresses[name] + start * dtype.itemsize, dtype, size * dtype.itemsize)

    def parts(self, name: str) -> list[tuple[int, int, int]]:
        """Each with its address on the GPU, its address on the host and its bytes."""
        array = self.host[name]
        shift = self.addresses[name] - array.ctypes.data
        return [
            (part.ctypes.data + shift, part.ctypes.data, part.nbytes)
            for part in arrays.touched(self.buffers[name], array)
        ]

    def send(self, name: str, stream: int) -> None:
        for on_card, on_host, size in self.parts(name):
            native.cuda.copy_on(GPU, stream, on_card, on_host, size)

    def late_buffers(self) -> list[str]:
        """Those that the second stream fills, in its order."""
        if native.cuda.target(GPU).startswith("gfx") or is_executor():
            return []
        pairs = [(delivery.mailbox, delivery.flags) for delivery in self.program.deliveries]
        return [name for pair in pairs if set(pair) <= self.host.keys() for name in pair]

    def grid(self) -> tuple[int, int]:
        if not self.program.crowd:
            return self.program.grid
        return self.program.crowd * native.cuda.properties(GPU)["multiprocessor_count"], 1

    def start(self, kernel: Any, options: dict[str, Any]) -> Any:
        late = self.late_buffers()
        stream = second_stream() if late else DEFAULT_STREAM
        for name, array in self.host.items():
            if name in late:
                native.cuda.zero_on(GPU, DEFAULT_STREAM, self.addresses[name], array.nbytes)
            else:
                self.send(name, DEFAULT_STREAM)
        if late:
            native.cuda.synchronize(GPU)  # Or the zeros could land on the delivery.
        values = arrays.arguments(self.program, self.pointer, TICK)
        with despina.use_device("cuda"):  # For a launch whose pointers are all null.
            compiled = kernel[self.grid()](**values, **options)
        if late:
            time.sleep(HEAD_START_SECONDS)
        for name in late:
            self.send(name, stream)
        return compiled

    def finish(self) -> None:
        """Waits for the kernel, and brings its outputs to the host's arrays."""
        native.cuda.synchronize(GPU)
        for name, buffer in self.buffers.items():
            for on_card, on_host, size in self.parts(name) if buffer.is_output else []:
                native.cuda.copy_on(GPU, DEFAULT_STREAM, on_host, on_card, size)
        native.cuda.synchronize(GPU)
