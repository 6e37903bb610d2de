"""Subscripts of tiles, with the meaning that NumPy gives them."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from despina.language.core import program, tensor
from despina.language.values import plain


class _Subscript(NamedTuple):
    picks: list[range | tensor]
    """For each axis of the tile, the places that a slice takes, or the one that an index does."""
    shape: list[int]
    """That of the result."""


def _is_whole(item: Any) -> bool:
    return isinstance(item, slice) and item.start is item.stop is item.step is None


def _constant(value: Any, role: str) -> int:
    if type(value) is tensor:
        raise TypeError(
            f"{role} must be a constexpr, but this one is known only at run time; annotate the "
            "parameter or variable that it comes from with tl.constexpr, or use tl.gather"
        )
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{role} must be an integer, not {value!r}")
    return operator.index(value)


def _places(item: slice, length: int) -> range:
    given = map(plain, (item.start, item.stop, item.step))
    bounds = [None if bound is None else _constant(bound, "a slice's bound") for bound in given]
    places = range(length)[slice(*bounds)]
    if not places:
        text = ":".join("" if bound is None else str(bound) for bound in bounds).removesuffix(":")
        raise IndexError(f"the slice {text} of an axis of {length} is empty, which no tile can be")
    return places


def _place(item: Any, axis: int, length: int) -> tensor:
    if type(item) is not tensor:
        item = _constant(item, "an index")
        if not -length <= item < length:
            raise IndexError(f"index {item} is out of range for axis {axis}, which has {length}")
    return program().position(item, length)


def _read_subscript(tile: tensor, items: tuple[Any, ...]) -> _Subscript:
    lengths = tile.shape
    ellipses = [at for at, item in enumerate(items) if item is Ellipsis]
    if len(ellipses) > 1:
        raise IndexError("a subscript can hold only one `...`")
    named = sum(item is not None and item is not Ellipsis for item in items)
    if named and not lengths and tile.dtype.is_ptr():
        raise IndexError(
            "unsupported tensor index: a pointer cannot be indexed; add to it, and use tl.load or "
            "tl.store"
        )
    if named > len(lengths):
        raise IndexError(f"too many indices: {named} for {tile!r}")
    gap = ellipses[0] if ellipses else len(items)
    items = (*items[:gap], *[slice(None)] * (len(lengths) - named), *items[gap + 1 :])

    picks: list[range | tensor] = []
    shape = []
    for item in items:
        axis = len(picks)
        if item is None:
            shape.append(1)
        elif isinstance(item, slice):
            picks.append(places := _places(item, lengths[axis]))
            shape.append(len(places))
        else:
            picks.append(_place(item, axis, lengths[axis]))
    return _Subscript(picks, shape)


def _as_items(index: Any) -> tuple[Any, ...]:
    index = plain(index)
    return index if isinstance(index, tuple) else (index,)


def sliced(tile: tensor, axis: int, places: range) -> tensor:
    return program().slice(tile, axis, places.start, places.step, len(places))


def subscripted(tile: tensor, index: Any) -> tensor:
    """`tile[index]`."""
    items = _as_items(index)
    if all(item is None or _is_whole(item) for item in items):
        # As in Triton, such a subscript may have more `:` than the tile has axes.
        shape = list(tile.shape)
        for axis, item in enumerate(items):
            if item is None:
                shape.insert(axis, 1)
        return program().reshape(tile, shape)

    picks, shape = _read_subscript(tile, items)
    # Indices go first, since they leave the least to move.
    for axis, pick in reversed(list(enumerate(picks))):
        if type(pick) is tensor:
            tile = program().extract(tile, axis, pick)
    for axis, places in enumerate(pick for pick in picks if isinstance(pick, range)):
        tile = sliced(tile, axis, places)
    return program().reshape(tile, shape)


def _counting(tile: tensor, axis: int) -> tensor:
    shape = [length if at == axis else 1 for at, length in enumerate(tile.shape)]
    return program().reshape(program().arange(0, shape[axis]), shape)


def _with_run(tile: tensor, axis: int, start: int, run: tensor) -> tensor:
    before, after = range(start), range(start + run.shape[axis], tile.shape[axis])
    parts = [sliced(tile, axis, before)] if before else []
    parts += [run, sliced(tile, axis, after)] if after else [run]
    return program().concat(parts, axis)


def _with_slice(tile: tensor, axis: int, places: range, part: tensor) -> tensor:
    builder = program()
    if places.step < 0:
        places, part = places[::-1], sliced(part, axis, range(len(places))[::-1])
    if places.step == 1 or len(places) == 1:
        return _with_run(tile, axis, places.start, part)

    # Each element is repeated over a whole step, and one of the copies is kept.
    step, phase = places.step, places.start % places.step
    outer, inner = part.shape[:axis], part.shape[axis + 1 :]
    copies = builder.reshape(part, (*outer, len(places), 1, *inner))
    copies = builder.broadcast_to(copies, (*outer, len(places), step, *inner))
    run = builder.reshape(copies, (*outer, len(places) * step, *inner))
    start = places.start - phase
    run = sliced(run, axis, range(min(run.shape[axis], tile.shape[axis] - start)))
    is_taken = _counting(tile, axis) % step == phase
    return builder.where(is_taken, _with_run(tile, axis, start, run), tile)


def _with_picks(tile: tensor, picks: list[range | tensor], value: tensor) -> tensor:
    """`value` has every axis of the tile, and one element along those that an index picks from."""
    for axis, pick in enumerate(picks):
        if isinstance(pick, range) and pick != range(tile.shape[axis]):
            inner = [*picks[:axis], range(len(pick)), *picks[axis + 1 :]]
            return _with_slice(
                tile, axis, pick, _with_picks(sliced(tile, axis, pick), inner, value)
            )
    mask = None
    for axis, pick in enumerate(picks):
        if type(pick) is tensor:
            is_picked = _counting(tile, axis) == pick
            mask = is_picked if mask is None else mask & is_picked
    return value if mask is None else program().where(mask, value, tile)


def updated(tile: tensor, index: Any, value: Any) -> tensor:
    """A copy of the tile after `tile[index] = value`."""
    builder = program()
    picks, shape = _read_subscript(tile, _as_items(index))
    if type(value) is tensor:
        value = builder.cast(value, tile.dtype, None)
        # As in NumPy, it may have more axes in front if each has one element.
        extra = max(len(value.shape) - len(shape), 0)
        if set(value.shape[:extra]) == {1}:
            value = builder.reshape(value, value.shape[extra:])
        value = builder.broadcast_to(value, shape)
    else:
        value = builder.full(shape, plain(value), tile.dtype)
    kept = [len(pick) if isinstance(pick, range) else 1 for pick in picks]
    return _with_picks(tile, picks, builder.reshape(value, kept))
