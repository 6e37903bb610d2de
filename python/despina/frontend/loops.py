"""Run-time loops: what they carry, and how they end early."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from despina.frontend.flow import RETURN, Jump, Names, close_block, open_block, zero_like
from despina.frontend.trees import (
    NUMBERS,
    Mismatch,
    Unavailable,
    describe,
    number_like,
    same_constant,
    same_type,
    tensors_in,
    with_tensors,
    zip_leaves,
)
from despina.language import control
from despina.language.core import program, tensor
from despina.language.values import Origin

if TYPE_CHECKING:
    from despina.frontend.statements import FunctionWalker


def named_within(expression: ast.expr) -> dict[str, None]:
    """The names that its `:=` bind."""
    return {node.target.id: None for node in ast.walk(expression) if type(node) is ast.NamedExpr}


def _names_in_target(target: ast.expr | None) -> dict[str, None]:
    if type(target) is ast.Name:
        return {target.id: None}
    if type(target) is ast.Subscript:
        return _names_in_target(target.value)
    return {name: None for part in getattr(target, "elts", ()) for name in _names_in_target(part)}


def assigned_names(statement: ast.stmt) -> dict[str, None]:
    """The names that a statement may bind, in order. They are kept on the node."""
    known = vars(statement).get("assigned_names")
    if known is not None:
        return known
    names: dict[str, None] = {}
    for target in (*getattr(statement, "targets", ()), getattr(statement, "target", None)):
        names |= _names_in_target(target)
    for part in ast.iter_child_nodes(statement):
        names |= named_within(part) if isinstance(part, ast.expr) else {}
    for inner in (*getattr(statement, "body", ()), *getattr(statement, "orelse", ())):
        names |= assigned_names(inner)
    vars(statement)["assigned_names"] = names
    return names


def contains(statements: list[ast.stmt], kinds: tuple[type, ...]) -> bool:
    """Whether there is a statement of one of these kinds, at any depth."""
    return any(
        isinstance(statement, kinds)
        or contains(getattr(statement, "body", []) + getattr(statement, "orelse", []), kinds)
        for statement in statements
    )


class Body(NamedTuple):
    """A loop's body, built and closed."""

    region: int
    entry: Names
    """The carried variables before the loop."""
    following: list[tensor]
    """Their tensors for the next iteration."""
    stops: Any
    """False, or whether this iteration ended in `break` or `return`."""
    returned: Jump | None
    ended: Names
    """Variables that cannot be read after the loop."""


def _following_value(entry: Any, final: Any) -> Any:
    """`final` with exactly the type of `entry`."""

    def conform(before: Any, after: Any) -> Any:
        if type(before) is not tensor:
            is_origin = type(before) is Origin is type(after)
            if before is before.joined(after) if is_origin else same_constant(before, after):
                return before
            raise Mismatch
        after = number_like(after, before) if isinstance(after, NUMBERS) else after
        if type(after) is not tensor or not same_type(before, after):
            raise Mismatch
        return after

    return zip_leaves(conform, entry, final)


def _conformed(entry: Names, final: Names) -> tuple[Names, list[str]]:
    """The variables for the next iteration, and the names of those that changed type."""
    following: Names = dict.fromkeys(entry)
    misfits = []
    for name, value in entry.items():
        try:
            following[name] = _following_value(value, final[name])
        except Mismatch:
            misfits.append(name)
    return following, misfits


def _revised_entry(name: str, entry: Any, final: Any) -> Any:
    """What a variable that changes type in a loop must be at its start: a run-time scalar in place
    of a constant, or else unreadable."""

    def promote(before: Any, after: Any) -> Any:
        if type(before) is Origin is type(after):
            return before.joined(after)
        # A descriptor's padding and rounding are constant flags.
        flips = type(before) is type(after) is bool and before != after
        becomes_variable = flips or (isinstance(before, NUMBERS) and type(after) is tensor)
        return number_like(before, after) if becomes_variable else before

    if type(final) is Unavailable:
        return final
    try:
        revised = zip_leaves(promote, entry, final)
        _following_value(revised, final)
    except Mismatch:
        return Unavailable(
            f"Loop-carried variable {name} is {describe(entry)} before the loop but "
            f"{describe(final)} after its body; it must keep one dtype and shape, so start it "
            "with tl.zeros or tl.full, or convert it with .to()"
        )
    return revised


