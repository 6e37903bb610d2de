"""For launchers built on `triton.backends.driver`: descriptors in signatures and arguments."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

_DESCRIPTOR = re.compile(r"tensordesc\w*<(\w+)\[(.*?)\](?:,input_rank=(\d+))?")


def make_tensordesc_arg(arg: Any, metadata: Any, unused: Any = None) -> list[Any]:
    """A descriptor as the plain values that Triton's launchers take when there is no tensor map."""
    if metadata is not None:
        raise NotImplementedError("only Despina's own launcher builds its kernels' tensor maps")
    layout = [*arg.shape, *arg.strides]
    is_rounded = getattr(arg, "round_f32_to_tf32", False)
    return [arg.base, *layout, arg.padding == "nan", is_rounded, *layout]


def expand_signature(
    signature: Iterable[Any], tensordesc_meta: Any, descriptor_type: str
) -> list[Any]:
    """Replaces each descriptor's type with those of the values that it is passed as."""

    def expanded(kind: Any) -> list[Any]:
        if isinstance(kind, tuple):
            return [tuple(expand_signature(kind, tensordesc_meta, descriptor_type))]
        if not (parts := _DESCRIPTOR.match(kind)):
            return [kind]
        element, block, stated_rank = parts.groups()
        rank = int(stated_rank or len(block.split(",")))
        unmapped = [f"*{element}", *["i64"] * 2 * rank, "i1", "i1"]
        head = [descriptor_type] if tensordesc_meta else unmapped
        return head + ["i32"] * rank + ["i64"] * rank

    return [part for kind in signature for part in expanded(kind)]


def wrap_handle_tensordesc_impl(
    launcher: Callable[..., Any],
    signature: Mapping[Any, Any],
    tensordesc_meta: Sequence[Any] | None,
    make_tensordesc_arg: Callable[..., Iterable[Any]],
) -> Callable[..., Any]:
    """Makes a launcher take whole descriptors. Its last parameter holds the kernel's arguments."""
    kinds = list(signature.values())
    if expand_signature(kinds, None, "") == kinds:
        return launcher

    def launch(*args: Any) -> Any:
        metadata = iter(tensordesc_meta or itertools.repeat(None))

        def expanded(kinds: Iterable[Any], values: Iterable[Any]) -> Iterator[Any]:
            for kind, value in zip(kinds, values, strict=True):
                if isinstance(kind, tuple):
                    yield tuple(expanded(kind, value))
                elif _DESCRIPTOR.match(kind):
                    yield from make_tensordesc_arg(value, next(metadata), args[:-1])
                else:
                    yield value

        return launcher(*args[:-1], list(expanded(kinds, args[-1])))

    return launch
