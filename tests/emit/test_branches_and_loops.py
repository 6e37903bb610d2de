"""Values share registers through loops and branches, and must never overwrite one still needed.

Random nests of control flow run in the simulator, which keeps every value apart, and as PTX on a
model of the few instructions that they need.
"""

import operator
import random
import re

import numpy as np
import pytest
from thread_ir import Kernel, simulate

OUTPUTS = 12


def wrapped(number):
    return (number + 2**31) % 2**32 - 2**31


INSTRUCTIONS = {
    "mov": lambda a: a,
    "add": lambda a, b: wrapped(a + b),
    "sub": lambda a, b: wrapped(a - b),
    "mul.lo": lambda a, b: wrapped(a * b),
    "mad.wide": lambda a, b, c: a * b + c,
    "xor": operator.xor,
    "and": operator.and_,
    "min": min,
    "max": max,
    "setp.lt": operator.lt,
    "setp.gt": operator.gt,
    "setp.ne": operator.ne,
}


def run_ptx(text, thread):
    """What one thread stores, by word, when its only parameter is a null pointer."""
    lines = [line.rstrip(";") for line in text[text.index("{") :].splitlines()]
    registers = {"%tid.x": thread, "[$p0]": 0}
    stored = {}

    def value(operand):
        return registers[operand] if operand[0] in "%[" else int(operand)

    position = 0
    while (line := lines[position]) != "ret":
        position += 1
        match = re.fullmatch(r"(?:@(!?)(\S+) )?([a-z.]+?)(?:\.(?:[bsu]\d+|pred))? (\S+)", line)
        if not match:
            continue
        negated, guard, name, operands = match.groups()
        target, *sources = operands.split(",")
        if guard and bool(value(guard)) == bool(negated):
            continue
        if name == "bra":
            position = lines.index(f"{target}:")
        elif name == "st.global":
            stored[value(target.strip("[]")) // 4] = value(sources[0])
        else:
            registers[target] = INSTRUCTIONS["mov" if name == "ld.param" else name](
                *map(value, sources)
            )
    return stored


class RandomProgram:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.k = k = Kernel({"out": "ptr"})
        values = self.block([k.thread, k.const("i32", 3), k.int("mul", k.thread, 77)], 3)
        for slot, value in enumerate(self.pick(values, OUTPUTS)):
            k.store("%out", k.int("add", k.int("mul", k.thread, OUTPUTS), slot), value)

    def pick(self, values, count):
        """Mostly recent values, so that many die where another could take their register."""
        choose = self.random.choice
        return [choose(values[-5:] if self.random.random() < 0.8 else values) for _ in range(count)]

    def block(self, values, depth):
        values = list(values)
        kinds = [self.arithmetic, self.arithmetic, self.round_trip]
        if depth:
            kinds += [self.counted_loop, self.while_loop, self.branch]
        for _ in range(self.random.randint(0 if depth < 3 else 4, 5)):
            values += self.random.choice(kinds)(values, depth - 1)
        return values

    def arithmetic(self, values, _depth):
        mnemonic = self.random.choice(["add", "sub", "mul", "xor"])
        return [self.k.int(mnemonic, *self.pick(values, 2))]

    def round_trip(self, values, _depth):
        return [self.k.op("bitcast", "i32", *self.pick(values, 1))]

    def small(self, values):
        return self.k.int("and", *self.pick(values, 1), 3)

    def counted_loop(self, values, depth):
        count = self.random.randint(1, 4)
        step = self.random.choice([1, 2, -1, -2])
        bounds = [0, self.small(values)][:: 1 if step > 0 else -1]

        def body(*arguments):
            return self.pick(self.block([*values, *arguments], depth), count)

        direction = "up" if step > 0 else "down"
        return self.k.loop(*bounds, step, self.pick(values, count), body, direction)

    def while_loop(self, values, depth):
        count = self.random.randint(1, 3)

        def test(turns, *arguments):
            self.block([*values, *arguments], 0)
            return [self.k.compare("gt", turns, 0)]

        def body(turns, *arguments):
            inner = self.block([*values, *arguments], depth)
            return [self.k.int("sub", turns, 1), *self.pick(inner, count)]

        return self.k.loop_while([self.small(values), *self.pick(values, count)], test, body)[1:]

    def branch(self, values, depth):
        count = self.random.randint(0, 3)

        def side():
            return self.pick(self.block(values, depth), count)

        condition = self.k.compare("lt", self.small(values), 2)
        return self.k.branch(condition, side, side, ["i32"] * count)


@pytest.mark.parametrize("batch", range(8))
def test_ptx_computes_what_the_simulator_does(batch):
    for seed in range(50 * batch, 50 * (batch + 1)):
        k = RandomProgram(seed).k
        (expected,) = simulate(k.function(), np.zeros(32 * OUTPUTS, np.int32))
        text = k.ptx().text
        for thread in (0, 1, 6, 19):
            stored = run_ptx(text, thread)
            assert len(stored) == OUTPUTS
            assert stored == {word: expected[word] for word in stored}, f"seed {seed}"


@pytest.mark.parametrize("seed", range(6))
def test_hardware_computes_what_the_simulator_does(seed, gpu):
    function = RandomProgram(seed).k.function()
    out = np.zeros(32 * OUTPUTS, np.int32)
    assert (gpu(function, out)[0] == simulate(function, out)[0]).all()


def test_random_control_flow_assembles(assembles):
    for seed in range(3):
        assembles(RandomProgram(seed).k.ptx())


@pytest.mark.parametrize(
    ("start", "stop", "step"),
    [(2**31 - 10, 2**31 - 1, 4), (-(2**31) + 9, -(2**31), -4), (-(2**31), -(2**31) + 1, 5)],
)
def test_a_loop_ends_where_its_index_would_overflow(start, stop, step, run):
    k = Kernel({"out": "ptr"})
    direction = "up" if step > 0 else "down"
    (turns,) = k.loop(
        start, stop, step, [k.const("i32", 0)], lambda _, n: [k.int("add", n, 1)], direction
    )
    k.store("%out", 0, turns)
    expected = len(range(start, stop, step))
    assert run(k.function(), np.zeros(1, np.int32))[0][0] == expected
    assert run_ptx(k.ptx().text, 0) == {0: expected}


def test_some_lanes_exit_from_inside_a_loop(run):
    k = Kernel({"out": "ptr"})

    def body(index):
        k.branch(k.compare("eq", index, k.thread), lambda: k.do("exit"))
        k.store("%out", k.thread, index)

    k.loop(0, 20, 1, [], body)
    k.store("%out", k.thread, k.const("i32", 99))
    (out,) = run(k.function(), np.full(32, -1, np.int32))
    assert out.tolist() == [*range(-1, 19), *[99] * 12]
