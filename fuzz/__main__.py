"""Generates kernels from seeds, compares devices with the interpreter and shrinks what differs."""

import argparse
import collections
import functools
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence

from benchmarks.isolation import Failure, run_isolated
from despina import DespinaError
from fuzz.compare import DEVICES, Disagreement, Unfit, first_disagreement, variants_of
from fuzz.generator import generate
from fuzz.program import Program
from fuzz.shrink import shrink

AGREED, UNFIT = "agreed", "left out for an overflow of their own"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many seeds")
    parser.add_argument("--step", type=int, default=1, help="from one seed to the next")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument(
        "--devices", default="analysis,cpu,sm_80,sm_90", help=f"of {','.join(DEVICES)}"
    )
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--shrink", type=int, default=3, help="how many failures to shrink")
    parser.add_argument("--show", action="store_true", help="print the first kernel and stop")
    return parser.parse_args()


def try_seed(seed: int, devices: Sequence[str]) -> str | Failure:
    """A Failure makes way for a new process, since a fault on a GPU spoils this one."""
    try:
        found = first_disagreement(generate(seed), variants_of(seed, devices))
    except Unfit:
        return UNFIT
    return Failure(str(found)) if found else AGREED


def shrunk(seed: int, devices: Sequence[str]) -> str:
    program = generate(seed)
    original = first_disagreement(program, variants_of(seed, devices))
    if original is None:
        return f"# seed {seed} does not fail every time"

    def failure_of(candidate: Program) -> Disagreement | None:
        try:
            found = first_disagreement(candidate, [original.variant])
        except (DespinaError, Unfit):
            return None
        return found if found and found.kind == original.kind else None

    smallest = shrink(program, lambda candidate: failure_of(candidate) is not None)
    return f"{smallest.describe()}# {failure_of(smallest)}"


def outcomes(arguments: argparse.Namespace, devices: Sequence[str]) -> Iterator[tuple[int, object]]:
    deadline = time.monotonic() + arguments.seconds
    seeds = range(arguments.first, sys.maxsize, arguments.step)[: arguments.count]
    for outcome in run_isolated(
        functools.partial(try_seed, devices=devices), seeds, arguments.workers
    ):
        yield outcome
        if time.monotonic() > deadline:
            return


def main() -> int:
    arguments = parse_arguments()
    if arguments.show:
        print(generate(arguments.first).describe())
        return 0
    devices = arguments.devices.split(",")
    tally: collections.Counter[object] = collections.Counter()
    failed = []
    for seed, outcome in outcomes(arguments, devices):
        if isinstance(outcome, Failure):
            print(f"seed {seed}: {' '.join(outcome.reason.split())[:300]}", flush=True)
            failed.append(seed)
        else:
            tally[outcome] += 1
    shrinker = functools.partial(shrunk, devices=devices)
    for seed, text in run_isolated(
        shrinker, failed[: arguments.shrink], arguments.workers, seconds=300, fresh=True
    ):
        print(
            f"\n# seed {seed} was not shrunk: {text.reason}"
            if isinstance(text, Failure)
            else f"\n{text}"
        )
    counts = [f"{count} {what}" for what, count in tally.items()]
    print(f"\non {', '.join(devices)}: {', '.join([*counts, f'{len(failed)} failed'])}")
    return int(bool(failed))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(DESPINA_CACHE_DIR=cache, CUDA_CACHE_DISABLE="1")
        sys.exit(main())
