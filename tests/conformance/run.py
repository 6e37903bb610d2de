"""Runs Triton's own tests on Despina and compares the outcome with a baseline.

    python tests/conformance/run.py PATH/TO/TRITON --workers 16

The baseline has a heading, then one row for each test: its file below `python/test`, its name, and
the number of its cases that Triton passes. Only those tests are run, with every cache empty.
Gluon's suites have no baseline: every case counts that does not skip itself.
The tests need PyTorch, and pytest-xdist for more than one worker.
"""

from __future__ import annotations

import argparse
import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Set
from pathlib import Path
from typing import Any

Test = tuple[str, str]
Records = list[dict[str, Any]]

SUITES = {
    "language": ("unit/language", "unit/runtime"),
    # Gluon's test_frontend.py only reads Triton's IR.
    "gluon": ("gluon", "--ignore=gluon/test_frontend.py"),
    "gluon-tutorials": ("tutorials", "-o", "python_files=[0-9]*.py"),
    "gluon-examples": ("examples", "-o", "python_files=[0-9]*.py blackwell_kernels.py"),
}
AMD_DEVICES = ("gfx942", "gfx950", "gfx1151", "gfx1201")
DEVICES = ("cuda", "cpu", "interpreter", "sm_80", "sm_90", "sm_100", "sm_103", "sm_120")
AMD_FILES = ("test_gluon_cdna4.py", "test_warp_pipeline_gfx9.py")
CACHES = ("DESPINA_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
COUNTED = ("passed", "text only")
OUTCOMES = (*COUNTED, "skipped", "wrong value", "failed", "crashed", "timed out")


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="Other options, such as -k, go to pytest.",
    )
    parser.add_argument("checkout", type=Path, help="a checkout of Triton")
    parser.add_argument("--suite", choices=SUITES, default="language")
    parser.add_argument("--baseline", type=Path, help="in place of the suite's own")
    parser.add_argument(
        "--record", action="store_true", help="run every test, and write the baseline"
    )
    parser.add_argument("--device", choices=DEVICES + AMD_DEVICES, default="cuda")
    parser.add_argument("--executor", action="store_true", help="in the simulator's place")
    parser.add_argument("--largest", type=int, default=0, help="cuts the sizes of cases to this")
    parser.add_argument("--libraries", type=Path, help="the folder that holds sglang and vllm")
    parser.add_argument("--on-triton", action="store_true", help="test the installed Triton")
    parser.add_argument("--workers", type=int, default=0, help="0 runs in one process")
    parser.add_argument("--cases", type=int, default=0, help="at most this many of each test")
    parser.add_argument("--case-timeout", type=int, default=120, help="in seconds")
    parser.add_argument("--log", type=Path, help="keeps each case's outcome here, as JSON lines")
    arguments, for_pytest = parser.parse_known_args()
    if arguments.baseline is None and arguments.suite == "language":
        arguments.baseline = Path(__file__).with_name("baseline.tsv")
    if arguments.record and arguments.baseline is None:
        parser.error(f"--record needs --baseline for the suite {arguments.suite}")
    if arguments.executor and not arguments.device.startswith("sm_"):
        parser.error("--executor needs a --device such as sm_100")
    if not (arguments.checkout / "python/test/unit").is_dir():
        parser.error(
            f"{arguments.checkout} is not a checkout of Triton: it has no python/test/unit"
        )
    if arguments.baseline and not arguments.record and not arguments.baseline.is_file():
        parser.error(f"there is no file {arguments.baseline}")
    return arguments, for_pytest


def read_baseline(path: Path) -> dict[Test, int]:
    rows = (line.split("\t") for line in path.read_text("utf-8-sig").splitlines()[1:] if line)
    return {(file, name): int(cases) for file, name, cases in rows}


def write_baseline(path: Path, counts: dict[Test, int]) -> None:
    rows = (f"{file}\t{name}\t{count}\n" for (file, name), count in sorted(counts.items()))
    path.write_text("file\ttest\tcases\n" + "".join(rows))


