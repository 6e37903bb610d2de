"""Who may use whom, among the folders of the C++ sources and among the Python packages.

In each order a layer may use only those on earlier lines. Layers on one line do not use each other.
"""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# A layer includes its subfolders, but for those of `backend`.
CPP_ORDER = """
    support
    ir
    target
    analysis
    front opt check toolchain
    gpu cpu emit
    backend
    backend/nvidia backend/amd backend/opencl backend/cpu backend/simulator
    compile
    python
"""
# Within `gpu`. The first is the files that lie directly in it, but for lower.h and lower.cpp.
GPU_ORDER = """
    gpu
    gpu/canonicalise
    gpu/mma
    gpu/plan
    gpu/schedule
    gpu/cluster
    gpu/layout
    gpu/distribute
    gpu/finalise
    gpu/lower
"""
PUBLIC_HEADERS = {
    "error.h": "support",
    "launch.h": "support",
    "options.h": "support",
    "compiler.h": "compile",
}

# `__init__` stands for the names that `despina` itself offers.
PYTHON_ORDER = """
    _native _version errors extensions concurrency progress
    log settings
    devices
    language
    frontend
    debugging
    compiler
    runtime
    tools
    gluon
    compat
    __init__
    export jax testing toolchain
    cli
    __main__
"""


def breach(order, user, used):
    """What is wrong if one layer uses the other, or None."""
    ranks = {name: rank for rank, line in enumerate(order.splitlines()) for name in line.split()}
    for layer in (user, used):
        if layer not in ranks:
            return f"the order has no place for {layer}"
    if user == used or ranks[used] < ranks[user]:
        return None
    place = "beside" if ranks[used] == ranks[user] else "above"
    return f"{user} may not use {used}, which is {place} it"


def cpp_layer(path):
    """Of a file, named as an #include would name it."""
    top, *rest = path.split("/")
    if top == "despina":
        return rest[0] if len(rest) > 1 else PUBLIC_HEADERS.get(rest[0], path)
    return f"backend/{rest[0]}" if top == "backend" and len(rest) > 1 else top


def gpu_stage(path):
    _, name, *rest = path.split("/")
    if rest:
        return f"gpu/{name}"
    return "gpu/lower" if Path(name).stem == "lower" else "gpu"


def cpp_breach(path, included):
    user, used = cpp_layer(path), cpp_layer(included)
    if user == used == "gpu":
        return breach(GPU_ORDER, gpu_stage(path), gpu_stage(included))
    if user == "toolchain" and used not in ("toolchain", "support"):
        return f"toolchain may not use {used}, since it uses support alone"
    return breach(CPP_ORDER, user, used)


def cpp_breaches(root):
    for base in (root / "src", root / "include"):
        for file in sorted(base.rglob("*")):
            if file.suffix not in (".h", ".cpp", ".def"):
                continue
            path, shown = file.relative_to(base).as_posix(), file.relative_to(root)
            if problem := cpp_breach(path, path):
                yield f"{shown}: {problem}"
                continue
            for number, line in enumerate(file.read_text().splitlines(), 1):
                found = re.match(r'\s*#\s*include\s*"(.+?)"', line)
                if found and (problem := cpp_breach(path, found[1])):
                    yield f"{shown}:{number}: {problem}"


def modules_named_by(node, package):
    """What a statement imports, or a call of `import_module` on a name that is written out."""
    match node:
        case ast.Import(names):
            return [alias.name for alias in names]
        case ast.ImportFrom(module, names, level):
            start = package[: len(package) + 1 - level] if level else ()
            return [".".join(filter(None, [*start, module, alias.name])) for alias in names]
        case ast.Call(ast.Attribute(attr="import_module"), [ast.Constant(str(name)), *_]):
            return [name]
    return []


def python_breaches(root):
    base = root / "python/despina"
    layers = {entry.name.partition(".")[0] for entry in base.iterdir()}
    for file in sorted(base.rglob("*.py")):
        parts, shown = file.relative_to(base).with_suffix("").parts, file.relative_to(root)
        user = parts[0]
        if problem := breach(PYTHON_ORDER, user, user):
            yield f"{shown}: {problem}"
            continue
        for node in ast.walk(ast.parse(file.read_text())):
            for module in modules_named_by(node, ("despina", *parts[:-1])):
                top, name, *_ = *module.split("."), None
                used = name if name in layers else "__init__"
                if top == "despina" and (problem := breach(PYTHON_ORDER, user, used)):
                    yield f"{shown}:{node.lineno}: {problem}"


def expect_none(breaches):
    if listed := "\n".join(breaches):
        pytest.fail(listed, pytrace=False)


def test_the_folders_keep_their_order():
    expect_none(cpp_breaches(ROOT))


def test_the_packages_keep_their_order():
    expect_none(python_breaches(ROOT))


def tree_with(root, path, text):
    for name in ("python/despina/compat/__init__.py", path):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text if name == path else "")
    return root


@pytest.mark.parametrize(
    ("path", "included", "problem"),
    [
        ("src/ir/a.cpp", "opt/b.h", ":2: ir may not use opt, which is above it"),
        ("include/despina/ir/a.h", "despina/compiler.h", ":2: ir may not use compile"),
        ("src/cpu/lower/a.cpp", "emit/b.h", ":2: cpu may not use emit, which is beside it"),
        ("src/backend/amd/a.h", "backend/nvidia/b.h", ":2: backend/amd may not use backend/nvidia"),
        ("src/backend/a.h", "backend/cpu/b.h", ":2: backend may not use backend/cpu"),
        ("src/gpu/a.h", "gpu/mma/b.h", ":2: gpu may not use gpu/mma"),
        ("src/gpu/finalise/a.h", "gpu/lower.h", ":2: gpu/finalise may not use gpu/lower"),
        ("src/toolchain/a.cpp", "ir/b.h", ":2: toolchain may not use ir"),
        ("src/opt/a.cpp", "../gpu/b.h", ":2: the order has no place for .."),
        ("src/misc/a.cpp", "ir/b.h", ": the order has no place for misc"),
        ("src/gpu/misc/a.cpp", "ir/b.h", ": the order has no place for gpu/misc"),
        ("src/backend/tpu/a.cpp", "ir/b.h", ": the order has no place for backend/tpu"),
    ],
)
def test_a_wrong_include_is_found(tmp_path, path, included, problem):
    (found,) = cpp_breaches(tree_with(tmp_path, path, f'\n#include "{included}"\n'))
    assert found.startswith(path + problem)


@pytest.mark.parametrize(
    ("statement", "used"),
    [
        ("import despina.compat.cache", "compat"),
        ("from despina import compat", "compat"),
        ("from ..compat import cache", "compat"),
        ("importlib.import_module('despina.compat')", "compat"),
        ("import despina", "__init__"),
        ("from despina import jit", "__init__"),
    ],
)
def test_an_import_inside_a_function_is_found(tmp_path, statement, used):
    path = "python/despina/runtime/a.py"
    (found,) = python_breaches(tree_with(tmp_path, path, f"def f():\n    {statement}\n"))
    assert found == f"{path}:2: runtime may not use {used}, which is above it"


def test_a_new_package_needs_a_place(tmp_path):
    path = "python/despina/misc/a.py"
    assert list(python_breaches(tree_with(tmp_path, path, ""))) == [
        f"{path}: the order has no place for misc"
    ]