class Loop:
    """Builds one `for` or `while`. A variable is carried if the body assigns to its name."""

    def __init__(self, walker: FunctionWalker, node: ast.For | ast.While) -> None:
        self.walker = walker
        self.node = node
        self.outer = walker.flow.names

    def build_for(self, target: str, bounds: control.range) -> None:
        builder = program()
        counts_down = type(bounds.step) is not tensor and bounds.step < 0
        if same_constant(bounds.step, 0):
            raise ValueError("a loop's step cannot be zero")
        start, stop, step, first = builder.loop_bounds(bounds.start, bounds.end, bounds.step)
        previous = self.outer.get(target)
        # The index is carried too, for code that reads it after the loop.
        if type(previous) is not tensor or not same_type(previous, first):
            self.outer[target] = first
        advanced: list[tensor] = []

        def enter(counter: tensor) -> None:
            self.walker.flow.names[target] = counter.to(first.dtype)
            if contains(self.node.body, (ast.Break, ast.Return)):
                advanced[:] = [builder.binary("wrap+", counter, step)]

        def is_short_of_stop(at: tensor) -> Any:
            if type(bounds.step) is not tensor:
                return builder.compare(">" if counts_down else "<", at, stop)
            rises = builder.compare(">", step, 0) & builder.compare("<", at, stop)
            return rises | builder.compare("<", step, 0) & builder.compare(">", at, stop)

        body = self._body([start], enter)
        self.walker.move_to(self.node)
        if body.stops is False:
            stages = 0 if bounds.num_stages is None else max(bounds.num_stages, 1)
            attributes = (int(counts_down), stages, max(bounds.loop_unroll_factor or 0, 0))
            carried = (tensors_in(tuple(body.entry.values())), body.following)
            self._leave(
                body, builder.make_for((start, stop, step), attributes, body.region, *carried)
            )
        else:
            self._as_while(body, [start], advanced, is_short_of_stop)

    def build_while(self, test: ast.expr) -> None:
        def condition() -> tensor:
            value = self.walker.evaluate(test)
            self.walker.move_to(test)
            return program().as_condition(value)

        self._as_while(self._body([], lambda: None), [], [], condition)

    def _body(self, counters: list[tensor], enter: Callable[..., None]) -> Body:
        """Builds the body again for as long as it shows that a variable cannot be carried as is."""
        while True:
            body = self._try_body(counters, enter)
            if body is not None:
                return body

    def _try_body(self, counters: list[tensor], enter: Callable[..., None]) -> Body | None:
        flow = self.walker.flow
        assigned = assigned_names(self.node)
        entry = {name: self.outer[name] for name in assigned if name in self.outer}
        entry = {name: value for name, value in entry.items() if type(value) is not Unavailable}
        arguments = open_block(counters + tensors_in(tuple(entry.values())))
        inside = self._rebound(entry, arguments[len(counters) :])
        flow.names, flow.reachable, flow.jumps = self.outer | inside, True, {}
        enter(*arguments[: len(counters)])
        self.walker.loop_body(self.node)
        stops = flow.land((self.node, ast.Break))
        returned = flow.jumps.get(RETURN)
        if returned is not None:
            stops = returned.taken if stops is False else returned.taken | stops
        final = flow.names if flow.reachable else inside
        ended = {
            name: Unavailable(f"{name} is not defined after the loop that sets it; set it before")
            for name in final.keys() - self.outer.keys()
        }
        following, misfits = _conformed(entry, final)
        index_name = getattr(getattr(self.node, "target", None), "id", "")
        if index_name in misfits:
            misfits.remove(index_name)
            following[index_name] = inside[index_name]
            ended[index_name] = Unavailable(
                f"{index_name} changed type in the loop that it counted"
            )
        region = close_block()
        for name in misfits:
            self.outer[name] = _revised_entry(name, entry[name], final[name])
        if misfits:
            return None
        return Body(region, entry, tensors_in(tuple(following.values())), stops, returned, ended)

    @staticmethod
    def _rebound(entry: Names, tensors: Any) -> Names:
        return dict(zip(entry, with_tensors(tuple(entry.values()), tensors), strict=True))

    def _as_while(
        self,
        body: Body,
        counters: list[tensor],
        advanced: list[tensor],
        test: Callable[..., tensor],
    ) -> None:
        """Carries the counter, the variables, then what a jump out of the loop leaves."""
        builder, flow = program(), self.walker.flow
        self.walker.move_to(self.node)
        variables = tensors_in(tuple(body.entry.values()))
        jumped = [] if body.stops is False else [builder.to_tensor(body.stops)]
        if body.returned is not None:
            jumped += [
                builder.to_tensor(body.returned.taken),
                *tensors_in(body.returned.names[RETURN]),
            ]
        initial = counters + variables + [zero_like(value) for value in jumped]
        first_extra = len(counters) + len(variables)

        arguments = open_block(initial)
        flow.names = self.outer | self._rebound(body.entry, arguments[len(counters) :])
        flow.reachable, flow.jumps = True, {}

        def evaluate() -> Any:
            return test(*arguments[: len(counters)])

        if jumped:
            goes_on = self.walker.choose(arguments[first_extra], lambda: False, evaluate)
        else:
            goes_on = evaluate()
        following = advanced + body.following + jumped
        results = builder.make_while(close_block(), goes_on, body.region, initial, following)
        self._leave(body, results[len(counters) :])
        if body.returned is not None:
            taken, *parts = results[first_extra + 1 :]
            value = with_tensors(body.returned.names[RETURN], parts)
            flow.jumps = {RETURN: Jump(taken, {RETURN: value})}

    def _leave(self, body: Body, results: Any) -> None:
        flow = self.walker.flow
        flow.names = self.outer | self._rebound(body.entry, results) | body.ended
        flow.reachable, flow.jumps = True, {}
