"""Gluon kernels under `torch.compile`.

Inductor copies a user's kernel into a file of its own, as one of the tile language, and with few of
the names that it uses. So for one in Gluon it is made to write an ordinary launch instead.
"""

from __future__ import annotations

import functools
import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from despina.compiler import CompiledKernel
from despina.frontend import FunctionSource
from despina.gluon.nvidia import TensorDescriptor, TensorDescriptorIm2Col
from despina.gluon.runtime import GluonJITFunction
from despina.runtime import Autotuner, JITFunction, autotune
from despina.runtime import arguments as launch_helpers


def _values_named_by(function: Any, seen: set[int]) -> Iterator[str]:
    seen.add(id(function))
    for value in function.named_values():
        if isinstance(value, FunctionSource) and id(value) not in seen:
            yield from _values_named_by(value, seen)
        elif not callable(value) and not isinstance(value, ModuleType):
            yield repr(value)


def _key_of(kernel: GluonJITFunction[Any]) -> str:
    """Closures of one text differ in what they have captured."""
    text = repr([kernel.cache_key, *_values_named_by(kernel, set())])
    return hashlib.sha256(text.encode()).hexdigest()


@functools.cache
def _launcher(recipe: bytes) -> Callable[[Sequence[Any], dict[str, Any]], None]:
    """Code from Inductor's cache may have been written by another process."""
    name, key, constants, configs, tuning = pickle.loads(recipe)
    named = (fn for fn in GluonJITFunction.instances if fn.__name__ == name)
    kernel: Any = next((fn for fn in named if _key_of(fn) == key), None)
    if kernel is None:
        raise LookupError(f"this graph launches a Gluon kernel {name} that is no longer defined")
    if len(configs) <= 1:
        constants |= configs[0].all_kwargs() if configs else {}
        return lambda grids, arguments: kernel[grids[0]](**arguments, **constants)
    tuned = autotune(configs, **tuning)(kernel)

    def launch_tuned(grids: Sequence[Any], arguments: dict[str, Any]) -> None:
        def grid(named: dict[str, Any]) -> Any:
            pairs = zip(configs, grids, strict=True)
            return next(own for config, own in pairs if config.kwargs.items() <= named.items())

        tuned[grid](**arguments, **constants)

    return launch_tuned


def launch(recipe: bytes, grids: Sequence[Any], arguments: dict[str, Any]) -> None:
    """What Inductor's code calls, with a grid for each configuration."""
    _launcher(recipe)(grids, arguments)


def _write_launch(node: Any, wrapper: Any) -> None:
    from torch._inductor.ir import Expr, IRNode
    from torch._inductor.virtualized import V

    kernel, configs, restored, zeroed = node.get_kernel_and_metadata()
    if V.graph.cpp_wrapper:
        raise NotImplementedError(
            f"Inductor's C++ cannot launch {kernel.__name__}, which is written in Gluon; "
            "use `despina export` for it"
        )
    given = node.kwargs
    constants = {name: v for name, v in given.items() if not isinstance(v, (IRNode, Expr))}
    # A trial must not leave its marks on what the kernel updates in place.
    written = {value.get_name() for value in node.mutable_args}
    updated = [n for n, v in given.items() if isinstance(v, IRNode) and v.get_name() in written]
    tuning = {"key": [], "restore_value": sorted({*restored, *updated}), "reset_to_zero": zeroed}
    recipe = pickle.dumps((kernel.__name__, _key_of(kernel), constants, configs, tuning))
    spell = wrapper.val_to_arg_str
    grids = ", ".join(f"({', '.join(map(spell, grid))})" for grid in node.grid)
    arguments = ", ".join(f"{n!r}: {spell(v)}" for n, v in given.items() if n not in constants)
    wrapper.writeline(f"import {__name__}")
    wrapper.writeline(f"{__name__}.launch({recipe!r}, [{grids}], {{{arguments}}})")


def _adapt(wrapper: Any) -> None:
    from torch._inductor.ir import UserDefinedTritonKernel

    def for_gluon(owner: Any, name: str, kernel_of: Any, replacement: Any) -> None:
        original = getattr(owner, name, None)

        def choose(first: Any, *args: Any, **kwargs: Any) -> Any:
            chosen: Any = (
                replacement if isinstance(kernel_of(first), GluonJITFunction) else original
            )
            return chosen(first, *args, **kwargs)

        if original is not None:
            setattr(owner, name, functools.wraps(original)(choose))

    def of_node(node: Any) -> Any:
        return node.get_kernel_and_metadata()[0]

    for_gluon(UserDefinedTritonKernel, "codegen", of_node, _write_launch)
    for_gluon(UserDefinedTritonKernel, "can_fuse_epilogue", of_node, lambda node: False)
    # Inductor's caches are keyed on this text.
    for_gluon(
        wrapper,
        "user_defined_triton_kernel_transitive_closure_source_code",
        lambda kernel: kernel,
        lambda kernel, *unused: f"{kernel.src}\n# {_key_of(kernel)}",
    )


def _hide_launches(eval_frame: Any) -> None:
    """Where a launch breaks the graph, Dynamo would go on to trace Despina's compiler."""
    if not hasattr(eval_frame, "FrameExecStrategy"):
        return
    skip = eval_frame.FrameAction.SKIP
    owners = JITFunction, Autotuner, CompiledKernel, TensorDescriptor, TensorDescriptorIm2Col
    for owner in (*owners, launch_helpers):
        for member in vars(owner).values():
            if code := getattr(getattr(member, "__func__", member), "__code__", None):
                eval_frame.set_code_exec_strategy(code, eval_frame.FrameExecStrategy(skip, skip))


_ADAPTERS = {"torch._inductor.codegen.wrapper": _adapt, "torch._dynamo.eval_frame": _hide_launches}


class _Watcher:
    """Adapts each of those modules as soon as it has been imported."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in _ADAPTERS else None
        if spec is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_adapt(module: Any) -> None:
                execute(module)
                _ADAPTERS[name](module)

            loader.exec_module = execute_and_adapt
        return spec


@functools.cache
def prepare() -> None:
    """It imports nothing of PyTorch's."""
    sys.meta_path.insert(0, _Watcher())
    for name in _ADAPTERS.keys() & sys.modules.keys():
        _ADAPTERS[name](sys.modules[name])
