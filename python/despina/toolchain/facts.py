"""The records that the rules judge. src/toolchain/rules/rules.h explains their fields."""

from __future__ import annotations

import enum
import os
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from despina import _native

native: Any = _native.toolchain


class Trouble(Exception):
    """The check itself cannot go on."""


@dataclass
class Environment:
    variables: list[str] = field(
        default_factory=lambda: [f"{name}={value}" for name, value in os.environ.items()]
    )
    package_folders: list[str] = field(default_factory=list)
    prefix: str = ""
    root: str = ""


@dataclass
class Destination:
    platform: str = ""
    glibc: str = ""
    ptxas: str = ""
    may_run_ptxas: bool = True
    driver: str = ""
    driver_cuda: str = ""
    gpus: list[str] = field(default_factory=list)


class Origin(NamedTuple):
    path: str
    container: int
    executable: bool = False
    borrowed: bool = False


@dataclass
class Requirement:
    name: str
    text: str
    specifier: str = ""
    conflicts: bool = False


@dataclass
class Package:
    path: str
    name: str = ""
    version: str = ""
    size: int = 0
    platforms: list[str] = field(default_factory=list)
    requirements: list[Requirement] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)
    triton_folder: str = ""


@dataclass
class CacheFolder:
    user: str
    path: str
    write_fault: str = ""
    file_system: str = ""
    noexec: bool = False
    debris: list[str] = field(default_factory=list)


@dataclass
class Host:
    survey: Any
    has_gpu_device: bool = False
    driver_fault: str = ""
    python_headers: str = ""
    compiler_fault: str = ""
    caches: list[CacheFolder] = field(default_factory=list)
    hip_fault: str = ""
    unsupported_amd_gpus: list[str] = field(default_factory=list)
    opencl_fault: str = ""
    opencl_crash: str = ""


class Availability(enum.IntEnum):
    PRESENT = 0
    UNCHECKED = 1
    MISSING = 2
    FORBIDDEN = 3
    RETIRED = 4
    UNREACHABLE = 5


@dataclass
class Download:
    name: str
    platforms: list[str]
    url: str
    location: str = ""
    availability: Availability = Availability.UNCHECKED
    evidence: str = ""
    store_is_retired: bool = False
    switched_off_by: str = ""
    workaround: str = ""
