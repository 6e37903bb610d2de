"""Reads the pins of a Triton source tree. Its build scripts are searched as text, never run."""

from __future__ import annotations

import ast
import json
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from despina.toolchain.facts import Trouble

_SCRIPTS = ("setup.py", "python/setup.py", "python/build_helpers.py", "CMakeLists.txt")
_LARGEST_FILE = 16 << 20
# Pins become parts of URLs and file names.
_PLAIN_WORD = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]*")


class Checkout:
    def __init__(self, root: str) -> None:
        self.root = Path(root).absolute()
        if not self.root.is_dir():
            raise Trouble(f"{self.root} is not a folder")

    def has(self, name: str) -> bool:
        return (self.root / name).exists()

    def text(self, name: str) -> str:
        """Empty if there is no such file."""
        path = self.root / name
        if not path.is_file():
            return ""
        if path.stat().st_size > _LARGEST_FILE:
            raise Trouble(f"{path} is larger than the limit of {_LARGEST_FILE:,} bytes")
        return path.read_text(encoding="utf-8-sig", errors="replace")

    def json(self, name: str) -> dict[str, Any]:
        try:
            document = json.loads(self.text(name))
        except (ValueError, RecursionError) as error:
            raise Trouble(f"{self.root / name} is malformed JSON: {error}") from None
        if not isinstance(document, dict):
            raise Trouble(f"{self.root / name} does not hold a JSON object")
        return document

    def pin(self, value: object, source: str, pattern: re.Pattern[str] = _PLAIN_WORD) -> str:
        """Check a value that was read from the file `source`."""
        text = "" if value is None else str(value).strip()
        if not pattern.fullmatch(text):
            raise Trouble(f"{self.root / source} holds {text[:80]!r} where a pin belongs")
        return text

    def pin_in(self, name: str) -> str:
        """The one word that a file holds. Empty if there is no such file."""
        return self.pin(self.text(name), name) if self.has(name) else ""

    @cached_property
    def scripts(self) -> str:
        return "\n".join(self.text(name) for name in _SCRIPTS)

    def search(self, pattern: str) -> str:
        """The first group of the first match in the build scripts. Empty if there is none."""
        match = re.search(pattern, self.scripts)
        return match[1] if match else ""

    @cached_property
    def has_build_scripts(self) -> bool:
        """A tree that holds only the pin files is judged by what was usual when it was made."""
        return "LLVM_SYSPATH" in self.scripts and "https://" in self.scripts

    def honours(self, variable: str, usually: bool = True) -> bool:
        return variable in self.scripts or (usually and not self.has_build_scripts)

    @cached_property
    def version(self) -> tuple[int, ...]:
        """Empty if the tree does not say."""
        own = self.text("python/triton/__init__.py")
        match = re.search(r"""__version__\s*=\s*["'](\d{1,2})\.(\d{1,2})\.\d""", own)
        pattern = r"""(?i:version_*)\s*=\s*["']([23])\.(\d{1,2})\.\d"""
        match = match or re.search(pattern, self.scripts)
        return (int(match[1]), int(match[2])) if match else ()

    def install_requirements(self) -> tuple[str, list[str]]:
        """Return the setup script's path and the requirements that it states outright."""
        for name in ("setup.py", "python/setup.py"):
            try:
                tree = ast.parse(self.text(name))
            except (SyntaxError, ValueError, RecursionError):
                continue
            if found := [text for node in ast.walk(tree) for text in _requirements_in(node)]:
                return str(self.root / name), found
        return str(self.root), []


def _requirements_in(node: ast.AST) -> list[str]:
    if isinstance(node, ast.keyword) and node.arg == "install_requires":
        value = node.value
    elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "install_requires":
        value = node.value
    else:
        return []
    constants = (each.value for each in ast.walk(value) if isinstance(each, ast.Constant))
    return [text for text in constants if isinstance(text, str)]
