"""Where a tile's elements lie in shared memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from despina.gluon import drawing
from despina.gluon.layouts import Layout, require_bases, require_order
from despina.gluon.linear import (
    RANK_SHIFT,
    WITHIN_BLOCK,
    Basis,
    Shape,
    Tiling,
    coordinates,
    flat_index,
    inverse,
    log2,
    part_shape,
    part_starts,
)
from despina.language.core import Operation
from despina.language.dtypes import float32
from despina.language.values import plain

LONGEST_BOX = 256
"""TMA copies at most so many elements along an axis at a time."""

Paddings = tuple[tuple[int, int], ...]
"""For each, the log2 of an interval and what follows every such interval, both in bytes."""


def padded(offset: Any, paddings: Paddings) -> Any:
    """Of a number or a tensor."""
    total = offset
    for shift, size in paddings:
        total = total + (offset >> shift) * size
    return total


class SharedLayout(Layout):
    @property
    def tile_rank(self) -> int:
        """It applies to so many last axes. Any before them count whole tiles."""
        raise NotImplementedError

    @property
    def least_alignment(self) -> int:
        return 16

    def paddings(self, element_bytes: int) -> Paddings:
        return ()

    def _bases(self, shape: Shape) -> Sequence[Sequence[int]]:
        raise NotImplementedError

    def _part_shape(self, shape: Shape) -> Shape:
        """That which `_bases` takes."""
        return part_shape(shape, getattr(self, "cga_layout", ()))

    def offset_bases_for(self, shape: Sequence[int]) -> list[int]:
        """The flat index that each bit of an offset in elements adds."""
        shape = tuple(plain(shape))
        self._require_shape(shape, self.tile_rank)
        return [flat_index(basis, shape) for basis in self._bases(self._part_shape(shape))]

    def block_bases_for(self, shape: Sequence[int]) -> list[int]:
        """The flat index that each bit of a block's rank adds."""
        return list(part_starts(plain(shape), getattr(self, "cga_layout", ())))

    def offsets(self, shape: Sequence[int], element_bytes: int = 1) -> list[int]:
        """What each bit of a flat index adds to the offset before any padding, and to the rank."""
        within = self.offset_bases_for(shape)
        found = inverse(within + self.block_bases_for(shape), log2(math.prod(shape)))
        if found is None:
            raise ValueError(f"{self} has no place for some elements of {list(shape)}")
        places = (divmod(number, 1 << len(within)) for number in found)
        return [rank << RANK_SHIFT | offset * element_bytes for rank, offset in places]

    def draw(self, shape: Sequence[int], dtype: Any = float32) -> drawing.Drawing:
        """Each element's byte, coloured by its bank, for a terminal or a notebook."""
        size = max(plain(dtype).itemsize, 1)
        paddings = self.paddings(size)
        offsets = [offset & WITHIN_BLOCK for offset in self.offsets(plain(shape), size)]
        return drawing.of_bytes(offsets, lambda offset: padded(offset, paddings), plain(shape))

    def format_tensor_view(self, shape: Sequence[int]) -> str:
        return drawing.contents_as_text(self.offset_bases_for(shape), plain(shape))

    def format_hardware_view(self, shape: Sequence[int]) -> str:
        return drawing.offsets_as_text(self.offset_bases_for(shape), plain(shape))


def _dense(shape: Sequence[int], order: Sequence[int]) -> list[Basis]:
    tiling = Tiling(len(shape))
    tiling.fill(tiling.registers, shape, order)
    return tiling.registers


