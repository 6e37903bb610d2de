"""Reads what pip, setuptools and conda record of the packages that they install."""

from __future__ import annotations

import base64
import csv
import hashlib
import json
import os
import posixpath
import re
from email.parser import HeaderParser
from typing import Any

from despina.toolchain.facts import Package, Recorded, Requirement, native

LARGEST_RECORD = 64 << 20

_DIST_INFO_FILES = ("METADATA", "RECORD", "WHEEL", "INSTALLER", "top_level.txt")
_EGG_INFO_FILES = ("PKG-INFO", "requires.txt", "installed-files.txt", "top_level.txt")
# The rest of a conda requirement is its version and build.
_CONDA_NAME = re.compile(r"[A-Za-z0-9_.+-]+")
_VERSION_CLAUSES = re.compile(r"[(<>=!~][^;]*")
_EXTRA = re.compile(r"""extra\s*==\s*["']([^"']*)["']""")
_ALGORITHMS = {name for name in hashlib.algorithms_guaranteed if not name.startswith("shake")}


def is_metadata(path: str) -> bool:
    folder, name = posixpath.split(path)
    # Packages that vendor others keep their metadata too, but do not install them.
    if "_vendor/" in path:
        return False
    if folder.endswith(".dist-info"):
        return name in _DIST_INFO_FILES
    if folder.endswith((".egg-info", "/EGG-INFO")):
        return name in _EGG_INFO_FILES
    return name.endswith(".egg-info") or (name.endswith(".json") and folder.endswith("/conda-meta"))


def normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


class PackageIndex:
    """The packages of one environment."""

    def __init__(self, platform: str = "") -> None:
        self._packages: dict[str, Package] = {}
        self._markers = _marker_values(platform)

    def read(self, path: str, contents: bytes) -> None:
        """Raises ValueError for a malformed file."""
        text = contents.decode("utf-8-sig", "replace")
        folder, name = posixpath.split(path)
        if name.endswith(".json"):
            self._packages[path] = _conda_package(path, text)
            return
        if name.endswith(".egg-info"):  # distutils wrote one file in place of the folder.
            folder, name = path, "PKG-INFO"
        package = self._packages.setdefault(folder, Package(folder, root=posixpath.dirname(folder)))
        if name == "RECORD":
            _read_record(package, text)
        elif name == "installed-files.txt":
            for line in filter(None, text.splitlines()):
                _add_file(package, Recorded(posixpath.normpath(f"egg-info/{line}")))
        elif name == "top_level.txt":
            package.top_levels.update(text.split())
        elif name == "INSTALLER":
            package.installer = text.strip()
        elif name == "requires.txt":
            for line in _egg_requirements(text):
                self._add_requirement(package, line)
        else:
            self._read_headers(package, name, text)

    def finish(self) -> list[Package]:
        return [package for package in self._packages.values() if package.name]

    def optional_requirements(self, package: Package) -> dict[str, list[Requirement]]:
        """By extra. They are parsed only on request, as most lines are such and parsing is slow."""
        found: dict[str, list[Requirement]] = {}
        for line in package.optional_lines:
            for extra in _EXTRA.findall(line):
                try:
                    requirement = self._parse(package, line, extra)
                except ValueError:
                    continue  # No installer could have followed it.
                if requirement:
                    found.setdefault(normalise(extra), []).append(requirement)
        return found

    def _read_headers(self, package: Package, name: str, text: str) -> None:
        # The description behind the headers is often most of the file.
        headers = HeaderParser().parsestr(re.split(r"\r?\n\r?\n", text, maxsplit=1)[0])
        if name == "WHEEL":
            tags = headers.get_all("Tag", [])
            package.platforms = sorted({tag.strip().rpartition("-")[2] for tag in tags})
            return
        package.name = normalise(headers.get("Name", "").strip())
        package.version = headers.get("Version", "").strip()
        if not package.name:
            raise ValueError("it gives no Name")
        for line in headers.get_all("Requires-Dist", []):
            self._add_requirement(package, line)

    def _add_requirement(self, package: Package, line: str) -> None:
        if _EXTRA.search(line):
            package.optional_lines.append(line)
            if " or " not in line:
                return
        requirement = self._parse(package, line, "")
        if requirement and requirement not in package.requirements:
            package.requirements.append(requirement)

    def _parse(self, package: Package, line: str, extra: str) -> Requirement | None:
        """Nothing if its marker does not hold."""
        from packaging.requirements import InvalidRequirement
        from packaging.requirements import Requirement as ParsedRequirement

        try:
            parsed = ParsedRequirement(line.strip())
        except InvalidRequirement:
            # Older pips installed packages that ask for such things as `pytz>dev`.
            parsed = ParsedRequirement(_VERSION_CLAUSES.sub("", line.strip(), count=1))
        markers = self._markers | _python_of(package.path) | {"extra": extra}
        if parsed.marker is not None and not parsed.marker.evaluate(markers):
            return None
        extras = frozenset(map(normalise, parsed.extras))
        return Requirement(normalise(parsed.name), str(parsed.specifier), extras)


