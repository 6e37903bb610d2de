"""The compilers and Pythons that wheels are built and tried with. conda-forge has them all.

Its compilers link against a glibc of one's choice, and for another processor, with no container.
"""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]
WORK = ROOT / "build/release"
GLIBC = "2.28"
GCC = "14.3"
SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}


def environment(name: str, subdir: str, *packages: str) -> Path:
    """Returns the prefix, which is made again only if the packages asked for have changed."""
    prefix = WORK / name
    stamp, wanted = prefix / "asked-for", " ".join(packages)
    if not stamp.exists() or stamp.read_text() != wanted:
        command = ["micromamba", "create", "--quiet", "--yes", "--no-pyc", "--prefix", str(prefix)]
        command += ["--override-channels", "--channel", "conda-forge", "--platform", subdir]
        subprocess.run([*command, *packages], check=True, stdout=subprocess.DEVNULL)
        stamp.write_text(wanted)
    return prefix


def compilers() -> Path:
    packages = [f"gxx_impl_{subdir}={GCC}" for subdir in SUBDIRS.values()]
    packages += [f"sysroot_{subdir}={GLIBC}" for subdir in SUBDIRS.values()]
    packages += ["ccache", "cmake", "ninja"]
    prefix = environment("compilers", "linux-64", *packages)
    # These would write the prefix into each library's search path.
    for specs in prefix.glob("lib/gcc/*/*/specs"):
        specs.unlink()
    return prefix


def triple(machine: str) -> str:
    return f"{machine}-conda-linux-gnu"


def sysroot(machine: str) -> Path:
    """It holds a whole glibc, loader and all."""
    return compilers() / triple(machine) / "sysroot"


def python(version: str, machine: str = "x86_64") -> Path:
    """The prefix of a CPython with the GIL."""
    build = "*_cp" + version.replace(".", "")
    packages = [f"python={version}", f"python_abi={version}={build}"]
    return environment(f"python-{version}-{machine}", SUBDIRS[machine], *packages)
