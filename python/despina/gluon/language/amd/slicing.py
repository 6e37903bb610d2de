"""Parts of tiles that stay in their threads."""

from __future__ import annotations

from collections.abc import Sequence

from despina.gluon.builder import builder
from despina.gluon.linear import log2
from despina.language.core import operation, tensor


def halves_of(tile: tensor, axis: int) -> tuple[tensor, tensor]:
    build, shape = builder(), tile.shape
    apart = build.reshape(tile, (*shape[:axis], 2, shape[axis] // 2, *shape[axis + 1 :]))
    others = [each for each in range(len(shape) + 1) if each != axis]
    first, second = build.split(build.permute(apart, [*others, axis]))
    return first, second


def end_to_end(first: tensor, second: tensor, axis: int) -> tensor:
    build, shape = builder(), first.shape
    rank = len(shape)
    beside = build.permute(build.join(first, second), [*range(axis), rank, *range(axis, rank)])
    return build.reshape(beside, (*shape[:axis], 2 * shape[axis], *shape[axis + 1 :]))


def _part_of(tile: tensor, axis: int, start: int, length: int) -> tensor:
    half = tile.shape[axis] // 2
    if length > half:
        return tile
    if start < half < start + length:
        parts = [_part_of(tile, axis, at, length // 2) for at in (start, start + length // 2)]
        layout = builder().layout_of(parts[0])
        return end_to_end(parts[0], builder().held(parts[1], layout), axis)
    return _part_of(halves_of(tile, axis)[start // half], axis, start % half, length)


@operation
def slice(source: tensor, shape: Sequence[int], offsets: Sequence[int]) -> tensor:
    """So many elements from these offsets, in the same layout. Nothing moves if both are multiples
    of what all threads cover together."""
    if type(source) is not tensor or not len(source.shape) == len(shape) == len(offsets) > 0:
        raise ValueError("slice takes a tile, and a length and an offset for each axis of it")
    build, part = builder(), source
    for axis, (length, start) in enumerate(zip(shape, offsets, strict=True)):
        log2(length)
        if type(start) is not int or not 0 <= start <= source.shape[axis] - length:
            raise ValueError(f"{source!r} has no {list(shape)} elements from {list(offsets)}")
        part = _part_of(part, axis, start, length)
    return build.pinned(part, build.common_layout(source), converts=True)
