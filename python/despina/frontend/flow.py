"""Variables and jumps in structured control flow.

The IR has no jumps. A `break`, `continue` or `return` under a run-time condition instead leaves a
pending `Jump`: a flag that says whether it was taken, and the variables as they were. What follows
runs only if no flag is set, and where the jump lands its variables are chosen by the flag.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from despina.frontend import limits
from despina.frontend.trees import (
    NUMBERS,
    Mismatch,
    Unavailable,
    describe,
    map_tensors,
    number_like,
    same_constant,
    same_type,
    zip_leaves,
)
from despina.language.core import program, tensor, translation
from despina.language.values import Origin

Names = dict[str, Any]

RETURN = "return"
"""The label of a return, and the one name among its variables."""


class Jump(NamedTuple):
    taken: Any
    """True, or a run-time flag."""
    names: Names


Jumps = dict[object, Jump]


class Arm(NamedTuple):
    """One side of a branch, as it ended."""

    region: int
    names: Names | None
    jumps: Jumps

    @property
    def exits(self) -> bool:
        return self.names is None and not self.jumps

    @property
    def last_names(self) -> Names:
        return self.names or next((jump.names for jump in self.jumps.values()), {})


def open_block(like: Any) -> tuple[tensor, ...]:
    """Opens the region of a branch or loop."""
    compiling = translation()
    compiling.block_depth += 1
    if compiling.block_depth > limits.BLOCK_DEPTH:
        raise ValueError(f"branches and loops nest at most {limits.BLOCK_DEPTH} deep")
    return compiling.program.open_region(like)


def close_block() -> int:
    compiling = translation()
    compiling.block_depth -= 1
    return compiling.program.close_region()


def zero_like(value: tensor) -> tensor:
    return program().full(value.shape, 0, value.dtype)


class Merge:
    """Finds what the two arms of a branch must yield. Results have no handles until `finish`."""

    def __init__(
        self, condition: tensor, arms: tuple[Arm, Arm], before: Names, first_inner_handle: int
    ) -> None:
        self.condition = condition
        self.arms = arms
        self.before = before
        self.first_inner_handle = first_inner_handle
        self.results: dict[tuple[int, int, int], tensor] = {}
        self.yields: tuple[list[tensor], list[tensor]] = ([], [])

    def finish(self) -> None:
        first, second = self.arms
        made = program().make_if(
            self.condition, first.region, self.yields[0], second.region, self.yields[1]
        )
        for result, value in zip(self.results.values(), made, strict=True):
            result.handle = value.handle

    def leaves(self, a: Any, b: Any) -> Any:
        if type(a) is not tensor or type(b) is not tensor:
            if type(a) is Origin is type(b):
                return a.joined(b)
            if same_constant(a, b):
                return a
            a = number_like(a, b) if isinstance(a, NUMBERS) else a
            b = number_like(b, a) if isinstance(b, NUMBERS) else b
        if type(a) is not tensor or type(b) is not tensor or not same_type(a, b):
            raise Mismatch
        if a.handle == b.handle:
            return a
        key = (a.handle, b.handle, a.code)
        if key not in self.results:
            self.results[key] = tensor(-1, a.code)
            self.yields[0].append(a)
            self.yields[1].append(b)
        return self.results[key]

    def variable(self, name: str, a: Any, b: Any) -> Any:
        if a is b or type(a) is Unavailable:
            return a
        if type(b) is Unavailable:
            return b
        if name not in self.before and isinstance(a, NUMBERS) and name != RETURN:
            return Unavailable(
                f"the constexpr {name} ended with the run-time `if` that declared it"
            )
        try:
            return zip_leaves(self.leaves, a, b)
        except Mismatch:
            return Unavailable(
                f"Mismatched type for {name}: one side of a run-time `if` leaves it as "
                f"{describe(a)} and the other as {describe(b)}; give both one dtype and shape"
            )

    def names(self, a: Names | None, b: Names | None) -> Names | None:
        """None is a side on which the variables will not be read."""
        if a is None or b is None:
            return self._one_sided(a, 0) if b is None else self._one_sided(b, 1)
        merged = {name: self.variable(name, a[name], b[name]) for name in a if name in b}
        for name in a.keys() ^ b.keys():
            merged[name] = Unavailable(
                f"{name} is not defined on both sides of a run-time `if`; set it before the `if`"
            )
        return merged

    def _one_sided(self, names: Names | None, side: int) -> Names | None:
        """The other side may yield anything. Where it can, it yields its own value of the variable:
        then a jump and the path that it rejoins share results, and the analyses lose nothing."""
        if names is None:
            return None

        def pair(value: tensor, other: tensor) -> tensor:
            return self.leaves(other, value) if side else self.leaves(value, other)

        def alone(value: tensor) -> tensor:
            return (
                value if value.handle < self.first_inner_handle else pair(value, zero_like(value))
            )

        def export(value: Any, other: Any) -> Any:
            if type(value) is tensor is type(other) and same_type(value, other):
                return pair(value, other)
            return map_tensors(alone, value)

        others = self.arms[1 - side].last_names
        return {name: zip_leaves(export, value, others.get(name)) for name, value in names.items()}

    def jumps(self) -> Jumps:
        merged = {}
        for label in self.arms[0].jumps | self.arms[1].jumps:
            (first_taken, first), (second_taken, second) = (
                arm.jumps.get(label, (False, None)) for arm in self.arms
            )
            only_first = first_taken is True and second_taken is False
            taken = self.condition if only_first else self.leaves(first_taken, second_taken)
            merged[label] = Jump(taken, self.names(first, second) or {})
        return merged


class Flow:
    """What holds at the present point of one function."""

    def __init__(self, names: Names) -> None:
        self.names: Names = names
        self.reachable = True
        self.jumps: Jumps = {}

    def jump(self, label: object, names: Names) -> None:
        self.jumps = {label: Jump(True, names)}
        self.reachable = False

    def branch(
        self, condition: tensor, if_true: Callable[[], None], if_false: Callable[[], None]
    ) -> None:
        """Both sides start from the present variables, with no jump pending."""
        builder = program()
        before = self.names
        first_inner_handle = builder.value_count()
        first, second = self._arm(before, if_true), self._arm(before, if_false)
        if first.exits != second.exits:
            # The side that goes on needs no region, so nothing has to be yielded.
            live = second if first.exits else first
            builder.open_region(())
            empty = builder.close_region()
            regions = (first.region, empty) if first.exits else (empty, second.region)
            builder.make_if(condition, regions[0], (), regions[1], ())
            builder.inline_region(live.region)
            names, self.jumps = live.names, live.jumps
        else:
            merge = Merge(condition, (first, second), before, first_inner_handle)
            names, self.jumps = merge.names(first.names, second.names), merge.jumps()
            merge.finish()
        self.names, self.reachable = names or {}, names is not None

    def _arm(self, names: Names, action: Callable[[], None]) -> Arm:
        self.names, self.reachable, self.jumps = dict(names), True, {}
        open_block(())
        action()
        return Arm(close_block(), self.names if self.reachable else None, self.jumps)

    def unless_jumped(self, action: Callable[[], None]) -> None:
        pending = self.jumps
        if not pending:
            return action()

        def skip() -> None:
            self.reachable, self.jumps = False, pending

        first, *others = (jump.taken for jump in pending.values())
        for flag in others:
            first = first | flag
        return self.branch(first, skip, action)

    def land(self, label: object) -> Any:
        """Joins the paths that jumped to `label` to the present one. Returns whether they did."""
        if label not in self.jumps:
            return False
        others = dict(self.jumps)
        jump = others.pop(label)

        def resume() -> None:
            self.names, self.reachable = jump.names, True

        if self.reachable:
            self.branch(jump.taken, resume, lambda: None)
        else:
            resume()
        self.jumps = others
        return jump.taken
