"""Looks at the folders in which Triton and Despina keep compiled kernels."""

from __future__ import annotations

import glob
import itertools
import json
import os
import re
import tempfile
from collections.abc import Iterator

from despina.toolchain.facts import CacheFolder, native

# A cache can hold millions of entries; a sample keeps the check quick.
MOST_ENTRIES = 2000


def triton_home() -> str:
    return os.path.join(os.environ.get("TRITON_HOME") or os.path.expanduser("~"), ".triton")


def inspect_caches(has_triton: bool) -> list[CacheFolder]:
    caches = [_inspect("Despina", native.cache_directory())]
    if has_triton:
        caches.append(_inspect("Triton", _triton_cache()))
    return caches


def _triton_cache() -> str:
    return os.environ.get("TRITON_CACHE_DIR") or os.path.join(triton_home(), "cache")


def downloaded_build_tools() -> list[str]:
    """The programs in the LLVMs that builds of Triton have fetched, which the next will run."""
    return sorted(glob.glob(f"{glob.escape(triton_home())}/llvm/*/bin/*-tblgen"))


def cached_libraries(torch_build: str) -> Iterator[tuple[str, str]]:
    """A sample of those that Triton and PyTorch have compiled, each after the name of its user.

    PyTorch keeps those of each Python and CUDA apart, under a name such as "py312_cu128".
    """
    user = os.environ.get("LOGNAME") or os.environ.get("USER", "")
    usual = f"{tempfile.gettempdir()}/torchinductor_{user}"
    inductor = os.environ.get("TORCHINDUCTOR_CACHE_DIR", usual)
    folders = [("triton", _triton_cache())]
    folders += [("triton", device.path) for device in _sample(f"{inductor}/triton", 16)]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    extensions = f"{home}/torch_extensions/{torch_build}"
    folders.append(("torch", os.environ.get("TORCH_EXTENSIONS_DIR", extensions)))
    for owner, folder in folders:
        for entry in _sample(folder, MOST_ENTRIES):
            names = (file.path for file in _sample(entry.path, 32))
            yield from ((owner, path) for path in names if path.endswith(".so"))


def _inspect(user: str, folder: str) -> CacheFolder:
    cache = CacheFolder(user, folder)
    if not folder:
        cache.write_fault = "HOME is not set"
        return cache
    # A cache is made on first use, so what counts is the nearest folder that is there.
    nearest = os.path.abspath(folder)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    try:
        cache.noexec = bool(os.statvfs(nearest).f_flag & os.ST_NOEXEC)
        cache.file_system = _file_system_of(os.path.realpath(nearest))
        with tempfile.NamedTemporaryFile(dir=nearest, prefix=".doctor", buffering=0) as file:
            file.write(b"trial")
    except OSError as error:
        cache.write_fault = f"{nearest}: {error.strerror}"
    cache.debris = _debris_in(folder)
    return cache


def _file_system_of(path: str, mounts: str = "/proc/self/mounts") -> str:
    if not os.path.exists(mounts):
        return ""
    innermost, kind = "", ""
    with open(mounts, encoding="utf-8", errors="surrogateescape") as table:
        for _, escaped, file_system, *_ in map(str.split, table):
            point = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), escaped)
            holds_path = (path + "/").startswith(point.rstrip("/") + "/")
            if holds_path and len(point) >= len(innermost):
                innermost, kind = point, file_system
    return kind


def _sample(folder: str, count: int) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(itertools.islice(entries, count))
    except OSError:
        return []


def _debris_in(folder: str) -> list[str]:
    groups = _sample(folder, MOST_ENTRIES)
    share = max(16, 10 * MOST_ENTRIES // max(1, len(groups)))
    debris = []
    for entry in itertools.chain(groups, *(_sample(group.path, share) for group in groups)):
        is_temporary = "tmp.pid_" in entry.name or entry.name.endswith(".tmp")
        if is_temporary or (entry.name.startswith("__grp__") and not _is_whole(entry.path)):
            debris.append(entry.path)
    return sorted(debris)


def _is_whole(group_file: str) -> bool:
    """Triton lists the files of one compiled kernel in a group file."""
    try:
        with open(group_file, "rb") as file:
            children = json.load(file)["child_paths"]
        # Triton 2 lists bare names; later releases map them to paths.
        paths = children.values() if isinstance(children, dict) else children
        folder = os.path.dirname(group_file)
        return all(os.path.getsize(os.path.join(folder, path)) > 0 for path in paths)
    except (OSError, ValueError, LookupError, TypeError):
        return False
