"""`despina doctor`: checks this machine and one Python environment on it."""

from __future__ import annotations

import argparse
import os
import platform
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from despina.toolchain import children
from despina.toolchain.amd import AmdStack, start_hip
from despina.toolchain.caches import inspect_caches
from despina.toolchain.children import ChildFailed
from despina.toolchain.facts import Destination, Environment, Host, Trouble, native
from despina.toolchain.installed import take_inventory
from despina.toolchain.opencl import OpenClStack, start_opencl
from despina.toolchain.report import Report, check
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
from despina.toolchain.trials import try_imports, try_kernels

GPU_DEVICE = "/dev/nvidiactl"


def doctor(arguments: argparse.Namespace, report: Report) -> None:
    python = _interpreter(arguments.python)
    try:
        about = children.ask(python, "describe_python")
    except ChildFailed as error:
        raise Trouble(f"{python} {error}") from None
    environment = Environment(package_folders=about["folders"], prefix=about["prefix"])
    with ThreadPoolExecutor() as pool:
        starting_driver = pool.submit(_start_driver, environment)
        starting_hip = pool.submit(start_hip, environment)
        starting_opencl = pool.submit(start_opencl, environment)
        taking_inventory = pool.submit(take_inventory, environment)
        driver, amd = starting_driver.result(), starting_hip.result()
        target = driver.gpus[0]["target"] if driver.gpus else ""
        survey = native.survey(environment, target, amd.processors)
        choices = choices_in(survey)
        opencl = starting_opencl.result()
        host = _host(survey, choices, about["headers"], driver, amd, opencl)
        inventory = taking_inventory.result()

    report.describe("machine", describe_machine(python, about["version"], driver) + amd.describe())
    for tool in dict.fromkeys(choice.tool for choice in choices):
        describe_tool(report, [choice for choice in choices if choice.tool == tool])
    if lines := opencl.describe():
        report.describe("opencl", lines)
    report.describe("cache", ["Caches", *map(describe_cache, host.caches)])
    report.add(check(inventory, _destination(driver), environment=environment, host=host))
    if not arguments.no_trials:
        try_imports(report, python, inventory.llvm_clashes(), environment)
        try_kernels(report, choices, driver, amd, opencl)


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


def _host(
    survey: Any,
    choices: list[Choice],
    headers: str,
    driver: Driver,
    amd: AmdStack,
    opencl: OpenClStack,
) -> Host:
    compiler = winner_among(choices, "Triton", "C compiler")
    return Host(
        survey,
        has_gpu_device=os.path.exists(GPU_DEVICE) or bool(driver.gpus),
        driver_fault=driver.fault,
        python_headers=headers,
        compiler_fault=children.compiler_fault(compiler.path) if compiler else "",
        caches=inspect_caches(has_triton=bool(survey.triton_folder())),
        hip_fault=amd.fault,
        unsupported_amd_gpus=[gpu.why_unsupported for gpu in amd.gpus if gpu.why_unsupported],
        opencl_fault=opencl.fault,
        opencl_crash=opencl.crash,
    )


def _destination(driver: Driver) -> Destination:
    return Destination(
        platform=f"linux-{platform.machine()}",
        glibc=platform.libc_ver()[1],
        driver=driver.version,
        driver_cuda=driver.cuda,
        gpus=sorted({gpu["target"] for gpu in driver.gpus}),
    )
