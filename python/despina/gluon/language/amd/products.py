"""Products on matrix cores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from despina.gluon import inference
from despina.gluon.builder import builder
from despina.gluon.language.amd.layouts import MFMA_LANES, WMMA_SIZE, AMDMFMALayout, AMDWMMALayout
from despina.gluon.language.amd.slicing import end_to_end
from despina.gluon.language.amd.targets import require_family
from despina.gluon.layouts import (
    BlockedLayout,
    DistributedLayout,
    DistributedLinearLayout,
    DotOperandLayout,
)
from despina.gluon.products import dot_fma, require_operands, require_shapes
from despina.language.core import operation, tensor, to_tensor
from despina.language.dtypes import (
    float8e4nv,
    float8e5,
    float16,
    float32,
    float64,
    int8,
    int32,
    uint8,
)

# Of the IR's Instruction and Microformat.
_MATRIX_CORE, _WMMA3 = 3, 4
_FORMATS = {"e4m3": 1, "e5m2": 2, "e2m1": 3}
_FP8 = {"e4m3": float8e4nv, "e5m2": float8e5}

_GROUP = 32
"""So many numbers along K share a scale."""
_UNIT_SCALE = 127
_SCALED_WIDTH = 16
"""A lane gives a scaled product runs of so many bytes."""


class _Core(NamedTuple):
    """An instruction, and a layout of the sums that it can work in."""

    layout: AMDMFMALayout | AMDWMMALayout
    instruction: int
    size: int
    run_of_sums: int
    sharers: int
    """The groups of lanes that share out K."""


def _last_axes_swapped(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


def _transposed(tile: tensor) -> tensor:
    build = builder()
    result = build.permute(tile, _last_axes_swapped(len(tile.shape)))
    return build.pinned(result, build.layout_of(result))


def _multiply(
    core: _Core,
    factors: Sequence[tensor],
    width: int,
    acc: tensor,
    scales: Sequence[tensor] = (),
    formats: Sequence[int] = (0, 0),
) -> tensor:
    """The IR's lanes sum runs of a row, so for runs of a column it gets the transposed product."""
    build = builder()
    a, b = (
        build.pinned(factor, DotOperandLayout(index, core.layout, width), converts=True)
        for index, factor in enumerate(factors)
    )
    sums = build.pinned(acc, core.layout, converts=True)
    if not core.layout.transposed:
        a, b, sums = _transposed(b), _transposed(a), _transposed(sums)
        scales, formats = scales[::-1], formats[::-1]
    run = core.layout.instr_shape[2] // core.sharers
    figures = [core.instruction, 0, 0, core.size, core.run_of_sums, run, *formats, 0]
    result = build.add("multiply", [a, b, sums, True, *scales], figures, [sums])[0]
    build.labelled(result, build.layout_of(sums))
    result = result if core.layout.transposed else _transposed(result)
    return build.pinned(result, build.layout_of(acc), converts=True)


def _lengthened(tile: tensor, axis: int, length: int, filler: int = 0) -> tensor:
    while tile.shape[axis] < length:
        tile = end_to_end(tile, builder().full(tile.shape, filler, tile.dtype), axis)
    return tile


