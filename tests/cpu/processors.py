"""Runs a kernel as each kind of processor would, and compares it with the interpreter."""

import fcntl
import functools
import hashlib
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from despina._native import cpu as native
from despina._native import runtime as native_runtime
from despina.runtime import use_device

TARGETS = ["avx512", "avx2", "sse2", "neon"]
ROOT = Path(__file__).parents[2]
RUNNER_SOURCES = [
    "tests/cpu/runner.cpp",
    *(
        f"src/backend/cpu/{name}.cpp"
        for name in ["fibers", "image", "kernel", "openmp", "pool", "thread_count"]
    ),
    *(f"src/ir/{name}.cpp" for name in ["evaluate", "library", "ops", "type"]),
    "src/support/files.cpp",
    "src/toolchain/text.cpp",
    "src/check/interpreter/diagnostics.cpp",
    "src/ir/special_functions.cpp",
    "src/cpu/abi.cpp",
    "src/support/environment.cpp",
    "src/support/error.cpp",
]


def skip_unless_runnable(target):
    if reason := native_runtime.unavailable_reason("cpu"):
        pytest.skip(reason)
    if native.runs_here(target):
        return
    if target != "neon":
        pytest.skip(f"this processor cannot run {target}")
    if not (shutil.which("qemu-aarch64") and shutil.which("aarch64-linux-gnu-g++")):
        pytest.skip("NEON code is tested with qemu-user and g++-aarch64-linux-gnu")


@functools.cache
def arm_runner():
    """Built once for each state of the sources, by whichever worker comes first."""
    headers = sorted([*ROOT.glob("include/**/*.*"), *ROOT.glob("src/**/*.h")])
    sources = [ROOT / name for name in RUNNER_SOURCES]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in headers + sources)).hexdigest()
    program = ROOT / "build/neon" / digest[:16]
    program.parent.mkdir(parents=True, exist_ok=True)
    with open(program.parent / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            unfinished = program.with_suffix(".part")
            flags = ["-std=c++20", "-Iinclude", "-Isrc", "-ffp-contract=off", "-pthread"]
            flags += ["-ffunction-sections", "-Wl,--gc-sections", "-o", unfinished]
            subprocess.run(["aarch64-linux-gnu-g++", *flags, *sources], cwd=ROOT, check=True)
            unfinished.rename(program)
    return program


def word_of(value):
    """An argument of 1 needs `do_not_specialize`, or else the kernel has no word for it."""
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    if isinstance(value, float):
        return int(np.float32(value).view(np.uint32))
    return value % 2 ** (32 if -(2**31) <= value < 2**31 else 64)


def owner_of(array):
    return array if array.base is None else owner_of(array.base)


def emulate(code, grid, arguments):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "object").write_bytes(code)
        owners = {}
        words = []
        for value in arguments:
            if isinstance(value, np.ndarray):
                owner = owner_of(value)
                owners[str(id(owner))] = owner
                words.append(f"{id(owner)}+{word_of(value) - word_of(owner)}")
            else:
                words.append(str(word_of(value)))
        for name, owner in owners.items():
            Path(folder, name).write_bytes(owner.tobytes())
        # The loader must get its own libc, and not Debian's for arm64, or threads hang.
        root = "/usr/aarch64-linux-gnu"
        emulator = ["qemu-aarch64", "-L", root, "-E", f"LD_LIBRARY_PATH={root}/lib"]
        command = [*emulator, arm_runner(), "object"]
        subprocess.run([*command, *map(str, grid), *words], cwd=folder, check=True)
        for name, owner in owners.items():
            owner.reshape(-1).view(np.uint8)[:] = np.fromfile(Path(folder, name), np.uint8)


def program_of(kernel, arguments, constants):
    with use_device("interpreter"):
        return kernel.warmup(*arguments, grid=(1,), **constants).asm.program


def run_on(target, kernel, grid, *arguments, **constants):
    code = native.assemble(native.emit(program_of(kernel, arguments, constants), target), target)
    grid = (*grid, 1, 1)[:3]
    if native.runs_here(target):
        native.launch(code, grid, [word_of(value) for value in arguments])
    else:
        emulate(code, grid, arguments)


def copies_of(arguments):
    """Arrays that share memory still do in the copy."""
    owners = {}

    def copy(value):
        if not isinstance(value, np.ndarray):
            return value
        owner = owner_of(value)
        memory = owners.setdefault(id(owner), owner.copy()).reshape(-1).view(np.uint8)
        offset = word_of(value) - word_of(owner)
        return np.ndarray(value.shape, value.dtype, memory, offset, value.strides)

    return [copy(value) for value in arguments]


def assert_same(actual, expected, tolerance=0.0):
    """With no tolerance the bits must agree, but for those of a NaN."""
    if actual.dtype.kind in "iub":
        np.testing.assert_array_equal(actual, expected)
        return
    with np.errstate(invalid="ignore"):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    if not tolerance:
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def matches_interpreter(target, kernel, grid, *arguments, tolerance=0.0, **constants):
    constants["enable_fp_fusion"] = False
    expected = copies_of(arguments)
    with use_device("interpreter"):
        kernel[grid](*expected, **constants)
    run_on(target, kernel, grid, *arguments, **constants)
    for actual, wanted in zip(arguments, expected, strict=True):
        if isinstance(actual, np.ndarray):
            assert_same(actual, wanted, tolerance)
