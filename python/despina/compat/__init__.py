"""All that imitates Triton's internals, and the import hook that puts it where Triton has it.

No module here is part of Despina's own interface.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from despina.concurrency import import_before_forks
from despina.extensions import extensions

SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")
"""The folder that, on a process's path, makes `import triton` mean Despina."""

_GLUON_HOMES = {
    "gluon": [""],
    "gluon.runtime": ["._runtime"],
    "gluon.nvidia": [".nvidia", ".nvidia.hopper", ".nvidia.blackwell"],
    "gluon.language": [
        f".language{part}" for part in ("", "._core", "._layouts", "._math", "._standard")
    ],
    "language.extra": [".language.extra"],
    "language.extra.libdevice": [".language.extra.libdevice"],
    "gluon.language.nvidia": [".language.nvidia"],
    "gluon.language.nvidia.ampere": [".language.nvidia.ampere"],
    "gluon.language.nvidia.async_copy": [".language.nvidia.ampere.async_copy"],
    "gluon.language.nvidia.hopper": [".language.nvidia.hopper"],
    "gluon.cluster": [".language.nvidia.hopper.cluster"],
    "gluon.language.nvidia.mbarrier": [
        f".language.nvidia.{family}.mbarrier" for family in ("ampere", "hopper", "rubin")
    ],
    "gluon.language.nvidia.tma": [".language.nvidia.hopper.tma", ".language.nvidia.blackwell.tma"],
    "gluon.language.nvidia.blackwell": [".language.nvidia.blackwell"],
    "gluon.language.nvidia.clc": [".language.nvidia.blackwell.clc"],
    "gluon.language.nvidia.float2": [".language.nvidia.blackwell.float2"],
    "gluon.language.nvidia.rubin": [".language.nvidia.rubin"],
    **{
        f"gluon.language.amd{part}": [f".language.amd{part}"]
        for part in ("", ".cdna3", ".cdna4", ".hint", ".rdna3", ".rdna4")
    },
    "gluon.language.amd.layouts": [".language.amd._layouts"],
    "gluon.language.amd.async_copy": [".language.amd.cdna4.async_copy"],
    "gluon.language.amd.cdna5": [
        ".amd",
        *(
            f"{package}.{name}{part}"
            for package in (".amd", ".language.amd")
            for name in ("cdna5", "gfx1250")
            for part in ("", ".async_copy", ".cluster", ".mbarrier", ".tdm")
        ),
    ],
}
"""The modules below `triton.experimental.gluon` that each of Despina's stands for."""

_HOMES = {
    **{f"experimental.gluon{path}": home for home, paths in _GLUON_HOMES.items() for path in paths},
    "_C": "compat.libtriton",
    "_C.libtriton": "compat.libtriton",
    "_C.libtriton.gluon_ir": "compat.libtriton",
    "_C.libtriton.ir": "compat.libtriton",
    "_internal_testing": "compat.internal_testing",
    "_utils": "compat.utils",
    "backends": "compat.backends",
    "backends.amd": "compat.backends",
    "backends.amd.compiler": "compat.backends",
    "backends.amd.driver": "compat.backends",
    "backends.compiler": "compat.backends",
    "backends.driver": "compat.backends",
    "backends.nvidia": "compat.backends",
    "backends.nvidia.compiler": "compat.backends",
    "backends.nvidia.driver": "compat.backends",
    "compiler.compiler": "compat.compiler",
    "compiler.errors": "compat.errors",
    "experimental": "compat.experimental",
    "knobs": "compat.knobs",
    "profiler": "compat.profiler",
    "runtime._allocation": "runtime.allocation",
    "runtime._async_compile": "runtime.background",
    "runtime.build": "compat.build",
    "runtime.cache": "compat.cache",
    "runtime.driver": "compat.driver",
    "runtime.errors": "compat.errors",
    "runtime.interpreter": "compat.interpreter",
    "tools.compile": "compat.aot_compile",
    "tools.disasm": "compat.disasm",
    "tools.link": "compat.aot_link",
    "tools.mxfp": "compat.mxfp",
}
"""Where each of Triton's modules is, if not at the same path below `despina`."""

_NAMES = {
    "compiler.IRSource": "compiler",
    "compiler.get_cache_key": "compiler",
    "compiler.make_backend": "compiler",
    "compiler.max_shared_mem": "compiler",
    "runtime.InterpreterError": "errors",
    "runtime.RedisRemoteCacheBackend": "cache",
    "runtime.RemoteCacheBackend": "cache",
}
"""The module here that holds each name which Triton's packages have and Despina's lack."""

_OUT_OF_SCOPE = {
    "compiler.code_generator": "Triton's own code generator",
    "profiler.viewer": "Proton",
    "profiler.language": "Proton",
}


def _spec_of(name: str) -> Any:
    from importlib.util import find_spec

    return find_spec(name)


