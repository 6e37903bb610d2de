"""Making tiles, and rearranging their elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from despina.language.core import method, operation, program, tensor, to_tensor


def checked_axis(axis: Any, rank: int) -> int:
    """Counts a negative axis from the end."""
    if not -rank <= axis.__index__() < rank:
        raise ValueError(f"invalid axis {axis} for a tensor of rank {rank}")
    return int(axis) % rank


def is_power_of_two(number: int) -> bool:
    return number.bit_count() == 1


def _as_sequence(items: tuple[Any, ...]) -> Any:
    """Lets `f(x, 2, 4)` mean `f(x, (2, 4))`."""
    return items[0] if len(items) == 1 and isinstance(items[0], tuple) else items


@operation
def arange(start: int, end: int) -> tensor:
    """The int32 values from `start` up to `end`."""
    return program().arange(start, end)


@operation
def full(shape: Sequence[int], value: Any, dtype: Any) -> tensor:
    """A tile filled with a scalar."""
    return program().full(shape, value, dtype)


@operation
def zeros(shape: Sequence[int], dtype: Any) -> tensor:
    """A tile of zeros."""
    return program().full(shape, 0, dtype)


@operation
def zeros_like(input: tensor) -> tensor:
    """Zeros with the shape and dtype of `input`."""
    input = to_tensor(input)
    return program().full(input.shape, 0, input.dtype)


@operation
def broadcast(input: Any, other: Any) -> tuple[tensor, tensor]:
    """Both tensors in their common shape."""
    return program().broadcast_together((input, other))


@method
def broadcast_to(input: Any, *shape: Any) -> tensor:
    """Repeats along the axes of size 1."""
    return program().broadcast_to(input, _as_sequence(shape))


@method
def reshape(input: Any, *shape: Any, can_reorder: bool = False) -> tensor:
    """The same elements in another shape, always in row-major order."""
    return program().reshape(input, _as_sequence(shape))


@method
def view(input: Any, *shape: Any) -> tensor:
    """An older name for `reshape`."""
    return reshape(input, *shape)


@method
def ravel(x: tensor, can_reorder: bool = False) -> tensor:
    """The elements along one axis."""
    return reshape(x, x.numel)


@method
def item(input: tensor) -> tensor:
    """The only element of a tile, as a scalar."""
    return reshape(input, ())


@method
def expand_dims(input: Any, axis: Any) -> tensor:
    """Adds an axis of size 1, or several; `axis` counts positions in the result."""
    input = to_tensor(input)
    shape = list(input.shape)
    wanted = axis if isinstance(axis, tuple) else (axis,)
    axes = [checked_axis(position, len(shape) + len(wanted)) for position in wanted]
    if len(set(axes)) < len(axes):
        raise ValueError(f"expand_dims was given duplicate axes, normalized axes = {axes}")
    for position in sorted(axes):
        shape.insert(position, 1)
    return program().reshape(input, shape)


@method
def unsqueeze(x: Any, dim: int) -> tensor:
    """Adds one axis of size 1."""
    return expand_dims(x, dim.__index__())


@method
def squeeze(x: tensor, dim: int) -> tensor:
    """Drops an axis of size 1."""
    axis = checked_axis(dim, len(x.shape))
    if x.shape[axis] != 1:
        raise ValueError(f"only an axis of size 1 can be dropped, not axis {dim} of {x}")
    return reshape(x, (*x.shape[:axis], *x.shape[axis + 1 :]))


@method
def permute(input: tensor, *dims: Any) -> tensor:
    """Axis i of the result is axis `dims[i]` of the input."""
    return program().permute(input, _as_sequence(dims))


@method
def trans(input: tensor, *dims: Any) -> tensor:
    """As `permute`; with no order it swaps the last two axes."""
    order = _as_sequence(dims)
    if not order:
        rank = len(to_tensor(input).shape)
        if rank < 2:
            raise ValueError(f"a transpose needs two axes, which {input} lacks")
        order = (*range(rank - 2), rank - 1, rank - 2)
    return program().permute(input, order)


@operation
def join(a: Any, b: Any) -> tensor:
    """Stacks two tensors along a new last axis."""
    return program().join(a, b)


@method
def split(a: tensor) -> tuple[tensor, tensor]:
    """Undoes `join`: the two halves of a last axis of size 2."""
    return program().split(a)


@operation
def interleave(a: Any, b: Any) -> tensor:
    """Alternates the elements of two tensors along the last axis."""
    pairs = join(a, b)
    return reshape(pairs, (*pairs.shape[:-2], math.prod(pairs.shape[-2:])))


@operation
def cat(input: tensor, other: tensor, can_reorder: bool = False, dim: int = 0) -> tensor:
    """One tile followed, along `dim`, by another that matches it on every other axis."""
    if not input.shape:
        raise ValueError("tl.cat takes tiles; tl.join puts two scalars together")
    rank = len(input.shape)
    axis = checked_axis(dim, rank)
    if input.shape != other.shape or not is_power_of_two(input.shape[axis]):
        return program().concat((input, other), axis)
    stacked = permute(join(input, other), *range(axis), rank, *range(axis, rank))
    return reshape(stacked, *input.shape[:axis], 2 * input.shape[axis], *input.shape[axis + 1 :])


@method
def gather(src: tensor, index: tensor, axis: int) -> tensor:
    """Picks elements along `axis`. The indices match `src` on every other axis."""
    return program().gather(src, index, axis)


def unzip(tile: tensor, count: int) -> list[tensor]:
    """Deals the elements out to `count` tiles in turn."""
    if count == 1:
        return [tile]
    if count < 1 or not is_power_of_two(count):
        raise ValueError(f"pack must be a power of 2, not {count}")
    if tile.numel % count:
        raise ValueError(f"the elements of {tile} do not divide into packs of {count}")
    evens, odds = split(reshape(tile, tile.numel // 2, 2))
    pairs = zip(unzip(evens, count // 2), unzip(odds, count // 2), strict=True)
    return [part for pair in pairs for part in pair]


def interleave_all(tiles: Sequence[tensor]) -> tensor:
    """Undoes `unzip`, but for the shape."""
    if len(tiles) == 1:
        return tiles[0]
    return interleave(interleave_all(tiles[::2]), interleave_all(tiles[1::2]))
