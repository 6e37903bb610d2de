"""The code for AMD's GPUs beside Triton's, and the time that each emitter takes. It needs no GPU.

python -m benchmarks.amd code gfx942
python -m benchmarks.amd time
"""

import argparse
import collections
import importlib
import math
import os
import re
import statistics
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from benchmarks.amd_loops import Listing, matrix_instructions, wide_loads
from benchmarks.cases import CASES
from benchmarks.compile_time import source_of
from benchmarks.isolation import Failure, run_isolated
from benchmarks.loading import COMPILERS, empty_caches, load_kernel
from benchmarks.problem import Array
from despina import devices
from despina.compiler import CompiledKernel, parse_options

PROCESSORS = tuple(name for name in devices.SIMULATED if name.startswith("gfx"))
TIMED = ("gfx90a", "gfx942", "gfx1100")
#: The target of each emitter, and the stage that it writes.
EMITTERS = {
    "sm_90": (devices.GPUTarget("cuda", 90, 32), "ptx"),
    **{processor: (devices.amd_target(processor), "llir") for processor in TIMED},
    "spirv": (devices.OPENCL_TARGET, "spirv"),
}
REPEATS = 5


def prepared(name: str, compiler: str) -> tuple[Any, dict[str, int]]:
    """The source and the options of a case's ordinary configuration, as a launch has them."""
    case = CASES[name].under(compiler)
    arguments = case.problem(*case.full).arguments | case.configs[0]
    kernel = load_kernel(case.kernel, compiler)
    source = source_of(compiler, kernel, arguments)
    for parameter in kernel.params:
        if compiler == "triton" and isinstance(arguments[parameter.name], Array):
            # It has the buffer instructions address arrays of less than 2 GiB.
            source.attrs[parameter.num,].append(["tt.pointer_range", 32])
    return source, {key: arguments[key] for key in ("num_warps", "num_stages") if key in arguments}


def as_launched(compiler: str, source: Any, target: Any, options: dict[str, Any]) -> Any:
    """For arguments that lie apart, as Triton assumes and a launch of Despina's checks."""
    if compiler == "triton":
        return importlib.import_module(compiler).compile(source, target=target, options=options)
    parsed = parse_options(options | {"few_programs": False}, target)
    return CompiledKernel(
        source, target, parsed, devices.engine_for(target), arguments_lie_apart=True
    )


def compiled(name: str, processor: str, compiler: str = "despina") -> Any:
    source, options = prepared(name, compiler)
    backends = importlib.import_module(f"{compiler}.backends.compiler")
    target = backends.GPUTarget(*devices.amd_target(processor))
    # The cases' deeper pipelines are for a GPU with three times the shared memory.
    options["num_stages"] = min(options.get("num_stages", 2), 2)
    return as_launched(compiler, source, target, options)


class Code(NamedTuple):
    registers: int
    """For each lane, those of the matrix core included."""
    spills: int
    shared_bytes: int
    instructions: int
    """Of the main loop, or of the whole kernel if it has none."""
    work: int
    """How many of them there are of the kind that shows how far the loop is unrolled."""
    kind: str
    """Its matrix instructions, or else "loads" of 16 bytes; empty if there are none or no loop."""

    def length_beside(self, other: "Code") -> float:
        """However far each is unrolled. That is by powers of two; other work is only repeated."""
        ratio = self.instructions / other.instructions
        if self.kind and self.kind == other.kind and math.log2(other.work / self.work).is_integer():
            return ratio * other.work / self.work
        return ratio

    def multiplies(self) -> bool:
        return self.kind.startswith("v_")


def code_of(job: tuple[str, str, str]) -> Code:
    kernel = compiled(*job)
    assembly = kernel.asm["amdgcn"]
    metadata = dict(re.findall(r"\.(vgpr_count|vgpr_spill_count): +(\d+)", assembly))
    listing = Listing(assembly)
    loop = listing.main_loop()
    work = matrix_instructions(loop) or ["loads"] * (wide_loads(loop) if listing.has_loop() else 0)
    return Code(
        int(metadata["vgpr_count"]),
        int(metadata["vgpr_spill_count"]),
        kernel.metadata.shared,
        len(loop),
        len(work),
        "+".join(sorted(set(work))),
    )


