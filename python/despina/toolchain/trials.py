"""The end of `doctor`: imports and kernels, really run, each in a process of its own."""

from __future__ import annotations

import os
import re
import sys

from despina.toolchain import children
from despina.toolchain.children import ChildFailed
from despina.toolchain.facts import Environment
from despina.toolchain.report import Finding, Report
from despina.toolchain.survey import (
    Choice,
    Driver,
    winner_among,
)

TRIAL_LIMIT = 120
MOST_IMPORT_TRIALS = 4


def _package_of(library: str, environment: Environment) -> str:
    """The name by which the library's package is imported. Empty if it belongs to none."""
    for folder in sorted(environment.package_folders, key=len, reverse=True):
        if match := re.match(rf"{re.escape(folder)}/(\w+)[/.]", library):
            return match[1]
    return ""


def try_imports(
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


def try_kernels(report: Report, choices: list[Choice], driver: Driver) -> None:
    # The trials run in Despina's own interpreter, but with the tools of the one being checked.
    variables = {}
    for tool, variable in (("LLVM", "DESPINA_LLVM"), ("libcuda", "DESPINA_LIBCUDA")):
        if winner := winner_among(choices, "Despina", tool):
            variables[variable] = winner.path
    devices = ["interpreter", *(["cpu"] if "DESPINA_LLVM" in variables else [])]
    devices += [f"cuda:{index}" for index in range(len(driver.gpus))] + ["opencl"]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    lines = ["Trial kernels"]
    failures = []
    for device in devices:
        kind, _, index = device.partition(":")
        if index:
            variables["CUDA_VISIBLE_DEVICES"] = visible.split(",")[int(index)] if visible else index
        command = [sys.executable, "-m", "despina.toolchain.trial_kernel", kind]
        try:
            lines.append(f"  {device}: {children.run(command, TRIAL_LIMIT, variables).strip()}")
        except ChildFailed as error:
            lines.append(f"  {device}: failed")
            fix = f"Mend any fault above; `python {' '.join(command[1:])}` shows the whole error."
            message = f"a kernel on {device} {error}"
            failures.append(Finding("trial-kernel", "error", message, (), fix))
    report.describe("trial-kernel", lines)
    report.add(failures)
