"""Conversions to and from microscaled formats, whose scales are e8m0 in bytes."""

from __future__ import annotations

import math
from typing import Any

from despina.gluon.builder import AUTO, builder
from despina.gluon.language.amd.layouts import AMDMFMALayout
from despina.gluon.layouts import DistributedLayout, DistributedLinearLayout, DotOperandLayout
from despina.gluon.linear import Shape, Spread, coordinates, flat_index, log2
from despina.gluon.operations import fp4_to_fp
from despina.gluon.shared import require_shared
from despina.language import dtypes
from despina.language.core import operation, tensor
from despina.language.dtypes import bfloat16, float16, float32, int8, uint8, uint16, uint32
from despina.language.shapes import checked_axis

_FP8 = {"e4m3": dtypes.float8e4nv, "e5m2": dtypes.float8e5}
_E2M1_MIDDLES = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)


def _with_extent(shape: Shape, axis: int, *extents: int) -> Shape:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def _require_bytes(name: str, what: str, value: Any) -> None:
    if type(value) is not tensor or not value.shape or value.dtype not in (int8, uint8):
        raise TypeError(f"{name} takes {what} as a tile of int8 or uint8, not {value!r}")


def _require_halves(name: str, elem_type: Any) -> None:
    if elem_type not in (float16, bfloat16):
        raise ValueError(f"{name} is for fp16 and bf16, not {elem_type}")


