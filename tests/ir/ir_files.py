"""The files of IR beside this one. Each is a comment, a command, its input and what that gives."""

import contextlib
import io
from dataclasses import dataclass
from pathlib import Path

from despina.cli import main

FOLDER = Path(__file__).parent
COMMAND = "; despina opt FILE "
SEPARATOR = "; ---- gives ----\n"


def opt(text, words, folder):
    """The exit status, the output and the errors of `despina opt` on this text."""
    path = folder / "an input.ir"
    path.write_text(text)
    output, errors = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        status = main(["opt", str(path), *words])
    return status, output.getvalue(), errors.getvalue()


@dataclass
class Case:
    path: Path
    words: list
    given: str
    expected: str

    @classmethod
    def named(cls, name):
        path = FOLDER / f"{name}.ir"
        given, _, expected = path.read_text().partition(SEPARATOR)
        (command,) = (line for line in given.splitlines() if line.startswith(COMMAND))
        return cls(path, command.removeprefix(COMMAND).split(), given, expected)


NAMES = sorted(str(path.relative_to(FOLDER).with_suffix("")) for path in FOLDER.rglob("*.ir"))
