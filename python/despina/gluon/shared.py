"""Views of shared memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from despina._native import passes
from despina.errors import OutOfResources
from despina.gluon import remote
from despina.gluon.absent import refuse_if_absent
from despina.gluon.builder import builder
from despina.gluon.layouts import distributed_type
from despina.gluon.linear import RANK_SHIFT, WITHIN_BLOCK, bit_sum, coordinates, inverse, log2
from despina.gluon.placement import Placement
from despina.gluon.shared_layouts import (
    NVMMASharedLayout,
    PaddedSharedLayout,
    SharedLayout,
    SharedLinearLayout,
    SwizzledSharedLayout,
    padded,
)
from despina.language.core import operation, tensor, to_tensor
from despina.language.dtypes import dtype, int1, int8, int32
from despina.language.values import Composite, base_type, plain

WORD_BYTES = 8
_MOST_BYTES = 65535 * WORD_BYTES
"""What the IR can count, and more than any GPU has."""

ATOMIC_KINDS = (
    *("add", "fadd", "and", "or", "xor", "min.s", "min.u", "max.s", "max.u", "xchg", "store"),
)
"""In the order of the IR's AtomicKind."""


def atomic_kind(name: str, element: dtype) -> int:
    if name == "add" and element.is_floating():
        name = "fadd"
    if name in ("min", "max"):
        name += ".u" if element.is_int_unsigned() else ".s"
    return ATOMIC_KINDS.index(name)


def _stored(element: dtype) -> dtype:
    return int8 if element == int1 else element


class shared_memory_descriptor_type(base_type):
    def __init__(self, element_ty: dtype, shape: Any, layout: Any, alloc_shape: Any) -> None:
        self.element_ty: dtype = plain(element_ty)
        self.shape: tuple[int, ...] = tuple(plain(shape))
        self.layout: SharedLayout = plain(layout)
        self.alloc_shape: tuple[int, ...] = tuple(plain(alloc_shape))
        self.place: tuple[int, Placement] | None = None
        """The allocation's handle, and the place in it. No branch or loop can change them."""
        if not isinstance(self.element_ty, dtype):
            raise TypeError(f"shared memory holds a dtype such as gl.float32, not {element_ty!r}")
        refuse_if_absent(self.layout)
        if not isinstance(self.layout, SharedLayout):
            raise TypeError(f"expected a shared layout, such as NVMMASharedLayout, not {layout!r}")

    @property
    def nbytes_per_cta(self) -> int:
        at = self.place[1] if self.place else self.arranged()[0]
        return at.byte_count >> sum(offset > WITHIN_BLOCK for offset in at.offsets)

    def arranged(self) -> tuple[Placement, int]:
        return Placement.of(self.shape, _stored(self.element_ty).itemsize, self.layout)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, shared_memory_descriptor_type):
            return False
        mine, theirs = ((t.element_ty, t.shape, t.layout) for t in (self, other))
        return mine == theirs and (self.place == other.place or None in (self.place, other.place))

    def __hash__(self) -> int:
        return hash(self.shape)

    def __repr__(self) -> str:
        where = (
            f" at byte {self.place[1].slice} of allocation {self.place[0]}" if self.place else ""
        )
        return f"shared {self.element_ty}{list(self.shape)}{where}"


def _scatter_method(name: str) -> Callable[..., tensor]:
    def implementation(
        self: shared_memory_descriptor, values: tensor, indices: tensor, axis: int, mask: Any = None
    ) -> tensor:
        return self._scatter(name, values, indices, axis, mask)

    implementation.__name__ = implementation.__qualname__ = f"atomic_scatter_{name}"
    implementation.__doc__ = f"As `scatter`, by a relaxed atomic {name}; returns what was there."
    return operation(implementation)


