"""`gluon.jit`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar
from weakref import WeakSet

from despina.compiler.source import ASTSource
from despina.extensions import extensions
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
    instances: ClassVar[WeakSet[GluonJITFunction[Any]]] = WeakSet()
    """The graphs of `torch.compile` find their kernels among these."""

    def __init__(self, *args: Any, **choices: Any) -> None:
        super().__init__(*args, **choices)
        self.instances.add(self)
        extensions.prepare_inductor()

    def is_gluon(self) -> bool:
        return True

    def start_translation(self, options: Any) -> Translation:
        from despina.gluon.translation import GluonTranslation

        return GluonTranslation(self, options)


def jit(fn: Callable[..., Any] | None = None, **choices: Any) -> Any:
    """Marks a function as written in Gluon. The choices are those of `despina.jit`."""
    return functools.partial(jit, **choices) if fn is None else GluonJITFunction(fn, **choices)
