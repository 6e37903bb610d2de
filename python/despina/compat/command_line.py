"""Finding a kernel and its types from the words of a command line, Despina's or Triton's."""

from __future__ import annotations

import ast
import functools
import importlib.machinery
import importlib.util
import re
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from despina import compat, devices, language
from despina.compiler import ASTSource, GPUTarget
from despina.errors import DespinaError
from despina.frontend.signatures import ELEMENT_TYPES
from despina.runtime import JITFunction
from despina.runtime.parameters import annotation_name

SIGNATURE_HELP = (
    "a type or a constant for each parameter, in order or as NAME=...: '*fp32:16, i32, BLOCK=128'. "
    "':16' promises divisibility by 16. Annotations and defaults fill in the rest"
)


class UsageError(DespinaError):
    """The command line names something that does not exist, or leaves something out."""


@functools.cache
def load_module(path: Path) -> ModuleType:
    """Runs a file as a module that is not `__main__`, with `import triton` meaning Despina."""
    if not path.is_file():
        raise UsageError(f"there is no file {path}")
    compat.become_triton()
    sys.path.insert(0, str(path.resolve().parent))
    name = f"_despina_{path.stem}" if path.stem in sys.modules else path.stem
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    module = importlib.util.module_from_spec(importlib.util.spec_from_loader(name, loader))  # type: ignore[arg-type]
    sys.modules[name] = module
    try:
        loader.exec_module(module)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        own = [frame for frame in frames if not frame.filename.startswith("<frozen")]
        lines = traceback.format_list(own) + traceback.format_exception_only(error)
        raise UsageError(f"importing {path} failed:\n{''.join(lines).rstrip()}") from error
    return module


def jit_function_of(kernel: Any) -> Any:
    """Looks through `autotune` and `heuristics`; None if it is no kernel."""
    while not isinstance(kernel, JITFunction) and "fn" in getattr(kernel, "__dict__", ()):
        kernel = kernel.fn
    return kernel if isinstance(kernel, JITFunction) else None


def load_kernel(reference: str) -> Any:
    """`reference` is FILE.py:KERNEL."""
    file, _, name = reference.rpartition(":")
    if not file or not name.isidentifier():
        file, name = reference, ""
    members = vars(load_module(Path(file)))
    kernels = {key: value for key, value in members.items() if jit_function_of(value)}
    if name not in kernels:
        problem = f"{file} has no kernel {name}" if name else f"name a kernel, as {file}:KERNEL"
        raise UsageError(f"{problem}; its jit functions are: {', '.join(kernels) or 'none'}")
    return kernels[name]


def parse_target(name: str | None) -> GPUTarget:
    """With no name, this machine's GPU, or else sm_90."""
    if name is None:
        current = devices.current_target()
        return current if devices.gpu_name(current) else GPUTarget("cuda", 90, 32)
    if name == "cpu":
        return devices.CPU_TARGET
    if name == "opencl":
        return devices.OPENCL_TARGET
    if match := re.fullmatch(r"(?:hip:)?(gfx\w+)(?::\d+)?", name):
        return devices.amd_target(match[1])
    match = re.fullmatch(r"(?:sm_?|cuda:)?(\d+)[af]?(?::32)?", name)
    if not match:
        raise UsageError(
            f"a target is 'cpu', 'opencl' or such as 'sm_90' or 'gfx90a', not {name!r}"
        )
    return GPUTarget("cuda", int(match[1]), 32)


def _split(text: str) -> list[str]:
    """At the commas that are outside brackets and quotes."""
    items, depth = [""], 0
    for token in re.findall(r"""'[^']*'|"[^"]*"|.""", text, re.DOTALL):
        depth += (token in ("(", "[", "<")) - (token in (")", "]", ">"))
        if token == "," and depth == 0:
            items.append("")
        else:
            items[-1] += token
    return [item.strip() for item in items if item.strip()]


def _constant(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        name = annotation_name(text)
        return language.str_to_ty(name) if name in ELEMENT_TYPES else text


def _texts_by_name(fn: JITFunction[Any], items: Sequence[str]) -> dict[str, str]:
    texts = {}
    for position, item in enumerate(items):
        match = re.fullmatch(r"(\w+)\s*=\s*(.*)", item, re.DOTALL)
        if match and match[1] not in fn.arg_names:
            raise UsageError(f"{fn.__name__} has no parameter `{match[1]}`")
        if not match and position >= len(fn.arg_names):
            raise UsageError(f"{fn.__name__} has only the parameters {', '.join(fn.arg_names)}")
        texts[match[1] if match else fn.arg_names[position]] = match[2] if match else item
    return texts


def parse_signature(kernel: Any, text: str) -> tuple[ASTSource, dict[str, Any]]:
    """A source and its options. What the text leaves out comes from the first configuration."""
    fn = jit_function_of(kernel)
    tuned = kernel.configs[0].all_kwargs() if hasattr(kernel, "configs") else {}
    options = {"debug": fn.debug} | {k: v for k, v in tuned.items() if k not in fn.arg_names}
    items = []
    for item in _split(text):
        match = re.fullmatch(r"(num_warps|num_stages|maxnreg)\s*=\s*(\d+)", item)
        if match:
            options[match[1]] = int(match[2])
        if not match or match[1] in fn.arg_names:
            items.append(item)
    constants = {name: value for name, value in tuned.items() if name in fn.arg_names}
    return _source(fn, _texts_by_name(fn, items), constants), options


def _source(fn: JITFunction[Any], texts: dict[str, str], constants: dict[str, Any]) -> ASTSource:
    signature, missing = {}, []
    attributes: dict[tuple[int, ...], Any] = {}
    for parameter in fn.params:
        name = parameter.name
        written = texts.get(name, parameter.annotation_type)
        kind, _, divisor = written.partition(":")
        kind = kind if kind.startswith(("tensordesc<", "*k")) else annotation_name(kind)
        is_type = kind.removeprefix("*k").lstrip("*") in ELEMENT_TYPES or "tensordesc<" in kind
        if is_type and not parameter.is_constexpr and divisor != "1":
            if divisor not in ("", "2", "4", "8", "16"):
                raise UsageError(f"`{name}` can be promised divisible by 2, 4, 8 or 16: {written}")
            signature[name] = kind
            constants.pop(name, None)
            attributes[(parameter.num,)] = [["tt.divisibility", int(divisor)]] if divisor else []
        elif name in texts:
            constants[name] = 1 if is_type and divisor == "1" else _constant(written)
            if isinstance(constants[name], str) and not parameter.is_constexpr:
                raise UsageError(f"`{name}` needs a type such as *fp32 or i32, not {written!r}")
        elif parameter.has_default:
            constants.setdefault(name, parameter.default)
        elif name not in constants:
            missing.append(f"{name}=128" if parameter.is_constexpr else f"{name}=TYPE")
    if missing:
        raise UsageError(
            f"{fn.__name__} needs more in --signature: '{', '.join(missing)}', "
            "where a TYPE is such as *fp32 or i32"
        )
    return ASTSource(fn, signature | dict.fromkeys(constants, "constexpr"), constants, attributes)
