"""Tests and times Despina on this machine's NVIDIA GPU, and writes a report to send in."""

import argparse
import contextlib
import os
import platform
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import despina
from despina._native import runtime as native

ROOT = Path(__file__).parents[1]
#: Each holds a context on the card, and a random kernel may take 4.3 GiB.
WORKERS = 2
#: Of a step's output. Failures are named at the end, and the first ones explain the most.
FIRST_LINES, LAST_LINES = 150, 150
PASSED = "passed"


@dataclass(frozen=True)
class Step:
    title: str
    #: Python's arguments.
    command: str
    minutes: float


STEPS = (
    Step("Toolchain", "-m despina doctor", 5),
    Step(
        "Tests",
        f"-m pytest -q --tb=line -n {WORKERS} --devices=cuda -k cuda "
        "tests/kernels tests/language tests/gpu tests/emit",
        30,
    ),
    Step(
        "Random kernels",
        f"-m fuzz --devices cuda --count 3000 --seconds 600 --workers {WORKERS} --shrink 0",
        15,
    ),
    Step("Speed", "-m benchmarks speed", 30),
)


@dataclass(frozen=True)
class Outcome:
    step: Step
    verdict: str
    seconds: float
    output: str


def run(step: Step) -> Outcome:
    """In processes of its own, so that a crash or a hang costs only this step."""
    began = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        command = [sys.executable, "-u", *shlex.split(step.command)]
        child = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log, start_new_session=True)
        try:
            status = child.wait(step.minutes * 60)
            verdict = f"failed with status {status}" if status else PASSED
        except subprocess.TimeoutExpired:
            verdict = f"stopped after {step.minutes:g} minutes"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        log.seek(0)
        return Outcome(step, verdict, time.monotonic() - began, log.read())


def excerpt(output: str) -> str:
    """As a block of code, without the paths that would name the owner."""
    for folder, name in ((ROOT, "."), (Path.home(), "~")):
        output = output.replace(f"{folder}/", f"{name}/")
    lines = output.splitlines()
    if (left_out := len(lines) - FIRST_LINES - LAST_LINES) > 0:
        lines[FIRST_LINES:-LAST_LINES] = [f"({left_out} lines are left out)"]
    return "\n".join(f"    {line}" for line in lines)


def text_of(heading: str, outcomes: Sequence[Outcome]) -> str:
    lines = [heading, "", "| Step | Result | Seconds |", "|---|---|---|"]
    lines += [f"| {it.step.title} | {it.verdict} | {it.seconds:.0f} |" for it in outcomes]
    for each in outcomes:
        lines += ["", f"## {each.step.title}", "", f"`python {each.step.command}`", ""]
        lines.append(excerpt(each.output))
    return "\n".join(lines) + "\n"


def write_report(path: Path, heading: str, steps: Sequence[Step]) -> bool:
    """Whether all passed. The file is written after each step, in case the next hangs the card."""
    outcomes: list[Outcome] = []
    path.write_text(text_of(heading, outcomes))
    for step in steps:
        print(f"{step.title}: ", end="", flush=True)
        outcomes.append(run(step))
        print(outcomes[-1].verdict, flush=True)
        path.write_text(text_of(heading, outcomes))
    return all(each.verdict == PASSED for each in outcomes)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.card_report", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("card-report.md"))
    path = parser.parse_args().output
    if reason := native.cuda.unavailable_reason():
        parser.exit(2, f"there is no GPU to report on: {reason}\n")
    heading = (
        f"# Despina {despina.release} on {native.cuda.device_name(0)} ({native.cuda.target(0)})\n\n"
        f"Python {platform.python_version()}, on {platform.platform()}."
    )
    try:
        has_passed = write_report(path, heading, STEPS)
    except OSError as error:
        parser.exit(2, f"cannot write the report: {error}\n")
    print(f"The report is in {path}. Nothing has been sent.")
    return int(not has_passed)


if __name__ == "__main__":
    sys.exit(main())
