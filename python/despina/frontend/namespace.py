"""The names that a kernel can see outside itself."""

from __future__ import annotations

import os
from types import ModuleType
from typing import Any

from despina.frontend.bindings import Bindings
from despina.frontend.source import FunctionSource
from despina.language import control, elementwise, values
from despina.language.core import is_builtin, operation, program, tensor
from despina.language.dtypes import dtype

GlobalsRead = dict[tuple[str, int], tuple[Any, dict[str, Any]]]


@operation
def _absolute(x: Any) -> Any:
    return program().unary("abs", x) if type(x) is tensor else abs(x)


_BUILTINS: dict[str, Any] = {
    function.__name__: function
    for function in (len, list, tuple, bool, int, float, isinstance, getattr, hasattr)
} | {
    "abs": _absolute,
    "min": elementwise.builtin_min,
    "max": elementwise.builtin_max,
    "print": control.device_print,
    "range": control.range,
    "NotImplemented": NotImplemented,
}

_MISSING = object()


def _is_visible(value: Any) -> bool:
    """Plain data is not: it could change after compilation, unseen."""
    if value is None or isinstance(value, (ModuleType, FunctionSource, values.constexpr, dtype)):
        return True
    if is_builtin(value) or hasattr(value, "__triton_aggregate__"):
        return True
    if isinstance(value, type) and issubclass(value, tuple):
        return True
    return str(getattr(value, "__module__", "")).partition(".")[0] in ("despina", "triton")


def read_global(
    source: FunctionSource, name: str, globals_read: GlobalsRead, bindings: Bindings
) -> Any:
    """Notes a constant in `globals_read`, and a module or a function in `bindings`."""
    namespace = source.namespace_of(name)
    value = namespace.get(name, _MISSING)
    if value is _MISSING:
        if name not in _BUILTINS:
            raise NameError(f"{name} is not defined", name=name)
        return _BUILTINS[name]
    allows_all = os.environ.get("TRITON_ALLOW_NON_CONSTEXPR_GLOBALS", "0").lower()
    if not (_is_visible(value) or name in _BUILTINS or allows_all in ("1", "true", "on")):
        decorator = "decorate it with @triton.jit or @triton.constexpr_function"
        constant = f"define it as {name} = tl.constexpr(...), or pass it as an argument"
        raise NameError(
            f"Cannot access global variable {name} from a kernel; "
            + (decorator if callable(value) else constant)
        )
    is_code = callable(value) and not isinstance(value, values.constexpr)
    if is_code or isinstance(value, ModuleType):
        bindings.note_global(namespace, name)
    else:
        owner = namespace if namespace is source.__globals__ else source
        globals_read[name, id(owner)] = (value, namespace)
    return values.plain(value)
