"""What the fuzzer's worker processes do, and what is known of one that dies."""

import contextlib
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks.isolation import Failure
from despina import DespinaError
from fuzz.compare import (
    TOO_LARGE,
    Disagreement,
    Unfit,
    Variant,
    first_disagreement,
    trial_of,
    variants_of,
)
from fuzz.generator import ALL, generate
from fuzz.program import Program
from fuzz.shrink import shrink

#: Wrong code can end the process on these, so they come last.
HARDWARE = ("cuda", "opencl", "cpu")


@dataclass
class Report:
    features: set[str] = field(default_factory=set)
    #: By device. There are none if the kernel is unfit.
    found: dict[str, Disagreement | None] = field(default_factory=dict)
    #: What is under way, and how its end would be called.
    variant: Variant = field(default_factory=lambda: Variant("interpreter"))
    loss: str = "lost"


@dataclass(frozen=True)
class SpoiledCard(Failure):
    """A Failure makes way for a new process, and after a fault on a GPU this one is of no use."""

    report: Report


@dataclass(frozen=True)
class Campaign:
    devices: Sequence[str]
    #: Holds the report so far of each seed that is under way.
    folder: Path
    clusters: float = 0.3

    def save(self, seed: int, report: Report) -> None:
        unfinished = self.folder / f"{seed}.new"
        unfinished.write_bytes(pickle.dumps(report))
        unfinished.replace(self.folder / str(seed))

    def try_seed(self, seed: int) -> Report | SpoiledCard:
        program = generate(seed, ALL)
        report = Report(program.features)
        self.save(seed, report)

        def on_running() -> None:
            self.save(seed, replace(report, loss="lost while the GPU ran it"))

        devices = sorted(self.devices, key=lambda name: name in HARDWARE)
        with contextlib.suppress(Unfit), trial_of(program, on_running) as trial:
            for variant in variants_of(program, devices, self.clusters):
                report.variant = variant
                self.save(seed, report)
                report.found[variant.device] = trial.disagreement(variant)
        (self.folder / str(seed)).unlink()
        on_card = report.found.get("cuda")
        if on_card and on_card.outcome != TOO_LARGE and on_card.kind != "wrong":
            return SpoiledCard(on_card.detail, report)
        return report

    def report_of(self, seed: int, result: Report | Failure) -> Report:
        if isinstance(result, Report):
            return result
        if isinstance(result, SpoiledCard):
            return result.report
        saved = self.folder / str(seed)
        report = pickle.loads(saved.read_bytes()) if saved.exists() else Report()
        loss = Disagreement(report.variant, report.loss, result.reason)
        return replace(report, found=report.found | {report.variant.device: loss})


def shrunk(failure: tuple[int, Variant]) -> str:
    seed, variant = failure
    program = generate(seed, ALL)
    original = first_disagreement(program, [variant])
    if original is None:
        return f"# seed {seed} does not fail every time"

    def failure_of(candidate: Program) -> Disagreement | None:
        try:
            found = first_disagreement(candidate, [variant])
        except (DespinaError, Unfit, SyntaxError):  # Such as a `break` without its loop.
            return None
        return found if found and found.kind == original.kind else None

    smallest = shrink(program, lambda candidate: failure_of(candidate) is not None)
    return f"{smallest.describe()}# {failure_of(smallest)}"
