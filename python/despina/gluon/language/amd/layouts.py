"""How matrix cores hold their sums and their factors."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field, replace
from typing import Any

from despina.gluon.layouts import DistributedLayout, DotOperandLayout, require_bases
from despina.gluon.linear import Basis, Shape, Spread, Tiling

MFMA_LANES = 64
WMMA_SIZE = 16
"""The rows and columns of an instruction."""


def _require_matrices(layout: DistributedLayout) -> None:
    if layout.rank not in (2, 3):
        raise ValueError(f"a matrix core takes tiles of rank 2 or 3, unlike {layout}")


def _axes_of_sums(layout: AMDMFMALayout | AMDWMMALayout) -> tuple[int, int]:
    """That along which neighbouring lanes lie, and that along which a lane's sums do."""
    _require_matrices(layout)
    rows, columns = layout.rank - 2, layout.rank - 1
    return (rows, columns) if layout.transposed else (columns, rows)


@dataclass(frozen=True, eq=False)
class AMDMFMALayout(DistributedLayout):
    """The sums of `mfma`. Versions 1 to 4 are those of CDNA. A lane holds runs of a column, or if
    transposed of a row, and a wave `tiles_per_warp` neighbouring instructions' worth."""

    version: int
    instr_shape: list[int]
    transposed: bool
    warps_per_cta: list[int]
    element_bitwidth: int = 32
    tiles_per_warp: list[int] = field(default_factory=list)
    cga_layout: list[list[int]] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["transposed"] = bool(self.transposed)
        vars(self)["element_bitwidth"] = self.element_bitwidth or 32
        vars(self)["tiles_per_warp"] = self.tiles_per_warp or [1] * self.rank
        if self.version not in (1, 2, 3, 4):
            raise ValueError(f"an AMDMFMALayout has a version from 1 to 4, not {self.version}")
        sizes = [32, 32], [16, 16], [64, 4], [4, 64]
        if len(self.instr_shape) != 3 or self.instr_shape[:2] not in sizes:
            raise ValueError(
                f"instr_shape is [M, N, K], with [M, N] among {sizes}, unlike {self.instr_shape}"
            )
        if self.element_bitwidth not in (32, 64):
            raise ValueError(f"sums have 32 or 64 bits, not {self.element_bitwidth}")
        if len(self.tiles_per_warp) != self.rank:
            raise ValueError(f"tiles_per_warp needs one figure for each axis, unlike in {self}")
        require_bases(self.rank, self.cga_layout)

    @property
    def rank(self) -> int:
        return len(self.warps_per_cta)

    @property
    def run_of_sums(self) -> int:
        return 1 if self.element_bitwidth == 64 else 4

    def _tile(self, shape: Shape) -> Spread:
        by_lanes, by_registers = _axes_of_sums(self)
        m, n, _ = self.instr_shape
        if (m, n) == (64, 4) and not self.transposed:
            raise ValueError(f"an instruction of 64 by 4 must be transposed, unlike in {self}")
        lines = m if self.transposed else n
        tiling = Tiling(self.rank)
        tiling.spread(tiling.registers, by_registers, self.run_of_sums)
        tiling.spread(tiling.lanes, by_lanes, lines)
        tiling.spread(tiling.lanes, by_registers, MFMA_LANES // lines)
        tiling.spread(tiling.registers, by_registers, m * n // (MFMA_LANES * self.run_of_sums))
        order = list(reversed(range(self.rank)))
        for axis in order:
            if axis >= self.rank - 2:
                tiling.spread(tiling.registers, axis, self.tiles_per_warp[axis])
            tiling.spread(tiling.warps, axis, self.warps_per_cta[axis])
            tiling.fill(tiling.registers, shape, order[:1])
        return tiling.fitted(shape, order)

    def _tile_operand(self, operand: DotOperandLayout, shape: Shape) -> Spread:
        _require_matrices(self)
        depth, across = operand.axes
        lines = self.instr_shape[operand.operand_index]
        tiling = Tiling(self.rank)
        tiling.spread(tiling.registers, depth, operand.k_width)
        tiling.spread(tiling.lanes, across, lines)
        tiling.spread(tiling.lanes, depth, MFMA_LANES // lines)
        # Against 4 lines, whose lanes share out K sixteen ways, each of 64 lines has all of it.
        tiling.spread(tiling.registers, depth, 16 if lines == MFMA_LANES else 1)
        tiling.fill(tiling.registers, shape, [depth])
        tiling.spread(tiling.registers, across, self.tiles_per_warp[across])
        for axis in reversed(range(self.rank)):
            tiling.spread(tiling.warps, axis, self.warps_per_cta[axis])
        return tiling.fitted(shape, [depth, across, *range(self.rank - 2)])


@dataclass(frozen=True, eq=False)
class AMDWMMALayout(DistributedLayout):
    """The sums of `wmma`: version 1 on RDNA 3, and 2 on RDNA 4. The bases count instructions."""

    version: int
    transposed: bool
    warp_bases: list[list[int]]
    reg_bases: list[list[int]] = field(default_factory=list)
    instr_shape: list[int] = field(default_factory=list)
    cga_layout: list[list[int]] = field(default_factory=list)
    rank: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["transposed"] = bool(self.transposed)
        vars(self)["reg_bases"] = self.reg_bases or []
        vars(self)["instr_shape"] = self.instr_shape or [WMMA_SIZE] * 3
        vars(self)["rank"] = self.rank or 2
        if self.version not in (1, 2, 3):
            raise ValueError(f"an AMDWMMALayout has a version from 1 to 3, not {self.version}")
        require_bases(self.rank, self.warp_bases, self.reg_bases, self.cga_layout)

    @property
    def warps_per_cta(self) -> list[int]:
        return [1 << sum(b[axis] != 0 for b in self.warp_bases) for axis in range(self.rank)]

    def without_swizzle(self) -> AMDWMMALayout:
        """The nearest layout in which each bit of a wave's number selects one of an index."""
        spare = [
            [1 << bit if each == axis else 0 for each in range(self.rank)]
            for axis, steps in enumerate(zip(*self.warp_bases, strict=True))
            for bit in range(max(steps).bit_length())
        ]
        bases = []
        for basis in self.warp_bases:
            shared = [bit for bit in spare if any(map(operator.and_, bit, basis))]
            bases.append(shared[-1] if shared else [0] * self.rank)
            spare = [bit for bit in spare if bit != bases[-1]]
        return replace(self, warp_bases=bases, reg_bases=spare)

    def _start(self) -> Tiling:
        _require_matrices(self)
        if self.version == 3:
            raise NotImplementedError(f"{self} is for gfx1250, which Despina does not support")
        return Tiling(self.rank)

    def _repeat(self, tiling: Tiling, skipped_axis: int | None = None) -> None:
        """Lays the bases over the instruction that the tiling holds."""

        def in_elements(basis: Any) -> Basis:
            steps = enumerate(zip(basis, tiling.extents, strict=True))
            return tuple(0 if axis == skipped_axis else s * e for axis, (s, e) in steps)

        registers, warps = (list(map(in_elements, b)) for b in (self.reg_bases, self.warp_bases))
        tiling.registers += registers if skipped_axis is None else filter(any, registers)
        tiling.warps += warps
        for axis in range(self.rank):
            furthest = max((basis[axis] for basis in registers + warps), default=0)
            tiling.extents[axis] = max(tiling.extents[axis], 1 << furthest.bit_length())

    def _tile(self, shape: Shape) -> Spread:
        tiling = self._start()
        by_lanes, by_registers = _axes_of_sums(self)
        halves = [(tiling.lanes, 2), (tiling.registers, WMMA_SIZE // 2)]
        tiling.spread(tiling.lanes, by_lanes, WMMA_SIZE)
        for level, count in halves if self.version == 1 else reversed(halves):
            tiling.spread(level, by_registers, count)
        self._repeat(tiling)
        return tiling.fitted(shape, reversed(range(self.rank)))

    def _tile_operand(self, operand: DotOperandLayout, shape: Shape) -> Spread:
        tiling = self._start()
        depth, across = operand.axes
        tiling.spread(tiling.registers, depth, operand.k_width)
        tiling.spread(tiling.lanes, across, WMMA_SIZE)
        if self.version == 1:
            tiling.copy(tiling.lanes, 2)
        else:
            tiling.spread(tiling.lanes, depth, 2)
        tiling.spread(tiling.registers, depth, max(self.instr_shape[2] // (2 * operand.k_width), 1))
        self._repeat(tiling, depth)
        return tiling.fitted(shape, [depth, across, *range(self.rank - 2)])
