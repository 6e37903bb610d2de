"""Reads Nix closures, from saved `nix path-info` output or from a store."""

from __future__ import annotations

import gc
import json
import os
import re
import shutil
import subprocess
from typing import Any

# A path, its size, its deriver and its references.
Entry = tuple[str, int, str, list[str]]

LARGEST_LISTING = 1 << 30

_STORE_NAME = re.compile(r"[0-9a-z]{32}-.+")


def is_store_path(path: str) -> bool:
    store, name = os.path.split(path)
    in_a_store = "store" in os.path.basename(store) or store == os.environ.get("NIX_STORE_DIR")
    return in_a_store and _STORE_NAME.fullmatch(name) is not None


def enclosing_store_path(path: str) -> str:
    """Empty if `path` lies in none."""
    while path != "/" and not is_store_path(path):
        path = os.path.dirname(path)
    return "" if path == "/" else path


def looks_like_listing(head: bytes) -> bool:
    """True too of one that was saved with Nix's warnings before it, so that it is refused."""
    text = head.decode(json.detect_encoding(head), "replace")
    return text.lstrip().startswith(("[", "{")) or '"narHash"' in text or '"narSize"' in text


def read_listing(contents: bytes) -> tuple[list[Entry], list[str]]:
    """Return the entries, and the paths that Nix did not know. Raises ValueError."""
    # JSON holds no cycles, and looking for them in a large listing doubles the time.
    gc.disable()
    try:
        return _entries(json.loads(contents))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    finally:
        gc.enable()


def _entries(document: Any) -> tuple[list[Entry], list[str]]:
    entries: dict[str, Entry] = {}
    unknown = []
    for path, record in _records(document):
        if record is None or (isinstance(record, dict) and record.get("valid") is False):
            unknown.append(path)
        else:
            entries[path] = _entry(path, record)
    return list(entries.values()), unknown


def _records(document: Any) -> list[tuple[str, Any]]:
    """Before Nix 2.19 a list; then an object keyed by path; in format 2, keyed by base name."""
    if isinstance(document, list):
        if not all(isinstance(each, dict) and "path" in each for each in document):
            raise ValueError("its items have no 'path'")
        return [(str(record["path"]), record) for record in document]
    if not isinstance(document, dict):
        raise ValueError("it is neither a list nor an object")
    if isinstance(document.get("info"), dict):
        store = str(document.get("storeDir", "/nix/store"))
        return [(os.path.join(store, name), record) for name, record in document["info"].items()]
    return [item for item in document.items() if item[0] not in ("version", "storeDir")]


def _entry(path: str, record: Any) -> Entry:
    if not isinstance(record, dict) or not record.keys() & {"narSize", "narHash", "references"}:
        raise ValueError(f"{path!r} is not described as a store path")
    size = record.get("narSize") or 0
    references = record.get("references") or []
    if not isinstance(size, int) or not 0 <= size < 1 << 60:
        raise ValueError(f"the narSize of {path} is not a size")
    try:
        if not isinstance(references, list):
            raise TypeError
        "".join(references).encode()
    except TypeError:
        raise ValueError(f"the references of {path} are not a list of paths") from None
    deriver = str(record.get("deriver") or "")
    return path, int(size), deriver.rpartition("/")[2], references


def ask_nix(store_path: str) -> list[Entry]:
    """Empty if Nix is not installed or does not know the path."""
    program = shutil.which("nix")
    if program is None or os.path.dirname(store_path) != os.path.realpath(
        os.environ.get("NIX_STORE_DIR", "/nix/store")
    ):
        return []
    command = [program, "--extra-experimental-features", "nix-command", "path-info", "--offline"]
    command += ["--recursive", "--json", store_path]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if result.returncode != 0:
        return []
    entries, unknown = read_listing(result.stdout)
    return [] if unknown else entries
