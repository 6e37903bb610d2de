"""Reads tar and zip archives one member at a time, within limits."""

from __future__ import annotations

import enum
import io
import os
import posixpath
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

MOST_MEMBERS = 1_000_000
# An archive, with all those inside it, may expand to this floor plus this multiple of its size.
EXPANSION_FLOOR = 2 << 30
EXPANSION_RATIO = 100

PIECE = 1 << 20
LONGEST_LINK = 4096
HEAD_SIZE = 512

_SUFFIXES = (
    *(".whl", ".zip", ".conda", ".tar", ".tgz", ".txz", ".tbz", ".tbz2", ".tzst"),
    *(".tar.gz", ".tar.xz", ".tar.bz2", ".tar.zst", ".tar.zstd"),
)

_FORMATS = {
    b"PK\x03\x04": "zip",
    b"PK\x05\x06": "zip",
    b"\x1f\x8b": "gz",
    b"\xfd7zXZ\x00": "xz",
    b"BZh": "bz2",
    b"\x28\xb5\x2f\xfd": "zst",
    b"\x50\x2a\x4d\x18": "zst",  # The skippable frame that pzstd starts with.
}
_UNSUPPORTED_FORMATS = {
    b"7z\xbc\xaf\x27\x1c": "7z",
    b"Rar!\x1a\x07": "RAR",
    b"\x04\x22\x4d\x18": "LZ4",
    b"LZIP": "lzip",
    b"hsqs": "SquashFS",
    b"\xed\xab\xee\xdb": "RPM",
    b"!<arch>\ndebian-binary": "deb",
    b"\x0d\0\0\0\0\0\0\0nix-archive-1": "NAR",
}


class BadArchive(Exception):
    """The message follows the archive's name."""


class OverLimit(BadArchive):
    """Ends the reading of the outermost archive too."""


class Kind(enum.Enum):
    FILE = enum.auto()
    FOLDER = enum.auto()
    SYMLINK = enum.auto()
    HARDLINK = enum.auto()
    SPECIAL = enum.auto()


@dataclass
class Member:
    name: str
    kind: Kind
    mode: int
    link: str = ""
    # Good until the next member is asked for.
    stream: Any = None

    @property
    def escapes(self) -> bool:
        return leaves_folder(self.name)


def leaves_folder(name: str) -> bool:
    return name.startswith("/") or posixpath.normpath(name).split("/")[0] == ".."


class Allowance:
    """What one archive and those inside it may still expand to."""

    def __init__(self, archive_size: int) -> None:
        self._limit = EXPANSION_FLOOR + EXPANSION_RATIO * archive_size
        self._size = 0
        self._members = 0

    def take(self, size: int, members: int = 1) -> None:
        self._size += size
        self._members += members
        if self._size > self._limit:
            raise OverLimit(f"expands to more than the limit of {self._limit:,} bytes")
        if self._members > MOST_MEMBERS:
            raise OverLimit(f"has more than the limit of {MOST_MEMBERS:,} members")


def format_of(head: bytes) -> str:
    """Empty if a file that starts so is no archive."""
    for magic, name in _FORMATS.items():
        if head.startswith(magic):
            return name
    return "tar" if head[257:262] == b"ustar" else ""


def unsupported_format_of(head: bytes) -> str:
    """Empty unless a file that starts so is an archive that cannot be read here."""
    formats = _UNSUPPORTED_FORMATS.items()
    return next((name for magic, name in formats if head.startswith(magic)), "")


