"""The life of a jit function: its caches, its hooks, the modes that it runs in."""

import gc
import multiprocessing
import pickle
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from runtime_support import fresh_add, fresh_put, python

import despina
import despina.language as tl
from despina.compiler import ASTSource, GPUTarget
from despina.errors import KernelFault

SCALE = tl.constexpr(2)


@despina.jit
def helper(x):
    return x + 1


@despina.jit
def other_helper(x):
    return x + 100


def scaled():
    @despina.jit
    def kernel(out):
        tl.store(out, helper(SCALE * 10))

    return kernel


def test_a_new_helper_is_compiled_in(monkeypatch):
    kernel, out = scaled(), np.zeros(1, "i4")
    kernel[(1,)](out)
    monkeypatch.setitem(globals(), "helper", other_helper)
    kernel[(1,)](out)
    assert out[0] == 120


def test_a_changed_constant_is_refused(monkeypatch):
    kernel, out = scaled(), np.zeros(1, "i4")
    first = kernel[(1,)](out)
    monkeypatch.setitem(globals(), "SCALE", tl.constexpr(2))
    assert kernel[(1,)](out) is first
    monkeypatch.setitem(globals(), "SCALE", tl.constexpr(3))
    with pytest.raises(RuntimeError, match="SCALE has changed"):
        kernel[(1,)](out)


def test_a_closure_is_watched_too():
    step = helper

    @despina.jit
    def kernel(out):
        tl.store(out, step(1))

    out = np.zeros(1, "i4")
    kernel[(1,)](out)
    step = other_helper
    kernel[(1,)](out)
    assert out[0] == 101


def test_the_log_says_why(monkeypatch, capsys):
    monkeypatch.setenv("DESPINA_LOG", "compile")
    add, x = fresh_add(), np.zeros(64, "f4")
    for n, options in ((32, {}), (48, {}), (33, {}), (33, {"BLOCK": 128}), (33, {"num_warps": 8})):
        add[(1,)](x, x, x, n, **options)
    assert [line.partition(" ms: ")[2] for line in capsys.readouterr().err.splitlines()] == [
        "it is the first launch",
        "`n` is i32 (not negative), and was i32 (divisible by 16 and not negative)",
        "`BLOCK` is the constant 128, and was the constant 64",
        "the option num_warps is 8, and was 4",
    ]


def test_variables_choose_the_mode_at_each_launch(monkeypatch):
    add, x = fresh_add(), np.ones(64, "f4")
    short = np.zeros(5, "f4")
    assert add[(1,)](short, x, x, 5).target.backend == "cpu"
    monkeypatch.setenv("DESPINA_SIMULATE", "sm_80")
    assert add[(1,)](short, x, x, 5).target == GPUTarget("cuda", 80, 32)
    monkeypatch.setenv("DESPINA_SIMULATE", "h100")
    with pytest.raises(ValueError, match="DESPINA_SIMULATE"):
        add[(1,)](short, x, x, 5)
    monkeypatch.delenv("DESPINA_SIMULATE")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with pytest.warns(RuntimeWarning, match="out of bounds"):
        add[(1,)](short, x, x, 6)
    monkeypatch.setenv("DESPINA_CHECK", "1")
    with pytest.raises(KernelFault, match="out of bounds"):
        add[(1,)](short, x, x, 6)


def test_a_view_may_reach_all_of_its_base():
    whole, x = np.zeros(16, "f4"), np.ones(16, "f4")
    with despina.use_device("interpreter"):
        fresh_add()[(1,)](whole[4:6], x, x, 12)
        with pytest.raises(KernelFault, match="out of bounds"):
            fresh_add()[(1,)](whole[4:6], x, x, 13)
    assert whole[4:].tolist() == [2] * 12


def test_with_no_llvm_the_interpreter_runs_and_says_so_once():
    program = (
        "import numpy, runtime_support\n"
        "out = numpy.zeros(1, 'i4')\n"
        "for value in (3, 16): runtime_support.fresh_put()[(1,)](out, value)\n"
        "print(out[0])"
    )
    result = python("-c", program, DESPINA_LLVM="none")
    assert result.stdout == "16\n"
    assert result.stderr.count("interpreter, which is slow") == 1


