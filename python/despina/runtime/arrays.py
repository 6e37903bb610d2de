"""What a launch needs to know of an array, whichever library it comes from."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from despina._native import runtime as native
from despina.devices import HOST, current_stream
from despina.frontend.signatures import element_type
from despina.runtime.wrappers import MockTensor, TensorWrapper

ANYWHERE = -2
"""The device of a null pointer, which says nothing of where a launch should run."""
UNBACKED = -3
"""The device of a stand-in that has no memory."""

_DLPACK_FAMILIES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool"}
_DLPACK_FAMILIES |= {10: "float8_e4m3fn", 11: "float8_e4m3fnuz"}
_DLPACK_FAMILIES |= {12: "float8_e5m2", 13: "float8_e5m2fnuz"}
_DLPACK_HOST = (1, 3, 11)
_DLPACK_NVIDIA = (2, 13)
_DLPACK_AMD = 10
_DLPACK_READ_ONLY = 1
_DLPACK_COPIED = 2


class Framework(IntEnum):
    """Whose current stream a launch uses. Among several arrays, the highest wins."""

    NONE = 0
    CUPY = 1
    TORCH = 2


class Span(NamedTuple):
    """A run of bytes. Two zeros mean that it is unknown."""

    begin: int = 0
    end: int = 0

    def overlaps(self, other: Span) -> bool:
        return self.begin < other.end and other.begin < self.end


Axes = tuple[tuple[int, int], ...]
"""(length, stride in bytes) for each, and last for the bytes of one element."""

_FIRST_PAGE = 4096
"""Nothing is mapped there, so such an address only shows an alignment to `warmup`."""


class Array(NamedTuple):
    address: int
    element: str
    device: int
    axes: Axes = ()
    """Empty if its size is unknown."""
    read_only: bool = False
    framework: Framework = Framework.NONE

    @property
    def elements(self) -> Span:
        """From the lowest of its elements to the highest."""
        return _span(self.address, self.axes) if self.axes else Span()


def is_instance(value: Any, module: str, name: str) -> bool:
    """Tests against a class of a library that need not be installed, and never imports it."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_stand_in(value: Any) -> bool:
    """Whether it has an array's type but no memory, as `warmup` allows."""
    return hasattr(value, "data_ptr") and value.data_ptr() < _FIRST_PAGE


def inspect_array(array: Any) -> Array:
    if isinstance(array, TensorWrapper):
        base = array.base
        if is_instance(base, "numpy", "ndarray"):
            base = base.view(f"u{base.itemsize}")
        return inspect_array(base)._replace(element=element_type(array.dtype))
    if isinstance(array, MockTensor):
        return Array(0, element_type(array.dtype), UNBACKED)
    if is_instance(array, "torch", "Tensor"):
        return _inspect_torch(array)
    if is_instance(array, "numpy", "ndarray"):
        address, read_only = array.__array_interface__["data"]
        axes = _axes(array.shape, array.strides, array.itemsize)
        return Array(address, element_type(array.dtype), HOST, axes, read_only)
    if is_instance(array, "cupy", "ndarray"):
        address = array.data.ptr
        axes = _axes(array.shape, array.strides, array.itemsize)
        element = element_type(array.dtype)
        return Array(address, element, array.device.id, axes, framework=Framework.CUPY)
    if hasattr(array, "data_ptr") and hasattr(array, "dtype"):
        return _inspect_pointer(array)
    # NumPy's scalars offer DLPack too, but whoever passes one means a number, not an address.
    if hasattr(array, "__dlpack__") and not is_instance(array, "numpy", "generic"):
        return _inspect_dlpack(array)
    raise TypeError(f"a kernel cannot take {_with_advice(array)}")