@dataclass(frozen=True, eq=False)
class SwizzledSharedLayout(SharedLayout):
    """Dense in `order`, but runs of `vec` change places within row r by the exclusive or of
    `r // per_phase % max_phase`."""

    vec: int
    per_phase: int
    max_phase: int
    order: list[int]
    cga_layout: list[list[int]] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_order(self.order)

    @property
    def tile_rank(self) -> int:
        return len(self.order)

    def _bases(self, shape: Shape) -> Sequence[Sequence[int]]:
        for figure in (self.vec, self.per_phase, self.max_phase):
            log2(figure, "every figure of a layout")
        bases = [list(basis) for basis in _dense(shape, self.order)]
        for basis in bases if len(shape) > 1 else ():
            phase = basis[self.order[1]] // self.per_phase % self.max_phase
            basis[self.order[0]] ^= self.vec * phase % shape[self.order[0]]
        return bases


def _default_for(
    block_shape: Sequence[int],
    dtype: Any,
    transposed: bool = False,
    fp4_padded: bool = False,
    cga_layout: Any = None,
) -> NVMMASharedLayout:
    """The widest swizzle that blocks of this shape allow."""
    shape = list(part_shape(block_shape, cga_layout or ()))
    row = shape.pop(0 if transposed else -1) * (2 if fp4_padded else 1) * dtype.itemsize
    widths = (128, 64, 32) if math.prod(shape) >= 8 else ()
    swizzle = next((width for width in widths if row % width == 0), 0)
    bits = dtype.primitive_bitwidth
    return NVMMASharedLayout(swizzle, bits, len(block_shape), transposed, fp4_padded, cga_layout)