def _exponents(name: str, scale: Any, like: tensor, axis: int) -> tensor:
    """The scale of each element of `like`, as a uint32."""
    _require_bytes(name, "e8m0 scales", scale)
    build, shape = builder(), like.shape
    groups = scale.shape[axis] if len(scale.shape) == len(shape) else 0
    if scale.shape != _with_extent(shape, axis, groups) or not 0 < groups <= shape[axis]:
        raise ValueError(f"{name} cannot spread {scale!r} along axis {axis} of {list(shape)}")
    lines = build.native.reshape(
        scale.to(uint8, bitcast=True), _with_extent(shape, axis, groups, 1)
    )
    in_groups = _with_extent(shape, axis, groups, shape[axis] // groups)
    spread = build.native.reshape(build.native.broadcast_to(lines, in_groups), shape)
    return build.pinned(spread, build.common_layout(like), converts=True).to(uint32)


def _powers(exponents: tensor, inverts: bool = False) -> tensor:
    build, field = builder(), 254 - exponents if inverts else exponents
    # The least power, 2**-127, is subnormal.
    bits = build.where(field == 0, 1 << 22, field << 23)
    return build.where(exponents == 255, float("nan"), bits.to(float32, bitcast=True))


def _has_instruction(scale: Any, axis: int, pairs: Shape) -> bool:
    """CDNA 4 converts a pair of e2m1 at once, if the two have one scale."""
    is_shared = math.prod(getattr(scale, "shape", ())[axis : axis + 1]) <= pairs[axis]
    return is_shared and builder().options.arch == "gfx950"


def _converted(types: str, *words: tensor) -> tensor:
    """The last word is the scale's exponent."""
    names = ", ".join(f"${number}" for number in range(len(words) + 1))
    code, constraints = f"v_cvt_scalef32_pk_{types} {names}", "=v" + ",v" * len(words)
    operands = [*words[:-1], words[-1] << 23]
    return builder().inline_asm(code, constraints, operands, [uint32], True, 1)[0]


def _interleaved(even: tensor, odd: tensor, axis: int) -> tensor:
    build, rank = builder(), len(even.shape)
    beside = build.permute(build.join(even, odd), [*range(axis + 1), rank, *range(axis + 1, rank)])
    return build.reshape(beside, _with_extent(even.shape, axis, 2 * even.shape[axis]))


@operation
def scaled_upcast(src: tensor, scale: tensor, elem_type: Any, axis: int | None = None) -> tensor:
    """8-bit floats, or e2m1 in pairs along `axis`, times their scales. A scale of e2m1 may serve a
    run along that axis."""
    name = "scaled_upcast"
    _require_halves(name, elem_type)
    if type(src) is tensor and src.dtype in _FP8.values():
        if axis is not None or getattr(scale, "shape", None) != src.shape:
            raise ValueError(f"{name} of 8-bit floats takes a scale for each, and no axis")
        return (src.to(float32) * _powers(_exponents(name, scale, src, 0))).to(elem_type)
    _require_bytes(name, "pairs of e2m1", src)
    if axis is None:
        raise ValueError(f"{name} of e2m1 needs the axis along which the pairs lie")
    axis = checked_axis(axis, len(src.shape))
    if _has_instruction(scale, axis, src.shape):
        types = "f16_fp4" if elem_type == float16 else "bf16_fp4"
        word = _converted(types, src.to(uint32), _exponents(name, scale, src, axis))
        halves = _interleaved(word.to(uint16), (word >> 16).to(uint16), axis)
        return halves.to(elem_type, bitcast=True)
    numbers = fp4_to_fp(src, float32, axis)
    return (numbers * _powers(_exponents(name, scale, numbers, axis))).to(elem_type)


@operation
def get_scaled_upcast_fp4_scale_layout(
    src: tensor, scale_factor: int, elem_type: Any, axis: int
) -> DistributedLayout:
    """That in which each thread has the scales of its own pairs, if so many numbers share one."""
    name = "get_scaled_upcast_fp4_scale_layout"
    _require_bytes(name, "pairs of e2m1", src)
    _require_halves(name, elem_type)
    axis = checked_axis(axis, len(src.shape))
    numbers = fp4_to_fp(src, elem_type, axis)
    layout, shape = builder().layout_of(numbers), numbers.shape
    groups = shape[axis] >> log2(scale_factor, "scale_factor")
    if groups == 0:
        raise ValueError(f"{shape[axis]} numbers make no groups of {scale_factor}")
    if not layout.is_named or scale_factor == 1:
        return layout
    own_shape = _with_extent(shape, axis, groups)

    def of_scale(index: int) -> int:
        place = coordinates(index, shape)
        return flat_index(_with_extent(place, axis, place[axis] // scale_factor), own_shape)

    spread = Spread(*(tuple(map(of_scale, level)) for level in layout.spread(shape)))
    return DistributedLinearLayout.of(spread.without_spare_registers(), own_shape)


def _encoded_e2m1(numbers: tensor) -> tensor:
    """To nearest-even, and saturated."""
    bits = numbers.to(uint32, bitcast=True)
    size = (bits & 0x7FFFFFFF).to(float32, bitcast=True)
    code = bits >> 28 & 8
    for below, middle in enumerate(_E2M1_MIDDLES):
        stays = size < middle if below % 2 else size <= middle
        code += (~stays).to(uint32)
    return code.to(uint8)


def _pairs_of(tile: tensor, axis: int) -> tuple[tensor, tensor]:
    """The even and the odd elements along an axis."""
    build, shape = builder(), tile.shape
    apart = build.reshape(tile, _with_extent(shape, axis, shape[axis] // 2, 2))
    others = [each for each in range(len(shape) + 1) if each != axis + 1]
    even, odd = build.split(build.permute(apart, [*others, axis + 1]))
    return even, odd


@operation
def scaled_downcast(input: tensor, scale: tensor, format: str, axis: int = -1) -> tensor:
    """Divides by the scales, of which each serves a run along `axis`, and rounds to "e4m3", "e5m2"
    or "e2m1". That last comes in pairs along the axis."""
    name = "scaled_downcast"
    if type(input) is not tensor or input.dtype not in (float16, bfloat16, float32):
        raise TypeError(f"{name} takes a tile of fp16, bf16 or fp32, not {input!r}")
    if format not in (*_FP8, "e2m1"):
        raise ValueError(f"a format is one of e4m3, e5m2, e2m1, not {format!r}")
    axis = checked_axis(axis, len(input.shape))
    numbers, exponents = input.to(float32), _exponents(name, scale, input, axis)
    if format in _FP8:
        return (numbers * _powers(exponents, inverts=True)).to(_FP8[format])
    if input.shape[axis] < 2:
        raise ValueError(f"{name} finds no pairs along axis {axis} of {input!r}")
    if _has_instruction(scale, axis, _with_extent(input.shape, axis, input.shape[axis] // 2)):
        even, odd = _pairs_of(numbers.to(uint32, bitcast=True), axis)
        return _converted("fp4_f32", even, odd, _pairs_of(exponents, axis)[0]).to(uint8)
    even, odd = _pairs_of(_encoded_e2m1(numbers * _powers(exponents, inverts=True)), axis)
    return even | odd << 4


@operation
def load_shared_fp4_repacked(mem_desc: Any, layout: Any) -> tensor:
    """Reads a factor whose pairs of e2m1 lie along M or N, and gives it with pairs along K."""
    view = require_shared(mem_desc, "what load_shared_fp4_repacked reads")
    if not isinstance(layout, DotOperandLayout) or not isinstance(layout.parent, AMDMFMALayout):
        raise TypeError(f"repacked pairs go to an operand of an AMDMFMALayout, not to {layout!r}")
    depth, across = layout.axes
    if view.dtype not in (int8, uint8) or view.rank != layout.rank or view.shape[depth] < 2:
        raise ValueError(f"{view} holds no pairs of e2m1 for {layout}")
    even, odd = _pairs_of(view.load(AUTO).to(uint8, bitcast=True), depth)
    repacked = _interleaved(even & 15 | odd << 4, even >> 4 | odd & 0xF0, across)
    return builder().pinned(repacked.to(view.dtype, bitcast=True), layout)
