"""Every benchmark: a kernel, its sizes, its configurations and its right answer."""

from benchmarks.cases import attention, elementwise, generated, matmul, rows, serving

FILES = (elementwise, rows, generated, matmul, attention, serving)
CASES = {case.name: case for file in FILES for case in file.CASES}
