"""Sorting networks, and reversal.

Each step pairs the elements whose flat indices differ in one bit. Elements are sorted as signed
integer keys, which are totally ordered, so that no NaN or zero is ever lost or doubled. Other
lengths are filled up to a power of two with keys that come last.
"""

from __future__ import annotations

import math
from typing import Any

from despina.language import reductions
from despina.language.control import static_assert
from despina.language.core import method, operation, program, tensor
from despina.language.dtypes import get_int_dtype, int8
from despina.language.elementwise import is_nan, maximum, minimum, where
from despina.language.indexing import sliced
from despina.language.shapes import (
    arange,
    broadcast_to,
    checked_axis,
    full,
    is_power_of_two,
    reshape,
)


def _as_bits(x: tensor) -> tensor:
    if x.dtype.is_bool():
        return x.to(int8)
    return x.to(get_int_dtype(x.dtype.primitive_bitwidth, signed=True), bitcast=True)


def _from_bits(bits: tensor, dtype: Any) -> tensor:
    return bits.to(dtype, bitcast=not dtype.is_bool())


def _toggle_order(bits: tensor, dtype: Any) -> tensor:
    """Turns the bits of `dtype` into keys, and keys back into bits."""
    if dtype.is_floating():
        negative = bits >> (dtype.primitive_bitwidth - 1)
        return bits ^ (negative & bits.dtype.get_int_max_value())
    return bits if dtype.is_int_signed() else bits ^ bits.dtype.get_int_min_value()


def _rounded(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(1 << (length - 1).bit_length() for length in shape)


def _keys(x: tensor, descending: bool) -> tensor:
    bits = _as_bits(x)
    if x.dtype.is_floating():
        bits = where(
            is_nan(x), bits & bits.dtype.get_int_max_value(), bits
        )  # Every NaN is largest.
    keys = _toggle_order(bits, x.dtype)
    last = keys.dtype.get_int_min_value() if descending else keys.dtype.get_int_max_value()
    for axis, length in enumerate(_rounded(x.shape)):
        if missing := length - x.shape[axis]:
            filling = full((*keys.shape[:axis], missing, *keys.shape[axis + 1 :]), last, keys.dtype)
            keys = program().concat((keys, filling), axis)
    return reshape(keys, keys.numel)


def _values(keys: tensor, dtype: Any, shape: tuple[int, ...]) -> tensor:
    keys = reshape(keys, _rounded(shape))
    for axis, length in enumerate(shape):
        if length < keys.shape[axis]:
            keys = sliced(keys, axis, range(length))
    return _from_bits(_toggle_order(keys, dtype), dtype)


def _pairs(flat: tensor, bit: int) -> tensor:
    return reshape(flat, flat.numel >> (bit + 1), 2, 1 << bit)


def _partners(flat: tensor, bit: int) -> tensor:
    pairs = _pairs(flat, bit)
    return reshape(pairs ^ reductions.xor_sum(pairs, 1, keep_dims=True), flat.numel)


def _index_bit(flat: tensor, bit: int) -> tensor:
    """As a broadcast, it is a constant wherever one thread holds both elements of a pair."""
    sides = broadcast_to(reshape(arange(0, 2), 1, 2, 1), _pairs(flat, bit).shape)
    return reshape(sides, flat.numel)


def _exchange(keys: tensor, partners: tensor, takes_larger: tensor) -> tensor:
    if keys.dtype.primitive_bitwidth < 64:
        return where(takes_larger, maximum(keys, partners), minimum(keys, partners))
    # A GPU has no minimum of 64 bits, so the two would each cost a comparison and a choice.
    return where((keys < partners) == takes_larger, partners, keys)


def _merge(keys: tensor, bits: int, descending: bool, alternate: bool) -> tensor:
    """Sorts each bitonic run of `2 ** bits` keys; with `alternate`, every second run in reverse."""
    # Inverted keys sort the other way, which saves every step from asking which way its run goes.
    inversion = (-_index_bit(keys, bits)).to(keys.dtype) if alternate else 0
    keys ^= inversion
    for bit in reversed(range(bits)):
        takes_larger = _index_bit(keys, bit) != int(descending)
        keys = _exchange(keys, _partners(keys, bit), takes_larger)
    return keys ^ inversion


def _last_axis_bits(x: tensor, dim: int | None) -> int:
    rank = len(x.shape)
    if checked_axis(-1 if dim is None else dim, rank) != rank - 1:
        raise ValueError(f"only the last axis can be sorted, not axis {dim}; permute the tile")
    return (x.shape[-1] - 1).bit_length()


def _sorted_runs(keys: tensor, run_bits: int, row_bits: int, descending: bool) -> tensor:
    for bits in range(1, run_bits + 1):
        keys = _merge(keys, bits, descending, alternate=bits < row_bits)
    return keys


@method
def sort(x: tensor, dim: int | None = None, descending: bool = False) -> tensor:
    """Sorts along the last axis. NaN counts as largest, and -0.0 as less than 0.0."""
    bits = _last_axis_bits(x, dim)
    return _values(_sorted_runs(_keys(x, descending), bits, bits, descending), x.dtype, x.shape)


@operation
def bitonic_merge(x: tensor, dim: int | None = None, descending: bool = False) -> tensor:
    """Sorts rows that first rise and then fall, or the other way round."""
    if not is_power_of_two(x.shape[-1]):
        return sort(x, dim, descending)
    keys = _merge(_keys(x, descending), _last_axis_bits(x, dim), descending, alternate=False)
    return _values(keys, x.dtype, x.shape)


@operation
def topk(x: tensor, k: int, dim: int | None = None, descending: bool = True) -> tensor:
    """The `k` largest along the last axis, largest first, in the type that `max` would give; or
    the smallest, smallest first."""
    row_bits = _last_axis_bits(x, dim)
    # As assertions, so that the autotuner passes over a configuration whose block is below k.
    static_assert(k.__index__() > 0, "topk: k must be greater than 0")
    static_assert(k <= x.shape[-1], "topk: k must not exceed the size of the selected dimension")
    if k < x.shape[-1]:
        x = reductions.widen_to_32_bits(x)
    run_bits = (k - 1).bit_length()
    inversion = 0 if descending else -1
    keys = _sorted_runs(_keys(x, descending) ^ inversion, run_bits, row_bits, descending=True)
    for remaining in reversed(range(run_bits, row_bits)):
        # Of a falling and a rising run, the pairwise maxima are the better half, and bitonic.
        better = reshape(reductions.max(_pairs(keys, run_bits), 1), keys.numel // 2)
        keys = _merge(better, run_bits, descending=True, alternate=remaining > run_bits)
    return _values(keys ^ inversion, x.dtype, (*x.shape[:-1], k))


@method
def flip(x: tensor, dim: int | None = None) -> tensor:
    """Reverses the order along `dim`, which is the last axis by default."""
    axis = checked_axis(-1 if dim is None else dim, len(x.shape))
    if not is_power_of_two(x.numel):
        return sliced(x, axis, range(x.shape[axis])[::-1])
    lowest = math.prod(x.shape[axis + 1 :]).bit_length() - 1
    flat = reshape(_as_bits(x), x.numel)
    for bit in range(x.shape[axis].bit_length() - 1):
        flat = _partners(flat, lowest + bit)
    return _from_bits(reshape(flat, x.shape), x.dtype)
