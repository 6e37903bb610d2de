"""The C that makes a kernel's tensor maps from its arguments, for support_maps.c."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

from despina._native import nvidia
from despina.export import text

_OPERATIONS = {
    "add": "({} + {})",
    "sub": "({} - {})",
    "mul": "({} * {})",
    "min": "despina_min({}, {})",
    "max": "despina_max({}, {})",
}


def _expression(steps: Sequence[tuple[str, int]], bits: Sequence[int]) -> str:
    """It wraps at 64 bits, and takes parameters with their signs."""
    stack: list[str] = []
    for kind, number in steps:
        if kind == "constant":
            stack.append(f"UINT64_C({number % 2**64})")
        elif kind == "parameter":
            stack.append(f"(uint64_t)(int{max(bits[number], 8)}_t)words[{number}]")
        else:
            stack[-2:] = [_OPERATIONS[kind].format(*stack[-2:])]
    return stack[0]


def _describing(name: str, code: Any) -> str:
    bits, lines = nvidia.parameter_bits(code), []
    for index, (*traits, base, axes) in enumerate(nvidia.tensor_maps(code)):
        extents, strides, *figures = zip(*axes, strict=True)
        lists = [
            ", ".join(_expression(steps, bits) for steps in each) for each in (extents, strides)
        ]
        lists += [", ".join(map(str, each)) for each in figures]
        fields = [*map(int, traits), len(axes), _expression(base, bits)]
        fields += [f"\n      {{{each}}}" for each in lists]
        lines.append(f"  maps[{index}] = (struct despina_map){{{', '.join(map(str, fields))}}};\n")
    parameters = "const uint64_t* words, struct despina_map* maps"
    return f"static void {name}({parameters}) {{\n{''.join(lines)}}}\n"


def trial() -> str:
    """Defines `despina_trial`."""
    code, words, expected = nvidia.map_trial()
    row = f"90, 90, 1, 1, 0, NULL, {text.string(code.entry)},\n{text.string(code.ptx)}, NULL"
    return f"""\
{_describing("despina_describe_trial", code)}
static struct despina_trial despina_trial = {{
    {{{{{row}}}, {{0}}}},
    {{{len(words)}, 1, 0, {code.tensor_map_count}, despina_describe_trial}},
    {{{", ".join(f"UINT64_C({word})" for word in words)}}},
    {{{textwrap.fill(", ".join(map(str, expected)), 94, subsequent_indent="     ")}}},
}};
"""


def launcher(name: str, code: Any, not_negative: Sequence[int]) -> str:
    """Defines the function `name`, for the row of code that assumes so of these words."""
    bits = nvidia.parameter_bits(code)
    flags = int(code.has_anchor), int(code.is_persistent)
    count = len(bits) - flags[0] - 3 * flags[1]
    checks = "".join(
        f"  if ((int{bits[word]}_t)words[{word}] < 0) return despina_needs_plain_code;\n"
        for word in not_negative
    )
    mapping = f"{count}, {flags[0]}, {flags[1]}, {code.tensor_map_count}, {name}_describe"
    return f"""\
{_describing(f"{name}_describe", code)}
static int {name}(const struct despina_loaded* loaded, const int64_t* grid,
    const uint64_t* words, void* stream) {{
  static const struct despina_mapping mapping = {{{mapping}}};
{checks}  return despina_launch_with_maps(loaded, &despina_trial, &mapping, grid, words, stream);
}}

"""
