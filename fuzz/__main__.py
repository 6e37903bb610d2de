"""Generates kernels from seeds, compares devices with the interpreter and shrinks what differs."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path

from benchmarks.isolation import Failure, run_isolated
from despina.devices import why_unavailable
from fuzz.compare import (
    AGREED,
    ANALYSIS,
    DEVICES,
    FAILED,
    PTXAS,
    REFUSED,
    Variant,
)
from fuzz.generator import ALL, COPYABLE, FAMILIES, family_of, generate
from fuzz.jobs import Campaign, Report, shrunk
from fuzz.tally import Tally
from tests.executor.library import replace_the_driver


def names_among(known: Collection[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        if unknown := [name for name in text.split(",") if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return text.split(",")

    return names


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    add = parser.add_argument
    add("--first", type=int, default=0, help="the first seed")
    add("--count", type=int, default=1000, help="how many seeds")
    add("--seconds", type=float, default=float("inf"), help="stop after this long")
    add(
        "--devices",
        type=names_among(DEVICES),
        default="analysis,cpu,sm_80,sm_90",
        help=f"of {', '.join(DEVICES)}",
    )
    add(
        "--families",
        type=names_among(FAMILIES),
        default=FAMILIES,
        help=f"pass over all seeds but those of these: {', '.join(FAMILIES)}",
    )
    add("--executor", metavar="GPU", help="run the PTX for such a GPU in the executor, as `cuda`")
    add("--clusters", type=float, default=0.3, help="the share with num_ctas or multicast")
    add("--workers", type=int, default=len(os.sched_getaffinity(0)))
    add("--timeout", type=float, default=30, help="the seconds that one seed may take")
    add("--shrink", type=int, default=3, help="how many failures to shrink")
    add("--show", action="store_true", help="print the first kernel and stop")
    arguments = parser.parse_args()
    if arguments.executor:
        replace_the_driver(arguments.executor)
        arguments.devices = ["cuda"]
    if "opencl" in arguments.devices:
        arguments.families = COPYABLE.intersection(arguments.families)
    if not arguments.families or arguments.count < 1 or arguments.workers < 1:
        parser.error("that leaves no kernel to run on these devices, or no worker to run it")
    return arguments


def seeds_of(arguments: argparse.Namespace) -> list[int]:
    seeds = range(arguments.first, arguments.first + arguments.count * len(ALL))
    return [seed for seed in seeds if family_of(seed, ALL) in arguments.families][: arguments.count]


def run(arguments: argparse.Namespace, folder: Path, tally: Tally) -> list[tuple[int, Variant]]:
    """Returns the failures that can be shrunk, which needs a process that outlives them."""
    campaign, failures = Campaign(arguments.devices, folder, arguments.clusters), []
    deadline = time.monotonic() + arguments.seconds
    for seed, result in run_isolated(
        campaign.try_seed, seeds_of(arguments), arguments.workers, arguments.timeout
    ):
        report, family = campaign.report_of(seed, result), family_of(seed, ALL)
        found = [each for each in report.found.values() if each]
        for each in found:
            print(f"seed {seed} ({family}): {' '.join(str(each).split())[:400]}", flush=True)
        if isinstance(result, Report):
            failures += [(seed, each.variant) for each in found if each.outcome == FAILED][:1]
        if report.found:
            outcomes = {name: it.outcome if it else AGREED for name, it in report.found.items()}
            tally.add([f"family {family}", *report.features], outcomes)
        else:
            tally.unfit += 1
        if time.monotonic() > deadline:
            break
    return failures


def main(folder: Path) -> int:
    arguments = parse_arguments()
    if arguments.show:
        print(generate(seeds_of(arguments)[0], ALL).describe())
        return 0
    devices = [name for name in arguments.devices if name not in (ANALYSIS, PTXAS)]
    # Asking starts the drivers, which a process that forks must not do.
    for device, reason in run_isolated(why_unavailable, devices):
        if reason:
            sys.exit(f"{device} is not available: {getattr(reason, 'reason', reason)}")
    tally, began = Tally(arguments.devices), time.monotonic()
    failures = run(arguments, folder, tally)
    print("", *tally.table(), f"in {time.monotonic() - began:.0f} s", sep="\n", flush=True)
    for (seed, _), text in run_isolated(
        shrunk, failures[: arguments.shrink], arguments.workers, seconds=300, fresh=True
    ):
        is_lost = isinstance(text, Failure)
        print(f"\n# seed {seed} was not shrunk: {text.reason}" if is_lost else f"\n{text}")
    print(f"\n{tally.summary()}")
    return int(bool(tally.kernels[FAILED] or tally.kernels[REFUSED]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        # Workers are killed, so what they leave must be in a folder that is removed for them.
        tempfile.tempdir = scratch
        os.environ.update(DESPINA_CACHE_DIR=f"{scratch}/cache", CUDA_CACHE_DISABLE="1")
        os.environ.update(DESPINA_VERIFY="1")
        sys.exit(main(Path(scratch)))
