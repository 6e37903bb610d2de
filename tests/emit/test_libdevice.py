"""Functions lifted out of NVIDIA's library."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from thread_ir import Kernel, assemble, assemblers, simulate

import despina
import despina.language as tl
from despina.errors import CompilationError, ToolError
from despina.language.extra import libdevice

# Between them: tables, helpers, local arrays, several operands and mixed types.
FUNCTIONS = {
    "tanhf": ("f32", "f32"),
    "sinf": ("f32", "f32"),
    "cosf": ("f32", "f32"),
    "powf": ("f32", "f32", "f32"),
    "sin": ("f64", "f64"),
    "cos": ("f64", "f64"),
    "pow": ("f64", "f64", "f64"),
    "ldexp": ("f64", "f64", "i32"),
    "llrintf": ("i64", "f32"),
}


def calling(functions, times=1):
    k = Kernel({"out": "ptr"})
    operands = {"i32": k.thread}
    for scalar in ("f32", "f64"):
        operands[scalar] = k.op(
            "fmul", scalar, k.op("stof", scalar, k.thread), k.const(scalar, 0.37)
        )
    for row, (name, (result, *types)) in enumerate(functions.items()):
        for _ in range(times):
            value = k.op("libcall", result, *(operands[s] for s in types), text=name)
        if result != "f64":
            value = (
                k.op("stof", "f64", value)
                if result == "i64"
                else k.op("fconvert", "f64", value, at=["nearest"])
            )
        k.store("%out", k.thread, value, offset=256 * row)
    return k


@pytest.fixture
def library():
    try:
        calling({"tanhf": FUNCTIONS["tanhf"]}).ptx()
    except ToolError:
        pytest.skip("neither NVRTC nor libNVVM is installed")


@pytest.mark.usefixtures("library")
def test_bodies_are_spliced(assembles):
    ptx = calling(FUNCTIONS, times=2).ptx(80)
    assert ptx.version == 70
    assert "call ($result)" not in ptx.text
    assembles(ptx)


@pytest.mark.usefixtures("library")
def test_a_sample_of_the_whole_library_assembles():
    names = {"fp32": "f32", "fp64": "f64", "int1": "i32", "int64": "i64", "uint64": "i64"}
    k = Kernel({"out": "ptr", **{scalar: scalar for scalar in ("i32", "i64", "f32", "f64")}})
    for overloads in list(libdevice._overloads().values())[::10]:
        for operands, (symbol, result) in overloads.items():
            result, *operands = (names.get(str(dtype), "i32") for dtype in (result, *operands))
            inputs = (f"%{scalar}" for scalar in operands)
            value = k.op("libcall", result, *inputs, text=symbol.removeprefix("__nv_"))
            k.store("%out", 0, value, offset=8 * len(k.lines))
    assemble(k.ptx(80), next(iter(assemblers()), None))


@pytest.mark.usefixtures("library")
def test_a_large_body_used_often_is_called(assembles):
    ptx = calling({"sinf": FUNCTIONS["sinf"]}, times=300).ptx(80)
    assert ptx.text.count("call ($result),$sinf") == 300
    assembles(ptx)


@pytest.mark.usefixtures("library")
@pytest.mark.parametrize("times", [1, 300])
def test_hardware_agrees_with_the_host(times, gpu):
    function = calling(FUNCTIONS, times).function()
    out = np.zeros((len(FUNCTIONS), 32))
    np.testing.assert_allclose(gpu(function, out)[0], simulate(function, out)[0], rtol=1e-6)


@pytest.mark.usefixtures("library")
@pytest.mark.parametrize("name", ["no_such_function", "sin(float); int"])
def test_an_unknown_function_is_named(name):
    with pytest.raises(CompilationError, match="libdevice has no function"):
        calling({name: ("f32", "f32")}).ptx()


def in_new_process(cache, **variables):
    script = "import test_libdevice as t; print(t.calling(t.FUNCTIONS).ptx(80).text)"
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    variables = {**os.environ, "PYTHONPATH": path, "DESPINA_CACHE_DIR": str(cache), **variables}
    return subprocess.run(
        [sys.executable, "-c", script], env=variables, capture_output=True, text=True, check=False
    )


def test_without_any_tool_the_error_says_what_to_install(tmp_path):
    done = in_new_process(tmp_path, DESPINA_NVRTC="none", DESPINA_NVVM="none")
    assert "needs NVRTC, or else libNVVM and libdevice.10.bc" in done.stderr


def test_libnvvm_stands_in_for_nvrtc(tmp_path, assembles):
    done = in_new_process(tmp_path, DESPINA_NVRTC="none")
    if "needs NVRTC" in done.stderr:
        pytest.skip("libNVVM is not installed")
    assert done.returncode == 0, done.stderr
    assembles(SimpleNamespace(text=done.stdout, architecture="sm_80", version=70))
    assert len([path for path in tmp_path.rglob("*") if path.is_file()]) >= len(FUNCTIONS)


@pytest.mark.parametrize("is_maximum", [False, True])
def test_two_exponentials_about_a_choice_are_one_with_the_same_bits(device, is_maximum):
    @despina.jit
    def about_peak(x, y, peaks, out, IS_MAXIMUM: tl.constexpr, IS_GIVEN: tl.constexpr):
        i = tl.arange(0, 128)
        a, b = tl.load(x + i), tl.load(y + i)
        peak = tl.where(a > b if IS_MAXIMUM else i % 3 == 0, a, b)
        if IS_GIVEN:
            peak = tl.load(peaks + i)
        tl.store(peaks + i, peak)
        tl.store(out + i, libdevice.exp(b - peak))
        tl.store(out + 128 + i, libdevice.exp(a - peak))

    values = [0.0, -0.0, 1e-40, 0.3, -7, 95, -3e38, 3e38, np.inf, -np.inf, np.nan]
    x, y = (np.resize(each, 128).astype(np.float32) for each in np.meshgrid(values, values))
    peaks, shared, plain = (np.zeros(size, np.float32) for size in (128, 256, 256))
    kernel = about_peak[(1,)](x, y, peaks, shared, is_maximum, False, adjust_warps=False)
    about_peak[(1,)](x, y, peaks, plain, is_maximum, True)
    np.testing.assert_array_equal(shared, plain)
    if kernel.target.backend == "cuda":
        assert kernel.asm["scheduled"].count("expf") == 1
