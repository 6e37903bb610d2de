"""Unpacks an archive so that it writes nowhere else, and appears whole or not at all."""

from __future__ import annotations

import json
import os
import shutil
import stat
import tempfile
from pathlib import Path

from despina.toolchain import archives
from despina.toolchain.archives import Allowance, BadArchive, Kind, Member

# Holds the SHA-256 of the archive that a folder came from, and what each file was like then.
STAMP = ".pins-unpacked.json"

_PARTS_OF_A_PREFIX = ("bin", "include", "lib", "targets")


class UnsafeArchive(BadArchive):
    """It tries to reach outside its folder."""


def unpacked_checksum(folder: Path) -> str:
    """Empty if nothing has been unpacked there, or if a file has been lost or damaged since."""
    try:
        stamp = json.loads((folder / STAMP).read_bytes())
        is_whole = all(_looks(folder / name) == was for name, was in stamp["files"].items())
        return str(stamp["sha256"]) if is_whole else ""
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return ""


def _looks(path: Path) -> list[int]:
    status = path.lstat()
    return [status.st_size, status.st_mode & stat.S_IXUSR]


def _write_stamp(top: Path, checksum: str) -> None:
    (top / STAMP).unlink(missing_ok=True)
    paths = [Path(folder, name) for folder, _, names in os.walk(top) for name in names]
    files = {str(path.relative_to(top)): _looks(path) for path in paths}
    (top / STAMP).write_text(json.dumps({"sha256": checksum, "files": files}), encoding="ascii")


def unpack(archive: Path, folder: Path, checksum: str) -> None:
    """Replace `folder` with the archive's contents, less a single top folder. Raises BadArchive."""
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".unpacking-") as scratch:
        root = Path(scratch, "new")
        root.mkdir()
        try:
            links = _write_files(archive, root)
            top = _top_folder(root, links)
            _make_links(links, top)
            _write_stamp(top, checksum)
        except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
            name = os.path.relpath(error.filename2 or error.filename, root)
            raise UnsafeArchive(f"has members that collide at {name}") from None
        if os.path.lexists(folder):
            folder.rename(Path(scratch, "old"))
        top.rename(folder)


def _write_files(archive: Path, root: Path) -> dict[Path, str]:
    """Write all but the symbolic links, and return those. While none exists, none is followed."""
    links = {}
    with archive.open("rb") as file:
        for member in archives.read_members(file, Allowance(archive.stat().st_size)):
            path = _place_of(member.name, root)
            if member.kind is Kind.SPECIAL:
                raise UnsafeArchive(f"holds the device or pipe {member.name}")
            if member.kind is Kind.FOLDER:
                path.mkdir(parents=True, exist_ok=True)
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            if member.kind is Kind.SYMLINK:
                links[path] = member.link
            elif member.kind is Kind.HARDLINK:
                _link_to_file(member, path, root)
            else:
                with path.open("xb") as output:
                    shutil.copyfileobj(member.stream, output, archives.PIECE)
                path.chmod(0o755 if member.mode & 0o111 else 0o644)
    return links


def _place_of(name: str, root: Path) -> Path:
    if archives.leaves_folder(name) or "\0" in name:
        raise UnsafeArchive(f"reaches outside its folder with {name}")
    return root / os.path.normpath(name)


def _link_to_file(member: Member, path: Path, root: Path) -> None:
    target = _place_of(member.link, root)
    if not target.is_file():
        raise UnsafeArchive(f"links {member.name} to {member.link}, which is no file of its own")
    os.link(target, path)


def _top_folder(root: Path, links: dict[Path, str]) -> Path:
    entries = [*root.iterdir(), *(link for link in links if link.parent == root)]
    is_wrapper = len(entries) == 1 and entries[0].is_dir()
    return entries[0] if is_wrapper and entries[0].name not in _PARTS_OF_A_PREFIX else root


def _make_links(links: dict[Path, str], top: Path) -> None:
    for path, target in links.items():
        if not target or "\0" in target:
            raise UnsafeArchive(f"gives the link {path.name} no target")
        path.symlink_to(target)
    # Only now can links that lead through other links be judged.
    real_top = top.resolve()
    for path, target in links.items():
        stays_inside = Path(os.path.realpath(path)).is_relative_to(real_top)
        spelt_inside = not archives.leaves_folder(
            os.path.join(path.parent.relative_to(top), target)
        )
        if not (stays_inside and spelt_inside):
            raise UnsafeArchive(f"links {path.relative_to(top)} to {target}, outside its folder")
