"""What Triton offers to launchers, libraries and test suites on the host."""

import os
import shutil
import sysconfig
import time
from pathlib import Path

import pytest
from runtime_support import python

from despina.backends.driver import expand_signature, wrap_handle_tensordesc_impl
from despina.compat.processes import run_in_process, use_process_pool
from despina.errors import ToolError
from despina.runtime.build import compile_module_from_src

SIGNATURE = {"n": "i32", "pair": ("tensordesc<bf16[64]>", "*fp32")}


def test_descriptors_are_expanded_in_a_signature():
    unmapped = "*bf16", "i64", "i64", "i1", "i1", "i32", "i64", "*fp32"
    assert expand_signature(SIGNATURE.values(), None, "map") == ["i32", unmapped]
    assert expand_signature(["tensordesc<i8[4, 16]>"], [{}], "map") == [
        *("map", "i32", "i32", "i64", "i64")
    ]


def test_descriptors_are_expanded_among_the_arguments():
    def launcher(stream, arguments):
        return stream, arguments

    def take_apart(descriptor, metadata, leading):
        return [descriptor.upper(), metadata, *leading]

    launch = wrap_handle_tensordesc_impl(launcher, SIGNATURE, ["box"], take_apart)
    assert launch(7, [3, ("d", "p")]) == (7, [3, ("D", "box", 7, "p")])
    assert wrap_handle_tensordesc_impl(launcher, {"n": "i32"}, None, take_apart) is launcher


def test_the_driver_is_made_late_and_needs_no_torch():
    program = """
import sys
from despina.runtime import driver
assert driver._default is None
driver.active.set_current_device(driver.active.get_current_device())
assert driver._default is driver.active and "torch" not in sys.modules
"""
    python("-c", program)


EXTENSION = """
#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "answers"};
PyMODINIT_FUNC PyInit_answers(void) {
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "answer", ANSWER);
  return module;
}
"""


@pytest.mark.skipif(
    not (shutil.which("cc") and Path(sysconfig.get_path("include"), "Python.h").exists()),
    reason="needs a C compiler and Python's headers",
)
def test_a_librarys_c_is_built_once_for_each_set_of_flags(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "a cache"))

    def build(answer):
        return compile_module_from_src(EXTENSION, "answers", ccflags=[f"-DANSWER={answer}"])

    first = build(4)
    built = os.stat(first.__file__).st_ino
    assert (first.answer, build(2).answer) == (4, 2)
    assert os.stat(build(4).__file__).st_ino == built
    with pytest.raises(ToolError, match="undeclared"):
        build("nonsense")


def say_process():
    os.write(2, str(os.getpid()).encode())


def test_calls_share_a_child_until_one_fails():
    with use_process_pool(__name__):
        first, second = run_in_process(say_process), run_in_process(say_process)
        assert isinstance(run_in_process(int, ["x"]).exc, ValueError)
        assert first == second != run_in_process(say_process)


def test_a_child_that_takes_too_long_is_ended(monkeypatch):
    monkeypatch.setenv("TRITON_TEST_PROCESS_TIMEOUT", "0.1")
    with pytest.raises(TimeoutError, match="sleep"):
        run_in_process(time.sleep, [3600])
