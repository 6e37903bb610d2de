"""Times a launch with each of several wheels, in turns: `python compare_launches.py A.whl B.whl`.

It launches on the GPU if PyTorch has one, and else on the CPU with NumPy.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

TURNS = 7
# A module, a constant and a cell: each launch checks that they are what it was compiled with.
TIMER = """
import importlib.util, timeit
import despina, despina.language as tl

SCALE = tl.constexpr(2.0)

def make(shift):
    @despina.jit
    def add(x, y, out, n, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        total = tl.load(x + at, mask=at < n) * SCALE + tl.load(y + at, mask=at < n)
        tl.store(out + at, total + shift, mask=at < n)
    return add

if importlib.util.find_spec("torch") and __import__("torch").cuda.is_available():
    import torch
    x, y, out = (torch.ones(16, device="cuda") for _ in range(3))
else:
    import numpy
    x, y, out = (numpy.ones(16, "float32") for _ in range(3))
add = make(tl.constexpr(1.0))
seconds = min(timeit.repeat(lambda: add[(1,)](x, y, out, 16, BLOCK=16), number=500, repeat=200))
assert float(out[0]) == 4
print(seconds / 500 * 1e6)
"""


def main(wheels: list[str]) -> None:
    times: dict[str, list[float]] = {wheel: [] for wheel in wheels}
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "timer.py")
        script.write_text(TIMER)
        for index, wheel in enumerate(wheels):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(f"{folder}/{index}")
        for index, wheel in list(enumerate(wheels)) * TURNS:
            variables = os.environ | {"PYTHONPATH": f"{folder}/{index}"}
            times[wheel].append(
                float(subprocess.check_output([sys.executable, script], env=variables))
            )
    first = statistics.median(times[wheels[0]])
    for wheel, each in times.items():
        median = statistics.median(each)
        print(
            f"{median:.3f} µs ({min(each):.3f} to {max(each):.3f}), {median / first:.3f}: {wheel}"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
