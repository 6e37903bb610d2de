"""The walk over the statements of one function, which is inlined where it is called."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from despina.frontend.expressions import ExpressionWalker, unsupported, visitors_of
from despina.frontend.flow import RETURN, Names
from despina.frontend.loops import Loop, contains, named_within
from despina.frontend.source import FunctionSource
from despina.frontend.trees import Unavailable, at_run_time, describe
from despina.language import control
from despina.language.core import tensor
from despina.language.values import as_constant, constexpr, type_of

if TYPE_CHECKING:
    from despina.frontend.translation import Translation

_HINTS = (control.multiple_of, control.max_contiguous, control.max_constancy)

_ADVICE: dict[type, str] = {
    ast.FunctionDef: "move the nested function outside, with @triton.jit",
    ast.Raise: "use tl.static_assert or tl.device_assert",
    ast.Import: "import at the top of the file",
    ast.ImportFrom: "import at the top of the file",
}


def _names_hint(node: ast.expr) -> bool:
    name = getattr(node, "attr", None) or getattr(node, "id", None)
    return any(name == hint.__name__ for hint in _HINTS)


def _tested_within(loop: ast.While) -> ast.While:
    """The same loop with its test in the body, which alone may assign."""
    leaves = ast.If(loop.test, [], [ast.copy_location(ast.Break(), loop)])
    body = [ast.copy_location(leaves, loop), *loop.body]
    return ast.copy_location(ast.While(ast.copy_location(ast.Constant(True), loop), body, []), loop)


def _can_both_be_returned(a: Any, b: Any) -> bool:
    """Constants that differ become run-time scalars, which must then have one type."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        is_alike = len(a) == len(b) and getattr(a, "_fields", None) == getattr(b, "_fields", None)
        return is_alike and all(map(_can_both_be_returned, a, b))
    return bool(type_of(at_run_time(a)) == type_of(at_run_time(b)))


