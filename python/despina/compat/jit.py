"""The corners of `triton.runtime.jit` that other libraries reach into."""

from __future__ import annotations

import json
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from despina import language
from despina._native import runtime as native
from despina.compat.utils import type_canonicalisation_dict
from despina.compiler import ASTSource, KernelOptions, compile
from despina.runtime.arguments import DIVISIBLE
from despina.runtime.specialisation import Specialisation

__all__ = ["mangle_type", "native_specialize_impl", "type_canonicalisation_dict"]


def native_specialize_impl(
    backend: Any, arg: Any, is_const: bool, specialize_value: bool, align: bool
) -> tuple[Any, Any]:
    """An argument's type, and beside it "D" if it is divisible by 16, or its value if constant."""
    owner = SimpleNamespace(__name__="a kernel")
    dispatcher = native.Dispatcher(owner, [("arg", False, specialize_value, align, False, "")])

    def spelt(value: Any, finding: Any) -> tuple[Any, Any]:
        if isinstance(finding, list):
            pairs = list(map(spelt, value, finding))
            make = getattr(value, "_make", tuple)
            return make(pair[0] for pair in pairs), make(pair[1] for pair in pairs)
        kind, facts = finding
        if kind == "constexpr":
            return kind, value
        if is_const and kind[0] == "*":
            kind = "*k" + kind[1:]
        has_facts = specialize_value and kind != "u1" and kind[0] in "*iu"
        return kind, ("D" if facts & DIVISIBLE else "") if has_facts else None

    return spelt(arg, dispatcher.describe(arg)[1][0])


def mangle_type(arg: Any, specialize: bool = False) -> Any:
    return native_specialize_impl(None, arg, False, specialize, True)[0]


def _encode(value: Any) -> Any:
    if isinstance(value, language.constexpr):
        return {"constexpr": value.value}
    if isinstance(value, language.dtype):
        return {"dtype": value.name}
    return {"unknown": repr(value)}


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decode, value))
    if not isinstance(value, dict):
        return value
    if "unknown" in value:
        raise ValueError(f"the constant {value['unknown']} cannot be preloaded")
    if "dtype" in value:
        return language.dtype(value["dtype"])
    return language.constexpr(_decode(value["constexpr"]))


def call_compile_hook(
    hook: Callable[..., Any],
    source: ASTSource,
    options: KernelOptions,
    wanted: Specialisation,
    device: int,
    is_warmup: bool,
) -> bool:
    """Returns whether the hook asks that the kernel not be compiled."""
    fn = source.fn
    record = {
        "name": f"{fn.module}.{fn.__qualname__}",
        "signature": source.signature,
        "constants": list(source.constants.items()),
        "attributes": list(source.attrs.items()),
        "options": vars(options),
    }
    details = {
        "key": repr(wanted.key),
        "signature": source.signature,
        "device": max(device, 0),
        "constants": source.constants,
        "configs": [source.attrs],
        "specialization_data": json.dumps(record, default=_encode),
        "is_warmup": is_warmup,
    }
    types = ", ".join(f"{name}: {kind}" for name, kind in source.signature.items())
    return bool(
        hook(
            key=details["key"],
            repr=f"{fn.__qualname__}[num_warps={options.num_warps}]({types})",
            fn=SimpleNamespace(module=fn.module, name=fn.__qualname__, jit_function=fn),
            compile=vars(options) | details,
            is_manual_warmup=is_warmup,
            already_compiled=False,
        )
    )


def preload(fn: Any, specialization_data: str) -> Any:
    record = json.loads(specialization_data)
    if record["name"] != f"{fn.module}.{fn.__qualname__}":
        raise RuntimeError(f"this specialisation is of {record['name']}, not of {fn.__qualname__}")
    signature = {name: _decode(kind) for name, kind in record["signature"].items()}
    constants, attributes = dict(_decode(record["constants"])), dict(_decode(record["attributes"]))
    return compile(ASTSource(fn, signature, constants, attributes), options=record["options"])
