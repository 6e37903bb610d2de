"""Each wheel is built from the sdist, which shows that the sdist is whole."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from release import conda

PYTHONS = ("3.10", "3.11", "3.12")
"""The last one's wheel is on the stable ABI, which nanobind can use from 3.12 on."""

# With a fixed date, the same sources give the same bytes.
_DATE = {"SOURCE_DATE_EPOCH": os.environ.get("SOURCE_DATE_EPOCH", "315532800")}


def _run(*command: str | Path, variables: dict[str, str]) -> None:
    subprocess.run(command, check=True, env=os.environ | _DATE | variables)


def _emptied(folder: Path) -> Path:
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    return folder


def _move_only_file(folder: Path, destination: Path) -> Path:
    [made] = folder.iterdir()
    destination.mkdir(parents=True, exist_ok=True)
    return Path(shutil.move(made, destination / made.name))


def build_sdist(destination: Path) -> Path:
    out = _emptied(conda.WORK / "out")
    command = [sys.executable, "-m", "build", "--quiet", "--sdist"]
    _run(*command, "--outdir", out, conda.ROOT, variables={})
    return _move_only_file(out, destination)


def _unpack(sdist: Path) -> Path:
    """Always to one place, so that ccache compiles the library once for all Pythons."""
    folder = _emptied(conda.WORK / "source")
    with tarfile.open(sdist) as archive:
        archive.extractall(folder)
    [source] = folder.iterdir()
    return source


def _build_variables(version: str, machine: str, stable_abi: bool) -> dict[str, str]:
    tools = conda.compilers() / "bin"
    headers = conda.python(version, machine) / f"include/python{version}"
    suffix = "abi3" if stable_abi else f"cpython-{version.replace('.', '')}-{machine}-linux-gnu"
    return {
        "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}",
        "CXX": str(tools / f"{conda.triple(machine)}-g++"),
        "CXXFLAGS": f"-ffile-prefix-map={conda.WORK}/=",
        # The libstdc++ of a system with this glibc is too old for C++20.
        "LDFLAGS": "-static-libstdc++",
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CCACHE_DIR": str(conda.WORK / "ccache"),
        "SKBUILD_BUILD_DIR": "build",
        "SKBUILD_CMAKE_DEFINE": f"DESPINA_PYTHON=ON;Python_INCLUDE_DIR={headers}",
        "_PYTHON_HOST_PLATFORM": f"linux-{machine}",
        "SETUPTOOLS_EXT_SUFFIX": f".{suffix}.so",
    }


def build_wheel(sdist: Path, version: str, machine: str, stable_abi: bool) -> Path:
    """It is left beside the sdist."""
    variables = _build_variables(version, machine, stable_abi)
    out = _emptied(conda.WORK / "out")
    pip = [sys.executable, "-m", "pip", "--python", str(conda.python(version) / "bin/python")]
    options = ["--quiet", "--no-deps", "--wheel-dir", str(out)]
    options += [] if stable_abi else ["--config-settings=wheel.py-api="]
    _run(*pip, "wheel", *options, _unpack(sdist), variables=variables)
    # auditwheel's own `repair` sets no tag for another processor.
    tag = f"manylinux_{conda.GLIBC.replace('.', '_')}_{machine}"
    retag = [sys.executable, "-m", "wheel", "tags", "--remove", "--platform-tag", tag]
    subprocess.run(
        [*retag, *out.iterdir()], check=True, env=os.environ | _DATE, capture_output=True
    )
    _check_tag(*out.iterdir())
    return _move_only_file(out, sdist.parent)


def _check_tag(wheel: Path) -> None:
    """It may need no more of a system than its tag promises."""
    shown = subprocess.check_output([sys.executable, "-m", "auditwheel", "show", wheel], text=True)
    earned = re.search(r'platform\s+tag:\s+"manylinux_2_(\d+)_', shown)
    if not earned or int(earned[1]) > int(conda.GLIBC.partition(".")[2]):
        sys.exit(f"{wheel.name} does not live up to its tag:\n{shown}")
