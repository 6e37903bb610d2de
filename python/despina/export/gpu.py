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


def _plain_code(variant: Variant, target: GPUTarget) -> Any:
    kernel = variant.compile(target)
    code = kernel.asm.gpu_code()
    if kernel.options.launch_cooperative_grid:
        raise ExportError(f"{kernel.name} needs a cooperative launch, which exports do not make")
    if code.tensor_map_count:
        raise ExportError(f"{kernel.name} cannot do without TMA, and an export needs a way without")
    if not _fits(code, target):
        limit = native.shared_limit(f"sm_{target.arch}")
        detail = f"{kernel.name} does not fit sm_{target.arch}; leave that target out."
        raise OutOfResources(code.shared_bytes, limit, "shared memory", detail)
    return code


def _code_with_maps(variant: Variant, target: GPUTarget) -> Any:
    """None if it would have none. Later GPUs need self-tests that exports do not hold."""
    if target.arch != 90 or not variant.options.get("tensor_maps", True):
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
    launcher, rows = "", ""
    narrowed, signed_words = variant.without_negatives()
    for target in sorted(set(targets), reverse=True):
        plain = _plain_code(variant, target)
        if code := _code_with_maps(narrowed, target):
            launcher = tensor_maps.launcher(f"{name}_launch", code, signed_words)
            rows += _row(code, target, f"{name}_launch")
        rows += _row(plain, target)
    return f"{launcher}static struct despina_code {name}[] = {{\n{rows}    {{0}},\n}};\n"
