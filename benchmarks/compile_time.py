"""Time and memory from source to PTX for an H100. It needs no GPU."""

import importlib
import resource
import time
from collections.abc import Iterator, Sequence
from typing import Any

from benchmarks.cases import CASES
from benchmarks.isolation import Failure, run_isolated
from benchmarks.loading import COMPILERS, empty_caches, load_kernel
from benchmarks.problem import Array

#: Compiled first and not timed, so that one-time costs stay out of the figures.
WARM_UP = "elementwise.copy"
ALIGNED = ["tt.divisibility", 16]
NOT_NEGATIVE = ["despina.non_negative", 1]


def facts_of(compiler: str, value: Array | int) -> list[Any]:
    if isinstance(value, Array):
        return [ALIGNED]
    facts = [ALIGNED] if value % 16 == 0 else []
    return [*facts, NOT_NEGATIVE] if compiler == "despina" and value >= 0 else facts


def source_of(compiler: str, kernel: Any, arguments: dict[str, Any]) -> Any:
    """Specialised as a launch with these arguments would be."""
    signature, constants, attributes = {}, {}, {}
    for parameter in kernel.params:
        name, value = parameter.name, arguments[parameter.name]
        if parameter.is_constexpr or (isinstance(value, int) and value == 1):
            signature[name], constants[name] = "constexpr", value
        elif isinstance(value, float):
            signature[name] = "fp32"
        else:
            signature[name] = f"*{value.type}" if isinstance(value, Array) else "i32"
            attributes[parameter.num,] = facts_of(compiler, value)
    module = importlib.import_module(f"{compiler}.compiler")
    return module.ASTSource(kernel, signature, constants, attributes)


def milliseconds_to_ptx(compiler: str, kernel_name: str, arguments: dict[str, Any]) -> float:
    package = importlib.import_module(compiler)
    target = importlib.import_module(f"{compiler}.backends.compiler").GPUTarget("cuda", 90, 32)
    options = {name: arguments[name] for name in ("num_warps", "num_stages") if name in arguments}
    options["tensor_maps"] = True  # As a launch has it. Triton ignores the option.
    source = source_of(compiler, load_kernel(kernel_name, compiler), arguments)

    # Triton cannot stop at PTX, but it says how long its assembler took.
    assembly_us: list[int] = []
    if compiler == "triton":
        package.knobs.compilation.listener = lambda times, **_: assembly_us.append(
            dict(times.lowering_stages)["cubin"] + times.store_results
        )
    start = time.perf_counter()
    ptx = package.compile(source, target=target, options=options).asm["ptx"]
    elapsed = time.perf_counter() - start
    if ".entry" not in ptx:
        raise RuntimeError("the PTX has no entry point")
    return 1000 * elapsed - sum(assembly_us) / 1000


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(job: tuple[str, str]) -> dict[str, float]:
    name, compiler = job
    case = CASES[name].under(compiler)
    arguments = case.problem(*case.full).arguments | case.configs[0]
    megabytes_before = peak_megabytes()
    with empty_caches():
        pointer = Array((1,), "fp32", "poison")
        milliseconds_to_ptx(compiler, WARM_UP, {"x_ptr": pointer, "out_ptr": pointer})
        milliseconds = milliseconds_to_ptx(compiler, case.kernel, arguments)
    return {"ms": milliseconds, "MB": peak_megabytes() - megabytes_before}


def for_both_compilers(
    measure: Any, names: Sequence[str], workers: int
) -> Iterator[tuple[str, Any]]:
    """Calls `measure((name, compiler))` in a process of its own each time."""
    importlib.import_module("triton.runtime.cache").triton_key()
    results: dict[str, dict[str, Any]] = {name: {} for name in names}
    jobs = [(name, compiler) for name in names for compiler in COMPILERS]
    for (name, compiler), result in run_isolated(measure, jobs, workers, fresh=True):
        results[name][compiler] = (
            {"failure": result.reason} if isinstance(result, Failure) else result
        )
        if len(results[name]) == len(COMPILERS):
            yield name, results[name]


def run(names: Sequence[str], workers: int) -> Iterator[tuple[str, Any]]:
    return for_both_compilers(measure, names, workers)