@dataclass(frozen=True, eq=False)
class NVMMASharedLayout(SharedLayout):
    """As TMA writes and tensor cores read. The last axis is contiguous, or if transposed the first,
    in rows of the swizzle's width."""

    swizzle_byte_width: int
    element_bitwidth: int
    rank: int = 2
    transposed: bool = False
    fp4_padded: bool = False
    cga_layout: list[list[int]] = field(default_factory=list)

    get_default_for = staticmethod(Operation(_default_for))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.swizzle_byte_width not in (0, 32, 64, 128):
            raise ValueError(f"a swizzle spans 0, 32, 64 or 128 bytes, unlike that of {self}")
        if self.element_bitwidth not in (8, 16, 32, 64):
            raise ValueError(f"an element has 8, 16, 32 or 64 bits, unlike those of {self}")

    @property
    def tile_rank(self) -> int:
        return self.rank

    @property
    def least_alignment(self) -> int:
        return max(128, 8 * self.swizzle_byte_width)

    def box(self, shape: Sequence[int], least_rows: int = 8) -> list[int]:
        """What TMA copies at a time."""
        box = [min(extent, LONGEST_BOX) for extent in shape]
        if self.swizzle_byte_width:
            inner = 0 if self.transposed else len(shape) - 1
            box[inner] = 8 * self.swizzle_byte_width // self.element_bitwidth
            if shape[inner] < box[inner] or math.prod(box) < least_rows * box[inner]:
                raise ValueError(
                    f"{self} needs at least {least_rows} rows of {box[inner]} elements, "
                    f"which the shape {list(shape)} lacks; choose a narrower swizzle"
                )
        return box

    def _as_matrix(self, bases: list[int], box: Sequence[int]) -> list[int]:
        """Triton views a transposed box as a matrix with as many rows as its last axis is long, and
        lays that out in panels as wide as the first."""
        panel, columns = log2(box[0]), log2(math.prod(box[:-1]))
        if box[-1] < 8:
            raise ValueError(f"{self} needs a last axis of at least 8, not of {box[-1]}")
        return bases[:panel] + bases[columns:] + bases[panel:columns]

    def _bases(self, shape: Shape) -> Sequence[Sequence[int]]:
        if self.fp4_padded:
            return self._padded_bases(shape)
        axes = list(range(self.rank))
        box, tiling = self.box(shape), Tiling(self.rank)
        tiling.fill(tiling.registers, box, [0, *axes[:0:-1]] if self.transposed else axes[::-1])
        in_box = [flat_index(basis, shape) for basis in tiling.registers]
        if self.transposed and self.swizzle_byte_width:
            in_box = self._as_matrix(in_box, box)
        # Bits 7 to 9 of a byte's address flip bits 4 to 6, as far as the swizzle is wide.
        first_flipped = log2(128 // self.element_bitwidth)
        for bit in range(log2(max(self.swizzle_byte_width // 16, 1))):
            in_box[first_flipped + 3 + bit] ^= in_box[first_flipped + bit]
        beyond: list[Basis] = []
        tiling.fill(beyond, shape, axes)
        return [coordinates(index, shape) for index in in_box] + beyond

    def _padded_bases(self, shape: Shape) -> Sequence[Sequence[int]]:
        """Each 8 bytes are followed by 8 unused ones."""
        if self.element_bitwidth != 8 or not self.swizzle_byte_width:
            raise ValueError(f"fp4_padded is for swizzled bytes, unlike {self}")
        inner = 0 if self.transposed else self.rank - 1
        wide = tuple(extent << (axis == inner) for axis, extent in enumerate(shape))
        bases = [list(basis) for basis in replace(self, fp4_padded=False)._bases(wide)]
        for basis in bases:
            basis[inner] = basis[inner] // 16 * 8 + basis[inner] % 8
        return bases


def _require_own_shape(layout: Any, shape: Shape) -> None:
    if tuple(layout.shape) != shape:
        raise ValueError(f"{layout} is for the shape {layout.shape}, not for {list(shape)}")


def _with_identity_for(
    interval_padding_pairs: Any, shape: Any, order: Any, cga_layout: Any = ()
) -> PaddedSharedLayout:
    """Dense in `order`, but for the padding."""
    require_order(order, shape)
    bases: Any = _dense(part_shape(shape, cga_layout or ()), order)
    return PaddedSharedLayout(interval_padding_pairs, bases, cga_layout, shape)


@dataclass(frozen=True, eq=False)
class PaddedSharedLayout(SharedLayout):
    """As SharedLinearLayout, and after every interval of so many elements come so many spare."""

    interval_padding_pairs: list[list[int]]
    offset_bases: list[list[int]]
    cga_layout: list[list[int]]
    shape: list[int]

    with_identity_for = staticmethod(Operation(_with_identity_for))

    def __post_init__(self) -> None:
        super().__post_init__()
        require_bases(len(self.shape), self.offset_bases, self.cga_layout)
        for interval, padding in self.interval_padding_pairs:
            log2(interval, "an interval")
            log2(padding, "a padding")

    @property
    def tile_rank(self) -> int:
        return len(self.shape)

    def paddings(self, element_bytes: int) -> Paddings:
        pairs = self.interval_padding_pairs
        return tuple((log2(every * element_bytes), size * element_bytes) for every, size in pairs)

    def _bases(self, shape: Shape) -> Sequence[Sequence[int]]:
        if shape != self._part_shape(tuple(self.shape)):
            _require_own_shape(self, shape)
        return self.offset_bases


@dataclass(frozen=True, eq=False)
class SharedLinearLayout(SharedLayout):
    """Gives the coordinates that each bit of an offset in elements adds."""

    offset_bases: list[list[int]]
    block_bases: list[list[int]] = field(default_factory=list)
    alignment: int = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.offset_bases:
            raise ValueError("a SharedLinearLayout needs offset_bases")
        require_bases(self.tile_rank, self.offset_bases, self.block_bases)
        log2(self.alignment, "an alignment")

    @property
    def tile_rank(self) -> int:
        return len(self.offset_bases[0])

    @property
    def least_alignment(self) -> int:
        return max(self.alignment, 16)

    @property
    def shape(self) -> list[int]:
        steps = zip(*self.offset_bases, *self.block_bases, strict=True)
        return [1 << max(along).bit_length() for along in steps]

    def block_bases_for(self, shape: Sequence[int]) -> list[int]:
        return [flat_index(basis, plain(shape)) for basis in self.block_bases]

    def _bases(self, shape: Shape) -> Sequence[Sequence[int]]:
        _require_own_shape(self, shape)
        return self.offset_bases
