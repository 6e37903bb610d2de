"""Runs the same PTX on an sm_90 card and in the executor, and lists what differs.

`python -m tests.executor.on_card` needs NumPy, and takes Triton's kernels too if 3.9 is installed.
"""

import functools
import importlib.util
import multiprocessing
import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from tests.executor import layout_probes, scalar_probes
from tests.executor.gpu import Gpu, executor
from tests.executor.triton_table import CASES

PROBES_IN_KERNEL = 40
#: Triton would ask for a newer driver than most machines have.
PTX_VERSION = 87


@functools.cache
def card():
    return Gpu(os.environ.get("DESPINA_LIBCUDA", "libcuda.so.1"))


def compare_scalars(family, first):
    probes = scalar_probes.FAMILIES[family][first : first + PROBES_IN_KERNEL]
    tables = [scalar_probes.table_after(gpu, probes) for gpu in (card(), executor())]
    for probe, real, modelled in zip(probes, *tables, strict=True):
        wrong = np.flatnonzero(real[0] != modelled[0])
        examples = [
            f"{[hex(word) for word in real[1 : 1 + len(probe.operands), at]]} gives "
            f"{real[0, at]:#x}, not {modelled[0, at]:#x}"
            for at in wrong[:2]
        ]
        yield probe.instruction + probe.constants, wrong.size and f"{wrong.size}: {examples}"


def compare_layout(name):
    real, modelled = (layout_probes.PROBES[name](gpu) for gpu in (card(), executor()))
    wrong = np.flatnonzero(real != modelled)
    yield name, wrong.size and f"{wrong.size} bytes differ, from {wrong[0]} to {wrong[-1]}"


def compare_tritons(index):
    case = CASES[index]
    launch = case.launch()
    compiled = launch.compile(case.capability, ptx_version=PTX_VERSION)
    real, modelled = (launch.run(gpu, compiled) for gpu in (card(), executor()))
    apart = np.abs(real.astype("f8") - modelled).max()
    yield str(case), not apart <= launch.tolerance and f"they are {apart} apart"


def comparisons():
    """Each is a function and its arguments. It yields names, each with what differs or nothing."""
    if importlib.util.find_spec("triton") and importlib.import_module(
        "triton"
    ).__version__.startswith("3.9."):
        for index, case in enumerate(CASES):
            if case.capability <= 90:
                yield compare_tritons, index
    for family, probes in scalar_probes.FAMILIES.items():
        for first in range(0, len(probes), PROBES_IN_KERNEL):
            yield compare_scalars, family, first
    for name in layout_probes.PROBES:
        yield compare_layout, name


def outcomes_of(comparison):
    function, *arguments = comparison
    try:
        return list(function(*arguments))
    except Exception as error:
        return [(str(arguments), f"{type(error).__name__}: {str(error)[-400:]}")]


def main():
    print(f"{card().name} against {executor().name}", flush=True)
    listed, agreed, differed = list(comparisons()), Counter(), Counter()
    workers = min(len(os.sched_getaffinity(0)), 8)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        for (function, *_), outcomes in zip(listed, pool.map(outcomes_of, listed), strict=True):
            for name, difference in outcomes:
                (differed if difference else agreed)[function.__name__] += 1
                if difference:
                    print(name, difference, flush=True)
    print(f"agreed: {dict(agreed)}; differed: {dict(differed)}")
    return int(bool(differed))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        sys.exit(main())
