"""The places where the imitation of Triton's internals joins in.

`despina.compat` fills each when Despina is imported, so that nothing below it need import it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Extensions:
    # For the language.
    active_target: Callable[[], Any]

    # For the compiler.
    disassemble: Callable[[bytes], str]
    offer_to_inductor: Callable[[Any], None]
    overriding_file: Callable[[Any], str | None]
    report_compilation: Callable[[Any, float], None]
    summarise_accesses: Callable[[Any, Any], Any]

    # For jit functions, whose compiled kernels libraries reach through Triton's tables.
    call_compile_hook: Callable[..., bool]
    compile: Callable[..., Any]
    create_binder: Callable[[Any], Any]
    device_caches: Callable[[Any], Any]
    kernels_of: Callable[[Any, int], dict[Any, Any]]
    pack_args: Callable[..., Any]
    prepare_inductor: Callable[[], None]
    preload: Callable[[Any, str], Any]

    # For the autotuner.
    shared_timings: Callable[[str, str], Any]

    find_name: Callable[[str, str], Any] | None = None
    """Given a module's name and another, what only Triton's module has by that name, or None."""

    def attribute_of(self, module: str, name: str) -> Any:
        """For a module's `__getattr__`."""
        found = self.find_name(module, name) if self.find_name else None
        if found is None:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return found


extensions = Extensions()
