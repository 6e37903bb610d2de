"""One compiled version of an exported kernel, and the calls that it is right for."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from despina.compiler import ASTSource, CompiledKernel, GPUTarget, parse_options
from despina.compiler.plans import words_of
from despina.devices import CPU_TARGET, Engine
from despina.errors import DespinaError
from despina.language.values import plain
from despina.runtime.specialisation import ATTRIBUTES, NON_NEGATIVE


class ExportError(DespinaError):
    """A kernel cannot become a C function."""


@dataclass(frozen=True)
class Variant:
    source: ASTSource
    options: dict[str, Any] = field(default_factory=dict)
    chosen: frozenset[str] = frozenset()
    """The constants that tuning or a heuristic picked, rather than the caller."""
    required: dict[str, int] = field(default_factory=dict)
    """It is right only when these arguments have these values."""
    tuned_for: dict[str, int] = field(default_factory=dict)
    """It is the first choice when these arguments have these values."""
    is_recorded: bool = False
    trial_target: GPUTarget = CPU_TARGET
    """One for which it is known to compile."""

    def constants(self) -> dict[str, Any]:
        names, constants = self.source.fn.arg_names, self.source.complete()[1]
        return {names[path[0]]: plain(constants[path]) for path in sorted(constants)}

    def ones(self) -> list[str]:
        """The integer arguments that were compiled in because they were 1."""
        plan = zip(self.source.fn.arg_names, self.source.plan(), strict=True)
        return [name for name, entry in plan if entry[0] == "1"]

    def general(self) -> Variant:
        """The same, but for any alignment and any integers."""
        ones = dict.fromkeys(self.ones(), "i32")
        constants = {name: v for name, v in self.constants().items() if name not in ones}
        source = ASTSource(self.source.fn, self.source.complete()[0] | ones, constants)
        return replace(self, source=source, tuned_for={})

    def without_negatives(self) -> tuple[Variant, list[int]]:
        """The same for integers that are not negative, and their places among the words."""
        signature, constants = self.source.complete()
        attrs, places = dict(self.source.attrs), []
        place = 0
        for position, kind in enumerate(signature.values()):
            if kind in ("i32", "i64"):
                attrs[position,] = [*attrs.get((position,), ()), ATTRIBUTES[NON_NEGATIVE]]
                places.append(place)
            place += words_of(kind)
        return replace(self, source=ASTSource(self.source.fn, signature, constants, attrs)), places

    def compile(self, target: GPUTarget, tensor_maps: bool = False) -> CompiledKernel:
        if self.source.fn.is_gluon() and target.backend != "cuda":
            raise ExportError(f"{self.source.name} is written in Gluon, which is for GPUs")
        fixed = {"arch": f"sm{target.arch}", "line_info": False, "tensor_maps": tensor_maps}
        fixed |= {"untried_paths": "none", "split_programs": False, "checked_offsets": False}
        engine = Engine.GPU if target.backend == "cuda" else Engine.CPU
        options = parse_options(self.options | fixed, target)
        return CompiledKernel(self.source, target, options, engine)

    def code_key(self) -> str:
        """Equal for variants that compile alike."""
        return f"{self.source.hash()} {sorted(self.options.items())}"
