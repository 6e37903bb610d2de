"""The records that the rules judge. src/toolchain/rules/rules.h explains their fields."""

from __future__ import annotations

import enum
import os
import posixpath
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from despina import _native

native: Any = _native.toolchain


class Trouble(Exception):
    """The check itself cannot go on."""


def numbers_in(version: str) -> tuple[int, ...]:
    """The first two, by which releases are compared."""
    return tuple(map(int, re.findall(r"\d{1,9}", version)[:2]))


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
    is_here: bool = False
    has_executable_stack: bool = False
    # The driver is one that the user named, so this machine's says nothing.
    driver_is_named: bool = False


class Origin(NamedTuple):
    path: str
    container: int
    executable: bool = False
    borrowed: bool = False


@dataclass(frozen=True)
class Requirement:
    name: str
    specifier: str = ""
    extras: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return self.name + self.specifier


class Recorded(NamedTuple):
    """A file as its package's record has it."""

    name: str
    size: int | None = None
    algorithm: str = ""
    digest: bytes = b""


@dataclass(eq=False)
class Package:
    path: str
    name: str = ""
    version: str = ""
    size: int = 0
    platforms: list[str] = field(default_factory=list)
    requirements: list[Requirement] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)
    # The folder that the names of its files start from.
    root: str = ""
    files: list[Recorded] = field(default_factory=list)
    top_levels: set[str] = field(default_factory=set)
    optional_lines: list[str] = field(default_factory=list)
    installer: str = ""

    def __str__(self) -> str:
        return f"{self.name} {self.version}".rstrip()

    @property
    def required_names(self) -> list[str]:
        return [requirement.name for requirement in self.requirements]

    @property
    def is_conda(self) -> bool:
        return self.path.endswith(".json")

    @property
    def is_repackaged(self) -> bool:
        """Such packagers patch files and drop requirements, but keep pip's metadata as it was."""
        return self.installer in ("conda", "debian", "rpm") or "/nix/store/" in self.path

    def path_of(self, file: Recorded) -> str:
        path = f"{self.root}/{file.name}"
        return posixpath.normpath(path) if "./" in file.name else path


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
    has_gpu_device: bool = False
    driver_fault: str = ""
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
