"""The examples in C and C++, built outside the tree."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import despina

ROOT = Path(__file__).parents[2]
BUILDS = [path.parent for path in ROOT.glob("build/**/libdespina.a") if "python" in path.parts[-2]]
BUILD = os.environ.get("DESPINA_TEST_BUILD") or next(iter(BUILDS), None)
PATH = os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)])
CMAKE = shutil.which("cmake", path=PATH)


def output(*command, **choices):
    return subprocess.check_output(command, text=True, **choices)


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    if not (BUILD and CMAKE):
        pytest.skip("needs the build folder that `make setup` leaves, or one in DESPINA_TEST_BUILD")
    folder = tmp_path_factory.mktemp("library")
    output(CMAKE, "--install", BUILD, "--component", "library", "--prefix", folder / "first")
    (folder / "first").rename(folder / "moved prefix")
    shutil.copytree(ROOT / "examples/library", folder / "source")
    prefix = f"-DCMAKE_PREFIX_PATH={folder / 'moved prefix'}"
    output(CMAKE, "-S", folder / "source", "-B", folder / "build", prefix)
    output(CMAKE, "--build", folder / "build")
    return folder / "build/squares"


def test_the_installed_library(squares, device):
    assert output(squares, device) == "0 1 4 9 16 0 \nFor sm_90 it has 128 threads.\n"


def test_the_library_names_a_wrong_device(squares):
    result = subprocess.run([squares, "tpu"], capture_output=True, text=True)
    assert result.returncode == 1 and "no device 'tpu'" in result.stderr


@pytest.mark.skipif(not CMAKE, reason="needs CMake")
def test_the_library_configures_with_no_python(tmp_path):
    output(CMAKE, "-S", ROOT, "-B", tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON")
    assert "src/python/" not in (tmp_path / "compile_commands.json").read_text()


@pytest.mark.skipif(bool(despina.runtime.available_devices()["cpu"]), reason="needs LLVM")
def test_the_exported_softmax(tmp_path):
    kernel, signature = f"{ROOT}/examples/tour.py:softmax", "*fp32, *fp32, i32, BLOCK=8"
    stem = tmp_path / "kernels"
    output(sys.executable, "-m", "despina", "export", kernel, "-tcpu", "-o", stem, "-s", signature)
    output(
        "cc", "-I.", ROOT / "examples/export/main.c", "kernels.c", "-pthread", "-lm", cwd=tmp_path
    )
    assert output(tmp_path / "a.out") == "0.333 0.333 0.333\n0.090 0.245 0.665\n"
