"""`despina export`, with each result compiled as C and called."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest
from runtime_support import HERE, python

import despina

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
needs_llvm = pytest.mark.skipif(
    bool(despina.runtime.available_devices()["cpu"]), reason="needs LLVM"
)

KERNELS = """
import numpy as np
import triton
import triton.language as tl
from triton.language.extra import libdevice

@triton.jit
def scale(out, x, n, new, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, tl.load(x + offsets, offsets < n) * new, offsets < n)

@triton.jit(debug=True)
def gamma(x):
    tl.device_assert(tl.load(x) > 0, "positive */ ??/")
    tl.store(x, libdevice.tgamma(tl.load(x)))

def prefer_the_block_nearest_n(call, quantiles):
    call()
    return [abs(marks[0] - size)] * 3

@triton.autotune([triton.Config({"BLOCK": b}) for b in (16, 64)], ["n"],
                 do_bench=prefer_the_block_nearest_n)
@triton.heuristics({"EVEN": lambda named: named["n"] % named["BLOCK"] == 0})
@triton.jit
def mark(out, n, step, SIGN: tl.constexpr, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    tl.store(out, BLOCK)
    tl.store(out + 1, EVEN)
    tl.store(out + 2, SIGN * step)

if __name__ == "__main__":
    marks = np.zeros(4, "i4")
    for size in (16, 70):
        mark[(1,)](marks, size, 1, SIGN=-1)
    for dtype in ("f4", "f2"):
        scale[(1,)](np.zeros(32, dtype), np.zeros(32, dtype), 32, 2.0, 64)
"""


@pytest.fixture
def export(tmp_path):
    (tmp_path / "my kernels.py").write_text(KERNELS)

    def run(*arguments, status=0):
        command = ["-m", "despina", "export", "-o", "out/ops", *arguments]
        return python(*command, cwd=tmp_path, status=status)

    return run


def compile_c(tmp_path, *arguments):
    flags = ["-O1", "-Wall", "-Wextra", "-Werror", "-pthread"]
    subprocess.run(["cc", *flags, *arguments, "-lm", "-ldl"], cwd=tmp_path, check=True)


def library(tmp_path):
    compile_c(tmp_path, "-shared", "-fPIC", "out/ops.c", "-o", "ops.so")
    subprocess.run(["c++", "-fsyntax-only", "-xc++", "out/ops.h"], cwd=tmp_path, check=True)
    return ctypes.CDLL(str(tmp_path / "ops.so"))


def address(array):
    return ctypes.c_void_p(array.ctypes.data)


@needs_llvm
def test_typed_signatures_on_the_cpu(export, tmp_path):
    export(
        *("my kernels.py:scale", "my kernels.py:gamma", "-t", "cpu"),
        *("-s", "scale: *fp32:16, *fp32:16, i32:16, fp32, 256", "-s", "gamma: *fp32"),
        *("-s", "scale: *fp32:16, *fp32, i32, fp32, 256"),
        *("-g", "scale: cdiv(n, BLOCK)", "-g", "gamma: 1"),
    )
    prototype = "int ops_scale(float* out, const float* x, int32_t n, float new_);"
    assert prototype in (tmp_path / "out/ops.h").read_text()
    ops, x = library(tmp_path), np.arange(3_000_001, dtype="f4")
    for start in (0, 1):
        out, source = np.zeros(3_000_001, "f4"), x[start:-1]
        assert ops.ops_scale(address(out), address(source), source.size, ctypes.c_float(2)) == 0
        np.testing.assert_array_equal(out[: source.size], 2 * source)
        assert out[-1] == 0
    assert ops.ops_scale(address(out[1:]), address(x), 4, ctypes.c_float(2)) == -1
    assert (ops.ops_gamma(address(x[5:])), x[5]) == (0, 24)
    assert ops.ops_gamma(address(x)) == -5


@needs_llvm
def test_a_recorded_run_keeps_its_tuning(export, tmp_path):
    printed = export("-t", "cpu", "-g", "mark: 1", "--record", "my kernels.py").stdout
    assert "ops_mark, ops_scale_fp32, ops_scale_fp16" in printed
    ops, out = library(tmp_path), np.zeros(4, "i4")

    def mark(n, step, sign):
        return ops.ops_mark(address(out), n, step, ctypes.c_int64(sign)) or out[:3].tolist()

    assert mark(16, 1, -1) == [16, 1, -1]
    assert mark(70, -9, -1) == [64, 0, 9]
    assert mark(32, 1, -1) == -1, "the heuristic was never asked about 32"
    assert mark(16, 1, 1) == -1
    half, one = np.ones(9, "f2"), ctypes.c_int64(1)
    arguments = address(half[1:]), address(half[1:]), 7, ctypes.c_float(3), ctypes.c_int64(64)
    assert ops.ops_scale_fp16(one, one, one, *arguments) == 0
    assert half.tolist() == [1] + [3] * 7 + [1]


CALLER = r"""
#include <stdio.h>
#include "out/ops.h"
extern uint64_t fake_state[];
int main(void) {
  int status = ops_scale((void*)7, (float*)256, (float*)512, 1000, 1.0f);
  printf("%d", status);
  for (int i = 0; i < 17; ++i) printf(" %llu", (unsigned long long)fake_state[i]);
}
"""


def test_a_gpu_export_needs_only_the_driver(export, tmp_path):
    export("my kernels.py:scale", "-s", "*fp32,*fp32,i32,fp32,256,num_warps=2", "-g", "n//BLOCK,2")
    (tmp_path / "main.c").write_text(CALLER)
    driver = ["-shared", "-fPIC", "-w", HERE / "fake_cuda.c", "-Wl,-soname,libcuda.so.1"]
    compile_c(tmp_path, *driver, "-o", "libcuda.so.1")
    compile_c(tmp_path, "main.c", "out/ops.c", "libcuda.so.1")
    printed = subprocess.check_output([tmp_path / "a.out"], env={"LD_LIBRARY_PATH": tmp_path})
    status, *state = map(int, printed.split())
    assert (status, state[:6]) == (0, [3, 2, 1, 64, 0, 7])
    assert state[13:] == [256, 512, 1000, 0x3F800000]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--record"),
        (["my kernels.py:gamma", "-s", "*fp32", "-t", "cpu,sm_80"], "one of each"),
        (["my kernels.py:gamma", "-s", "*fp32", "-g", "size"], "cannot use `size`"),
    ],
)
def test_mistakes_write_nothing(export, tmp_path, arguments, message):
    assert message in export(*arguments, status=1).stderr
    assert not (tmp_path / "out").exists()


@needs_llvm
def test_names_that_c_or_its_library_has_taken(export, tmp_path):
    names = "NULL _Bool co_await int32_t INT32_MAX __LINE__ M_SQRT1_2 sched_priority not_eq".split()
    (tmp_path / "names.py").write_text(
        "import triton, triton.language as tl\n@triton.jit\n"
        f"def k(out, {', '.join(names)}, EXIT_FAILURE: tl.constexpr, NAN: tl.constexpr):\n"
        f"    tl.store(out, {' + '.join(names)} + NAN)\n"
    )
    signature = f"*i32, {'i32, ' * len(names)}1, 100"
    export("names.py:k", "-t", "cpu", "-s", signature, "-g", "EXIT_FAILURE")
    out = np.zeros(1, "i4")
    assert library(tmp_path).ops_k(address(out), *range(len(names))) == 0
    assert out[0] == 100 + sum(range(len(names)))
    subprocess.run(["c++", "-std=c++20", "-fsyntax-only", "out/ops.h"], cwd=tmp_path, check=True)


@needs_llvm
def test_a_barrier_past_the_limit_is_refused(export, tmp_path):
    (tmp_path / "meet.py").write_text(
        "import triton, triton.language as tl\n@triton.jit\ndef meet(count, n):\n"
        "    tl.atomic_add(count, 1)\n    while tl.atomic_add(count, 0) < n: pass\n"
    )
    export("meet.py:meet", "-t", "cpu", "-s", "*i32, i32", "-g", "n")
    ops, counts = library(tmp_path), np.zeros(2, "i4")
    assert ops.ops_meet(address(counts), 20) == 0
    assert ops.ops_meet(address(counts[1:]), 1100) == -6


@needs_llvm
def test_a_kernel_so_long_that_it_is_in_pieces(export, tmp_path):
    (tmp_path / "long.py").write_text(
        "import triton, triton.language as tl\n@triton.jit\ndef count(x):\n"
        "    at = x + tl.arange(0, 128)\n"
        "    for i in tl.static_range(600): tl.store(at, tl.load(at + i % 2 * 128) + i)\n"
    )
    export("long.py:count", "-t", "cpu", "-s", "*i32", "-g", "1")
    assert "piece1" in (tmp_path / "out/ops.c").read_text()
    x = np.arange(256, dtype="i4")
    assert library(tmp_path).ops_count(address(x)) == 0
    np.testing.assert_array_equal(x[:128], x[128:] + 599)


MATMUL = f"{HERE.parents[1]}/benchmarks/kernels/matmul.py:matmul"
MATMUL_SIGNATURE = (
    "*fp16:16, *fp16:16, *fp16:16, i32:16, i32:16, i32:16, i32:16, i32:1, i32:16, i32:1, i32:16, "
    "128, 256, 64, num_warps=8"
)
MATMUL_GRID = "cdiv(M, BLOCK_M) * cdiv(N, BLOCK_N)"
MATMUL_CALLER = r"""
#include <stdio.h>
#include <stdlib.h>
#include "out/ops.h"
extern uint64_t fake_state[];
extern int fake_refuses_maps, fake_map_trials;
int cuCtxPushCurrent_v2(intptr_t context);
int main(int count, char** words) {
  (void)count;
  cuCtxPushCurrent_v2(atoi(words[1]) + 1);
  fake_refuses_maps = atoi(words[2]);
  int status = 0;
  for (int i = 0; i < 2; ++i) {
    status |= ops_matmul(0, (void*)256, (void*)512, (void*)768, 4096, 4096, 64, atoi(words[3]), 1,
                         4096, 1, 4096);
  }
  printf("%d %d %d %d", status, fake_map_trials, (int)fake_state[0], (int)fake_state[12]);
}
"""


def test_an_export_uses_tensor_maps_where_they_work(export, tmp_path):
    export(MATMUL, "-s", MATMUL_SIGNATURE, "-g", MATMUL_GRID)
    (tmp_path / "main.c").write_text(MATMUL_CALLER)
    driver = ["-shared", "-fPIC", "-w", HERE / "fake_cuda.c", "-Wl,-soname,libcuda.so.1"]
    compile_c(tmp_path, *driver, "-o", "libcuda.so.1")
    compile_c(tmp_path, "main.c", "out/ops.c", "libcuda.so.1")

    def launched(device=0, refuses_maps=0, stride=64):
        """The status, and how many trials, programs and parameters there were."""
        command = [tmp_path / "a.out", *map(str, (device, refuses_maps, stride))]
        printed = subprocess.check_output(command, env={"LD_LIBRARY_PATH": tmp_path})
        return tuple(map(int, printed.split()))

    own, anchor_and_grid, maps = 9, 4, 3
    assert launched() == (0, 1, 256, own + anchor_and_grid + maps)
    assert launched(device=1) == (0, 1, 512, own)
    assert launched(refuses_maps=1) == (0, 0, 512, own)
    assert launched(stride=-64) == (0, 0, 512, own)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_an_exported_product_on_a_gpu(device, export, tmp_path):
    torch = pytest.importorskip("torch")
    export(MATMUL, "-s", MATMUL_SIGNATURE, "-g", MATMUL_GRID)
    ops = library(tmp_path)
    m, n, k = 3008, 2064, 208
    a, b = (torch.randint(-2, 3, shape, device="cuda").half() for shape in ((m, k), (k, n)))

    def multiply(first_row, stride):
        c = torch.zeros(m, n, dtype=torch.half, device="cuda")
        stream = torch.cuda.current_stream().cuda_stream
        pointers = map(ctypes.c_void_p, (stream, first_row.data_ptr(), b.data_ptr(), c.data_ptr()))
        assert ops.ops_matmul(*pointers, m, n, k, stride, 1, n, 1, n) == 0
        return c

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = multiply(a, k)
    graph.replay()
    assert torch.equal(captured, a @ b)
    assert torch.equal(multiply(a, k), a @ b)
    assert torch.equal(multiply(a[-1], -k), a.flip(0) @ b)
