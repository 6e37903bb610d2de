"""A quick inventory of a live Python environment: its packages and the libraries they load."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from typing import Any

from despina.toolchain.caches import triton_home
from despina.toolchain.facts import Environment, Origin, native
from despina.toolchain.packages import LARGEST_RECORD, is_metadata
from despina.toolchain.scan import Scanner, Unit

# Private copies of LLVM show only in a library's strings, which take long to read in NVIDIA's.
_READ_IN_FULL = re.compile(r"/(triton|jaxlib|jax_plugins|llvmlite|tensorflow)/|/libnv(rtc|vm)\.")
_LIBRARY = re.compile(r"\.so(\.[\d.]+)?$")
_SKIPPED_FOLDERS = {"__pycache__", "build", "include", "node_modules", "tests"}
_NAMESPACES = {"jax_plugins", "nvidia"}


def take_inventory(environment: Environment) -> Any:
    unit = Unit()
    scanner = Scanner(on_unit=lambda _: None)
    container = unit.container(environment.prefix, [])
    libraries = []
    for path in _installed_files(environment):
        name = os.path.basename(path)
        if _LIBRARY.search(name):
            libraries.append(path)
        elif native.is_tool_name(name):
            _add_tool(unit, scanner, path, container)
        elif is_metadata(path):
            _add_metadata(unit, path)
        if "/triton/" in path:
            unit.add_name(path)
    libraries += native.load_closure(libraries, environment)
    for path in libraries + _downloaded_build_tools():
        _add_binary(unit, path, container)
    return unit.finish()


def _installed_files(environment: Environment) -> Iterator[str]:
    folders = [each for each in environment.package_folders if not _is_standard_library(each)]
    seen: set[str] = set()
    for top in folders:
        # A package that an earlier folder holds too is never imported from a later one.
        names = set(os.listdir(top)) - seen
        seen |= names - _NAMESPACES
        for folder, below, files in os.walk(top):
            if folder == top:
                below[:] = [name for name in below if name in names]
            below[:] = sorted(name for name in below if _may_be_imported(name))
            yield from (os.path.join(folder, name) for name in sorted(files))
    prefix = glob.escape(environment.prefix)
    if environment.prefix != "/usr":
        yield from sorted(glob.glob(f"{prefix}/lib/libLLVM*.so*"))
    yield from glob.glob(f"{prefix}/bin/ptxas")


def _is_standard_library(folder: str) -> bool:
    return folder.endswith("/lib-dynload") or os.path.exists(f"{folder}/os.py")


def _may_be_imported(name: str) -> bool:
    is_package = name.isidentifier() and name not in _SKIPPED_FOLDERS
    return is_package or name.endswith((".dist-info", ".libs"))


def _downloaded_build_tools() -> list[str]:
    """The programs in the LLVMs that builds of Triton have fetched, which the next will run."""
    return sorted(glob.glob(f"{glob.escape(triton_home())}/llvm/*/bin/*-tblgen"))


def _add_tool(unit: Unit, scanner: Scanner, path: str, container: int) -> None:
    if os.path.exists(path):
        scanner.add_file(unit, path, container)
    else:
        unit.add_broken_link(path, native.program_fault(path))


def _add_metadata(unit: Unit, path: str) -> None:
    try:
        with open(path, "rb") as file:
            unit.add_metadata(path, file.read(min(os.path.getsize(path), LARGEST_RECORD + 1)))
    except OSError as error:
        unit.problem(path, f"cannot be read: {error.strerror}")


def _add_binary(unit: Unit, path: str, container: int) -> None:
    try:
        if os.path.isfile(path) and unit.is_new(os.stat(path)):
            with open(path, "rb", buffering=0) as file:
                in_full = _READ_IN_FULL.search(path) is not None
                unit.inventory.add_file(Origin(path, container), file.fileno(), in_full)
    except OSError as error:
        unit.problem(path, f"cannot be read: {error.strerror}")
