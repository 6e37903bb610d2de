"""Walks folders and archives into inventories. It runs and imports nothing that it finds."""

from __future__ import annotations

import errno
import itertools
import os
import posixpath
import stat
import tempfile
from collections.abc import Callable
from typing import IO, Any

from despina.toolchain import archives, nix
from despina.toolchain.archives import Allowance, BadArchive, Kind, Member, OverLimit
from despina.toolchain.facts import Origin, native
from despina.toolchain.packages import LARGEST_RECORD, PackageIndex, is_metadata

DEEPEST_NESTING = 4
MOST_LINK_STEPS = 40
LOOP = "is a loop of links"
DANGLING = "is a dangling link"


class Unit:
    """Files that are used together, and so are judged together."""

    def __init__(self, platform: str = "", folder: str = "") -> None:
        # Empty unless the files are all that one folder on the disk holds.
        self.folder = folder
        self.inventory = native.Inventory()
        self.packages = PackageIndex(platform)
        self.has_triton = False
        self._identities: set[tuple[int, int]] = set()

    def container(self, path: str, names: list[str], project: str = "") -> int:
        """The first of `names` that names a platform says what the contents must be built for."""
        return int(self.inventory.add_container(path, names, project))

    def is_new(self, status: os.stat_result) -> bool:
        identity = (status.st_dev, status.st_ino)
        is_new = identity not in self._identities
        self._identities.add(identity)
        return is_new

    def add_name(self, path: str) -> None:
        self.has_triton = self.has_triton or "/triton/" in path
        self.inventory.add_name(path)

    def add_metadata(self, path: str, contents: bytes) -> None:
        try:
            if len(contents) > LARGEST_RECORD:
                raise ValueError(f"it is larger than the limit of {LARGEST_RECORD:,} bytes")
            self.packages.read(path, contents)
        except ValueError as error:
            self.problem(path, f"is malformed: {str(error).splitlines()[0]}")

    def add_broken_link(self, path: str, fault: str) -> None:
        self.inventory.add_broken_link(path, fault)
        if fault != DANGLING and not native.is_tool_name(posixpath.basename(path)):
            self.problem(path, fault)

    def problem(self, path: str, fault: str) -> None:
        self.inventory.add_problem(path, fault)

    def finish(self) -> Any:
        for package in self.packages.finish():
            self.inventory.add_package(package)
        return self.inventory


class _Walk:
    """What is left to visit below one folder."""

    def __init__(self, unit: Unit, top: str) -> None:
        name = os.path.basename(top)
        if nix.is_store_path(top):
            is_promise = is_named_for_its_platform(name.partition("-")[2])
        else:
            is_promise = _promises_platform(name)
        self.inside = os.path.realpath(top) + "/"
        # Each path comes with its container.
        self.folders = [(top, unit.container(top, [name] if is_promise else []))]
        self.links: list[tuple[str, int]] = []


