"""A grid, from Python's notation to C's."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from despina.export import text
from despina.export.variants import ExportError

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "/"}
_FUNCTIONS = {
    "cdiv": "({0} + {1} - 1) / {1}",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} > {1} ? {0} : {1}",
}


def translate(grid: str, integers: Mapping[str, str]) -> list[str]:
    """Three expressions in int64_t. `integers` spells the names that they may use."""

    def spell(node: ast.expr) -> str:
        match node:
            case ast.Constant(value=int(value)):
                return f"(int64_t){text.integer(value)}"
            case ast.Name(id=name) if name in integers:
                return f"(int64_t){integers[name]}"
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return f"({spell(left)} {_OPERATORS[type(operator)]} {spell(right)})"
            case ast.Call(ast.Name(id=name) | ast.Attribute(attr=name), [first, second], []):
                if name in _FUNCTIONS:
                    return f"({_FUNCTIONS[name].format(spell(first), spell(second))})"
        raise ExportError(
            f"a grid cannot use `{ast.unparse(node)}`; it may use numbers, + - * //, "
            f"{', '.join(_FUNCTIONS)} and the integers {', '.join(integers) or '(there are none)'}"
        )

    try:
        tree = ast.parse(grid.strip(), mode="eval").body
    except SyntaxError as error:
        raise ExportError(f"the grid {grid!r} is not an expression: {error.msg}") from error
    axes = tree.elts if isinstance(tree, ast.Tuple) else [tree]
    if not 1 <= len(axes) <= 3:
        raise ExportError(f"a grid has one to three sizes, unlike {grid!r}")
    return [*map(spell, axes), "1", "1"][:3]
