"""The kernel that `doctor` runs on each device: run this module with the name of one."""

import array
import sys
import time

import despina
import despina.language as tl
from despina import _native, devices
from despina.runtime import use_device

ROWS, COLUMNS = 4, 100


class _Floats:
    """Host memory that a kernel accepts, so that the trial needs neither NumPy nor PyTorch."""

    dtype = "float32"

    def __init__(self, values: list[float]) -> None:
        self.values = array.array("f", values)
        self.nbytes = self.values.itemsize * len(values)

    def data_ptr(self) -> int:
        return self.values.buffer_info()[0]


@despina.jit
def sum_squares(rows: tl.tensor, sums: tl.tensor, columns: int) -> None:
    row = tl.program_id(0)
    offsets = tl.arange(0, 128)
    values = tl.load(rows + row * columns + offsets, mask=offsets < columns, other=0.0)
    tl.store(sums + row, tl.sum(values * values, axis=0))


def self_tests() -> str:
    """Of a GPU of a family that Despina has never run on. Later compiles follow these verdicts."""
    target = devices.gpu_target(0)
    if target.backend == "cuda" and not _native.nvidia.is_untried(target.arch):
        return ""
    vendor = _native.amd if target.backend == "hip" else _native.nvidia
    verdicts = vendor.self_tests(0, target.arch)
    if failures := [f"{path} is not used, as {why}" for path, why in verdicts if why]:
        sys.exit(f"error: the result is right, but {'; '.join(failures)}")
    return "".join(f"; {path} passes its self-test" for path, _ in verdicts)


def main(device: str) -> None:
    # Small whole numbers keep every order of summation exact.
    values = [float(index % 17) for index in range(ROWS * COLUMNS)]
    expected = [
        sum(value * value for value in values[row * COLUMNS : (row + 1) * COLUMNS])
        for row in range(ROWS)
    ]
    sums = _Floats([0.0] * ROWS)
    start = time.perf_counter()
    with use_device(device):
        sum_squares[(ROWS,)](_Floats(values), sums, COLUMNS)
    if list(sums.values) != expected:
        sys.exit(f"error: the result is {list(sums.values)}, not {expected}")
    milliseconds = (time.perf_counter() - start) * 1000
    print(f"right, in {milliseconds:.0f} ms{self_tests() if device == 'cuda' else ''}")


if __name__ == "__main__":
    main(sys.argv[1])
