"""An export has tensor maps, but makes none of a launch's checks on the integers."""

import ctypes
import os
import shutil
import subprocess

import numpy as np
import pytest
from gpu_support import product, untouched, whole_numbers

import despina
import despina.language as tl
from despina import devices
from despina.export import export
from despina.export.recording import recording
from despina.runtime import to_device

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@despina.jit
def dithered(a, b, out, K, seed):
    index, depth = tl.arange(0, 128), tl.arange(0, 64)
    total = tl.zeros((128, 128), tl.float32)
    for start in range(0, K, 64):
        x = tl.load(a + index[:, None] * K + start + depth[None, :])
        total = tl.dot(x, tl.load(b + (start + depth)[:, None] * 128 + index[None, :]), total)
    tl.store(out + index[:, None] * 128 + index[None, :], total + ((seed + index) % 7)[None, :])


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_integers_still_wrap(device, tmp_path):
    a, b = whole_numbers(128, 64), whole_numbers(64, 128)
    with recording() as variants:
        dithered[(1,)](a, b, untouched(128, 128), 64, 5)
    export(variants, [devices.target_of(devices.HOST)], {"dithered": "1"}, tmp_path / "ops")
    flags = ["-shared", "-fPIC", "-pthread"]
    if driver := os.environ.get("DESPINA_LIBCUDA"):
        flags.append(f"-Wl,-rpath,{os.path.dirname(driver)}")
    subprocess.run(["cc", *flags, "ops.c", "-ldl", "-o", "ops.so"], cwd=tmp_path, check=True)
    arrays, seed = [to_device(each) for each in (a, b, untouched(128, 128))], 2**31 - 9
    pointers = [ctypes.c_void_p(each.data_ptr()) for each in arrays]
    assert ctypes.CDLL(str(tmp_path / "ops.so")).ops_dithered(None, *pointers, 64, seed) == 0
    wrapped = (seed + np.arange(128)).astype(np.int32)
    np.testing.assert_array_equal(arrays[2].numpy(), product(a, b) + np.fmod(wrapped, 7))
