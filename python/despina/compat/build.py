"""`triton.runtime.build`: a library's own C, as an extension module. Despina itself builds none."""

from __future__ import annotations

import contextlib
import importlib.util
import shlex
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from despina._native import runtime as native
from despina.compat import knobs
from despina.compat.cache import get_cache_manager
from despina.errors import ToolError


def compile_module_from_src(
    src: str,
    name: str,
    library_dirs: Iterable[str] | None = None,
    include_dirs: Iterable[str] | None = None,
    libraries: Iterable[str] | None = None,
    ccflags: Iterable[str] | None = None,
    language: str = "c",
) -> ModuleType:
    command = [*shlex.split(knobs.build.cc or "cc"), "-O3", "-shared", "-fPIC", "-x", language, "-"]
    command += [f"-I{folder}" for folder in (*(include_dirs or ()), sysconfig.get_path("include"))]
    command += [f"-L{folder}" for folder in library_dirs or ()]
    command += [f"-l:{each}" if ".so" in each else f"-l{each}" for each in libraries or ()]
    command += [*["-lstdc++"] * (language == "c++"), *(ccflags or ())]
    file = name + sysconfig.get_config_var("EXT_SUFFIX")
    cache = get_cache_manager(native.digest(repr([src, file, command])))
    if path := cache.get_file(file):
        with contextlib.suppress(ImportError):  # A damaged entry is built again.
            return _load(name, path)
    return _load(name, cache.put(_build(name, src, command), file, binary=True))


def _build(name: str, source: str, command: list[str]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "module.so")
        compiler = subprocess.run(
            [*command, "-o", output], input=source, capture_output=True, text=True, check=False
        )
        if compiler.returncode:
            raise ToolError(f"{command[0]} cannot build {name}:\n{compiler.stderr}")
        return output.read_bytes()


def _load(name: str, path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
