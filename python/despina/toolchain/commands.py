"""The checker's command line. A command's module is imported only when it runs."""

from __future__ import annotations

import argparse
import importlib
from collections.abc import Callable
from typing import Any


def add_commands(subparsers: Any) -> None:
    """Add doctor, audit and pins. Each sets `run`, a function from arguments to exit code."""
    _add_doctor(subparsers)
    _add_audit(subparsers)
    _add_pins(subparsers)


def _lazy(module: str, function: str) -> Callable[[argparse.Namespace], int]:
    def run(arguments: argparse.Namespace) -> int:
        from despina.toolchain.report import run_command

        command = getattr(importlib.import_module(f"despina.toolchain.{module}"), function)
        return run_command(command, arguments)

    return run


def _add_command(subparsers: Any, name: str, summary: str, module: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = subparsers.add_parser(
        name,
        help=summary,
        description=summary[0].upper() + summary[1:] + ".",
        epilog="Exits with 0 when clean, 1 on findings and 2 on trouble.",
    )
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    parser.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="RULE",
        help="accept a rule's findings; may be repeated",
    )
    parser.set_defaults(run=_lazy(module, name), verbose=True)
    return parser


def _add_verbose(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("-v", "--verbose", action="store_true", default=False, help=f"also {what}")


def _add_doctor(subparsers: Any) -> None:
    parser = _add_command(subparsers, "doctor", "check this machine's GPU toolchain", "doctor")
    parser.add_argument("--python", metavar="PATH", help="check this interpreter's environment")
    parser.add_argument("--no-trials", action="store_true", help="run no kernels or imports")
    _add_verbose(parser, "list each tool that was found, and which framework takes it")


def _add_audit(subparsers: Any) -> None:
    parser = _add_command(subparsers, "audit", "check files that are to be shipped", "audit")
    parser.add_argument(
        "targets",
        nargs="+",
        metavar="TARGET",
        help="a folder, venv, conda prefix, wheel, tarball, file, Nix store path, "
        "or saved output of `nix path-info --recursive --json` (- reads that from a pipe)",
    )
    parser.add_argument("--platform", help="where they must run, such as linux-aarch64")
    parser.add_argument("--glibc", metavar="VERSION", help="the oldest glibc there, such as 2.28")
    parser.add_argument("--ptxas", metavar="PATH", help="the assembler that will be given PTX")
    parser.add_argument(
        "--driver", metavar="VERSION", help="the driver there (550.54.14), or its CUDA (12.4)"
    )
    parser.add_argument(
        "--gpu", action="append", default=[], metavar="TARGET", help="a GPU there, such as sm_90"
    )
    _add_verbose(parser, "print the findings that are only information")
    parser.add_argument("--why", metavar="NAME", help="print the chain that pulls this in")
    view = parser.add_mutually_exclusive_group()
    view.add_argument("--tree", action="store_true", help="print the closure with added sizes")
    view.add_argument("--dot", action="store_true", help="draw the closure for Graphviz")


def _add_pins(subparsers: Any) -> None:
    summary = "check and fetch what a build of upstream Triton downloads"
    group = subparsers.add_parser("pins", help=summary, description=summary.capitalize() + ".")
    actions = group.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, summary in (
        ("check", "show which pinned artefacts exist for which platforms"),
        ("fetch", "download, audit, unpack and lock the pinned artefacts"),
        ("env", "print the variables for a build with no network"),
    ):
        parser = _add_command(actions, name, summary, "pins.commands")
        parser.add_argument("checkout", nargs="?", default=".", help="Triton's source tree")
        parser.add_argument(
            "--platform",
            action="append",
            default=[],
            help="such as ubuntu-x64; may be repeated (default: this machine's)",
        )
        parser.add_argument(
            "--mirror", metavar="URL_OR_DIR", help="holds the files under their upstream names"
        )
        parser.add_argument(
            "--timeout", type=float, default=30, metavar="SECONDS", help="for a silent server"
        )
        if name != "check":
            parser.add_argument(
                "--dest", metavar="DIR", help="where artefacts go (default: CHECKOUT/.pins)"
            )
        if name == "fetch":
            parser.add_argument(
                "--lock", metavar="FILE", help="the lock file (default: CHECKOUT/pins.lock)"
            )
