"""A progress bar. It is Despina's own so that installing Despina needs no network."""

from __future__ import annotations

import sys
import time

_WIDTH = 30


class Progress:
    """One line of standard error: redrawn on a terminal, and elsewhere written once, at the end."""

    def __init__(self, title: str, total: int | None, done: int = 0) -> None:
        self.title = title
        self.total = total
        self.done = done
        self._drawn = 0.0

    def __str__(self) -> str:
        if not self.total:
            return f"{self.title}: {self.done:,}"
        bar = "#" * (_WIDTH * self.done // self.total)
        share = f"{100 * self.done // self.total:3}%"
        return f"{self.title}: {share} [{bar:<{_WIDTH}}] {self.done:,}/{self.total:,}"

    def advance(self, amount: int = 1) -> None:
        self.done += amount
        if sys.stderr.isatty() and time.monotonic() - self._drawn > 0.1:
            self._drawn = time.monotonic()
            print(self, end="\r", file=sys.stderr, flush=True)

    def __enter__(self) -> Progress:
        self.advance(0)
        return self

    def __exit__(self, *exception: object) -> None:
        print(self, file=sys.stderr)
