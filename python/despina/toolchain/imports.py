"""Really imports each framework, in a process of its own."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from despina.toolchain import children
from despina.toolchain.children import ChildFailed
from despina.toolchain.report import Finding, not_checked
from despina.toolchain.stack.hiding import is_despinas_triton, module_in

LIMIT = 180
_AT_ONCE = 4
# A top-level package, and the module whose import shows that it is more than a folder.
_MODULES = {"triton": "triton.language"} | {
    name: name
    for name in (
        *("torch", "torchvision", "torchaudio", "jax", "jaxlib", "tensorflow", "cupy"),
        *("vllm", "xformers", "flash_attn"),
    )
}


@dataclass
class Import:
    name: str
    path: str
    fault: str = ""
    output: str = ""
    libraries: list[str] = field(default_factory=list)


def import_each(python: str, folders: list[str], gpu: str) -> list[Import]:
    """`gpu` names NVIDIA's GPU, if there is one to try them on."""
    imports = []
    for name in _MODULES:
        path = next(filter(None, (module_in(folder, name) for folder in folders)), "")
        if path and not is_despinas_triton(path):
            imports.append(Import(name, path))

    def attempt(each: Import) -> None:
        try:
            answer = children.ask(python, "import_module", _MODULES[each.name], gpu, limit=LIMIT)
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
        if not gpu and "libcuda.so.1: cannot open" in each.output:
            yield not_checked(f"whether {each.name} can be imported, as that takes the driver")
        elif each.fault:
            by_fault.setdefault(each.fault, []).append(each)
    for fault, failed in by_fault.items():
        message = f"a trial import of {' or '.join(each.name for each in failed)} {fault}"
        again = shlex.join(
            [python, children.PROBES, "import_module", _MODULES[failed[0].name], gpu]
        )
        fix = f"Mend any other fault first; `{again}` shows the whole error."
        yield Finding("failed-import", "error", message, tuple(each.path for each in failed), fix)
