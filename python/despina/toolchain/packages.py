"""Reads what pip and conda record of the packages that they install."""

from __future__ import annotations

import csv
import json
import os
import posixpath
import re
from email.parser import HeaderParser
from typing import Any

from despina.toolchain.facts import Package, Requirement, native

LARGEST_RECORD = 64 << 20

# The rest of a conda requirement is its version and build.
_CONDA_NAME = re.compile(r"[A-Za-z0-9_.+-]+")
_VERSION_CLAUSES = re.compile(r"[(<>=!~][^;]*")


def is_metadata(path: str) -> bool:
    folder, name = posixpath.split(path)
    if name in ("METADATA", "RECORD", "WHEEL"):
        # Packages that vendor others keep their metadata too, but do not install them.
        return folder.endswith(".dist-info") and "_vendor/" not in folder
    return name.endswith(".json") and folder.endswith("/conda-meta")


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
        package = self._packages.setdefault(folder, Package(folder))
        if name == "RECORD":
            _read_record(package, text)
            return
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

    def finish(self) -> list[Package]:
        packages = [package for package in self._packages.values() if package.name]
        versions: dict[str, list[str]] = {}
        for package in packages:
            if package.path.endswith(".dist-info"):
                versions.setdefault(package.name, []).append(package.version)
        for package in packages:
            for requirement in package.requirements:
                installed = versions.get(requirement.name)
                if installed and requirement.specifier:
                    requirement.conflicts = not _allows_any(requirement.specifier, installed)
        return packages

    def _add_requirement(self, package: Package, line: str) -> None:
        # Most lines are for extras, which nothing pulls in by default, and parsing is slow.
        if "extra ==" in line and " or " not in line:
            return
        from packaging.requirements import InvalidRequirement
        from packaging.requirements import Requirement as ParsedRequirement

        try:
            parsed = ParsedRequirement(line.strip())
        except InvalidRequirement:
            # Older pips installed packages that ask for such things as `pytz>dev`.
            parsed = ParsedRequirement(_VERSION_CLAUSES.sub("", line.strip(), count=1))
        markers = self._markers | _python_of(package.path)
        if parsed.marker is None or parsed.marker.evaluate(markers):
            text = f"{parsed.name}{parsed.specifier}"
            requirement = Requirement(normalise(parsed.name), text, str(parsed.specifier))
            package.requirements.append(requirement)


def _marker_values(platform: str) -> dict[str, str]:
    values = {"extra": ""}
    if re.search("aarch64|arm64|sbsa", platform):
        values["platform_machine"] = "aarch64"
    elif re.search("x86.64|x64|amd64", platform):
        values["platform_machine"] = "x86_64"
    return values


def _python_of(path: str) -> dict[str, str]:
    """The markers of the Python that a package is installed for, if its folder shows that."""
    match = re.search(r"/python(3\.\d+)t?/(site|dist)-packages/", path)
    return {"python_version": match[1], "python_full_version": f"{match[1]}.99"} if match else {}


def _allows_any(specifier: str, versions: list[str]) -> bool:
    from packaging.specifiers import SpecifierSet
    from packaging.version import InvalidVersion

    try:
        return any(SpecifierSet(specifier).contains(each, prereleases=True) for each in versions)
    except InvalidVersion:
        return False


def _note_tool(package: Package, root: str, name: str) -> None:
    if not native.is_tool_name(name.rpartition("/")[2]):
        return
    path = posixpath.normpath(f"{root}/{name}")
    # On disk, a tool may lie outside what is scanned, and a record may be apart from its files.
    is_elsewhere = os.path.isdir(root) and not os.path.isdir(f"{root}/{name.partition('/')[0]}")
    if not is_elsewhere and not os.path.lexists(path):
        package.tools.append(path)


def _read_record(package: Package, text: str) -> None:
    site = posixpath.dirname(package.path)
    try:
        for row in csv.reader(text.splitlines()):
            if len(row) > 2 and row[2].isdecimal():
                package.size = min(package.size + int(row[2]), 1 << 60)
            if row and row[0] == "triton/__init__.py":
                package.triton_folder = f"{site}/triton"
            if row:
                _note_tool(package, site, row[0])
    except csv.Error as error:
        raise ValueError(str(error)) from error


def _conda_package(path: str, text: str) -> Package:
    prefix = posixpath.dirname(posixpath.dirname(path))
    try:
        record: dict[str, Any] = json.loads(text)
        name = normalise(record["name"])
        package = Package(path, "torch" if name == "pytorch" else name, str(record["version"]))
        package.platforms = [str(record.get("subdir") or "noarch")]
        for line in record.get("depends", []):
            needed = normalise(_CONDA_NAME.findall(line)[0])
            package.requirements.append(
                Requirement("torch" if needed == "pytorch" else needed, line)
            )
        for file in record.get("files", []):
            _note_tool(package, prefix, file)
        for file in record.get("paths_data", {}).get("paths", []):
            # A link's entry repeats the size of the file that it leads to.
            if file.get("path_type") != "softlink":
                package.size += min(abs(int(file.get("size_in_bytes") or 0)), 1 << 40)
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"it is not a conda package's record ({error!r})") from error
    return package
