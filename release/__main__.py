"""Builds the sdist and the manylinux wheels, on x86-64 Linux with micromamba."""

import argparse
import platform
import shutil
import sys
from pathlib import Path

from release import conda, wheels


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m release", description=__doc__)
    parser.add_argument("--machine", action="append", choices=conda.SUBDIRS, help="default: all")
    parser.add_argument("--python", action="append", choices=wheels.PYTHONS, help="default: all")
    parser.add_argument("--full-abi", action="store_true", help="leave the stable ABI, to compare")
    parser.add_argument("--out", type=Path, default=conda.ROOT / "dist", metavar="DIR")
    arguments = parser.parse_args()
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        parser.error("the wheels of every platform are built on x86-64 Linux")
    if not shutil.which("micromamba"):
        parser.error("micromamba, which fetches the compilers and Pythons, is not on PATH")
    sdist = wheels.build_sdist(arguments.out)
    print(sdist, flush=True)
    for machine in arguments.machine or conda.SUBDIRS:
        for version in arguments.python or wheels.PYTHONS:
            stable_abi = version == wheels.PYTHONS[-1] and not arguments.full_abi
            print(wheels.build_wheel(sdist, version, machine, stable_abi), flush=True)


if __name__ == "__main__":
    main()
