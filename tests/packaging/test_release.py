"""What `make dist` leaves in dist/. Each wheel runs a kernel outside the checkout.

The Pythons come from conda-forge, and those for aarch64 run under qemu-user.
"""

import glob
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from release import conda, wheels
from release.size import MOST_INSTALLED_BYTES, installed_bytes

DIST = conda.ROOT / "dist"
CLAIMED = re.findall(r"Python :: (3\.\d+)", (conda.ROOT / "pyproject.toml").read_text())
TRIED = sorted({*wheels.PYTHONS, CLAIMED[-1]})

pytestmark = pytest.mark.skipif(
    not any(DIST.glob("*manylinux*.whl")), reason="dist/ has no manylinux wheel; run `make dist`"
)


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(version, machine, folder):
    """pip chooses the wheel, as it would on that machine."""
    built_with = version if version in wheels.PYTHONS else wheels.PYTHONS[-1]
    if not any(DIST.glob(f"*-cp{built_with.replace('.', '')}-*manylinux*_{machine}.whl")):
        pytest.skip("that wheel has not been built")
    options = ["--no-index", "--no-deps", "--no-compile", "--find-links", DIST, "--target", folder]
    options += ["--platform", f"manylinux_2_28_{machine}", "--python-version", version]
    output_of(sys.executable, "-m", "pip", "install", *options, "--only-binary=:all:", "despina")
    [extension] = folder.glob("despina/_native*.so")
    return extension


def emulator(root):
    if not shutil.which("qemu-aarch64"):
        pytest.skip("qemu-user is not installed")
    return [shutil.which("qemu-aarch64"), "-L", root]


def run_kernel(starter, version, machine, device, folder, **variables):
    python = conda.python(version, machine) / f"bin/python{version}"
    variables |= {"PYTHONPATH": str(folder), "HOME": str(folder), "PATH": ""}
    command = [*starter, python, "-m", "despina.toolchain.trial_kernel", device]
    assert output_of(*command, cwd=folder, env=variables).startswith("right")


@pytest.mark.parametrize("version", TRIED)
@pytest.mark.parametrize("machine", conda.SUBDIRS)
def test_a_kernel_runs_on_glibc_2_28(version, machine, tmp_path):
    extension = install(version, machine, tmp_path)
    assert ("abi3" in extension.name) == (version not in wheels.PYTHONS[:-1])
    [loader] = conda.sysroot(machine).glob("lib64/ld-2.28.so")
    starter = [loader, "--inhibit-cache", "--library-path", loader.parent]
    if machine == "aarch64":
        starter = [*emulator(conda.sysroot(machine)), *starter]
    # The simulator runs what the GPU's passes have made of the kernel.
    for device in ("interpreter", "sm_90"):
        run_kernel(starter, version, machine, device, tmp_path)


@pytest.mark.parametrize("version", [CLAIMED[0], CLAIMED[-1]])
@pytest.mark.parametrize("machine", conda.SUBDIRS)
def test_a_kernel_is_compiled_for_the_processor(version, machine, tmp_path):
    llvms = sorted(glob.glob(f"/usr/lib/{machine}-linux-gnu/libLLVM-1[5-9].so.1"))
    if not llvms:
        pytest.skip(f"there is no libLLVM for {machine}")
    install(version, machine, tmp_path)
    starter = emulator("/") if machine == "aarch64" else []
    run_kernel(starter, version, machine, "cpu", tmp_path, DESPINA_LLVM=llvms[0])


@pytest.mark.parametrize("version", TRIED)
@pytest.mark.parametrize("machine", conda.SUBDIRS)
def test_each_installs_in_8_mb(version, machine, tmp_path):
    install(version, machine, tmp_path)
    python = conda.python(version) / "bin/python"
    assert installed_bytes(tmp_path, python) <= MOST_INSTALLED_BYTES


@pytest.mark.parametrize("machine", conda.SUBDIRS)
def test_the_wheels_pass_their_own_audit(machine):
    built = sorted(DIST.glob(f"*manylinux_2_28_{machine}.whl")) or pytest.skip("none was built")
    command = [sys.executable, "-m", "despina", "audit", *built, "--glibc", conda.GLIBC]
    assert output_of(*command, "--platform", f"linux-{machine}") == "No faults found.\n"


def test_the_sdist_holds_only_what_git_would():
    [sdist] = DIST.glob("despina-*.tar.gz")
    with tarfile.open(sdist) as archive:
        names = [Path(*Path(name).parts[1:]) for name in archive.getnames()]
    assert {Path("CMakeLists.txt"), Path("LICENSE"), Path("PKG-INFO")} <= set(names)
    assert not [name for name in names if name.suffix == ".so" or name.parts[0] == "build"]
