"""The platforms that Triton publishes an LLVM for."""

from __future__ import annotations

import platform
from dataclasses import dataclass

from despina.toolchain.facts import Trouble

SUFFIXES = (
    *("ubuntu-x64", "ubuntu-arm64", "almalinux-x64", "almalinux-arm64", "centos-x64"),
    *("macos-x64", "macos-arm64", "windows-x64", "windows-arm64"),
)

_ALIASES = {
    "linux-x86_64": "ubuntu-x64",
    "linux-aarch64": "ubuntu-arm64",
    # Triton 2.0 and 2.1 used these.
    "linux-gnu-ubuntu-18.04": "ubuntu-x64",
    "linux-gnu-centos-7": "centos-x64",
    "apple-darwin": "macos-x64",
}


@dataclass(frozen=True)
class Platform:
    system: str
    processor: str

    @classmethod
    def named(cls, name: str) -> Platform:
        suffix = _ALIASES.get(name, name)
        if suffix not in SUFFIXES:
            raise Trouble(f"there is no platform {name!r}; the platforms are {', '.join(SUFFIXES)}")
        return cls(*suffix.split("-"))

    @classmethod
    def of_this_machine(cls) -> Platform:
        """Unlike Triton's own rule, this goes by glibc on arm64 too."""
        processor = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine())
        if processor is None:
            raise Trouble(f"Triton pins no LLVM for {platform.machine()}; name a --platform")
        glibc = tuple(int(part) for part in platform.libc_ver()[1].split(".") if part)
        if glibc <= (2, 17) and processor == "x64":
            return cls("centos", processor)
        return cls("almalinux" if glibc <= (2, 28) else "ubuntu", processor)

    @property
    def is_arm(self) -> bool:
        return self.processor == "arm64"

    @property
    def for_nvidia_tools(self) -> str:
        """On macOS the build takes NVIDIA's archives for Linux, as there are no others."""
        return f"linux-{self.processor}" if self.system == "macos" else str(self)

    def __str__(self) -> str:
        return f"{self.system}-{self.processor}"
