"""A generated kernel: its statements, its arguments and its launch."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from fuzz.values import DType


@dataclass
class Statement:
    text: str
    #: The variable that it sets. Without one it has an effect, or heads a block.
    defines: str | None = None
    #: Simpler statements that keep the kernel valid, for shrinking.
    substitutes: list[str] = field(default_factory=list)
    body: list[Statement] | None = None
    otherwise: list[Statement] | None = None

    @property
    def blocks(self) -> list[list[Statement]]:
        return [block for block in (self.body, self.otherwise) if block is not None]


@dataclass(frozen=True)
class Buffer:
    dtype: DType
    size: int
    is_output: bool
    #: Elements between an aligned address and the argument's own.
    misalignment: int = 0
    #: Whether an input keeps within INPUT_BOUND. Otherwise it holds integers of every size.
    is_bounded: bool = True


@dataclass
class Program:
    seed: int
    grid: tuple[int, int]
    statements: list[Statement] = field(default_factory=list)
    #: Those that the statements do not name are left out of the kernel.
    candidates: dict[str, Buffer | int] = field(default_factory=dict)

    @property
    def arguments(self) -> dict[str, Buffer | int]:
        named = {name for statement in walk(self.statements) for name in words(statement.text)}
        return {name: value for name, value in self.candidates.items() if name in named}

    @property
    def source(self) -> str:
        head = ["import despina", "import despina.language as tl", "", "", "@despina.jit"]
        signature = f"def kernel({', '.join(self.arguments)}):"
        text = "\n".join([*head, signature, *lines(self.statements, 1)])
        helpers = [source for name, source in HELPERS.items() if name in text]
        return "\n\n\n".join([text, *helpers]) + "\n"

    def describe(self) -> str:
        def shown(value: Buffer | int) -> str:
            if isinstance(value, int):
                return str(value)
            return f"{value.dtype.name}[{value.misalignment}:]"

        arguments = ", ".join(f"{name}={shown(value)}" for name, value in self.arguments.items())
        return f"# seed {self.seed}, grid {self.grid}, {arguments}\n{self.source}"


HELPERS = {
    # Not commutative, so a scan must keep its order.
    "compose": """@despina.jit
def compose(left_factor, left_term, right_factor, right_term):
    return left_factor * right_factor, left_term * right_factor + right_term""",
    "least_and_total": """@despina.jit
def least_and_total(left_least, left_total, right_least, right_total):
    return tl.minimum(left_least, right_least), left_total + right_total""",
    "larger_by_branch": """@despina.jit
def larger_by_branch(left, right):
    larger = right
    if left > right:
        larger = left
    return larger""",
}


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text)


def walk(statements: list[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        for block in statement.blocks:
            yield from walk(block)


def lines(statements: list[Statement], depth: int) -> Iterator[str]:
    indent = "    " * depth
    if not statements:
        yield indent + "pass"
    for statement in statements:
        yield indent + statement.text
        if statement.body is not None:
            yield from lines(statement.body, depth + 1)
        if statement.otherwise:
            yield indent + "else:"
            yield from lines(statement.otherwise, depth + 1)