def storage_of(array: Any) -> Span:
    """All the memory that a kernel may reach through the array: a view reaches its base's."""
    if isinstance(array, TensorWrapper):
        return storage_of(array.base)
    if is_instance(array, "torch", "Tensor"):
        storage = array.untyped_storage()
        return Span(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
    if is_instance(array, "numpy", "ndarray"):
        return _numpy_storage(array)
    if is_instance(array, "cupy", "ndarray") and array.base is not None:
        array = array.base
    return inspect_array(array).elements


def _numpy_storage(array: Any) -> Span:
    axes = _axes(array.shape, array.strides, array.itemsize)
    own = _span(array.__array_interface__["data"][0], axes)
    base = array.base
    if base is not None and not is_instance(base, "numpy", "ndarray"):
        base = getattr(base, "base", None)  # `as_strided` puts an object of its own between.
    if not is_instance(base, "numpy", "ndarray"):
        return own
    whole = _numpy_storage(base)
    return whole if whole.begin <= own.begin <= whole.end else own


def _axes(shape: Sequence[int], byte_strides: Sequence[int], size: int) -> Axes:
    return *zip(shape, byte_strides, strict=True), (size, 1)


def _span(address: int, axes: Axes) -> Span:
    if any(length == 0 for length, _ in axes):
        return Span(address, address)
    reaches = [(length - 1) * stride for length, stride in axes]
    below = sum(reach for reach in reaches if reach < 0)
    above = sum(reach for reach in reaches if reach > 0)
    return Span(address + below, address + above + 1)


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def require_known_torch_device(tensor: Any) -> None:
    if tensor.device.type not in ("cpu", "cuda", "meta"):
        raise ValueError(f"it is on {tensor.device}; Despina takes tensors on cuda and on the CPU")


def _inspect_torch(tensor: Any) -> Array:
    require_known_torch_device(tensor)
    address, size = tensor.data_ptr(), tensor.element_size()
    device = UNBACKED if address == 0 and tensor.numel() else tensor.get_device()
    axes = _axes(tensor.shape, [stride * size for stride in tensor.stride()], size)
    return Array(address, element_type(tensor.dtype), device, axes, framework=Framework.TORCH)


def _inspect_pointer(array: Any) -> Array:
    address = int(array.data_ptr())
    if address < _FIRST_PAGE:
        return Array(address, element_type(array.dtype), UNBACKED if address else ANYWHERE)
    device = native.cuda.owner_of(address)
    size = getattr(array, "nbytes", None)
    axes = ((size, 1),) if isinstance(size, int) else ()
    return Array(address, element_type(array.dtype), HOST if device is None else device, axes)


def _inspect_dlpack(array: Any) -> Array:
    kind, device = array.__dlpack_device__()
    if kind in _DLPACK_NVIDIA or kind == _DLPACK_AMD:
        # The producer makes our stream wait for its own. DLPack calls NVIDIA's default stream 1.
        stream = current_stream(device) or int(kind != _DLPACK_AMD)
    elif kind in _DLPACK_HOST:
        stream, device = None, HOST
    else:
        raise ValueError(f"it is on a device of DLPack's type {kind}, which Despina cannot use")
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0), copy=False)
    except TypeError:  # The protocol's own way to find a producer from before version 1.
        capsule = array.__dlpack__(stream=stream)
    address, (family, bits, lanes), shape, strides, flags = native.read_dlpack(capsule)
    if flags & _DLPACK_COPIED:
        raise ValueError("its library gives only a copy of it, which a kernel's stores would miss")
    name = _DLPACK_FAMILIES.get(family, f"DLPack type {family}").format(bits)
    element = element_type(name if lanes == 1 else f"{name}x{lanes}")
    size = bits // 8
    byte_strides = [stride * size for stride in strides or dense_strides(shape)]
    axes = _axes(shape, byte_strides, size)
    return Array(address, element, device, axes, bool(flags & _DLPACK_READ_ONLY))


def _with_advice(value: Any) -> str:
    kind = type(value)
    name = kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__name__}"
    if is_instance(value, "numpy", "generic"):
        return f"a {name}; convert it with int(), float() or bool()"
    if isinstance(value, list):
        return "a list; pass a tuple or an array, or annotate the parameter with tl.constexpr"
    return f"a {name} at run time; annotate the parameter with tl.constexpr if it is a constant"
