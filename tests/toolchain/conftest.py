import functools
import os
import shutil
import sys
import types
import venv

import pytest
from pins_support import make_checkout, make_mirror, serving
from toolchain_support import COMPILER, run, write, write_tree

from despina.toolchain import audit as audit_module
from despina.toolchain import doctor as doctor_module
from despina.toolchain.facts import Environment
from despina.toolchain.pins import transfer

OUTSIDE_INFLUENCES = ("TRITON_", "CUDA_", "XLA_", "CONDA_", "NIX_", "ROCM_", "HIP_")
OVERRIDES = ("LIBCUDA", "NVRTC", "NVVM", "LIBDEVICE", "LLVM", "COMGR", "LLD", "OCML")


@pytest.fixture(autouse=True)
def quiet_environment(monkeypatch):
    for name in list(os.environ):
        is_override = name.removeprefix("DESPINA_") in OVERRIDES
        if name.startswith(OUTSIDE_INFLUENCES) or is_override or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setattr(transfer, "FIRST_PAUSE", 0.001)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A venv on a machine whose fixed paths lie in `root`, and that has all that Triton needs."""
    root, prefix = tmp_path / "root", tmp_path / "a venv"
    venv.create(prefix, symlinks=True)
    site = prefix / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages"
    write(root / "sbin/ldconfig")
    programs = root / "usr/bin"
    programs.mkdir(parents=True)
    for name, path in (("gcc", COMPILER), ("as", shutil.which("as")), ("ld", shutil.which("ld"))):
        (programs / name).symlink_to(os.path.realpath(path))
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.setenv("TRITON_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("DESPINA_OPENCL", "none")
    for name in ("CC", "LD_LIBRARY_PATH", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    for module in (audit_module, doctor_module):
        monkeypatch.setattr(module, "Environment", functools.partial(Environment, root=str(root)))
    monkeypatch.setattr(doctor_module, "GPU_DEVICE", str(root / "dev/nvidiactl"))
    monkeypatch.setattr(doctor_module, "try_kernels", lambda *arguments: None)
    return types.SimpleNamespace(
        root=root,
        prefix=prefix,
        site=site,
        install=lambda files: write_tree(site, files),
        doctor=lambda *more: run("doctor", "--json", "--python", prefix / "bin/python", *more),
    )


@pytest.fixture
def checkout(tmp_path):
    return make_checkout(tmp_path / "triton's tree")


@pytest.fixture
def mirror(tmp_path):
    return make_mirror(tmp_path / "mirror")


@pytest.fixture
def server(mirror):
    with serving(mirror) as running:
        yield running