def run_pytest(
    arguments: argparse.Namespace, tests: list[Test], log: Path, extra: list[str]
) -> int:
    settings = {
        "suite": arguments.suite,
        "tests": tests,
        "device": arguments.device,
        "executor": arguments.executor,
        "largest": arguments.largest,
        "on_triton": arguments.on_triton,
        "cases": arguments.cases,
        "timeout": arguments.case_timeout,
        "log": str(log.resolve()),
    }
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    search_path = [Path(__file__).parent, *(Path(entry) for entry in inherited if entry)]
    search_path.append(arguments.checkout / "python/triton_kernels")
    environment = os.environ | {
        "DESPINA_CONFORMANCE_LIBRARIES": str(arguments.libraries.resolve())
        if arguments.libraries
        else "",
        "DESPINA_CONFORMANCE": json.dumps(settings),
        "PYTHONPATH": os.pathsep.join(str(entry.resolve()) for entry in search_path),
    }
    if arguments.executor:
        library = runpy.run_path(str(Path(__file__).parents[1] / "executor/library.py"))["library"]
        environment |= {"DESPINA_LIBCUDA": str(library()), "DESPINA_EXECUTOR_GPU": arguments.device}
    command = [sys.executable, *([] if arguments.on_triton else ["-m", "despina", "run"])]
    command += ["-m", "pytest", "-p", "conformance_plugin"]
    command += ["-p", "no:cacheprovider", "--assert=plain", "--tb=no", "-qq", "-rN", "-W", "ignore"]
    command += ["--rootdir=.", "--confcutdir=.."]
    command += ["--device", "cuda" if arguments.device == "cuda" else "cpu"]
    command += ["--continue-on-collection-errors"]
    if arguments.workers:
        command += ["-n", str(arguments.workers), "--max-worker-restart=200"]
    command += [*(sorted({file for file, _ in tests}) or SUITES[arguments.suite]), *extra]
    # The fixtures lie beside the checkout's own package, which must not be the one imported.
    with tempfile.TemporaryDirectory() as copy:
        shutil.copy(arguments.checkout / "python/conftest.py", copy)
        folder = shutil.copytree(arguments.checkout / "python/test", Path(copy, "test"))
        if arguments.suite == "gluon" and arguments.device.startswith("gfx"):
            for name in AMD_FILES:
                shutil.copy(
                    arguments.checkout / "third_party/amd/python/test" / name, folder / "gluon"
                )
        if arguments.suite == "gluon-tutorials":
            shutil.copytree(arguments.checkout / "python/tutorials/gluon", folder / "tutorials")
        if arguments.suite == "gluon-examples":
            shutil.copytree(arguments.checkout / "python/examples/gluon", folder / "examples")
            shutil.copy(Path(__file__).with_name("blackwell_kernels.py"), folder / "examples")
        return subprocess.run(command, cwd=folder, env=environment, check=False).returncode


def read_cases(log: Path) -> dict[Test, Records]:
    """The worst outcome of each case, by test."""
    worst: dict[str, dict[str, Any]] = {}
    for record in map(json.loads, log.read_text().splitlines()):
        known = worst.setdefault(record["case"], record)
        if OUTCOMES.index(record["outcome"]) > OUTCOMES.index(known["outcome"]):
            worst[record["case"]] = record
    by_test = defaultdict(list)
    for case, record in worst.items():
        file, _, name = case.partition("[")[0].partition("::")
        by_test[file, name].append(record)
    return by_test


def count_cases(by_test: dict[Test, Records], outcomes: Set[str]) -> dict[Test, int]:
    counts = {test: sum(r["outcome"] in outcomes for r in rs) for test, rs in by_test.items()}
    return {test: count for test, count in counts.items() if count}


def report_estimate(by_test: dict[Test, Records]) -> None:
    """A case of a sample stands for its share of its test's cases."""
    weights = {test: max(r["weight"] for r in records) for test, records in by_test.items()}
    met, wanted = (
        sum(count * weights[test] for test, count in count_cases(by_test, outcomes).items())
        for outcomes in (set(COUNTED), set(OUTCOMES) - {"skipped"})
    )
    print(f"by each test's size, about {met / max(wanted, 1):.1%} of {wanted:.0f} cases")


def report(baseline: dict[Test, int], by_test: dict[Test, Records]) -> bool:
    """Prints what fell short and the totals. Returns whether every case that ran was right."""
    cases_met = tests_met = 0
    for test, records in sorted(by_test.items()):
        counted = sum(record["outcome"] in COUNTED for record in records)
        wanted = baseline.get(test, 0)
        cases_met += min(counted, wanted)
        tests_met += 0 < wanted <= counted
        quiet = ("passed", "skipped") if counted >= wanted else ("passed",)
        reasons = Counter((r["outcome"], r["reason"]) for r in records if r["outcome"] not in quiet)
        if reasons:
            print(f"{test[0]}::{test[1]}: {counted} of {wanted}")
        for (outcome, reason), count in reasons.most_common(5):
            print(f"    {count} {outcome}: {reason}")
    totals = Counter(record["outcome"] for records in by_test.values() for record in records)
    all_cases = sum(baseline.values())
    print("\n" + ", ".join(f"{totals[outcome]} {outcome}" for outcome in OUTCOMES))
    print(f"{cases_met} of the baseline's {all_cases} cases ({cases_met / max(all_cases, 1):.1%})")
    print(f"{tests_met} of its {len(baseline)} tests in full")
    return totals.keys() <= {*COUNTED, "skipped"}


def main() -> int:
    arguments, for_pytest = parse_arguments()
    runs_all = arguments.record or arguments.baseline is None
    baseline = {} if runs_all else read_baseline(arguments.baseline)
    with tempfile.TemporaryDirectory() as scratch:
        log = arguments.log or Path(scratch, "cases.jsonl")
        log.write_text("")
        os.environ.update({name: str(Path(scratch, name)) for name in CACHES})
        started = time.monotonic()
        status = run_pytest(arguments, list(baseline), log, for_pytest)
        by_test = read_cases(log)
    if arguments.record:
        baseline = count_cases(by_test, {"passed"})
        write_baseline(arguments.baseline, baseline)
    elif runs_all:
        baseline = count_cases(by_test, set(OUTCOMES) - {"skipped"})
    clean = report(baseline, by_test)
    if arguments.cases:
        report_estimate(by_test)
    print(f"{time.monotonic() - started:.0f} s on {arguments.device}")
    return 0 if clean and status == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
