"""Cluster launch control: a program takes over the work of one that has not started."""

from __future__ import annotations

from typing import Any

from despina.gluon.builder import builder
from despina.gluon.language.nvidia import mbarrier
from despina.gluon.layouts import BlockedLayout
from despina.gluon.shared import require_shared, shared_memory_descriptor
from despina.language.core import operation, tensor, to_tensor
from despina.language.values import Composite, base_type

__all__ = ["clc_result", "load_result", "try_cancel"]

_HAS_ONE = 3
"""The IR's axis for whether there is a program."""


def _require_answer(name: str, view: Any) -> shared_memory_descriptor:
    builder().require_capability(name, 100)
    answer = require_shared(view, f"the result of {name}")
    at = answer.placement
    if answer.shape != (2,) or at.as_tile().offsets != (8,) or at.widest_access != 16:
        raise ValueError(f"{name} takes two int64 at a multiple of 16 bytes, not {view}")
    return answer


class clc_result_type(base_type):
    def __eq__(self, other: object) -> bool:
        return isinstance(other, clc_result_type)

    def __hash__(self) -> int:
        return hash(clc_result_type)

    def __repr__(self) -> str:
        return "clc_result"


class clc_result(Composite):
    """The answer to a `try_cancel`, in registers."""

    type = clc_result_type()

    def __init__(self, halves: tuple[tensor, ...]) -> None:
        self._halves = halves

    def parts(self) -> tuple[Any, ...]:
        return self._halves

    def with_parts(self, parts: tuple[Any, ...]) -> clc_result:
        return clc_result(parts)

    def _query(self, axis: int) -> tensor:
        return builder().add("cancel.query", self._halves, [axis], [to_tensor(0)])[0]

    @operation
    def is_canceled(self) -> Any:
        """Whether a program was taken. If none was, this one must not try again."""
        return self._query(_HAS_ONE) != 0

    @operation
    def program_id(self, dim: int) -> tensor:
        """Of the program that was taken, if one was."""
        if dim not in (0, 1, 2):
            raise ValueError(f"dim is 0, 1 or 2, not {dim!r}")
        return self._query(dim)


@operation
def try_cancel(result: Any, barrier: Any) -> None:
    """Asks for a program. The answer's 16 bytes go to `result`, and count at `barrier`."""
    view = _require_answer("clc.try_cancel", result).in_ir()[0]
    builder().add("cancel", [view, *mbarrier.address_of(barrier)])


@operation
def load_result(src: Any) -> clc_result:
    build = builder()
    in_every_thread = BlockedLayout([2], [build.lanes], [build.warps], [0])
    both = _require_answer("clc.load_result", src).load(in_every_thread)
    return clc_result(tuple(build.native.split(both)))
