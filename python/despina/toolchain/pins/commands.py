"""`despina pins check`, `fetch` and `env`."""

from __future__ import annotations

import argparse
import fcntl
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from despina.toolchain.facts import (
    Availability,
    Destination,
    Download,
    Environment,
    Package,
    Requirement,
    Trouble,
    native,
)
from despina.toolchain.packages import normalise
from despina.toolchain.pins.artifacts import Artifact, artifacts_of, offline_variables
from despina.toolchain.pins.checkout import Checkout
from despina.toolchain.pins.fetcher import Fetcher
from despina.toolchain.pins.lock import Lock
from despina.toolchain.pins.platforms import Platform
from despina.toolchain.pins.transfer import Source, Unavailable
from despina.toolchain.pins.unpack import unpacked_checksum
from despina.toolchain.report import Finding, Report
from despina.toolchain.report import check as apply_rules

PARALLEL_PROBES = 8

Plan = dict[Platform, list[Artifact]]
# What became of an artefact, by its URL. No entry means that it was not looked for.
Outcomes = dict[str, tuple[Availability, str]]


def check(arguments: argparse.Namespace, report: Report) -> None:
    checkout = Checkout(arguments.checkout)
    plan = _plan(checkout, arguments.platform)
    source = Source(arguments.mirror, arguments.timeout)
    files = {each.url: each for artifacts in plan.values() for each in artifacts if not each.is_git}
    with ThreadPoolExecutor(PARALLEL_PROBES) as pool:
        verdicts = pool.map(lambda artifact: _probe(source, artifact), files.values())
        outcomes = dict(zip(files, verdicts, strict=True))
    if not report.as_json:
        report.show(_matrix(plan, outcomes))
    inventory = native.Inventory()
    inventory.add_package(_as_package(checkout))
    downloads = _downloads(plan, outcomes, source)
    report.add(
        apply_rules(inventory, Destination(), environment=Environment(), downloads=downloads)
    )
    _note_unreachable(report, outcomes)


def fetch(arguments: argparse.Namespace, report: Report) -> None:
    checkout = Checkout(arguments.checkout)
    plan = _plan(checkout, arguments.platform)
    source = Source(arguments.mirror, arguments.timeout)
    folder = _destination(checkout, arguments)
    folder.mkdir(parents=True, exist_ok=True)
    outcomes: Outcomes = {}
    # One archive can serve several platforms, and is audited for each.
    files = {(each.url, each.platform): each for artifacts in plan.values() for each in artifacts}
    with open(folder / ".fetching", "wb") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        lock = Lock(Path(arguments.lock or checkout.root / "pins.lock"))
        fetcher = Fetcher(source, folder, lock, report)
        for artifact in files.values():
            if artifact.never_published:
                outcomes[artifact.url] = (Availability.MISSING, artifact.never_published)
            if artifact.is_git or artifact.url in outcomes:
                continue
            try:
                if fetcher.fetch(artifact):
                    report.show(f"ready: {folder / artifact.folder_name}\n")
            except Unavailable as error:
                outcomes[artifact.url] = (error.availability, str(error))
    findings = apply_rules(
        native.Inventory(), Destination(), downloads=_downloads(plan, outcomes, source)
    )
    report.add(finding for finding in findings if finding.severity != "info")
    _note_unreachable(report, outcomes)


def env(arguments: argparse.Namespace, report: Report) -> None:
    report.findings_to_stderr = True
    checkout = Checkout(arguments.checkout)
    plan = _plan(checkout, arguments.platform)
    if len(plan) > 1:
        raise Trouble("a build is for one platform; give --platform once")
    [(platform, artifacts)] = plan.items()
    variables = offline_variables(checkout)
    findings = []
    for artifact in artifacts:
        folder = _destination(checkout, arguments) / artifact.folder_name
        variables |= {name: str(folder / path) for name, path in artifact.variables.items()}
        if artifact.variables and not unpacked_checksum(folder):
            message = f"{artifact.name} for {platform} has not been fetched whole to {folder}"
            fix = "Run `despina pins fetch` with the same options."
            findings.append(Finding("missing-artifact", "error", message, (str(folder),), fix))
        elif not artifact.variables and not artifact.switched_off_by:
            message = f"no variable keeps this version from fetching {artifact.url}"
            paths = (artifact.url,)
            findings.append(Finding("build-downloads", "info", message, paths, artifact.workaround))
    lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    if report.as_json:
        report.add(Finding("variable", "info", line) for line in lines)
    else:
        print("\n".join(lines))
    report.add(findings)


def _plan(checkout: Checkout, names: list[str]) -> Plan:
    platforms = [Platform.named(name) for name in names] or [Platform.of_this_machine()]
    return {platform: artifacts_of(checkout, platform) for platform in platforms}


def _destination(checkout: Checkout, arguments: argparse.Namespace) -> Path:
    return Path(arguments.dest).absolute() if arguments.dest else checkout.root / ".pins"


def _probe(source: Source, artifact: Artifact) -> tuple[Availability, str]:
    if artifact.store_is_retired and source.mirror is None:
        return Availability.RETIRED, f"replaces {artifact.url}, which is closed to the public"
    try:
        source.probe(source.locate(artifact))
    except Unavailable as error:
        return error.availability, str(error)
    if artifact.never_published:
        return Availability.MISSING, artifact.never_published
    return Availability.PRESENT, ""


def _note_unreachable(report: Report, outcomes: Outcomes) -> None:
    """A server that does not answer says nothing about the pins, so that is trouble."""
    unreachable = any(verdict is Availability.UNREACHABLE for verdict, _ in outcomes.values())
    if unreachable and "unreachable-artifact" not in report.allowed:
        report.had_trouble = True


def _downloads(plan: Plan, outcomes: Outcomes, source: Source) -> list[Download]:
    downloads: dict[tuple[str, str], Download] = {}
    for platform, artifacts in plan.items():
        for artifact in artifacts:
            availability, evidence = outcomes.get(artifact.url, (Availability.UNCHECKED, ""))
            download = Download(
                name=artifact.name,
                platforms=[],
                url=artifact.url,
                location=source.locate(artifact),
                availability=availability,
                evidence=evidence,
                store_is_retired=artifact.store_is_retired,
                switched_off_by=" and ".join(artifact.variables) or artifact.switched_off_by,
                workaround=artifact.workaround,
            )
            downloads.setdefault((artifact.name, artifact.url), download).platforms.append(
                str(platform)
            )
    return list(downloads.values())


def _as_package(checkout: Checkout) -> Package:
    path, lines = checkout.install_requirements()
    names = (re.split(r"[^\w.-]", line.strip())[0] for line in lines)
    requirements = [Requirement(normalise(name)) for name in names]
    return Package(path, "triton", ".".join(map(str, checkout.version)), requirements=requirements)


def _matrix(plan: Plan, outcomes: Outcomes) -> str:
    def cell(artifact: Artifact) -> str:
        if artifact.is_git:
            return "git"
        availability = outcomes[artifact.url][0]
        return "ok" if availability is Availability.PRESENT else availability.name.lower()

    columns = [["", *(artifact.name for artifact in next(iter(plan.values())))]]
    columns += [[str(platform), *map(cell, artifacts)] for platform, artifacts in plan.items()]
    padded = [[text.ljust(max(map(len, column))) for text in column] for column in columns]
    return "".join("  ".join(row).rstrip() + "\n" for row in zip(*padded, strict=True))
