"""The walk over expressions. Constants are bare Python values, and Python evaluates them."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterable
from enum import Enum
from inspect import getattr_static
from types import MethodType, ModuleType
from typing import TYPE_CHECKING, Any, cast

from despina import language
from despina.errors import UnsupportedLanguageConstruct
from despina.frontend.flow import Flow, Names
from despina.frontend.loops import named_within
from despina.frontend.namespace import read_global
from despina.frontend.source import FunctionSource
from despina.frontend.trees import NUMBERS, Unavailable, at_run_time, describe, tensors_in
from despina.language import control, elementwise, indexing, values
from despina.language.core import tensor
from despina.language.values import Composite, plain, type_of

if TYPE_CHECKING:
    from despina.frontend.translation import Translation

# node: (symbol, the name of its function in `operator`)
_ARITHMETIC = {
    ast.Add: ("+", "__add__"),
    ast.Sub: ("-", "__sub__"),
    ast.Mult: ("*", "__mul__"),
    ast.Div: ("/", "__truediv__"),
    ast.FloorDiv: ("//", "__floordiv__"),
    ast.Mod: ("%", "__mod__"),
    ast.LShift: ("<<", "__lshift__"),
    ast.RShift: (">>", "__rshift__"),
    ast.BitAnd: ("&", "__and__"),
    ast.BitOr: ("|", "__or__"),
    ast.BitXor: ("^", "__xor__"),
    ast.Pow: ("**", "__pow__"),
    ast.MatMult: ("@", "__matmul__"),
}
_BITWISE = (ast.BitAnd, ast.BitOr, ast.BitXor)
_NOT_FOR_TENSORS = {
    "**": "multiply, or use libdevice.pow or tl.exp2",
    "@": "use tl.dot",
}
_COMPARISONS = {
    ast.Lt: ("<", "__lt__"),
    ast.LtE: ("<=", "__le__"),
    ast.Gt: (">", "__gt__"),
    ast.GtE: (">=", "__ge__"),
    ast.Eq: ("==", "__eq__"),
    ast.NotEq: ("!=", "__ne__"),
}
_MIRRORED = {"__lt__": "__gt__", "__gt__": "__lt__", "__le__": "__ge__", "__ge__": "__le__"}
_UNARY: dict[type, tuple[str, Callable[[Any], Any]]] = {
    ast.USub: ("-", operator.neg),
    ast.UAdd: ("+", operator.pos),
    ast.Invert: ("~", operator.invert),
    ast.Not: ("not", operator.not_),
}
_CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}

_UNCHANGEABLE = (
    "values in a kernel cannot be changed in place, but for the elements of a tile that a variable "
    "holds; build a new one, or write to memory with tl.store"
)
_CHOSEN = "the conditional expression"


def unsupported(message: str) -> UnsupportedLanguageConstruct:
    return UnsupportedLanguageConstruct(error_message=message)


class ExpressionWalker:
    """Each `_Kind` method evaluates one kind of node."""

    def __init__(self, translation: Translation, source: FunctionSource, names: Names) -> None:
        self.translation = translation
        self.program = translation.program
        self.source = source
        self.flow = Flow(names)
        self.node: Any = source.definition
        """The node at fault if anything raises."""
        self._lines_above = source.def_file_line_number - 1
        self._indentation = len(source.indentation)
        self._globals: Names = {}
        self.awaited_constants: set[str] = set()
        """Names that were annotated as constexpr with no value."""

    def move_to(self, node: Any) -> None:
        self.node = node
        self.program.move_to(node.lineno + self._lines_above, node.col_offset + self._indentation)

    def evaluate(self, node: Any) -> Any:
        visit = _VISITORS.get(type(node))
        if visit is None:
            self.node = node
            raise unsupported(f"a kernel cannot contain a {type(node).__name__} expression")
        return visit(self, node)

    def assign(self, target: Any, value: Any) -> None:
        if type(target) is ast.Name:
            self.flow.names[target.id] = value
            return
        if type(target) is ast.Subscript:
            self.change_part(target, lambda read: value)
            return
        self.node = target
        if type(target) not in (ast.Tuple, ast.List):
            raise unsupported(_UNCHANGEABLE)
        if any(type(part) is ast.Starred for part in target.elts):
            raise unsupported("starred assignment targets are not supported; slice the tuple")
        if not isinstance(value, tuple):
            raise ValueError(f"cannot unpack {describe(value)} into {len(target.elts)} names")
        if len(value) < len(target.elts):
            counts = f"expected {len(target.elts)}, got {len(value)}"
            raise ValueError(f"not enough values to unpack ({counts})")
        for part, item in zip(target.elts, value, strict=False):
            self.assign(part, item)

    def change_part(self, target: ast.expr, change: Callable[[Callable[[], Any]], Any]) -> None:
        """Gives the variable in `x[i][j]` a changed copy. `change` is given a way to read the part,
        and returns its new value."""
        if type(target) is not ast.Subscript:
            self.node = target
            if type(target) is not ast.Name or target.id not in self.flow.names:
                raise unsupported(_UNCHANGEABLE)
            self.assign(target, change(lambda: self.evaluate(target)))
            return

        def change_owner(read_owner: Callable[[], Any]) -> tensor:
            owner, index = read_owner(), self.evaluate(target.slice)
            self.move_to(target)
            if type(owner) is not tensor:
                raise unsupported(_UNCHANGEABLE)
            value = change(lambda: owner[index])
            self.move_to(target)
            return indexing.updated(owner, index, value)

        self.change_part(target.value, change_owner)

    def bind(self, target: Any, value: Any) -> None:
        """As `=` does: numbers become run-time scalars, unless the name awaits a constant."""
        if type(target) is ast.Name and target.id in self.awaited_constants:
            self.awaited_constants.remove(target.id)
            self.assign(target, values.as_constant(value))
        elif type(target) is ast.Subscript:
            self.assign(target, value)
        elif self.awaited_constants and isinstance(value, tuple) and type(target) is ast.Tuple:
            self.assign(target, value)
            for part, item in zip(target.elts, value, strict=False):
                self.bind(part, item)
        else:
            self.assign(target, value if type(value) is tensor else at_run_time(value))

    def _NamedExpr(self, node: ast.NamedExpr) -> Any:
        self.bind(node.target, self.evaluate(node.value))
        return self.flow.names[node.target.id]

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        name = node.id
        if name in self.flow.names:
            value = self.flow.names[name]
            if type(value) is Unavailable:
                self.node = node
                raise NameError(value.reason)
            return value
        if name not in self._globals:
            self.node = node
            self._globals[name] = self.read_global(name)
            self.translation.bindings.note_contents(self.source.namespace_of(name).get(name))
        return self._globals[name]

    def read_global(self, name: str) -> Any:
        return read_global(
            self.source, name, self.translation.globals_read, self.translation.bindings
        )

    def _items(self, nodes: Iterable[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if type(node) is ast.Starred:
                items.extend(self.evaluate(node.value))
            else:
                items.append(self.evaluate(node))
        return items

    def _Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self._items(node.elts))

    _List = _Tuple

    def _ListComp(self, node: ast.ListComp) -> tuple[Any, ...]:
        outer = self.flow.names
        self.flow.names = dict(outer)
        items = self._comprehend(node.elt, node.generators)
        # Only the loop's own variables end with it.
        for name in named_within(node).keys() & self.flow.names.keys():
            outer[name] = self.flow.names[name]
        self.flow.names = outer
        return tuple(items)

    _GeneratorExp = _ListComp

    def _comprehend(self, element: ast.expr, clauses: list[ast.comprehension]) -> list[Any]:
        if not clauses:
            return [self.evaluate(element)]
        clause, *inner = clauses
        sequence = self.evaluate(clause.iter)
        self.node = clause.iter
        items = []
        with self.translation.unrolling(sequence) as unrolled:
            for item in unrolled:
                self.translation.count_statement()
                self.assign(clause.target, item)
                if all(map(self.evaluate, clause.ifs)):
                    items += self._comprehend(element, inner)
        return items

    def _Slice(self, node: ast.Slice) -> slice:
        bounds = (node.lower, node.upper, node.step)
        return slice(*(None if bound is None else self.evaluate(bound) for bound in bounds))

    def _Subscript(self, node: ast.Subscript) -> Any:
        owner, index = self.evaluate(node.value), self.evaluate(node.slice)
        self.move_to(node)
        if isinstance(owner, Composite):
            return self.translation.call(self._member(owner, "__getitem__"), (index,), {})
        if isinstance(owner, NUMBERS):
            owner = self.program.to_tensor(owner)
        return plain(owner[index])

    def _Attribute(self, node: ast.Attribute) -> Any:
        owner = self.evaluate(node.value)
        self.node = node
        if type(owner) is ModuleType:
            if owner is not language:
                self.translation.bindings.note_attribute(owner, node.attr)
            return plain(getattr(owner, node.attr))
        self.move_to(node)
        if node.attr == "value" and isinstance(owner, Enum) and type(node.value) is ast.Name:
            return owner  # This unwraps the constexpr that the name stands for.
        return self._member(owner, node.attr)

    def _member(self, owner: Any, name: str) -> Any:
        """Constants also have the members of `constexpr`, and numbers those of tensors."""
        if type(owner) is not tensor and not hasattr(owner, name):
            if name == "value":
                return owner
            if name == "type":
                return type_of(owner)
            if name == "values" and isinstance(owner, tuple):
                return owner
            if isinstance(owner, NUMBERS):
                owner = self.program.to_tensor(owner)
        if type(owner) is not tensor:
            self.translation.bindings.note_attribute(owner, name)
        member = getattr(owner, name)
        is_method = (
            isinstance(owner, Composite) and getattr_static(type(owner), name, None) is member
        )
        return MethodType(member, owner) if is_method and callable(member) else plain(member)

    def apply(self, node: Any, op: ast.operator, left: Any, right: Any) -> Any:
        symbol, name = _ARITHMETIC[type(op)]
        self.move_to(node)
        if isinstance(left, Composite) or isinstance(right, Composite):
            return self._overloaded(symbol, (left, name), (right, f"__r{name[2:]}"))
        if type(left) is not tensor and type(right) is not tensor:
            return getattr(operator, name)(left, right)
        if symbol in _NOT_FOR_TENSORS:
            raise unsupported(f"{symbol} does not apply to tensors; {_NOT_FOR_TENSORS[symbol]}")
        return self.program.binary(symbol, left, right)

    def _overloaded(self, symbol: str, left: tuple[Any, str], right: tuple[Any, str]) -> Any:
        """Each side is an operand and its method. Aggregates take turns, a subclass first."""
        turns = [(*left, right[0]), (*right, left[0])]
        if type(left[0]) is not type(right[0]) and isinstance(right[0], type(left[0])):
            turns.reverse()
        for owner, name, other in turns:
            if isinstance(owner, Composite) and getattr(type(owner), name, None) is not getattr(
                object, name, None
            ):
                result = self.translation.call(self._member(owner, name), (other,), {})
                if result is not NotImplemented:
                    return result
        kinds = " and ".join(repr(type(operand).__name__) for operand, _ in (left, right))
        raise unsupported(f"unsupported operand type(s) for {symbol}: {kinds}")

    def _BinOp(self, node: ast.BinOp) -> Any:
        return self.apply(node, node.op, self.evaluate(node.left), self.evaluate(node.right))

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        operand = self.evaluate(node.operand)
        symbol, function = _UNARY[type(node.op)]
        self.move_to(node)
        if isinstance(operand, tuple):
            raise unsupported(f"`{symbol}` does not apply to a tuple; test its len()")
        if isinstance(operand, Composite):
            return self._overloaded_unary(symbol, operand)
        if type(operand) is tensor and symbol != "+":
            return self.program.unary(symbol, operand)
        return function(operand)

    def _overloaded_unary(self, symbol: str, operand: Composite) -> Any:
        name = {"-": "__neg__", "+": "__pos__", "~": "__invert__", "not": "__not__"}[symbol]
        result = NotImplemented
        if hasattr(operand, name):
            result = self.translation.call(self._member(operand, name), (), {})
        if result is NotImplemented:
            raise unsupported(
                f"`{symbol}` does not apply to {type(operand).__name__}; define {name}"
            )
        return result

    def _compare(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        if type(op) in (ast.Is, ast.IsNot):
            return (left is right) == (type(op) is ast.Is)
        if type(op) in (ast.In, ast.NotIn):
            if tensors_in((left, right)):
                raise unsupported("`in` takes constants only; combine comparisons with |")
            return (left in right) == (type(op) is ast.In)
        symbol, name = _COMPARISONS[type(op)]
        if left is None or right is None:
            left, right = (None if side is None else object() for side in (left, right))
        if isinstance(left, Composite) or isinstance(right, Composite):
            return self._overloaded(symbol, (left, name), (right, _MIRRORED.get(name, name)))
        if type(left) is tensor or type(right) is tensor:
            return self.program.compare(symbol, left, right)
        return getattr(operator, name)(left, right)

    def _Compare(self, node: ast.Compare) -> Any:
        def links() -> Iterable[Any]:
            left = self.evaluate(node.left)
            for op, comparator in zip(node.ops, node.comparators, strict=True):
                right = self.evaluate(comparator)
                self.move_to(node)
                yield self._compare(op, left, right)
                left = right

        self._require_parentheses(node)
        return self._connect(node, links(), is_and=True)

    def _require_parentheses(self, chain: ast.Compare) -> None:
        """Python reads `a < b & c < d` as `a < (b & c) < d`, which is never what was meant."""
        before = chain.left
        for middle in chain.comparators[:-1]:
            is_bitwise = type(middle) is ast.BinOp and type(middle.op) in _BITWISE
            if is_bitwise and b"(" not in self.source.code_between(before, middle):
                self.node = middle
                symbol = _ARITHMETIC[type(cast(ast.BinOp, middle).op)][0]
                raise ValueError(
                    f"parentheses are missing: `{symbol}` binds more tightly than a comparison, "
                    f"so this compares with `{ast.unparse(middle)}`; write (a < b) {symbol} (c < d)"
                )
            before = middle

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        return self._connect(node, map(self.evaluate, node.values), type(node.op) is ast.And)

    def _connect(self, node: ast.expr, operands: Iterable[Any], is_and: bool) -> Any:
        """Constants cut `and` and `or` short; run-time operands are all evaluated."""
        name = "logical_and" if is_and else "logical_or"

        def combine(left: Any, right: Any) -> Any:
            if type(left) is tensor is type(right):
                return getattr(elementwise, name)(left, right)
            return self._overloaded(name.removeprefix("logical_"), (left, name), (right, name))

        result = value = None
        for value in operands:
            if type(value) is tensor or (isinstance(value, Composite) and hasattr(value, name)):
                self.move_to(node)
                result = value if result is None else combine(result, value)
            elif bool(value) != is_and:
                return value
        return value if result is None else result

    def _IfExp(self, node: ast.IfExp) -> Any:
        condition = self.evaluate(node.test)
        if type(condition) is not tensor:
            return self.evaluate(node.body if condition else node.orelse)
        self.move_to(node)
        return self.choose(
            self.program.as_condition(condition),
            lambda: self.evaluate(node.body),
            lambda: self.evaluate(node.orelse),
        )

    def choose(
        self, condition: tensor, if_true: Callable[[], Any], if_false: Callable[[], Any]
    ) -> Any:
        """Evaluates only the side that the condition picks at run time."""
        node = self.node
        sides: list[Any] = []

        def side(evaluate: Callable[[], Any]) -> None:
            sides.append(at_run_time(evaluate()))
            self.flow.names[_CHOSEN] = sides[-1]
            self.move_to(node)

        self.flow.branch(condition, lambda: side(if_true), lambda: side(if_false))
        chosen = self.flow.names.pop(_CHOSEN)
        if type(chosen) is Unavailable:
            raise TypeError(
                "Ternary expression with dynamic condition has inconsistent types, "
                f"{describe(sides[0])} and {describe(sides[1])}; convert one with .to()"
            )
        return chosen

    def _JoinedStr(self, node: ast.JoinedStr) -> str:
        return "".join(map(self.evaluate, node.values))

    def _FormattedValue(self, node: ast.FormattedValue) -> str:
        value = self.evaluate(node.value)
        if type(value) is tensor and not value.is_known:
            raise unsupported('an f-string takes constants only; write print("text", value)')
        value = _CONVERSIONS[node.conversion](value) if node.conversion >= 0 else value
        return format(value, self.evaluate(node.format_spec) if node.format_spec else "")

    def _Call(self, node: ast.Call) -> Any:
        return self.call(node, self.evaluate(node.func))

    def call(self, node: ast.Call, function: Any) -> Any:
        if function is control.static_assert and node.args:
            # The message is evaluated only for a failure.
            holds = self.evaluate(node.args[0])
            if type(holds) is not tensor and holds:
                return None
        args = self._items(node.args)
        kwargs: Names = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            kwargs.update(value if keyword.arg is None else {keyword.arg: value})
        self.move_to(node)
        if function is values.constexpr:
            return values.as_constant(*args, **kwargs)
        return self.translation.call(function, args, kwargs)


def visitors_of(walker: type) -> dict[type, Callable[[Any, Any], Any]]:
    """Maps each kind of node to the method named after it."""
    kinds = (getattr(ast, name[1:]) for name in vars(walker) if name[1].isupper())
    return {kind: getattr(walker, f"_{kind.__name__}") for kind in kinds}


_VISITORS = visitors_of(ExpressionWalker)
