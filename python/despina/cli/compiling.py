"""`despina compile` and `despina explain`: any stage of one kernel, and the choices behind it."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any

from despina.compat import command_line
from despina.compiler import compile
from despina.compiler.stages import STAGES
from despina.frontend.signatures import NON_NEGATIVE
from despina.runtime.specialisation import ATTRIBUTES


def _add_kernel_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernel", metavar="FILE.py:KERNEL")
    parser.add_argument("-s", "--signature", default="", help=command_line.SIGNATURE_HELP)
    parser.add_argument(
        "-t",
        "--target",
        help="sm_90, gfx90a, ..., opencl or cpu (default: this GPU, or else sm_90)",
    )
    parser.add_argument("-w", "--num-warps", type=int)
    parser.add_argument("--num-stages", type=int)
    parser.add_argument("--maxnreg", type=int)
    parser.add_argument("--debug", action="store_true", default=None, help="keep assertions")


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "compile",
        help="print or write a stage of a kernel's compilation",
        description="Compiles one kernel, with no need of a GPU. "
        "An autotuned kernel takes what is not given from its first configuration.",
    )
    _add_kernel_arguments(parser)
    parser.add_argument(
        "--stage",
        help="; ".join(f"for {name} one of {', '.join(stages)}" for name, stages in STAGES.items())
        + " (default: the output's suffix, or else ptx, llvm or spirv)",
    )
    parser.add_argument("-o", "--output", type=Path, help="a file to write instead of printing")
    parser.add_argument(
        "--untried-paths",
        choices=("passed", "all", "none"),
        default="passed",
        help="of the instructions that must pass a self-test, which no other launcher runs, "
        "take those that pass on a GPU here (the default), all, or none",
    )
    parser.set_defaults(run=run)

    parser = commands.add_parser(
        "explain",
        help="say what the compiler chose for each line of a kernel",
        description="For each line: vector widths, copies, tensor-core instructions, stages and "
        "shared memory, and what prevented better. It needs no GPU.",
    )
    _add_kernel_arguments(parser)
    parser.set_defaults(run=explain, untried_paths="all")


def _compiled(arguments: argparse.Namespace, non_negative: bool = False) -> Any:
    target = command_line.parse_target(arguments.target)
    kernel = command_line.load_kernel(arguments.kernel)
    source, options = command_line.parse_signature(kernel, arguments.signature)
    for position, name in enumerate(source.fn.arg_names):
        if non_negative and source.signature[name] in ("i32", "i64"):
            source.attrs[(position,)].append(ATTRIBUTES[NON_NEGATIVE])
    names = ("num_warps", "num_stages", "maxnreg", "debug", "untried_paths")
    given = {name: vars(arguments)[name] for name in names if vars(arguments)[name] is not None}
    as_a_launch = {"tensor_maps": True, "adjust_warps": True}
    try:
        return compile(source, target, as_a_launch | options | given)
    except ValueError as error:
        raise command_line.UsageError(error) from error


def explain(arguments: argparse.Namespace) -> int:
    # A launch compiles for its integers' signs, and sizes and strides are seldom negative.
    print(_compiled(arguments, non_negative=True).explain())
    return 0


def _mention_withheld_paths(kernel: Any) -> None:
    options = kernel.options
    if options.untried_paths == "passed" and not options.may_try_paths():
        print(
            f"despina: there is no {options.arch} here to run self-tests on, so the code takes no "
            "path that needs one; --untried-paths all takes them untested",
            file=sys.stderr,
        )


def run(arguments: argparse.Namespace) -> int:
    kernel = _compiled(arguments)
    stages = STAGES[kernel.target.backend]
    suffix = arguments.output.suffix[1:] if arguments.output else ""
    usual = next(name for name in ("ptx", "llvm", "spirv") if name in stages)
    stage = arguments.stage or (suffix if suffix in kernel.asm else usual)
    if stage not in kernel.asm:
        raise command_line.UsageError(
            f"for this target the stages are {', '.join(stages)}; not {stage}"
        )
    if stage in ("ptx", "cubin", "llvm", "amdgcn", "hsaco"):
        _mention_withheld_paths(kernel)
    made = kernel.asm[stage]
    if isinstance(made, bytes) and not arguments.output and sys.stdout.isatty():
        raise command_line.UsageError(f"the stage {stage} is binary; write it to a file with -o")
    content = made if isinstance(made, bytes) else made.encode()
    if arguments.output:
        arguments.output.write_bytes(content)
    else:
        sys.stdout.buffer.write(content)
    return 0
