"""The newest wheel in dist/ for this Python, installed outside the checkout."""

import importlib.util
import os
import re
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

from release.size import MOST_INSTALLED_BYTES, installed_bytes

ROOT = Path(__file__).parents[2]
BASE_LIBRARIES = {"libc", "libm", "libstdc++", "libgcc_s", "libpthread", "libdl", "librt"}


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel():
    ours = set(sys_tags())
    wheels = sorted(ROOT.glob("dist/despina-*.whl"), key=os.path.getmtime)
    wheels = [each for each in wheels if parse_wheel_filename(each.name)[3] & ours]
    if not wheels:
        pytest.skip("there is no wheel in dist/; run `make wheel`")
    return wheels[-1]


@pytest.fixture(scope="module")
def prefix(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a venv")
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    output_of(*pip, "install", "--no-deps", "--no-index", "--no-compile", wheel, env={})
    return folder


@pytest.fixture(scope="module")
def extension(prefix):
    [path] = prefix.glob("lib/*/site-packages/despina/*.so")
    return path


def test_auditwheel_accepts_it(wheel):
    pytest.importorskip("auditwheel")
    shown = " ".join(output_of(sys.executable, "-m", "auditwheel", "show", wheel).split())
    assert re.search(r'consistent with the following platform tag: "manylinux_2_\d+', shown)


def test_it_holds_one_stripped_library_and_no_llvm(wheel, extension):
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if ".dist-info/" not in name]
    others = [name for name in names if not name.endswith((".py", ".pyi", ".c", "/"))]
    assert others == [f"despina/{extension.name}"]
    sections = output_of("readelf", "--sections", "--wide", extension)
    assert ".symtab" not in sections and ".debug_" not in sections
    needed = re.findall(r"NEEDED.*\[(lib[^.]+)", output_of("readelf", "--dynamic", extension))
    assert set(needed) <= BASE_LIBRARIES
    exported = output_of("nm", "--dynamic", "--defined-only", extension).split()[2::3]
    assert exported == ["PyInit__native"]


def test_it_installs_in_8_mb(prefix):
    [packages] = prefix.glob("lib/*/site-packages")
    assert installed_bytes(packages) <= MOST_INSTALLED_BYTES


def test_it_records_neither_where_nor_when_it_was_built(wheel, extension):
    contents = extension.read_bytes()
    for place in (f"{ROOT}/", "/site-packages/nanobind", "/pip-build-env", "/build-env-"):
        assert place.encode() not in contents
    with zipfile.ZipFile(wheel) as archive:
        assert len({entry.date_time for entry in archive.infolist()}) == 1


@pytest.mark.parametrize("device", ["interpreter", "cpu"], indirect=True)
def test_a_kernel_runs_with_no_compiler_on_the_path(prefix, tmp_path, device):
    variables = {"PATH": str(prefix / "bin"), "HOME": str(tmp_path)}
    command = ["python", "-m", "despina.toolchain.trial_kernel", device]
    assert output_of(*command, cwd=tmp_path, env=variables).startswith("right")


@pytest.mark.parametrize("order", ["{other}; {despina}", "{despina}; {other}; {despina}"])
@pytest.mark.parametrize(
    ("package", "use"),
    [
        ("torch", "assert torch.ones(3).sum() == 3"),
        ("jax", "assert jax.jit(lambda x: x + 1)(2) == 3"),
        ("numba", "assert numba.njit(lambda x: x + 1)(2) == 3"),
        ("triton", "triton._C.libtriton.llvm.init_targets()"),
    ],
)
@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_it_shares_a_process_with_other_llvms(device, tmp_path, package, use, order):
    specification = importlib.util.find_spec(package)
    if specification is None or (
        package == "triton" and "despina" in Path(specification.origin).read_text()
    ):
        pytest.skip(f"{package} is not installed")
    script = order.format(
        other=f"import {package}; {use}",
        despina=f"from despina.toolchain import trial_kernel; trial_kernel.main({device!r})",
    )
    variables = os.environ | {"DESPINA_CACHE_DIR": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    assert "right" in output_of(sys.executable, "-c", script, env=variables)
