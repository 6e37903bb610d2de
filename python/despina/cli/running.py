"""`despina run`: Python, with Despina in Triton's place."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any

from despina import compat
from despina.errors import DespinaError

_FLAGS_WITH_VALUES = "WX"
_LAST_FLAGS = "cm"


def add_command(commands: Any) -> None:
    commands.add_parser(
        "run",
        usage="despina run [PYTHON OPTION ...] (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]",
        help="run Python so that `import triton` means Despina",
        description="Takes Python's own arguments. In that process and in its children, "
        "`import triton` means Despina, whether or not Triton is installed.",
    )


def is_for_python(words: Sequence[str]) -> bool:
    return list(words[:1]) == ["run"] and list(words[1:]) not in (["-h"], ["--help"])


def _interpreter_flags(arguments: Sequence[str]) -> str:
    """The one-letter options that Python itself would read."""
    flags = ""
    words = iter(arguments)
    for word in words:
        if not word.startswith("-") or word in ("-", "--"):
            break
        for position, letter in enumerate("" if word.startswith("--") else word[1:], 2):
            if letter in _LAST_FLAGS:
                return flags
            if letter in _FLAGS_WITH_VALUES:
                if position == len(word):
                    next(words, None)
                break
            flags += letter
    return flags


def run_python(arguments: Sequence[str]) -> int:
    """Becomes Python, so that its signals and exit status are the caller's to see."""
    if refused := set(_interpreter_flags(arguments)) & set("EI"):
        raise DespinaError(
            f"-{refused.pop()} makes Python ignore PYTHONPATH, by which `run` replaces Triton; "
            "leave it out, or call despina.compat.become_triton() in the program"
        )
    path = os.pathsep.join(filter(None, [compat.SITE, os.environ.get("PYTHONPATH")]))
    os.execve(sys.executable, [sys.executable, *arguments], os.environ | {"PYTHONPATH": path})
