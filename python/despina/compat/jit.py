"""The corners of `triton.runtime.jit` that other libraries reach into."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from despina._native import runtime as native
from despina.compat import driver, knobs
from despina.compat.binding import compute_cache_key
from despina.compat.hooks import JitFunctionInfo, get_full_name, serialize_specialization_data
from despina.compat.utils import find_paths_if, get_iterable_path, type_canonicalisation_dict
from despina.frontend.signatures import DIVISIBLE
from despina.runtime.parameters import annotation_name as _normalize_ty
from despina.runtime.specialisation import pair_of

__all__ = [
    "JitFunctionInfo",
    "_normalize_ty",
    "compute_cache_key",
    "driver",
    "find_paths_if",
    "get_full_name",
    "get_iterable_path",
    "knobs",
    "mangle_type",
    "native_specialize_impl",
    "serialize_specialization_data",
    "type_canonicalisation_dict",
]


def native_specialize_impl(
    backend: Any, arg: Any, is_const: bool, specialize_value: bool, align: bool
) -> tuple[Any, Any]:
    """An argument's type, and beside it "D" if it is divisible by 16, or its value if constant."""
    if hasattr(type(arg), "signature_type"):  # One of Gluon's descriptors.
        return arg.signature_type, None
    owner = SimpleNamespace(__name__="a kernel")
    rule = "arg", False, specialize_value, align, False, ""
    dispatcher = native.Dispatcher(owner, [rule], -1)

    def spell(kind: str, facts: int) -> tuple[Any, Any]:
        if kind.startswith("tensordesc<"):
            return kind.partition("]")[0].replace(",", ", ") + "]>", None
        if is_const and kind[0] == "*":
            kind = "*k" + kind[1:]
        has_facts = specialize_value and kind != "u1" and kind[0] in "*iu"
        return kind, ("D" if facts & DIVISIBLE else "") if has_facts else None

    return pair_of(arg, dispatcher.describe(arg)[1][0], spell)


def mangle_type(arg: Any, specialize: bool = False) -> Any:
    return native_specialize_impl(None, arg, False, specialize, True)[0]
