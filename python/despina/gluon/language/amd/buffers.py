"""Accesses at 32-bit offsets from one pointer. An element whose offset in bytes is negative, or
2 GiB or more, reads as zero and is not written."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from despina.gluon import operations
from despina.gluon.builder import builder
from despina.gluon.language.amd.targets import require_family
from despina.language.core import operation, tensor, to_tensor
from despina.language.dtypes import int1, int32, uint32


def addressed(name: str, ptr: Any, offsets: Any, mask: Any) -> tuple[tensor, tensor]:
    """The pointers, and which of them are both wanted and in range."""
    require_family(name)
    if type(ptr) is not tensor or ptr.shape or not ptr.dtype.is_ptr():
        raise TypeError(f"{name} takes a scalar pointer, not {ptr!r}")
    if type(offsets) is not tensor or not offsets.shape or offsets.dtype not in (int32, uint32):
        raise TypeError(f"the offsets of {name} are a tile of int32 or uint32, not {offsets!r}")
    build = builder()
    offsets, wanted = build.broadcast_together((offsets, True if mask is None else mask))
    if wanted.dtype != int1:
        raise ValueError(f"a mask must be boolean, not {wanted.dtype}; write mask != 0")
    layout, step = build.common_layout(offsets, wanted), max(ptr.dtype.element_ty.itemsize, 1)
    base = build.broadcast_to(ptr, offsets.shape)
    pointers = build.add("buffer.ptr", [base, offsets], [step], [base])[0]
    in_range = build.add("in_buffer", [offsets], [step], [wanted])[0]
    return build.labelled(pointers, layout), build.labelled(wanted & in_range, layout)


def filler(name: str, ptr: tensor, mask: Any, other: Any) -> tensor | None:
    """What stands for the elements that are not read, unless that is zero."""
    if other is not None and mask is None:
        raise ValueError(f"{name} takes `other` only with a mask")
    if other is None or repr(other) in ("0", "0.0", "False"):
        return None
    value = to_tensor(other).to(ptr.dtype.element_ty)
    return builder().where(mask, builder().full((), 0, value.dtype), value)


@operation
def buffer_load(
    ptr: tensor, offsets: tensor, mask: Any = None, other: Any = None, cache: str | None = None
) -> tensor:
    """Reads `ptr + offsets`. Where `mask` is false the result is `other`, or zero."""
    pointers, is_read = addressed("buffer_load", ptr, offsets, mask)
    otherwise = filler("buffer_load", ptr, mask, other)
    return operations.load(pointers, is_read, otherwise, cache_modifier=cache)


@operation
def buffer_store(
    stored_value: Any, ptr: tensor, offsets: tensor, mask: Any = None, cache: str | None = None
) -> None:
    """Writes to `ptr + offsets` where `mask` is true."""
    pointers, is_written = addressed("buffer_store", ptr, offsets, mask)
    operations.store(pointers, stored_value, is_written, cache_modifier=cache)


def _atomic(kind: str) -> Callable[..., tensor]:
    name = f"buffer_atomic_{kind}"

    def implementation(
        ptr: tensor,
        offsets: tensor,
        value: Any,
        mask: Any = None,
        sem: str | None = None,
        scope: str | None = None,
    ) -> tensor:
        mask = None if mask is None else to_tensor(mask).to(int1)
        pointers, takes_part = addressed(name, ptr, offsets, mask)
        return builder().atomic(kind, pointers, value, takes_part, sem, scope)

    implementation.__name__ = implementation.__qualname__ = name
    implementation.__doc__ = f"As `atomic_{kind}` on `ptr + offsets`."
    return operation(implementation)


buffer_atomic_add = _atomic("add")
buffer_atomic_min = _atomic("min")
buffer_atomic_max = _atomic("max")
buffer_atomic_and = _atomic("and")
buffer_atomic_or = _atomic("or")
buffer_atomic_xor = _atomic("xor")
buffer_atomic_xchg = _atomic("xchg")
