"""A variant as PTX for each generation of GPU, which the driver assembles on first use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from despina._native import runtime as native
from despina.devices import GPUTarget
from despina.errors import OutOfResources
from despina.export import tensor_maps, text
from despina.export.variants import ExportError, Variant

SUPPORT = "support_gpu.c"
NEEDS = (
    "They need NVIDIA's driver, which they load themselves. A launch goes to the thread's current "
    "context, or else to the first GPU, and `stream` is a CUstream or a cudaStream_t."
)


def _fits(code: Any, target: GPUTarget) -> bool:
    return bool(code.shared_bytes <= native.shared_limit(f"sm_{target.arch}"))


def _surest_code(variant: Variant, target: GPUTarget) -> Any:
    """It has no tensor maps but those that a Gluon kernel's author asks for."""
    kernel = variant.compile(target, tensor_maps=variant.source.fn.is_gluon())
    code = kernel.asm.gpu_code()
    if kernel.options.launch_cooperative_grid:
        raise ExportError(f"{kernel.name} needs a cooperative launch, which exports do not make")
    if not _fits(code, target):
        limit = native.shared_limit(f"sm_{target.arch}")
        detail = f"{kernel.name} does not fit sm_{target.arch}; leave that target out."
        raise OutOfResources(code.shared_bytes, limit, "shared memory", detail)
    return code


def _code_with_maps(variant: Variant, target: GPUTarget) -> Any:
    """None if it would have none. Later GPUs need self-tests that exports do not hold."""
    is_free_to_choose = (
        variant.options.get("tensor_maps", True) and not variant.source.fn.is_gluon()
    )
    if target.arch != 90 or not is_free_to_choose:
        return None
    code = variant.compile(target, tensor_maps=True).asm.gpu_code()
    return code if code.tensor_map_count and _fits(code, target) else None


def _row(code: Any, target: GPUTarget, launcher: str = "NULL") -> str:
    is_specific = code.architecture.endswith("a") or code.tensor_map_count or code.blocks > 1
    newest = target.arch if is_specific else "INT32_MAX"
    numbers = f"{target.arch}, {newest}, {code.blocks}, {code.threads}, {code.shared_bytes}"
    texts = f"{text.string(code.entry)},\n{text.string(code.ptx)}"
    return f"    {{{numbers}, NULL, {texts}, {launcher}}},\n"


def code_table(name: str, variant: Variant, targets: Sequence[GPUTarget]) -> str:
    launchers, rows = "", ""
    narrowed, signed_words = variant.without_negatives()
    for target in sorted(set(targets), reverse=True):
        surest, launcher = _surest_code(variant, target), f"{name}_launch{target.arch}"
        if code := _code_with_maps(narrowed, target):
            launchers += tensor_maps.launcher(launcher, code, signed_words)
            rows += _row(code, target, launcher)
        if surest.tensor_map_count:
            launchers += tensor_maps.launcher(launcher, surest, ())
        rows += _row(surest, target, launcher if surest.tensor_map_count else "NULL")
    return f"{launchers}static struct despina_code {name}[] = {{\n{rows}    {{0}},\n}};\n"
