"""The questions that the native launch path asks of Python. It looks each up here by name."""

from __future__ import annotations

import sys
from enum import IntEnum
from typing import Any

from despina import devices
from despina._native import runtime as native
from despina.devices import HOST, default_device
from despina.frontend import FunctionSource
from despina.frontend.signatures import (
    DIVISIBLE,
    block_of,
    descriptor_type,
    element_size,
    element_type,
)
from despina.language.values import constexpr
from despina.runtime import arrays
from despina.runtime.arrays import Framework, storage_of
from despina.runtime.buffer import DeviceArray

__all__ = ["default_device", "storage_of"]

_UNKNOWN_EXTENT = 1, 2**64 - 1, 2**64 - 1


class Kind(IntEnum):
    """How to read the values of a type; in the order of the native enumeration."""

    NONE = 0
    BOOL = 1
    INTEGER = 2
    FLOAT = 3
    TUPLE = 4
    LIST = 5
    CONSTEXPR = 6
    FUNCTION = 7
    DESCRIPTOR = 8
    TORCH = 9
    NUMPY = 10
    OTHER = 11
    PLAIN_TORCH = 12


def kind_of(python_type: type) -> int:
    def imported(module: str, name: str) -> Any:
        return getattr(sys.modules.get(module), name, ())

    if python_type in (imported("torch", "Tensor"), imported("torch.nn", "Parameter")):
        return int(Kind.PLAIN_TORCH)
    bases = {
        Kind.NONE: type(None),
        Kind.BOOL: bool,
        Kind.INTEGER: int,
        Kind.FLOAT: float,
        Kind.TUPLE: tuple,
        Kind.LIST: list,
        Kind.CONSTEXPR: constexpr,
        Kind.FUNCTION: FunctionSource,
        Kind.DESCRIPTOR: imported("despina.tools.tensor_descriptor", "TensorDescriptor"),
        Kind.TORCH: imported("torch", "Tensor"),
        Kind.NUMPY: imported("numpy", "ndarray"),
    }
    return int(next((k for k, base in bases.items() if issubclass(python_type, base)), Kind.OTHER))


class _PointerTypes(dict[Any, str]):
    def __missing__(self, dtype: Any) -> str:
        return self.setdefault(dtype, sys.intern("*" + element_type(dtype)))


pointer_types = _PointerTypes()


def describe(array: Any) -> tuple[int, str, int, bool, int, int, int, int]:
    """(address, type, device, read-only, framework, where its reach begins and ends, bytes)"""
    # Inspecting these two in full would double the cost of a launch.
    if isinstance(array, DeviceArray):
        return _describe_dense(array, array.data_ptr(), array.device, Framework.NONE)
    if arrays.is_instance(array, "cupy", "ndarray") and array.base is None and array.flags.forc:
        return _describe_dense(array, array.data.ptr, array.data.device_id, Framework.CUPY)
    found = arrays.inspect_array(array)
    own = found.elements
    if found.address == 0 or found.device == arrays.UNBACKED:
        # A stand-in overlaps nothing, and may say how many bytes it stands for.
        extent = 0, 0, int(array.ptr_range()) if hasattr(array, "ptr_range") else 0
    elif own == arrays.Span():
        extent = _UNKNOWN_EXTENT
    else:
        extent = *storage_of(array), own.end - own.begin
    kind = "*" + found.element
    return found.address, kind, found.device, found.read_only, int(found.framework), *extent


def _describe_dense(
    array: Any, address: int, device: int, framework: Framework
) -> tuple[int, str, int, bool, int, int, int, int]:
    kind, size = pointer_types[array.dtype], array.nbytes
    return address, kind, device, False, int(framework), address, address + size, size


def flatten_descriptor(descriptor: Any) -> tuple[Any, Any, Any, str, int]:
    """(base, extents, all strides but the last, type, facts)"""
    base, shape, strides = descriptor.base, descriptor.shape, descriptor.strides
    element = pointer_types[base.dtype][1:]
    size = element_size(element)
    if not len(block_of(descriptor)) == len(shape) == len(strides):
        raise ValueError("a descriptor's shape, strides and block_shape must have one length")
    if strides[-1] != 1 or any(stride * size % 16 for stride in strides[:-1]):
        raise ValueError("a descriptor's last stride must be 1, the others multiples of 16 bytes")
    name = descriptor_type(descriptor, element)
    return base, shape, strides[:-1], name, DIVISIBLE if shape[-1] * size % 16 == 0 else 0


def common_device(places: list[tuple[str, int, int]]) -> int:
    """The GPU that reaches all of these (name, device, address), by pinned memory or as a peer."""
    gpus = {device for _, device, _ in places if device != HOST}
    chosen = next(iter(gpus)) if len(gpus) == 1 else devices.current_gpu()
    strangers = [
        (name, device)
        for name, device, address in places
        if device != chosen and not native.cuda.can_reach(chosen, address)
    ]
    if not strangers:
        return chosen
    resident = [(name, device) for name, device, _ in places if device == chosen]
    listed = dict.fromkeys(strangers + resident[:1])
    where = ", ".join(f"`{name}` is on {devices.device_label(device)}" for name, device in listed)
    raise ValueError(f"a kernel's arrays must all be on one device, but {where}; move them")


def current_device() -> int:
    return devices.current_gpu()


def stream_reader(framework: int) -> devices.StreamReader:
    if framework == Framework.TORCH:
        return sys.modules["torch"]._C._cuda_getCurrentRawStream
    return devices.cupy_stream if framework == Framework.CUPY else devices.current_stream


def gpu_for_host_arrays(kernel: str) -> int:
    if devices.chosen_for_host() != "cuda":
        raise ValueError(
            f"{kernel} was compiled for a GPU, but its arrays are on the host; "
            'move them there, or launch it within `use_device("cuda")`'
        )
    return devices.current_gpu()
