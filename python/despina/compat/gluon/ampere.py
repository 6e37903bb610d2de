"""`gluon.language.nvidia` and its `ampere`, which libraries import without asking first."""

from __future__ import annotations

import sys
from typing import Any, NoReturn


class Unavailable:
    """An operation of Gluon's, or a module of them."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Unavailable:
        if name.startswith("_"):
            raise AttributeError(name)
        return Unavailable(f"{self._name}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"`{self._name}` is part of Gluon, which Despina cannot run")


ampere = sys.modules[__name__]
async_copy = Unavailable("async_copy")
mbarrier = Unavailable("mbarrier")
mma_v2 = Unavailable("mma_v2")
# vLLM gives it a short name in a module that other GPUs import too.
blackwell = Unavailable("blackwell")
