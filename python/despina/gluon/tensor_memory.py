"""Views of Blackwell's tensor memory, which has 128 lanes of 512 words."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from despina.errors import OutOfResources
from despina.frontend.flow import close_block, open_block
from despina.gluon.builder import builder
from despina.gluon.layouts import DistributedLayout, DistributedLinearLayout
from despina.gluon.linear import flat_index, log2
from despina.gluon.operations import as_predicate
from despina.gluon.tensor_memory_layouts import (
    LANE_BYTES,
    WORD_BYTES,
    Cells,
    HeldLayout,
    cells_of,
    layout_for_threads,
)
from despina.language import elementwise, reductions
from despina.language.core import operation, tensor, to_tensor
from despina.language.dtypes import dtype, float32, int32
from despina.language.elementwise import PropagateNan
from despina.language.values import Composite, base_type, plain

_ALL_COLUMNS = 512

# The IR's TmemSpread::Named, and its TmemReduction.
_NAMED = 2
_MIN, _MAX, _ABS, _NAN = 1, 2, 4, 8


def require_tcgen05(name: str) -> None:
    options = builder().options
    if options.backend_name != "cuda" or options.capability not in (100, 103, 107, 110):
        raise ValueError(
            f"{name} needs NVIDIA's sm_100, 103, 107 or 110, and the target is {options.arch}; "
            "DESPINA_SIMULATE=sm_100 simulates one"
        )


class Place(NamedTuple):
    """What no branch or loop can change of a view."""

    allocation: int
    columns: int
    """Of the allocation."""
    lane: int = 0


class tensor_memory_descriptor_type(base_type):
    def __init__(self, element_ty: dtype, shape: Any, layout: Any, alloc_shape: Any) -> None:
        self.element_ty: dtype = plain(element_ty)
        self.shape: tuple[int, ...] = tuple(plain(shape))
        self.layout: Any = plain(layout)
        self.alloc_shape: tuple[int, ...] = tuple(plain(alloc_shape))
        self.place: Place | None = None
        element = self.element_ty
        if not isinstance(element, dtype) or element.primitive_bitwidth not in (8, 16, 32):
            raise TypeError(f"tensor memory holds a dtype of 8, 16 or 32 bits, not {element!r}")
        if not isinstance(self.layout, HeldLayout):
            raise TypeError(f"expected a layout such as TensorMemoryLayout, not {layout!r}")
        if len(self.shape) not in (2, 3) or not all(type(e) is int and e > 0 for e in self.shape):
            raise ValueError(f"tensor memory holds a matrix or a row of them, not {list(shape)}")

    @property
    def cells(self) -> Cells:
        """Of one of its matrices."""
        size = self.element_ty.itemsize
        return cells_of(self.layout, size, self.shape[-2:], self.alloc_shape[-2:])

    @property
    def whole(self) -> Cells:
        """Of the matrix from which that was sliced."""
        shape = self.alloc_shape[-2:]
        return cells_of(self.layout, self.element_ty.itemsize, shape, shape)

    @property
    def columns(self) -> int:
        return self.whole.columns * math.prod(self.shape[:-2])

    @operation
    def get_reg_layout(
        self, num_warps: int | None = None, instr_variant: str = "32x32b"
    ) -> DistributedLinearLayout:
        """The layout in which so many warps load and store it. The host may call this too."""
        if num_warps is None or len(self.shape) != 2:
            raise ValueError(f"get_reg_layout needs a matrix and num_warps, for {self}")
        return layout_for_threads(self.cells, self.shape, num_warps, instr_variant)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, tensor_memory_descriptor_type):
            return False
        mine, theirs = ((t.element_ty, t.shape, t.layout, t.alloc_shape) for t in (self, other))
        return mine == theirs and (self.place == other.place or None in (self.place, other.place))

    def __hash__(self) -> int:
        return hash(self.shape)

    def __repr__(self) -> str:
        place = self.place
        where = f" from lane {place.lane} of allocation {place.allocation}" if place else ""
        return f"{self.element_ty}{list(self.shape)} in tensor memory{where}"


@operation
def _first(a: tensor, b: tensor) -> tensor:
    return a


class tensor_memory_descriptor(Composite):
    """A matrix in tensor memory, a part of one, or a row of them."""

    def __init__(
        self, columns: tensor, offset: tensor, type: tensor_memory_descriptor_type, place: Place
    ) -> None:
        self.columns = columns
        self.offset = offset
        """In columns."""
        self.place = type.place = place
        self._type = type

    def parts(self) -> tuple[Any, ...]:
        return (self.offset,)

    def with_parts(self, parts: tuple[Any, ...]) -> tensor_memory_descriptor:
        return tensor_memory_descriptor(self.columns, parts[0], self._type, self.place)

    @property
    def type(self) -> tensor_memory_descriptor_type:
        return self._type

    @property
    def dtype(self) -> Any:
        return self._type.element_ty

    @property
    def shape(self) -> tuple[int, ...]:
        return self._type.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def layout(self) -> Any:
        return self._type.layout

    def __repr__(self) -> str:
        return repr(self._type)

    @operation
    def get_reg_layout(
        self, num_warps: int | None = None, instr_variant: str = "32x32b"
    ) -> DistributedLinearLayout:
        """The layout in which it is loaded and stored, by default by this partition's warps."""
        warps = builder().warps if num_warps is None else num_warps
        return self._type.get_reg_layout(warps, instr_variant)

    # ---- Views ----

    def _view(
        self, shape: Sequence[int], whole: Sequence[int], columns: Any, lanes: int = 0
    ) -> tensor_memory_descriptor:
        type = tensor_memory_descriptor_type(self.dtype, shape, self.layout, whole)
        place = self.place._replace(lane=self.place.lane + lanes)
        return tensor_memory_descriptor(self.columns, self.offset + columns, type, place)

    @operation
    def index(self, index: Any) -> tensor_memory_descriptor:
        """One of a row of matrices. The index may be known only at run time."""
        if type(index) is tensor and (index.shape or not index.dtype.is_int()):
            raise TypeError(f"index takes a scalar integer, not {index}")
        if self.rank != 3 or (type(index) is not tensor and not 0 <= index < self.shape[0]):
            raise IndexError(f"{self} has no matrix {index}")
        columns = to_tensor(index).to(int32) * self._type.whole.columns
        return self._view(self.shape[1:], self._type.alloc_shape[1:], columns)

    @operation
    def slice(self, start: int, length: int, dim: int = 1) -> tensor_memory_descriptor:
        if not all(type(figure) is int for figure in (start, length, dim)):
            raise TypeError("slice takes constexpr integers; index takes one at run time")
        if not 0 <= dim < self.rank or not 0 <= start < start + length <= self.shape[dim]:
            raise ValueError(f"{self} has no {length} elements from {start} on axis {dim}")
        shape, whole = (*self.shape[:dim], length, *self.shape[dim + 1 :]), self._type.alloc_shape
        if dim < self.rank - 2:
            return self._view(shape, whole, start * self._type.whole.columns)
        log2(length, "the length of a slice within a matrix")
        cells, step = self._type.cells, math.prod(self.shape[dim + 1 :])
        first = cells.offset_of(start * step)
        lanes, in_lane = divmod(first, LANE_BYTES)
        # The carries of an unaligned slice must lead to its next elements.
        carried = range(0, length, start & -start) if start % length else ()
        lies_alike = all(
            cells.offset_of((start + at) * step) == first + cells.offset_of(at * step)
            for at in carried
        )
        if not lies_alike or lanes not in (0, 16) or in_lane % WORD_BYTES:
            raise ValueError(
                f"{length} elements from {start} on axis {dim} of {self} are no matrix"
            )
        return self._view(shape, whole, in_lane // WORD_BYTES, lanes)

    @operation
    def reinterpret(
        self, dtype: Any = None, shape: Any = None, layout: Any = None
    ) -> tensor_memory_descriptor:
        """The words from its start, as other matrices."""
        shape = self.shape if shape is None else shape
        type = tensor_memory_descriptor_type(
            dtype or self.dtype, shape, layout or self.layout, shape
        )
        if type.columns > self.place.columns or (self.place.lane and type.cells.lanes[4]):
            raise ValueError(f"{type} would reach past the allocation of {self}")
        return tensor_memory_descriptor(self.columns, self.offset, type, self.place)

    _reinterpret = reinterpret

    # ---- Accesses ----

    def offsets(self, shape: Sequence[int] | None = None) -> list[int]:
        """In bytes, for each bit of a flat index of the matrix, or of a corner with that shape."""
        if self.rank != 2:
            raise ValueError(f"{self} is a row of matrices; choose one with index")
        rows, columns = shape or self.shape
        steps = [(0, 1 << bit) for bit in range(log2(columns))]
        steps += [(1 << bit, 0) for bit in range(log2(rows))]
        return [self._type.cells.offset_of(flat_index(step, self.shape)) for step in steps]

    def in_ir(self, shape: Sequence[int] | None = None, offsets: Any = None) -> tensor:
        """Its window; or with these, one on the same words."""
        shape = shape or self.shape
        start = self.offset + self.place.lane * LANE_BYTES // WORD_BYTES
        window: tensor = builder().window_on_columns(
            self.columns, start, self.dtype, shape, offsets or self.offsets(shape)
        )
        return window

    def _attributes(self, layout: DistributedLayout, reduction: int = 0) -> list[int]:
        build = builder()
        spread = build.spread_of(layout, self.shape)
        assert spread is not None
        if (
            any(spread.blocks + self._type.cells.blocks)
            and spread.blocks != self._type.cells.blocks
        ):
            raise ValueError(
                f"{layout} does not share {self} out among blocks as {self.layout} does"
            )
        return [_NAMED, reduction, *build.thread_bits(spread)]

    def _named(self, layout: Any) -> DistributedLayout:
        is_open = layout is None or (isinstance(layout, DistributedLayout) and not layout.is_named)
        return self.get_reg_layout() if is_open else layout

    def _loaded(self, layout: DistributedLayout, reduction: int = 0) -> list[tensor]:
        build = builder()
        operands = [self.in_ir(), to_tensor(0)]
        like = [build.full(self.shape, 0, self.dtype)] * (2 if reduction else 1)
        tiles = build.add("tmem.load", operands, self._attributes(layout, reduction), like)
        return [build.pinned(tile, layout) for tile in tiles]

    @operation
    def load(self, layout: Any = None) -> tensor:
        """By default, in the layout that `get_reg_layout` gives."""
        return self._loaded(self._named(layout))[0]

    def _load_extremes(
        self, kind: int, layout: Any, is_absolute: bool, propagate_nan: PropagateNan
    ) -> tuple[tensor, tensor]:
        layout = self._named(layout)
        self._attributes(layout)
        along_row = sorted(filter(None, layout.spread(self.shape).registers))
        if self.dtype == float32 and along_row == [1 << bit for bit in range(log2(self.shape[1]))]:
            kind |= _ABS * bool(is_absolute) | _NAN * (propagate_nan is PropagateNan.ALL)
            tile, extremes = self._loaded(layout, kind)
            return tile, reductions.reduce(extremes, 1, _first)

        @operation
        def extreme(a: tensor, b: tensor) -> tensor:
            choose = elementwise.minimum if kind == _MIN else elementwise.maximum
            return choose(a, b, propagate_nan)

        tile = self._loaded(layout)[0]
        return tile, reductions.reduce(tile.abs() if is_absolute else tile, 1, extreme)

    @operation
    def load_min(
        self, layout: Any = None, abs: bool = False, propagate_nan: Any = PropagateNan.NONE
    ) -> tuple[tensor, tensor]:
        """The matrix, and the least element or magnitude of each row."""
        return self._load_extremes(_MIN, layout, abs, propagate_nan)

    @operation
    def load_max(
        self, layout: Any = None, abs: bool = False, propagate_nan: Any = PropagateNan.NONE
    ) -> tuple[tensor, tensor]:
        """The matrix, and the greatest element or magnitude of each row."""
        return self._load_extremes(_MAX, layout, abs, propagate_nan)

    @operation
    def store(self, value: tensor, pred: Any = True) -> None:
        if type(value) is not tensor or (value.shape, value.dtype) != (self.shape, self.dtype):
            raise ValueError(f"cannot store {value!r} in {self}; shape and dtype must match")
        self._require_whole_words()
        build = builder()
        layout = self._named(build.common_layout(value))
        operands = [build.pinned(value, layout), self.in_ir(), to_tensor(0)]
        if pred is True:
            build.add("tmem.store", operands, self._attributes(layout))
            return
        condition = as_predicate(pred)
        open_block(())
        build.add("tmem.store", operands, self._attributes(layout))
        taken = close_block()
        open_block(())
        build.make_if(condition, taken, [], close_block(), [])

    def _require_whole_words(self) -> None:
        in_word = log2(WORD_BYTES // self.dtype.itemsize)
        own, whole = (cells.places[:in_word] for cells in (self._type.cells, self._type.whole))
        if own.count(0) > whole.count(0):
            raise ValueError(f"a store to {self} would overwrite its neighbours in the same words")


def require_tensor_memory(value: Any, role: str) -> tensor_memory_descriptor:
    if not isinstance(value, tensor_memory_descriptor) or value.rank != 2:
        raise TypeError(f"{role} must be one matrix in tensor memory, not {value!r}")
    return value


def _note_blocks(layout: Any) -> None:
    build = builder()
    build.require_blocks(layout, layout.cga_layout)
    if getattr(layout, "two_ctas", False):
        build.has_pairs = True
        build.set_cluster(build.blocks, True)


@operation
def allocate_tensor_memory(
    element_ty: Any, shape: Sequence[int], layout: Any, value: Any = None
) -> tensor_memory_descriptor:
    """It lives until its last use. A first axis of three counts whole matrices."""
    require_tcgen05("tensor memory")
    type = tensor_memory_descriptor_type(element_ty, shape, layout, shape)
    if type.columns > _ALL_COLUMNS:
        detail = f"It is counted in columns, and asked for {type}."
        raise OutOfResources(type.columns, _ALL_COLUMNS, "tensor memory", detail)
    _note_blocks(layout)
    columns = builder().allocate_columns(type.columns)
    allocated = tensor_memory_descriptor(
        columns, to_tensor(0), type, Place(columns.handle, type.columns)
    )
    if value is not None:
        allocated.store(value)
    return allocated


@operation
def get_tmem_reg_layout(
    element_ty: Any,
    shape: Sequence[int],
    layout: Any,
    num_warps: int,
    instr_variant: str = "32x32b",
    cga_layout: Any = (),
) -> DistributedLinearLayout:
    """Triton 3.6's name for a type's `get_reg_layout`."""
    type = tensor_memory_descriptor_type(element_ty, shape, layout, shape)
    return type.get_reg_layout(num_warps, instr_variant)
