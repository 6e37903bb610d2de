"""NVRTC opens a part of itself by name, at its first compilation, so no header lists that."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from despina.toolchain.report import Finding
from despina.toolchain.stack.importing import Importer
from despina.toolchain.stack.members import Stack
from despina.toolchain.stack.strings import matches_in

_NVRTC = re.compile(r"libnvrtc(-[0-9a-f]+)?\.so.*")
_BUILTINS = re.compile(rb"\b(libnvrtc-builtins\.so(\.\d+)+)\0")


def check(stack: Stack, importer: Importer) -> Iterator[Finding]:
    for package in stack.gpu_packages:
        for file in stack.files_of(package):
            if not _NVRTC.fullmatch(file.name) or "/stubs/" in file.path:
                continue
            match = next(matches_in(file.path, b"libnvrtc-builtins", _BUILTINS), None)
            name = match[1].decode() if match else ""
            folder = os.path.dirname(os.path.realpath(file.path))
            if not name or os.path.isfile(f"{folder}/{name}"):
                continue
            if importer.after(package).fork().open(name, False):
                message = f"{file.path} opens {name} at its first kernel, and will not find it"
                fix = f"Reinstall {package.name}, or put that library in {folder}."
                yield Finding("missing-library", "error", message, (file.path,), fix)
