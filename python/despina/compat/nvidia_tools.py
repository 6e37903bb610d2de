"""NVIDIA's programs as `triton.knobs.nvidia` gives them. Despina brings none of its own."""

from __future__ import annotations

import functools
import os
import re
import shutil
from dataclasses import dataclass

from despina._native import nvidia


@dataclass(frozen=True)
class NvidiaTool:
    path: str
    version: str
    """The release of CUDA, such as "12.9"."""

    @staticmethod
    @functools.cache
    def from_path(path: str) -> NvidiaTool | None:
        import subprocess

        try:
            answer = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
        except OSError:
            return None
        release = re.search(r"release (\d+\.\d+)", answer)
        return NvidiaTool(path, release[1]) if release else None


def ptx_get_version(cuda_version: str) -> int:
    """PTX follows CUDA's numbering, but for 12.6, which brought no new version."""
    major, minor = map(int, cuda_version.split(".")[:2])
    return (major - 4) * 10 + minor - (major == 12 and minor >= 6)


def get_ptxas(arch: int) -> NvidiaTool:
    """What assembles kernels, from whose version libraries judge which instructions to write.
    That is the driver unless a variable names a ptxas; `path` is then any ptxas, or empty."""
    path = nvidia.find_ptxas(f"sm_{arch}")
    if limit := nvidia.ptx_limit(arch):
        major, minor = limit // 10 + 4, limit % 10
        return NvidiaTool(path, f"{major}.{minor + (major == 12 and minor >= 6)}")
    return _required("ptxas", path, "TRITON_PTXAS_PATH")


def find_tool(name: str) -> NvidiaTool:
    """One that its variable names, or that is on the path or beside ptxas."""
    variable = f"TRITON_{name.upper()}_PATH"
    beside = os.path.dirname(nvidia.find_ptxas("sm_80"))
    path = os.environ.get(variable) or shutil.which(name) or shutil.which(name, path=beside)
    return _required(name, path, variable)


def _required(name: str, path: str | None, variable: str) -> NvidiaTool:
    if path and (tool := NvidiaTool.from_path(path)):
        return tool
    raise RuntimeError(f"Cannot find {name}; install CUDA's, or name it in {variable}")
