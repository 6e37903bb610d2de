"""Compiles kernels of the corpus with this tree's build.

Each line of the standard input names a target and a kernel's file. Each line of the output is a
JSON object with those two, the code's digest and the processor time. With --text it has the code
too, and with --dataflow the digest of its Thread IR that ignores the order of pure operations.
"""

import contextlib
import functools
import hashlib
import json
import os
import re
import struct
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.isolation import Failure, run_isolated
from despina import DespinaError
from despina._native import runtime as native
from despina.compiler import parse_options
from despina.compiler.stages import Stages
from despina.devices import CPU_TARGET, OPENCL_TARGET, GPUTarget, amd_target
from replay.dataflow import dataflow_digest

TARGETS = {
    **{f"sm_{number}": GPUTarget("cuda", number, 32) for number in (80, 89, 90, 100)},
    **{name: amd_target(name) for name in ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201")},
    "opencl": OPENCL_TARGET,
    "cpu": CPU_TARGET,
}
#: Fixed, so that the driver and the assemblers of the machine play no part.
PTX_VERSION = 88

_NUMBERED = re.compile(r"(%[a-z]*|\$L)\d+\b")
_DECLARATION = re.compile(r"^\.reg .*\n", re.MULTILINE)


def renumbered(code: str) -> str:
    """Registers and labels are numbered as they first appear, so that their order of creation does
    not count as a change."""
    names: dict[str, str] = {}
    counts: Counter[str] = Counter()

    def rename(found: re.Match[str]) -> str:
        if found[0] not in names:
            names[found[0]] = f"{found[1]}{counts[found[1]]}"
            counts[found[1]] += 1
        return names[found[0]]

    return _NUMBERED.sub(rename, _DECLARATION.sub("", code))


def spirv_listing(binary: bytes) -> str:
    words = struct.unpack(f"<{len(binary) // 4}I", binary)
    lines, start = [], 5
    while start < len(words):
        end = start + (words[start] >> 16)
        lines.append(" ".join(map(str, words[start:end])))
        start = end
    return "\n".join(lines)


def stages_of(entry: dict[str, Any], target: GPUTarget) -> Stages:
    given = entry["options"] | {"line_info": False, "ptx_version": PTX_VERSION}
    return Stages(
        native.parse_ir(entry["tiles"]), parse_options(given, target), entry["overlapping"]
    )


def code_of(entry: dict[str, Any], target: GPUTarget) -> str:
    stages = stages_of(entry, target)
    if target.backend == "opencl":
        return spirv_listing(stages["spirv"])
    if target.backend != "cuda":
        return stages["llvm"]
    code = stages.gpu_code()
    launch = f"{code.threads} threads, {code.shared_bytes} bytes, {code.tensor_map_count} maps"
    return f"// {launch}\n{code.ptx}"


def outcome_of(job: tuple[str, str], wanted: Sequence[str]) -> dict[str, Any]:
    target, path = job
    entry = json.loads(Path(path).read_text())
    began = time.process_time()
    try:
        code = code_of(entry, TARGETS[target])
    except DespinaError as error:
        code = f"{type(error).__name__}: {error}"
    seconds = time.process_time() - began
    text = renumbered(code)
    outcome = {"digest": hashlib.sha256(text.encode()).hexdigest(), "seconds": seconds}
    if "--text" in wanted:
        outcome["text"] = text
    if "--dataflow" in wanted:
        with contextlib.suppress(DespinaError, KeyError):
            outcome["dataflow"] = dataflow_digest(stages_of(entry, TARGETS[target])["threads"])
    return outcome


def main() -> None:
    os.environ["DESPINA_CACHE_SIZE"] = "0"
    jobs = [tuple(line.rstrip("\n").split(" ", 1)) for line in sys.stdin]
    compile_one = functools.partial(outcome_of, wanted=sys.argv[1:])
    for (target, path), outcome in run_isolated(compile_one, jobs, native.cpu_threads()):
        if isinstance(outcome, Failure):
            outcome = {"failure": outcome.reason, "text": outcome.reason}
        print(json.dumps({"target": target, "path": path} | outcome))


if __name__ == "__main__":
    main()
