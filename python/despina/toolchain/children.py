"""Runs the child processes that `doctor` learns from."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

PROBES = os.path.join(os.path.dirname(__file__), "probes.py")


class ChildFailed(Exception):
    """The message says how, in words that follow the child's name."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


def run(command: Sequence[str], limit: float, variables: dict[str, str] | None = None) -> str:
    """Return the standard output."""
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=limit,
            env={**os.environ, **(variables or {})},
            errors="replace",
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise ChildFailed(f"did not finish in {limit:g} s") from None
    except OSError as error:
        raise ChildFailed(f"cannot start: {error.strerror}") from None
    lines = result.stderr.strip().splitlines()
    errors = [line for line in lines if "error" in line.lower() and not line.startswith(" ")]
    last_words = f": {(errors or lines)[-1]}" if lines else ""
    if result.returncode < 0:
        raise ChildFailed(
            f"crashes ({signal.strsignal(-result.returncode)}){last_words}", result.stderr
        )
    if result.returncode > 0:
        raise ChildFailed(f"fails with status {result.returncode}{last_words}", result.stderr)
    return result.stdout


def ask(python: str, probe: str, *arguments: str, limit: float = 60) -> dict[str, Any]:
    """Call a function of probes.py in a new interpreter."""
    return _answer_in(run([python, PROBES, probe, *arguments], limit))


def list_devices(stack: str, variables: dict[str, str]) -> dict[str, Any]:
    command = [sys.executable, "-m", "despina.toolchain.list_devices", stack]
    same_despina = {"PYTHONPATH": os.pathsep.join(sys.path)}
    return _answer_in(run(command, 60, same_despina | variables))


def libraries_of_conda(prefix: str) -> dict[str, str]:
    """Variables that give Despina's interpreter what conda's finds in its prefix by itself."""
    if not os.path.isdir(f"{prefix}/conda-meta"):
        return {}
    libraries = {"LD_PRELOAD": "libstdc++.so.6", "DESPINA_OPENCL": "libOpenCL.so.1"}
    paths = {variable: f"{prefix}/lib/{name}" for variable, name in libraries.items()}
    return {
        variable: path
        for variable, path in paths.items()
        if variable not in os.environ and os.path.exists(path)
    }


def _answer_in(output: str) -> dict[str, Any]:
    for line in reversed(output.splitlines()):
        if line.startswith('{"'):
            return dict(json.loads(line))
    raise ChildFailed("does not answer as Python does")
