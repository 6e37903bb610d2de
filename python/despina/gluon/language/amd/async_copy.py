"""Copies that waves make straight from global to shared memory, and wait for in groups."""

from __future__ import annotations

from typing import Any

from despina.gluon.builder import builder
from despina.gluon.language.amd import buffers
from despina.gluon.language.amd.targets import require_family
from despina.gluon.layouts import DistributedLayout, DistributedLinearLayout
from despina.gluon.linear import Spread, log2
from despina.gluon.placement import VECTOR_BYTES
from despina.gluon.shared import require_shared, shared_memory_descriptor
from despina.language.core import operation, tensor
from despina.language.dtypes import int1

__all__ = [
    "buffer_load_to_shared",
    "commit_group",
    "global_load_to_shared",
    "load_shared_relaxed",
    "wait_group",
]

# Of the IR's Masking.
_WHOLE, _SKIP = 0, 3


def _in_order_of_bytes(view: shared_memory_descriptor) -> DistributedLayout:
    """A layout in which a wave's lanes fill consecutive bytes."""
    build, at = builder(), view.placement.as_tile()
    order = [1 << bit for bit in sorted(range(len(at.offsets)), key=at.offsets.__getitem__)]
    in_vector, lanes = log2(VECTOR_BYTES // at.element_bytes), log2(build.lanes)
    end = in_vector + lanes + log2(build.warps)
    threads = (order + [0] * end)[in_vector:end]
    registers = order[:in_vector] + order[end:]
    spread = Spread(tuple(registers), tuple(threads[:lanes]), tuple(threads[lanes:]))
    return DistributedLinearLayout.of(spread, view.shape)


def _copy(name: str, dest: Any, pointer: Any, mask: Any, other: Any, skips: bool) -> None:
    """What is masked off becomes `other`; or else stays as it was if it skips, or becomes zero."""
    require_family(name, "CDNA 4")
    build = builder()
    require_shared(dest, f"the destination of {name}")
    layout = build.common_layout(pointer, mask, other)
    pointer, mask = build.broadcast_together((pointer, mask))
    pointee = getattr(pointer.dtype, "element_ty", None)
    if pointee is None or pointer.shape != dest.shape or pointee.itemsize != dest.dtype.itemsize:
        raise ValueError(f"{name} cannot fill {dest} through {pointer!r}")
    if mask.dtype != int1:
        raise ValueError(f"a mask must be boolean, not {mask.dtype}; write mask != 0")
    layout = layout if layout.is_named else _in_order_of_bytes(dest)
    view, window, offset = dest.in_ir()
    masking = _SKIP if skips or other is not None else _WHOLE
    operands = [build.held(pointer, layout), mask, window, offset]
    build.add("copy.async", operands, [0, 1, masking], [view])
    if other is not None:
        values = build.broadcast_to(other.to(dest.dtype, bitcast=True), dest.shape)
        line = build.reshape(
            build.arange(0, dest.shape[0]), [dest.shape[0]] + [1] * (dest.rank - 1)
        )
        rows = build.held(build.broadcast_to(line, dest.shape), layout)
        dest._scatter("store", values, rows, 0, ~mask)


@operation
def global_load_to_shared(
    dest: Any, ptr: tensor, mask: Any = None, other: Any = None, cache_modifier: str = ""
) -> None:
    """Starts to copy what the pointers point to. Where `mask` is false it writes `other`, or else
    nothing. The advice to the caches is accepted and changes nothing."""
    name = "global_load_to_shared"
    if mask is None:
        return _copy(name, dest, ptr, True, None, False)
    _copy(name, dest, ptr, mask, buffers.filler(name, ptr, mask, other), other is None)


@operation
def buffer_load_to_shared(
    dest: Any,
    ptr: tensor,
    offsets: tensor,
    mask: Any = None,
    other: Any = None,
    cache_modifier: str = "",
) -> None:
    """Starts to copy what `buffer_load` would give."""
    name = "buffer_load_to_shared"
    pointers, is_read = buffers.addressed(name, ptr, offsets, mask)
    _copy(name, dest, pointers, is_read, buffers.filler(name, ptr, mask, other), False)


@operation
def commit_group() -> None:
    """Closes a group of the copies that were started since the last."""
    require_family("commit_group", "CDNA 4")
    builder().add("cp.commit")


@operation
def wait_group(num_outstanding: int = 0) -> None:
    """Waits until at most so many of the latest groups are unfinished. With zero it also waits for
    the copies that are in no group."""
    require_family("wait_group", "CDNA 4")
    if type(num_outstanding) is not int or num_outstanding < 0:
        raise ValueError(
            f"wait_group takes a constexpr count that is not negative, not {num_outstanding!r}"
        )
    builder().add("copy.wait", [], [num_outstanding])


@operation
def load_shared_relaxed(smem: Any, layout: Any) -> tensor:
    """As `smem.load`. No load waits for copies unasked, and each keeps the barriers it needs."""
    return require_shared(smem, "what load_shared_relaxed reads").load(layout)
