"""`despina audit`: checks things that are to be shipped."""

from __future__ import annotations

import argparse
import os
import re
import shutil
import stat
from typing import IO

from despina.toolchain import archives, nix
from despina.toolchain.archives import Allowance, BadArchive
from despina.toolchain.facts import Destination, Environment, Trouble, native
from despina.toolchain.installation import installation_at
from despina.toolchain.judging import Judge, may_mean_this_machine, on_this_machine
from despina.toolchain.packages import is_metadata
from despina.toolchain.report import Finding, Report, check, not_checked
from despina.toolchain.scan import Scanner, Unit, is_named_for_its_platform

_VERSION = re.compile(r"\d{1,5}(\.\d{1,4}){0,2}")
_FIRST_KNOWN_DRIVER = 410
_HEAD_SIZE = 1 << 14


def audit(arguments: argparse.Namespace, report: Report) -> None:
    report.findings_to_stderr = arguments.dot
    auditor = _Auditor(arguments, report)
    for target in arguments.targets:
        auditor.add_target("/dev/stdin" if target == "-" else os.path.abspath(target))
    auditor.finish()


class _Auditor:
    def __init__(self, arguments: argparse.Namespace, report: Report) -> None:
        self._arguments = arguments
        self._report = report
        self._destination = _destination(arguments)
        if arguments.ptxas is not None:
            _name_ptxas(self._destination, arguments, report)
        self._scanner = Scanner(self._judge, self._destination.platform)
        # Wheels and single files are taken to be used together.
        self._loose = self._new_unit()
        self._has_shown_a_view = False
        self._has_found_why = False
        # A ptxas that does not answer is better known before a long scan than after it.
        check(native.Inventory(), self._destination)

    def add_target(self, path: str) -> None:
        try:
            real = os.path.realpath(path)
            is_folder = stat.S_ISDIR(os.stat(path).st_mode)
            if nix.is_store_path(real) and (is_folder or not archives.is_named_as_one(real)):
                self._add_store_path(real)
            elif is_folder:
                os.scandir(path).close()
                unit = Unit(self._destination.platform, path)
                self._scanner.add_folders(unit, path)
                self._judge(unit)
            else:
                with open(path, "rb") as file:
                    self._add_file(path, file)
        except BrokenPipeError:
            raise
        except OSError as error:
            if os.path.islink(path) and native.is_tool_name(os.path.basename(path)):
                self._loose.add_broken_link(path, native.program_fault(path))
            else:
                self._report.trouble(f"{path} cannot be read: {error.strerror}", path)

    def finish(self) -> None:
        self._judge(self._loose)
        if self._arguments.why and not self._has_found_why:
            raise Trouble(f"nothing in the closure is named {self._arguments.why!r}")
        if (self._arguments.tree or self._arguments.dot) and not self._has_shown_a_view:
            raise Trouble("there is no closure to draw: no store paths and no packages were found")

    def _new_unit(self) -> Unit:
        return Unit(self._destination.platform)

    def _add_file(self, path: str, file: IO[bytes]) -> None:
        status = os.fstat(file.fileno())
        head = file.read(_HEAD_SIZE)
        is_regular = stat.S_ISREG(status.st_mode)
        if is_regular and (archives.format_of(head) or archives.is_named_as_one(path)):
            self._add_archive(path, file, status.st_size)
        elif kind := archives.unsupported_format_of(head):
            message = f"{path} is in the {kind} format, which is not supported; unpack it first"
            self._report.trouble(message, path)
        elif is_regular and (native.wants_contents(path, head) or is_metadata(path)):
            self._add_loose_file(path)
        elif path.endswith(".json") or nix.looks_like_listing(head):
            self._add_listing(path, head + archives.read_up_to(file, nix.LARGEST_LISTING))
        elif is_regular:
            self._loose.add_name(path)
            self._report.add([_nothing_to_check(path)])
        else:
            self._report.trouble(f"{path} is neither a regular file nor Nix's JSON", path)

    def _add_loose_file(self, path: str) -> None:
        name = os.path.basename(path)
        container = self._loose.container(path, [name] if is_named_for_its_platform(name) else [])
        self._loose.add_name(path)
        self._scanner.add_file(self._loose, path, container)

    def _add_archive(self, path: str, file: IO[bytes], size: int) -> None:
        unit = self._loose if path.endswith(".whl") else self._new_unit()
        try:
            self._scanner.add_archive(unit, path, file, Allowance(size))
        except BadArchive as error:
            self._report.trouble(f"{path} {error}", path)
        if unit is not self._loose:
            self._judge(unit)

    def _add_listing(self, path: str, contents: bytes) -> None:
        unit = self._new_unit()
        try:
            if len(contents) > nix.LARGEST_LISTING:
                raise ValueError(f"it is larger than the limit of {nix.LARGEST_LISTING:,} bytes")
            entries, unknown = nix.read_listing(contents)
            unlisted = unit.inventory.set_store_closure(entries)
        except ValueError as error:
            message = f"{path} is malformed, or not the JSON of `nix path-info`: {error}"
            self._report.trouble(message, path)
            return
        if not entries and not unknown:
            self._report.trouble(f"{path} lists no store paths", path)
        if unlisted and not unknown:
            self._report.add([_not_a_closure(path, len(entries), unlisted)])
        for store_path in unknown:
            unit.problem(store_path, f"was not valid in the store that {path} describes")
        self._judge(unit)

    def _add_store_path(self, path: str) -> None:
        unit = self._new_unit()
        if entries := nix.ask_nix(path):
            unit.inventory.set_store_closure(entries)
        else:
            unit.inventory.scan_store_closure(path)
        folders = []
        for member in unit.inventory.finish_store_closure():
            if os.path.isdir(member):
                folders.append(member)
            else:
                self._scanner.add_file(unit, member, unit.container(member, []))
        self._scanner.add_folders(unit, *folders)
        self._judge(unit)

    def _judge(self, unit: Unit) -> None:
        installation = installation_at(unit.folder, unit) if unit.folder else None
        environment = Environment()
        if installation:
            environment.package_folders, environment.prefix = (
                installation.folders,
                installation.prefix,
            )
        judge = Judge(unit, installation, environment)
        inventory = judge.inventory
        if self._arguments.why and (chains := inventory.why(self._arguments.why)):
            self._has_found_why = True
            self._report.describe("why", chains.splitlines(), asked=True)
        if (self._arguments.tree or self._arguments.dot) and (tree := inventory.tree()):
            self._has_shown_a_view = True
            self._report.show(inventory.dot() if self._arguments.dot else tree)
        destination, survey = self._destination, None
        if judge.stack.is_whole and may_mean_this_machine(destination):
            destination, survey = on_this_machine(destination), native.read_frameworks(environment)
        self._report.add(judge.findings(destination, survey))
        if judge.stack.is_whole and judge.stack.members:
            message = "real imports, Triton's C build, the driver's library and the caches' folders"
            self._report.add([not_checked(message, "Run `despina doctor` where it is used.")])


