"""A variant as PTX for each generation of GPU, which the driver assembles on first use."""

from __future__ import annotations

from collections.abc import Sequence

from despina._native import runtime as native
from despina.devices import GPUTarget
from despina.errors import OutOfResources
from despina.export import text
from despina.export.variants import ExportError, Variant

SUPPORT = "support_gpu.c"
NEEDS = (
    "They need NVIDIA's driver, which they load themselves. A launch goes to the thread's current "
    "context, or else to the first GPU, and `stream` is a CUstream or a cudaStream_t."
)


def _row(variant: Variant, target: GPUTarget) -> str:
    kernel = variant.compile(target)
    code, options = kernel.asm.gpu_code(), kernel.options
    if options.launch_cooperative_grid:
        raise ExportError(f"{kernel.name} needs a cooperative launch, which exports do not make")
    if code.shared_bytes > (limit := native.shared_limit(f"sm_{target.arch}")):
        detail = f"{kernel.name} does not fit sm_{target.arch}; leave that target out."
        raise OutOfResources(code.shared_bytes, limit, "shared memory", detail)
    newest = target.arch if code.architecture.endswith("a") else "INT32_MAX"
    numbers = f"{target.arch}, {newest}, {code.threads}, {code.shared_bytes}"
    return f"    {{{numbers}, NULL, {text.string(code.entry)},\n{text.string(code.ptx)}}},\n"


def code_table(name: str, variant: Variant, targets: Sequence[GPUTarget]) -> str:
    rows = "".join(_row(variant, target) for target in sorted(set(targets), reverse=True))
    return f"static struct despina_code {name}[] = {{\n{rows}    {{0}},\n}};\n"
