"""Finds the loops in the assembly of an AMD kernel."""

import re
from collections.abc import Iterator


def matrix_instructions(instructions: list[str]) -> list[str]:
    """The mnemonic of each."""
    return [each.split()[0] for each in instructions if each.startswith(("v_mfma", "v_wmma"))]


def wide_loads(instructions: list[str]) -> int:
    """How many bring 16 bytes from global memory."""
    return sum(
        bool(re.match(r"(global|buffer)_load_(dwordx4|b128)", each)) for each in instructions
    )


def _stores(instructions: list[str]) -> bool:
    return any(each.startswith(("global_store", "buffer_store")) for each in instructions)


class Listing:
    """Basic blocks by their numbers, each a list of instructions."""

    def __init__(self, assembly: str) -> None:
        self.blocks: list[list[str]] = [[]]
        labelled = {}
        for label, instruction in re.findall(r"^(\.LBB\w+):|^\t([a-z][^;\n]*)", assembly, re.M):
            if label:
                labelled[label] = len(self.blocks)
            else:
                self.blocks[-1].append(instruction.strip())
            if label or instruction.startswith(("s_branch", "s_cbranch", "s_endpgm")):
                self.blocks.append([])

        self.successors: list[set[int]] = []
        for number, block in enumerate(self.blocks):
            mnemonic, *operands = block[-1].split() if block else [""]
            following = set() if mnemonic in ("s_branch", "s_endpgm") else {number + 1}
            self.successors.append(following | {labelled[x] for x in operands if x in labelled})

    def _reached_from(self, start: int, among: set[int]) -> set[int]:
        reached: set[int] = set()
        waiting = [start]
        while waiting:
            fresh = (self.successors[waiting.pop()] & among) - reached
            reached |= fresh
            waiting += fresh
        return reached

    def _innermost_loops(self, among: set[int]) -> Iterator[set[int]]:
        reached = {block: self._reached_from(block, among) for block in among}
        loops = {frozenset(b for b in reached[a] if a in reached[b]) for a in among}
        for loop in filter(None, loops):
            outside = (each for number, each in enumerate(self.successors) if number not in loop)
            header = min(loop & set().union(*outside))
            yield from list(self._innermost_loops(set(loop) - {header})) or [set(loop)]

    def has_loop(self) -> bool:
        return any(self._innermost_loops(set(range(len(self.blocks)))))

    def main_loop(self) -> list[str]:
        """The instructions of an innermost loop, or all of the kernel's if it has none.

        It is the shortest of those with the most matrix instructions, which in causal attention is
        the one with no mask. If no loop has any, it is the longest, and one that stores wins.
        """
        everything = set(range(len(self.blocks)))
        loops = list(self._innermost_loops(everything)) or [everything]
        bodies = [[each for n in sorted(loop) for each in self.blocks[n]] for loop in loops]
        if not any(map(matrix_instructions, bodies)):
            return max(bodies, key=lambda body: (_stores(body), len(body)))
        return max(bodies, key=lambda body: (len(matrix_instructions(body)), -len(body)))
