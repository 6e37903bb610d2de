"""Kernels and processes that the runtime's tests share."""

import os
import subprocess
import sys
from pathlib import Path

import despina
import despina.language as tl

HERE = Path(__file__).parent


def fresh_add():
    """A kernel that has never been compiled."""

    @despina.jit
    def add(out, x, y, n, BLOCK: tl.constexpr = 64):
        offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        inside = offsets < n
        tl.store(out + offsets, tl.load(x + offsets, inside) + tl.load(y + offsets, inside), inside)

    return add


def fresh_put(**choices):
    def put(out, value):
        tl.store(out, value)

    return despina.jit(put, **choices)


def environment(**variables):
    """For a child process. A variable that is None is removed."""
    path = [str(Path(despina.__file__).parents[1]), str(HERE), os.environ.get("PYTHONPATH", "")]
    merged = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, path))} | variables
    return {name: str(value) for name, value in merged.items() if value is not None}


def python(*arguments, status=0, cwd=None, **variables):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=environment(**variables),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result
