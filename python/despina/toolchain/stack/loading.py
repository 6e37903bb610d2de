"""Whether glibc's loader would accept every native file of the stack."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from despina.toolchain.caches import downloaded_build_tools
from despina.toolchain.facts import Destination, Environment, Package, native, numbers_in
from despina.toolchain.report import Finding, abridge, not_checked
from despina.toolchain.stack import cached, displaced, orders, parts
from despina.toolchain.stack.cards import cuda_release
from despina.toolchain.stack.failures import (
    Failure,
    Kind,
    Place,
    cause_of,
    describe,
    failures_in,
    tidy,
)
from despina.toolchain.stack.importing import Importer, is_near_the_top
from despina.toolchain.stack.members import (
    BASIC_LIBRARY,
    GPU_LIBRARY,
    NativeFile,
    Stack,
    is_framework,
    python_of,
)
from despina.toolchain.stack.records import LIBRARY_NAME
from despina.toolchain.stack.variants import Outcome, Variants

# The frameworks cannot do without these, however they come to open them.
_CORE_LIBRARY = re.compile(r"lib(torch|c10|triton)\w*\.so|xla_\w+_plugin\.so")


class Loading:
    def __init__(
        self,
        stack: Stack,
        environment: Environment,
        destination: Destination,
        proven: Iterable[str],
    ) -> None:
        assert stack.installation
        self._stack = stack
        self._installation = stack.installation
        self._is_here = destination.is_here
        self._glibc = numbers_in(destination.glibc)
        self._proven = set(proven)
        libraries = [file for file in stack.native_files if file.is_library and not _is_stub(file)]
        spares = [(name, file.path) for file in libraries for name in {file.name, file.soname}]
        is_another_driver = not destination.is_here or destination.driver_is_named
        self._loader = native.Loader(environment, spares, is_another_driver)
        self._interpreter = self._loader.new_process()
        # Any Python shows which libraries are there from the start.
        python = stack.installation.interpreter or sys.executable
        self._start_failures = failures_in(self._interpreter.start(python))
        program: tuple[str, bool] = self._loader.program(python) or ("", False)
        linker, has_executable_stack = program
        self._has_glibcs_loader = bool(linker) and "musl" not in linker
        tunables = os.environ.get("GLIBC_TUNABLES", "")
        self.has_executable_stack = has_executable_stack or "rtld.execstack=2" in tunables
        torches = stack.named("torch")
        self._torchs_cuda = cuda_release(stack, torches[0]) if torches else ""
        self._importer = Importer(stack, self._interpreter)
        # Every file that some opening has brought in.
        self.loaded: dict[str, Place] = {}
        self._met: set[str] = set()
        self._causes: dict[object, tuple[Failure, list[str]]] = {}
        self._absent: dict[str, None] = {}

    def check(self) -> Iterator[Finding]:
        if not self._has_glibcs_loader:
            yield not_checked("whether libraries load, as this Python does not use glibc's loader")
            return
        self._note(self._installation.interpreter, self._start_failures)
        packages = [each for each in self._stack.members if not self._stack.is_hidden(each)]
        # A package that holds only libraries is judged as its users would load them.
        packages.sort(key=lambda package: not self._importer.preloads(package).has_code)
        attempts = {p: [(file, self._try(p, file)) for file in self._files(p)] for p in packages}
        for package, outcomes in attempts.items():
            self._judge(package, outcomes)
            yield from self._built_for_another_python(package)
        for tool in downloaded_build_tools() if self._is_here else ():
            if self._loader.program(tool):
                failures = failures_in(self._loader.new_process().start(tool))
                self._note(tool, [each for each in failures if not self._needs_newer_glibc(each)])
        for failure, roots in self._causes.values():
            yield describe(failure, roots, self._stack)
        if self._is_here:
            blamed = {os.path.realpath(each.winner.path) for each, _ in self._causes.values()}
            yield from displaced.check(self._stack, list(self.loaded.values()), blamed)
            python = self._installation.python_version
            yield from cached.check(self._stack, self._importer, python, self._torchs_cuda)
            yield from orders.check(self._stack, self._importer)
        if self._stack.is_whole:
            yield from parts.check(self._stack, self._importer)
        if self._absent:
            names = abridge(sorted(self._absent), 2)
            yield not_checked(f"optional libraries that need {names}, which this machine lacks")

    def check_built(self, path: str, is_linked: bool) -> Iterator[Finding]:
        """For a library that has just been compiled, and perhaps not linked to its driver."""
        for failure in failures_in(self._interpreter.fork().open(path, False)):
            if is_linked or failure.kind is not Kind.NO_SYMBOL:
                yield describe(failure, [path], self._stack)

    def _files(self, package: Package) -> list[NativeFile]:
        """Those that this Python might load, with the ones that are libraries in name alone."""
        version = self._installation.python_version
        files = [
            file
            for file in self._stack.files_of(package)
            if not _is_stub(file) and (not version or python_of(file.path) in ("", version))
        ]
        if package.is_conda:
            return files
        known = {file.path for file in self._stack.files_of(package)}
        paths = (package.path_of(each) for each in package.files)
        named = (path for path in paths if path not in known and LIBRARY_NAME.fullmatch(path))
        return files + [NativeFile(path, True, "", []) for path in named if _is_rubbish(path)]

    def _judge(self, package: Package, outcomes: list[Outcome]) -> None:
        variants = Variants(outcomes, self._torchs_cuda)
        for file, failures in outcomes:
            # A library may count on the search path of those that need it.
            path = os.path.realpath(file.path)
            if not failures or path in self._proven or path in self.loaded:
                continue
            is_core = is_framework(package.name) and bool(_CORE_LIBRARY.fullmatch(file.name))
            is_imported = is_core or self._importer.is_imported(package, file)
            if not is_imported and variants.is_spare(file):
                continue
            is_deep = file.is_extension and not is_near_the_top(package, file)
            may_be_unused = variants.has_one_that_loads(file) or is_deep
            is_optional = not is_imported or (may_be_unused and not is_core)
            kept = [each for each in failures if self._counts(package, file, each, is_optional)]
            lacks_an_option = any(f.kind is Kind.NO_LIBRARY and f not in kept for f in failures)
            if not (lacks_an_option and is_optional):
                self._note(file.path, kept)

    def _try(self, package: Package, file: NativeFile) -> list[Failure]:
        if not file.is_library:
            return failures_in(self._loader.new_process().start(file.path))
        is_passive = not self._importer.preloads(package).has_code
        if is_passive and os.path.realpath(file.path) in self.loaded:
            return []
        failures: list[Failure] = []
        for user in (self._users_of(package) if is_passive else []) or [package]:
            process = self._importer.after(user).fork()
            failures = self._importer.open(package, process, file.path)
            if not failures:
                self._remember(process)
                break
        return failures

    def _users_of(self, package: Package) -> list[Package]:
        frameworks = [each for each in self._stack.gpu_packages if is_framework(each.name)]
        return [each for each in frameworks if self._stack.files_of(each) and each is not package]

    def _remember(self, process: Any) -> None:
        for path, origin in process.loaded():
            if path not in self._met:
                self._met.add(path)
                self.loaded.setdefault(os.path.realpath(path), Place(tidy(path), origin))

    def _counts(
        self, package: Package, file: NativeFile, failure: Failure, is_optional: bool
    ) -> bool:
        if is_optional and self._keeps_to_its_own_set(package, file, failure):
            return False
        is_ours = bool(self._stack.owner_of(failure.winner.path))
        if failure.kind is Kind.NO_VERSION:
            # Another machine has other libraries of its own.
            is_told = self._needs_newer_glibc(failure) and self._stack.owner_of(failure.requester)
            return not is_told and (self._is_here or is_ours)
        if failure.kind is Kind.NO_LIBRARY:
            is_knowable = self._is_here or bool(GPU_LIBRARY.fullmatch(failure.name))
            # As with CuPy's cudnn, such a module is imported only by those who have the library.
            is_its_binding = failure.name.startswith(f"lib{file.module}.so") and file.is_extension
            is_basic = BASIC_LIBRARY.match(failure.name) and not is_its_binding
            is_wanted = is_knowable and (is_basic or not is_optional)
            if self._stack.is_whole and (is_wanted or failure.rival.path):
                return True
            self._absent[failure.name] = None
            return False
        if failure.kind is not Kind.NO_SYMBOL or failure.winner.path:
            return True
        symbols = failure.symbols
        if not self._stack.is_whole:
            symbols = [name for name in symbols if not name.lstrip("_").startswith("Py")]
        # A plug-in takes symbols from whoever opens it, and a bridge from the framework at hand.
        hosts = self._users_of(package) if is_optional else []
        is_plugin = is_optional and not file.is_extension
        if is_plugin or self._importer.preloads(package).shares_symbols:
            hosts.append(package)
        for library in (each for host in hosts for each in self._stack.files_of(host)):
            symbols = symbols and self._loader.lacks(library.path, symbols)
        return bool(symbols)

    def _needs_newer_glibc(self, failure: Failure) -> bool:
        """Another rule reports that, for each file that was scanned."""
        is_glibcs = failure.kind is Kind.NO_VERSION and failure.detail.startswith("GLIBC_")
        return is_glibcs and numbers_in(failure.detail) > self._glibc

    def _keeps_to_its_own_set(self, package: Package, file: NativeFile, failure: Failure) -> bool:
        """cuDNN's front library opens its parts by name, and so takes all from the first folder."""
        folder = os.path.dirname(os.path.realpath(file.path))
        if folder != os.path.dirname(os.path.realpath(failure.rival.path or "/")):
            return False
        fronts = (f for f in self._stack.files_of(package) if file.name.startswith(f"{f.module}_"))
        namesake = os.path.join(os.path.dirname(failure.winner.path), file.soname or file.name)
        return any(front.has_rpath for front in fronts) or os.path.exists(namesake)

    def _note(self, root: str, failures: list[Failure]) -> None:
        # What is missing beside the first library is most often from the same release.
        for failure in failures[:1]:
            self._causes.setdefault(cause_of(failure, self._stack), (failure, []))[1].append(root)

    def reached_by_others(self) -> Iterator[str]:
        """Other packages' faults are not the GPU stack's, but they may bring a second LLVM in."""
        for package in self._stack.packages:
            if package not in self._stack.members and not package.is_conda:
                for file in self._stack.files_of(package):
                    yield from map(tidy, self._interpreter.reach(file.path))

    def _built_for_another_python(self, package: Package) -> Iterator[Finding]:
        version = self._installation.python_version
        tags = {file.path: python_of(file.path) for file in self._stack.files_of(package)}
        fits = any(tag == version or "abi3" in path for path, tag in tags.items())
        others = [path for path, tag in tags.items() if tag]
        if others and not fits and version and self._stack.is_whole:
            message = f"{others[0]} is for Python {tags[others[0]]}, so {version} will not find it"
            fix = f"Reinstall {package.name} with this Python."
            yield Finding("refused-library", "error", message, tuple(others), fix)


def _is_stub(file: NativeFile) -> bool:
    return "/stubs/" in file.path


def _is_rubbish(path: str) -> bool:
    """Neither ELF nor a linker's script."""
    try:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            head = file.read(256)
    except OSError:
        return False
    return not head.startswith(b"\x7fELF") and not re.search(rb"(INPUT|GROUP) ?\(|ld script", head)
