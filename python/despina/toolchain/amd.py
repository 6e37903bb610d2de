"""What `doctor` learns of AMD's GPUs, from the kernel and from the HIP runtime."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from despina.toolchain import children
from despina.toolchain.children import ChildFailed
from despina.toolchain.facts import Environment, native
from despina.toolchain.survey import Candidate


class AmdGpu(NamedTuple):
    processor: str
    name: str = ""

    @property
    def why_unsupported(self) -> str:
        return str(native.why_unsupported(self.processor))


@dataclass
class AmdStack:
    hip: str = ""
    # Why HIP would not start. Until it has, the GPUs are those that the kernel lists.
    fault: str = ""
    gpus: list[AmdGpu] = field(default_factory=list)
    # These make a child process use this runtime, even beside NVIDIA's driver.
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def has_started(self) -> bool:
        return bool(self.hip) and not self.fault

    @property
    def processors(self) -> list[str]:
        """Those that Despina compiles for."""
        return sorted({gpu.processor for gpu in self.gpus if not gpu.why_unsupported})

    def describe(self) -> list[str]:
        lines = [f"  HIP: {self.fault}"] if self.fault else []
        for index, gpu in enumerate(self.gpus):
            title = f"{gpu.name} ({gpu.processor})" if gpu.name else gpu.processor
            lines.append(f"  AMD GPU {index}: {title}")
        return lines


def start_hip(environment: Environment) -> AmdStack:
    stack = AmdStack(gpus=_kernels_gpus(environment.root))
    candidates = (Candidate(*row) for row in native.find_hip(environment))
    stack.hip = next((each.path for each in candidates if not each.why_lost), "")
    if not stack.hip:
        return stack
    stack.variables = {"DESPINA_LIBCUDA": "none", "TRITON_LIBHIP_PATH": stack.hip}
    stack.variables |= children.libraries_of_conda(environment.prefix)
    try:
        answer = children.list_devices("hip", stack.variables)
    except ChildFailed as error:
        answer = {"fault": f"AMD's HIP runtime {error}"}
    if "gpus" in answer:
        stack.gpus = [AmdGpu(*row) for row in answer["gpus"]]
        return stack
    stack.fault = answer["fault"]
    device = f"{environment.root}/dev/kfd"
    if stack.gpus and not os.access(device, os.R_OK | os.W_OK):
        stack.fault += f", and {device} is missing or closed to this user"
    return stack


def _kernels_gpus(root: str) -> list[AmdGpu]:
    nodes = Path(f"{root}/sys/class/kfd/kfd/topology/nodes").glob("[0-9]*")
    gpus = []
    for node in sorted(nodes, key=lambda node: (len(node.name), node.name)):
        try:
            properties = (node / "properties").read_text(encoding="ascii", errors="replace")
        except OSError:  # A container may not read those of the GPUs that it was not given.
            continue
        # A processor's node gives zero. 90010 is gfx90a: the last two parts are hexadecimal there.
        if match := re.search(r"^gfx_target_version ([1-9]\d*)(\d\d)(\d\d)$", properties, re.M):
            major, minor, step = map(int, match.groups())
            gpus.append(AmdGpu(f"gfx{major}{minor:x}{step:x}"))
    return gpus
