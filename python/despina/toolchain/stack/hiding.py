"""Whether `import` leads to the packages that are installed."""

from __future__ import annotations

import glob
import os
import re
import sys
from collections.abc import Iterator

from despina.toolchain.facts import Package
from despina.toolchain.report import Finding
from despina.toolchain.stack.members import Stack, importable_names, is_framework
from despina.toolchain.stack.preloads import imports_module

FRAMEWORK_MODULES = ("torch", "triton", "jax", "jaxlib")
_RULE = "hidden-package"
_OFF_THE_PATH = "Rename it, or take {} off PYTHONPATH or out of the .pth file that names it."


def module_in(folder: str, name: str) -> str:
    """What `import name` would take from the folder. A bare folder does not count."""
    path = f"{folder}/{name}"
    return path if _source_of(f"{path}/__init__") else _source_of(path)


def _source_of(stem: str) -> str:
    endings = (".so", ".abi3.so", ".py", ".pyc")
    tagged = glob.glob(f"{glob.escape(stem)}.cpython-*.so")
    return next(filter(os.path.isfile, (*tagged, *(stem + each for each in endings))), "")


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
            if "." in name:
                yield from _hidden_namespace(package, name.partition(".")[0], folders, owners)
            elif not module_in(home, name):
                yield from _hidden_editable(stack, package, name, folders)
            elif path := _first_in(folders[: folders.index(home)], name):
                other = owners.get((os.path.dirname(path), name))
                yield from _hidden(stack, package, path, other)
            elif package in stack.gpu_packages and os.getcwd() not in folders:
                yield from _hidden_by_working_folder(package, name)
    yield from _leftovers(stack, folders)
    yield from _hidden_standard_modules(stack)
    for package in stack.gpu_packages:
        yield from _hidden_modules(package)


def _first_in(folders: list[str], name: str) -> str:
    path = next(filter(None, (module_in(folder, name) for folder in folders)), "")
    return "" if path and is_despinas_triton(path) else path


def _hidden(stack: Stack, package: Package, path: str, other: Package | None) -> Iterator[Finding]:
    assert stack.installation
    folder = os.path.dirname(path)
    if other is None or not other.version:
        message = f"{path} comes first on Python's path, and hides {package} in {package.root}"
        yield Finding(_RULE, "error", message, (path, package.path), _OFF_THE_PATH.format(folder))
        return
    # An environment may well hide the packages of the Python that it was made from.
    is_own = package.root.startswith(stack.installation.prefix + "/")
    is_outside = not folder.startswith(os.path.realpath(stack.installation.prefix) + "/")
    if is_own and is_outside and package in stack.gpu_packages and other.version != package.version:
        message = f"{other} in {folder} hides this environment's {package}"
        fix = "Uninstall it there, or keep that folder out with PYTHONNOUSERSITE=1 or PYTHONPATH."
        yield Finding(_RULE, "warning", message, (path, package.path), fix)


def _hidden_namespace(
    package: Package, name: str, folders: list[str], owners: dict[tuple[str, str], Package]
) -> Iterator[Finding]:
    """A module of its name wins over a bare folder from anywhere on the path."""
    path = _first_in(folders, name)
    folder = os.path.dirname(path)
    if path and not any(
        root == folder and f"{own}.".startswith(f"{name}.") for root, own in owners
    ):
        message = f"{path} hides the namespace package {package.root}/{name}"
        yield Finding(_RULE, "warning", message, (path,), _OFF_THE_PATH.format(folder))


def _hidden_modules(package: Package) -> Iterator[Finding]:
    """What was a folder in an earlier release may be a file in this one, and the folder wins."""
    recorded = {file.name for file in package.files}
    stems = (name[:-3] for name in sorted(recorded) if name.endswith(".py"))
    for stem in () if package.is_conda else stems:
        path = f"{package.root}/{stem}"
        if f"{stem}/__init__.py" not in recorded and os.path.isfile(f"{path}/__init__.py"):
            message = f"{path} is no part of {package}, and hides its {stem}.py"
            yield Finding(_RULE, "error", message, (path, package.path), "Delete that folder.")


def _hidden_standard_modules(stack: Stack) -> Iterator[Finding]:
    """PYTHONPATH comes before Python's own library."""
    frameworks = [each for each in stack.gpu_packages if is_framework(each.name)]
    names = sys.stdlib_module_names - set(sys.builtin_module_names)
    for folder in filter(os.path.isdir, os.environ.get("PYTHONPATH", "").split(os.pathsep)):
        if not frameworks or os.path.exists(f"{folder}/os.py"):
            continue
        present = (os.path.basename(each) for each in glob.glob(f"{glob.escape(folder)}/*"))
        for name in sorted(names & {each.partition(".")[0] for each in present}):
            path = module_in(os.path.abspath(folder), name)
            users = (each for each in frameworks if imports_module(each, name))
            if path and (user := next(users, None)):
                message = f"{path} hides Python's own {name}, which {user} imports"
                yield Finding(_RULE, "warning", message, (path,), _OFF_THE_PATH.format(folder))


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
    for name in FRAMEWORK_MODULES:
        paths = [f"{folder}/{name}" for folder in folders if os.path.isdir(f"{folder}/{name}")]
        is_editable = any(
            glob.glob(f"{glob.escape(each)}/__editable__*{name}*") for each in folders
        )
        if paths and not is_editable and not any(module_in(folder, name) for folder in folders):
            message = f"`import {name}` succeeds with {paths[0]}, a folder that holds no package"
            yield Finding(_RULE, "warning", message, tuple(paths), f"Delete it, or install {name}.")
