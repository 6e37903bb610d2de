"""`triton.compiler.compiler`."""

from __future__ import annotations

from despina.compat.backends import BaseBackend, CUDABackend, HIPBackend
from despina.compat.cache import triton_key
from despina.compiler import ASTSource, CompiledKernel, GPUTarget, LazyDict, compile

__all__ = ["ASTSource", "CompiledKernel", "LazyDict", "compile", "make_backend", "triton_key"]


def make_backend(target: GPUTarget) -> BaseBackend:
    return {"cuda": CUDABackend, "hip": HIPBackend}.get(target.backend, BaseBackend)(target)
