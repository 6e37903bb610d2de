"""What `doctor` learns of OpenCL, which is how Despina reaches Intel's GPUs."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from despina.toolchain import children
from despina.toolchain.children import ChildFailed
from despina.toolchain.facts import Environment

_INTEL = "0x8086"


class OpenClDevice(NamedTuple):
    name: str
    platform: str
    is_gpu: bool
    lack: str


@dataclass
class OpenClStack:
    loader: str = ""
    platforms: list[str] = field(default_factory=list)
    devices: list[OpenClDevice] = field(default_factory=list)
    # Why there is no loader to ask.
    fault: str = ""
    # How listing the devices ended the process, which only a driver's fault can do.
    crash: str = ""
    intel_gpus: list[str] = field(default_factory=list)
    # These make a child process use this loader.
    variables: dict[str, str] = field(default_factory=dict)

    def describe(self) -> list[str]:
        """Empty if there is neither a driver nor a GPU of Intel's."""
        if not (self.platforms or self.crash or self.intel_gpus):
            return []
        lines = ["OpenCL", *(f"  Intel GPU: {name}" for name in self.intel_gpus)]
        if not self.loader:
            return [*lines, f"  {self.fault or 'Listing the devices ' + self.crash}"]
        lines.append(f"  Loader: {self.loader}")
        lines += [f"  Platform: {name}" for name in self.platforms or ["none; install a driver"]]
        for index, device in enumerate(self.devices):
            kind = "GPU" if device.is_gpu else "not a GPU"
            verdict = f"lacks {device.lack}" if device.lack else "is fit"
            lines.append(f"  Device {index}: {device.name} ({device.platform}, {kind}) {verdict}")
        return lines


def start_opencl(environment: Environment) -> OpenClStack:
    if os.environ.get("DESPINA_OPENCL") == "none":
        return OpenClStack()
    intel_gpus = _intel_gpus(environment.root)
    variables = children.libraries_of_conda(environment.prefix)
    try:
        answer = children.list_devices("opencl", variables)
    except ChildFailed as error:
        return OpenClStack(crash=str(error), intel_gpus=intel_gpus)
    devices = [OpenClDevice(*row) for row in answer.pop("devices", [])]
    return OpenClStack(**answer, devices=devices, intel_gpus=intel_gpus, variables=variables)


def _intel_gpus(root: str) -> list[str]:
    gpus = []
    for node in sorted(Path(f"{root}/sys/class/drm").glob("renderD*")):
        try:
            if (node / "device/vendor").read_text(encoding="ascii").strip() == _INTEL:
                gpus.append(f"/dev/dri/{node.name}")
        except OSError:  # It is no PCI device.
            continue
    return gpus