class shared_memory_descriptor(Composite):
    """An array in shared memory, or a part of one."""

    def __init__(
        self, words: tensor, offset: tensor, type: shared_memory_descriptor_type, at: Placement
    ) -> None:
        self.words = words
        self.offset = offset
        """In bytes, before padding."""
        self.placement = at
        self._type = type
        type.place = words.handle, at

    def parts(self) -> tuple[Any, ...]:
        return (self.offset,)

    def with_parts(self, parts: tuple[Any, ...]) -> shared_memory_descriptor:
        return shared_memory_descriptor(self.words, parts[0], self._type, self.placement)

    @property
    def type(self) -> shared_memory_descriptor_type:
        return self._type

    @property
    def dtype(self) -> Any:
        return self._type.element_ty

    @property
    def shape(self) -> tuple[int, ...]:
        return self._type.shape

    @property
    def layout(self) -> SharedLayout:
        return self._type.layout

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes_per_cta(self) -> int:
        return self._type.nbytes_per_cta

    def __repr__(self) -> str:
        return repr(self._type)

    # ---- Views ----

    def _view(
        self, at: Placement, added: Any = 0, layout: Any = None, alloc_shape: Any = None
    ) -> shared_memory_descriptor:
        type = shared_memory_descriptor_type(
            self.dtype, at.shape, layout or self.layout, alloc_shape or at.shape
        )
        return shared_memory_descriptor(self.words, self.offset + added, type, at)

    @operation
    def index(self, index: Any) -> shared_memory_descriptor:
        """One of the tiles along the first axis. The index may be known only at run time."""
        if type(index) is tensor and (index.shape or not index.dtype.is_int()):
            raise TypeError(f"index takes a scalar integer, not {index}")
        if not self.shape or (type(index) is not tensor and not 0 <= index < self.shape[0]):
            raise IndexError(f"a view of {list(self.shape)} has no index {index}")
        at, stride = self.placement.indexed()
        return self._view(at, to_tensor(index).to(int32) * stride)

    @operation
    def slice(self, start: int, length: int, dim: int = 0) -> shared_memory_descriptor:
        if not all(type(figure) is int for figure in (start, length, dim)):
            raise TypeError("slice takes constexpr integers; index takes one at run time")
        at, added = self.placement.sliced(dim + self.rank if dim < 0 else dim, start, length)
        return self._view(at, added, alloc_shape=self._type.alloc_shape)

    @operation
    def permute(self, order: Sequence[int]) -> shared_memory_descriptor:
        at, layout = self.placement.permuted(order), self.layout
        bases = [basis for basis in getattr(layout, "cga_layout", ()) if len(basis) == len(order)]
        blocks = [[basis[axis] for axis in order] for basis in bases]
        if isinstance(layout, NVMMASharedLayout) and tuple(order) == (1, 0):
            return self._view(
                at, layout=replace(layout, transposed=not layout.transposed, cga_layout=blocks)
            )
        if isinstance(layout, SwizzledSharedLayout) and len(order) == len(layout.order):
            moved = [order.index(axis) for axis in layout.order]
            figures = layout.vec, layout.per_phase, layout.max_phase
            return self._view(at, layout=SwizzledSharedLayout(*figures, moved, blocks))
        return self._view(at, layout=self._linear_layout(at))

    @operation
    def reshape(self, shape: Sequence[int]) -> shared_memory_descriptor:
        at = self.placement.reshaped(tuple(shape))
        return self._view(at, layout=self._linear_layout(at))

    def _linear_layout(self, at: Placement) -> SharedLayout:
        """No layout describes a slice by itself, so that keeps its allocation's."""
        shape: Any = at.shape[len(at.strides) :]
        if not at.is_shared_evenly:
            return self.layout
        numbers = [offset // at.element_bytes * (offset <= WITHIN_BLOCK) for offset in at.offsets]
        found = inverse(numbers, len(at.part().offsets))
        if not found or (at.ranks and isinstance(self.layout, PaddedSharedLayout)):
            return self.layout
        bases: Any = [coordinates(index, shape) for index in found]
        if isinstance(self.layout, PaddedSharedLayout):
            return replace(self.layout, offset_bases=bases, shape=shape)
        blocks: Any = [coordinates(index, shape) for index in at.part_starts(builder().blocks)]
        return SharedLinearLayout(bases, blocks, self.layout.least_alignment)

    @operation
    def reinterpret(
        self, dtype: Any = None, shape: Any = None, layout: Any = None
    ) -> shared_memory_descriptor:
        """The bytes from its start, as another array."""
        shape = self.shape if shape is None else shape
        type = shared_memory_descriptor_type(
            dtype or self.dtype, shape, layout or self.layout, shape
        )
        start = self.placement
        at, size = type.arranged()
        room = start.part().end - start.slice
        if size > room:
            raise ValueError(f"{type} takes {size} bytes, but {self} has only {room}")
        at = at.at_multiple_of(start.alignment).at_multiple_of(start.slice)
        if at.paddings != start.paddings:
            raise ValueError("reinterpret cannot change where the padding lies")
        return shared_memory_descriptor(self.words, self.offset + start.slice, type, at)

    _reinterpret = reinterpret

    @operation
    def _keep_alive(self) -> None:
        """Nothing else may have these bytes before this point."""
        builder().add("keep", [self.words])

    # ---- Accesses ----

    def in_ir(self, shape: Sequence[int] | None = None) -> tuple[tensor, tensor, tensor]:
        """Its view, and the window and the offset of which that is made."""
        at = self.placement.as_tile()
        if not at.shape:
            raise ValueError("this view has no axis left, so it holds no tile")
        at.part()
        at = at.reshaped(tuple(shape or at.shape))
        contiguous = [a for a in range(len(at.shape)) if at.element_bytes in at.along(a)]
        attributes = [at.slice, at.widest_access, *at.offsets, *sum(at.paddings, ())]
        offset = padded(self.offset, at.paddings)
        view, window = builder().view(
            self.words,
            offset,
            _stored(self.dtype),
            at.shape,
            max(contiguous, default=0),
            attributes,
        )
        return view, window, offset

    def _holds_parts_as(self, layout: Any) -> bool:
        """Whether each block has here just what it has of a tile in that layout."""
        build, at = builder(), self.placement.as_tile()
        if build.blocks == 1 or not at.is_shared_evenly:
            return at.is_shared_evenly
        spread = build.spread_of(layout, self.shape)
        return spread is None or at.part_starts(build.blocks) == remote.starts_of(spread)

    def _own_indices(self, layout: Any) -> tensor:
        """Those with which a gather along axis 0 gives the whole view."""
        build = builder()
        line = build.reshape(
            build.arange(0, self.shape[0]), [self.shape[0], *[1] * (self.rank - 1)]
        )
        return build.held(build.broadcast_to(line, self.shape), layout)

    @operation
    def load(self, layout: Any) -> tensor:
        build = builder()
        if not self._holds_parts_as(layout):
            return build.pinned(self.gather(self._own_indices(layout), 0), layout)
        view = self.in_ir()[0]
        like = build.full(self.shape, 0, _stored(self.dtype))
        return build.pinned(build.add("shared.load", [view], like=[like])[0].to(self.dtype), layout)

    @operation
    def store(self, value: tensor) -> None:
        if type(value) is not tensor or (value.shape, value.dtype) != (self.shape, self.dtype):
            raise ValueError(f"cannot store {value!r} in {self}; shape and dtype must match")
        build = builder()
        if not self.placement.is_shared_evenly:
            return self.scatter(value, self._own_indices(build.common_layout(value)), 0)
        tile = build.held(value.to(_stored(self.dtype)), build.common_layout(value))
        view, window, offset = self.in_ir()
        build.add("shared.store", [tile, window, offset], [0, 0], [view])
        return None

    def _offsets_of(self, indices: tensor, axis: int) -> tensor:
        """Along every other axis an index's own position counts."""
        shape = indices.shape if type(indices) is tensor else ()
        if len(shape) != self.rank or not indices.dtype.is_int() or not 0 <= axis < self.rank:
            raise ValueError(f"cannot index axis {axis} of {self} by {indices!r}")
        build, at = builder(), self.placement.as_tile()
        within = build.full(shape, at.slice, int32)
        # A run along the last axis is added apart, so that the lowering sees its neighbours.
        run = min(at.run_along_last_axis(), shape[-1]) if axis != self.rank - 1 else 1
        in_runs = (*shape[:-1], shape[-1] // run, run)
        in_run = build.reshape(build.broadcast_to(build.arange(0, run), in_runs), shape)
        for each, extent in enumerate(shape):
            if each != axis and extent > self.shape[each]:
                raise ValueError(f"{indices!r} is longer than {self} along axis {each}")
            if each == axis:
                within ^= bit_sum(indices.to(int32), at.along(each))
                continue
            line = [in_runs[each] if other == each else 1 for other in range(self.rank + 1)]
            place = build.broadcast_to(build.reshape(build.arange(0, in_runs[each]), line), in_runs)
            terms = at.along(each)[log2(extent // in_runs[each]) :]
            within ^= bit_sum(build.reshape(place, shape), terms)
        ranks = within & at.ranks << RANK_SHIFT if at.ranks else 0
        return (
            padded((within ^ ranks) + self.offset, at.paddings) + ranks + in_run * at.element_bytes
        )

    @operation
    def gather(self, indices: tensor, axis: int) -> tensor:
        """The elements that `indices` name along an axis."""
        build = builder()
        offsets = self._offsets_of(indices, axis)
        like = build.full(indices.shape, 0, _stored(self.dtype))
        if self.placement.ranks:
            offsets = build.held(offsets, build.common_layout(indices))
            gathered = remote.gather(self.words, offsets, self.placement.ranks, like)
        else:
            gathered = build.add("words.gather", [offsets, self.words], like=[like])[0]
        return build.held(gathered.to(self.dtype), build.common_layout(indices))

    @operation
    def scatter(self, values: tensor, indices: tensor, axis: int) -> None:
        """Undoes `gather`."""
        self._scatter("store", values, indices, axis, None)

    def _scatter(self, name: str, values: tensor, indices: tensor, axis: int, mask: Any) -> tensor:
        if type(values) is not tensor or values.dtype != self.dtype:
            raise ValueError(f"cannot scatter {values!r} into {self}; the dtypes must match")
        build = builder()
        if name != "store":
            self._require_atomic(name)
        operands = values, indices, True if mask is None else mask
        layout = build.common_layout(operands)
        values, indices, mask = build.broadcast_together(operands)
        stored = build.held(values.to(_stored(self.dtype)), layout)
        tiles = self._offsets_of(indices, axis), mask.to(int1), stored
        kind = atomic_kind(name, self.dtype)
        if build.blocks > 1:
            old = remote.scatter(self.words, tiles, self.placement.ranks, layout, kind)
            return build.held(old, layout)
        old = build.add("words.scatter", [*tiles, self.words], [kind], [stored])[0]
        return build.labelled(old, layout)

    def _require_atomic(self, name: str) -> None:
        element = self.dtype
        if builder().options.backend_name != "hip":
            least = 90 if element.is_bf16() else 80
            builder().require_capability("an atomic in shared memory", least)
        if element.is_standard_floating():
            exists = name == "add" or (name == "xchg" and element.itemsize >= 4)
        else:
            exists = element.is_int() and element.itemsize >= 4
        if not exists:
            raise ValueError(f"atomic_scatter_{name} does not support dtype {element}")

    atomic_scatter_add = _scatter_method("add")
    atomic_scatter_min = _scatter_method("min")
    atomic_scatter_max = _scatter_method("max")
    atomic_scatter_and = _scatter_method("and")
    atomic_scatter_or = _scatter_method("or")
    atomic_scatter_xor = _scatter_method("xor")
    atomic_scatter_xchg = _scatter_method("xchg")


def require_shared(value: Any, role: str) -> shared_memory_descriptor:
    if not isinstance(value, shared_memory_descriptor):
        raise TypeError(f"{role} must be a view of shared memory, not {value!r}")
    return value


@operation
def allocate_shared_memory(
    element_ty: Any, shape: Sequence[int], layout: Any, value: Any = None
) -> shared_memory_descriptor:
    """It lives until its last use. Axes before those of the layout count whole tiles."""
    type = shared_memory_descriptor_type(element_ty, shape, layout, shape)
    at, size = type.arranged()
    builder().require_blocks(layout, layout.block_bases_for(type.shape[len(at.strides) :]))
    size = padded(size - at.element_bytes, at.paddings) + at.element_bytes
    if size > _MOST_BYTES:
        raise OutOfResources(size, _MOST_BYTES, "shared memory", f"It is asked for {type}.")
    # An allocation is as aligned as its size.
    unit = WORD_BYTES if size <= WORD_BYTES == at.element_bytes else layout.least_alignment
    size = -(-size // unit) * unit
    words = builder().allocate_words(size // WORD_BYTES, f"{element_ty}{list(shape)}")
    allocated = shared_memory_descriptor(words, to_tensor(0), type, at.at_multiple_of(size))
    if value is not None:
        allocated.store(value)
    return allocated


@operation
def bank_conflicts(distr_ty: distributed_type, shared_ty: shared_memory_descriptor_type) -> int:
    """How many more passes than it needs a plain load or store between these types takes."""
    if not isinstance(distr_ty, distributed_type):
        raise TypeError(f"bank_conflicts takes the type of a tile first, not {distr_ty!r}")
    if not isinstance(shared_ty, shared_memory_descriptor_type):
        raise TypeError(f"bank_conflicts takes the type of a view second, not {shared_ty!r}")
    if (distr_ty.shape, distr_ty.element_ty) != (shared_ty.shape, shared_ty.element_ty):
        raise ValueError(f"{distr_ty} and {shared_ty} must match in shape and dtype")
    at = (shared_ty.place[1] if shared_ty.place else shared_ty.arranged()[0]).as_tile()
    threads = distr_ty.layout.spread(distr_ty.shape).thread_bits()
    registers = sum(1 << bit for bit in range(log2(distr_ty.numel)) if bit not in threads)
    figures = at.offsets, at.paddings, at.widest_access
    return int(passes.bank_conflicts(8 * at.element_bytes, threads, registers, *figures)) - 1
