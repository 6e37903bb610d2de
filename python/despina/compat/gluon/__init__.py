"""`triton.experimental.gluon`, as far as a module needs it to define its kernels. None can run.

Libraries choose a Gluon kernel over a working one if the language's modules for Hopper, Blackwell
or AMD's GPUs can be imported, so those cannot.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from despina.compat.gluon import descriptors as nvidia
from despina.compat.gluon import language
from despina.frontend import constexpr_function
from despina.language.core import _aggregate as aggregate
from despina.language.core import must_use_result
from despina.runtime import JITFunction

__all__ = ["aggregate", "constexpr_function", "jit", "language", "must_use_result", "nvidia"]

_runtime = sys.modules[__name__]


class GluonJITFunction(JITFunction[Any]):
    def is_gluon(self) -> bool:
        return True

    def run(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            f"{self.__name__} is written in Gluon, which Despina cannot run; "
            "choose the library's kernel in the Triton language"
        )


def jit(fn: Callable[..., Any] | None = None, **choices: Any) -> Any:
    return functools.partial(jit, **choices) if fn is None else GluonJITFunction(fn, **choices)
