"""The code for an NVIDIA GPU beside Triton's, both through Triton's ptxas. It needs no GPU.

python -m benchmarks.nvidia sm_100
"""

import argparse
import collections
import importlib
import os
import re
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from typing import Any, NamedTuple

from benchmarks.amd import as_launched, prepared
from benchmarks.cases import CASES
from benchmarks.isolation import Failure, run_isolated
from benchmarks.loading import COMPILERS
from benchmarks.nvidia_loops import SassListing, tensor_instructions
from despina import devices

TARGETS = tuple(name for name in devices.SIMULATED if name.startswith("sm_"))
LONGEST_SECONDS = 600


class Code(NamedTuple):
    registers: int
    stack_bytes: int
    """Spills go there."""
    instructions: int
    """Of the main loop, and of the loop of any warps that fetch for it."""
    tensor_instructions: int
    kind: str

    def length_beside(self, other: "Code") -> float:
        """For the same work, however far each loop is unrolled, where that can be told."""
        ratio = self.instructions / other.instructions
        if self.kind and self.kind == other.kind:
            return ratio * other.tensor_instructions / self.tensor_instructions
        return ratio


def compiled(name: str, capability: int, compiler: str) -> Any:
    source, options = prepared(name, compiler)
    backends = importlib.import_module(f"{compiler}.backends.compiler")
    target = backends.GPUTarget("cuda", capability, 32)
    return as_launched(compiler, source, target, options)


def dump(cubin: bytes) -> str:
    tools = importlib.import_module("triton").knobs.nvidia
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [tools.cuobjdump.path, "-res-usage", "-sass", file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def code_of(job: tuple[str, int, str]) -> Code:
    text = dump(compiled(*job).asm["cubin"])
    usage = dict(re.findall(r"\b(REG|STACK):(\d+)", text))
    loop = SassListing(text).main_loops()
    products = tensor_instructions(loop)
    kind = "+".join(sorted(set(products)))
    return Code(int(usage["REG"]), int(usage["STACK"]), len(loop), len(products), kind)


def summarise(family: str, pairs: list[tuple[Code, Code]]) -> str:
    lengths = [ours.length_beside(theirs) for ours, theirs in pairs]
    spills_more = sum(ours.stack_bytes > theirs.stack_bytes for ours, theirs in pairs)
    spills_less = sum(ours.stack_bytes < theirs.stack_bytes for ours, theirs in pairs)
    return (
        f"{family}, {len(pairs)} kernels: {statistics.geometric_mean(lengths):.2f} of Triton's "
        f"instructions, {sum(each > 1.1 for each in lengths)} above 1.1; "
        f"{spills_more} spill more and {spills_less} less"
    )


def compare(names: Sequence[str], capability: int, workers: int) -> None:
    triton = importlib.import_module("triton")
    ptxas = importlib.import_module("triton.backends.nvidia.compiler").get_ptxas(capability).path
    os.environ.update(TRITON_PTXAS_PATH=ptxas, TRITON_PTXAS_BLACKWELL_PATH=ptxas)
    print(f"sm_{capability}: Despina / Triton {triton.__version__}")
    headings = ("registers", "stack bytes", "instructions", "tensor ones")
    print(f"{'':40}", *(f"{heading:>13}" for heading in headings), " ratio  kind")
    jobs = [(name, capability, compiler) for name in names for compiler in COMPILERS]
    results = dict(run_isolated(code_of, jobs, workers, LONGEST_SECONDS))
    pairs = collections.defaultdict(list)
    for name in names:
        ours, theirs = (results[name, capability, compiler] for compiler in COMPILERS)
        if isinstance(ours, Failure) or isinstance(theirs, Failure):
            print(f"{name:40}", *(" ".join(str(each).split())[:150] for each in (ours, theirs)))
            continue
        *numbers, kinds = (f"{a} / {b}" for a, b in zip(ours, theirs, strict=True))
        kinds = ours.kind if ours.kind == theirs.kind else kinds
        ratio = f"{ours.length_beside(theirs):6.2f} "
        print(f"{name:40}", *(f"{each:>13}" for each in numbers), ratio, kinds)
        pairs[CASES[name].family].append((ours, theirs))
    for family, both in pairs.items():
        print(summarise(family, both))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.nvidia", description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("-k", dest="pattern", default="", help="a regular expression for names")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    names = [
        name
        for name, case in CASES.items()
        if re.search(arguments.pattern, f"{name} {case.family}")
    ]
    compare(names, int(arguments.target.removeprefix("sm_")), arguments.workers)


if __name__ == "__main__":
    main()