class _TritonPaths:
    """Finds and loads a module under a second name. Both names give the same object."""

    def __init__(self) -> None:
        self.packages = {"despina"}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        if package not in self.packages or not rest:
            return None
        if rest in _OUT_OF_SCOPE:
            message = f"{name} is {_OUT_OF_SCOPE[rest]}, which Despina does not provide"
            raise ModuleNotFoundError(message, name=name)
        home = f"despina.{_HOMES.get(rest, rest)}"
        if home == name or (found := _spec_of(home)) is None:
            return None
        loader: Any = self
        return ModuleSpec(name, loader, origin=found.origin, loader_state=home)

    def get_code(self, name: str) -> Any:
        """For `python -m`."""
        path = name.partition(".")[2]
        spec = _spec_of(f"despina.{_HOMES.get(path, path)}")
        return spec.loader.get_code(spec.name)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        assert placeholder.__spec__ is not None
        module = importlib.import_module(placeholder.__spec__.loader_state)
        name = placeholder.__name__
        path = name.partition(".")[2]
        if any(other.startswith(f"{path}.") for other in _HOMES | _OUT_OF_SCOPE):
            vars(module).setdefault("__path__", [])
        # Whoever loads a module from its spec by hand is left with the placeholder.
        vars(placeholder).update(
            vars(module) | {"__name__": name, "__spec__": placeholder.__spec__}
        )
        if sys.modules.get(name) is placeholder:
            sys.modules[name] = module


_paths = _TritonPaths()


def _module(name: str) -> Any:
    # Unlike `import_module` on Python 3.10, it takes no lock for a module that is there already.
    return __import__(f"{__name__}.{name}", fromlist=["__name__"])


def _late(module: str, name: str) -> Callable[..., Any]:
    """A function of a module here, which its first call imports."""
    return lambda *args, **kwargs: getattr(_module(module), name)(*args, **kwargs)


def _find_name(module: str, name: str) -> Any:
    path = f"{module.removeprefix('despina.')}.{name}"
    if path in _HOMES:
        return importlib.import_module(f"despina.{path}")
    if path in _NAMES:
        return getattr(_module(_NAMES[path]), name)
    is_of_jit = module == "despina.runtime.jit" and not name.startswith("__")
    return getattr(_module("jit"), name) if is_of_jit and name in _module("jit").__all__ else None


def install() -> None:
    """Fills `extensions`, and makes `despina.knobs`, `despina.backends` and the like importable."""
    if _paths in sys.meta_path:
        return
    sys.meta_path.insert(0, _paths)
    extensions.active_target = lambda: _module("driver").active.get_current_target()
    extensions.disassemble = _late("disasm", "get_sass")
    extensions.offer_to_inductor = _late("cache", "offer_to_inductor")
    extensions.prepare_inductor = _late("inductor", "prepare")
    extensions.overriding_file = _late("cache", "overriding_file")
    extensions.report_compilation = _late("hooks", "report_compilation")
    extensions.summarise_accesses = _late("mutation", "summarise")
    extensions.call_compile_hook = _late("hooks", "call_compile_hook")
    extensions.compile = _late("binding", "compile")
    extensions.create_binder = _late("binding", "create_binder")
    extensions.device_caches = _late("binding", "DeviceCaches")
    extensions.kernels_of = _late("binding", "kernels_of")
    extensions.pack_args = _late("binding", "pack_args")
    extensions.preload = _late("hooks", "preload")
    extensions.shared_timings = _late("cache", "SharedTimings")
    extensions.find_name = _find_name
    import_before_forks("despina.compat.binding", "despina.compat.cache", "despina.compat.hooks")


def become_triton() -> None:
    """Makes `import triton` mean Despina in this process and in its workers."""
    present = sys.modules.get("triton")
    if hasattr(present, "jit") and present is not sys.modules["despina"]:
        raise ImportError("Triton itself has been imported already, so Despina cannot replace it")
    if present is None:
        # The workers of Inductor and of multiprocessing inherit the path.
        sys.path.insert(0, SITE)
    _paths.packages.add("triton")
    sys.modules["triton"] = sys.modules["despina"]
    _rename_language()


def _rename_language() -> None:
    """Inductor copies a user's kernel into a file of its own, and imports there the names that the
    kernel uses only if their `__module__` begins with "triton"."""
    for name, module in list(sys.modules.items()):
        if name != "despina" and not name.startswith("despina.language"):
            continue
        for key, value in vars(module).items():
            is_defined_here = callable(value) and getattr(value, "__module__", None) == name
            if is_defined_here and not key.startswith("_"):
                value.__module__ = "triton" + name.removeprefix("despina")
    libdevice = sys.modules["despina.language.extra.libdevice"]
    for name in dir(libdevice):
        getattr(libdevice, name).__module__ = "triton.language.extra.libdevice"
