"""Applies every rule to a unit. `doctor` and `audit` both end here, so they cannot disagree."""

from __future__ import annotations

import dataclasses
import os
import platform
from collections.abc import Iterable
from typing import Any

from despina.toolchain.caches import downloaded_build_tools
from despina.toolchain.facts import Destination, Environment, Host, Origin
from despina.toolchain.installation import Installation, scan_the_rest
from despina.toolchain.report import Finding, check, not_checked
from despina.toolchain.scan import Unit
from despina.toolchain.stack import cards, hiding, interpreter, records, requirements
from despina.toolchain.stack.loading import Loading
from despina.toolchain.stack.members import Stack


def on_this_machine(destination: Destination) -> Destination:
    here = f"linux-{platform.machine()}"
    return dataclasses.replace(
        destination, platform=here, glibc=platform.libc_ver()[1], is_here=True
    )


def may_mean_this_machine(destination: Destination) -> bool:
    return not destination.glibc and destination.platform in ("", f"linux-{platform.machine()}")


class Judge:
    def __init__(
        self, unit: Unit, installation: Installation | None, environment: Environment
    ) -> None:
        """With no installation, the files are in an archive or belong to no package."""
        if installation and installation.interpreter:
            scan_the_rest(unit, installation)
        self.inventory = unit.finish()
        self.stack = Stack(unit, installation)
        self._unit = unit
        self._environment = environment
        self._loading: Loading | None = None

    def findings(
        self,
        destination: Destination,
        survey: Any = None,
        host: Host | None = None,
        proven: Iterable[str] = (),
    ) -> list[Finding]:
        """`proven` are the libraries that a real import has loaded."""
        stack = self.stack
        findings = [*requirements.check(stack), *records.check_owners(stack)]
        if stack.installation:
            loading = self._loading = Loading(stack, self._environment, destination, proven)
            findings += interpreter.check(
                stack, stack.installation, may_mean_this_machine(destination)
            )
            findings += [*hiding.check(stack), *records.check_files(stack), *loading.check()]
            destination = dataclasses.replace(
                destination, has_executable_stack=loading.has_executable_stack
            )
            if destination.is_here:
                self._borrow(
                    [*loading.loaded, *loading.reached_by_others(), *downloaded_build_tools()]
                )
        elif stack.members:
            message = "whether the packages load and their files are whole, as none is installed"
            findings.append(not_checked(message, "Audit an environment that holds them."))
        findings += cards.check(stack, destination, knows_the_machine=host is not None)
        # The TRITON_*_PATH variables bear only on a target that holds a Triton.
        environment = self._environment if survey or self._unit.has_triton else None
        of_files = check(
            self.inventory, destination, environment=environment, survey=survey, host=host
        )
        return of_files + findings

    def check_built(self, library: str, is_linked: bool) -> Iterable[Finding]:
        """Whether a library that was compiled after `findings` would load."""
        return self._loading.check_built(library, is_linked) if self._loading else ()

    def _borrow(self, paths: Iterable[str]) -> None:
        """The rules judge what the loader would bring in from outside as well."""
        container = self._unit.container("/", [])
        for path in paths:
            try:
                if os.path.isfile(path) and self._unit.is_new(os.stat(path)):
                    with open(path, "rb", buffering=0) as file:
                        self.inventory.add_file(Origin(path, container), file.fileno(), False)
            except OSError as error:
                self._unit.problem(path, f"cannot be read: {error.strerror}")
