"""Loads, stores and atomics."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from despina.language.blocks import block_pointer
from despina.language.core import method, operation, program, tensor


def _refuse_block_options(*options: Any) -> None:
    if any(option not in ((), "", None) for option in options):
        raise ValueError(
            "boundary_check and padding_option are for block pointers; give a mask instead"
        )


def _refuse_masks(*arguments: Any) -> None:
    if any(argument is not None for argument in arguments):
        raise ValueError("a block pointer takes boundary_check and padding_option, not a mask")


@operation
def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: str = "",
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: bool = False,
) -> tensor:
    """Reads through a pointer, a tile of pointers or a block pointer.

    Where `mask` is false nothing is read and the result is `other`, or zero. A block pointer is
    guarded instead on the axes in `boundary_check`, and padded with "zero" or "nan".
    """
    if type(pointer) is block_pointer:
        _refuse_masks(mask, other)
        pointer, mask, other = pointer.for_load(boundary_check, padding_option)
    else:
        _refuse_block_options(boundary_check, padding_option)
    return program().load(pointer, mask, other, cache_modifier, eviction_policy, volatile)


@method
def store(
    pointer: Any,
    value: Any,
    mask: Any = None,
    boundary_check: Any = (),
    cache_modifier: str = "",
    eviction_policy: str = "",
) -> None:
    """Writes `value` where `mask` is true, converted to the type that the pointer points to."""
    if type(pointer) is block_pointer:
        _refuse_masks(mask)
        pointer, mask = pointer.for_store(value, boundary_check)
    else:
        _refuse_block_options(boundary_check)
    program().store(pointer, value, mask, cache_modifier, eviction_policy)


setattr(block_pointer, "store", store)  # noqa: B010


def _atomic(name: str, effect: str) -> Callable[..., tensor]:
    def implementation(
        pointer: Any, val: Any, mask: Any = None, sem: str | None = None, scope: str | None = None
    ) -> tensor:
        return program().atomic(name, pointer, val, mask, sem, scope)

    implementation.__name__ = implementation.__qualname__ = f"atomic_{name}"
    implementation.__doc__ = f"""Atomically {effect}, and returns what was there before.

    `sem` is "acq_rel" (the default), "acquire", "release" or "relaxed"; `scope` is "gpu" (the
    default), "cta" or "sys".
    """
    return method(implementation)


atomic_add = _atomic("add", "adds `val` to memory")
atomic_min = _atomic("min", "lowers memory to `val`")
atomic_max = _atomic("max", "raises memory to `val`")
atomic_and = _atomic("and", "clears the bits that `val` lacks")
atomic_or = _atomic("or", "sets the bits of `val`")
atomic_xor = _atomic("xor", "flips the bits of `val`")
atomic_xchg = _atomic("xchg", "writes `val`")


@method
def atomic_cas(
    pointer: Any, cmp: Any, val: Any, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Atomically writes `val` where memory holds the bits of `cmp`; returns what was there."""
    return program().atomic_cas(pointer, cmp, val, None, sem, scope)


@operation
def debug_barrier() -> None:
    """Waits for all threads of this program, and makes their accesses visible to each other."""
    program().barrier()
