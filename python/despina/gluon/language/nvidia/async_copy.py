"""Copies from global to shared memory that each thread starts, and waits for in groups."""

from __future__ import annotations

from typing import Any

from despina.gluon.builder import builder
from despina.gluon.language.nvidia import mbarrier as mbarriers
from despina.gluon.shared import require_shared
from despina.language.core import operation, tensor
from despina.language.dtypes import int1


@operation
def async_load(
    smem: Any,
    pointer: tensor,
    mask: Any = None,
    cache_modifier: str | None = None,
    eviction_policy: str | None = None,
    volatile: bool = False,
    cache_policy: Any = None,
) -> None:
    """Starts to copy what the pointers point to, or zero where `mask` is false. The advice to the
    caches is accepted and changes nothing."""
    build = builder()
    build.require_capability("async_load", 80)
    destination = require_shared(smem, "the destination of async_load")
    operands = pointer, True if mask is None else mask
    layout = build.common_layout(operands)
    pointer, mask = build.broadcast_together(operands)
    pointee = getattr(pointer.dtype, "element_ty", None)
    if pointee is None or pointer.shape != smem.shape or pointee.itemsize != smem.dtype.itemsize:
        raise ValueError(f"async_load cannot fill {smem} through {pointer!r}")
    if mask.dtype != int1:
        raise ValueError(f"a mask must be boolean, not {mask.dtype}; write mask != 0")
    view, window, offset = destination.in_ir()
    build.add("copy.async", [build.held(pointer, layout), mask, window, offset], [0, 1, 0], [view])


async_copy_global_to_shared = async_load


@operation
def commit_group() -> None:
    """Closes a group of the copies that were started since the last."""
    builder().require_capability("commit_group", 80)
    builder().add("cp.commit")


@operation
def wait_group(num_outstanding: int = 0) -> None:
    """Waits until at most so many of the latest groups are unfinished."""
    builder().require_capability("wait_group", 80)
    builder().add("copy.wait", [], [mbarriers.checked_count(num_outstanding, "wait_group", 0)])


@operation
def mbarrier_arrive(mbarrier: Any, increment_count: bool = True) -> None:
    """Each thread arrives once its copies have landed. With `increment_count`, these arrivals are
    on top of those that the phase counts."""
    if mbarriers.group_of(mbarrier):
        raise ValueError("mbarrier_arrive takes an mbarrier of this block's own")
    mbarriers.signal("track", mbarrier, int(increment_count))
