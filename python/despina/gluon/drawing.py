"""Pictures of layouts, and the plain listings that Triton has."""

from __future__ import annotations

import colorsys
import math
import os
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from despina.gluon.linear import Spread, combined, coordinates

MOST_CELLS = 1 << 16
_BANKS = 32


class Cell(NamedTuple):
    text: str
    hue: float
    shade: float
    """Both from 0 to 1."""

    def colour(self) -> tuple[int, ...]:
        parts = colorsys.hls_to_rgb(self.hue, 0.88 - 0.22 * self.shade, 0.7)
        return tuple(round(255 * part) for part in parts)


class Drawing:
    """It prints as a table, in colour on a terminal, and shows as one in a notebook. All axes but
    the last run down the page."""

    def __init__(self, caption: str, cells: list[Cell], columns: int) -> None:
        self.caption = caption
        self.rows = [cells[start : start + columns] for start in range(0, len(cells), columns)]

    def text(self, colour: bool = False) -> str:
        width = max(len(cell.text) for row in self.rows for cell in row)

        def shown(cell: Cell) -> str:
            text = f" {cell.text:>{width}}"
            red, green, blue = cell.colour()
            return f"\x1b[30;48;2;{red};{green};{blue}m{text}\x1b[0m" if colour else text

        return "\n".join([self.caption, *("".join(map(shown, row)) for row in self.rows)])

    def __repr__(self) -> str:
        return self.text(sys.stdout.isatty() and not os.environ.get("NO_COLOR"))

    def _repr_html_(self) -> str:
        def shown(cell: Cell) -> str:
            style = f"background:rgb{cell.colour()};color:#000;padding:1px 4px"
            return f'<td style="{style}">{cell.text}</td>'

        rows = "".join(f"<tr>{''.join(map(shown, row))}</tr>" for row in self.rows)
        style = "border-collapse:collapse;font:11px monospace"
        return f'<table style="{style}"><caption>{self.caption}</caption>{rows}</table>'


def _images(terms: Sequence[int]) -> list[int]:
    """What each number maps to, in order."""
    if 1 << len(terms) > 16 * MOST_CELLS:
        raise ValueError("this tile is too large to list; a smaller shape shows the same pattern")
    images = [0]
    for term in terms:
        images += [image ^ term for image in images]
    return images


def _require_few(shape: Sequence[int]) -> None:
    if math.prod(shape) > MOST_CELLS:
        raise ValueError(f"a drawing has at most {MOST_CELLS} elements; draw a smaller shape")


def _owners(spread: Spread, shape: Sequence[int]) -> list[list[tuple[int, int]]]:
    """The (thread, register) of each copy of each element."""
    owners: list[list[tuple[int, int]]] = [[] for _ in range(math.prod(shape))]
    for number, index in enumerate(_images(spread.registers + spread.threads + spread.blocks)):
        owners[index].append(divmod(number, 1 << len(spread.registers)))
    return owners


def _label(spread: Spread, thread: int, register: int) -> str:
    """The thread is numbered within its cluster."""
    block, own = divmod(thread, 1 << len(spread.threads))
    return f"B{block}:T{own}:{register}" if spread.blocks else f"T{own}:{register}"


def of_threads(spread: Spread, shape: Sequence[int]) -> Drawing:
    _require_few(shape)
    lanes, warps = 1 << len(spread.lanes), 1 << len(spread.warps)
    owners = _owners(spread, shape)
    cells = [
        Cell(
            _label(spread, thread, register),
            thread // lanes % warps / warps,
            thread % lanes % 4 / 3,
        )
        for (thread, register), *_ in owners
    ]
    copies = f"; the first of {len(owners[0])} copies" if len(owners[0]) > 1 else ""
    return Drawing(
        f"{list(shape)}: thread and register, coloured by warp{copies}", cells, shape[-1]
    )


def of_bytes(offsets: Sequence[int], pad: Callable[[int], int], shape: Sequence[int]) -> Drawing:
    _require_few(shape)
    places = [pad(offset) for offset in _images(offsets)]
    cells = [Cell(str(place), place // 4 % _BANKS / _BANKS, 0.5) for place in places]
    return Drawing(f"{list(shape)}: byte, coloured by bank", cells, shape[-1])


def _bracketed(cells: list[str], shape: Sequence[int], gap: str) -> str:
    lines = []
    for start in range(0, len(cells), shape[-1]):
        sizes = [math.prod(shape[axis:]) for axis in range(len(shape))]
        opened = "[" * sum(start % size == 0 for size in sizes)
        closed = "]" * sum((start + shape[-1]) % size == 0 for size in sizes)
        lines.append(opened.ljust(len(shape)) + gap.join(cells[start : start + shape[-1]]) + closed)
    return "\n".join(lines) + "\n"


def _position(index: int, shape: Sequence[int], gap: str) -> str:
    pairs = zip(coordinates(index, shape), shape, strict=True)
    return "(" + gap.join(f"{at:>{len(str(extent - 1))}}" for at, extent in pairs) + ")"


def owners_as_text(spread: Spread, shape: Sequence[int]) -> str:
    last_thread = (1 << len(spread.threads + spread.blocks)) - 1
    width = len(_label(spread, last_thread, (1 << len(spread.registers)) - 1))
    cells = [
        "|".join(_label(spread, thread, register).rjust(width) for thread, register in copies)
        for copies in _owners(spread, shape)
    ]
    return _bracketed(cells, shape, ", ")


def warps_as_text(spread: Spread, shape: Sequence[int]) -> str:
    lines = []
    for warp in range(1 << len(spread.warps + spread.blocks)):
        block, own = divmod(warp, 1 << len(spread.warps))
        lines += [f"Block{block}:"] * (own == 0 and bool(spread.blocks))
        lines.append(f"Warp{own}:")
        for register in _images(spread.registers):
            first = combined(warp, spread.warps + spread.blocks) ^ register
            lines.append(", ".join(_position(first ^ i, shape, ",") for i in _images(spread.lanes)))
    return "\n".join(lines) + "\n"


def contents_as_text(offset_bases: Sequence[int], shape: Sequence[int]) -> str:
    return _bracketed([_position(i, shape, ":") for i in _images(offset_bases)], shape, ",")


def offsets_as_text(offset_bases: Sequence[int], shape: Sequence[int]) -> str:
    listed = (",".join(map(str, coordinates(index, shape))) for index in _images(offset_bases))
    return "Block: 0:\n" + "".join(f"Offset: {n} -> ({at})\n" for n, at in enumerate(listed))
