"""How a tile's elements are spread over threads."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from despina.gluon import drawing
from despina.gluon.absent import refuse_if_absent
from despina.gluon.linear import (
    Basis,
    Shape,
    Spread,
    Tiling,
    coordinates,
    flat_index,
    inverse,
    log2,
    part_shape,
    part_starts,
)
from despina.language.dtypes import block_type, dtype
from despina.language.values import constexpr_type, plain


def _as_lists(value: Any) -> Any:
    value = plain(value)
    return [_as_lists(item) for item in value] if isinstance(value, tuple) else value


class Layout:
    """A frozen dataclass. Whatever sequences and constants it is given, it holds plain lists."""

    def __post_init__(self) -> None:
        for each in fields(self):  # type: ignore[arg-type]
            value = _as_lists(getattr(self, each.name))
            vars(self)[each.name] = [] if value is None and each.name == "cga_layout" else value

    @functools.cached_property
    def _key(self) -> str:
        return repr([getattr(self, each.name) for each in fields(self)])  # type: ignore[arg-type]

    def __eq__(self, other: object) -> bool:
        other = plain(other)
        return isinstance(other, Layout) and type(self) is type(other) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def type(self) -> constexpr_type:
        return constexpr_type(self)

    @functools.cached_property
    def _spelling(self) -> str:
        return repr(self).replace(" ", "")

    def mangle(self) -> str:
        """Its name in a signature."""
        return self._spelling

    def _require_shape(self, shape: Sequence[int], rank: int) -> None:
        if len(shape) != rank:
            raise ValueError(f"the shape {list(shape)} and {self} differ in rank")
        require_bases(rank, getattr(self, "cga_layout", ()))
        for extent in shape:
            log2(extent)


def require_order(order: Sequence[int], *others: Sequence[int]) -> None:
    if sorted(order) != list(range(len(order))):
        raise ValueError(f"a layout's order must name each axis once, unlike {order}")
    if any(len(other) != len(order) for other in others):
        raise ValueError(f"a layout needs one figure for each axis in all of {[*others, order]}")


def require_bases(rank: int, *levels: Iterable[Sequence[int]]) -> None:
    for level in levels:
        if any(len(basis) != rank for basis in level):
            raise ValueError(f"each basis of a layout needs {rank} coordinates, unlike {level}")


class DistributedLayout(Layout):
    """Says which registers of which threads hold each element."""

    @property
    def rank(self) -> int:
        raise ValueError(f"{type(self).__name__} has no rank")

    @property
    def is_named(self) -> bool:
        """False if the compiler is to choose."""
        return True

    def _tile(self, shape: Shape) -> Spread:
        raise ValueError(f"{type(self).__name__} places no element by itself")

    def _tile_operand(self, operand: DotOperandLayout, shape: Shape) -> Spread:
        raise ValueError(f"no product has its sums in {self}")

    def spread(self, shape: Sequence[int]) -> Spread:
        return _spread(self, tuple(plain(shape)))

    def draw(self, shape: Sequence[int]) -> drawing.Drawing:
        """Each element's thread and register, for a terminal or a notebook."""
        return drawing.of_threads(self.spread(shape), plain(shape))

    def format_tensor_view(self, shape: Sequence[int]) -> str:
        return drawing.owners_as_text(self.spread(shape), plain(shape))

    def format_hardware_view(self, shape: Sequence[int]) -> str:
        return drawing.warps_as_text(self.spread(shape), plain(shape))


@functools.lru_cache(maxsize=1024)
def _spread(layout: DistributedLayout, shape: Shape) -> Spread:
    if layout.is_named:
        layout._require_shape(shape, layout.rank)
    cga_layout = getattr(layout, "cga_layout", None)
    if not cga_layout or isinstance(layout, SliceLayout):
        return layout._tile(shape)
    part = part_shape(shape, cga_layout)
    registers, lanes, warps, _ = (
        tuple(flat_index(coordinates(index, part), shape) for index in level)
        for level in layout._tile(part)
    )
    return Spread(registers, lanes, warps, part_starts(shape, cga_layout))


