import shutil
import subprocess

import pytest
from runtime_support import HERE, python


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_gpu_launch_path(tmp_path):
    library = tmp_path / "libcuda.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, HERE / "fake_cuda.c"], check=True)
    variables = {"DESPINA_LIBCUDA": library, "PTXAS": shutil.which("ptxas")}
    result = python("-m", "pytest", "-q", HERE / "fake_driver_cases.py", **variables)
    assert " passed" in result.stdout
