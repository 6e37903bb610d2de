"""Replays what importing a package leaves loaded, which is what its other libraries then meet."""

from __future__ import annotations

import functools
from collections import defaultdict
from typing import Any

from despina.toolchain.facts import Package
from despina.toolchain.stack.failures import Failure, Kind, failures_in
from despina.toolchain.stack.members import JAX_PLUGIN, NativeFile, Stack, is_framework
from despina.toolchain.stack.preloads import Preloads, preloads_of

_MOST_RETRIES = 32


def _depth(package: Package, file: NativeFile) -> int:
    return file.path[len(package.root) :].count("/")


def is_near_the_top(package: Package, file: NativeFile) -> bool:
    return _depth(package, file) <= 2


class Importer:
    def __init__(self, stack: Stack, interpreter: Any) -> None:
        """`interpreter` is the link map of a Python that has just started."""
        self._stack = stack
        self._interpreter = interpreter
        self._by_stem: dict[str, list[NativeFile]] = defaultdict(list)
        for package in stack.packages:
            for file in stack.files_of(package):
                if file.is_library and not package.is_conda and not stack.is_hidden(package):
                    self._by_stem[file.name.partition(".so")[0]].append(file)
        self.preloads = functools.cache(self._preloads)
        self.after = functools.cache(self._after)

    def _preloads(self, package: Package) -> Preloads:
        modules = {file.module for file in self._stack.files_of(package)}
        return preloads_of(package, modules, self._by_stem)

    def is_imported(self, package: Package, file: NativeFile) -> bool:
        """Whether it is part of using the package at all, and not one of its plug-ins."""
        preloads = self.preloads(package)
        is_near = is_near_the_top(package, file) or is_framework(package.name)
        is_named = (
            _depth(package, file) == 1 or file.module in preloads.modules or not preloads.has_code
        )
        return file.path in preloads.libraries or (is_near and is_named and file.is_extension)

    def hosts(self, package: Package) -> list[Package]:
        """The packages that it imports before it loads its own libraries."""
        needed = {name for file in self._stack.files_of(package) for name in file.needed}
        names = list(package.required_names)
        links_to_torch = any(name.startswith(("libtorch", "libc10")) for name in needed)
        if links_to_torch or (
            self.preloads(package).imports_torch and not is_framework(package.name)
        ):
            names.insert(0, "torch")
        if JAX_PLUGIN.fullmatch(package.name):
            names.insert(0, "jaxlib")
        hosts = [found[0] for name in dict.fromkeys(names) if (found := self._stack.named(name))]
        hosts = [each for each in hosts if each in self._stack.gpu_packages and each is not package]
        return sorted(hosts, key=lambda host: host.name != "torch")

    def failures_of(self, package: Package, after: Package | None = None) -> list[Failure]:
        """Those of its import into a new Python, or into one that has imported another."""
        process = self.after(after) if after else self._interpreter
        return self._import_with_hosts(package, process.fork())

    def _after(self, package: Package) -> Any:
        """Failures pass in silence here. Each shows when its file is opened in its turn."""
        process = self._interpreter.fork()
        self._import_with_hosts(package, process)
        return process

    def _import_with_hosts(self, package: Package, process: Any) -> list[Failure]:
        for host in self.hosts(package):
            self._import(host, process)
        return self._import(package, process)

    def _import(self, package: Package, process: Any) -> list[Failure]:
        preloads = self.preloads(package)
        files = self._stack.files_of(package)
        own = {file.path for file in files}
        first = next((f.path for f in files if f.name == "libtorch_global_deps.so"), "")
        # PyTorch tries the loader's own search first.
        is_done = first and not process.open(first, True) and not preloads.looks_at_what_is_mapped
        for path, is_global in preloads.libraries.items():
            if path not in own and not is_done:
                process.open(path, is_global and not first)
        if first:
            process.open(first, True)
        for path, is_global in preloads.libraries.items():
            if path in own:
                self.open(package, process, path, is_global)
        imported = (file for file in files if file.is_library and self.is_imported(package, file))
        return [failure for file in imported for failure in self.open(package, process, file.path)]

    def open(
        self, package: Package, process: Any, path: str, is_global: bool = False
    ) -> list[Failure]:
        """Loads first whatever library the package would have seen to."""
        waiting = [path]
        for _ in range(_MOST_RETRIES):
            failures = failures_in(process.open(waiting[-1], is_global))
            if not failures:
                waiting.pop()
                if not waiting:
                    break
                continue
            spares = [each.rival.path for each in failures if each.kind is Kind.NO_LIBRARY]
            if not spares or spares[0] in waiting or not self._would_load(package, spares[0]):
                return failures
            waiting.append(spares[0])
        return failures

    def _would_load(self, package: Package, library: str) -> bool:
        owner = self._stack.owner_of(library)
        preloads = self.preloads(package)
        if owner is None or owner.is_conda:
            return False
        # A package with no code leaves it to its users. One with code loads its own libraries.
        is_a_dependencys = owner.name in package.required_names and self.preloads(owner).has_code
        return (
            preloads.searches
            or (owner is package and preloads.computes_names)
            or is_a_dependencys
            or not (preloads.has_code or is_framework(package.name))
        )