@dataclass(frozen=True, eq=False)
class AutoLayout(DistributedLayout):
    """The layout of whatever the tile is used with."""

    @property
    def is_named(self) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class CoalescedLayout(DistributedLayout):
    """The layout that suits the tile's loads and stores."""

    @property
    def is_named(self) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class BlockedLayout(DistributedLayout):
    """Threads hold blocks, warps blocks of those, and the whole repeats. `order` lists the axes
    from the one along which numbers change fastest."""

    size_per_thread: list[int]
    threads_per_warp: list[int]
    warps_per_cta: list[int]
    order: list[int]
    cga_layout: list[list[int]] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_order(self.order, self.size_per_thread, self.threads_per_warp, self.warps_per_cta)

    @property
    def rank(self) -> int:
        return len(self.order)

    def _tile(self, shape: Shape, whole_axis: int | None = None) -> Spread:
        """Each thread has all of `whole_axis`."""
        tiling = Tiling(self.rank)
        for axis in self.order:
            count = shape[axis] if axis == whole_axis else self.size_per_thread[axis]
            tiling.spread(tiling.registers, axis, count)
        for level, counts in (
            (tiling.lanes, self.threads_per_warp),
            (tiling.warps, self.warps_per_cta),
        ):
            for axis in self.order:
                tiling.spread(level, axis, counts[axis])
        spread = tiling.fitted(shape, self.order)
        return spread.without_spare_registers() if whole_axis is None else spread


@dataclass(frozen=True, eq=False)
class SliceLayout(DistributedLayout):
    """What is left of `parent` once its axis `dim` is reduced."""

    dim: int
    parent: DistributedLayout

    @property
    def rank(self) -> int:
        return self.parent.rank - 1

    @property
    def is_named(self) -> bool:
        return self.parent.is_named

    @property
    def cga_layout(self) -> list[list[int]]:
        bases = getattr(self.parent, "cga_layout", [])
        return [basis[: self.dim] + basis[self.dim + 1 :] for basis in bases]

    def _tile(self, shape: Shape) -> Spread:
        if not 0 <= self.dim <= len(shape):
            raise ValueError(f"{self.parent} has no axis {self.dim} to slice")
        whole = self.parent.spread((*shape[: self.dim], 1, *shape[self.dim :]))
        return whole.without_spare_registers()


