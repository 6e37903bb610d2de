"""The state of a kernel while it is being generated."""

import contextlib
import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from fuzz.program import Buffer, Contents, Program, Statement, View
from fuzz.values import BOOL, INPUT_BOUND, NUMBERS, DType, Shape, Value, along

T = TypeVar("T")

INPUT_ELEMENTS = 1 << 19
MOST_ELEMENTS = 4096


@dataclass
class Loop:
    #: An expression that counts 0, 1, 2... and stays below `trips`.
    counter: str
    trips: int
    #: What goes before the loop, and at the end of its body.
    before: list[Statement] = field(default_factory=list)
    ending: list[Statement] = field(default_factory=list)
    #: What it carries, which is in scope after it.
    results: list[Value] = field(default_factory=list)


class Writer:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.program = Program(seed, self.pick([(1, 1), (2, 1), (3, 1), (2, 2)]))
        self.block = self.program.statements
        self.scope: list[Value] = []
        self.loops: list[Loop] = []
        self.depth = 0
        self.weights: dict[Callable[[Writer], None], float] = {}
        self.numbers = itertools.count()
        self.spellings: dict[int, str] = {}
        #: Tiles are made of a few sizes, so that they often fit each other.
        sizes = self.pick([(1, 2, 4, 8, 16), (2, 8, 16, 32, 64), (16, 32, 64, 64, 128)])
        self.sizes = [self.pick(sizes) for _ in range(3)]
        self.long_sizes = [128, 256, 512, 1024, 1024, 2048, 8192]
        self.product_sizes = [16, 32, 64, 64, 128]
        self.product_depths = [16, 32, 32, 64, 64, 128]
        #: Half of all kernels keep to the aligned sizes that the fastest code needs.
        self.is_tidy = self.chance(0.5)
        #: And in half, axes of one size are one axis of one problem, with the same bound.
        self.shares_axes = self.chance(0.5)
        self.shared_axes: dict[int, tuple[str, int, int]] = {}
        self.dtypes = [self.pick(NUMBERS) for _ in range(3)]
        #: A few have only rows of this length, which start aligned but end anywhere.
        self.row = 0
        #: Programs that wait for each other must all take the same turns of every loop.
        self.keeps_in_step = False
        #: Whether memory that is both written and read is reached through two arguments.
        self.has_aliases = False
        #: Where data that was waited for lies.
        self.inboxes: dict[DType, str] = {}

    def pick(self, choices: Sequence[T]) -> T:
        return self.random.choice(choices)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def oddity(self, probability: float) -> bool:
        return self.chance(probability / 10 if self.is_tidy else probability)

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self.numbers)}"

    def shape(self, ranks: Sequence[int] = (0, 1, 1, 1, 2, 2, 2, 2, 3)) -> Shape:
        rank = self.pick(ranks)
        if self.row and rank in (1, 2):
            return (self.pick([1, 2, 4]), self.row)[-rank:]
        if rank == 1 and self.chance(0.3):
            return (self.pick(self.long_sizes),)
        shape = [self.pick(self.sizes) for _ in range(rank)]
        while math.prod(shape) > MOST_ELEMENTS:
            shape[self.random.randrange(rank)] = self.pick([1, 2, 4, 16])
        return tuple(shape)

    def number(self, value: int) -> str:
        """As a literal or as an argument."""
        if value not in self.spellings or self.chance(0.05 if self.shares_axes else 0.7):
            self.spellings[value] = str(value) if self.chance(0.4) else self.name("n")
            if self.spellings[value].startswith("n"):
                self.program.candidates[self.spellings[value]] = value
        return self.spellings[value]

    def spelled(self, text: str, plain: str) -> str:
        """The reference has `plain` in place of `text`, which must be no part of other text."""
        self.program.plain_spellings[text] = plain
        return text

    def input(self, dtype: DType) -> str:
        name = f"in_{dtype.name}"
        misalignment = self.pick([1, 2]) if self.oddity(0.2) else 0
        buffer = Buffer(dtype, INPUT_ELEMENTS, Contents.SMALL, misalignment=misalignment)
        self.program.candidates.setdefault(name, buffer)
        return name

    def output(self, dtype: DType, size: int) -> str:
        misalignment = int(self.oddity(0.2))
        return self.argument("out", Buffer(dtype, size, Contents.ONES, True, misalignment))

    def argument(self, prefix: str, value: Buffer | View | int) -> str:
        name = self.name(prefix)
        self.program.candidates[name] = value
        return name

    def alias(self, name: str, start: int = 0) -> str:
        """Another argument, for a buffer's elements from `start` on."""
        buffer = self.program.candidates[name]
        assert isinstance(buffer, Buffer)
        self.note("overlap")
        return self.argument(f"{name}_as", View(name, start, buffer.size - start))

    def mirror(self, name: str) -> str:
        """Another argument, through which a program may read what others wrote to a buffer."""
        buffer = self.program.candidates[name]
        assert isinstance(buffer, Buffer)
        self.note("second mapping")
        return self.argument(f"{name}_as", View(name, 0, buffer.size, is_mirror=True))

    def compare(self, name: str) -> None:
        """Makes an input an output too."""
        buffer = self.program.candidates[name]
        assert isinstance(buffer, Buffer)
        self.program.candidates[name] = replace(buffer, is_output=True)

    def is_aligned(self, name: str) -> bool:
        value = self.program.candidates[name]
        if isinstance(value, View):
            return value.start % 16 == 0 and self.is_aligned(value.of)
        return isinstance(value, Buffer) and not value.misalignment

    def note(self, feature: str) -> None:
        self.program.features.add(feature)

    def plain_load(self, dtype: DType, shape: Shape) -> str:
        terms = [
            f"{along(f'tl.arange(0, {size})', axis, len(shape))} * {math.prod(shape[axis + 1 :])}"
            for axis, size in enumerate(shape)
        ]
        return f"tl.load({' + '.join([self.input(dtype), *terms])})"

    def effect(self, text: str) -> None:
        self.block.append(Statement(text))

    def helper(self, text: str, prefix: str = "i", block: list[Statement] | None = None) -> str:
        """A variable that shrinking must not alter, such as part of an address."""
        name = self.name(prefix)
        (self.block if block is None else block).append(Statement(f"{name} = {text}", name))
        return name

    def define(self, text: str, dtype: DType, shape: Shape, bound: int, *inputs: Value) -> Value:
        """A variable for later statements to use."""
        if not dtype.is_float:
            bound = dtype.exact if dtype.is_unsigned else min(bound, dtype.exact)
        assert bound <= dtype.exact, text
        value = Value(self.name("v"), dtype, shape, bound)
        simpler = [
            each.text
            for each in inputs
            if (each.dtype, each.shape) == (dtype, shape) and each.bound <= bound
        ]
        if bound >= INPUT_BOUND or dtype == BOOL:
            simpler.append(self.plain_load(dtype, shape))
        substitutes = [f"{value} = {each}" for each in simpler]
        self.block.append(Statement(f"{value} = {text}", value.text, substitutes))
        self.scope.append(value)
        return value

    def assign(self, name: str, text: str) -> None:
        self.block.append(Statement(f"{name} = {text}", name))

    @contextlib.contextmanager
    def under(self, head: str) -> Iterator[None]:
        """Writes the body of an `if` or a `for`."""
        statement = Statement(head, body=[])
        with self.nested(statement.blocks[0]):
            yield
        self.block.append(statement)

    @contextlib.contextmanager
    def nested(self, block: list[Statement]) -> Iterator[None]:
        outer_block, outer_scope = self.block, self.scope
        self.block, self.scope = block, list(outer_scope)
        self.depth += 1
        yield
        self.depth -= 1
        self.block, self.scope = outer_block, outer_scope
