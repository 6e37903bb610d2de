"""Times the checker: `python -m benchmarks.toolchain VENV`, for a venv with CUDA PyTorch."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

STORE_PATHS = 100_000
REFERENCES = 8
DESPINA = [sys.executable, "-m", "despina"]


def run_once(command: Sequence[str], expected_status: int) -> tuple[float, float, int]:
    """Returns seconds on the clock, seconds of processor time, and the peak memory in bytes."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != expected_status:
        sys.exit(f"{command} ended with {process.returncode}, not {expected_status}")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def measure(name: str, command: Sequence[str], runs: int, expected_status: int = 0) -> None:
    run_once(command, expected_status)  # Fills the page cache.
    clock, processor, memory = zip(
        *(run_once(command, expected_status) for _ in range(runs)), strict=True
    )
    print(
        f"{name:32}{statistics.median(clock):7.2f} s"
        f"{statistics.median(processor):7.2f} s of processor{max(memory) / 1e6:6.0f} MB"
    )


def write_closure(path: Path) -> None:
    """Its two deepest paths are builds of LLVM, so the audit must work out their added sizes."""
    chooser = random.Random(0)
    labels = [f"package{index}-1.0" for index in range(STORE_PATHS - 2)] + ["llvm-17"] * 2
    paths = [f"/nix/store/{chooser.getrandbits(128):032x}-{label}" for label in labels]
    with path.open("w") as file:
        for index, store_path in enumerate(paths):
            later = range(index + 1, STORE_PATHS)
            references = chooser.sample(later, min(REFERENCES, len(later)))
            record = {"narSize": 1 << 20, "references": [paths[each] for each in references]}
            file.write(("," if index else "[") + json.dumps({"path": store_path, **record}))
        file.write("]")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("venv")
    parser.add_argument("--archive", help="a large wheel or tarball to audit too")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    venv, runs = arguments.venv, arguments.runs

    measure("audit of the venv", [*DESPINA, "audit", venv], runs)
    measure(
        "sha256sum of the venv", ["find", venv, "-type", "f", "-exec", "sha256sum", "{}", "+"], 1
    )
    measure(
        "doctor, before its trials", [*DESPINA, "doctor", "--python", venv, "--no-trials"], runs
    )
    if arguments.archive:
        measure("audit of the archive", [*DESPINA, "audit", arguments.archive], runs)
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "closure.json")
        write_closure(listing)
        command = [*DESPINA, "audit", str(listing)]
        measure(f"audit of {STORE_PATHS:,} store paths", command, runs, expected_status=1)


if __name__ == "__main__":
    main()