def _egg_requirements(text: str) -> list[str]:
    """Its sections are headed `[extra]`, `[:marker]` or `[extra:marker]`."""
    lines, condition = [], ""
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("["):
            extra, _, marker = line.strip("[]").partition(":")
            tests = (marker and f"({marker})", extra and f'extra == "{extra}"')
            condition = " and ".join(filter(None, tests))
        elif not line.startswith("#"):
            lines.append(f"{line} ; {condition}" if condition else line)
    return lines


def _marker_values(platform: str) -> dict[str, str]:
    if re.search("aarch64|arm64|sbsa", platform):
        return {"platform_machine": "aarch64"}
    return {"platform_machine": "x86_64"} if re.search("x86.64|x64|amd64", platform) else {}


def _python_of(path: str) -> dict[str, str]:
    """The markers of the Python that a package is installed for, if its folder shows that."""
    match = re.search(r"/python(3\.\d+)t?/(site|dist)-packages/", path)
    return {"python_version": match[1], "python_full_version": f"{match[1]}.99"} if match else {}


def _add_file(package: Package, file: Recorded) -> None:
    if file.name.endswith(".pyc"):  # Python writes these anew as it likes.
        return
    package.files.append(file)
    if not native.is_tool_name(file.name.rpartition("/")[2]):
        return
    root, path = package.root, package.path_of(file)
    top = f"{root}/{file.name.partition('/')[0]}"
    # On disk, a tool may lie outside what is scanned, and a record may be apart from its files.
    is_elsewhere = os.path.isdir(root) and not os.path.isdir(top)
    if not is_elsewhere and not os.path.lexists(path):
        package.tools.append(path)


def _digest_in(field: str) -> tuple[str, bytes]:
    algorithm, _, text = field.partition("=")
    if algorithm not in _ALGORITHMS:
        return "", b""
    # The specification asks for base64, but some of NVIDIA's and Bazel's wheels have hex.
    if len(text) == 2 * hashlib.new(algorithm, usedforsecurity=False).digest_size:
        return algorithm, bytes.fromhex(text)
    return algorithm, base64.urlsafe_b64decode(text + "==")


def _read_record(package: Package, text: str) -> None:
    try:
        for row in filter(None, csv.reader(text.splitlines())):
            name, digest, length, *_ = *row, "", ""
            size = int(length) if length.isdecimal() else None
            package.size = min(package.size + (size or 0), 1 << 60)
            _add_file(package, Recorded(name, size, *_digest_in(digest)))
    except csv.Error as error:
        raise ValueError(str(error)) from error


def _conda_file(entry: dict[str, Any]) -> Recorded:
    # conda writes the prefix into some files as it installs them.
    is_rewritten = "prefix_placeholder" in entry or "file_mode" in entry
    digest = entry.get("sha256_in_prefix") or (None if is_rewritten else entry.get("sha256"))
    if entry.get("path_type") != "hardlink" or not digest:
        return Recorded(entry["_path"])
    return Recorded(entry["_path"], None, "sha256", bytes.fromhex(digest))


def _conda_name(text: str) -> str:
    name = normalise(_CONDA_NAME.findall(text)[0])
    return "torch" if name == "pytorch" else name


def _conda_package(path: str, text: str) -> Package:
    prefix = posixpath.dirname(posixpath.dirname(path))
    try:
        record: dict[str, Any] = json.loads(text)
        package = Package(path, _conda_name(record["name"]), str(record["version"]), root=prefix)
        package.platforms = [str(record.get("subdir") or "noarch")]
        package.requirements = [Requirement(_conda_name(r)) for r in record.get("depends", [])]
        entries = record.get("paths_data", {}).get("paths", [])
        described = {entry["_path"]: _conda_file(entry) for entry in entries if "_path" in entry}
        for name in record.get("files", []):
            _add_file(package, described.get(name) or Recorded(name))
        for entry in entries:
            # A link's entry repeats the size of the file that it leads to.
            if entry.get("path_type") != "softlink":
                package.size += min(abs(int(entry.get("size_in_bytes") or 0)), 1 << 40)
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"it is not a conda package's record ({error!r})") from error
    return package
