"""Tiles whose elements are pairs of fp32, as Triton had them before `add2` and its like."""

from __future__ import annotations

from typing import Any

from despina.gluon import operations
from despina.gluon.language.nvidia import packed
from despina.language import reductions, shapes
from despina.language.core import operation, tensor
from despina.language.dtypes import float32, int64, uint32, uint64
from despina.language.values import Composite

__all__ = ["Float2Tensor", "fma", "full_like", "pack", "pack2", "unpack", "unpack2"]


class Float2Tensor(Composite):
    """Made of int64, whose low halves are the pairs' first numbers."""

    def __init__(self, value: tensor) -> None:
        """It holds them apart, along a last axis."""
        if value.dtype != float32:
            bits = value.to(uint64, bitcast=True)
            halves = (half.to(uint32).to(float32, bitcast=True) for half in (bits, bits >> 32))
            value = shapes.join(*halves)
        self.pairs = value

    def parts(self) -> tuple[Any, ...]:
        return (self.pairs,)

    def with_parts(self, parts: tuple[Any, ...]) -> Float2Tensor:
        return Float2Tensor(parts[0])

    @property
    def type(self) -> Any:
        return self.pairs.type

    @property
    def value(self) -> Any:
        low, high = (half.to(uint32, bitcast=True).to(uint64) for half in unpack2(self))
        return (low | high << 32).to(int64, bitcast=True)

    @operation
    def __add__(self, other: Float2Tensor) -> Float2Tensor:
        return _compute("add", self, other)

    @operation
    def __sub__(self, other: Float2Tensor) -> Float2Tensor:
        return _compute("sub", self, other)

    @operation
    def __mul__(self, other: Float2Tensor) -> Float2Tensor:
        return _compute("mul", self, other)

    @operation
    def sum(self, axis: int) -> Float2Tensor:
        return pack2(*reductions.reduce(tuple(unpack2(self)), axis, _add_pairs))


def _compute(name: str, *operands: Float2Tensor) -> Float2Tensor:
    return Float2Tensor(packed.compute(name, tuple(each.pairs for each in operands)))


@operation
def _add_pairs(a0: tensor, a1: tensor, b0: tensor, b1: tensor) -> Any:
    return unpack2(pack2(a0, a1) + pack2(b0, b1))


@operation
def pack2(x0: tensor, x1: tensor) -> Float2Tensor:
    if x0.dtype != float32:
        raise TypeError(f"a pair is of fp32, not of {x0.dtype}")
    return Float2Tensor(shapes.join(x0, x1))


@operation
def unpack2(x: Float2Tensor) -> Any:
    return shapes.split(x.pairs)


def _swapping(rank: int, axis: int) -> list[int]:
    """The order in which the axis after this one changes places with the last."""
    order = list(range(rank))
    order[axis + 1], order[-1] = order[-1], order[axis + 1]
    return order


@operation
def pack(x: tensor, axis: int) -> Float2Tensor:
    """Neighbours along `axis` become pairs."""
    apart = (*x.shape[:axis], x.shape[axis] // 2, 2, *x.shape[axis + 1 :])
    ordered = shapes.permute(shapes.reshape(x, apart), _swapping(len(apart), axis))
    return pack2(*shapes.split(ordered))


@operation
def unpack(x: Float2Tensor, axis: int) -> tensor:
    """Undoes `pack`."""
    apart = shapes.permute(x.pairs, _swapping(len(x.pairs.shape), axis))
    shape = (*apart.shape[:axis], 2 * apart.shape[axis], *apart.shape[axis + 2 :])
    return shapes.reshape(apart, shape)


@operation
def full_like(x: Float2Tensor, fill_value: Any) -> Float2Tensor:
    return Float2Tensor(operations.full_like(x.pairs, fill_value))


@operation
def fma(a: Float2Tensor, b: Float2Tensor, c: Float2Tensor) -> Float2Tensor:
    return _compute("fma", a, b, c)
