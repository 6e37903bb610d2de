"""A variant as assembly for each family of this machine's kind of processor."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from despina._native import cpu as native
from despina.devices import GPUTarget
from despina.export import text
from despina.export.variants import ExportError, Variant

SUPPORT = "support_cpu.c"
NEEDS = (
    "They need only the C library (-pthread -lm). A launch returns when it has ended, and uses "
    "at most DESPINA_NUM_THREADS threads, or else one for each processor."
)

_IN_THE_C_LIBRARY = """
    acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf erfc exp exp10 exp2 expm1 fdim fmod
    hypot j0 j1 lgamma log log10 log1p log2 logb pow remainder round sin sinh tan tanh tgamma y0 y1
""".split()
_FLOAT_TYPES = {"f32": "float", "f64": "double"}


def _library_case(site: int, name: str, scalars: Sequence[str]) -> str:
    """The interpreter computes these in double precision too."""
    base = name.removesuffix("f") if scalars[-1] == "f32" else name
    if base not in (*_IN_THE_C_LIBRARY, "rsqrt") or not _FLOAT_TYPES.keys() >= set(scalars):
        raise ExportError(f"the C library has no counterpart of libdevice's {name}")
    operands = ", ".join(
        f"despina_{_FLOAT_TYPES[scalar]}(values[{index} * lanes + lane])"
        for index, scalar in enumerate(scalars[:-1])
    )
    function = "1 / sqrt" if base == "rsqrt" else base
    return f"""\
    if (site == {site}) {{
      const {_FLOAT_TYPES[scalars[-1]]} result = {function}({operands});
      values[lane] = despina_bits(&result, sizeof result);
    }}
"""


def _library(name: str, kernel: str, sites: Sequence[Any]) -> str:
    cases = ""
    for site, (operation, function, scalars) in enumerate(sites):
        if action := {"print": "prints", "clock": "reads the clock"}.get(operation):
            raise ExportError(f"{kernel} {action}, which a kernel exported for the CPU cannot")
        cases += _library_case(site, function, scalars) if operation == "libcall" else ""
    return f"""\
static void {name}(struct despina_thread* thread, int32_t site, uint64_t* values, int32_t lanes) {{
  (void)thread, (void)site, (void)values;
  for (int32_t lane = 0; lane < lanes; ++lane) {{
{cases}  }}
}}
"""


def _assembly(name: str, listing: str) -> str:
    """Gives the listing's symbols names of their own, so that many can share one file."""
    lines = [
        re.sub(r"\.L(?=\w)", f".L{name}_", line).replace("despina_program", name)
        for line in listing.splitlines()
        if not re.search(r"^\s*\.(file|ident|addrsig)|\.globl\s+despina_manifest", line)
    ]
    body = "\n".join(lines).replace("despina_manifest", f".L{name}_manifest")
    return text.string(f"\t.pushsection .text\n\t.hidden {name}\n{body}\n\t.popsection\n")


def code_table(name: str, variant: Variant, targets: Sequence[GPUTarget]) -> str:
    kernel = variant.compile(targets[0])
    parts, rows = [], ""
    for family, listing, manifest in native.listings(kernel.asm.program):
        symbol = f"{name}_{family}"
        scratch, work, waits, sites = manifest
        parts.append(f"__asm__(\n{_assembly(symbol, listing)});\n")
        parts.append(f'__attribute__((visibility("hidden"))) despina_program {symbol};\n')
        parts.append(_library(f"{symbol}_library", kernel.name, sites))
        numbers = f"{scratch}, {work}, {int(waits)}"
        rows += f"    {{despina_has_{family}, {symbol}, {symbol}_library, {numbers}}},\n"
    return (
        "".join(parts) + f"static const struct despina_code {name}[] = {{\n{rows}    {{0}},\n}};\n"
    )
