"""`despina doctor`: checks this machine and one Python environment on it."""

from __future__ import annotations

import argparse
import os
import platform
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from despina.toolchain import children
from despina.toolchain.caches import inspect_caches
from despina.toolchain.children import ChildFailed
from despina.toolchain.facts import CacheFolder, Destination, Environment, Host, Trouble, native
from despina.toolchain.installed import take_inventory
from despina.toolchain.report import Finding, Report, check

GPU_DEVICE = "/dev/nvidiactl"
TRIAL_LIMIT = 120
MOST_IMPORT_TRIALS = 4


class Candidate(NamedTuple):
    path: str
    origin: str
    why_lost: str
    version: str

    def __str__(self) -> str:
        notes = ", ".join(note for note in (self.version, self.origin) if note)
        return f"{self.path} ({notes}) {self.why_lost}".rstrip()


@dataclass
class Choice:
    user: str
    tool: str
    candidates: list[Candidate]
    remedy: str

    @property
    def winner(self) -> Candidate | None:
        return next((each for each in self.candidates if not each.why_lost), None)


@dataclass
class Driver:
    path: str = ""
    version: str = ""
    cuda: str = ""
    fault: str = ""
    gpus: list[dict[str, str]] = field(default_factory=list)


def doctor(arguments: argparse.Namespace, report: Report) -> None:
    python = _interpreter(arguments.python)
    try:
        about = children.ask(python, "describe_python")
    except ChildFailed as error:
        raise Trouble(f"{python} {error}") from None
    environment = Environment(package_folders=about["folders"], prefix=about["prefix"])
    with ThreadPoolExecutor() as pool:
        starting_driver = pool.submit(_start_driver, environment)
        taking_inventory = pool.submit(take_inventory, environment)
        driver = starting_driver.result()
        survey = native.survey(environment, driver.gpus[0]["target"] if driver.gpus else "")
        choices = _choices(survey)
        host = _host(survey, choices, driver, about["headers"])
        inventory = taking_inventory.result()

    report.describe("machine", _describe_machine(python, about["version"], driver))
    for tool in dict.fromkeys(choice.tool for choice in choices):
        _describe_tool(report, [choice for choice in choices if choice.tool == tool])
    report.describe("cache", ["Caches", *map(_describe_cache, host.caches)])
    report.add(check(inventory, _destination(driver), environment=environment, host=host))
    if not arguments.no_trials:
        _try_imports(report, python, inventory.llvm_clashes(), environment)
        _try_kernels(report, choices, driver)


def _interpreter(named: str | None) -> str:
    if named is None:
        return sys.executable
    if os.path.isdir(named):
        return os.path.join(named, "bin", "python")
    return named if os.sep in named else shutil.which(named) or named


def _start_driver(environment: Environment) -> Driver:
    candidates = [Candidate(*row) for row in native.find_libcuda(environment)]
    chosen = next((each for each in candidates if not each.why_lost), None)
    if chosen is None:
        return Driver()
    try:
        answer = children.ask(sys.executable, "describe_driver", chosen.path)
    except ChildFailed as error:
        return Driver(chosen.path, chosen.version, fault=str(error))
    return Driver(chosen.path, chosen.version, **answer)


def _choices(survey: Any) -> list[Choice]:
    return [
        Choice(user, tool, [Candidate(*row) for row in rows], remedy)
        for user, tool, rows, remedy in survey.choices()
    ]


def _winner(choices: list[Choice], user: str, tool: str) -> Candidate | None:
    return next((each.winner for each in choices if (each.user, each.tool) == (user, tool)), None)


def _host(survey: Any, choices: list[Choice], driver: Driver, headers: str) -> Host:
    compiler = _winner(choices, "Triton", "C compiler")
    return Host(
        survey,
        has_gpu_device=os.path.exists(GPU_DEVICE) or bool(driver.gpus),
        driver_fault=driver.fault,
        python_headers=headers,
        compiler_fault=children.compiler_fault(compiler.path) if compiler else "",
        caches=inspect_caches(has_triton=bool(survey.triton_folder())),
    )


def _destination(driver: Driver) -> Destination:
    return Destination(
        platform=f"linux-{platform.machine()}",
        glibc=platform.libc_ver()[1],
        driver=driver.version,
        driver_cuda=driver.cuda,
        gpus=sorted({gpu["target"] for gpu in driver.gpus}),
    )