@dataclass(frozen=True, eq=False)
class DistributedLinearLayout(DistributedLayout):
    """Gives the coordinates that each bit of a register's, a lane's and a warp's number adds."""

    reg_bases: list[list[int]]
    lane_bases: list[list[int]]
    warp_bases: list[list[int]]
    block_bases: list[list[int]]
    shape: list[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        levels = self.reg_bases, self.lane_bases, self.warp_bases, self.block_bases
        require_bases(self.rank, *levels)

    @staticmethod
    def of(spread: Spread, shape: Sequence[int]) -> DistributedLinearLayout:
        levels: list[Any] = [[coordinates(index, shape) for index in level] for level in spread]
        return DistributedLinearLayout(levels[0], levels[1], levels[2], levels[3], list(shape))

    @property
    def rank(self) -> int:
        return len(self.shape)

    def _tile(self, shape: Shape) -> Spread:
        def is_kept(basis: Basis) -> bool:
            return not any(basis) or any(c % e for c, e in zip(basis, shape, strict=True))

        tiling = Tiling(self.rank)
        tiling.extents = list(self.shape)
        tiling.registers = list(filter(is_kept, map(tuple, self.reg_bases)))
        tiling.lanes = list(map(tuple, self.lane_bases))
        tiling.warps = list(map(tuple, self.warp_bases))
        used = [axis for basis in self.reg_bases for axis, step in enumerate(basis) if step]
        spread = tiling.fitted(shape, dict.fromkeys([*used, *reversed(range(self.rank))]))
        wrapped = ([c % e for c, e in zip(basis, shape, strict=True)] for basis in self.block_bases)
        spread = spread._replace(blocks=tuple(flat_index(basis, shape) for basis in wrapped))
        if (
            inverse(spread.registers + spread.threads + spread.blocks, log2(math.prod(shape)))
            is None
        ):
            raise ValueError(f"{self} gives some elements of {list(shape)} to no thread")
        return spread


def _fragments(rank: int, inner: int, outer: int, run: int, extents: tuple[int, int]) -> Tiling:
    """Four lanes hold a run each along `inner`, and eight such sets lie along `outer`."""
    tiling = Tiling(rank)
    tiling.spread(tiling.registers, inner, run)
    tiling.spread(tiling.lanes, inner, 4)
    tiling.spread(tiling.lanes, outer, 8)
    tiling.spread(tiling.registers, outer, extents[1] // 8)
    tiling.spread(tiling.registers, inner, extents[0] // (4 * run))
    return tiling


@dataclass(frozen=True, eq=False)
class NVMMADistributedLayout(DistributedLayout):
    """The sums of `mma_v2`, with version [2, 0], or of `warpgroup_mma`, with [3, 0]."""

    version: list[int]
    warps_per_cta: list[int]
    instr_shape: list[int]
    cga_layout: list[list[int]] = field(default_factory=list)

    @property
    def rank(self) -> int:
        return len(self.warps_per_cta)

    @property
    def warp_order(self) -> list[int]:
        if self.version[0] not in (2, 3) or self.rank not in (2, 3):
            raise ValueError(f"tensor cores have versions 2 and 3, of rank 2 or 3, unlike {self}")
        order = list(reversed(range(self.rank)))
        return order if self.version[0] == 2 else [order[1], order[0], *order[2:]]

    def _tile(self, shape: Shape) -> Spread:
        order = self.warp_order
        rows, columns = self.instr_shape[-2:] if self.version[0] == 2 else self.instr_shape[:2]
        tiling = _fragments(self.rank, self.rank - 1, self.rank - 2, 2, (columns, rows))
        for axis in order:
            tiling.spread(tiling.warps, axis, self.warps_per_cta[axis])
        return tiling.fitted(shape, reversed(range(self.rank)))


@dataclass(frozen=True, eq=False)
class DotOperandLayout(DistributedLayout):
    """The left (0) or right (1) factor of a product whose sums have the layout `parent`. On tensor
    cores a thread holds runs of `k_width` along K."""

    operand_index: int
    parent: DistributedLayout
    k_width: int

    @property
    def rank(self) -> int:
        return self.parent.rank

    @property
    def cga_layout(self) -> list[list[int]]:
        depth = self.rank - 1 - self.operand_index
        bases = getattr(self.parent, "cga_layout", [])
        return [[0 if axis == depth else step for axis, step in enumerate(b)] for b in bases]

    @property
    def axes(self) -> tuple[int, int]:
        """That of K, and that of M or N."""
        if self.operand_index not in (0, 1):
            raise ValueError(f"operand_index is 0 or 1, not {self.operand_index}")
        return self.rank - 1 - self.operand_index, self.rank - 2 + self.operand_index

    def _tile(self, shape: Shape) -> Spread:
        depth, across = self.axes
        parent = self.parent
        if isinstance(parent, BlockedLayout):
            return parent._tile(shape, depth)
        if not isinstance(parent, NVMMADistributedLayout):
            return parent._tile_operand(self, shape)
        order = parent.warp_order
        lines = 8 if self.operand_index else 16
        tiling = _fragments(self.rank, depth, across, self.k_width, (8 * self.k_width, lines))
        for axis in order:
            if axis == depth:
                tiling.copy(tiling.warps, parent.warps_per_cta[axis])
            else:
                tiling.spread(tiling.warps, axis, parent.warps_per_cta[axis])
        return tiling.fitted(shape, [depth, across, *range(self.rank - 2)])


def require_distributed(layout: Any) -> None:
    refuse_if_absent(layout)
    if not isinstance(layout, DistributedLayout):
        raise TypeError(f"expected a layout over threads, such as BlockedLayout, not {layout!r}")
    if isinstance(layout, (SliceLayout, DotOperandLayout)):
        require_distributed(layout.parent)


def hold_alike(a: DistributedLayout, b: DistributedLayout, shape: Sequence[int]) -> bool:
    """Whether no element is in another thread; a layout that is not named suits any."""
    if a is b or not a.is_named or not b.is_named:
        return True
    first, second = a.spread(shape), b.spread(shape)
    are_copied = not any(first.blocks + second.blocks)
    return first.threads == second.threads and (are_copied or first.blocks == second.blocks)


def warps_per_cta(layout: Any, shape: Sequence[int]) -> list[int]:
    """How many warps lie along each axis."""
    if isinstance(layout, (SliceLayout, DotOperandLayout)):
        return warps_per_cta(layout.parent, shape)
    if not isinstance(layout, DistributedLinearLayout):
        return list(layout.warps_per_cta)
    axes = [next((a for a, step in enumerate(b) if step), None) for b in layout.warp_bases]
    return [1 << axes.count(axis) for axis in range(len(shape))]


class distributed_type(block_type):
    """The type of a tile in Gluon."""

    def __init__(self, element_ty: dtype, shape: Iterable[int], layout: Any) -> None:
        super().__init__(element_ty, shape)
        self.layout = plain(layout)
        require_distributed(self.layout)

    def with_element_ty(self, element_ty: dtype) -> dtype:
        return distributed_type(element_ty, self.shape, self.layout)

    def __eq__(self, other: object) -> bool:
        layout = getattr(plain(other), "layout", self.layout)
        return super().__eq__(other) and hold_alike(self.layout, layout, self.shape)

    __hash__ = block_type.__hash__

    def __str__(self) -> str:
        return f"{self.name} in {self.layout}" if self.layout.is_named else self.name
