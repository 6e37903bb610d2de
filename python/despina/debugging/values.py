"""A builder that runs each operation as soon as it is added."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from despina import _native
from despina.errors import KernelFault
from despina.frontend.trees import tensors_in
from despina.language import dtypes
from despina.language.core import tensor
from despina.log import warn_of_fault

_NUMPY_FLOATS = {"fp16": np.float16, "fp32": np.float32, "fp64": np.float64}
_ACCESSES = {"load": (0, 1), "store": (0, 2), "atomic": (1, 3), "atomic_cas": (0, 3)}
"""Where each takes its pointers and its mask."""

Span = tuple[int, int, bool]
"""Some storage's first address, or 0 if it is unknown; the one past its end; and whether it is
read-only."""


def _storage_type(dtype: Any) -> Any:
    if dtype.is_bool():
        return np.bool_
    if dtype.is_ptr():
        return np.uint64
    return (
        _NUMPY_FLOATS.get(dtype.name) or f"{'i' if dtype.is_int_signed() else 'u'}{dtype.itemsize}"
    )


class Elements:
    """Stands as the `handle` of a tensor whose value is known. `data` holds it, in an array of at
    least one axis; a float that NumPy lacks is there as fp32."""

    def __init__(self, dtype: Any, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.is_pointer = dtype.is_ptr()
        self.sources: dict[str, Span] = {}
        """The arguments that a pointer is computed from. With none, it may point anywhere."""
        self.bits = self.data = np.zeros(shape or 1, _storage_type(dtype))
        if dtype.is_floating() and dtype.name not in _NUMPY_FLOATS:
            self.data = np.zeros(shape or 1, np.float32)

    @property
    def value(self) -> Any:
        return self.data if self.shape else self.data[0]


def bits_in(value: Any) -> tuple[bytes, ...]:
    """Those of each known tensor within it."""
    handles: list[Any] = [leaf.handle for leaf in tensors_in(value)]
    return tuple(handle.bits.tobytes() for handle in handles)


class EagerProgram:
    """Has the methods of the native builder. Each call outside a region becomes a kernel of its
    own, which loads the operands and stores the results. A reduction and its like take the calls
    from the opening of their first region to their own."""

    def __init__(
        self, arguments: Sequence[tuple[int, Span]], place: Sequence[int], grid: Sequence[int]
    ) -> None:
        self._arguments = iter(arguments)
        self._place, self._grid = tuple(place), tuple(grid)
        self._positions: list[list[Any]] = [["", "", 0, 0]]
        self._builder: Any = None
        self._operands: list[Elements] = []
        self._open_regions = 0
        self._touches_memory = False
        self.reads: list[int] = []
        """A hash of each answer that memory or the clock has given."""

    @property
    def is_in_region(self) -> bool:
        return self._open_regions != 0

    def enter_function(self, file: bytes, name: str) -> None:
        self._positions.append([os.fsdecode(file), name, 0, 0])

    def leave_function(self) -> None:
        self._positions.pop()

    def move_to(self, line: int, column: int) -> None:
        self._positions[-1][2:] = line, column

    def add_parameter(self, name: str, dtype: Any, *facts: Any) -> tensor:
        elements = Elements(dtypes.uint64, ())
        elements.bits[0], storage = next(self._arguments)
        word = self._known(elements, dtypes.uint64)
        if dtype.is_floating():
            bits = self.cast(word, dtypes.get_int_dtype(dtype.primitive_bitwidth, False), None)
            return self.bitcast(bits, dtype)
        parameter = self.cast(word, dtype, None)
        if dtype.is_ptr() and storage[0] != 0:
            parameter.handle.sources = {name: storage}
        return parameter

    def program_id(self, axis: int) -> tensor:
        return self.full((), self._place[axis], dtypes.int32)

    def num_programs(self, axis: int) -> tensor:
        return self.full((), self._grid[axis], dtypes.int32)

    def shape_of(self, value: Any) -> tuple[int, ...]:
        if type(value) is tensor and type(value.handle) is Elements:
            return value.handle.shape
        return self._call("shape_of", value)

    def print(self, text: str, value: Any, in_hex: bool) -> None:
        if self.is_in_region:
            return self._call("print", text, value, in_hex)
        style: Any = {"int": hex, "float": lambda x: float(x).hex()} if in_hex else None
        shown = "" if value is None else self.to_tensor(value).handle.data
        with np.printoptions(formatter=style):
            return print(f"pid {self._place} {text}{shown}")

    def assert_that(self, holds: Any, message: str) -> None:
        if self.is_in_region:
            self._call("assert_that", holds, message)
        elif not self.to_tensor(holds).handle.data.all():
            message = f"assertion failed in program {self._place}: {message}"
            raise KernelFault(message, self._frames())

    def deadlock(self) -> KernelFault:
        message = (
            f"deadlock: program {self._place} repeats this loop for ever; in a kernel that is "
            "being debugged, no later program starts until it ends"
        )
        return KernelFault(message, self._frames())

    def __getattr__(self, name: str) -> Any:
        is_guarded = name in _ACCESSES and not self.is_in_region
        return functools.partial(self._access if is_guarded else self._call, name)

    def _frames(self) -> list[tuple[Any, ...]]:
        return [tuple(position) for position in reversed(self._positions[1:])]

    def _access(self, name: str, *given: Any) -> Any:
        arguments, (pointers, mask) = list(given), _ACCESSES[name]
        if getattr(getattr(arguments[pointers], "handle", None), "sources", None):
            if name != "load":
                self._require_writable(arguments[pointers].handle)
            arguments[mask] = self._mask_within_storage(arguments[pointers], arguments[mask])
        result = self._call(name, *arguments)
        if result is not None:
            result.handle.sources = {}
        return result

    def _require_writable(self, pointers: Elements) -> None:
        for name, (_, _, is_read_only) in pointers.sources.items():
            if is_read_only:
                kernel = self._positions[1][1]
                complaint = "the array is read-only, but the kernel stores to it"
                raise ValueError(f"argument `{name}` of {kernel}: {complaint}")

    def _mask_within_storage(self, pointers: Any, mask: Any) -> Any:
        """Leaves out the lanes that are out of bounds, and warns if there are any."""
        held, size = pointers.handle, pointers.dtype.element_ty.itemsize
        inside = Elements(dtypes.int1, held.shape)
        for begin, end, _ in held.sources.values():
            inside.bits |= (held.bits >= begin) & (held.bits <= end - size)
        wanted = True if mask is None else self.to_tensor(mask).handle.data
        if not np.any(wanted & ~inside.bits):
            return mask
        names = " or ".join(map(repr, held.sources))
        warn_of_fault(f"out of bounds: an access leaves the storage of {names}", self._frames())
        allowed = self._known(inside, dtypes.int1)
        return allowed if mask is None else self.binary("&", allowed, mask)

    def _call(self, name: str, *arguments: Any) -> Any:
        is_first = self._builder is None
        if is_first:
            self._start()
        try:
            result = getattr(self._builder, name)(*map(self._loaded, arguments))
        except Exception:
            self._builder, self._open_regions = None, 0
            raise
        self._open_regions += (name == "open_region") - (name == "close_region")
        self._touches_memory |= name in _ACCESSES
        ends_regions = name.startswith("make_") or name == "map_region"
        if self.is_in_region or not (is_first or ends_regions):
            return result
        result = self._stored(result)
        builder, self._builder = self._builder, None
        _native.debugging.run_once(builder.finish(), self._touches_memory or name == "position")
        if self._touches_memory or name == "clock":
            self.reads.append(hash(bits_in(result)))
        return result

    def _start(self) -> None:
        file, function, line, column = self._positions[-1]
        self._builder = _native.front.Program(function, False)
        self._builder.enter_function(os.fsencode(file), function)
        self._builder.move_to(line, column)
        self._operands.clear()
        self._touches_memory = False

    @staticmethod
    def _known(elements: Elements, dtype: Any) -> tensor:
        return tensor(elements, dtype.native_code)  # type: ignore[arg-type]

    def _pointers(self, array: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        builder = self._builder
        pointee = dtypes.uint64 if dtype.is_ptr() else dtype
        first = builder.cast(array.ctypes.data, dtypes.pointer_type(pointee), None)
        if not shape:
            return first
        return builder.binary(
            "+", first, builder.reshape(builder.arange(0, math.prod(shape)), shape)
        )

    def _loaded(self, value: Any) -> Any:
        if isinstance(value, (tuple, list)):
            return tuple(map(self._loaded, value))
        if type(value) is not tensor or type(value.handle) is not Elements:
            return value
        self._operands.append(value.handle)
        pointers = self._pointers(value.handle.bits, value.handle.shape, value.dtype)
        loaded = self._builder.load(pointers, None, None, "", "", False)
        return self._builder.cast(loaded, value.dtype, None)

    def _stored(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._stored, value))
        if type(value) is not tensor:
            return value
        elements = Elements(value.dtype, self._builder.shape_of(value))
        sources = [operand.sources for operand in self._operands if operand.is_pointer]
        if elements.is_pointer and all(sources):
            elements.sources = {name: span for each in sources for name, span in each.items()}
        copies = [(elements.bits, value.dtype)]
        if elements.data is not elements.bits:
            copies.append((elements.data, dtypes.float32))
        for array, dtype in copies:
            self._builder.store(self._pointers(array, elements.shape, dtype), value, None, "", "")
        return self._known(elements, value.dtype)
