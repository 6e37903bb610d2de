"""Compiling a kernel for given types, with or without a device to run it on."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from despina import devices
from despina.compiler.generated import GeneratedKernel, may_use_own_launcher
from despina.compiler.kernel import CompiledKernel, LazyDict
from despina.compiler.options import (
    FOR_ANY_LAUNCHER,
    KernelOptions,
    parse_options,
    require_known_options,
)
from despina.compiler.source import ASTSource
from despina.devices import GPUTarget
from despina.errors import CompilationError
from despina.extensions import extensions

__all__ = [
    "ASTSource",
    "CompilationError",
    "CompiledKernel",
    "GPUTarget",
    "KernelOptions",
    "LazyDict",
    "compile",
    "parse_options",
    "require_known_options",
]


def compile(
    src: ASTSource,
    target: GPUTarget | None = None,
    options: Mapping[str, Any] | None = None,
    _env_vars: Any = None,
) -> CompiledKernel:
    """Compiles for `target`, or else for the current device. Unknown options are ignored.

    Whoever calls this may load the binary themselves, so it has no hidden parameters unless the
    option `tensor_maps` allows them, and it is right for arguments that overlap.
    """
    if not isinstance(src, ASTSource):
        raise TypeError(
            f"compile takes an ASTSource, not a {type(src).__name__}; "
            "Despina does not read Triton's IR files"
        )
    target = target or devices.current_target()
    if target.backend == "cpu":
        # It will be launched on host arrays, which may have been sent to a simulated GPU.
        target = devices.target_of(devices.HOST)
    given = dict(options or {})
    kernel = _for_own_launcher(src, target, given) or _for_any_launcher(src, target, given)
    kernel._generate()
    is_nvidia = kernel.engine is devices.Engine.GPU and target.backend == "cuda"
    if is_nvidia and "torch._inductor" in sys.modules:
        extensions.offer_to_inductor(kernel)
    return kernel


def _for_own_launcher(
    src: ASTSource, target: GPUTarget, options: dict[str, Any]
) -> CompiledKernel | None:
    """One of Inductor's kernels as a launch would compile it, if that gives it tensor maps."""
    if target.backend != "cuda" or not may_use_own_launcher(src):
        return None
    parsed, engine = parse_options(options, target), devices.engine_for(target)
    kernel = CompiledKernel(src, target, parsed, engine, arguments_lie_apart=True)
    return kernel if kernel.asm.gpu_code().tensor_map_count else None


def _for_any_launcher(src: ASTSource, target: GPUTarget, options: dict[str, Any]) -> CompiledKernel:
    generated = GeneratedKernel.of(src)
    defaults = FOR_ANY_LAUNCHER | (generated.options() if generated else {})
    if generated and target.backend == "hip":
        # Inductor is offered no code object, so Despina will load this one, and test its paths.
        defaults["untried_paths"] = "all"
    engine = devices.engine_for(target)
    if src.fn.is_gluon():
        target, engine = devices.with_warps(target, engine)
    parsed = parse_options(defaults | options, target)
    lie_apart = generated is not None and generated.keeps_arguments_apart()
    return CompiledKernel(src, target, parsed, engine, arguments_lie_apart=lie_apart)


def __getattr__(name: str) -> Any:
    return extensions.attribute_of(__name__, name)
