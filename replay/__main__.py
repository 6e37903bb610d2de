"""Compiles a few thousand kernels for every target with two builds, and lists those that differ."""

import argparse
import difflib
import sys
from collections import Counter
from pathlib import Path

from replay import corpus
from replay.builds import Job, Outcomes, built_tree, outcomes_of
from replay.compiling import TARGETS

FOLDER = corpus.ROOT / "build/replay"
MOST_LISTED = 20


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m replay", description=__doc__)
    add = parser.add_argument
    add("before", help="a commit")
    add("after", nargs="?", help="another; by default the build that is installed")
    add("-k", default="", help="only the kernels whose name holds this")
    add("--targets", default=",".join(TARGETS), help="separated by commas; by default %(default)s")
    add("--corpus", type=Path, default=FOLDER / "corpus", help="recorded if it does not exist")
    add("--seeds", type=int, default=1000, help="how many random kernels to record")
    add("--diff", action="store_true", help=f"show how the first {MOST_LISTED} differ")
    arguments = parser.parse_args()
    arguments.targets = arguments.targets.split(",")
    if unknown := set(arguments.targets) - TARGETS.keys():
        parser.error(f"there is no target {min(unknown)}; choose from {', '.join(TARGETS)}")
    return arguments


def changed_jobs(before: Outcomes, after: Outcomes) -> list[Job]:
    """A crash or a hang is never taken for agreement."""
    return sorted(
        job
        for job, outcome in after.items()
        if "failure" in outcome or outcome["digest"] != before[job].get("digest")
    )


def reordered_jobs(trees: tuple[Path, Path | None], changed: list[Job]) -> list[Job]:
    """Those in which only the order of pure operations differs."""
    old, new = (outcomes_of(tree, changed, "--dataflow") for tree in trees)
    return [job for job in changed if old[job].get("dataflow", "") == new[job].get("dataflow")]


def print_table(before: Outcomes, after: Outcomes, reordered: list[Job]) -> None:
    changed = Counter(target for target, _ in changed_jobs(before, after))
    moved = Counter(target for target, _ in reordered)
    print(f"{'target':10}{'kernels':>9}{'changed':>9}{'only in order':>15}{'time ratio':>12}")
    for target in sorted({target for target, _ in after}):
        jobs = [job for job in after if job[0] == target]
        timed = [job for job in jobs if "seconds" in before[job] and "seconds" in after[job]]
        old, new = (sum(side[job]["seconds"] for job in timed) for side in (before, after))
        ratio = f"{new / old:.2f}" if old else "-"
        print(f"{target:10}{len(jobs):9}{changed[target]:9}{moved[target]:15}{ratio:>12}")


def print_differences(trees: tuple[Path, Path | None], jobs: list[Job]) -> None:
    sides = [outcomes_of(tree, jobs, "--text") for tree in trees]
    for job in jobs:
        old, new = (side[job]["text"].splitlines() for side in sides)
        name = f"{job[1].stem} for {job[0]}"
        print(*difflib.unified_diff(old, new, name, name, lineterm=""), sep="\n")


def main() -> int:
    arguments = parse_arguments()
    trees = (
        built_tree(arguments.before, FOLDER),
        arguments.after and built_tree(arguments.after, FOLDER),
    )
    folder = arguments.corpus.resolve()
    if not folder.exists():
        corpus.record(folder, arguments.seeds)
    kernels = sorted(path for path in folder.glob("*.json") if arguments.k in path.stem)
    if not kernels:
        sys.exit(f"no kernel in {folder} has {arguments.k!r} in its name")
    jobs = [(target, path) for path in kernels for target in arguments.targets]
    before, after = (outcomes_of(tree, jobs) for tree in trees)
    changed = changed_jobs(before, after)
    reordered = reordered_jobs(trees, changed)
    # Those that differ in more than order come first.
    changed = sorted(set(changed) - set(reordered)) + reordered
    if arguments.diff:
        print_differences(trees, changed[:MOST_LISTED])
    for target, path in changed[:MOST_LISTED]:
        print(f"{path.stem} for {target}: {after[target, path].get('failure', 'changed')}")
    print_table(before, after, reordered)
    return 1 if changed else 0


if __name__ == "__main__":
    sys.exit(main())
