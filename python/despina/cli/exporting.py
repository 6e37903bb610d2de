"""`despina export`: kernels as a C header and source."""

from __future__ import annotations

import argparse
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from despina import compat
from despina.compat import command_line
from despina.compat.command_line import SIGNATURE_HELP, UsageError
from despina.export import Variant, export


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "export",
        help="turn kernels into C functions that need no Python",
        description="Writes STEM.h and STEM.c, with a function for each kernel. Where several "
        "kernels are exported, begin each signature and grid with 'KERNEL:'.",
    )
    parser.add_argument("kernels", nargs="*", metavar="FILE.py:KERNEL")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="STEM")
    parser.add_argument(
        "-s",
        "--signature",
        action="append",
        default=[],
        help=f"{SIGNATURE_HELP}. It may set num_warps too. Repeat it for more variants",
    )
    parser.add_argument(
        "-g",
        "--grid",
        action="append",
        default=[],
        help="such as 'cdiv(n, BLOCK), 2'; with none, the function takes its grid as arguments",
    )
    parser.add_argument(
        "-t", "--target", default="sm_80,sm_90", help="cpu, or GPUs (default: %(default)s)"
    )
    parser.add_argument(
        "--record",
        nargs=argparse.REMAINDER,
        help="a script and its arguments: run it and export what it launches, as it was tuned",
    )
    parser.set_defaults(run=run)


def _by_kernel(texts: Sequence[str], names: Sequence[str]) -> list[tuple[str, str]]:
    pairs = []
    for text in texts:
        name, _, rest = text.partition(":")
        if name.strip() in names:
            pairs.append((name.strip(), rest))
        elif len(names) == 1:
            pairs.append((names[0], text))
        else:
            raise UsageError(f"begin {text!r} with one of {', '.join(f'{n}:' for n in names)}")
    return pairs


def _typed(references: Sequence[str], signatures: Sequence[str]) -> list[Variant]:
    loaded = [command_line.load_kernel(reference) for reference in references]
    names = [command_line.jit_function_of(kernel).__name__ for kernel in loaded]
    pairs = _by_kernel(signatures, names)
    return [
        Variant(*command_line.parse_signature(kernel, signature))
        for name, kernel in zip(names, loaded, strict=True)
        for signature in [text for owner, text in pairs if owner == name] or [""]
    ]


def _recorded(command: list[str]) -> list[Variant]:
    from despina.export.recording import recording

    if not command or not Path(command[0]).is_file():
        raise UsageError(f"--record takes a script that exists, not {' '.join(command[:1])!r}")
    compat.become_triton()
    sys.argv = command
    sys.path.insert(0, str(Path(command[0]).resolve().parent))
    with recording() as variants:
        try:
            runpy.run_path(command[0], run_name="__main__")
        except SystemExit as ending:
            if ending.code:
                raise UsageError(f"{command[0]} ended with status {ending.code}") from ending
    return variants


def run(arguments: argparse.Namespace) -> int:
    if bool(arguments.kernels) == (arguments.record is not None):
        raise UsageError("either name the kernels to export, or --record a script")
    targets = [command_line.parse_target(name.strip()) for name in arguments.target.split(",")]
    if arguments.kernels:
        variants = _typed(arguments.kernels, arguments.signature)
    else:
        variants = _recorded(arguments.record)
    names = list(dict.fromkeys(variant.source.name for variant in variants))
    grids = dict(_by_kernel(arguments.grid, names)) if variants else {}
    stem = arguments.output
    stem = stem.with_suffix("") if stem.suffix in (".c", ".h") else stem
    try:
        functions = export(variants, targets, grids, stem)
    except (ValueError, OverflowError) as error:
        raise UsageError(error) from error
    print(f"wrote {stem}.h and {stem}.c: {', '.join(functions)}")
    return 0
