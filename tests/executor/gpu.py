"""Launches PTX on NumPy arrays, through NVIDIA's driver or through the executor in its place."""

import contextlib
import ctypes
import functools
import os
import re
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from unittest import mock

import numpy as np

from tests.executor.library import library

MOST_DYNAMIC_SHARED = 8


class GpuError(Exception):
    pass


@dataclass
class TensorMap:
    """An argument that is a map of an array. As in the driver, the contiguous axis comes first."""

    array: np.ndarray
    extents: tuple
    strides: tuple
    box: tuple
    swizzle: int = 0


class Gpu:
    def __init__(self, driver):
        self.driver = ctypes.CDLL(str(driver))
        self.context = c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", byref(self.context), 0)

    def call(self, name, *arguments):
        if status := getattr(self.driver, name)(*arguments):
            text = ctypes.c_char_p()
            self.driver.cuGetErrorString(status, byref(text))
            raise GpuError(text.value.decode())

    @property
    def name(self):
        text = ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", text, len(text), 0)
        return text.value.decode()

    def copy(self, target, source, size):
        self.call("cuMemcpyAsync", c_uint64(target), c_uint64(source), c_size_t(size), None)
        self.call("cuCtxSynchronize")

    @contextlib.contextmanager
    def copy_of(self, array):
        """Its address. The array gets the contents back unless the launch fails."""
        assert array.flags.c_contiguous
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(array.nbytes))
        try:
            self.copy(address.value, array.ctypes.data, array.nbytes)
            yield address.value
            self.copy(array.ctypes.data, address.value, array.nbytes)
        finally:
            self.driver.cuMemFree_v2(address)

    def encode(self, described, address):
        room = np.zeros(256, np.uint8)
        encoded = room[-room.ctypes.data % 128 :][:128]
        rank = len(described.extents)
        self.call(
            "cuTensorMapEncodeTiled",
            c_void_p(encoded.ctypes.data),
            {1: 0, 2: 1, 4: 2, 8: 4}[described.array.itemsize],
            rank,
            c_uint64(address),
            (c_uint64 * rank)(*described.extents),
            (c_uint64 * rank)(*described.strides),
            (c_uint32 * rank)(*described.box),
            (c_uint32 * rank)(*[1] * rank),
            *(0, (described.swizzle // 32).bit_length(), 0, 0),
        )
        return encoded

    def bytes_of(self, argument, stack):
        if isinstance(argument, TensorMap):
            return self.encode(argument, stack.enter_context(self.copy_of(argument.array)))
        if isinstance(argument, np.ndarray):
            return np.array(stack.enter_context(self.copy_of(argument)), np.uint64)
        return np.array(argument, np.int64 if isinstance(argument, int) else None)

    def load(self, ptx, stack):
        module, kernel = c_void_p(), c_void_p()
        self.call("cuModuleLoadDataEx", byref(module), ptx.encode(), 0, None, None)
        stack.callback(self.driver.cuModuleUnload, module)
        entry = re.search(r"\.entry\s+(\w+)", ptx)[1]
        self.call("cuModuleGetFunction", byref(kernel), module, entry.encode())
        return kernel

    def run(self, ptx, *arguments, grid=(1,), threads=32, shared=0):
        with contextlib.ExitStack() as stack:
            self.call("cuCtxPushCurrent_v2", self.context)
            stack.callback(self.driver.cuCtxPopCurrent_v2, byref(c_void_p()))
            kernel = self.load(ptx, stack)
            self.call("cuFuncSetAttribute", kernel, MOST_DYNAMIC_SHARED, shared)
            values = [self.bytes_of(argument, stack) for argument in arguments]
            addresses = (c_void_p * len(values))(*(value.ctypes.data for value in values))
            shape = (*grid, 1, 1)[:3] + (threads, 1, 1)
            self.call("cuLaunchKernel", kernel, *shape, shared, None, addresses, None)
            self.call("cuCtxSynchronize")


@functools.cache
def executor():
    return Gpu(library())


def settings(gpu="sm_90", waive="", schedule="late"):
    """For the executor's launches within a `with` block."""
    values = {"GPU": gpu, "WAIVE": waive, "SCHEDULE": schedule}
    return mock.patch.dict(os.environ, {f"DESPINA_EXECUTOR_{k}": v for k, v in values.items()})
