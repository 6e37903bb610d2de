"""Runs the same kernels under Despina and Triton, checks the results and prints ratios."""

import argparse
import importlib.metadata
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import despina
from benchmarks import report
from benchmarks.cases import CASES

SECTIONS = {
    "speed": "run time in microseconds, with the L2 cache flushed",
    "compile": "source to PTX, and the growth of the process",
    "cold": "a first call, with every cache empty",
    "start": "launch, import and a process's first kernel",
    "interpreter": "checked mode against Triton's interpreter",
}
WITHOUT_GPU = {"compile", "interpreter"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; speed by default"
    )
    parser.add_argument("-k", dest="pattern", default="", help="a regular expression for names")
    parser.add_argument("--tune", action="store_true", help="time every configuration")
    parser.add_argument("--json", type=Path, help="where to save the results")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    arguments.sections = arguments.sections or ["speed"]
    arguments.names = [
        name
        for name, case in CASES.items()
        if re.search(arguments.pattern, f"{name} {case.family}")
    ]
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no section is called {', '.join(sorted(unknown))}")
    if "interpreter" in arguments.sections and len(arguments.sections) > 1:
        parser.error("interpreter runs alone, since Triton chooses its mode as it is imported")
    if not arguments.names:
        parser.error(f"no benchmark matches; they are {', '.join(CASES)}")
    return arguments


def machine(needs_gpu: bool) -> dict[str, str]:
    facts = {"despina": despina.release, "triton": importlib.metadata.version("triton")}
    if needs_gpu:
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        facts["gpu and driver"] = subprocess.check_output(query, text=True).splitlines()[0]
        facts["torch"] = importlib.metadata.version("torch")
    return facts


def measurements(section: str, arguments: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    """Modules are imported here because only some need PyTorch."""
    # With half of the cores idle, one timed compilation does not slow another.
    timed_workers = max(arguments.workers // 2, 1)
    if section == "speed":
        from benchmarks import speed

        return speed.run(arguments.names, arguments.tune, arguments.workers)
    if section == "compile":
        from benchmarks import compile_time

        return compile_time.run(arguments.names, timed_workers)
    if section == "interpreter":
        from benchmarks import interpreter

        return interpreter.run(arguments.names)
    from benchmarks import latency

    return (
        latency.run_cold(arguments.names, timed_workers)
        if section == "cold"
        else latency.run_start()
    )


def main() -> int:
    arguments = parse_arguments()
    saved: dict[str, Any] = {"machine": machine(not WITHOUT_GPU.issuperset(arguments.sections))}
    print(", ".join(f"{name} {value}" for name, value in saved["machine"].items()), flush=True)
    summaries = []
    for section in arguments.sections:
        is_speed = section == "speed"
        print(f"\n{section}: {SECTIONS[section]}", flush=True)
        if is_speed:
            print(report.SPEED_HEADING, flush=True)
        results = saved[section] = {}
        for name, result in measurements(section, arguments):
            results[name] = result
            print((report.speed_row if is_speed else report.time_row)(name, result), flush=True)
            if arguments.json:
                arguments.json.write_text(json.dumps(saved, indent=1) + "\n")
        if section != "start":
            summaries.append(
                report.speed_summary(results) if is_speed else report.time_summary(section, results)
            )
    print("", *summaries, sep="\n")
    results_of_all = [
        result for section in arguments.sections for result in saved[section].values()
    ]
    return int(any(map(report.despina_failed, results_of_all)))


if __name__ == "__main__":
    sys.exit(main())
