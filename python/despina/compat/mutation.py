"""What a kernel reads and writes, shaped as the MLIR module that PyTorch walks to find out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from despina import devices
from despina.compiler import ASTSource, KernelOptions, parse_options
from despina.compiler.plans import accesses_by_parameter, leaves, words_of
from despina.compiler.stages import Stages
from despina.errors import CompilationError, OutOfResources

_WARP_COUNTS = 4, 1, 2, 8, 16, 32


class _Identified:
    def id(self) -> int:
        return id(self)


@dataclass(eq=False)
class _Block(_Identified):
    """The function's one block, which stands for its region too."""

    arguments: list[_Identified] = field(default_factory=list)

    def get_num_arguments(self) -> int:
        return len(self.arguments)

    def get_argument(self, index: int) -> _Identified:
        return self.arguments[index]

    def get_parent(self) -> _Block:
        return self


@dataclass
class _Operation:
    name: str
    block: _Block | None
    operands: Sequence[_Identified] = ()
    regions: Sequence[_Block] = ()
    symbol: str = ""

    def get_name(self) -> str:
        return self.name

    def get_block(self) -> _Block | None:
        return self.block

    def get_num_operands(self) -> int:
        return len(self.operands)

    def get_operand(self, index: int) -> _Identified:
        return self.operands[index]

    def get_num_results(self) -> int:
        return 0

    def get_num_regions(self) -> int:
        return len(self.regions)

    def get_region(self, index: int) -> _Block:
        return self.regions[index]

    def get_str_attr(self, name: str) -> str:
        return self.symbol


@dataclass
class Module:
    operations: list[_Operation]

    def verify(self) -> bool:
        return True

    def walk(self, visit: Callable[[_Operation], Any]) -> None:
        for operation in self.operations:
            visit(operation)


def _effects_of(source: ASTSource, options: KernelOptions) -> Any:
    return Stages(source.build(options), options).program.effects()


def _effects_on_any_warps(source: ASTSource) -> Any:
    """PyTorch does not say how many warps a kernel will have, and one in Gluon suits only some."""
    target = devices.with_warps(devices.current_target(), devices.Engine.GPU)[0]
    found, errors = [], []
    for warps in _WARP_COUNTS:
        try:
            found.append(_effects_of(source, parse_options({"num_warps": warps}, target)))
        except (CompilationError, OutOfResources) as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return SimpleNamespace(
        reads=list(map(any, zip(*(each.reads for each in found), strict=True))),
        writes=list(map(any, zip(*(each.writes for each in found), strict=True))),
        write_count=max(each.write_count for each in found),
    )


def summarise(source: ASTSource, options: KernelOptions) -> Module:
    effects = (
        _effects_on_any_warps(source) if source.fn.is_gluon() else _effects_of(source, options)
    )
    plan = source.plan()
    block = _Block()
    loads, stores = [], []
    for entry, access in zip(plan, accesses_by_parameter(effects, plan), strict=True):
        words = sum(map(words_of, leaves(entry)))
        if words == 0:
            continue
        # PyTorch names one argument for each parameter, and for a descriptor every stride too.
        is_descriptor = not isinstance(entry, list) and words > 1
        arguments = [_Identified() for _ in range(words + 1 if is_descriptor else 1)]
        block.arguments += arguments
        if access.reads:
            loads.append(_Operation("tt.load", block, arguments[:1]))
        if access.writes:
            stores.append(_Operation("tt.store", block, arguments[:1]))
    # PyTorch fuses into a kernel only if it has a single store, so the count must be true.
    stores += stores[:1] * (effects.write_count - len(stores))
    function = _Operation("tt.func", None, regions=[block], symbol=source.name)
    return Module([*loads, *stores, _Operation("tt.return", block), function])