def compare_code(names: Sequence[str], processor: str, workers: int) -> None:
    print(f"{processor}: Despina / Triton {importlib.import_module('triton').__version__}")
    print(f"{'':32}", *(f"{field:>20}" for field in Code._fields[:-1]), " ratio  kind")
    jobs = [(name, processor, compiler) for name in names for compiler in COMPILERS]
    results = dict(run_isolated(code_of, jobs, workers))
    pairs = collections.defaultdict(list)
    for name in names:
        ours, theirs = (results[name, processor, compiler] for compiler in COMPILERS)
        if isinstance(ours, Failure) or isinstance(theirs, Failure):
            print(f"{name:32}", *(" ".join(str(each).split())[:150] for each in (ours, theirs)))
            continue
        *numbers, kinds = (f"{a} / {b}" for a, b in zip(ours, theirs, strict=True))
        kinds = ours.kind if ours.kind == theirs.kind else kinds
        ratio = f"{ours.length_beside(theirs):6.2f} "
        print(f"{name:32}", *(f"{each:>20}" for each in numbers), ratio, kinds)
        # Where only one main loop has matrix instructions, the two do not do the same work.
        if ours.multiplies() == theirs.multiplies():
            pairs[CASES[name].family].append((ours, theirs))
    for family, both in pairs.items():
        registers = statistics.geometric_mean(a.registers / b.registers for a, b in both)
        length = statistics.geometric_mean(a.length_beside(b) for a, b in both)
        spilling = [sum(code.spills > 0 for code in codes) for codes in zip(*both, strict=True)]
        print(
            f"{family}, {len(both)} kernels: {registers:.2f} of Triton's registers and "
            f"{length:.2f} of its instructions; {spilling[0]} / {spilling[1]} spill; "
            f"{sum(a.length_beside(b) > 1.1 for a, b in both)} over 1.1 times; "
            f"{sum(a.spills > b.spills for a, b in both)} spill more"
        )


def seconds_to_emit(name: str, emitter: str) -> float:
    target, stage = EMITTERS[emitter]
    source, options = prepared(name, "despina")
    with empty_caches():
        start = time.process_time()
        as_launched("despina", source, target, options).asm[stage]
        return time.process_time() - start


def compare_times(names: Sequence[str]) -> None:
    others = list(EMITTERS)[1:]
    print(f"{'':32}{'ms to PTX':>10}", *(f"{emitter:>8}" for emitter in others))
    ratios = collections.defaultdict(list)
    for name in names:
        rounds = [[seconds_to_emit(name, emitter) for emitter in EMITTERS] for _ in range(REPEATS)]
        ptx, *rest = map(min, zip(*rounds, strict=True))
        print(f"{name:32}{1000 * ptx:10.1f}", *(f"{each / ptx:8.2f}" for each in rest), flush=True)
        for group in ("all", CASES[name].family):
            ratios[group].append([each / ptx for each in rest])
    for family, rows in ratios.items():
        for label, summary in (("geometric mean", statistics.geometric_mean), ("worst", max)):
            columns = zip(*rows, strict=True)
            print(f"{f'{family}, {label}':42}", *(f"{summary(column):8.2f}" for column in columns))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.amd", description=__doc__)
    parser.add_argument("section", choices=("code", "time"))
    parser.add_argument("processor", nargs="?", choices=PROCESSORS, default="gfx942")
    parser.add_argument("-k", dest="pattern", default="", help="a regular expression for names")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    names = [
        name
        for name, case in CASES.items()
        if re.search(arguments.pattern, f"{name} {case.family}")
    ]
    if arguments.section == "time":
        compare_times(names)
    else:
        compare_code(names, arguments.processor, arguments.workers)


if __name__ == "__main__":
    main()