class Scanner:
    """Gives each unit to `on_unit` as soon as it is whole, so that memory does not pile up.

    With no `on_unit`, environments and archives within a folder are passed over.
    """

    def __init__(self, on_unit: Callable[[Unit], None] | None, platform: str = "") -> None:
        self._on_unit = on_unit
        self._platform = platform

    def add_folders(self, unit: Unit, *tops: str) -> None:
        walks = [_Walk(unit, top) for top in tops]
        # Links come last, so that a file goes by its own name.
        for walk in walks:
            while walk.folders:
                self._list(unit, walk, *walk.folders.pop())
        for walk in walks:
            while walk.folders or walk.links:
                if walk.folders:
                    self._list(unit, walk, *walk.folders.pop())
                else:
                    self._follow(unit, walk, *walk.links.pop())

    def add_file(self, unit: Unit, path: str, container: int, borrowed: bool = False) -> None:
        try:
            status = os.stat(path)
            is_tool = native.is_tool_name(os.path.basename(path))
            if not stat.S_ISREG(status.st_mode):
                return
            # Installers make hard links between identical files that still mean different things.
            is_repeat = not unit.is_new(status)
            if is_repeat and not is_tool and not is_metadata(path):
                return
            origin = Origin(path, container, bool(status.st_mode & 0o111), borrowed or is_repeat)
            with open(path, "rb", buffering=0) as file:
                self._read_file(unit, origin, file, status.st_size)
        except OSError as error:
            unit.problem(path, f"cannot be read: {error.strerror}")

    def add_archive(
        self,
        unit: Unit,
        path: str,
        file: IO[bytes],
        allowance: Allowance,
        outer_names: tuple[str, ...] = (),
    ) -> None:
        """Raises BadArchive, after which `unit` holds what came before the damage."""
        name = posixpath.basename(path)
        names = (name, *outer_names)
        project = name.partition("-")[0].lower() if name.endswith(".whl") else ""
        members = archives.read_members(file, allowance)
        first = list(itertools.islice(members, 1))
        # A download is often saved under another name, but its top folder keeps the real one.
        tops = [posixpath.normpath(each.name).partition("/")[0] for each in first]
        container = unit.container(path, [*names, *filter(_promises_platform, tops)], project)
        modes: dict[str, int] = {}
        links: dict[str, str] = {}
        with tempfile.TemporaryFile() as spool:
            for member in itertools.chain(first, members):
                inner = posixpath.normpath(member.name).lstrip("/")
                origin = Origin(f"{path}!/{inner}", container, bool(member.mode & 0o111))
                if member.escapes:
                    unit.problem(path, f"has a member outside its folder: {member.name}")
                unit.add_name(origin.path)
                if member.kind is Kind.FILE:
                    modes[inner] = member.mode
                    self._read_member(unit, origin, member, spool, allowance, names)
                elif member.kind is Kind.SYMLINK:
                    links[inner] = posixpath.join(posixpath.dirname(inner), member.link)
                elif member.kind is Kind.HARDLINK:
                    links[inner] = member.link
        _add_archive_links(unit, path, container, modes, links)

    def _list(self, unit: Unit, walk: _Walk, folder: str, container: int) -> None:
        try:
            if not unit.is_new(os.stat(folder)):
                return
            with os.scandir(folder) as stream:
                entries = sorted(stream, key=lambda entry: entry.name)
        except OSError as error:
            unit.problem(folder, f"cannot be listed: {error.strerror}")
            return
        is_conda_root = any(entry.name == "conda-meta" for entry in entries)
        below = []
        for entry in entries:
            # pip renames what it is about to remove, and may be stopped before it does.
            if entry.name.startswith("~") and folder.endswith("-packages"):
                continue
            unit.add_name(entry.path)
            if entry.is_symlink():
                walk.links.append((entry.path, container))
            elif not entry.is_dir():
                self.add_file(unit, entry.path, container)
            elif is_environment(entry.path):
                self._add_environment(entry.path)
            elif _is_installation(entry):
                below.append((entry.path, unit.container(entry.path, [entry.name])))
            elif not (is_conda_root and entry.name == "pkgs"):  # conda's cache of downloads
                below.append((entry.path, container))
        walk.folders.extend(reversed(below))

    def _add_environment(self, prefix: str) -> None:
        if self._on_unit:
            unit = Unit(self._platform, prefix)
            self.add_folders(unit, prefix)
            self._on_unit(unit)

    def _follow(self, unit: Unit, walk: _Walk, link: str, container: int) -> None:
        try:
            status = os.stat(link)
        except OSError as error:
            faults = {errno.ELOOP: LOOP, errno.ENOENT: DANGLING, errno.ENOTDIR: DANGLING}
            fault = faults.get(error.errno or 0, f"cannot be followed: {error.strerror}")
            unit.add_broken_link(link, fault)
            return
        target = os.path.realpath(link)
        # A Nix environment is links into the store, and ships what they lead to.
        is_shipped = target.startswith(walk.inside) or bool(nix.enclosing_store_path(target))
        if not stat.S_ISDIR(status.st_mode):
            self.add_file(unit, link, container, borrowed=not is_shipped)
        elif is_shipped and not target.startswith(walk.inside):
            walk.folders.append((link, container))

    def _read_file(self, unit: Unit, origin: Origin, file: IO[bytes], size: int) -> None:
        if is_metadata(origin.path):
            unit.add_metadata(origin.path, file.read(min(size, LARGEST_RECORD + 1)))
        elif _is_archive(origin.path, os.pread(file.fileno(), archives.HEAD_SIZE, 0)):
            # An installed package's archives are test data and spare installers.
            is_installed = unit.folder and "-packages/" in origin.path
            if is_installed or not self._on_unit:
                return
            try:
                self._add_inner_archive(unit, origin.path, file, Allowance(size), ())
            except OverLimit as error:
                unit.problem(origin.path, str(error))
        else:
            unit.inventory.add_file(origin, file.fileno(), True)

    def _read_member(
        self,
        unit: Unit,
        origin: Origin,
        member: Member,
        spool: IO[bytes],
        allowance: Allowance,
        names: tuple[str, ...],
    ) -> None:
        if is_metadata(origin.path):
            unit.add_metadata(origin.path, archives.read_up_to(member.stream, LARGEST_RECORD))
            return
        head = member.stream.read(archives.HEAD_SIZE)
        is_archive = _is_archive(origin.path, head)
        if is_archive and len(names) >= DEEPEST_NESTING:
            unit.problem(origin.path, f"is nested deeper than the limit of {DEEPEST_NESTING}")
        elif is_archive:
            _copy(head, member.stream, spool)
            self._add_inner_archive(unit, origin.path, spool, allowance, names)
        elif native.wants_contents(origin.path, head):
            _copy(head, member.stream, spool)
            unit.inventory.add_file(origin, spool.fileno(), True)
        else:
            # A zip member's checksum is compared at its end.
            while member.stream.read(archives.PIECE):
                pass

    def _add_inner_archive(
        self, unit: Unit, path: str, file: IO[bytes], allowance: Allowance, names: tuple[str, ...]
    ) -> None:
        # Wheels that lie together are installed together. Any other archive stands alone.
        inner = unit if path.endswith(".whl") else Unit(self._platform)
        try:
            self.add_archive(inner, path, file, allowance, names)
        except OverLimit:
            raise
        except BadArchive as error:
            unit.problem(path, str(error))
        finally:
            if inner is not unit and self._on_unit:
                self._on_unit(inner)


