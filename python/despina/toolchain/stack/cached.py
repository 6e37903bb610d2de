"""What Triton and PyTorch have compiled, perhaps on another machine with the same home."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator

from despina.toolchain.caches import cached_libraries
from despina.toolchain.facts import native
from despina.toolchain.report import Finding
from despina.toolchain.stack.failures import Failure, describe, failures_in
from despina.toolchain.stack.importing import Importer
from despina.toolchain.stack.members import Stack, python_of


def check(stack: Stack, importer: Importer, python: str, torchs_cuda: str) -> Iterator[Finding]:
    stale: dict[object, tuple[Failure, list[str]]] = {}
    for user, path in cached_libraries(f"py{python}_cu{torchs_cuda}".replace(".", "")):
        packages = [
            each
            for each in stack.gpu_packages
            if each.name == user or (user == "triton" and native.is_triton(each.name))
        ]
        if not packages or python_of(path) not in ("", python):
            continue
        process = importer.after(packages[0]).fork()
        for failure in failures_in(process.open(path, False))[:1]:
            stale.setdefault((user, failure.kind, failure.name), (failure, []))[1].append(path)
    for failure, paths in stale.values():
        folder = os.path.dirname(os.path.dirname(paths[0]))
        fix = f"Empty {folder}, and do not share it between unlike machines or environments."
        yield dataclasses.replace(describe(failure, paths, stack), severity="warning", fix=fix)
