"""What Inductor says of a kernel that it wrote, in the decorators above it."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

from despina._native import runtime as native
from despina.compiler.source import ASTSource


@dataclass(frozen=True)
class GeneratedKernel:
    decorators: str
    constants: dict[str, Any]

    @classmethod
    def of(cls, src: ASTSource) -> GeneratedKernel | None:
        """None for any other kernel, such as a user's that Inductor copied into its module."""
        if not str(src.fn.__module__).startswith("torch._inductor."):
            return None
        decorators = "".join(src.fn.raw_src).partition("def ")[0]
        if "user_autotune" in decorators:
            return None
        names = src.fn.arg_names
        return cls(decorators, {names[path[0]]: value for path, value in src.constants.items()})

    def keeps_arguments_apart(self) -> bool:
        """It does, unless the kernel changes an input of the graph, which may then come twice."""
        mutated = re.search(r"'mutated_arg_names': \[(.*?)\]", self.decorators)
        if mutated is None:
            return False
        return all(name.startswith("in_out_ptr") for name in re.findall(r"\w+", mutated[1]))

    def options(self) -> dict[str, bool]:
        """All of Inductor's launchers take the number of warps from the kernel's metadata."""
        return {"adjust_warps": True, "few_programs": self._has_few_programs()}

    def _has_few_programs(self) -> bool:
        """By its hints, which round each size up to a power of two."""
        hints = re.search(r"size_hints=\{(.*?)\}", self.decorators)
        multiprocessors = re.search(r"multi_processor_count=(\d+)", self.decorators)
        if hints is None or multiprocessors is None:
            return False
        programs = 1
        for axis, size in re.findall(r"'([xyz])': (\d+)", hints[1]):
            programs *= math.ceil(int(size) / self.constants.get(f"{axis.upper()}BLOCK", 1))
        return bool(programs <= native.FEW_PROGRAMS * int(multiprocessors[1]))
