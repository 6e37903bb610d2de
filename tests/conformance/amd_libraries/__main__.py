"""Checks the Gluon kernels that vLLM and SGLang have for AMD's GPUs, unchanged.

    python -m tests.conformance.amd_libraries FOLDER

The folder holds both packages, unpacked. Each problem goes through its library's own function. It
is run in the simulator and compared with PyTorch's result, or at a model's sizes only compiled.
It needs PyTorch and msgspec, and for gfx950's code objects LLVM 20 or later.
"""

import argparse
import re
import sys
import time
import traceback
from pathlib import Path

import torch

from despina import devices
from despina.compiler import CompiledKernel
from despina.runtime import JITFunction
from tests.conformance.amd_libraries import attention, indexers, products, sources

PROBLEMS = attention.PROBLEMS | indexers.PROBLEMS | products.PROBLEMS


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("-k", "--pattern", default="", help="only the problems that match it")
    parser.add_argument("--no-objects", action="store_true", help="do not make code objects")
    parser.add_argument("--no-runs", action="store_true", help="only compile")
    arguments = parser.parse_args()
    for package in sources.PACKAGES:
        if not (arguments.folder / package).is_dir():
            parser.error(f"{arguments.folder} has no folder {package}")
    return arguments


class Launches:
    """Stands between the libraries and their kernels."""

    def __init__(self, makes_objects):
        self.makes_objects = makes_objects
        self.runs = True
        self.compiled = set()
        self.simulated = set()
        JITFunction.__getitem__ = lambda kernel, grid: self._launcher(kernel, grid)

    def _launcher(self, kernel, grid):
        def launch(*arguments, **options):
            if not self.runs and not kernel.is_gluon():
                return
            compiled: CompiledKernel = kernel.run(
                *arguments, grid=grid, warmup=not self.runs, **options
            )
            if not kernel.is_gluon():
                return
            assert compiled.asm["llir"]
            assert not self.makes_objects or compiled.asm["hsaco"].startswith(b"\x7fELF")
            name = kernel.fn.__module__, kernel.__name__
            self.compiled.add(name)
            self.simulated |= {name} if self.runs else set()

        return launch


def outcome_of(problem, launches, may_run):
    launches.runs = may_run and problem.tolerance is not None
    torch.manual_seed(0)
    with devices.use_device(problem.processor):
        result, expected = problem.solve()
    if not launches.runs:
        return "compiled"
    result, expected = result.double(), expected().double()
    assert result.shape == expected.shape and torch.equal(result.isinf(), expected.isinf())
    is_finite = ~expected.isinf()
    error = (result - expected)[is_finite].norm() / expected[is_finite].norm()
    assert error <= problem.tolerance, f"the relative error is {error:.3g}"
    return f"right, with a relative error of {error:.2g}"


def main():
    arguments = parse_arguments()
    sources.install(arguments.folder)
    torch.set_num_threads(1)
    launches = Launches(not arguments.no_objects)
    failures = 0
    for name in filter(re.compile(arguments.pattern).search, PROBLEMS):
        start = time.process_time()
        try:
            outcome = outcome_of(PROBLEMS[name], launches, not arguments.no_runs)
        except Exception as error:
            failures += 1
            outcome = "FAILED\n" + "".join(traceback.format_exception(error, limit=-2, chain=False))
        print(f"{name} ({time.process_time() - start:.0f} s): {outcome}", flush=True)
    kernels = sources.kernels_for_amd(arguments.folder)
    missed = [] if arguments.pattern else sorted(kernels - launches.compiled)
    for module, kernel in missed:
        print(f"no problem launches {kernel} of {module}")
    print(
        f"Of {len(kernels)} kernels in {len({module for module, _ in kernels})} files, "
        f"{len(launches.compiled & kernels)} compiled and {len(launches.simulated & kernels)} ran; "
        f"{failures} problems failed."
    )
    return bool(failures or missed)


if __name__ == "__main__":
    sys.exit(main())
