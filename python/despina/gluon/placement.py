"""Where a view's elements lie within an allocation, and what hardware makes of that."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from despina.gluon.linear import RANK_SHIFT, WITHIN_BLOCK, Shape, combined, log2, lowest_bit
from despina.gluon.shared_layouts import Paddings, SharedLayout

VECTOR_BYTES = 16
WIDEST_ALIGNMENT = 1024


@dataclass(frozen=True)
class Placement:
    """All but the offset that is known only at run time. Everything counts bytes."""

    element_bytes: int
    shape: Shape
    strides: tuple[int, ...]
    """Of the first axes, which count tiles and may have any extent."""
    offsets: tuple[int, ...]
    """Of each bit of the flat index within a tile. They combine by exclusive or."""
    paddings: Paddings
    alignment: int
    """Of the allocation plus the run-time offset."""
    slice: int = 0
    """It combines with the offsets too."""
    ranks: int = 0
    """The bits of the rank in which blocks differ that have different parts of the allocation. The
    offsets and the slice have these too, from RANK_SHIFT up."""

    @staticmethod
    def of(shape: Shape, element_bytes: int, layout: SharedLayout) -> tuple[Placement, int]:
        """A whole allocation, and its size before padding."""
        leading = len(shape) - layout.tile_rank
        if leading < 0 or not all(type(extent) is int and extent > 0 for extent in shape):
            raise ValueError(f"{layout} cannot hold the shape {list(shape)}")
        tile = shape[leading:]
        offsets = tuple(layout.offsets(tile, element_bytes))
        ranks = functools.reduce(operator.or_, offsets, 0) >> RANK_SHIFT
        size = element_bytes << len(layout.offset_bases_for(tile))
        strides = tuple(size * math.prod(shape[axis + 1 : leading]) for axis in range(leading))
        paddings = layout.paddings(element_bytes)
        placement = Placement(
            element_bytes, shape, strides, offsets, paddings, WIDEST_ALIGNMENT, 0, ranks
        )
        return placement, size * math.prod(shape[:leading])

    def at_multiple_of(self, step: int) -> Placement:
        return replace(self, alignment=min(self.alignment, lowest_bit(step) or self.alignment))

    def as_tile(self) -> Placement:
        """With the first axes as bits like any others."""
        offsets = list(self.offsets)
        for extent, stride in reversed(list(zip(self.shape, self.strides, strict=False))):
            bits = log2(extent, "every extent of a tile that is used as a whole")
            if bits and stride.bit_count() != 1:
                raise ValueError(f"the tiles of this view of {list(self.shape)} do not form one")
            offsets += [stride << bit for bit in range(bits)]
        return replace(self, strides=(), offsets=tuple(offsets))

    def along(self, axis: int) -> tuple[int, ...]:
        """The offsets of the bits of an axis within the tile."""
        first = log2(math.prod(self.shape[axis + 1 :]))
        return self.offsets[first : first + log2(self.shape[axis])]

    def _with_axes(self, shape: Sequence[int], axes: Sequence[tuple[int, ...]]) -> Placement:
        return replace(self, shape=tuple(shape), offsets=sum(reversed(axes), ()))

    def _tile_axes(self) -> list[tuple[int, ...]]:
        return [self.along(axis) for axis in range(len(self.strides), len(self.shape))]

    def indexed(self) -> tuple[Placement, int]:
        """Without the first axis, and that axis's stride."""
        if self.strides:
            rest = replace(self, shape=self.shape[1:], strides=self.strides[1:])
            return rest.at_multiple_of(self.strides[0]), self.strides[0]
        first, *others = self._tile_axes()
        rest = self._with_axes(self.shape[1:], others)
        stride = first[0] if first else 0
        touched = functools.reduce(operator.or_, (*rest.offsets, self.slice)) & WITHIN_BLOCK
        if any(offset >> RANK_SHIFT for offset in first):
            raise ValueError("index takes no axis that the blocks of a cluster share out")
        if any(
            o != stride << bit or o <= touched or o.bit_count() != 1 for bit, o in enumerate(first)
        ):
            raise ValueError(
                "index takes a first axis along which whole tiles follow each other; "
                "allocate with one axis more than the layout has, or use slice"
            )
        return rest.at_multiple_of(stride), stride

    def sliced(self, axis: int, start: int, length: int) -> tuple[Placement, int]:
        """The slice, and what to add to the offset."""
        if not 0 <= axis < len(self.shape) or not 0 <= start < start + length <= self.shape[axis]:
            raise ValueError(
                f"a view of {list(self.shape)} has no {length} elements from {start} on axis {axis}"
            )
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        if axis < len(self.strides):
            stride = self.strides[axis]
            return replace(self, shape=shape).at_multiple_of(stride), start * stride
        kept = log2(length, "the length of a slice within a tile")
        if start % length:
            raise ValueError(f"a slice of {length} starts at a multiple of that, not at {start}")
        axes = self._tile_axes()
        whole = axes[axis - len(self.strides)]
        axes[axis - len(self.strides)] = whole[:kept]
        moved = replace(self, slice=self.slice ^ combined(start, whole))
        return moved._with_axes(shape, axes), 0

    def permuted(self, order: Sequence[int]) -> Placement:
        if sorted(order) != list(range(len(self.shape))):
            raise ValueError(f"{list(order)} is no order of the axes of {list(self.shape)}")
        leading = len(self.strides)
        if list(order[:leading]) != list(range(leading)):
            return self.as_tile().permuted(order)
        axes = [self.along(axis) for axis in order[leading:]]
        return self._with_axes([self.shape[axis] for axis in order], axes)

    def reshaped(self, shape: Shape) -> Placement:
        if math.prod(shape) != math.prod(self.shape):
            raise ValueError(f"cannot reshape a view of {list(self.shape)} to {list(shape)}")
        leading = len(self.strides)
        return replace(
            self if shape[:leading] == self.shape[:leading] else self.as_tile(), shape=shape
        )

    @property
    def widest_access(self) -> int:
        limits = [self.slice, self.alignment]
        for shift, size in self.paddings:
            limits += [1 << shift, size]
        return min(VECTOR_BYTES, *(lowest_bit(limit) for limit in limits if limit))

    @property
    def end(self) -> int:
        """From the run-time offset to the end of its last tile, gaps included, before padding."""
        within = functools.reduce(operator.or_, self.offsets, self.element_bytes - 1)
        last_tile = sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=False))
        return last_tile + (self.slice | (1 << within.bit_length()) - 1) + 1

    def run_along_last_axis(self) -> int:
        """How many elements always lie side by side, in order and aligned, within one access."""
        last = self.along(len(self.shape) - 1)
        most = log2(max(self.widest_access // self.element_bytes, 1))
        bits = min(_doubling(last, self.element_bytes), most)
        while any(offset % (self.element_bytes << bits) for offset in self.offsets[bits:]):
            bits -= 1
        return 1 << bits

    # ---- In a cluster ----

    @property
    def is_shared_evenly(self) -> bool:
        """Whether every block has a part, at the same offsets."""
        ranks = [offset for offset in self.offsets if offset >> RANK_SHIFT]
        are_plain = all(offset.bit_count() == 1 for offset in ranks) and len(set(ranks)) == len(
            ranks
        )
        return are_plain and sum(ranks) == self.ranks << RANK_SHIFT and self.slice <= WITHIN_BLOCK

    def part_starts(self, blocks: int) -> tuple[int, ...]:
        """The flat index within a tile that each bit of the rank adds."""
        starts = {offset >> RANK_SHIFT: 1 << bit for bit, offset in enumerate(self.offsets)}
        return tuple(starts.get(1 << bit, 0) for bit in range(log2(blocks)))

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * self.element_bytes

    def part(self) -> Placement:
        """Of what one block has."""
        if not self.is_shared_evenly:
            raise ValueError(
                "only loads, stores, gathers and scatters take a view that lies in just some "
                "blocks of the cluster, or at different places in them"
            )
        axes = [tuple(o for o in axis if o <= WITHIN_BLOCK) for axis in self._tile_axes()]
        shape = (*self.shape[: len(self.strides)], *(1 << len(axis) for axis in axes))
        return replace(self._with_axes(shape, axes), ranks=0)

    # ---- For TMA and tensor cores, which swizzle addresses themselves ----

    def _unswizzled(self, row_bytes: int) -> Placement | None:
        """What hardware must be told, if its swizzle of such rows gives this placement."""

        def plain(offset: int) -> int:
            return offset ^ (offset >> 3 & row_bytes - VECTOR_BYTES)

        if self.ranks:
            return self.part()._unswizzled(row_bytes)
        offsets = tuple(map(plain, self.offsets))
        is_aligned = self.alignment >= (8 * row_bytes if row_bytes > VECTOR_BYTES else VECTOR_BYTES)
        is_plain = all(offset.bit_count() == 1 for offset in offsets)
        if self.paddings or not is_aligned or not is_plain or plain(self.slice) != self.slice:
            return None
        return replace(self, offsets=offsets) if self.slice % VECTOR_BYTES == 0 else None

    def suits_boxes(self, box: Sequence[int], swizzle_bytes: int) -> bool:
        """Whether TMA's dense boxes put each element in its place."""
        plain = self._unswizzled(max(swizzle_bytes, VECTOR_BYTES))
        if plain is None:
            return False
        inside: list[int] = []
        starts = [self.alignment, self.slice]
        for axis in reversed(range(len(box))):
            inside += plain.along(axis)[: log2(box[axis])]
            starts += plain.along(axis)[log2(box[axis]) :]
        is_dense = _doubling(inside, self.element_bytes) == len(inside)
        return is_dense and all(start % 128 == 0 for start in starts)

    def with_padding_as_elements(self) -> Placement:
        """For fp4_padded: twice as long along the contiguous axis, a byte for each number."""
        at = self.as_tile()
        axes = at._tile_axes()
        inner = next((axis for axis, own in enumerate(axes) if own[:3] == (1, 2, 4)), None)
        if inner is None:
            raise ValueError(f"a view of {list(self.shape)} has no whole groups of 16 e2m1")
        axes[inner] = (1, 2, 4, 8, *axes[inner][3:])
        return at._with_axes([1 << len(own) for own in axes], axes)

    def for_tensor_cores(
        self, depth_axis: int, depth_bytes: int = 32, transposes_bytes: bool = False
    ) -> Matrix | None:
        """The description of a matrix under which one instruction reads the most of it."""
        described, size = [], self.element_bytes
        for row_bytes in (128, 64, 32, VECTOR_BYTES):
            if plain := self._unswizzled(row_bytes):
                deep, across = plain.along(depth_axis), plain.along(1 - depth_axis)
                if deep[0] == size:
                    described.append(_along_depth(deep, across, size, row_bytes, depth_bytes))
                elif size == 2 or (size == 1 and transposes_bytes):
                    described.append(_across_depth(deep, across, size, row_bytes))
        return max(filter(None, described), default=None)


class Matrix(NamedTuple):
    lines: int
    """How many rows of A, or columns of B, one descriptor reaches."""
    row_bytes: int
    leading_bytes: int
    stride_bytes: int


def _doubling(offsets: Sequence[int], first: int) -> int:
    """How many of the offsets, from the start, are `first`, twice that, and so on."""
    wrong = (bit for bit, offset in enumerate(offsets) if offset != first << bit)
    return next(wrong, len(offsets))


def _along_depth(
    deep: Shape, across: Shape, element_bytes: int, row_bytes: int, depth_bytes: int
) -> Matrix | None:
    """An instruction reads 16 bytes of K from each row, once or twice, and rows in eights."""
    half = log2(VECTOR_BYTES // element_bytes)
    in_row = log2(min(row_bytes, depth_bytes) // element_bytes)
    if _doubling(deep, element_bytes) < in_row or _doubling(across, row_bytes) < 3:
        return None
    stride = across[3] if len(across) > 3 else 8 * row_bytes
    leading = deep[half] if depth_bytes > VECTOR_BYTES else VECTOR_BYTES
    return Matrix(8 << _doubling(across[3:], stride), row_bytes, leading, stride)


def _across_depth(deep: Shape, across: Shape, element_bytes: int, row_bytes: int) -> Matrix | None:
    """Each row has one step of K, and an instruction reads two or four sets of eight."""
    in_row = min(log2(row_bytes // element_bytes), len(across))
    if _doubling(across, element_bytes) < in_row or _doubling(deep, row_bytes) < 3:
        return None
    if element_bytes == 1 and deep[4] != 2 * deep[3]:
        return None
    next_panel = across[in_row] if len(across) > in_row else VECTOR_BYTES
    lines = 1 << in_row + _doubling(across[in_row:], next_panel)
    if row_bytes == VECTOR_BYTES:
        return Matrix(lines, row_bytes, deep[3], next_panel)
    return Matrix(lines, row_bytes, next_panel, deep[3])
