"""Forks, exits, Ctrl-C and long lives. Each case runs in a process of its own."""

import faulthandler
import gc
import itertools
import linecache
import os
import runpy
import signal
import sys
import threading
import time
import traceback
import weakref

import numpy as np
import pytest
from runtime_support import fresh_add, python

import despina
import despina.language as tl

pytestmark = pytest.mark.skipif(
    bool(despina.runtime.available_devices()["cpu"]), reason="needs LLVM"
)
ADD = fresh_add()


def in_child(call, status=0):
    return python("-c", f"import test_host_process as t; t.{call}", status=status)


@despina.jit
def unrolled(x, COPIES: tl.constexpr, STEP: tl.constexpr = 1):
    at = tl.arange(0, 64)
    for copy in tl.static_range(COPIES):
        tl.store(x + at, tl.load(x + at + copy % 2 * 64) + STEP)


def once(call, quantiles):
    call()
    return [1.0] * 3


def launch(number):
    x = np.zeros(1 << 16, "f4")
    ADD[(x.size // 64,)](x, x, x, x.size)


def compile_anew(number):
    unrolled[(1,)](np.zeros(128, "f4"), 2, number)


def tune(number):
    configs = [despina.Config({"STEP": 2 * number + extra}) for extra in (0, 1)]
    x = np.zeros(128, "f4")
    despina.autotune(configs, [], do_bench=once)(unrolled)[(1,)](x, 1)
    assert x[0] == 2 * number


def interpret(number):
    with despina.use_device("interpreter"):
        launch(number)


def python_below_a_launch(number):
    unrolled[lambda named: (min(sum(range(999)), time.sleep(0) or 1),)](np.zeros(128, "f4"), 1)


def keep_doing(work):
    thread = threading.Thread(target=lambda: any(map(work, itertools.count(100))), daemon=True)
    thread.start()
    return thread


def fork_beside(work):
    thread = keep_doing(work)
    for number in range(20):
        if (child := os.fork()) == 0:
            signal.alarm(60)
            faulthandler.register(signal.SIGALRM, chain=True)
            try:
                work(number)
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
    assert thread.is_alive()


@pytest.mark.parametrize("work", ["compile_anew", "tune"])
def test_a_child_that_was_forked_beside_a_busy_thread(work):
    assert "Exception" not in in_child(f"fork_beside(t.{work})").stderr


def work_after_a_fork_beside_a_thread():
    threading.Thread(target=time.sleep, args=[60], daemon=True).start()
    if os.fork() == 0:
        os._exit(0)
    known = set(sys.modules)
    for work in (launch, tune, interpret):
        work(1)
    print(sorted(sys.modules.keys() - known))


def test_no_import_is_left_that_a_fork_could_cut_short():
    assert in_child("work_after_a_fork_beside_a_thread()").stdout == "[]\n"


@pytest.mark.parametrize(
    "work", ["launch", "compile_anew", "tune", "interpret", "python_below_a_launch"]
)
def test_a_daemon_thread_is_busy_at_exit(work):
    program = f"{work}(1); [t.keep_doing(t.{work}) for _ in 'ab']; t.time.sleep(0.2); t.sys.exit(7)"
    assert in_child(program, status=7).stderr == ""


def tune_after_the_main_thread():
    def late():
        threading.main_thread().join()
        tune(3)
        print("tuned")

    threading.Thread(target=late).start()


def test_tuning_when_the_main_thread_has_ended():
    assert in_child("tune_after_the_main_thread()").stdout == "tuned\n"


def interrupt_a_long_compilation(tunes):
    """The signal is sent once LLVM has the code, and must be heard before the object is stored."""
    from despina.compiler import stages

    def note_and_wait(work):
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        return interruptibly(lambda: (work(), print("finished", flush=True))[0])

    # A shell starts background jobs with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    interruptibly, stages.interruptibly = stages.interruptibly, note_and_wait
    configs = [despina.Config({"STEP": step}) for step in range(2 if tunes else 1)]
    try:
        despina.autotune(configs, [])(unrolled)[(1,)](np.zeros(128, "f4"), 12000)
    except KeyboardInterrupt:
        print("heard", flush=True)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    stages.interruptibly = interruptibly
    compile_anew(1)


@pytest.mark.parametrize("tunes", [False, True])
def test_ctrl_c_ends_the_wait_for_a_compilation(tunes):
    assert in_child(f"interrupt_a_long_compilation({tunes})").stdout.startswith("heard\n")


def test_dropped_kernels_leave_none_of_their_constants_behind():
    @despina.jit
    def kernel(out, CHOICE: tl.constexpr):
        tl.store(out, 1)

    kinds = []
    for _ in range(100):
        kind = type("Choice", (), {})
        kinds.append(weakref.ref(kind))
        kernel[(1,)](np.zeros(1, "i4"), kind())
        kernel.device_caches.clear()
    del kind
    gc.collect()
    assert not any(kind() for kind in kinds[:30])


def make_and_drop():
    def blocks_after(count):
        for _ in range(count):
            x = np.zeros(4, "f4")
            fresh_add()[(1,)](x, x, x, 4)
        gc.collect()
        with open("/proc/self/maps") as maps:
            return sys.getallocatedblocks(), len(maps.readlines())

    before, after = blocks_after(50), blocks_after(300)
    assert after[0] - before[0] < 300 and after[1] - before[1] < 50, (before, after)


def test_making_and_dropping_kernels_holds_steady():
    in_child("make_and_drop()")


def test_the_text_of_a_generated_file_goes_with_its_kernels(tmp_path):
    path = tmp_path / "generated.py"
    path.write_text("import despina\n@despina.jit\ndef kernel(out): pass\n")
    kernel = runpy.run_path(str(path))["kernel"]
    kernel[(1,)](np.zeros(1))
    assert str(path) in linecache.cache
    del kernel
    gc.collect()
    assert str(path) not in linecache.cache
