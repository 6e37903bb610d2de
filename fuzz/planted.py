"""Shows that the random kernels catch bugs: plants each in a copy of the tree and runs them."""

import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from fuzz.compare import ANALYSIS

ROOT = Path(__file__).parent.parent
SEEDS = 300


@dataclass(frozen=True)
class Bug:
    name: str
    file: str
    right: str
    wrong: str
    devices: str = "sm_80,sm_90"


BUGS = [
    Bug(
        "a layout rule: a change of layout forgets that elements may cross warps",
        "src/gpu/convert.cpp",
        "if (crosses_warps_) return false;",
        "if (crosses_warps_ && crosses_lanes_) return false;",
    ),
    Bug(
        "a barrier: nothing orders a loop's iteration after the one before",
        "src/gpu/barriers.cpp",
        "guard(region, inside);",
        "guard(region, {});",
    ),
    Bug(
        "a divisibility fact: a sum is as divisible as its more divisible term",
        "src/opt/access_rules.cpp",
        ": 1);\n      along.divisibility = std::min(",
        ": 1);\n      along.divisibility = std::max(",
        f"{ANALYSIS},sm_80",
    ),
]


def fuzz(tree: Path, devices: str) -> str:
    """Builds the tree, and returns the fuzzer's last line."""
    subprocess.run(
        ["cmake", "--build", tree / "build", "--target", "_native"],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    # Without -S, an editable installation would come before the copy.
    command = [sys.executable, "-S", "-m", "fuzz", f"--count={SEEDS}", f"--devices={devices}"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tree / "python"), *sys.path])}
    run = subprocess.run(
        [*command, "--shrink=0"], cwd=tree, env=environment, stdout=subprocess.PIPE
    )
    return run.stdout.decode().splitlines()[-1]


def main() -> int:
    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder) / "tree"
        shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns(".*", "build", "*.so"))
        options = ["-GNinja", "-DDESPINA_PYTHON=ON", f"-DPython_EXECUTABLE={sys.executable}"]
        subprocess.run(
            ["cmake", "-S", tree, "-B", tree / "build", *options],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        for bug in BUGS:
            path = tree / bug.file
            source = path.read_text()
            if source.count(bug.right) != 1:
                sys.exit(f"{bug.file} must hold this exactly once: {bug.right}")
            path.write_text(source.replace(bug.right, bug.wrong))
            verdict = fuzz(tree, bug.devices)
            path.write_text(source)
            print(f"{bug.name}\n    {verdict}", flush=True)
            missed += verdict.endswith(" 0 failed")
    return missed


if __name__ == "__main__":
    sys.exit(main())