def _nothing_to_check(path: str) -> Finding:
    """Silence must not pass for a clean result, but `audit dist/*` may well meet a README."""
    message = f"{path} was not checked: it is no binary, archive, .ptx file or JSON of Nix's"
    return Finding(
        "bad-input", "info", message, (path,), "Name the files that it stands for.", True
    )


def _not_a_closure(path: str, listed: int, unlisted: int) -> Finding:
    """With only the root listed, nothing has been checked. A filtered listing may be meant."""
    message = f"{path} is not a whole closure: {unlisted} of its references lead out of it"
    fix = "Run `nix path-info` with --recursive."
    return Finding("bad-input", "warning" if listed == 1 else "info", message, (path,), fix, True)


def _destination(arguments: argparse.Namespace) -> Destination:
    destination = Destination(platform=arguments.platform or "", glibc=arguments.glibc or "")
    if arguments.platform is not None and not native.platform_in_name(arguments.platform)[0]:
        raise Trouble(
            f"--platform {arguments.platform!r} names no processor; "
            "write it like linux-aarch64, linux-x86_64 or macos-arm64"
        )
    if arguments.glibc is not None and not re.fullmatch(r"2\.\d{1,3}(\.\d{1,3})?", arguments.glibc):
        raise Trouble(f"--glibc {arguments.glibc!r} is not a version such as 2.28")
    if arguments.driver is not None:
        destination.driver, destination.driver_cuda = _driver(arguments.driver)
        destination.driver_is_named = True
    for gpu in arguments.gpu:
        if not re.fullmatch(r"sm_\d{2,3}[af]?", gpu):
            raise Trouble(f"--gpu {gpu!r} is not a target such as sm_90")
        destination.gpus.append(gpu)
    return destination


def _name_ptxas(destination: Destination, arguments: argparse.Namespace, report: Report) -> None:
    """One that is itself being audited, or that cannot start here, is read instead of run."""
    named = arguments.ptxas
    path = os.path.abspath(named if os.path.lexists(named) else shutil.which(named) or named)
    fault = native.program_fault(path)
    if fault and not fault.startswith("is built for"):
        message = f"--ptxas names {path}, which {fault}"
        report.add([Finding("broken-tool", "error", message, (path,), "Name a working ptxas.")])
    if os.path.isdir(path) or not os.path.lexists(path):
        raise Trouble(f"there is no assembler at {path} to check against")
    if not os.path.isfile(path) or os.path.getsize(path) == 0:
        return
    real = os.path.realpath(path) + "/"
    targets = (os.path.join(os.path.realpath(target), "") for target in arguments.targets)
    destination.ptxas = path
    destination.may_run_ptxas = not fault and not any(map(real.startswith, targets))


def _driver(text: str) -> tuple[str, str]:
    """Return the driver's own version and that of its CUDA; one of them is empty."""
    version = text.removeprefix("R").removeprefix("r")
    major = int(version.partition(".")[0]) if _VERSION.fullmatch(version) else 0
    if 10 <= major < 100:
        return "", version
    if _FIRST_KNOWN_DRIVER <= major < 10000:
        return version, ""
    if major >= 10000:  # As cuDriverGetVersion gives it.
        return "", f"{major // 1000}.{major % 1000 // 10}"
    raise Trouble(
        f"--driver {text!r} is neither a driver's version from {_FIRST_KNOWN_DRIVER} on "
        "(550.54.14) nor CUDA's (12.4)"
    )
