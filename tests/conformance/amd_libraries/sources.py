"""Imports single files of the libraries, without their packages and all that those need."""

import ast
import importlib
import re
import sys
import types
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import NamedTuple

import torch

import despina
import despina.compat
import despina.language as tl
from despina.experimental import gluon
from despina.experimental.gluon import language as gl

PACKAGES = ("vllm", "sglang")
MULTIPROCESSORS = 4


class Problem(NamedTuple):
    solve: Callable
    """Gives the library's result, and a function that gives the right one."""
    tolerance: float | None
    """Of the error's norm over the result's. None if it is too large to simulate."""
    processor: str = "gfx950"


@gluon.jit
def add(a, b):
    return a + b


def stand_ins():
    """What those files take from the rest of their libraries, and from aiter."""
    languages = {"triton": despina, "tl": tl, "gluon": gluon, "gl": gl}
    card = types.SimpleNamespace(num_sms=MULTIPROCESSORS)
    choices = {"_sum_combine": add, "_Use_2d_instr_shape_mfma_layout": tl.constexpr(False)}
    return {
        "vllm.triton_utils": languages | {"aggregate": gluon.aggregate},
        "sglang.kernels.arch": {"current_arch": lambda: card},
        "sglang.srt.utils": dict.fromkeys(
            ("use_gfx115_kernels", "is_gfx95_supported"), lambda: True
        ),
        "sglang.srt.runtime_context": {"get_platform": lambda: types.SimpleNamespace(is_hip=True)},
        "sglang.srt.layers.moe.gluon_backend": {"GluonMoeBackend": object},
        "aiter": {"dtypes": types.SimpleNamespace(fp8=torch.float8_e4m3fnuz)},
        "aiter.ops.triton.gluon": {"pa_mqa_logits": types.SimpleNamespace(**languages, **choices)},
        "aiter.ops.triton.gluon.pa_decode_gluon": {"get_cdna_version": lambda: 3},
    }


class EmptyPackages:
    def __init__(self, folder):
        self.folder = folder

    def find_spec(self, name, path=None, target=None):
        folder = self.folder.joinpath(*name.split("."))
        if not name.startswith(PACKAGES) or not folder.is_dir():
            return None
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        return spec


def install(folder):
    despina.compat.become_triton()
    sys.path.append(str(folder))
    sys.meta_path.insert(0, EmptyPackages(folder))
    for name, members in stand_ins().items():
        sys.modules[name] = types.ModuleType(name)
        vars(sys.modules[name]).update(members)
    card = types.SimpleNamespace(multi_processor_count=MULTIPROCESSORS)
    torch.cuda.get_device_properties = lambda device=None: card


def module(name):
    return importlib.import_module(name)


def kernels_for_amd(folder):
    """The module and the name of each Gluon function that is launched."""
    found = set()
    for path in (path for package in PACKAGES for path in (folder / package).rglob("*.py")):
        if not re.search(r"amd|gfx9|gfx11|gluon|hip", name := str(path.relative_to(folder))):
            continue
        text = path.read_text()
        if "gluon.jit" not in text or not re.search(r"\.amd\b", text) or "nvidia" in name:
            continue
        tree = ast.parse(text)
        launched = {ast.unparse(n.value) for n in ast.walk(tree) if isinstance(n, ast.Subscript)}
        launched |= {ast.unparse(n.value) for n in ast.walk(tree) if isinstance(n, ast.keyword)}
        for node in tree.body:
            marks = map(ast.unparse, getattr(node, "decorator_list", ()))
            if any(mark.startswith("gluon.jit") for mark in marks) and node.name in launched:
                found.add((name.removesuffix(".py").replace("/", "."), node.name))
    return found
