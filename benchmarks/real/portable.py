"""Pickles jit functions by their text, so that they load under either compiler and need no package.

A pickle runs code as it loads: load only what you have recorded.
"""

import __future__

import ast
import enum
import functools
import importlib
import itertools
import linecache
import pickle
import textwrap
from types import FunctionType, ModuleType
from typing import IO, Any

import torch

#: Where the language's functions go by the same names under both compilers.
PUBLIC_MODULES = (
    *("triton", "triton.language", "triton.language.math", "triton.language.core"),
    *("triton.language.standard", "triton.language.target_info", "triton.language.extra.cuda"),
    *("triton.language.extra.libdevice", "triton.language.extra.cuda.libdevice"),
)
JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")

_file_numbers = itertools.count()


class Named:
    """Stands for `module.attribute` of whichever compiler loads the pickle."""

    def __init__(self, module: str, attribute: str = "") -> None:
        self.path = module, attribute


class Stub:
    """Stands for another module, of which only these attributes are used."""

    def __init__(self, name: str, attributes: dict[str, Any]) -> None:
        self.name, self.attributes = name, attributes

    def __reduce__(self) -> tuple[Any, ...]:
        return module_of, (self.name, self.attributes)


def module_of(name: str, attributes: dict[str, Any]) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(attributes)
    return module


def call(function: Any, *arguments: Any) -> Any:
    return function(*arguments)


def define(decorator: Any, options: dict[str, Any], text: str, scope: dict[str, Any]) -> Any:
    """The text keeps its own decorators, which a compiler may read, but they are not run."""
    file = f"<recorded {next(_file_numbers)}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    tree = ast.parse(text)
    definition: Any = tree.body[0]
    definition.decorator_list = []
    exec(compile(tree, file, "exec", __future__.annotations.compiler_flag), scope)
    function = scope[definition.name]
    function.__code__ = function.__code__.replace(co_firstlineno=1)
    scope[definition.name] = decorator(function, **options)
    return scope[definition.name]


def is_of_triton(module_name: Any) -> bool:
    return str(module_name).partition(".")[0] == "triton"


@functools.cache
def public_names() -> dict[int, Named]:
    return {
        id(value): Named(module, name)
        for module in reversed(PUBLIC_MODULES)
        for name, value in reversed(vars(importlib.import_module(module)).items())
        if callable(value) and is_of_triton(getattr(value, "__module__", ""))
    }


def narrowed(value: Any, attributes: set[str], depth: int = 3) -> Any:
    if not isinstance(value, ModuleType):
        return value
    if is_of_triton(value.__name__):
        return Named(value.__name__)
    if value.__name__ in ("math", "torch", "operator"):
        return Named(value.__name__)
    used = attributes & vars(value).keys() if depth else set()
    kept = {name: narrowed(getattr(value, name), attributes, depth - 1) for name in used}
    return Stub(value.__name__, kept)


def scope_of(function: Any) -> dict[str, Any]:
    nodes = list(ast.walk(ast.parse(function.src)))
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    own = {function.__name__, *(node.arg for node in nodes if isinstance(node, ast.arg))}
    visible = function.get_capture_scope()
    scope = {name: narrowed(visible[name], attributes) for name in (names - own) & visible.keys()}
    return scope | {"__name__": function.__module__}


def reduced_function(function: Any) -> tuple[Any, ...]:
    decorators = textwrap.dedent("".join(function.raw_src)).partition("def ")[0]
    is_jit = hasattr(function, "params")
    options = {name: getattr(function, name) for name in JIT_OPTIONS if is_jit}
    decorator = Named("triton", "jit" if is_jit else "constexpr_function")
    return define, (decorator, options, decorators + function.src, scope_of(function))


class Writer(pickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, FunctionType | type) or hasattr(type(value), "cache_key"):
            value = public_names().get(id(value), value)
        return value.path if isinstance(value, Named) else None

    def reducer_override(self, value: Any) -> Any:
        import triton.language as tl
        from triton.runtime.jit import JITCallable

        if isinstance(value, JITCallable):
            return reduced_function(value)
        if isinstance(value, tl.constexpr):
            return call, (Named("triton.language", "constexpr"), value.value)
        if type(value) is tl.dtype:
            return call, (Named("triton.language", "dtype"), value.name)
        if isinstance(value, torch.finfo):
            return torch.finfo, (getattr(torch, value.dtype),)
        if isinstance(value, enum.IntEnum):
            return int, (value.value,)
        return NotImplemented


class Reader(pickle.Unpickler):
    def __init__(self, file: IO[bytes], compiler: str) -> None:
        super().__init__(file)
        self.compiler = compiler

    def persistent_load(self, path: tuple[str, str]) -> Any:
        name, attribute = path
        if is_of_triton(name):
            name = name.replace("triton", self.compiler, 1)
        module = importlib.import_module(name)
        return getattr(module, attribute) if attribute else module
