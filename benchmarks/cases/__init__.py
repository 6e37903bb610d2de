"""Every benchmark: a kernel, its sizes, its configurations and its right answer."""

from benchmarks.cases import (
    attention,
    awkward,
    elementwise,
    generated,
    matmul,
    rows,
    serving,
    sizes,
)

FILES = (elementwise, rows, generated, matmul, attention, serving, sizes, awkward)
CASES = {case.name: case for file in FILES for case in file.CASES}