class FunctionWalker(ExpressionWalker):
    """Each `_Kind` method executes one kind of node."""

    def __init__(self, translation: Translation, source: FunctionSource, names: Names) -> None:
        super().__init__(translation, source, names)
        self._is_kernel = not translation.walkers
        self._loops: list[ast.stmt] = []
        self._returned: list[Any] = []
        self._declarations: dict[str, ast.stmt] = {}

    def run(self) -> Any:
        """Walks the body and gives what it returns."""
        self.move_to(self.source.definition)
        self.block(self.source.definition.body)
        returned = self.flow.jumps.get(RETURN)
        return None if returned is None else returned.names[RETURN]

    def block(self, statements: list[ast.stmt]) -> None:
        flow = self.flow
        remaining = statements[::-1]

        def until_jump() -> None:
            while remaining and flow.reachable and not flow.jumps:
                self._execute(remaining.pop())

        while remaining and flow.reachable:
            flow.unless_jumped(until_jump)

    def loop_body(self, loop: ast.For | ast.While) -> None:
        self._loops.append(loop)
        self.block(loop.body)
        self._loops.pop()
        self.move_to(loop)
        self.flow.land((loop, ast.Continue))

    def _execute(self, node: ast.stmt) -> None:
        self.node = node
        self.translation.count_statement()
        visit = _VISITORS.get(type(node))
        if visit is None:
            advice = _ADVICE.get(type(node), "do that in the host code")
            raise unsupported(
                f"a kernel cannot contain a {type(node).__name__} statement; {advice}"
            )
        visit(self, node)

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Expr(self, node: ast.Expr) -> None:
        call = node.value
        if type(call) is not ast.Call:
            self.evaluate(call)
            return
        function = self.evaluate(call.func)
        advice = getattr(function, "_must_use_result", False)
        if advice:
            self.node = call
            complaint = f"The result of {ast.unparse(call.func)} is not being used."
            raise unsupported(complaint if advice is True else f"{complaint} {advice}")
        result = self.call(call, function)
        # Hints hold for their variable even if the result is dropped.
        subject: ast.expr = call
        while isinstance(subject, ast.Call) and subject.args and _names_hint(subject.func):
            subject = subject.args[0]
        if type(subject) is ast.Name and any(function is hint for hint in _HINTS):
            self.assign(subject, result)

    def _Assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        if type(value) is not tensor:
            self.move_to(node)
        for target in node.targets:
            self.bind(target, value)

    def _AugAssign(self, node: ast.AugAssign) -> None:
        def changed(read: Callable[[], Any]) -> Any:
            return at_run_time(self.apply(node, node.op, read(), self.evaluate(node.value)))

        if type(node.target) is ast.Subscript:
            self.change_part(node.target, changed)
        else:
            self.assign(node.target, changed(lambda: self.evaluate(node.target)))

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        annotation = self.evaluate(node.annotation)
        is_constant = annotation is constexpr or "constexpr" in str(annotation)
        name = getattr(node.target, "id", "")
        if node.value is None:
            if is_constant:
                self.awaited_constants.add(name)
            return
        value = self.evaluate(node.value)
        self.move_to(node)
        if not is_constant:
            return self.bind(node.target, value)
        defined = type(self.flow.names.get(name, Unavailable(""))) is not Unavailable
        if defined and self._declarations.get(name) is not node:
            raise ValueError(
                f"{name} is already defined, and a constexpr cannot be reassigned; pick a new name"
            )
        self._declarations[name] = node
        self.assign(node.target, as_constant(value))

    def _Assert(self, node: ast.Assert) -> None:
        holds = self.evaluate(node.test)
        if self.translation.debug and (type(holds) is tensor or not holds):
            message = self.evaluate(node.msg) if node.msg else ast.unparse(node.test)
            self.move_to(node)
            control.device_assert(holds if type(holds) is tensor else False, message)

    def _If(self, node: ast.If) -> None:
        condition = self.evaluate(node.test)
        if type(condition) is not tensor:
            self.block(node.body if condition else node.orelse)
            return

        def side(statements: list[ast.stmt]) -> None:
            self.block(statements)
            self.move_to(node)

        self.move_to(node.test)
        condition = self.program.as_condition(condition)
        self.flow.branch(condition, lambda: side(node.body), lambda: side(node.orelse))

    def _With(self, node: ast.With) -> None:
        scopes = [self.evaluate(item.context_expr) for item in node.items]
        self.move_to(node)
        is_named = any(item.optional_vars for item in node.items)
        if is_named or not all(isinstance(scope, control.Scope) for scope in scopes):
            raise unsupported(
                "a kernel cannot contain a With statement, but for Gluon's warp_pipeline_stage"
            )
        for scope in scopes:
            scope.open()
        self.block(node.body)
        self.move_to(node)
        for scope in reversed(scopes) if self.flow.reachable else ():
            scope.close()

    def _For(self, node: ast.For) -> None:
        self._refuse_else(node)
        sequence = self.evaluate(node.iter)
        self.move_to(node.iter)
        if type(sequence) is control.range and type(node.target) is ast.Name:
            Loop(self, node).build_for(node.target.id, sequence)
        else:
            self._unroll(node, sequence)

    def _unroll(self, node: ast.For, sequence: Any) -> None:
        def iteration(item: Any) -> None:
            self.assign(node.target, item)
            self.loop_body(node)

        with self.translation.unrolling(sequence) as items:
            if not contains(node.body, (ast.Break, ast.Continue, ast.Return)):
                self.translation.require_room_for(len(items) * len(node.body))
            for item in items:
                if not self.flow.reachable:
                    break
                self.flow.unless_jumped(functools.partial(iteration, item))
        self.flow.land((node, ast.Break))

    def _While(self, node: ast.While) -> None:
        self._refuse_else(node)
        self.move_to(node)
        if named_within(node.test):
            node = _tested_within(node)
        Loop(self, node).build_while(node.test)

    def _refuse_else(self, node: ast.For | ast.While) -> None:
        if node.orelse:
            raise unsupported("a loop in a kernel cannot have an `else`; set a flag instead")

    def _Break(self, node: ast.Break | ast.Continue) -> None:
        self.flow.jump((self._loops[-1], type(node)), self.flow.names)

    _Continue = _Break

    def _Return(self, node: ast.Return) -> None:
        value = None if node.value is None else self.evaluate(node.value)
        self.move_to(node)
        if self._is_kernel:
            if self.translation.block_depth:
                self.program.exit()
            self.flow.reachable = False
            return
        if self._returned and not _can_both_be_returned(self._returned[-1], value):
            raise TypeError(
                f"Return type mismatch: this is {describe(value)}, but an earlier `return` "
                f"gives {describe(self._returned[-1])}"
            )
        self._returned.append(value)
        self.flow.jump(RETURN, {RETURN: value})


_VISITORS = visitors_of(FunctionWalker)
