"""Gluon: the language in which a kernel's author names every layout, copy and barrier.

It shares the walk over Python's syntax with the tile language, and writes Scheduled IR.
"""

from typing import Any

from despina.frontend import constexpr_function
from despina.gluon import language, nvidia, runtime
from despina.gluon.runtime import GluonASTSource, GluonJITFunction, jit
from despina.language.aggregates import _aggregate as aggregate
from despina.language.core import must_use_result

__all__ = [
    "GluonASTSource",
    "GluonJITFunction",
    "aggregate",
    "constexpr_function",
    "jit",
    "language",
    "must_use_result",
    "nvidia",
]


def __getattr__(name: str) -> Any:
    if name == "_runtime":
        return runtime
    if name == "amd":
        # On the host, AMD has only what gfx1250 needs.
        return language.amd.cdna5
    raise AttributeError(f"Gluon has no {name!r}")
