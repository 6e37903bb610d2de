"""What the compiler chose for each line of a kernel, and what kept it from better."""

from __future__ import annotations

import linecache
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from despina._native import runtime as native
from despina.devices import Engine
from despina.errors import DespinaError, OutOfResources, ToolError

if TYPE_CHECKING:
    from despina.compiler.kernel import CompiledKernel

Line = tuple[str, int]

_OWN_FILES = os.path.dirname(os.path.dirname(__file__)) + os.sep


def _users_line(frames: Sequence[Line]) -> Line:
    """The innermost of a chain of calls that is not in the language's own library."""
    return next((frame for frame in frames if not frame[0].startswith(_OWN_FILES)), ("", 0))


def _registers_on_amd(kernel: CompiledKernel) -> str:
    try:
        listing = kernel.asm["amdgcn"]
    except (ToolError, OutOfResources) as error:
        return f"unknown: {str(error).splitlines()[0]}"
    counts = dict(re.findall(r"\.(vgpr_count|vgpr_spill_count): +(\d+)", listing))
    spilled = 4 * int(counts["vgpr_spill_count"])
    return f"{counts['vgpr_count']} for each thread, {spilled} bytes spilled, says LLVM"


def _registers(kernel: CompiledKernel) -> str:
    code = kernel.asm.gpu_code()
    if kernel.engine is Engine.GPU and kernel.function is not None:
        return f"{kernel.n_regs} for each thread, {4 * kernel.n_spills} bytes spilled"
    if kernel.target.backend == "hip":
        return _registers_on_amd(kernel)
    report = code.ptxas_report() if code.has_ptxas() else ""
    used = re.search(r"Used (\d+) registers", report)
    if not used:
        return "unknown until the kernel is launched, since there is no ptxas to ask"
    spilled = sum(map(int, re.findall(r"(\d+) bytes spill stores", report)))
    return f"{used[1]} for each thread, {spilled} bytes spilled, says ptxas"


def explain(kernel: CompiledKernel) -> str:
    if kernel.target.backend not in ("cuda", "hip"):
        raise DespinaError(
            f"only code for NVIDIA and AMD GPUs can be explained, and {kernel.name} was compiled "
            f"for {kernel.target.backend}; choose a target such as sm_90"
        )
    code, options = kernel.asm.gpu_code(), kernel.options
    notes: dict[Line, dict[str, None]] = defaultdict(dict)
    for frames, text in kernel.asm.remarks():
        notes[_users_line(frames)][text] = None
    is_amd = kernel.target.backend == "hip"
    architecture = code.processor if is_amd else code.architecture
    lines = [f"{kernel.name} for {architecture}, {code.threads // options.warp_size} warps"]
    for (file, number), texts in sorted(notes.items()):
        source = linecache.getline(file, number).strip()
        lines += ["", f"{file}:{number}: {source}" if number else "The whole kernel:"]
        lines += [f"    {text}" for text in texts]
    limit = native.shared_limit(options.arch if is_amd else f"sm_{options.capability}")
    lines += ["", f"Shared memory: {code.shared_bytes} of {limit} bytes"]
    lines += [f"Registers: {_registers(kernel)}"]
    return "\n".join(lines)
