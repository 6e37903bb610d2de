"""Builds of other commits, and asking a build for its code."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from replay.corpus import ROOT

Job = tuple[str, Path]
Outcomes = dict[Job, dict[str, Any]]


def _run(*command: str | Path, **keywords: Any) -> bytes:
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False, **keywords)
    if done.returncode:
        sys.exit(f"{done.stdout.decode()}{command[0]} failed")
    return done.stdout


def built_tree(commit: str, folder: Path) -> Path:
    """The commit's files with its extension built in place. They are kept for the next time."""
    name = _run("git", "rev-parse", "--verify", f"{commit}^{{commit}}", cwd=ROOT).decode().strip()
    tree = folder / name
    if not (tree / "build/build.ninja").exists():
        tree.mkdir(parents=True, exist_ok=True)
        _run("tar", "-x", "-C", tree, input=_run("git", "archive", name, cwd=ROOT))
        if not (tree / "replay").is_dir():
            sys.exit(f"{commit} is older than the replay, so it cannot be compared")
        options = ["-GNinja", "-DDESPINA_PYTHON=ON", f"-DPython_EXECUTABLE={sys.executable}"]
        _run("cmake", "-S", tree, "-B", tree / "build", *options)
    _run("cmake", "--build", tree / "build", "--target", "_native")
    return tree


def outcomes_of(tree: Path | None, jobs: Iterable[Job], *flags: str) -> Outcomes:
    """With no tree, the build that this process would import answers. See compiling.py."""
    command, environment = [sys.executable], dict(os.environ)
    if tree is not None:
        # Without -S, an editable installation would come before the tree.
        command.append("-S")
        environment["PYTHONPATH"] = os.pathsep.join([str(tree / "python"), *sys.path])
    command += ["-m", "replay.compiling", *flags]
    listed = "".join(f"{target} {path}\n" for target, path in jobs).encode()
    lines = _run(*command, input=listed, cwd=tree or ROOT, env=environment).splitlines()
    return {(each["target"], Path(each["path"])): each for each in map(json.loads, lines)}
