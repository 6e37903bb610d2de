"""Makes a failing kernel as short as it can be while it still fails."""

import dataclasses
from collections.abc import Callable, Iterator

from fuzz.program import Program, Statement, walk, words


def without_unused(statements: list[Statement]) -> list[Statement]:
    """Drops the assignments that no effect depends on, and blocks that are then empty."""
    everything = list(walk(statements))
    needed = {name for each in everything if not each.defines for name in words(each.text)}
    for _ in everything:
        before = len(needed)
        needed.update(*(words(each.text) for each in everything if each.defines in needed))
        if len(needed) == before:
            break

    def kept(block: list[Statement]) -> list[Statement]:
        survivors = [each for each in block if not each.defines or each.defines in needed]
        rebuilt = [with_blocks(each, kept) for each in survivors]
        return [each for each in rebuilt if each.body is None or any(each.blocks)]

    return kept(statements)


def with_blocks(
    statement: Statement, change: Callable[[list[Statement]], list[Statement]]
) -> Statement:
    return dataclasses.replace(
        statement,
        body=None if statement.body is None else change(statement.body),
        otherwise=None if statement.otherwise is None else change(statement.otherwise),
    )


def replacements(statement: Statement, is_first_definition: bool) -> Iterator[list[Statement]]:
    if not is_first_definition:
        yield []
    if statement.text.startswith("if "):
        yield from statement.blocks
    elif statement.text.startswith("for ") and statement.body is not None:
        index = words(statement.text)[1]
        first = 3 if "range(3," in statement.text else 0
        yield [Statement(f"{index} = {first}", index), *statement.body]
    for position, text in enumerate(statement.substitutes):
        yield [Statement(text, statement.defines, statement.substitutes[position + 1 :])]


def replaced(block: list[Statement], old: Statement, new: list[Statement]) -> list[Statement]:
    result = []
    for each in block:
        result += (
            new if each is old else [with_blocks(each, lambda inner: replaced(inner, old, new))]
        )
    return result


def candidates(program: Program, position: int) -> Iterator[Program]:
    """The kernels in which the statement at `position` is simpler."""
    everything = list(walk(program.statements))
    statement = everything[position]
    defined_before = any(each.defines == statement.defines for each in everything[:position])
    for new in replacements(statement, bool(statement.defines) and not defined_before):
        statements = without_unused(replaced(program.statements, statement, new))
        yield dataclasses.replace(program, statements=statements)


def shrink(program: Program, still_fails: Callable[[Program], bool]) -> Program:
    """Works from the last statement to the first, until a whole pass gains nothing."""
    single = dataclasses.replace(program, grid=(1, 1))
    program = single if still_fails(single) else program
    while True:
        before = program.source
        position = len(list(walk(program.statements)))
        while position > 0:
            position -= 1
            program = next(filter(still_fails, candidates(program, position)), program)
            position = min(position, len(list(walk(program.statements))))
        if program.source == before:
            return program
