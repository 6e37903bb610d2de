"""Spelling things in C."""

from __future__ import annotations

import re
import textwrap

_RESERVED = frozenset(
    """
    alignas alignof and asm auto bool case catch char class concept const constexpr default delete
    do double enum errno explicit export extern false float friend goto inline int linux long
    mutable namespace new noexcept nullptr operator private protected public register requires
    restrict short signed sizeof static struct switch template this throw true typedef typeid
    typename typeof union unix unsigned using virtual void volatile xor
    grid_x grid_y grid_z num_warps stream
    """.split()
)


def identifier(name: str) -> str:
    """A name that both C and C++ take, and that no exported function uses for itself."""
    plain = re.sub(r"[^A-Za-z0-9_]+", "_", name)
    if not plain or plain[0].isdigit():
        plain = f"k{plain}"
    return f"{plain}_" if plain in _RESERVED else plain


def distinct(names: list[str]) -> list[str]:
    taken: list[str] = []
    for name in names:
        while name in taken:
            name += "_"
        taken.append(name)
    return taken


def comment(text: str) -> str:
    lines = textwrap.wrap(text.replace("*/", "* /").replace("/*", "/ *").replace("??", "? ?"), 94)
    return "/* " + "\n   ".join(lines) + " */"


def string(text: str) -> str:
    """A literal, with a line of C for each line of the text."""

    def escape(match: re.Match[str]) -> str:
        named = {"\n": "\\n", "\t": "\\t"}.get(match[0])
        return named or "".join(f"\\{byte:03o}" for byte in match[0].encode())

    lines = text.splitlines(keepends=True) or [""]
    return "\n".join('"' + re.sub(r'[^ -~]|["\\?]', escape, line) + '"' for line in lines)


def integer(value: int) -> str:
    if not -(2**63) < value < 2**63:
        raise OverflowError(f"{value} is too large for a constant in C")
    return str(int(value))
