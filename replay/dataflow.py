"""A digest of Thread IR that does not depend on the order of its pure operations."""

import hashlib
import re
from pathlib import Path

_TABLE = Path(__file__).parent.parent / "include/despina/ir/ops.def"
_PURE = frozenset(re.findall(r'^DESPINA_OP\(\w+, *"(.*?)".*\bPure\b', _TABLE.read_text(), re.M))
_VALUE = re.compile(r"%\d+")
_OPERATION = re.compile(r" *(?:(%.*?) = )?(\S+)(.*)")


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def dataflow_digest(threads: str) -> str:
    """A value is named for what it is computed from. All else counts in the order of the text, and
    each region counts the pure operations in it, so one that moves into a loop is a change."""
    names: dict[str, str] = {}
    ordered: list[str] = []
    pure_in_regions: list[list[str]] = [[]]

    def name(value: re.Match[str]) -> str:
        return names[value[0]]

    for line in threads.splitlines():
        parts = _OPERATION.fullmatch(line)
        if parts and parts[1] and parts[2] in _PURE:
            meaning = _digest(_VALUE.sub("", parts[1]) + parts[2] + _VALUE.sub(name, parts[3]))
            for index, result in enumerate(_VALUE.findall(parts[1])):
                names[result] = f"{meaning}.{index}"
            pure_in_regions[-1].append(meaning)
            continue
        for index, value in enumerate(_VALUE.findall(line)):
            names.setdefault(value, f"{len(ordered)}.{index}")
        if line.lstrip().startswith("}"):
            ordered.append(" ".join(sorted(pure_in_regions.pop())))
        if line.endswith("{"):
            pure_in_regions.append([])
        ordered.append(_VALUE.sub(name, line))
    return _digest("\n".join(ordered))
