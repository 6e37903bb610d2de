"""Turns whatever the walk raised into a CompilationError that points into the kernel."""

from __future__ import annotations

import difflib
from typing import TYPE_CHECKING

from despina.errors import CompilationError

if TYPE_CHECKING:
    from despina.frontend.translation import Translation


def located(error: Exception, translation: Translation) -> CompilationError:
    """The causes are those that programs written for Triton look at: for a mistake in a called
    function the same error without its callers, and otherwise what the language's function raised.
    """
    kind = type(error) if isinstance(error, CompilationError) else CompilationError
    walkers, frames = translation.walkers, translation.frames()
    message = _message(error, list(walkers[-1].flow.names) if walkers else [])
    if not walkers:
        result = kind(None, None, message)
    else:
        result = kind(walkers[0].source.src, walkers[0].node, message, frames)
    if len(walkers) > 1:
        result.__cause__ = kind(walkers[-1].source.src, walkers[-1].node, message, frames[:1])
    elif kind is CompilationError and not isinstance(error, (NameError, RecursionError)):
        result.__cause__ = _original(error)
    result.__suppress_context__ = True
    return result


def _message(error: Exception, variables: list[str]) -> str:
    if isinstance(error, RecursionError):
        return "this nests too deeply for Python's stack; split it into several statements"
    if isinstance(error, KeyError):
        return f"there is no key {error}"
    message = getattr(error, "error_message", None) or str(error) or type(error).__name__
    if isinstance(error, (AttributeError, NameError)) and error.name:
        known = dir(error.obj) if isinstance(error, AttributeError) else variables
        similar = difflib.get_close_matches(error.name, known, n=1, cutoff=0.75)
        message += "".join(f"; did you mean {name}?" for name in similar)
    return message


def _original(error: Exception) -> Exception:
    """Keeps the part of the traceback that lies below the walk. Of the native core's message it
    keeps the first line, since the rest is advice."""
    kept = entry = error.__traceback__
    while entry is not None:
        if entry.tb_frame.f_globals.get("__package__") == __package__:
            kept = entry.tb_next
        entry = entry.tb_next
    if isinstance(error, CompilationError):
        error = ValueError(str(error).partition("\n")[0])
    return error.with_traceback(kept)
