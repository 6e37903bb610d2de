"""What a library says of itself in its text."""

from __future__ import annotations

import re
from collections.abc import Iterator

from despina.toolchain.archives import PIECE

_LONGEST_MATCH = 128


def matches_in(path: str, hint: bytes, pattern: re.Pattern[bytes]) -> Iterator[re.Match[bytes]]:
    """Each match holds `hint`, which is far quicker to find. One may be given twice."""
    try:
        with open(path, "rb") as file:
            tail = b""
            while piece := file.read(PIECE):
                if hint in (text := tail + piece):
                    yield from pattern.finditer(text)
                tail = piece[-_LONGEST_MATCH:]
    except OSError:
        return  # The scan has reported what cannot be read.
