"""The end of `doctor`: imports and kernels, really run, each in a process of its own."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Iterator
from typing import NamedTuple

from despina.toolchain import children
from despina.toolchain.amd import AmdStack
from despina.toolchain.children import ChildFailed
from despina.toolchain.facts import Environment
from despina.toolchain.opencl import OpenClStack
from despina.toolchain.report import Finding, Report
from despina.toolchain.survey import Choice, Driver, winner_among

TRIAL_LIMIT = 120
MOST_IMPORT_TRIALS = 4


def _package_of(library: str, environment: Environment) -> str:
    """The name by which the library's package is imported. Empty if it belongs to none."""
    for folder in sorted(environment.package_folders, key=len, reverse=True):
        if match := re.match(rf"{re.escape(folder)}/(\w+)[/.]", library):
            return match[1]
    return ""


def try_import_orders(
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


class _Trial(NamedTuple):
    label: str
    device: str
    variables: dict[str, str]


def try_kernels(
    report: Report, choices: list[Choice], driver: Driver, amd: AmdStack, opencl: OpenClStack
) -> None:
    trials = [_Trial("interpreter", "interpreter", {})]
    if winner_among(choices, "Despina", "LLVM"):
        trials.append(_Trial("cpu", "cpu", _pointing_at(choices, {"LLVM": "DESPINA_LLVM"})))
    trials += [*_on_nvidia(driver), *_on_amd(amd, choices), *_on_opencl(opencl)]
    lines = ["Trial kernels"]
    failures = []
    for label, device, variables in trials:
        command = [sys.executable, "-m", "despina.toolchain.trial_kernel", device]
        try:
            lines.append(f"  {label}: {children.run(command, TRIAL_LIMIT, variables).strip()}")
        except ChildFailed as error:
            lines.append(f"  {label}: failed")
            settings = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
            again = " ".join([*settings, "python", *command[1:]])
            fix = f"Mend any fault above; `{again}` shows the whole error."
            failures.append(
                Finding("trial-kernel", "error", f"a kernel on {label} {error}", (), fix)
            )
    report.describe("trial-kernel", lines)
    report.add(failures)


def _pointing_at(choices: list[Choice], variable_of_tool: dict[str, str]) -> dict[str, str]:
    """The trials run in Despina's own interpreter, but with the tools of the one being checked."""
    winners = {tool: winner_among(choices, "Despina", tool) for tool in variable_of_tool}
    return {
        variable_of_tool[tool]: winner.path if winner else "none"
        for tool, winner in winners.items()
    }


def _only(index: int, *variables: str) -> dict[str, str]:
    """Hides all but one of the GPUs that the first of the variables to be set leaves visible."""
    visible = next(filter(None, map(os.environ.get, variables)), "")
    return {variables[0]: visible.split(",")[index] if visible else str(index)}


def _on_nvidia(driver: Driver) -> Iterator[_Trial]:
    for index in range(len(driver.gpus)):
        variables = {"DESPINA_LIBCUDA": driver.path} | _only(index, "CUDA_VISIBLE_DEVICES")
        yield _Trial(f"cuda:{index}", "cuda", variables)


def _on_amd(amd: AmdStack, choices: list[Choice]) -> Iterator[_Trial]:
    for index, gpu in enumerate(amd.gpus if amd.has_started else []):
        if gpu.why_unsupported:
            continue
        tools = {
            "comgr": "DESPINA_COMGR",
            f"LLVM for {gpu.processor}": "DESPINA_LLVM",
            "ld.lld": "DESPINA_LLD",
            "ROCm device library": "DESPINA_OCML",
        }
        variables = _only(index, "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
        yield _Trial(
            f"hip:{index}", "cuda", variables | amd.variables | _pointing_at(choices, tools)
        )


def _on_opencl(opencl: OpenClStack) -> Iterator[_Trial]:
    for index, device in enumerate(opencl.devices):
        if not device.lack:
            variables = opencl.variables | {"DESPINA_OPENCL_DEVICE": str(index)}
            yield _Trial(f"opencl:{index}", "opencl", variables)
