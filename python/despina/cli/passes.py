"""`despina opt`: runs passes of the compiler on IR as text."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any

from despina._native import passes
from despina._native import runtime as native


def count(text: str) -> int:
    if not 0 <= int(text) <= 1024:
        raise ValueError(text)
    return int(text)


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "opt",
        help="run passes on a file of IR, and print the result",
        description="Reads IR of any level, runs the passes in turn and verifies the IR after "
        "each. With no passes it only verifies.",
        epilog=f"The passes, in their usual order: {', '.join(passes.names())}.",
    )
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("passes", nargs="*", metavar="PASS")
    parser.add_argument("-t", "--target", default="sm_90", help="a GPU (default: %(default)s)")
    parser.add_argument("-w", "--num-warps", type=count, default=4, help="for assign_warps")
    parser.add_argument("--num-stages", type=count, default=3)
    parser.add_argument("--persistent", action=argparse.BooleanOptionalAction)
    parser.add_argument("--adjust-warps", action="store_true")
    parser.add_argument("--few-programs", action="store_true")
    parser.add_argument("--num-ctas", type=count, default=1)
    parser.add_argument("--multicast", type=count, default=0)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    function = native.parse_ir(arguments.file.read_text(encoding="utf-8", errors="replace"))
    passes.run(
        function,
        arguments.passes,
        arguments.target,
        arguments.num_warps,
        arguments.num_stages,
        arguments.persistent,
        arguments.adjust_warps,
        arguments.few_programs,
        arguments.num_ctas,
        arguments.multicast,
    )
    sys.stdout.write(passes.text(function))
    return 0
