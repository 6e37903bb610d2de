"""What Inductor says of a kernel that it wrote, in the decorators above it."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

from despina._native import runtime as native
from despina.compiler.source import ASTSource


def _decorators_of(src: ASTSource) -> str:
    """Empty unless the kernel is in one of Inductor's modules."""
    is_inductors = str(src.fn.__module__).startswith("torch._inductor.")
    return "".join(src.fn.raw_src).partition("def ")[0] if is_inductors else ""


def may_use_own_launcher(src: ASTSource) -> bool:
    """Whether it is a template or a user's kernel, whose binary Inductor is not going to keep for a
    launcher in C++. Finding no binary on disk, Inductor then calls Despina's launcher."""
    decorators = _decorators_of(src)
    may_multiply = "triton_heuristics.template(" in decorators or "user_autotune(" in decorators
    return may_multiply and "'store_cubin': False" in decorators


@dataclass(frozen=True)
class GeneratedKernel:
    decorators: str
    constants: dict[str, Any]

    @classmethod
    def of(cls, src: ASTSource) -> GeneratedKernel | None:
        """None for any other kernel, such as a user's that Inductor copied into its module."""
        decorators = _decorators_of(src)
        if not decorators or "user_autotune" in decorators:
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
