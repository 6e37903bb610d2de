"""Whether `import` leads to the packages that are installed."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator

from despina.toolchain.facts import Package
from despina.toolchain.report import Finding
from despina.toolchain.stack.members import Stack, importable_names, is_framework

_RULE = "hidden-package"


def module_in(folder: str, name: str) -> str:
    """What `import name` would take from the folder. A bare folder does not count."""
    path = f"{folder}/{name}"
    if glob.glob(f"{glob.escape(path)}/__init__.*"):
        return path
    return next(filter(os.path.isfile, (f"{path}.py", f"{path}.so")), "")


def is_despinas_triton(path: str) -> bool:
    try:
        with open(f"{path}/__init__.py", "rb") as file:
            return os.path.basename(path) == "triton" and b"despina" in file.read()
    except OSError:
        return False


def check(stack: Stack) -> Iterator[Finding]:
    if not stack.installation or not stack.is_whole:
        return
    folders = [os.path.realpath(folder) for folder in stack.installation.folders]
    owners = {
        (os.path.realpath(package.root), name): package
        for package in stack.packages
        for name in importable_names(package)
    }
    for package in stack.members:
        home = os.path.realpath(package.root)
        for name in sorted(importable_names(package)) if home in folders else ():
            if name in ("test", "tests", "tools"):
                continue
            if not module_in(home, name):
                yield from _hidden_editable(stack, package, name, folders)
            elif path := _first_in(folders[: folders.index(home)], name):
                other = owners.get((os.path.dirname(path), name))
                yield from _hidden(stack, package, path, other)
            elif package in stack.gpu_packages and os.getcwd() not in folders:
                yield from _hidden_by_working_folder(package, name)
    yield from _leftovers(stack, folders)


def _first_in(folders: list[str], name: str) -> str:
    path = next(filter(None, (module_in(folder, name) for folder in folders)), "")
    return "" if path and is_despinas_triton(path) else path


def _hidden(stack: Stack, package: Package, path: str, other: Package | None) -> Iterator[Finding]:
    assert stack.installation
    folder = os.path.dirname(path)
    if other is None or not other.version:
        message = f"{path} comes first on Python's path, and hides {package} in {package.root}"
        fix = f"Rename it, or take {folder} off PYTHONPATH or out of the .pth file that names it."
        yield Finding(_RULE, "error", message, (path, package.path), fix)
        return
    # An environment may well hide the packages of the Python that it was made from.
    is_own = package.root.startswith(stack.installation.prefix + "/")
    is_outside = not folder.startswith(os.path.realpath(stack.installation.prefix) + "/")
    if is_own and is_outside and package in stack.gpu_packages and other.version != package.version:
        message = f"{other} in {folder} hides this environment's {package}"
        fix = "Uninstall it there, or keep that folder out with PYTHONNOUSERSITE=1 or PYTHONPATH."
        yield Finding(_RULE, "warning", message, (path, package.path), fix)


def _hidden_by_working_folder(package: Package, name: str) -> Iterator[Finding]:
    if path := _first_in([os.getcwd()], name):
        message = f"{path} hides {package} from scripts in this folder, `python -m` and notebooks"
        yield Finding(
            _RULE, "warning", message, (path, package.path), "Rename it, or work elsewhere."
        )


def _hidden_editable(
    stack: Stack, package: Package, name: str, folders: list[str]
) -> Iterator[Finding]:
    """Its finder is asked last, so even a bare folder of its name comes first."""
    assert stack.installation
    if not any(re.fullmatch(r"__editable__.*finder\.py", file.name) for file in package.files):
        return
    places = [os.getcwd(), *folders]
    bare = (f"{folder}/{name}" for folder in places if os.path.isdir(f"{folder}/{name}"))
    path = _first_in(places, name) or next(bare, "")
    own = map(os.path.realpath, stack.installation.editable_packages())
    if path and not is_despinas_triton(path) and os.path.realpath(path) not in own:
        message = f"{path} hides the editable install of {package}"
        fix = "Rename it, take it off Python's path, or work elsewhere."
        yield Finding(_RULE, "warning", message, (path, package.path), fix)


def _leftovers(stack: Stack, folders: list[str]) -> Iterator[Finding]:
    """Libraries try `import triton` to learn whether it is there, and an empty folder passes."""
    if not any(is_framework(package.name) for package in stack.packages):
        return
    for name in ("torch", "triton", "jax", "jaxlib"):
        paths = [f"{folder}/{name}" for folder in folders if os.path.isdir(f"{folder}/{name}")]
        is_editable = any(
            glob.glob(f"{glob.escape(each)}/__editable__*{name}*") for each in folders
        )
        if paths and not is_editable and not any(module_in(folder, name) for folder in folders):
            message = f"`import {name}` succeeds with {paths[0]}, a folder that holds no package"
            yield Finding(_RULE, "warning", message, tuple(paths), f"Delete it, or install {name}.")