def _is_archive(path: str, head: bytes) -> bool:
    return archives.is_named_as_one(path) or archives.may_be_a_layer(path, head)


def _promises_platform(folder_name: str) -> bool:
    """It must name a system too: "x64" alone means little."""
    return all(native.platform_in_name(folder_name))


def is_named_for_its_platform(name: str) -> bool:
    """Cross compilers, which run elsewhere, start with the name of the processor they serve."""
    starts_with_processor = native.platform_in_name(name.partition("-")[0])[0]
    return not starts_with_processor and _promises_platform(name)


def _is_installation(folder: os.DirEntry[str]) -> bool:
    """Such as each LLVM in Triton's cache, and each folder that `pins fetch` unpacks."""
    parts = (f"{folder.path}/{part}" for part in ("bin", "lib"))
    return is_named_for_its_platform(folder.name) and any(map(os.path.isdir, parts))


def is_environment(folder: str) -> bool:
    return any(os.path.lexists(f"{folder}/{mark}") for mark in ("pyvenv.cfg", "conda-meta"))


def _copy(head: bytes, stream: Any, spool: IO[bytes]) -> None:
    """Binaries are read out of order, so each passes through a temporary file."""
    spool.seek(0)
    spool.truncate()
    spool.write(head)
    while piece := stream.read(archives.PIECE):
        spool.write(piece)
    spool.flush()


def _resolve(name: str, links: dict[str, str]) -> str | None:
    """Follow an archive's links, those among the folders on the way too. None for a loop."""
    for _ in range(MOST_LINK_STEPS):
        parts = posixpath.normpath(name).split("/")
        starts = ("/".join(parts[:count]) for count in range(1, len(parts) + 1))
        link = next((start for start in starts if start in links), None)
        if link is None:
            return "/".join(parts)
        name = links[link] + "/".join(parts)[len(link) :]
    return None


def _add_archive_links(
    unit: Unit, path: str, container: int, modes: dict[str, int], links: dict[str, str]
) -> None:
    for name in links:
        target = _resolve(name, links)
        if target is None:
            unit.add_broken_link(f"{path}!/{name}", LOOP)
        elif target.lstrip("/") in modes:
            target = target.lstrip("/")
            origin = Origin(f"{path}!/{name}", container, bool(modes[target] & 0o111))
            unit.inventory.add_alias(origin, f"{path}!/{target}")
        else:
            unit.add_broken_link(f"{path}!/{name}", DANGLING)