def _describe_machine(python: str, version: str, driver: Driver) -> list[str]:
    lines = [
        "Machine",
        f"  {platform.machine()}, {' '.join(platform.libc_ver())}",
        f"  Python {version}: {python}",
    ]
    if driver.path:
        cuda = f"CUDA {driver.cuda}" if driver.cuda else ""
        lines.append(f"  Driver: {', '.join(filter(None, (driver.version, cuda, driver.fault)))}")
    for index, gpu in enumerate(driver.gpus):
        lines.append(f"  GPU {index}: {gpu['name']} ({gpu['target']})")
    return lines if driver.gpus else [*lines, "  No NVIDIA GPU"]


def _describe_tool(report: Report, choices: list[Choice]) -> None:
    winners = [choice.winner for choice in choices if choice.winner]
    heading = choices[0].tool
    if len(winners) > 1:
        if len({os.path.realpath(winner.path) for winner in winners}) == 1:
            heading += ": the choices agree"
        elif winners[0].version and len({winner.version for winner in winners}) == 1:
            heading += ": different files of one version"
        else:
            heading += ": the choices differ"
    lines = [heading]
    for choice in choices:
        lines.append(f"  {choice.user + ':':9}{choice.winner or 'none. ' + choice.remedy}")
        lines += [f"    lost: {each}" for each in choice.candidates if each.why_lost]
    paths = dict.fromkeys(each.path for choice in choices for each in choice.candidates)
    report.describe("tool-choice", lines, list(paths))


def _describe_cache(cache: CacheFolder) -> str:
    notes = (cache.file_system, "not writable" if cache.write_fault else "writable")
    return f"  {cache.user + ':':9}{cache.path or 'none'} ({', '.join(filter(None, notes))})"


def _package_of(library: str, environment: Environment) -> str:
    """The name by which the library's package is imported. Empty if it belongs to none."""
    for folder in sorted(environment.package_folders, key=len, reverse=True):
        if match := re.match(rf"{re.escape(folder)}/(\w+)[/.]", library):
            return match[1]
    return ""


def _try_imports(
    report: Report, python: str, clashes: list[list[str]], environment: Environment
) -> None:
    """Whether clashing symbols do harm depends on who loads globally, and on the order."""
    trials = {}
    for first, second, symbol in clashes:
        packages = (_package_of(first, environment), _package_of(second, environment))
        if all(packages) and packages[0] != packages[1]:
            trials[packages] = trials[packages[::-1]] = (symbol, (first, second))
    for (first, second), (symbol, paths) in list(trials.items())[:MOST_IMPORT_TRIALS]:
        subject = f"importing {first} and then {second}"
        try:
            answer = children.ask(
                python, "import_in_order", first, second, symbol, limit=TRIAL_LIMIT
            )
        except ChildFailed as error:
            fix = "Import them in the other order if that works, or in separate processes."
            report.add([Finding("duplicate-llvm", "error", f"{subject} {error}", paths, fix)])
            continue
        scope = "globally" if answer["global"] else "privately"
        message = f"{subject} works; {first} loads its LLVM {scope}"
        report.add([Finding("duplicate-llvm", "info", message, paths)])


def _try_kernels(report: Report, choices: list[Choice], driver: Driver) -> None:
    # The trials run in Despina's own interpreter, but with the tools of the one being checked.
    variables = {}
    for tool, variable in (("LLVM", "DESPINA_LLVM"), ("libcuda", "DESPINA_LIBCUDA")):
        if winner := _winner(choices, "Despina", tool):
            variables[variable] = winner.path
    devices = ["interpreter", *(["cpu"] if "DESPINA_LLVM" in variables else [])]
    devices += [f"cuda:{index}" for index in range(len(driver.gpus))]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    lines = ["Trial kernels"]
    failures = []
    for device in devices:
        kind, _, index = device.partition(":")
        if index:
            variables["CUDA_VISIBLE_DEVICES"] = visible.split(",")[int(index)] if visible else index
        command = [sys.executable, "-m", "despina.toolchain.trial", kind]
        try:
            lines.append(f"  {device}: {children.run(command, TRIAL_LIMIT, variables).strip()}")
        except ChildFailed as error:
            lines.append(f"  {device}: failed")
            fix = f"Mend any fault above; `python {' '.join(command[1:])}` shows the whole error."
            message = f"a kernel on {device} {error}"
            failures.append(Finding("trial-kernel", "error", message, (), fix))
    report.describe("trial-kernel", lines)
    report.add(failures)
