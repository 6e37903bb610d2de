"""`gluon.jit`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from despina.compiler.source import ASTSource
from despina.frontend import constexpr_function
from despina.runtime import JITFunction

if TYPE_CHECKING:
    from despina.frontend.translation import Translation

__all__ = ["GluonASTSource", "GluonJITFunction", "constexpr_function", "jit"]

T = TypeVar("T")


class GluonASTSource(ASTSource):
    """A plain ASTSource does as well, since the function knows its language."""

    ext = "glir"


class GluonJITFunction(JITFunction[T]):
    def is_gluon(self) -> bool:
        return True

    def start_translation(self, options: Any) -> Translation:
        from despina.gluon.translation import GluonTranslation

        return GluonTranslation(self, options)


def jit(fn: Callable[..., Any] | None = None, **choices: Any) -> Any:
    """Marks a function as written in Gluon. The choices are those of `despina.jit`."""
    return functools.partial(jit, **choices) if fn is None else GluonJITFunction(fn, **choices)
