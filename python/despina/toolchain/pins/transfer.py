"""Probes and downloads files, over HTTP or from a folder."""

from __future__ import annotations

import http.client
import os
import re
import shutil
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from despina.progress import Progress
from despina.toolchain.archives import PIECE, Allowance, BadArchive, read_members
from despina.toolchain.facts import Availability, Trouble
from despina.toolchain.pins.artifacts import LLVM_STORE, RETIRED_LLVM_STORE, Artifact

ATTEMPTS = 5
FIRST_PAUSE = 0.1

# Azure answers 409 for a store that has been closed to the public.
_VERDICTS = {
    401: Availability.FORBIDDEN,
    403: Availability.FORBIDDEN,
    404: Availability.MISSING,
    409: Availability.RETIRED,
    410: Availability.RETIRED,
    451: Availability.FORBIDDEN,
}
_RANGE_NOT_SATISFIABLE = 416
# Azure's stores ignore an open-ended range unless the request names a version of their API.
_HEADERS = {"x-ms-version": "2011-08-18"}


class Unavailable(Exception):
    """The message is the evidence, in words that follow the location."""

    def __init__(self, availability: Availability, evidence: str) -> None:
        super().__init__(evidence)
        self.availability = availability


class Source:
    """Upstream, or a mirror that holds every file under its upstream name."""

    def __init__(self, mirror: str | None, timeout: float) -> None:
        if not timeout > 0:
            raise Trouble("--timeout must be more than zero")
        if mirror is not None and mirror.startswith("file://"):
            mirror = urllib.request.url2pathname(urlsplit(mirror).path)
        if mirror is not None and not _is_url(mirror):
            if not os.path.isdir(mirror):
                raise Trouble(f"the mirror {mirror!r} is neither an HTTP URL nor a folder")
            mirror = os.path.abspath(mirror)
        elif mirror is not None and re.search(r"^\w+://[^/]*@|[?#]", mirror):
            # The URL is left out of the message, as it may hold a secret.
            raise Trouble("a mirror's URL with a user name, query or fragment is not supported")
        self.mirror = mirror
        self._timeout = timeout

    def locate(self, artifact: Artifact) -> str:
        if self.mirror is None:
            # The files moved to the new store under their old names.
            return artifact.url.replace(RETIRED_LLVM_STORE, LLVM_STORE)
        if _is_url(self.mirror):
            return f"{self.mirror.rstrip('/')}/{quote(artifact.file_name, safe='+')}"
        return os.path.join(self.mirror, artifact.file_name)

    def probe(self, location: str) -> None:
        """A mirror's file is read to its end, since copies get cut short. Raises Unavailable."""
        if not _is_url(location):
            _check_file(location)
            _check_archive(location)
        elif self.mirror is None:
            _retrying(lambda: self._probe_url(location), attempts=3)
        else:
            with tempfile.TemporaryDirectory() as folder:
                self.download(location, Path(folder, "copy"))
                _check_archive(f"{folder}/copy")

    def download(self, location: str, part: Path) -> None:
        """Complete the file `part`, going on from what it holds already. Raises Unavailable."""
        if _is_url(location):
            _retrying(lambda: self._continue(location, part), ATTEMPTS, lambda: _size_of(part))
        else:
            _check_file(location)
            shutil.copyfile(location, part)

    def _open(self, url: str, method: str, headers: dict[str, str]) -> Any:
        request = urllib.request.Request(url, headers=_HEADERS | headers, method=method)
        return urllib.request.urlopen(request, timeout=self._timeout)

    def _probe_url(self, url: str) -> None:
        try:
            with self._open(url, "HEAD", {}) as response:
                if response.headers.get("Content-Length") == "0":
                    raise Unavailable(Availability.MISSING, "is empty")
        except urllib.error.HTTPError as error:
            # Some servers have no HEAD, and signed links are good for GET alone.
            if error.code not in (400, 403, 405, 501):
                raise
            self._open(url, "GET", {"Range": "bytes=0-0"}).close()

    def _continue(self, url: str, part: Path) -> None:
        start = _size_of(part)
        try:
            response = self._open(url, "GET", {"Range": f"bytes={start}-"} if start else {})
        except urllib.error.HTTPError as error:
            if error.code == _RANGE_NOT_SATISFIABLE:
                part.unlink(missing_ok=True)
            raise
        with response:
            if response.status != http.HTTPStatus.PARTIAL_CONTENT:
                start = 0
            elif not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
                part.unlink(missing_ok=True)
                raise ConnectionError("the server sent another range than was asked for")
            total = None if response.length is None else start + response.length
            name = url.rpartition("/")[2]
            bar = Progress(name, total, start)
            with bar, _open_for_writing(part, "ab" if start else "wb") as file:
                while piece := response.read1(PIECE):
                    _write(file, piece)
                    bar.advance(len(piece))
        if total is not None and _size_of(part) < total:
            raise ConnectionError(f"it closed after {_size_of(part):,} of {total:,} bytes")


def _is_url(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def _size_of(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


# A fault of the local disk must not pass for one of the network.


def _open_for_writing(path: Path, mode: str) -> Any:
    try:
        return open(path, mode)
    except OSError as error:
        raise Trouble(f"{path} cannot be written: {error.strerror}") from None


def _write(file: Any, piece: bytes) -> None:
    try:
        file.write(piece)
        file.flush()
    except OSError as error:
        raise Trouble(f"{file.name} cannot be written: {error.strerror}") from None


def _check_file(path: str) -> None:
    if not os.path.isfile(path):
        raise Unavailable(Availability.MISSING, "does not exist")
    if not os.access(path, os.R_OK):
        raise Unavailable(Availability.FORBIDDEN, "may not be read")


def _check_archive(path: str) -> None:
    try:
        with open(path, "rb") as file:
            for member in read_members(file, Allowance(os.path.getsize(path))):
                while member.stream and member.stream.read(PIECE):
                    pass
    except BadArchive as error:
        raise Unavailable(Availability.MISSING, str(error)) from None


def _retrying(
    action: Callable[[], None], attempts: int, progress: Callable[[], int] = lambda: 0
) -> None:
    """An attempt that gets further than any before it does not count."""
    failures, furthest = 0, progress()
    while True:
        try:
            return action()
        except urllib.error.HTTPError as error:
            evidence = f"answers HTTP {error.code}"
            if error.code in _VERDICTS:
                raise Unavailable(_VERDICTS[error.code], evidence) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            evidence = f"gives no answer: {getattr(error, 'reason', error)}"
        failures = 0 if progress() > furthest else failures + 1
        furthest = max(furthest, progress())
        if failures == attempts:
            raise Unavailable(Availability.UNREACHABLE, evidence)
        time.sleep(FIRST_PAUSE * 2**failures)
