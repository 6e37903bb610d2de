"""Layouts as linear maps: each bit of a register's, lane's, warp's or offset's number has a basis,
and an element's coordinates are the exclusive or of the bases of the bits that are set."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

Shape = tuple[int, ...]
Basis = tuple[int, ...]

NO_BIT = -1

RANK_SHIFT = 25
"""In an offset in shared memory, the bits from here up are the rank of a block in its cluster."""
WITHIN_BLOCK = (1 << RANK_SHIFT) - 1


def log2(number: int, what: str = "every extent in Gluon") -> int:
    if not isinstance(number, int) or number <= 0 or number.bit_count() != 1:
        raise ValueError(f"{what} must be a power of 2, not {number!r}")
    return number.bit_length() - 1


def lowest_bit(number: int) -> int:
    return number & -number


def flat_index(basis: Sequence[int], shape: Sequence[int]) -> int:
    """In row-major order."""
    index = 0
    for coordinate, extent in zip(basis, shape, strict=True):
        index = index * extent + coordinate
    return index


def coordinates(index: int, shape: Sequence[int]) -> Basis:
    found = []
    for extent in reversed(shape):
        index, coordinate = divmod(index, extent)
        found.append(coordinate)
    return tuple(reversed(found))


def combined(number: int, terms: Iterable[int]) -> int:
    """The exclusive or of the terms whose bits are set in the number."""
    total = 0
    for bit, term in enumerate(terms):
        total ^= term if number >> bit & 1 else 0
    return total


def bit_sum(number: Any, terms: Sequence[int]) -> Any:
    """As `combined`, of a tensor. Bits that move as far move together."""
    moved_by: dict[int, int] = defaultdict(int)
    for bit, term in enumerate(terms):
        for place in range(term.bit_length()):
            moved_by[place - bit] |= (term >> place & 1) << bit
    total: Any = 0
    for distance, bits in moved_by.items():
        if bits:
            part = number & bits
            total ^= part << distance if distance >= 0 else part >> -distance
    return total


def inverse(images: Sequence[int], bits: int) -> list[int] | None:
    """For each of so many bits, a number that `images` map to it; None if one has no such."""
    rows: dict[int, tuple[int, int]] = {}

    def reduced(image: int, source: int) -> tuple[int, int]:
        while image and image.bit_length() in rows:
            other_image, other_source = rows[image.bit_length()]
            image, source = image ^ other_image, source ^ other_source
        return image, source

    for bit, image in enumerate(images):
        row = reduced(image, 1 << bit)
        if row[0]:
            rows[row[0].bit_length()] = row
    solved = [reduced(1 << bit, 0) for bit in range(bits)]
    return None if any(rest for rest, _ in solved) else [source for _, source in solved]


def part_shape(shape: Sequence[int], cga_layout: Sequence[Sequence[int]]) -> Shape:
    """Of what one block has. Each basis counts such parts along the axes."""
    counts = [
        1 << max((basis[axis] for basis in cga_layout), default=0).bit_length()
        for axis in range(len(shape))
    ]
    return tuple(max(extent // count, 1) for extent, count in zip(shape, counts, strict=True))


def part_starts(shape: Sequence[int], cga_layout: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """The flat index that each bit of a block's rank adds. Too small a tile is held in copies."""
    part = part_shape(shape, cga_layout)
    starts = (
        [b * p % e for b, p, e in zip(basis, part, shape, strict=True)] for basis in cga_layout
    )
    return tuple(flat_index(start, shape) for start in starts)


def _leading_bits(bases: Iterable[int]) -> list[int]:
    """For each, its highest bit that no earlier one has taken."""
    taken = 0
    bits = []
    for basis in bases:
        bits.append((basis & ~taken).bit_length() - 1)
        taken |= 0 if bits[-1] == NO_BIT else 1 << bits[-1]
    return bits


class Spread(NamedTuple):
    """A tile's elements over registers, lanes, warps and blocks, as flat indices."""

    registers: tuple[int, ...]
    lanes: tuple[int, ...]
    warps: tuple[int, ...]
    blocks: tuple[int, ...] = ()

    @property
    def threads(self) -> tuple[int, ...]:
        return self.lanes + self.warps

    def without_spare_registers(self) -> Spread:
        return self._replace(registers=tuple(filter(None, self.registers)))

    def thread_bits(self) -> list[int]:
        """The one flat bit that each thread bit selects in the nearest layout that the IR has."""
        return _leading_bits(self.blocks + self.threads)[len(self.blocks) :]

    def block_bits(self) -> list[int]:
        """Likewise for each bit of a block's rank."""
        return _leading_bits(self.blocks)

    @property
    def only_moves_bits(self) -> bool:
        """Whether the IR has this very layout."""
        used = [basis for basis in self.registers + self.threads + self.blocks if basis]
        return len(set(used)) == len(used) and all(basis.bit_count() == 1 for basis in used)


class Tiling:
    """Lays bases down one after another, each past all earlier ones along its axis."""

    def __init__(self, rank: int) -> None:
        self.extents = [1] * rank
        self.registers: list[Basis] = []
        self.lanes: list[Basis] = []
        self.warps: list[Basis] = []

    def spread(self, level: list[Basis], axis: int, count: int) -> None:
        for _ in range(log2(count, "every figure of a layout")):
            level.append(tuple(e if at == axis else 0 for at, e in enumerate(self.extents)))
            self.extents[axis] *= 2

    def copy(self, level: list[Basis], count: int) -> None:
        level += [(0,) * len(self.extents)] * log2(count, "every figure of a layout")

    def fill(self, level: list[Basis], shape: Sequence[int], order: Iterable[int]) -> None:
        for axis in order:
            self.spread(level, axis, max(shape[axis] // self.extents[axis], 1))

    def fitted(self, shape: Shape, order: Iterable[int]) -> Spread:
        """More registers cover a larger tile, and a smaller one is held in copies."""
        self.fill(self.registers, shape, order)

        def flat(level: list[Basis]) -> tuple[int, ...]:
            wrapped = ([c % e for c, e in zip(basis, shape, strict=True)] for basis in level)
            return tuple(flat_index(basis, shape) for basis in wrapped)

        return Spread(flat(self.registers), flat(self.lanes), flat(self.warps))