def test_a_compiled_kernel_stays_right_when_its_assumptions_fail(device):
    @despina.jit
    def halve(out, value, step):
        tl.store(out + tl.arange(0, 4), value // 2 + value % 16 + step)

    out = np.zeros(8, "i4")
    compiled = halve.warmup(out, 32, 1, grid=(1,))
    compiled[(1, 1, 1)](out[1:], -7, 100)
    assert out.tolist() == [0, 90, 90, 90, 90, 0, 0, 0]


def test_warmup_takes_dtypes_and_launches_nothing(device):
    put, out = fresh_put(), np.zeros(4, "f4")
    compiled = put.warmup(np.dtype("f4"), 2.0, grid=(1,))
    assert put.warmup(out, 2.0, grid=(1,)) is compiled
    assert out[0] == 0
    assert put[(1,)](out, 2.0) is compiled


def test_compile_needs_no_gpu():
    signature = {"out": "*fp32", "x": "*fp32", "y": "*fp32", "n": "i32", "BLOCK": "constexpr"}
    source = ASTSource(fresh_add(), signature, {"BLOCK": 512}, {(0,): [["tt.divisibility", 16]]})
    kernel = despina.compile(source, target=GPUTarget("cuda", 90, 32), options={"num_warps": 2})
    assert ".entry add" in kernel.asm["ptx"]
    assert (kernel.metadata.name, kernel.metadata.num_warps) == ("add", 2)
    assert all(kernel.asm[stage] for stage in ("tiles", "optimised", "threads", "ttir"))
    with pytest.raises(ValueError, match="`n` of add has no type"):
        despina.compile(ASTSource(fresh_add(), dict.fromkeys(["out", "x", "y"], "*fp32")))
    with pytest.raises(despina.CompilationError, match="sm_75"):
        despina.compile(source, target=GPUTarget("cuda", 70, 32))


def test_a_named_assembler_must_be_fit(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_PTXAS_PATH", str(tmp_path / "ptxas"))
    source = ASTSource(fresh_put(), {"out": "*i32", "value": "i32"})
    with pytest.raises(despina.DespinaError, match="TRITON_PTXAS_PATH"):
        despina.compile(source, target=GPUTarget("cuda", 90, 32))


def test_kernels_survive_pickling_as_inductor_does_it():
    put, out = fresh_put(), np.zeros(1, "i4")
    compiled = put[(1,)](out, 3)
    put.fn = put.__globals__ = put.used_global_vals = None
    pickle.loads(pickle.dumps(compiled)).run(1, 1, 1, 0, None, None, None, None, None, out, 5)
    assert out[0] == 5


def test_hooks_hear_of_launches():
    put = fresh_put(launch_metadata=lambda grid, kernel, named: {"value": named["value"]})
    out, heard = np.zeros(1, "i4"), []

    def listen(metadata):
        heard.append((metadata.get()["name"], metadata.get()["value"]))

    put[(1,)](out, 3)
    despina.knobs.runtime.launch_enter_hook.add(listen)
    try:
        put[(1,)](out, 5)
    finally:
        despina.knobs.runtime.launch_enter_hook.remove(listen)
    put.add_pre_run_hook(lambda out, value: heard.append(value))
    put[(1,)](out, 7)
    assert heard == [("put", 5), 7]


def test_a_replaced_run_is_honoured():
    put = fresh_put()
    put.run = lambda *args, grid, warmup: (args, grid)
    assert put[(2,)](1, 2) == ((1, 2), (2,))


def test_many_threads_compile_and_launch(device):
    add = fresh_add()

    def work(number):
        x, out = np.full(100, number, "f4"), np.zeros(100, "f4")
        block = 16 << number % 3
        for _ in range(5):
            add[(despina.cdiv(100, block),)](out, x, x, 100, block)
        return (out == 2 * number).all()

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(24)))


def sum_in_child(block):
    x = np.ones(4096, "f4")
    fresh_add()[(4096 // block,)](x, x, x, 4096, block)
    return float(x.sum())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_compiles_and_launches():
    assert sum_in_child(16) == 8192
    with multiprocessing.get_context("fork").Pool(2) as children:
        assert children.map_async(sum_in_child, [16, 32]).get(60) == [8192] * 2


def test_a_million_launches_leak_nothing():
    add, x = fresh_add(), np.zeros(4, "f4")

    def resident_pages():
        with open("/proc/self/statm") as status:
            return int(status.read().split()[1])

    def launch(count):
        for n in range(count):
            add[lambda named: (1,)](x, x, x, n & 3, BLOCK=4, num_warps=1)

    launch(1000)
    references, pages = sys.getrefcount(x), resident_pages()
    launch(1_000_000)
    assert sys.getrefcount(x) == references
    assert resident_pages() - pages < 256
    tracemalloc.start()
    launch(10_000)
    assert tracemalloc.get_traced_memory()[0] < 10_000
    tracemalloc.stop()


def test_an_unused_kernel_is_freed():
    put = fresh_put()
    alive = weakref.ref(put[(1,)](np.zeros(1, "i4"), 3))
    del put
    gc.collect()
    assert alive() is None


def test_import_brings_in_nothing_heavy():
    program = "import sys; before = {*sys.modules}; import despina; print(*{*sys.modules} - before)"
    loaded = python("-c", program).stdout.split()
    assert not {"numpy", "torch", "inspect", "json", "despina.compiler"} & set(loaded)


def test_host_helpers():
    assert [despina.next_power_of_2(n) for n in (0, 1, 2, 3, 2**40 + 1)] == [0, 1, 2, 4, 2**41]
    assert [despina.cdiv(n, 4) for n in (0, 1, 4, 5)] == [0, 1, 1, 2]
