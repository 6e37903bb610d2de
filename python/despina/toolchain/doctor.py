"""`despina doctor`: checks this machine and one Python environment on it."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from despina.toolchain import children, imports
from despina.toolchain.amd import AmdStack, start_hip
from despina.toolchain.caches import inspect_caches
from despina.toolchain.children import ChildFailed
from despina.toolchain.facts import Destination, Environment, Host, Trouble, native, numbers_in
from despina.toolchain.installation import Installation
from despina.toolchain.judging import Judge, on_this_machine
from despina.toolchain.opencl import OpenClStack, start_opencl
from despina.toolchain.report import Finding, Report, not_checked
from despina.toolchain.scan import Unit
from despina.toolchain.survey import (
    Candidate,
    Choice,
    Driver,
    choices_in,
    describe_cache,
    describe_machine,
    describe_tool,
    winner_among,
)
from despina.toolchain.trials import try_import_orders, try_kernels
from despina.toolchain.triton_build import TritonBuild

GPU_DEVICE = "/dev/nvidiactl"


def doctor(arguments: argparse.Namespace, report: Report) -> None:
    python = _interpreter(arguments.python)
    try:
        about = children.ask(python, "describe_python")
    except ChildFailed as error:
        raise Trouble(f"{python} {error}") from None
    environment = Environment(package_folders=about["folders"], prefix=about["prefix"])
    installation = Installation(about["prefix"], about["folders"], about["program"])
    with ThreadPoolExecutor() as pool:
        starting_driver = pool.submit(_start_driver, environment)
        starting_hip = pool.submit(start_hip, environment)
        starting_opencl = pool.submit(start_opencl, environment)
        scanning = pool.submit(Judge, Unit(), installation, environment)
        driver, amd = starting_driver.result(), starting_hip.result()
        target = driver.gpus[0]["target"] if driver.gpus else ""
        survey = native.survey(environment, target, amd.processors)
        choices = choices_in(survey)
        opencl = starting_opencl.result()
        host = _host(survey, driver, amd, opencl)
        judge = scanning.result()
    imported = [] if arguments.no_trials else imports.import_each(python, judge.stack, target)

    report.describe("machine", describe_machine(python, about["version"], driver) + amd.describe())
    for tool in dict.fromkeys(choice.tool for choice in choices):
        describe_tool(report, [choice for choice in choices if choice.tool == tool])
    if lines := opencl.describe():
        report.describe("opencl", lines)
    report.describe("cache", ["Caches", *map(describe_cache, host.caches)])
    proven = [path for each in imported for path in each.libraries]
    report.add(judge.findings(_destination(driver), survey, host, proven))
    report.add(_try_tritons_build(judge, survey, choices, about, for_amd=bool(amd.gpus)))
    if arguments.no_trials:
        report.add([not_checked("imports and kernels", "Leave out --no-trials.")])
        return
    outcomes = [f"  {each.name}: {'failed' if each.fault else 'imports'}" for each in imported]
    if outcomes:
        report.describe("imports", ["Imports", *outcomes])
    report.add(imports.findings_of(imported, python, target))
    try_import_orders(report, python, judge.inventory.llvm_clashes(), environment)
    try_kernels(report, choices, driver, amd, opencl)


def _try_tritons_build(
    judge: Judge, survey: Any, choices: list[Choice], about: dict[str, Any], for_amd: bool
) -> Iterable[Finding]:
    compiler = winner_among(choices, "Triton", "C compiler")
    if not compiler:  # There is no Triton, or a rule has said that there is no compiler.
        return []
    [libcuda] = [each for each in choices if (each.user, each.tool) == ("Triton", "libcuda")]
    folders = [os.path.dirname(c.path) for c in libcuda.candidates if os.path.isfile(c.path)]
    triton = survey.triton_folder()
    build = TritonBuild(
        triton,
        numbers_in(survey.triton_version()),
        compiler,
        about["headers"],
        about["prefix"],
        folders,
        for_amd=for_amd and not folders and os.path.isdir(f"{triton}/backends/amd"),
    )
    return build.check(judge.check_built)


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


def _host(survey: Any, driver: Driver, amd: AmdStack, opencl: OpenClStack) -> Host:
    return Host(
        has_gpu_device=os.path.exists(GPU_DEVICE) or bool(driver.gpus),
        driver_fault=driver.fault,
        caches=inspect_caches(has_triton=bool(survey.triton_folder())),
        hip_fault=amd.fault,
        unsupported_amd_gpus=[gpu.why_unsupported for gpu in amd.gpus if gpu.why_unsupported],
        opencl_fault=opencl.fault,
        opencl_crash=opencl.crash,
    )


def _destination(driver: Driver) -> Destination:
    gpus = sorted({gpu["target"] for gpu in driver.gpus})
    return on_this_machine(Destination(driver=driver.version, driver_cuda=driver.cuda, gpus=gpus))
