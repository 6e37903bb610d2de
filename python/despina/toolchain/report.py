"""Findings: how they are gathered, accepted, printed and turned into an exit code."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TextIO

from despina.errors import DespinaError
from despina.toolchain.facts import Destination, Download, Environment, Host, Trouble, native

FORMAT_VERSION = 1
SEVERITIES = ("info", "warning", "error")
CLEAN, FINDINGS, TROUBLE = 0, 1, 2

# These come from doing something, not from judging facts, so the C++ table lacks them.
RULES_OF_ACTIONS = ("checksum-mismatch", "trial-kernel", "unsafe-archive")


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: str
    message: str
    paths: Sequence[str] = ()
    fix: str = ""

    def __str__(self) -> str:
        remedy = f" Fix: {self.fix}" if self.fix else ""
        return f"{self.severity}: {self.rule}: {self.message}.{remedy}"


def check(
    inventory: Any,
    destination: Destination,
    *,
    environment: Environment | None = None,
    host: Host | None = None,
    downloads: Sequence[Download] = (),
) -> list[Finding]:
    """Apply every rule."""
    rows = native.check(inventory, destination, environment, host, downloads)
    return [
        Finding(rule, SEVERITIES[severity], message, tuple(paths), fix)
        for rule, severity, message, paths, fix in rows
    ]


def printable(text: str) -> str:
    """File names can hold line breaks and terminal codes; these are shown as escapes."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


@dataclass
class Report:
    as_json: bool = False
    allowed: frozenset[str] = frozenset()
    # Set when standard output is for another program, such as Graphviz or a shell.
    findings_to_stderr: bool = False
    findings: list[Finding] = field(default_factory=list)
    had_trouble: bool = False
    _seen: set[Finding] = field(default_factory=set)

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            if finding in self._seen:
                continue
            self._seen.add(finding)
            if finding.rule in self.allowed and finding.severity != "info":
                message = f"(allowed) {finding.message}"
                finding = dataclasses.replace(finding, severity="info", message=message)
            self.findings.append(finding)
            if not self.as_json:
                self._write(printable(str(finding)) + "\n", self._findings_stream())

    def trouble(self, message: str, path: str = "") -> None:
        """Note that part of the check could not be done. The rest goes on."""
        self.had_trouble = True
        self.add([Finding("bad-input", "error", message, (path,) if path else ())])
        if self.as_json:
            self._write(f"despina: {printable(message)}\n", sys.stderr)

    def show(self, text: str) -> None:
        """Print something other than a finding, keeping it out of the JSON."""
        self._write(text, sys.stderr if self.as_json else sys.stdout)

    def describe(self, rule: str, lines: Sequence[str], paths: Sequence[str] = ()) -> None:
        """Print plain facts. In JSON they are one informational finding."""
        if self.as_json:
            self.add([Finding(rule, "info", "; ".join(map(str.strip, lines)), tuple(paths))])
        else:
            self.show("".join(printable(line) + "\n" for line in lines))

    def finish(self) -> int:
        serious = sum(finding.severity != "info" for finding in self.findings)
        if self.as_json:
            findings = [vars(finding) for finding in self.findings]
            print(
                json.dumps({"version": FORMAT_VERSION, "findings": findings}, indent=2), flush=True
            )
        elif not serious and not self.had_trouble and not self.findings_to_stderr:
            self.show("No faults found.\n")
        if self.had_trouble:
            return TROUBLE
        return FINDINGS if serious else CLEAN

    def _findings_stream(self) -> TextIO:
        return sys.stderr if self.findings_to_stderr else sys.stdout

    @staticmethod
    def _write(text: str, stream: TextIO) -> None:
        encoding = stream.encoding or "utf-8"
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()


def run_command(
    command: Callable[[argparse.Namespace, Report], None], arguments: argparse.Namespace
) -> int:
    allowed = frozenset(rule for listed in arguments.allow for rule in listed.split(","))
    report = Report(arguments.json, allowed)
    try:
        try:
            _check_rule_names(allowed)
            command(arguments, report)
        except BrokenPipeError:
            raise
        except (Trouble, DespinaError, OSError) as error:
            report.findings_to_stderr = True
            report.trouble(str(error))
        return report.finish()
    except BrokenPipeError:
        # Whoever read the output, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return TROUBLE


def _check_rule_names(names: frozenset[str]) -> None:
    known = {*native.rule_names(), *RULES_OF_ACTIONS}
    if unknown := sorted(names - known):
        raise Trouble(f"there is no rule {unknown[0]!r}; the rules are {', '.join(sorted(known))}")
