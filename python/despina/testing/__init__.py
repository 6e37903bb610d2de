"""Timing kernels, comparing their results and reporting on them."""

from despina.compat.testing import cublas, cuda_memcheck, do_bench_cudagraph_proton, do_bench_proton
from despina.runtime.timing import (
    _summarize_statistics,
    cuda_graph_without_gc,
    do_bench,
    do_bench_cudagraph,
    do_bench_on_host,
)
from despina.testing.compare import assert_close
from despina.testing.peaks import (
    get_dram_gbps,
    get_max_simd_tflops,
    get_max_tensorcore_tflops,
    nvsmi,
    set_gpu_clock,
)
from despina.testing.report import Benchmark, Mark, perf_report

__all__ = [
    "Benchmark",
    "Mark",
    "_summarize_statistics",
    "assert_close",
    "cublas",
    "cuda_graph_without_gc",
    "cuda_memcheck",
    "do_bench",
    "do_bench_cudagraph",
    "do_bench_cudagraph_proton",
    "do_bench_on_host",
    "do_bench_proton",
    "get_dram_gbps",
    "get_max_simd_tflops",
    "get_max_tensorcore_tflops",
    "nvsmi",
    "perf_report",
    "set_gpu_clock",
]
