"""Memory on a GPU, for programs that use no framework."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from despina import devices
from despina._native import runtime as native
from despina.frontend.signatures import element_type
from despina.runtime import arrays


class DeviceArray:
    """A dense row-major array on a GPU, uninitialised. `dtype` is anything that NumPy takes."""

    def __init__(self, shape: int | Sequence[int], dtype: Any, device: int | None = None) -> None:
        import numpy

        self.shape = tuple(map(int, numpy.atleast_1d(shape)))
        if any(extent < 0 for extent in self.shape):
            raise ValueError(f"an array cannot have the shape {self.shape}")
        self.dtype = numpy.dtype(dtype)
        element_type(self.dtype)
        self.device = devices.current_gpu() if device is None else device
        self.size = math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize
        self._memory = native.cuda.Memory(self.device, self.nbytes)

    def __repr__(self) -> str:
        return f"DeviceArray({self.shape}, {self.dtype}, device={self.device})"

    def data_ptr(self) -> int:
        return int(self._memory.address)

    def numel(self) -> int:
        return self.size

    def stride(self, axis: int | None = None) -> Any:
        """In elements."""
        strides = arrays.dense_strides(self.shape)
        return strides if axis is None else strides[axis]

    def numpy(self) -> Any:
        """A copy on the host, made when the GPU has finished its work."""
        import numpy

        copy = numpy.empty(self.shape, self.dtype)
        native.cuda.copy_now(self.device, copy.ctypes.data, self.data_ptr(), self.nbytes)
        return copy

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError("an array on a GPU reaches NumPy only as a copy")
        return self.numpy().astype(dtype or self.dtype, copy=False)

    def copy_(self, source: Any) -> DeviceArray:
        """Takes the values of a DeviceArray of this shape and type, or of anything that NumPy can
        convert and broadcast to them."""
        import numpy

        if not isinstance(source, DeviceArray):
            values = numpy.empty(self.shape, self.dtype)
            values[...] = source
            native.cuda.copy_now(self.device, self.data_ptr(), values.ctypes.data, self.nbytes)
        elif (source.shape, source.dtype) == (self.shape, self.dtype):
            stream = devices.current_stream(self.device)
            native.cuda.copy_on(
                self.device, stream, self.data_ptr(), source.data_ptr(), self.nbytes
            )
        else:
            raise ValueError(f"{source} cannot be copied into {self}")
        return self

    def clone(self) -> DeviceArray:
        return DeviceArray(self.shape, self.dtype, self.device).copy_(self)

    def zero_(self) -> DeviceArray:
        stream = devices.current_stream(self.device)
        native.cuda.zero_on(self.device, stream, self.data_ptr(), self.nbytes)
        return self


def to_device(values: Any, device: int | None = None) -> DeviceArray:
    """A copy of a NumPy array on a GPU."""
    import numpy

    array = numpy.asarray(values)
    return DeviceArray(array.shape, array.dtype, device).copy_(array)
