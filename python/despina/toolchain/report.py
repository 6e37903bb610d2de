"""Findings: how they are gathered, accepted, printed and turned into an exit code."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TextIO

from despina.errors import DespinaError
from despina.toolchain.facts import Destination, Download, Environment, Host, Trouble, native

FORMAT_VERSION = 1
SEVERITIES = ("info", "warning", "error", "info")
_UNCHECKED = 3
CLEAN, FINDINGS, TROUBLE = 0, 1, 2

# The C++ table lacks the rules on Python's packages, and those that come from doing something.
RULES_IN_PYTHON = (
    *("changed-file", "checksum-mismatch", "conflicting-packages", "cpu-only-build"),
    *("failed-import", "hidden-package", "missing-file", "missing-headers", "missing-library"),
    *("missing-requirement", "missing-symbol", "not-checked", "refused-library"),
    *("requirement-mismatch", "shadowed-library", "trial-kernel", "unsafe-archive"),
)
# With their remedies, the verdict and the gaps, these fill a screen.
_MOST_FAULTS = 8
_MOST_GAPS = 4


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: str
    message: str
    paths: Sequence[str] = ()
    fix: str = ""
    # It tells of something that could not be judged, which silence must not hide.
    is_gap: bool = False

    def as_json(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("rule", "severity", "message", "paths", "fix")}

    def __str__(self) -> str:
        remedy = f" Fix: {self.fix}" if self.fix else ""
        return f"{self.severity}: {self.rule}: {self.message}.{remedy}"


def not_checked(what: str, fix: str = "") -> Finding:
    return Finding("not-checked", "info", what, (), fix, is_gap=True)


def abridge(items: Sequence[str], shown: int = 3) -> str:
    rest = f" and {len(items) - shown:,} more" if len(items) > shown else ""
    return ", ".join(items[:shown]) + rest


def check(
    inventory: Any,
    destination: Destination,
    *,
    environment: Environment | None = None,
    survey: Any = None,
    host: Host | None = None,
    downloads: Sequence[Download] = (),
) -> list[Finding]:
    """Apply every rule of the C++ table."""
    rows = native.check(inventory, destination, environment, survey, host, downloads)
    return [
        Finding(rule, SEVERITIES[severity], message, tuple(paths), fix, severity == _UNCHECKED)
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
    # Otherwise only the verdict, the faults and the gaps are printed, at the end.
    verbose: bool = True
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
            if not self.as_json and self.verbose:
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

    def describe(
        self, rule: str, lines: Sequence[str], paths: Sequence[str] = (), asked: bool = False
    ) -> None:
        """Print plain facts, if verbose or `asked`. In JSON they are one informational finding."""
        if self.as_json:
            self.add([Finding(rule, "info", "; ".join(map(str.strip, lines)), tuple(paths))])
        elif self.verbose or asked:
            self.show("".join(printable(line) + "\n" for line in lines))

    def finish(self) -> int:
        serious = sum(finding.severity != "info" for finding in self.findings)
        if self.as_json:
            findings = [finding.as_json() for finding in self.findings]
            print(
                json.dumps({"version": FORMAT_VERSION, "findings": findings}, indent=2), flush=True
            )
        elif not self.verbose:
            lines = self._summary()
            self._write("".join(printable(line) + "\n" for line in lines), self._findings_stream())
        elif not serious and not self.had_trouble and not self.findings_to_stderr:
            self.show("No faults found.\n")
        if self.had_trouble:
            return TROUBLE
        return FINDINGS if serious else CLEAN

    def _summary(self) -> list[str]:
        errors = [each for each in self.findings if each.severity == "error"]
        warnings = [each for each in self.findings if each.severity == "warning"]
        counts = [_count(errors, "error"), _count(warnings, "warning")]
        verdict = (
            f"Found {' and '.join(filter(None, counts))}." if any(counts) else "No faults found."
        )
        lines = [] if self.had_trouble or self.findings_to_stderr else [verdict]
        shown = _first_of_each_rule(errors + warnings)
        for finding in shown:
            lines.append(f"{finding.severity}: {finding.rule}: {finding.message}.")
            lines += [f"  Fix: {finding.fix}"] if finding.fix else []
        if rest := Counter(each.rule for each in errors + warnings) - Counter(
            e.rule for e in shown
        ):
            counted = ", ".join(f"{count} more of {rule}" for rule, count in rest.items())
            lines.append(f"--verbose shows {counted}.")
        gaps = [each for each in self.findings if each.is_gap and each.severity == "info"]
        lines += ["Not checked:"] if gaps else []
        lines += [f"  {each.message}. {each.fix}".rstrip() for each in gaps[:_MOST_GAPS]]
        if len(gaps) > _MOST_GAPS:
            lines.append(f"  --verbose shows {len(gaps) - _MOST_GAPS} more.")
        return lines

    def _findings_stream(self) -> TextIO:
        return sys.stderr if self.findings_to_stderr else sys.stdout

    @staticmethod
    def _write(text: str, stream: TextIO) -> None:
        encoding = stream.encoding or "utf-8"
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()


def _first_of_each_rule(faults: list[Finding]) -> list[Finding]:
    """As many as fit, in their order. Each rule's first is chosen before any rule's second."""
    seen: Counter[str] = Counter()
    turns = {}
    for fault in faults:
        turns[fault] = seen[fault.rule]
        seen[fault.rule] += 1
    chosen = set(sorted(turns, key=turns.__getitem__)[:_MOST_FAULTS])
    return [fault for fault in faults if fault in chosen]


def _count(findings: list[Finding], noun: str) -> str:
    return f"{len(findings)} {noun}{'s' * (len(findings) > 1)}" if findings else ""


def run_command(
    command: Callable[[argparse.Namespace, Report], None], arguments: argparse.Namespace
) -> int:
    allowed = frozenset(rule for listed in arguments.allow for rule in listed.split(","))
    report = Report(arguments.json, allowed, arguments.verbose)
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
    known = {*native.rule_names(), *RULES_IN_PYTHON}
    if unknown := sorted(names - known):
        raise Trouble(f"there is no rule {unknown[0]!r}; the rules are {', '.join(sorted(known))}")
