"""What a launch costs with each of several wheels: `python -m release.compare_launches A B`.

It launches on the tests' stand-in for NVIDIA's driver, which costs next to nothing, so the ratio is
that of Despina's own work. It needs NumPy, a C compiler and valgrind.
"""

import os
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

DRIVER = Path(__file__).parents[1] / "tests/runtime/fake_cuda.c"
TURNS = 5
BATCH, BATCHES = 200, 50
# A module, a constant and a cell: each launch checks that they are what it was compiled with.
LAUNCHER = f"""
import sys, timeit
import despina, despina.language as tl, numpy

SCALE = tl.constexpr(2.0)

def make(shift):
    @despina.jit
    def add(x, y, out, n, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        total = tl.load(x + at, mask=at < n) * SCALE + tl.load(y + at, mask=at < n)
        tl.store(out + at, total + shift, mask=at < n)
    return add

x, y, out = (despina.to_device(numpy.ones(16, "float32"), 0) for _ in range(3))
add = make(tl.constexpr(1.0))
launch = lambda: add[(1,)](x, y, out, 16, BLOCK=16)
print(min(timeit.repeat(launch, number={BATCH}, repeat=int(sys.argv[1]))) / {BATCH} * 1e6)
"""


def launch(folder: Path, batches: int, *starter: str) -> subprocess.CompletedProcess[str]:
    variables = {
        "PYTHONPATH": str(folder),
        "PYTHONHASHSEED": "0",
        "OPENBLAS_NUM_THREADS": "1",
        "DESPINA_CACHE_DIR": str(folder / "cache"),
        "DESPINA_LIBCUDA": str(folder.parent / "libcuda.so.1"),
        "PATH": os.environ["PATH"],
    }
    command = [*starter, sys.executable, str(folder.parent / "launcher.py"), str(batches)]
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=True)


def instructions(folder: Path) -> float:
    """Of one launch. The difference between two runs leaves out starting and compiling."""
    counter = ("valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null")
    reports = [launch(folder, batches, *counter).stderr for batches in (1, 1 + BATCHES)]
    few, many = (int(re.findall(r"refs: +([\d,]+)", each)[0].replace(",", "")) for each in reports)
    return (many - few) / (BATCH * BATCHES)


def main(wheels: list[str]) -> None:
    with tempfile.TemporaryDirectory() as work:
        Path(work, "launcher.py").write_text(LAUNCHER)
        driver = f"{work}/libcuda.so.1"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", driver, DRIVER], check=True)
        folders = [Path(work, str(index)) for index in range(len(wheels))]
        for wheel, folder in zip(wheels, folders, strict=True):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(folder)
        turns = [[float(launch(each, 500).stdout) for each in folders] for _ in range(TURNS)]
        times = [min(each) for each in zip(*turns, strict=True)]
        counts = [instructions(each) for each in folders]
    for wheel, time, count in zip(wheels, times, counts, strict=True):
        print(
            f"{time:.3f} µs ({time / times[0]:.3f}), "
            f"{count:,.0f} instructions ({count / counts[0]:.3f}): {wheel}"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
