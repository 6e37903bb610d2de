import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from runtime_support import HERE, python

from despina._native import amd
from tests.emit.amd_emulator import assembled


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("cases", ["fake_driver_cases.py", "fake_lifetime_cases.py"])
def test_the_gpu_launch_path(tmp_path, cases):
    library = tmp_path / "libcuda.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, HERE / "fake_cuda.c"], check=True)
    variables = {"DESPINA_LIBCUDA": library, "PTXAS": shutil.which("ptxas")}
    result = python("-m", "pytest", "-q", HERE / cases, **variables)
    assert " passed" in result.stdout


HIP_HEADERS = Path(os.environ.get("DESPINA_TEST_HIP_HEADERS", "/opt/rocm/include"))


@pytest.fixture
def fake_hip(tmp_path):
    if not (HIP_HEADERS / "hip/hip_runtime_api.h").exists():
        pytest.skip("needs ROCm, or HIP's headers in DESPINA_TEST_HIP_HEADERS")
    library = tmp_path / "libamdhip64.so.7"
    flags = ["-shared", "-fPIC", "-D_GNU_SOURCE", "-D__HIP_PLATFORM_AMD__", f"-I{HIP_HEADERS}"]
    subprocess.run(["cc", *flags, "-o", library, HERE / "fake_hip.c"], check=True)
    return library


def test_amds_launch_path(fake_hip):
    # The stand-in runs no kernel here, so it could pass no self-test.
    variables = {"TRITON_LIBHIP_PATH": fake_hip, "DESPINA_DISABLE": "buffer_load"}
    result = python("-m", "pytest", "-q", HERE / "fake_hip_cases.py", **variables)
    assert " passed" in result.stdout


@pytest.fixture
def self_tests_on(fake_hip, tmp_path):
    def run(*arguments):
        variables = {"TRITON_LIBHIP_PATH": fake_hip, "DESPINA_CACHE_DIR": tmp_path / "cache"}
        result = python(
            "-m",
            "fake_hip_self_tests",
            *arguments,
            PYTHONPATH=os.pathsep.join([str(HERE), *sys.path]),
            **variables,
        )
        return re.findall(r"^ran (\w+)", result.stdout, re.MULTILINE), result

    return run


def test_amds_paths_are_tested_once(self_tests_on):
    for expected in (["buffer", "f16", "bf16", "i8", "f64", "f32"], []):
        ran, result = self_tests_on("gfx90a")
        assert ran == expected and "mfma" in result.stdout and not result.stderr


def test_amds_older_path_follows_a_failure(self_tests_on):
    for _ in range(2):
        _, result = self_tests_on("gfx90a", "i8")
        assert "mfma" not in result.stdout and "@product" in result.stdout
        assert result.stderr.count("matrix_core failed its self-test on the Fake") == 1


@pytest.mark.parametrize(
    ("processor", "last"),
    [("gfx942", "from_e5m2"), ("gfx950", "from_e2m1"), ("gfx1151", "i8"), ("gfx1201", "from_e5m2")],
)
def test_amds_self_tests_pass_in_the_emulator(self_tests_on, processor, last):
    assembled(amd.trial_sources(processor)[0])
    assert self_tests_on(processor)[0][-1] == last
