"""Whether an environment's Python is still the one that its packages were installed for."""

from __future__ import annotations

import os
from collections.abc import Iterator

from despina.toolchain.installation import Installation, sites_of
from despina.toolchain.report import Finding, not_checked
from despina.toolchain.scan import is_environment
from despina.toolchain.stack.hiding import FRAMEWORK_MODULES, module_in
from despina.toolchain.stack.members import Stack

_REMAKE = "Make the environment again, or put back the Python that it was made with."


def check(stack: Stack, installation: Installation, may_be_here: bool) -> Iterator[Finding]:
    python = f"{installation.prefix}/bin/python"
    if stack.is_whole:
        yield from _stranded(installation)
    elif stack.members and may_be_here and os.path.islink(python) and not os.path.exists(python):
        message = f"{python} leads to {os.path.realpath(python)}, which is gone"
        yield Finding("broken-tool", "error", message, (python,), _REMAKE)
    elif stack.members:
        yield not_checked(
            f"what the packages in {installation.prefix} need from outside it",
            "Audit an environment whose Python can start here.",
        )


def _stranded(installation: Installation) -> Iterator[Finding]:
    """An upgrade of Python leaves the packages in a folder that it no longer searches."""
    if not is_environment(installation.prefix):
        return
    for site in sites_of(installation.prefix):
        for name in FRAMEWORK_MODULES:
            path = module_in(site, name)
            if path and not any(module_in(folder, name) for folder in installation.folders):
                message = f"{path} was installed for another Python, so `import {name}` fails"
                yield Finding("hidden-package", "error", message, (path,), _REMAKE)
                break
