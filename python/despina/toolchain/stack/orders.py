"""Frameworks that load alone, but not after another has taken a library's name."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator

from despina.toolchain.report import Finding
from despina.toolchain.stack.failures import cause_of, describe
from despina.toolchain.stack.importing import Importer
from despina.toolchain.stack.members import Stack, is_framework


def check(stack: Stack, importer: Importer) -> Iterator[Finding]:
    packages = [
        each
        for each in stack.members
        if (is_framework(each.name) or each.name == "numpy")
        and stack.files_of(each)
        and not (each.is_conda or stack.is_hidden(each))
    ]
    # What fails in any order is reported elsewhere.
    causes = {cause_of(f, stack) for each in packages for f in importer.failures_of(each)}
    for first, second in itertools.permutations(packages, 2):
        failures = importer.failures_of(second, after=first)
        for failure in [f for f in failures if f.winner.origin.startswith("loaded earlier")][:1]:
            if (cause := cause_of(failure, stack)) in causes:
                continue
            causes.add(cause)
            finding = describe(failure, [], stack)
            yield dataclasses.replace(
                finding,
                severity="warning",
                message=f"if {first.name} is imported before {second.name}, {finding.message}",
                fix=f"{finding.fix} Or import {second.name} first.",
            )
