"""The layout of a rearranged tile. No element changes its thread or its register."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from despina.gluon.layouts import (
    BlockedLayout,
    DistributedLayout,
    DistributedLinearLayout,
    SliceLayout,
)
from despina.gluon.linear import Shape, Spread, coordinates, flat_index


def _mapped(spread: Spread, move: Callable[[int], int]) -> Spread:
    return Spread(*(tuple(map(move, level)) for level in spread))


def _expanded(layout: DistributedLayout, shape: Shape, wanted: Shape) -> DistributedLayout | None:
    """The layout that this one was sliced from, if `wanted` only puts those axes back."""
    while len(shape) < len(wanted) and isinstance(layout, SliceLayout):
        shape = (*shape[: layout.dim], 1, *shape[layout.dim :])
        layout = layout.parent
    return layout if shape == wanted else None


def reshaped(layout: DistributedLayout, shape: Shape, wanted: Shape) -> DistributedLayout:
    return _expanded(layout, shape, wanted) or DistributedLinearLayout.of(
        layout.spread(shape), wanted
    )


def permuted(layout: DistributedLayout, shape: Shape, order: Sequence[int]) -> DistributedLayout:
    def moved(items: Sequence[int]) -> list[int]:
        return [items[axis] for axis in order]

    if isinstance(layout, BlockedLayout):
        counts = layout.size_per_thread, layout.threads_per_warp, layout.warps_per_cta
        sizes, lanes, warps = map(moved, counts)
        axes = [order.index(axis) for axis in layout.order]
        return BlockedLayout(sizes, lanes, warps, axes, list(map(moved, layout.cga_layout)))
    spread = _mapped(
        layout.spread(shape), lambda at: flat_index(moved(coordinates(at, shape)), moved(shape))
    )
    return DistributedLinearLayout.of(spread, moved(shape))


def joined(layout: DistributedLayout, shape: Shape) -> DistributedLayout:
    """Each thread holds both halves, in neighbouring registers."""
    if isinstance(layout, BlockedLayout):
        return replace(
            layout,
            size_per_thread=[*layout.size_per_thread, 2],
            threads_per_warp=[*layout.threads_per_warp, 1],
            warps_per_cta=[*layout.warps_per_cta, 1],
            order=[len(shape), *layout.order],
            cga_layout=[[*basis, 0] for basis in layout.cga_layout],
        )
    spread = _mapped(layout.spread(shape), lambda index: 2 * index)
    if isinstance(layout, SliceLayout) and layout.dim == len(shape):
        whole = layout.parent.spread((*shape, 2))
        if (whole.threads, whole.blocks) == (spread.threads, spread.blocks):
            return layout.parent
    return DistributedLinearLayout.of(
        spread._replace(registers=(1, *spread.registers)), (*shape, 2)
    )


def halved(layout: DistributedLayout, shape: Shape) -> DistributedLayout:
    return SliceLayout(len(shape) - 1, layout)
