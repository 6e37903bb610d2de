"""Advice to the scheduler of instructions and to that of waves. No result depends on it."""

from __future__ import annotations

from typing import Any

from despina.gluon.builder import builder
from despina.gluon.language.amd.targets import require_family
from despina.language.control import Scope
from despina.language.core import operation

__all__ = ["sched_barrier"]

# The IR's Advice.
_BOUNDARY, _PRIORITY = range(2)


@operation
def sched_barrier(allow: Any = None) -> None:
    """Keeps LLVM from moving any instruction across this point."""
    require_family("sched_barrier")
    for kind in allow if isinstance(allow, (tuple, list)) else (allow,):
        if kind is not None:
            raise ValueError(f"sched_barrier lets no class of instruction pass, not even {kind!r}")
    builder().add("advise", [], [_BOUNDARY, 0])


class _Stage(Scope):
    def __init__(self, priority: int | None) -> None:
        self.priority = priority

    def open(self) -> None:
        sched_barrier()
        if self.priority:
            builder().add("advise", [], [_PRIORITY, self.priority])

    def close(self) -> None:
        if self.priority:
            builder().add("advise", [], [_PRIORITY, 0])
        sched_barrier()


@operation
def warp_pipeline_stage(label: str | None = None, *, priority: int | None = None) -> Scope:
    """For a `with` block, whose instructions stay together and run at a priority from 0 to 3."""
    require_family("warp_pipeline_stage")
    if priority is not None and (type(priority) is not int or not 0 <= priority <= 3):
        raise ValueError(f"a priority is a constexpr from 0 to 3, not {priority!r}")
    return _Stage(priority)
