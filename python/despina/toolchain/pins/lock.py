"""The lock file: the SHA-256 that each artefact had when it was first fetched."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

from despina.toolchain.facts import Trouble

FORMAT_VERSION = 1


class Lock:
    """Entries go by upstream URL, so one file serves every mirror, platform and commit."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._document = self._read()

    def checksum(self, url: str) -> str:
        """Empty if the artefact is not locked yet."""
        return str(self._document["artifacts"].get(url, {}).get("sha256", "")).lower()

    def record(self, url: str, checksum: str, size: int) -> None:
        if self.checksum(url) == checksum:
            return
        self._document = self._read()  # A fetch into another folder may have added to it.
        self._document["artifacts"][url] = {"sha256": checksum, "size": size}
        target = self.path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
        draft.write_text(json.dumps(self._document, indent=2, sort_keys=True) + "\n", "utf-8")
        draft.replace(target)

    def _read(self) -> dict[str, Any]:
        if not self.path.exists():
            return {"version": FORMAT_VERSION, "artifacts": {}}
        try:
            document = dict(json.loads(self.path.read_bytes()))
            version = document["version"]
            if version != FORMAT_VERSION:
                raise Trouble(
                    f"{self.path} is a lock file of version {version}; this Despina reads version "
                    f"{FORMAT_VERSION}"
                )
            for url, entry in document["artifacts"].items():
                if not re.fullmatch(r"[0-9a-fA-F]{64}", entry["sha256"]):
                    raise ValueError(f"the sha256 of {url} is not 64 hexadecimal digits")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise Trouble(f"{self.path} is not a valid lock file: {error}") from None
        return document