def _width_of(factor: tensor, depth: int, core: _Core) -> int:
    """The author's, unless lanes would then hold copies along K."""
    return min(int(vars(builder().layout_of(factor))["k_width"]), depth // core.sharers)


def _multiply_plainly(core: _Core, a: tensor, b: tensor, acc: tensor, shortest: int) -> tensor:
    """Zeros fill a K that is shorter than any instruction's."""
    rank = len(acc.shape)
    factors = [_lengthened(each, rank - 1 - index, shortest) for index, each in enumerate((a, b))]
    factors = [each.to(float16) if "b15" in str(each.dtype) else each for each in factors]
    own = int32 if a.dtype == int8 else float64 if a.dtype == float64 else float32
    width = _width_of(a, factors[0].shape[-1], core)
    return _multiply(core, factors, width, acc.to(own)).to(acc.dtype)


def _require_types(name: str, a: tensor, acc: tensor, most_bytes: int) -> None:
    is_float = a.dtype.is_floating() and acc.dtype.is_standard_floating()
    suits = (a.dtype == float64) == (acc.dtype == float64) and a.dtype.itemsize <= most_bytes
    if not (is_float and suits) and (a.dtype, acc.dtype) != (int8, int32):
        raise ValueError(f"{name} cannot add products of {a.dtype} to {acc.dtype}")


def _layout_of_sums(name: str, acc: Any, cd_regclass: str | None) -> AMDMFMALayout:
    if cd_regclass not in (None, "a", "v"):
        raise ValueError(f"cd_regclass is None, 'a' or 'v', not {cd_regclass!r}")
    layout = builder().common_layout(acc)
    if not isinstance(layout, AMDMFMALayout):
        raise ValueError(f"the sums of {name} need an AMDMFMALayout, not {layout}")
    return layout


def _mfma_core(layout: AMDMFMALayout, bits: int) -> _Core:
    """Instructions of 4 lines, and sums in the layout of another width, take a conversion."""
    size = 32 if layout.instr_shape[:2] == [32, 32] and bits == 32 else 16
    shape = [size, size, layout.instr_shape[2]]
    working = replace(layout, instr_shape=shape, element_bitwidth=bits)
    return _Core(working, _MATRIX_CORE, size, working.run_of_sums, MFMA_LANES // size)


@operation
def mfma(a: tensor, b: tensor, acc: tensor, cd_regclass: str | None = None) -> tensor:
    """`a @ b + acc` by each wave's matrix core. LLVM chooses the class of the sums' registers."""
    require_family("mfma", "CDNA")
    if cd_regclass is None and isinstance(builder().common_layout(acc), BlockedLayout):
        return dot_fma(a, b, acc)
    layout = _layout_of_sums("mfma", acc, cd_regclass)
    require_operands("mfma", a, b, layout)
    require_shapes("mfma", a, b, acc)
    _require_types("mfma", a, acc, 8)
    core = _mfma_core(layout, 64 if a.dtype == float64 else 32)
    shortest_run = {1: 8, 2: 4}.get(a.dtype.itemsize, 1)
    return _multiply_plainly(core, a, b, acc, shortest_run * core.sharers)


def multiply_by_wmma(version: int, a: tensor, b: tensor, acc: tensor) -> tensor:
    layout = builder().common_layout(acc)
    if not isinstance(layout, AMDWMMALayout) or layout.version != version:
        raise ValueError(
            f"the sums of this wmma need an AMDWMMALayout of version {version}, not {layout}"
        )
    require_operands("wmma", a, b, layout)
    require_shapes("wmma", a, b, acc)
    _require_types("wmma", a, acc, 2)
    figures = (_WMMA3, WMMA_SIZE, 1, 1) if version == 1 else (_MATRIX_CORE, WMMA_SIZE, 8, 2)
    return _multiply_plainly(_Core(layout.without_swizzle(), *figures), a, b, acc, WMMA_SIZE)


@operation
def get_mfma_scale_layout(
    dot_operand_layout: DotOperandLayout, shape: Sequence[int], scale_factor: int = _GROUP
) -> DistributedLayout:
    """Where `mfma_scaled` takes a factor's scales, of the shape [M or N, K / 32]."""
    parent = getattr(dot_operand_layout, "parent", None)
    if not isinstance(dot_operand_layout, DotOperandLayout) or type(parent) is not AMDMFMALayout:
        raise TypeError(f"scales go with an operand of an AMDMFMALayout, not {dot_operand_layout}")
    if scale_factor != _GROUP:
        raise ValueError(f"on CDNA 4 each {_GROUP} numbers share a scale, not {scale_factor}")
    # Each scale lies as one element of the factor would.
    layout = replace(dot_operand_layout, k_width=1)
    if layout.operand_index == 0:
        return DistributedLinearLayout.of(layout.spread(shape), shape)
    order = _last_axes_swapped(len(shape))
    return inference.permuted(layout, tuple(shape[axis] for axis in order), order)


def _scales_of(scale: Any, shape: tuple[int, ...]) -> tensor:
    build = builder()
    if scale is None or type(scale) is int:
        return build.full(shape, _UNIT_SCALE if scale is None else scale, uint8)
    scale = to_tensor(scale)
    if scale.dtype not in (int8, uint8) or (scale.numel > 1 and scale.shape != shape):
        raise ValueError(f"mfma_scaled needs e8m0 scales in uint8{list(shape)}, not {scale!r}")
    scale = scale if scale.numel > 1 else build.native.reshape(scale, ())
    return build.broadcast_to(scale.to(uint8, bitcast=True), shape)


def _require_scaled_shapes(factors: Sequence[Any], formats: Sequence[str], acc: tensor) -> int:
    """Returns K, in numbers."""
    decoded = []
    for index, (factor, format) in enumerate(zip(factors, formats, strict=True)):
        if format not in _FORMATS:
            raise ValueError(f"a format is one of {', '.join(_FORMATS)}, not {format!r}")
        if factor.dtype not in (int8, uint8, _FP8.get(format)):
            raise TypeError(f"{format} is held in its own dtype or as bytes, not in {factor.dtype}")
        shape = list(factor.shape)
        shape[-1 - index] *= 2 if format == "e2m1" else 1
        decoded.append(builder().full(shape, 0, float16))
    require_shapes("mfma_scaled", decoded[0], decoded[1], acc)
    depth = decoded[0].shape[-1]
    if depth < _GROUP or acc.dtype != float32:
        raise ValueError(f"mfma_scaled adds to fp32, with K of {_GROUP} or more")
    return depth


@operation
def mfma_scaled(
    a: tensor,
    a_scale: Any,
    a_format: str,
    b: tensor,
    b_scale: Any,
    b_format: str,
    acc: tensor,
    cd_regclass: str | None = None,
) -> tensor:
    """As `mfma`, of factors in "e4m3", "e5m2" or "e2m1", which comes in pairs along K. Each 32 of K
    have an e8m0 scale: a tile of [M or N, K / 32], one for all, or None."""
    require_family("mfma_scaled", "CDNA 4")
    layout = _layout_of_sums("mfma_scaled", acc, cd_regclass)
    require_operands("mfma_scaled", a, b, layout)
    depth = _require_scaled_shapes((a, b), (a_format, b_format), acc)
    core, rank = _mfma_core(layout, 32), len(acc.shape)
    full_depth = max(depth, _GROUP * core.sharers)
    factors, scales = [], []
    for index, (factor, given) in enumerate(((a, a_scale), (b, b_scale))):
        axis = rank - 1 - index
        length = factor.shape[axis] * full_depth // depth
        factors.append(_lengthened(factor.to(uint8, bitcast=True), axis, length))
        scale = _scales_of(given, (*acc.shape[:-2], acc.shape[index - 2], depth // _GROUP))
        scale = _lengthened(scale, rank - 1, full_depth // _GROUP, _UNIT_SCALE)
        wanted = get_mfma_scale_layout(DotOperandLayout(index, core.layout, 1), scale.shape)
        scales.append(builder().pinned(scale, wanted, converts=True))
    formats = _FORMATS[a_format], _FORMATS[b_format]
    # Where all of K has one scale, any order of it does, if both factors have the same.
    is_uniform = not any(type(each) is tensor and each.numel > 1 for each in (a_scale, b_scale))
    width = _SCALED_WIDTH
    if is_uniform and factors[0].shape[-1] == factors[1].shape[-2]:
        width = _width_of(a, factors[0].shape[-1], core)
    return _multiply(core, factors, width, acc, scales, formats)
