"""`triton.knobs`: the environment's variables as attributes. Setting one sets its variable."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from despina._native import runtime as native
from despina.runtime import settings
from despina.runtime.settings import HookChain, hooks

__all__ = ["HookChain"]

_HOOKS = ("launch_enter_hook", "launch_exit_hook", "jit_cache_hook", "jit_post_compile_hook")


class _Variable:
    """A flag if its default is a bool, and else text. The default may be a function."""

    def __init__(self, name: str, default: Any = None) -> None:
        self.name = name
        self.default = default

    def __get__(self, group: Any, owner: type) -> Any:
        if isinstance(self.default, bool):
            return settings.flag(self.name, self.default)
        if self.name in os.environ:
            return os.environ[self.name]
        return self.default() if callable(self.default) else self.default

    def __set__(self, group: Any, value: Any) -> None:
        if value is None:
            self.__delete__(group)
        else:
            os.environ[self.name] = str(int(value) if isinstance(value, bool) else value)

    def __delete__(self, group: Any) -> None:
        os.environ.pop(self.name, None)


class _Hook:
    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, group: Any, owner: type) -> Any:
        return getattr(hooks, self.name)

    def __set__(self, group: Any, value: Any) -> None:
        setattr(hooks, self.name, value)


class base_knobs:
    def _variables(self) -> list[str]:
        return [item.name for item in vars(type(self)).values() if isinstance(item, _Variable)]

    def reset(self) -> base_knobs:
        for name in self._variables():
            os.environ.pop(name, None)
        return self

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Undoes, on leaving, whatever was set within."""
        variables = {name: os.environ[name] for name in self._variables() if name in os.environ}
        listeners = {name: getattr(self, name) for name in _HOOKS if hasattr(self, name)}
        try:
            yield
        finally:
            self.reset()
            os.environ.update(variables)
            for name, listener in listeners.items():
                setattr(self, name, listener)


class _Cache(base_knobs):
    dir = _Variable("TRITON_CACHE_DIR", native.cache_directory)
    home_dir = _Variable("TRITON_HOME", lambda: os.path.expanduser("~"))
    dump_dir = _Variable("TRITON_DUMP_DIR", lambda: f"{native.cache_directory()}/dump")


class _Compilation(base_knobs):
    always_compile = _Variable("TRITON_ALWAYS_COMPILE", False)
    dump_ir = _Variable("TRITON_KERNEL_DUMP", False)
    disable_line_info = _Variable("TRITON_DISABLE_LINE_INFO", False)
    front_end_debugging = _Variable("TRITON_FRONT_END_DEBUGGING", False)
    allow_non_constexpr_globals = _Variable("TRITON_ALLOW_NON_CONSTEXPR_GLOBALS", False)


class _Autotuning(base_knobs):
    cache = _Variable("TRITON_CACHE_AUTOTUNING", False)
    print = _Variable("TRITON_PRINT_AUTOTUNING", False)


class _Runtime(base_knobs):
    interpret = _Variable("TRITON_INTERPRET", False)
    debug = _Variable("TRITON_DEBUG", False)
    override_arch = _Variable("TRITON_OVERRIDE_ARCH")
    launch_enter_hook = _Hook()
    launch_exit_hook = _Hook()
    jit_cache_hook = _Hook()
    jit_post_compile_hook = _Hook()


class _Language(base_knobs):
    fp32_default = _Variable("TRITON_F32_DEFAULT")
    default_fp_fusion = _Variable("TRITON_DEFAULT_FP_FUSION", True)


class _Nvidia(base_knobs):
    libdevice_path = _Variable("TRITON_LIBDEVICE_PATH")
    libcuda_path = _Variable("TRITON_LIBCUDA_PATH")
    ptxas_options = _Variable("PTXAS_OPTIONS")
    disable_ptxas_opt = _Variable("DISABLE_PTXAS_OPT", False)
    dump_ptxas_log = _Variable("TRITON_DUMP_PTXAS_LOG", False)


cache = _Cache()
compilation = _Compilation()
autotuning = _Autotuning()
runtime = _Runtime()
language = _Language()
nvidia = _Nvidia()
