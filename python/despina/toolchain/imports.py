"""Really imports each framework, and the packages built on it, each in a process of its own."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from despina.toolchain import children
from despina.toolchain.children import ChildFailed
from despina.toolchain.packages import normalise
from despina.toolchain.report import Finding, not_checked
from despina.toolchain.stack.hiding import FRAMEWORK_MODULES, is_despinas_triton, module_in
from despina.toolchain.stack.members import Stack, importable_names, is_gpu_package

LIMIT = 180
_AT_ONCE = 4
_ALWAYS = (
    *FRAMEWORK_MODULES,
    "tensorflow",
    "cupy",
    "torchvision",
    "torchaudio",
    "vllm",
    "xformers",
    "flash_attn",
)
# The module whose import shows that a package is more than a folder.
_DEEPER = {"triton": "triton.language"}
_NEEDS_A_GPU = re.compile(
    r"lib(cuda|nvidia-\w+)\.so[.\d]*: cannot open"
    r"|Found no NVIDIA driver|No CUDA GPUs|0 active drivers"
)


@dataclass
class Import:
    name: str
    path: str
    fault: str = ""
    output: str = ""
    libraries: list[str] = field(default_factory=list)

    @property
    def module(self) -> str:
        return _DEEPER.get(self.name, self.name)


def _chosen_by_the_user(stack: Stack) -> Iterator[str]:
    """The modules of the GPU's packages that no other requires. A back end may well go unused."""
    required = {
        name for each in stack.packages if not each.is_conda for name in each.required_names
    }
    for package in stack.gpu_packages:
        is_native = is_gpu_package(package.name) or stack.files_of(package)
        if is_native and package.version and package.name not in required:
            names = sorted(name for name in importable_names(package) if name.isidentifier())
            own = [name for name in names if normalise(name) == package.name]
            yield from own or (names if len(names) == 1 else ())


def import_each(python: str, stack: Stack, gpu: str) -> list[Import]:
    """`gpu` names NVIDIA's GPU, if there is one to try them on."""
    assert stack.installation
    editable = {os.path.basename(each): each for each in stack.installation.editable_packages()}
    imports = []
    for name in dict.fromkeys((*_ALWAYS, *_chosen_by_the_user(stack))):
        found = (module_in(folder, name) for folder in stack.installation.folders)
        path = next(filter(None, found), editable.get(name, ""))
        if path and not is_despinas_triton(path):
            imports.append(Import(name, path))

    def attempt(each: Import) -> None:
        try:
            answer = children.ask(python, "import_module", each.module, gpu, limit=LIMIT)
            each.libraries = answer["libraries"]
        except ChildFailed as error:
            each.fault, each.output = str(error), error.output

    with ThreadPoolExecutor(min(_AT_ONCE, os.cpu_count() or 1)) as pool:
        list(pool.map(attempt, imports))
    return imports


def findings_of(imports: list[Import], python: str, gpu: str) -> Iterator[Finding]:
    """Those that fail alike, as all do when PyTorch does, make one finding."""
    by_fault: dict[str, list[Import]] = {}
    for each in imports:
        if not gpu and _NEEDS_A_GPU.search(each.output):
            yield not_checked(f"whether {each.name} can be imported, as that takes the driver")
        elif each.fault:
            by_fault.setdefault(each.fault, []).append(each)
    for fault, failed in by_fault.items():
        message = f"a trial import of {' or '.join(each.name for each in failed)} {fault}"
        again = shlex.join([python, children.PROBES, "import_module", failed[0].module, gpu])
        fix = f"Mend any other fault first; `{again}` shows the whole error."
        yield Finding("failed-import", "error", message, tuple(each.path for each in failed), fix)
