"""What the environment and the program have set. Launches notice a change at once."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from despina._native import runtime as native

ASSEMBLER_VARIABLES = (
    "DISABLE_PTXAS_OPT",
    "PTXAS_OPTIONS",
    "TRITON_PTXAS_PATH",
    "TRITON_PTXAS_BLACKWELL_PATH",
)
"""Those that shape a kernel's machine code."""

_announced: dict[str, Any] = {}


class InvalidValue(ValueError, AssertionError):
    """Where Triton asserts, programs have come to catch AssertionError."""


def flag(variable: str, default: bool = False) -> bool:
    value = os.environ.get(variable)
    return value.lower() in ("1", "on", "true", "y", "yes") if value else default


def announce(topic: str, state: Any) -> None:
    """Launches that were prepared in another state of `topic` are not reused in this one."""
    _announced[topic] = state
    native.announce_settings(repr(sorted(_announced.items())))


class HookChain:
    """Functions that are called in turn with the same arguments."""

    def __init__(self, reversed: bool = False) -> None:
        self.calls: list[Callable[..., Any]] = []
        self.reversed = reversed

    def add(self, func: Callable[..., Any]) -> None:
        if func not in self.calls:
            self.calls.append(func)
        announce("hooks", hooks.watch_launches)

    def remove(self, func: Callable[..., Any]) -> None:
        if func in self.calls:
            self.calls.remove(func)
        announce("hooks", hooks.watch_launches)

    def __bool__(self) -> bool:
        return bool(self.calls)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        for call in self.calls[:: -1 if self.reversed else 1]:
            call(*args, **kwargs)


class Hooks:
    """Where profilers listen. Each is a HookChain, a function or None."""

    launch_enter_hook: Any = HookChain()
    launch_exit_hook: Any = HookChain(reversed=True)
    jit_cache_hook: Any = None
    jit_post_compile_hook: Any = None
    kernel_load_start_hook: Any = HookChain()
    kernel_load_end_hook: Any = HookChain(reversed=True)
    kernel_unload_hook: Any = HookChain()
    compilation_listener: Any = None
    autotuning_listener: Any = None
    add_stages_inspection_hook: Any = None

    @property
    def watch_launches(self) -> bool:
        return bool(self.launch_enter_hook or self.launch_exit_hook)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        announce("hooks", self.watch_launches)


hooks = Hooks()
