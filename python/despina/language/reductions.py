"""Reductions and scans."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from despina.language.core import method, operation, program, tensor, to_tensor, translation
from despina.language.dtypes import float32, int32, uint32
from despina.language.shapes import checked_axis, is_power_of_two, ravel


def _combiner(name: str, symbol: str) -> Callable[[tensor, tensor], tensor]:
    def implementation(a: tensor, b: tensor) -> tensor:
        return program().binary(symbol, a, b)

    implementation.__name__ = implementation.__qualname__ = name
    return operation(implementation)


_sum_combine = _combiner("_sum_combine", "+")
_prod_combine = _combiner("_prod_combine", "*")
_xor_combine = _combiner("_xor_combine", "^")
_or_combine = _combiner("_or_combine", "|")
_elementwise_max = _combiner("_elementwise_max", "max")
_elementwise_min = _combiner("_elementwise_min", "min")


def _combining_region(inputs: tuple[tensor, ...], combine_fn: Any) -> tuple[int, Any]:
    """The region, and the values that it is to yield."""
    builder = program()
    scalars = [builder.full((), 0, tile.dtype) for tile in inputs]
    combined = translation().call(combine_fn, builder.open_region(scalars * 2), {})
    results = builder.broadcast_together(combined if isinstance(combined, tuple) else (combined,))
    return builder.close_region(), results


def _as_inputs(input: Any) -> tuple[tensor, ...]:
    if isinstance(input, tuple) and not input:
        raise ValueError("there must be at least one tile to combine")
    return tuple(map(to_tensor, input if isinstance(input, tuple) else (input,)))


@method
def reduce(input: Any, axis: int | None, combine_fn: Any, keep_dims: bool = False) -> Any:
    """Folds a tile, or a tuple of tiles together, along `axis`; with None, along all axes.

    `combine_fn` takes one scalar of each tile, then another of each, and returns one of each.
    It must be associative and commutative.
    """
    builder = program()
    inputs = _as_inputs(input)
    kept = list(inputs[0].shape)
    if axis is None:
        inputs, axis, kept = tuple(map(ravel, inputs)), 0, [1] * len(kept)
    else:
        kept[checked_axis(axis, len(kept))] = 1
    results = builder.make_reduce(inputs, axis, *_combining_region(inputs, combine_fn))
    if keep_dims:
        results = tuple(builder.reshape(result, kept) for result in results)
    return results if isinstance(input, tuple) else results[0]


@method
def associative_scan(input: Any, axis: int, combine_fn: Any, reverse: bool = False) -> Any:
    """The running results of an associative `combine_fn` along `axis`, as in `reduce`."""
    inputs = _as_inputs(input)
    results = program().make_scan(inputs, axis, reverse, *_combining_region(inputs, combine_fn))
    return results if isinstance(input, tuple) else results[0]


def _for_summing(input: Any, dtype: Any) -> tensor:
    input = to_tensor(input)
    if dtype is None and input.dtype.is_int() and input.dtype.int_bitwidth < 32:
        dtype = int32 if input.dtype.is_int_signed() else uint32
    return input if dtype is None else input.to(dtype)


@method
def sum(input: Any, axis: int | None = None, keep_dims: bool = False, dtype: Any = None) -> tensor:
    """Adds up in `dtype`. By default narrow integers widen to 32 bits; floats keep their type."""
    return reduce(_for_summing(input, dtype), axis, _sum_combine, keep_dims)


@method
def xor_sum(input: tensor, axis: int | None = None, keep_dims: bool = False) -> tensor:
    """The exclusive or of integers."""
    return reduce(input, axis, _xor_combine, keep_dims)


@method
def reduce_or(input: tensor, axis: int | None = None, keep_dims: bool = False) -> tensor:
    """The bitwise or of integers."""
    return reduce(input, axis, _or_combine, keep_dims)


def _running(input: Any, axis: int, combine: Any, reverse: bool, dtype: Any) -> tensor:
    """With only 8 bits of precision, a running total would soon stop taking in its terms."""
    terms = _for_summing(input, dtype)
    widened = terms.to(float32) if terms.dtype.is_bf16() else terms
    return associative_scan(widened, axis, combine, reverse).to(terms.dtype)


@method
def cumsum(input: tensor, axis: int = 0, reverse: bool = False, dtype: Any = None) -> tensor:
    """Running sums, in the type that `sum` would give."""
    return _running(input, axis, _sum_combine, reverse, dtype)


@method
def cumprod(input: tensor, axis: int = 0, reverse: bool = False, dtype: Any = None) -> tensor:
    """Running products, in the type that `sum` would give."""
    return _running(input, axis, _prod_combine, reverse, dtype)


def widen_to_32_bits(input: Any) -> tensor:
    input = to_tensor(input)
    if input.dtype.primitive_bitwidth >= 32:
        return input
    return input.to(float32 if input.dtype.is_floating() else int32)


def _extremum_with_index(input: Any, axis: int | None, combine: Any, keep_dims: bool) -> Any:
    """Finds the extremum and then its first place, so that the answer does not depend on the order
    of combination, even among NaNs."""
    builder = program()
    input = to_tensor(input)
    kept = [1] * len(input.shape)
    values = widen_to_32_bits(ravel(input) if axis is None else input)
    along = checked_axis(axis or 0, len(values.shape))
    if axis is not None:
        kept = [1 if at == along else size for at, size in enumerate(values.shape)]
    count = values.shape[along]
    index_shape = [count if at == along else 1 for at in range(len(values.shape))]
    indices = builder.reshape(builder.arange(0, count), index_shape)
    best = reduce(values, along, combine, keep_dims=True)
    # Where all are NaN none is equal, and `count` wraps to 0.
    first = reduce(builder.where(values == best, indices, count), along, _elementwise_min)
    index = first & (count - 1) if is_power_of_two(count) else first % count
    shape = kept if keep_dims else index.shape
    return builder.reshape(best, shape).to(input.dtype), builder.reshape(index, shape)


@method
def max(
    input: tensor,
    axis: int | None = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
) -> Any:
    """The largest element that is not NaN, in 32 bits or more, or that and its lowest index."""
    if return_indices:
        return _extremum_with_index(input, axis, _elementwise_max, keep_dims)
    return reduce(widen_to_32_bits(input), axis, _elementwise_max, keep_dims)


@method
def min(
    input: tensor,
    axis: int | None = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
) -> Any:
    """The smallest element that is not NaN, in 32 bits or more, or that and its lowest index."""
    if return_indices:
        return _extremum_with_index(input, axis, _elementwise_min, keep_dims)
    return reduce(widen_to_32_bits(input), axis, _elementwise_min, keep_dims)


@method
def argmax(
    input: tensor, axis: int | None, tie_break_left: bool = True, keep_dims: bool = False
) -> tensor:
    """The lowest index of the largest element that is not NaN."""
    return _extremum_with_index(input, axis, _elementwise_max, keep_dims)[1]


@method
def argmin(
    input: tensor, axis: int | None, tie_break_left: bool = True, keep_dims: bool = False
) -> tensor:
    """The lowest index of the smallest element that is not NaN."""
    return _extremum_with_index(input, axis, _elementwise_min, keep_dims)[1]


@method
def histogram(input: tensor, num_bins: int, mask: Any = None) -> tensor:
    """How often each of 0 to `num_bins - 1` occurs in a vector of integers."""
    return program().histogram(input, num_bins, True if mask is None else mask)
