"""A package may hold several builds of one library, and load only the one that suits."""

from __future__ import annotations

import re
from collections import defaultdict

from despina.toolchain.stack.failures import Failure, Kind
from despina.toolchain.stack.members import BASIC_LIBRARY, NativeFile

Outcome = tuple[NativeFile, list[Failure]]

# What tells the builds apart.
_VARIANT = re.compile(r"\d+|cuda|cu(?=\d)|rocm|hip|cpu|xpu|nocublaslt|[-_.]")
# With so many, a package has a way to go on when none suits.
_MANY = 4


class Variants:
    def __init__(self, outcomes: list[Outcome], torchs_cuda: str) -> None:
        self._torchs_cuda = torchs_cuda.replace(".", "")
        self._groups: dict[str, list[Outcome]] = defaultdict(list)
        for outcome in outcomes:
            self._group_of(outcome[0]).append(outcome)

    def has_one_that_loads(self, file: NativeFile) -> bool:
        return any(not failures for _, failures in self._group_of(file))

    def is_spare(self, file: NativeFile) -> bool:
        """Whether the package would do without this build."""
        if self._is_for_torchs_cuda(file):
            return False
        group = self._group_of(file)
        lacked_by_all = set.intersection(*(_basics_lacked(failures) for _, failures in group))
        return self.has_one_that_loads(file) or (len(group) >= _MANY and not lacked_by_all)

    def _group_of(self, file: NativeFile) -> list[Outcome]:
        return self._groups[_VARIANT.sub("", file.path)]

    def _is_for_torchs_cuda(self, file: NativeFile) -> bool:
        if tag := re.search(r"cu(?:da)?(\d{2,3})\.so", file.name):
            return tag[1] == self._torchs_cuda
        for_cuda = [each for each, _ in self._group_of(file) if "cuda" in each.name]
        return bool(self._torchs_cuda) and for_cuda == [file]


def _basics_lacked(failures: list[Failure]) -> set[str]:
    lacked = (each.name for each in failures if each.kind is Kind.NO_LIBRARY)
    return set(filter(BASIC_LIBRARY.match, lacked))
