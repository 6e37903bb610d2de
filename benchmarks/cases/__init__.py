"""Every benchmark: a kernel, its sizes, its configurations and its right answer."""

from benchmarks.cases import attention, elementwise, matmul, rows

CASES = {case.name: case for file in (elementwise, rows, matmul, attention) for case in file.CASES}
