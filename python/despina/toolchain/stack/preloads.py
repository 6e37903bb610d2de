"""What a package opens by hand as it is imported, as far as its source shows."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from despina.toolchain.facts import Package
from despina.toolchain.stack.members import NativeFile, importable_names

_OPENS = re.compile(r"CDLL|LoadLibrary|load_library|dlopen|load_nvidia_dynamic_lib")
_LIBRARY = re.compile(r"[\w+-][\w.+-]{0,80}\.so\b[\w.*\[\]-]*")
_COMMENT = re.compile(r"(?m)^\s*#.*")
# It builds the paths of NVIDIA's wheels itself, so any of their libraries may be loaded.
_SEARCHES = re.compile(r"""["'/]nvidia["'/.]|import nvidia|pathfinder""")
_LISTS = re.compile(r"glob|listdir|iterdir|walk\(|pathfinder")
_LARGEST_SOURCE = 1 << 20


@dataclass
class Preloads:
    # Each with whether its symbols become global, in the order of the source.
    libraries: dict[str, bool] = field(default_factory=dict)
    # Those of its extension modules that this code names.
    modules: set[str] = field(default_factory=set)
    has_code: bool = False
    imports_torch: bool = False
    # It works out the names of what it opens, so any of its own libraries may be loaded.
    computes_names: bool = False
    searches: bool = False
    shares_symbols: bool = False
    # PyTorch, from 2.6 on, preloads even when it has found its libraries without.
    looks_at_what_is_mapped: bool = False


def _sources(package: Package) -> Iterator[str]:
    """Those near the top, where loading is done."""
    for name in sorted(importable_names(package)):
        folder = glob.escape(f"{package.root}/{name.replace('.', '/')}")
        patterns = ["/__init__.py", ".py"] if name == "torch" else [".py", "/*.py", "/*/*.py"]
        for pattern in patterns:
            yield from sorted(glob.glob(folder + pattern))


def _text_of(path: str) -> str:
    try:
        if not os.path.isfile(path):
            return ""
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read(_LARGEST_SOURCE)
    except OSError:
        return ""


def _imports(source: str, name: str) -> bool:
    statement = rf"(?m)^(import (\w+, )*|from ){re.escape(name)}\b"
    return name in source and bool(re.search(statement, source))


def imports_module(package: Package, name: str) -> bool:
    return any(_imports(_text_of(path), name) for path in _sources(package))


def preloads_of(
    package: Package, modules: set[str], libraries: dict[str, list[NativeFile]]
) -> Preloads:
    """`libraries` are those of all packages, by the part of their name before ".so"."""
    preloads = Preloads()
    for source in map(_text_of, _sources(package)):
        preloads.has_code = preloads.has_code or bool(source.strip())
        preloads.modules.update(name for name in modules - preloads.modules if name in source)
        preloads.imports_torch = preloads.imports_torch or _imports(source, "torch")
        if not _OPENS.search(source):
            continue
        source = _COMMENT.sub("", source)
        is_global = "RTLD_GLOBAL" in source
        preloads.shares_symbols |= is_global
        names = _LIBRARY.findall(source)
        preloads.computes_names |= not names
        is_blind = not any("*" in name for name in names)
        preloads.searches |= bool(is_blind and _SEARCHES.search(source) and _LISTS.search(source))
        preloads.looks_at_what_is_mapped |= "/proc/self/maps" in source
        for pattern in names:
            candidates = libraries.get(pattern.partition(".so")[0], [])
            paths = [each.path for each in candidates if fnmatchcase(each.name, pattern + "*")]
            if "*" in pattern:  # A search by pattern ends at the first folder with a match.
                paths = [path for path in paths if _site_of(path) == _site_of(paths[0])]
            for path in paths:
                preloads.libraries.setdefault(path, is_global)
    return preloads


def _site_of(path: str) -> str:
    return path.rpartition("/nvidia/")[0]
