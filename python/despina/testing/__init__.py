"""Timing kernels, comparing their results and reporting on them."""

from despina.testing.compare import assert_close
from despina.testing.peaks import (
    get_dram_gbps,
    get_max_simd_tflops,
    get_max_tensorcore_tflops,
    nvsmi,
)
from despina.testing.report import Benchmark, Mark, perf_report
from despina.testing.timing import do_bench, do_bench_cudagraph, do_bench_on_host

__all__ = [
    "Benchmark",
    "Mark",
    "assert_close",
    "do_bench",
    "do_bench_cudagraph",
    "do_bench_on_host",
    "get_dram_gbps",
    "get_max_simd_tflops",
    "get_max_tensorcore_tflops",
    "nvsmi",
    "perf_report",
]
