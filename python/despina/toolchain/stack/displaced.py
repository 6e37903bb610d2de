"""Libraries from outside that load in place of a package's own, though they are older."""

from __future__ import annotations

import os
from collections.abc import Iterator

from despina.toolchain.facts import numbers_in
from despina.toolchain.report import Finding
from despina.toolchain.stack.failures import Place
from despina.toolchain.stack.members import GPU_LIBRARY, Stack


def _release_in_name(path: str) -> tuple[int, ...]:
    return numbers_in(os.path.basename(os.path.realpath(path)).partition(".so.")[2])


def check(stack: Stack, loaded: list[Place], blamed: set[str]) -> Iterator[Finding]:
    """Every symbol may resolve, and the first call still fail or give another result."""
    own = {
        file.soname: file.path
        for package in stack.gpu_packages
        for file in stack.files_of(package)
        if GPU_LIBRARY.fullmatch(file.soname) and not stack.is_hidden(package)
    }
    ours = {os.path.realpath(file.path) for file in stack.native_files if stack.owner_of(file.path)}
    folders: set[str] = set()
    for winner in loaded:
        rival = own.get(os.path.basename(winner.path))
        owner = stack.owner_of(rival) if rival else None
        folder = os.path.dirname(winner.path)
        if not rival or not owner or os.path.realpath(winner.path) in ours | blamed:
            continue
        theirs, wanted = _release_in_name(winner.path), _release_in_name(rival)
        # NVIDIA's wheels leave the release out of the file's name, but go by it themselves.
        if len(wanted) < 2 and owner.name.startswith("nvidia"):
            wanted = numbers_in(owner.version)
        if len(theirs) < 2 or theirs[:1] != wanted[:1] or theirs >= wanted or folder in folders:
            continue
        folders.add(folder)
        message = (
            f"the loader takes {winner.path} ({winner.origin}), release {theirs[0]}.{theirs[1]}, "
            f"over the newer {rival} of {owner}"
        )
        fix = f"Take {folder} out of the search, or put {os.path.dirname(rival)} before it."
        yield Finding("shadowed-library", "warning", message, (winner.path, rival), fix)
