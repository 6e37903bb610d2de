"""Builds the executor, which is a library that stands in for NVIDIA's driver."""

import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

SOURCES = Path(__file__).with_name("src")
BUILD = Path(__file__).parents[2] / "build" / "executor"
FLAGS = [
    "-std=c++20",
    "-O2",
    "-Wall",
    "-Wextra",
    "-fPIC",
    "-fvisibility=hidden",
    "-ffp-contract=off",
]
# So that it calls its own functions when it is loaded beside the real driver.
LINK_FLAGS = ["-shared", "-Wl,-Bsymbolic"]


def path_for_sources():
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(SOURCES.iterdir())))
    return BUILD / digest.hexdigest()[:16] / "libcuda.so.1"


@functools.cache
def library():
    """Its path. The first call after a change of the source takes about 15 seconds."""
    path = path_for_sources()
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with (path.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            compile_into(path.with_name("unfinished")).rename(path)
    return path


def compile_into(path):
    compiler = os.environ.get("CXX") or shutil.which("c++") or "g++"
    whole = "".join(f'#include "{source}"\n' for source in sorted(SOURCES.glob("*.cpp")))
    command = [compiler, *FLAGS, *LINK_FLAGS, "-x", "c++", "-", "-o", path]
    subprocess.run(command, input=whole, text=True, check=True)
    return path


def replace_the_driver(gpu):
    """Makes the executor, as such a GPU, the device "cuda" of this process and of its children.

    Despina must not have looked for a driver yet.
    """
    os.environ.update(DESPINA_LIBCUDA=str(library()), DESPINA_EXECUTOR_GPU=gpu)


if __name__ == "__main__":
    print(library())
