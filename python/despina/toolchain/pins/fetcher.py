"""Brings one artefact from its source to an audited, locked and unpacked folder."""

from __future__ import annotations

import hashlib
from pathlib import Path

from despina.toolchain.archives import PIECE, Allowance, BadArchive
from despina.toolchain.facts import Destination
from despina.toolchain.pins.artifacts import Artifact
from despina.toolchain.pins.lock import Lock
from despina.toolchain.pins.transfer import Source
from despina.toolchain.pins.unpack import UnsafeArchive, unpack, unpacked_checksum
from despina.toolchain.report import Finding, Report, check
from despina.toolchain.scan import Scanner, Unit


class Fetcher:
    def __init__(self, source: Source, folder: Path, lock: Lock, report: Report) -> None:
        self._source = source
        self._folder = folder
        self._lock = lock
        self._report = report

    def fetch(self, artifact: Artifact) -> bool:
        """Return whether it is ready; if not, a finding says why. Raises Unavailable."""
        archive = self._folder / "archives" / artifact.folder_name / artifact.file_name
        archive.parent.mkdir(parents=True, exist_ok=True)
        checksum = _sha256(archive) if archive.exists() else ""
        # Only the lock vouches for a kept archive: one that failed its audit is fetched anew.
        if not self._lock.checksum(artifact.url) or self._mismatch(artifact, checksum):
            checksum = self._download(artifact, archive)
        if not checksum:
            return False
        unpacked = self._folder / artifact.folder_name
        try:
            if not self._passes_audit(artifact, archive):
                return False
            if unpacked_checksum(unpacked) != checksum:
                unpack(archive, unpacked, checksum)
        except BadArchive as error:
            rule = "unsafe-archive" if isinstance(error, UnsafeArchive) else "bad-input"
            location = self._source.locate(artifact)
            fix = "Get the file from another source."
            self._report.add([Finding(rule, "error", f"{location} {error}", (location,), fix)])
            archive.unlink()
            return False
        self._lock.record(artifact.url, checksum, archive.stat().st_size)
        return True

    def _mismatch(self, artifact: Artifact, checksum: str) -> str:
        """Who expects another checksum, and which. Empty if nobody does."""
        for authority, expected in (
            ("the checkout pins", artifact.sha256),
            (f"{self._lock.path} locks", self._lock.checksum(artifact.url)),
        ):
            if expected and expected != checksum:
                return f"{authority} {expected}"
        return ""

    def _download(self, artifact: Artifact, archive: Path) -> str:
        """Return the checksum, or nothing if it is not the one expected."""
        location = self._source.locate(artifact)
        part = archive.with_name(archive.name + ".part")
        was_begun = part.exists()
        self._source.download(location, part)
        checksum = _sha256(part)
        mismatch = self._mismatch(artifact, checksum)
        if not mismatch:
            part.replace(archive)
            return checksum
        part.unlink()
        if was_begun:  # Its first part may have come from another file.
            return self._download(artifact, archive)
        message = f"{location} has the SHA-256 {checksum}, but {mismatch}"
        fix = "Find out why it changed. If the change is wanted, delete its entry from the lock."
        self._report.add([Finding("checksum-mismatch", "error", message, (location,), fix)])
        return ""

    def _passes_audit(self, artifact: Artifact, archive: Path) -> bool:
        findings: list[Finding] = []

        def judge(unit: Unit) -> None:
            findings.extend(check(unit.finish(), Destination(platform=artifact.platform)))

        unit = Unit(artifact.platform)
        with archive.open("rb") as file:
            allowance = Allowance(archive.stat().st_size)
            Scanner(judge, artifact.platform).add_archive(unit, str(archive), file, allowance)
        judge(unit)
        self._report.add(findings)
        errors = (finding for finding in findings if finding.severity == "error")
        return all(finding.rule in self._report.allowed for finding in errors)


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(PIECE):
            digest.update(piece)
    return digest.hexdigest()