def is_named_as_one(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def may_be_a_layer(path: str, head: bytes) -> bool:
    """A container image keeps its tarballs under their checksums alone."""
    return "/blobs/sha256/" in path and bool(format_of(head))


def read_up_to(stream: Any, limit: int) -> bytes:
    """All of the stream, or else somewhat more than `limit` bytes."""
    contents = io.BytesIO()
    while contents.tell() <= limit and (piece := stream.read(PIECE)):
        contents.write(piece)
    return contents.getvalue()


def read_members(file: IO[bytes], allowance: Allowance) -> Iterator[Member]:
    """Raises BadArchive, here or from a member's stream."""
    file.seek(0)
    head = file.read(HEAD_SIZE)
    file.seek(0)
    if not head:
        raise BadArchive("is empty")
    kind = format_of(head)
    members = (
        _zip_members(file, allowance) if kind == "zip" else _tar_members(file, kind, allowance)
    )
    try:
        yield from members
    except BadArchive:
        raise
    except Exception as error:
        raise _damage(error) from error


def _damage(error: Exception) -> BadArchive:
    # Each decompressor has exceptions of its own, and the parsers let built-in ones through.
    return BadArchive(f"is truncated or corrupt: {error or type(error).__name__}")


class _Checked:
    """A member's stream, all of whose failures are BadArchive."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def read(self, size: int) -> bytes:
        try:
            return bytes(self._stream.read(size))
        except BadArchive:
            raise
        except Exception as error:
            raise _damage(error) from error


class _Forward:
    """A decompressed stream as `tarfile` needs it: it seeks, but only ahead."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._position = 0

    def read(self, size: int) -> bytes:
        # Members are read in pieces, so this is a header that tarfile would hold in memory.
        if not 0 <= size <= 8 * PIECE:
            raise BadArchive(f"has a header of {size:,} bytes")
        data: bytes = self._stream.read(size)
        self._position += len(data)
        return data

    def seek(self, position: int, whence: int = os.SEEK_SET) -> int:
        if position < self._position:
            raise BadArchive("is corrupt: its members overlap")
        while self._position < position and self.read(min(PIECE, position - self._position)):
            pass
        return self._position

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True


def _decompress(file: IO[bytes], kind: str) -> Any:
    if kind == "gz":
        import gzip

        return gzip.open(file)
    if kind == "xz":
        import lzma

        return lzma.open(file)
    if kind == "bz2":
        import bz2

        return bz2.open(file)
    if kind == "zst":
        try:
            import zstandard
        except ImportError as error:
            raise BadArchive("reading zstd needs `pip install 'despina[zstd]'`") from error

        decompressor = zstandard.ZstdDecompressor(max_window_size=1 << 31)
        reader: Any = decompressor.stream_reader(file, read_across_frames=True, closefd=False)
        return io.BufferedReader(reader)
    return file


def _tar_members(file: IO[bytes], kind: str, allowance: Allowance) -> Iterator[Member]:
    import tarfile

    class StrictHeader(tarfile.TarInfo):
        """Left alone, tarfile takes a damaged or missing header for the end of the archive."""

        @classmethod
        def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
            try:
                return super().fromtarfile(archive)
            except tarfile.HeaderError as error:
                if type(error).__name__ == "EOFHeaderError":
                    raise
                raise BadArchive(f"is truncated, corrupt or no archive: {error}") from None

    stream: Any = _Forward(_decompress(file, kind))
    with tarfile.open(fileobj=stream, mode="r:", tarinfo=StrictHeader) as archive:
        while (entry := archive.next()) is not None:
            vars(archive)["members"].clear()
            allowance.take(entry.size + entry.offset_data - entry.offset)
            member = Member(entry.name, Kind.SPECIAL, entry.mode, entry.linkname)
            if entry.isfile():
                member.kind, member.stream = Kind.FILE, _Checked(archive.extractfile(entry))
            elif entry.isdir():
                member.kind = Kind.FOLDER
            elif entry.issym() or entry.islnk():
                member.kind = Kind.SYMLINK if entry.issym() else Kind.HARDLINK
            yield member
    # The compressor's checksum comes behind the tar's end.
    while padding := stream.read(PIECE):
        allowance.take(len(padding), members=0)


def _zip_members(file: IO[bytes], allowance: Allowance) -> Iterator[Member]:
    import zipfile

    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        allowance.take(sum(entry.file_size for entry in entries), len(entries))
        for entry in entries:
            mode = entry.external_attr >> 16
            if entry.is_dir():
                yield Member(entry.filename, Kind.FOLDER, mode)
                continue
            with archive.open(entry) as stream:
                if stat.S_ISLNK(mode):
                    link = os.fsdecode(stream.read(LONGEST_LINK))
                    yield Member(entry.filename, Kind.SYMLINK, mode, link)
                else:
                    yield Member(entry.filename, Kind.FILE, mode, stream=_Checked(stream))
