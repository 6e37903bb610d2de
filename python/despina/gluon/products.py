"""Matrix products, each by the instruction that its author names."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from despina.gluon.builder import builder
from despina.gluon.layouts import BlockedLayout, DotOperandLayout, NVMMADistributedLayout
from despina.gluon.linear import log2, part_shape
from despina.gluon.shared import shared_memory_descriptor
from despina.language.core import operation, tensor, to_tensor
from despina.language.dtypes import float16, float32, float64, int1, int8, int32
from despina.language.values import base_type

# The IR's Instruction.
_FMA, _MMA_SYNC, _WGMMA = range(3)

_DEPTH_BYTES = 32
"""A tensor core takes so much of K at a time."""

_NO_MATRIX = (0, 0, 0)


def require_shapes(name: str, a: Any, b: Any, acc: Any) -> None:
    if type(acc) is not tensor:
        raise TypeError(f"{name} adds to a tile, not to {acc!r}")
    rank = len(acc.shape)
    are_matrices = rank in (2, 3) and len(a.shape) == len(b.shape) == rank
    if not are_matrices or (a.shape, b.shape) != (
        (*acc.shape[:-1], a.shape[-1]),
        (*acc.shape[:-2], a.shape[-1], acc.shape[-1]),
    ):
        shapes = ", ".join(str(list(each.shape)) for each in (a, b, acc))
        raise ValueError(f"{name} takes [M, K], [K, N] and [M, N], not {shapes}")
    if a.dtype != b.dtype and not (a.dtype.is_fp8() and b.dtype.is_fp8()):
        raise ValueError(f"{name} takes factors of one dtype, not {a.dtype} and {b.dtype}")


def _sum_type(name: str, a: Any, b: Any, acc: tensor) -> Any:
    """The type in which tensor cores sum these factors."""
    factor = a.dtype
    is_known = factor.is_floating() and "b15" not in f"{factor}{b.dtype}"
    own = int32 if factor == int8 else float64 if factor == float64 else float32
    if (not is_known and factor != int8) or acc.dtype not in (own, float16 if is_known else own):
        raise ValueError(f"{name} cannot add products of {factor} to {acc.dtype}")
    least = 8 if factor == float64 else _DEPTH_BYTES // factor.itemsize
    if a.shape[-1] < least:
        raise ValueError(f"{name} needs K of at least {least} for {factor}, not {a.shape[-1]}")
    return own


def _layout_of_sums(name: str, acc: tensor, version: int) -> NVMMADistributedLayout:
    layout = builder().layout_of(acc)
    if not isinstance(layout, NVMMADistributedLayout) or layout.version[0] != version:
        raise ValueError(
            f"the sums of {name} need an NVMMADistributedLayout of version [{version}, 0], "
            f"not {layout}"
        )
    return layout


def require_operands(name: str, a: Any, b: Any, parent: Any) -> None:
    for index, factor in enumerate((a, b)):
        layout = builder().common_layout(factor) if type(factor) is tensor else factor
        if not isinstance(layout, DotOperandLayout) or layout.operand_index != index:
            raise ValueError(f"factor {index} of {name} needs DotOperandLayout({index}, ...)")
        if layout.parent != parent:
            raise ValueError(f"the parent of {layout} must be the layout of the sums, {parent}")


def _multiply(operands: Sequence[Any], instruction: int, *attributes: int) -> tensor:
    build = builder()
    figures = [instruction, *attributes, *[0] * (8 - len(attributes))]
    result = build.add("multiply", operands, figures, [operands[2]])[0]
    return build.labelled(result, build.layout_of(operands[2]))


@operation
def dot_fma(a: tensor, b: tensor, acc: tensor) -> tensor:
    """`a @ b + acc` by each thread's multiply-adds. The sums have a BlockedLayout."""
    build = builder()
    layout = build.common_layout(acc)
    if not isinstance(layout, BlockedLayout):
        raise ValueError(f"the sums of dot_fma need a BlockedLayout, not {layout}")
    require_operands("dot_fma", a, b, layout)
    require_shapes("dot_fma", a, b, acc)
    factors = [build.held(each.to(acc.dtype), build.layout_of(each)) for each in (a, b)]
    return _multiply([*factors, build.pinned(acc, layout), True], _FMA)


