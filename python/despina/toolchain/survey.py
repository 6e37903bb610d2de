"""What `doctor` learns of the driver and of each framework's tools, and how it tells it."""

from __future__ import annotations

import os
import platform
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from despina.toolchain.facts import CacheFolder
from despina.toolchain.report import Report


class Candidate(NamedTuple):
    path: str
    origin: str
    why_lost: str
    version: str

    def __str__(self) -> str:
        notes = ", ".join(note for note in (self.version, self.origin) if note)
        return f"{self.path} ({notes}) {self.why_lost}".rstrip()


@dataclass
class Choice:
    user: str
    tool: str
    candidates: list[Candidate]
    remedy: str

    @property
    def winner(self) -> Candidate | None:
        return next((each for each in self.candidates if not each.why_lost), None)


@dataclass
class Driver:
    path: str = ""
    version: str = ""
    cuda: str = ""
    fault: str = ""
    gpus: list[dict[str, str]] = field(default_factory=list)


def choices_in(survey: Any) -> list[Choice]:
    return [
        Choice(user, tool, [Candidate(*row) for row in rows], remedy)
        for user, tool, rows, remedy in survey.choices()
    ]


def winner_among(choices: list[Choice], user: str, tool: str) -> Candidate | None:
    return next((each.winner for each in choices if (each.user, each.tool) == (user, tool)), None)


def describe_machine(python: str, version: str, driver: Driver) -> list[str]:
    lines = [
        "Machine",
        f"  {platform.machine()}, {' '.join(platform.libc_ver())}",
        f"  Python {version}: {python}",
    ]
    if driver.path:
        cuda = f"CUDA {driver.cuda}" if driver.cuda else ""
        lines.append(f"  Driver: {', '.join(filter(None, (driver.version, cuda, driver.fault)))}")
    for index, gpu in enumerate(driver.gpus):
        lines.append(f"  GPU {index}: {gpu['name']} ({gpu['target']})")
    return lines if driver.gpus else [*lines, "  No NVIDIA GPU"]


def describe_tool(report: Report, choices: list[Choice]) -> None:
    winners = [choice.winner for choice in choices if choice.winner]
    heading = choices[0].tool
    if len(winners) > 1:
        if len({os.path.realpath(winner.path) for winner in winners}) == 1:
            heading += ": the choices agree"
        elif winners[0].version and len({winner.version for winner in winners}) == 1:
            heading += ": different files of one version"
        else:
            heading += ": the choices differ"
    lines = [heading]
    for choice in choices:
        lines.append(f"  {choice.user + ':':9}{choice.winner or 'none. ' + choice.remedy}")
        lines += [f"    lost: {each}" for each in choice.candidates if each.why_lost]
    paths = dict.fromkeys(each.path for choice in choices for each in choice.candidates)
    report.describe("tool-choice", lines, list(paths))


def describe_cache(cache: CacheFolder) -> str:
    notes = (cache.file_system, "not writable" if cache.write_fault else "writable")
    return f"  {cache.user + ':':9}{cache.path or 'none'} ({', '.join(filter(None, notes))})"
