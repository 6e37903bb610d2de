"""The `despina` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

import despina
from despina.cli import running
from despina.errors import DespinaError
from despina.toolchain import commands as toolchain_commands


def _parser() -> argparse.ArgumentParser:
    from despina.cli import companion, compiling, exporting, passes

    parser = argparse.ArgumentParser(prog="despina", description=despina.__doc__)
    version = f"despina {despina.release} (Triton language {despina.__version__})"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    running.add_command(commands)
    compiling.add_command(commands)
    passes.add_command(commands)
    exporting.add_command(commands)
    companion.add_command(commands)
    toolchain_commands.add_commands(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        if running.is_for_python(words):
            return running.run_python(words[1:])
        parsed = _parser().parse_args(words)
        return int(parsed.run(parsed))
    except (DespinaError, OSError) as error:
        print(f"despina: {error}", file=sys.stderr)
        return 1
