"""Tiles as tables, with a row for each thread and a column for each of its registers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from despina.gluon.layouts import BlockedLayout, DistributedLayout
from despina.gluon.linear import Spread, bit_sum, inverse, log2
from despina.language.core import tensor
from despina.language.dtypes import int32

if TYPE_CHECKING:
    from despina.gluon.builder import LayoutBuilder


def by_thread(build: LayoutBuilder) -> BlockedLayout:
    """Of a vector with an element for each thread."""
    return BlockedLayout([1], [build.lanes], [build.warps], [0])


def _table_layout(build: LayoutBuilder, count: int) -> BlockedLayout:
    return BlockedLayout([1, count], [build.lanes, 1], [build.warps, 1], [1, 0])


def _gathered(build: LayoutBuilder, tile: tensor, bases: Sequence[int], shape: Any) -> tensor:
    """Each bit of a flat index in the result adds its basis to one in `tile`."""
    indices = build.full([1 << len(bases)], 0, int32)
    indices ^= bit_sum(build.arange(0, 1 << len(bases)), bases)
    flat = build.native.reshape(tile, [tile.numel])
    return build.native.reshape(build.native.gather(flat, indices, 0), shape)


def tabulated(build: LayoutBuilder, tile: tensor, layout: DistributedLayout) -> tensor:
    """For a layout that the IR lacks. The elements go through shared memory to where it says."""
    spread = layout.spread(tile.shape).without_spare_registers()
    if any(spread.blocks):
        raise NotImplementedError(
            f"assembly and packs take no tile that blocks share out in {layout}, whose bases "
            "combine bits; use gl.convert_layout"
        )
    shape = build.lanes * build.warps, 1 << len(spread.registers)
    table = _gathered(build, tile, spread.registers + spread.threads, shape)
    return build.pinned(table, _table_layout(build, shape[1]))


def untabulated(build: LayoutBuilder, table: tensor, shape: Any, layout: Any) -> tensor:
    spread = layout.spread(shape).without_spare_registers()
    places = inverse(spread.registers + spread.threads, log2(math.prod(shape)))
    return build.pinned(_gathered(build, table, places or (), shape), layout)


def _order_for_packs(spread: Spread, bits: int, pack: int) -> list[int]:
    """Of a tile with an axis for each bit. Those that number a pack's registers come last."""
    in_pack = [bits - basis.bit_length() for basis in spread.registers[: log2(pack)]]
    return [axis for axis in range(bits) if axis not in in_pack] + in_pack[::-1]


def in_packs(build: LayoutBuilder, tile: tensor, layout: DistributedLayout, pack: int) -> tensor:
    """In an order in which each `pack` of a thread's registers are neighbours."""
    spread, bits = layout.spread(tile.shape).without_spare_registers(), log2(tile.numel)
    if log2(pack, "pack") > len(spread.registers):
        count = 1 << len(spread.registers)
        raise ValueError(f"each thread has {count} elements of {tile!r}, so no pack of {pack}")
    if not spread.only_moves_bits:
        return tabulated(build, tile, layout)
    apart = build.native.reshape(tile, [2] * bits)
    return build.native.permute(apart, _order_for_packs(spread, bits, pack))


def from_packs(build: LayoutBuilder, packs: tensor, shape: Any, layout: Any, pack: int) -> tensor:
    spread, bits = layout.spread(shape).without_spare_registers(), log2(math.prod(shape))
    if not spread.only_moves_bits:
        return untabulated(build, packs, shape, layout)
    order = _order_for_packs(spread, bits, pack)
    apart = build.native.permute(packs, [order.index(axis) for axis in range(bits)])
    return build.native.reshape(apart, shape)


def _columns(build: LayoutBuilder, table: tensor) -> list[tensor]:
    threads, count = table.shape
    if count == 1:
        return [build.pinned(build.native.reshape(table, [threads]), by_thread(build))]
    halves = build.native.split(build.native.reshape(table, [threads, count // 2, 2]))
    even, odd = (_columns(build, half) for half in halves)
    return [column for pair in zip(even, odd, strict=True) for column in pair]


def _table(build: LayoutBuilder, columns: Sequence[tensor]) -> tensor:
    shape = build.lanes * build.warps, len(columns)
    if len(columns) == 1:
        return build.native.reshape(columns[0], shape)
    even, odd = _table(build, columns[::2]), _table(build, columns[1::2])
    return build.native.reshape(build.native.join(even, odd), shape)


def _numbers(bases: Sequence[int], are_sorted: bool) -> list[int]:
    """For each of a layout's registers, the table's column. Copies share one."""
    used = [basis for basis in bases if basis]
    order = sorted(used) if are_sorted else used
    terms = [1 << order.index(basis) if basis else 0 for basis in bases]
    return [
        sum(term for bit, term in enumerate(terms) if register >> bit & 1)
        for register in range(1 << len(bases))
    ]


def registers_of(build: LayoutBuilder, tile: tensor, layout: DistributedLayout) -> list[tensor]:
    """A vector over the threads for each register, in the layout's order."""
    spread = layout.spread(tile.shape)
    if spread.only_moves_bits:
        # The IR numbers registers by their bits of the flat index.
        count = 1 << len(spread.without_spare_registers().registers)
        shape = build.lanes * build.warps, count
        table = build.relabelled(build.pinned(tile, layout), shape, _table_layout(build, count))
    else:
        table = tabulated(build, tile, layout)
    columns = _columns(build, table)
    return [columns[number] for number in _numbers(spread.registers, spread.only_moves_bits)]


def tile_of(build: LayoutBuilder, registers: Sequence[tensor], shape: Any, layout: Any) -> tensor:
    """Undoes `registers_of`."""
    spread = layout.spread(shape)
    numbers = _numbers(spread.registers, spread.only_moves_bits)
    columns = [registers[numbers.index(number)] for number in range(max(numbers) + 1)]
    table = build.pinned(_table(build, columns), _table_layout(build, len(columns)))
    if spread.only_moves_bits:
        return build.pinned(build.relabelled(table, shape, layout), layout)
    return untabulated(build, table, shape, layout)
