"""Where a matrix lies in tensor memory, and the layouts in which threads can reach it there."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from despina.gluon.layouts import DistributedLinearLayout, Layout, require_bases
from despina.gluon.linear import (
    RANK_SHIFT,
    Basis,
    Shape,
    Spread,
    coordinates,
    flat_index,
    log2,
    part_shape,
    part_starts,
)

WORD_BYTES = 4
LANE_BYTES = WORD_BYTES << 16
"""What the next lane adds to an offset. An address counts words."""

_NOWHERE = (0, 0)


def _steps(axis: int, start: int, end: int) -> list[Basis]:
    """The powers of two from `start` up to `end`, along one axis of a matrix."""
    return [((1 << bit, 0), (0, 1 << bit))[axis] for bit in range(log2(start), log2(end))]


class Cells(NamedTuple):
    """The flat index that each bit of a lane's number adds, and each bit of an element's place
    within its lane. With zero, a place is unused or holds a copy."""

    lanes: tuple[int, ...]
    places: tuple[int, ...]
    element_bytes: int
    blocks: tuple[int, ...] = ()
    """Likewise for each bit of a block's rank."""

    def offset_of(self, index: int) -> int:
        """In bytes, and from RANK_SHIFT up the rank."""
        in_lane = sum(1 << bit for bit, basis in enumerate(self.places) if basis & index)
        lane = sum(1 << bit for bit, basis in enumerate(self.lanes) if basis & index)
        rank = sum(1 << bit for bit, basis in enumerate(self.blocks) if basis & index)
        return (rank << RANK_SHIFT) + lane * LANE_BYTES + in_lane * self.element_bytes

    @property
    def columns(self) -> int:
        return max((self.element_bytes << len(self.places)) // WORD_BYTES, 1)


class HeldLayout(Layout):
    """A layout of tensor memory."""

    cga_layout: list[list[int]]

    def _bases(self, shape: Shape, element_bytes: int) -> tuple[list[Basis], list[Basis]]:
        """Of the lanes and of the places, for one block's part."""
        raise NotImplementedError

    def as_linear(self, shape: Sequence[int]) -> _TensorMemoryLinearLayout:
        self._require_shape(shape, 2)

        def within(basis: Basis) -> list[int]:
            return [step % extent for step, extent in zip(basis, shape, strict=True)]

        rows, cols = (
            list(map(within, level)) for level in self._bases(part_shape(shape, self.cga_layout), 1)
        )
        return _TensorMemoryLinearLayout(rows, cols, list(shape))


@functools.lru_cache(maxsize=1024)
def cells_of(layout: HeldLayout, element_bytes: int, shape: Shape, whole: Shape) -> Cells:
    """Of a part of the matrix `whole`, from the part's first element."""
    layout._require_shape(shape, 2)
    layout._require_shape(whole, 2)
    if any(part > extent for part, extent in zip(shape, whole, strict=True)):
        raise ValueError(f"{list(shape)} is no part of a matrix of {list(whole)}")

    def within(basis: Basis) -> int:
        is_inside = all(step < extent for step, extent in zip(basis, shape, strict=True))
        return flat_index(basis, shape) if is_inside else 0

    starts = [coordinates(start, whole) for start in part_starts(whole, layout.cga_layout)]
    if any(any(start) and not within(start) for start in starts):
        raise ValueError(f"a slice of {list(whole)} cannot cut an axis that blocks share out")
    own = part_shape(whole, layout.cga_layout)
    lanes, places = ([*map(within, level)] for level in layout._bases(own, element_bytes))
    while places and not places[-1]:
        places.pop()
    places += [0] * (log2(WORD_BYTES // element_bytes) - len(places))
    return Cells(tuple(lanes), tuple(places), element_bytes, tuple(map(within, starts)))


@dataclass(frozen=True, eq=False)
class TensorMemoryLayout(HeldLayout):
    """A lane for each row of a `block`, which one instruction multiplies. Blocks of 64 rows take
    every other 16 lanes, and come in pairs. Neighbours in a row lie `col_stride` elements apart,
    or with `fp4_padded` two bytes."""

    block: list[int]
    col_stride: int
    cga_layout: list[list[int]] = field(default_factory=list)
    two_ctas: bool = False
    fp4_padded: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_bases(2, [self.block], self.cga_layout)
        log2(self.col_stride, "col_stride")

    def _bases(self, shape: Shape, element_bytes: int) -> tuple[list[Basis], list[Basis]]:
        rows, columns = self.block[0], min(self.block[1], shape[1])
        spacing = self.col_stride * (2 if self.fp4_padded else 1)
        if rows not in (64, 128) or shape[0] < rows:
            raise ValueError(f"{self} needs blocks of 64 or 128 rows, within {list(shape)}")
        if spacing * element_bytes > WORD_BYTES:
            raise ValueError(f"{self} puts elements of {8 * element_bytes} bits over a word apart")
        if self.two_ctas and (not self.cga_layout or self.cga_layout[0] != [1, 0]):
            raise ValueError(
                f"with two_ctas, a cga_layout starts with [1, 0], unlike that of {self}"
            )
        # A pair has no unused lanes: with 64 rows, the others take half of the columns.
        in_lane = max(columns // 2, 1) if self.two_ctas and rows == 64 else columns
        places = [_NOWHERE] * log2(spacing) + _steps(1, 1, in_lane)
        blocks = _steps(0, rows, shape[0]) + _steps(1, columns, shape[1])
        lanes = _steps(0, 1, rows)
        if rows == 64 and self.two_ctas:
            lanes.append((0, columns // 2))
        elif rows == 64:
            lanes.insert(4, blocks.pop(0) if blocks else _NOWHERE)
        return lanes, places + blocks


@dataclass(frozen=True, eq=False)
class TensorMemoryScalesLayout(HeldLayout):
    """Block scales, the same in each quarter of the lanes. A word has four along K, and four
    columns have 128 rows. Further ones follow along the rows first, or with "kThenMn" along K."""

    cga_layout: list[list[int]] = field(default_factory=list)
    block_rep_order: str = "mnThenK"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_bases(2, self.cga_layout)
        if self.block_rep_order not in ("mnThenK", "kThenMn"):
            raise ValueError(f"block_rep_order is 'mnThenK' or 'kThenMn', unlike that of {self}")

    def _bases(self, shape: Shape, element_bytes: int) -> tuple[list[Basis], list[Basis]]:
        if element_bytes != 1:
            raise ValueError(f"a block scale has 8 bits, not {8 * element_bytes}")
        first = _steps(1, 1, 4) + _steps(0, 32, 128 if shape[0] > 64 else 64)
        down, along = _steps(0, 128, shape[0]), _steps(1, 4, shape[1])
        further = down + along if self.block_rep_order == "mnThenK" else along + down
        return [*_steps(0, 1, 32), _NOWHERE, _NOWHERE], first + further


@dataclass(frozen=True, eq=False)
class _TensorMemoryLinearLayout(Layout):
    """What `to_linear_layout` shows of either. Nothing can be allocated with it."""

    rows: list[list[int]]
    cols: list[list[int]]
    shape: list[int]


# ---- Layouts over threads ----

_SHAPES = {
    "32x32b": ((), ("r0", "r1", "r2", "r3", "r4")),
    "16x64b": ((), ("r3", "c0", "r0", "r1", "r2")),
    "16x128b": (("r3",), ("c0", "c1", "r0", "r1", "r2")),
    "16x256b": (("c0", "r3"), ("c1", "c2", "r0", "r1", "r2")),
}
"""For each shape of instruction, the bit of a row of lanes or of a column that each bit of a
register's number selects, and each bit of a thread's."""


def _words_of(cells: Cells, shape: Shape) -> tuple[list[int], list[int]] | None:
    """The bases within one register, and those of the columns."""
    in_word = log2(WORD_BYTES // cells.element_bytes)
    inside, columns = list(cells.places[:in_word]), list(cells.places[in_word:])
    if inside == [0] and columns[:1] == [1] and shape[1] > 1:
        return [1], columns[1:]
    used = list(filter(None, inside))
    is_dense = inside[: len(used)] == [1 << bit for bit in range(len(used))]
    return (used, columns) if is_dense else None


def _spread_over(cells: Cells, shape: Shape, warps: int, instruction: str) -> Spread | None:
    words = _words_of(cells, shape)
    if words is None:
        return None
    registers, columns = words
    bases = {f"r{bit}": basis for bit, basis in enumerate(cells.lanes)}
    bases |= {f"c{bit}": basis for bit, basis in enumerate(columns)}
    of_registers, of_lanes = _SHAPES[instruction]
    if not all(bases.get(name) for name in of_registers + of_lanes if name != "r4"):
        return None
    lanes = [bases[name] for name in of_lanes]
    registers += [bases[name] for name in of_registers]
    columns = columns[sum(name[0] == "c" for name in of_registers + of_lanes) :]
    # Where an instruction has 16 lanes, the other 16 go to further warps, if there are any.
    other_half = [bases["r4"]] if bases["r4"] and "r4" not in of_lanes else []
    of_warps = [bases["r5"], bases["r6"], *(other_half if warps > 4 else ())]
    kept = max(len(columns) - (log2(warps) - len(of_warps)), 0)
    own, of_warps = columns[:kept], of_warps + columns[kept:]
    if own and not lanes[-1]:
        lanes[-1] = own.pop()
    registers += own + (other_half if warps == 4 else [])
    of_warps += [0] * (log2(warps) - len(of_warps))
    return Spread(tuple(registers), tuple(lanes), tuple(of_warps))


def _ready_to_split(spread: Spread, half: int, in_word: int) -> Spread:
    """With the basis of a row's second half as that of the last register."""
    registers, threads = list(spread.registers), list(spread.threads)
    if registers[-1:] == [half]:
        return spread
    movable = [at for at, basis in enumerate(threads) if basis == half and at not in (5, 6)]
    if not movable or 0 < len(registers) <= in_word or (not registers and movable != [4]):
        raise ValueError(
            "no layout of '32x32b_splitn' suits this matrix; load it by '32x32b', and convert that"
        )
    threads[movable[0]] = registers.pop() if registers else 0
    return Spread((*registers, half), tuple(threads[:5]), tuple(threads[5:]))


def layout_for_threads(
    cells: Cells, shape: Sequence[int], warps: int, variant: str
) -> DistributedLinearLayout:
    """That in which so many warps load and store the matrix by instructions of one shape."""
    instruction = "32x32b" if variant == "32x32b_splitn" else variant
    if instruction not in _SHAPES:
        raise ValueError(
            f"instr_variant is one of {[*_SHAPES, '32x32b_splitn']}, not {variant!r}; "
            "'32x32b' becomes 16x32bx2 by itself"
        )
    if log2(warps, "num_warps") < 2:
        raise ValueError(f"num_warps must be at least 4 to reach tensor memory, not {warps}")
    spread = _spread_over(cells, tuple(shape), warps, instruction)
    if spread is None:
        raise ValueError(
            f"tensor memory's instructions of {instruction} do not suit {list(shape)} "
            f"in this layout, on {warps} warps"
        )
    if variant != instruction:
        halves = (1 << bit for bit in range(log2(shape[1])) if 1 << bit not in cells.blocks)
        in_word = log2(WORD_BYTES // cells.element_bytes)
        spread = _ready_to_split(spread, max(halves, default=0), in_word)
    return DistributedLinearLayout.of(spread._replace(blocks=cells.blocks), shape)