def _in_usual_order(factor: tensor, index: int, width: int, usual: int) -> tensor:
    """Renumbers K so that runs of `width` become the usual runs, and no element moves. The product
    stays the same, if both factors are renumbered."""
    build = builder()
    axis = len(factor.shape) - 1 - index
    bits = list(range(log2(factor.shape[axis])))
    by_lanes = bits[log2(width) : log2(width) + 2]
    if width == usual or len(by_lanes) < 2:
        return factor
    others = [bit for bit in bits if bit not in by_lanes]
    sources = [*others[: log2(usual)], *by_lanes, *others[log2(usual) :]]
    before, after = math.prod(factor.shape[:axis]), math.prod(factor.shape[axis + 1 :])
    apart = build.reshape(factor, [before, *[2] * len(bits), after])
    order = [0, *(len(bits) - bit for bit in reversed(sources)), len(bits) + 1]
    return build.reshape(build.permute(apart, order), factor.shape)


def _usual_width(factor: Any) -> int:
    return 2 if factor.dtype == float64 else max(4 // int(factor.dtype.itemsize), 1)


@operation
def mma_v2(a: tensor, b: tensor, acc: tensor, input_precision: str | None = None) -> tensor:
    """`a @ b + acc` by each warp's tensor core. fp32 factors are cut to tf32."""
    build = builder()
    build.require_capability("mma_v2", 80)
    layout = _layout_of_sums("mma_v2", acc, 2)
    require_operands("mma_v2", a, b, layout)
    require_shapes("mma_v2", a, b, acc)
    _require_tf32("mma_v2", a, input_precision)
    sums = build.pinned(acc.to(_sum_type("mma_v2", a, b, acc)), layout)
    width: int = vars(build.layout_of(a))["k_width"]
    factors = []
    for index, factor in enumerate((a, b)):
        if factor.dtype.is_fp8() and build.options.capability < 89:
            factor = factor.to(float16)
        usual = _usual_width(factor)
        ordered = _in_usual_order(factor, index, width, usual)
        factors.append(build.pinned(ordered, DotOperandLayout(index, layout, usual)))
    return _multiply([*factors, sums, True], _MMA_SYNC).to(acc.dtype)


def _require_tf32(name: str, factor: Any, precision: str | None) -> None:
    precision = precision or builder().options.default_dot_input_precision
    if factor.dtype == float32 and precision != "tf32":
        raise ValueError(f"{name} takes fp32 only as 'tf32', not as {precision!r}; use gl.dot_fma")


def _matrix(view: Any, depth_axis: int, fewest_lines: int) -> Any:
    if not isinstance(view, shared_memory_descriptor):
        raise TypeError(f"warpgroup_mma reads its right factor from shared memory, not {view!r}")
    matrix = view.placement.as_tile().for_tensor_cores(depth_axis)
    if matrix is None or matrix.lines < fewest_lines:
        raise ValueError(
            f"tensor cores cannot read {view} in {view.layout}; use an NVMMASharedLayout, "
            "with K contiguous unless the elements have 16 bits"
        )
    return matrix


def _coarse_limit(a: Any, limit: int | None) -> int:
    """How many products of 8-bit floats may be summed roughly, or zero for all."""
    if limit is not None and a.dtype.is_fp8() and limit > a.shape[-1]:
        raise ValueError(f"max_num_imprecise_acc ({limit}) must be <= K ({a.shape[-1]})")
    limit = builder().options.max_num_imprecise_acc_default if limit is None else limit
    is_limited = a.dtype.is_fp8() and limit is not None and limit <= a.shape[-1]
    return max(limit or 0, _DEPTH_BYTES) if is_limited else 0


@operation
def warpgroup_mma(
    a: Any,
    b: Any,
    acc: tensor,
    *,
    use_acc: Any = True,
    precision: str | None = None,
    max_num_imprecise_acc: int | None = None,
    is_async: bool = False,
) -> tensor:
    """`a @ b + acc`, or without `use_acc` just `a @ b`, by groups of four warps. `b` lies in shared
    memory, and `a` there or in registers. With `is_async` the result must pass through
    `warpgroup_mma_wait`, and until then may only be added to."""
    build, name = builder(), "warpgroup_mma"
    build.require_capability(name, 90, 90)
    require_shapes(name, a, b, acc)
    layout = _layout_of_sums(name, acc, 3)
    rows, columns = part_shape(acc.shape, layout.cga_layout)[-2:]
    if layout.rank != 2 or layout.warps_per_cta[0] % 4 or rows < 64 or columns < 8:
        raise ValueError(f"{name} needs 4 warps along M, M of 64 and N of 8 at the least")
    if a.dtype == float64:
        raise ValueError(f"{name} takes no fp64; use mma_v2")
    _require_tf32(name, a, precision)
    own_type = _sum_type(name, a, b, acc)
    limit = _coarse_limit(a, max_num_imprecise_acc)
    sums = acc if own_type == acc.dtype else acc.to(own_type)
    if limit:
        sums, use_acc = build.where(use_acc, sums, 0.0), True
    right = _matrix(b, 0, 8)
    if type(a) is tensor:
        left, figures = build.pinned(a, DotOperandLayout(0, layout, _usual_width(a))), _NO_MATRIX
    else:
        left, figures = a.in_ir()[0], _matrix(a, 1, 64)[1:]
    operands = [left, b.in_ir()[0], build.pinned(sums, layout), to_tensor(use_acc).to(int1)]
    result = _multiply(operands, _WGMMA, limit, right.lines, *figures, *right[1:])
    if is_async and own_type == acc.dtype and not limit:
        build.running_sums.add(result.handle)
        return result
    return warpgroup_mma_wait(0, (result,)).to(acc.dtype)


@operation
def warpgroup_mma_wait(num_outstanding: int = 0, deps: Sequence[Any] | None = None) -> Any:
    """Waits until at most so many of the latest products are unfinished, and returns `deps`: their
    sums, and whatever they read."""
    if deps is None or num_outstanding < 0:
        raise ValueError("warpgroup_mma_wait needs a count that is not negative, and `deps`")
    build = builder()
    build.require_capability("warpgroup_mma_wait", 90, 90)

    def may_be_running(value: Any) -> bool:
        is_tile = type(value) is tensor and value.dtype in (float32, int32)
        return is_tile and isinstance(build.layout_of(value), NVMMADistributedLayout)

    sums = {each.handle: each for each in deps if may_be_running(each)}
    waited = build.wait_for_products(list(sums.values()), num_outstanding)
    ready = {
        handle: build.labelled(tile, build.layout_of(sums[handle]))
        for handle, tile in zip(sums, waited, strict=True)
    }
    for each in deps:
        if isinstance(each, shared_memory_descriptor):
            each._keep_alive()
    results = tuple(ready[each.handle] if may_be_running(each) else each for each in deps)
    return results[0] if len(results) == 1 else results


@operation
def warpgroup_mma_init(value: tensor) -> tensor:
    """The first sums of a loop of asynchronous products. Any tile does as well."""
    return value


class _RunningSums(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return type(value) is tensor and value.handle in builder().running_sums


class warpgroup_mma_accumulator(metaclass=_RunningSums):
    """The result of an asynchronous product. It is a tensor, so that a loop can carry either."""


class warpgroup_mma_accumulator_type(base_type):
    def __init__(self, tensor_type: Any) -> None:
        self.tensor_type = tensor_type
