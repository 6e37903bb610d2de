"""Finds the loops in what cuobjdump lists of an NVIDIA kernel."""

import re
from collections.abc import Iterator

from benchmarks.amd_loops import Listing

COPIES = ("UTMALDG", "LDGSTS")
WORK = re.compile(r"\b(\w+MMA|UTMALDG|LDG|LDGSTS|STG|FFMA)\b")


def tensor_instructions(instructions: list[str]) -> list[str]:
    """The mnemonic of each, with its shape if it names one."""
    found = (re.match(r"\w+MMA(\.SF)?(\.\d\w+)?", each) for each in instructions)
    return [each[0] for each in found if each]


class SassListing(Listing):
    """A loop that only waits counts as run once."""

    def __init__(self, text: str) -> None:
        lines = re.findall(r"^\s+/\*([0-9a-f]{4,})\*/\s+(@\S+ )?([^;]+);", text, re.M)
        ends = ("BRA", "EXIT")
        targets = {self._target(instruction) for *_, instruction in lines}
        starts: dict[int | None, int] = {}
        self.blocks = []
        guards: list[str] = []
        for address, guard, instruction in lines:
            follows_end = not self.blocks or self.blocks[-1][-1].startswith(ends)
            if follows_end or int(address, 16) in targets:
                starts[int(address, 16)] = len(self.blocks)
                self.blocks.append([])
                guards.append("")
            self.blocks[-1].append(instruction)
            guards[-1] = guard

        self.successors = []
        for number, (block, guard) in enumerate(zip(self.blocks, guards, strict=True)):
            goes_on = guard or "," in block[-1] or not block[-1].startswith(ends)
            target = self._target(block[-1])
            jumps = set() if target is None else {starts[target]}
            self.successors.append(jumps | ({number + 1} if goes_on else set()))

    @staticmethod
    def _target(instruction: str) -> int | None:
        branch = re.match(r"BRA\b.*0x([0-9a-f]+)", instruction)
        return int(branch[1], 16) if branch else None

    def _instructions(self, blocks: set[int]) -> list[str]:
        return [each for number in sorted(blocks) for each in self.blocks[number]]

    def _innermost_loops(self, among: set[int]) -> Iterator[set[int]]:
        loops = super()._innermost_loops(among)
        return (loop for loop in loops if any(map(WORK.match, self._instructions(loop))))

    def main_loops(self) -> list[str]:
        """The shortest of the loops with the most products, and any loop that fetches for it.

        Without products it is the longest loop, and without loops the whole kernel.
        """
        everything = self._reached_from(0, set(range(len(self.blocks)))) | {0}
        bodies = [self._instructions(loop) for loop in self._innermost_loops(everything)]
        if not any(map(tensor_instructions, bodies)):
            return max(bodies, key=len, default=self._instructions(everything))
        main = max(bodies, key=lambda body: (len(tensor_instructions(body)), -len(body)))
        fetching = [body for body in bodies if any(each.startswith(COPIES) for each in body)]
        return main if main in fetching else main + min(fetching, key=len, default=[])
