"""The C function that picks among a kernel's variants and launches one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from despina.compiler.plans import words_of
from despina.devices import GPUTarget
from despina.export import grids, text
from despina.export.variants import ExportError, Variant
from despina.frontend.signatures import element_size

_C_TYPES = {
    **{f"i{bits}": f"int{bits}_t" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}_t" for bits in (8, 16, 32, 64)},
    "u1": "bool",
    "i1": "bool",
    "fp32": "float",
    "fp64": "double",
    # C has no portable type for these, so a scalar is passed as its bits.
    "fp16": "uint16_t",
    "bf16": "uint16_t",
}
_SELECTOR = "constexpr"
"""The kind of an integer constant that the caller passes, to say which variant is meant."""


class Parameter(NamedTuple):
    name: str
    kind: str
    local: str
    """Its name in the definition, where none of the user's may clash with the C library's."""
    is_written: bool
    owner: str = ""
    """The descriptor of which it is a part."""
    requirement: str = ""
    """Of such a part, in C."""

    @property
    def is_pointer(self) -> bool:
        return self.kind.startswith("*")

    @property
    def element(self) -> str:
        return self.kind.removeprefix("*k").removeprefix("*")

    @property
    def is_integer(self) -> bool:
        return self.kind == _SELECTOR or self.kind[0] in "iu"

    def c_type(self) -> str:
        if not self.is_pointer:
            return "int64_t" if self.kind == _SELECTOR else _C_TYPES[self.kind]
        pointee = "void" if "16" in self.element and self.element[0] in "fb" else None
        pointee = pointee or _C_TYPES.get(self.element, "void")
        return f"{'' if self.is_written else 'const '}{pointee}*"

    def word(self) -> str:
        if self.is_pointer:
            return f"(uintptr_t){self.local}"
        return f"despina_bits(&{self.local}, sizeof {self.local})"


def _interface(variant: Variant) -> tuple[tuple[str, str], ...]:
    """Variants belong to one function if this is equal: (name, kind) for what the caller passes,
    and (name, "=value") for what is part of the function's meaning."""
    constants, ones = variant.constants(), variant.ones()
    entries = []
    for name, kind in variant.source.complete()[0].items():
        if not isinstance(kind, str):
            raise ExportError(
                f"`{name}` of {variant.source.name} is a tuple, which an exported function cannot "
                "take; pass its parts"
            )
        if kind != "constexpr" or name in ones:
            entries.append((name, "i32" if name in ones else kind))
        elif name not in variant.chosen:
            value = constants[name]
            shown = getattr(value, "__name__", value)
            entries.append((name, _SELECTOR if isinstance(value, int) else f"={shown}"))
    return tuple(entries)


def _parts_of_descriptor(name: str, kind: str, local: str, is_written: bool) -> list[Parameter]:
    """Its base, its extents, and its strides but the last."""
    element, rank = kind.partition("<")[2].partition("[")[0], words_of(kind) // 2
    parts = [
        Parameter(name, f"*{element}", local, is_written, name, f"(uintptr_t){local} % 16 == 0")
    ]
    for axis in range(rank):
        own = f"{local}_shape{axis}"
        parts.append(Parameter(f"{name}_shape{axis}", "i32", own, False, name, f"{own} > 0"))
    for axis in range(rank - 1):
        own = f"{local}_stride{axis}"
        is_whole = f"{own} >= 0 && {own} % {16 // element_size(element)} == 0"
        parts.append(Parameter(f"{name}_stride{axis}", "i64", own, False, name, is_whole))
    return parts


def _conditions(variant: Variant, parameters: Sequence[Parameter], tuned: bool) -> list[str]:
    equal = variant.constants() | variant.required | (variant.tuned_for if tuned else {})
    conditions = []
    for parameter in parameters:
        position = variant.source.fn.arg_names.index(parameter.owner or parameter.name)
        promised = dict(map(tuple, variant.source.attrs.get((position,), ())))
        if parameter.owner:
            conditions.append(parameter.requirement)
            # What is promised of a descriptor is about the bytes in its rows.
            if parameter.is_pointer and (divisor := promised.get("tt.divisibility", 1)) > 1:
                last = words_of(variant.source.signature[parameter.owner]) // 2 - 1
                elements = max(divisor // element_size(parameter.element), 1)
                conditions.append(f"{parameter.local}_shape{last} % {elements} == 0")
            continue
        if parameter.name in equal:
            conditions.append(f"{parameter.local} == {text.integer(equal[parameter.name])}")
            continue
        if (divisor := promised.get("tt.divisibility", 1)) > 1:
            cast = "(uintptr_t)" if parameter.is_pointer else ""
            conditions.append(f"{cast}{parameter.local} % {divisor} == 0")
        if "despina.non_negative" in promised:
            signed = _C_TYPES["i" + parameter.kind[1:]]
            conditions.append(f"({signed}){parameter.local} >= 0")
    return conditions


class Function:
    def __init__(
        self, name: str, variants: list[Variant], grid: str | None, target: GPUTarget
    ) -> None:
        self.name = name
        self.target = target
        self.takes_stream = target.backend == "cuda"
        self.variants = variants
        self.codes = list({variant.code_key(): variant for variant in variants}.values())
        constants = [variant.constants() for variant in self.codes]
        self.integers = [
            constant
            for constant in variants[0].source.fn.arg_names
            if all(isinstance(values.get(constant), int) for values in constants)
            and constant not in variants[0].ones()
        ]
        """The constants that a choice reports."""
        self.fields = text.distinct([text.identifier(constant) for constant in self.integers])
        self.parameters, self.fixed = self._read_interface(constants)
        names = {c: f"choice->{field}" for c, field in zip(self.integers, self.fields, strict=True)}
        names |= {p.name: p.local for p in self.parameters if p.is_integer}
        self.grid = grids.translate(grid, names) if grid else None

    def _read_interface(self, constants: list[dict[str, Any]]) -> tuple[list[Parameter], list[str]]:
        is_recorded = any(variant.is_recorded for variant in self.variants)
        accesses = [code.compile(self.target).accesses() for code in self.codes]
        parameters, fixed = [], []
        for position, (name, kind) in enumerate(_interface(self.variants[0])):
            is_written = any(access[name].writes for access in accesses)
            if kind.startswith("="):
                fixed.append(name + kind)
            elif kind == _SELECTOR and not is_recorded and len({c[name] for c in constants}) == 1:
                fixed.append(f"{name}={constants[0][name]}")
            elif kind.startswith("tensordesc"):
                parameters += _parts_of_descriptor(name, kind, f"a{position}", is_written)
            elif kind[0] == "*" or kind in (*_C_TYPES, _SELECTOR):
                parameters.append(Parameter(name, kind, f"a{position}", is_written))
            else:
                raise ExportError(f"C has no type for `{name}`, a scalar of {kind}")
        return parameters, fixed

    def _prototypes(self, names: Sequence[str]) -> tuple[str, str]:
        own = [f"{p.c_type()} {name}" for p, name in zip(self.parameters, names, strict=True)]
        leading = ["void* stream"] if self.takes_stream else []
        leading += [] if self.grid else [f"int64_t grid_{axis}" for axis in "xyz"]
        return (
            f"const {self.name}_choice* {self.name}_choose({', '.join(own) or 'void'})",
            f"int {self.name}({', '.join(leading + own) or 'void'})",
        )

    def parameter_names(self) -> list[str]:
        return text.distinct([text.identifier(parameter.name) for parameter in self.parameters])

    def declaration(self) -> str:
        choose, launch = self._prototypes(self.parameter_names())
        fields = "".join(f"  int64_t {field};\n" for field in self.fields)
        types = ", ".join(f"{parameter.name}: {parameter.kind}" for parameter in self.parameters)
        fixed = f", with {', '.join(self.fixed)}" if self.fixed else ""
        return f"""\
{text.comment(f"Launches {self.variants[0].source.name}({types}){fixed}.")}
{launch};

/* The constants of the variant that such a launch would use; null if there is none. */
typedef struct {{
{fields}  int num_warps;
}} {self.name}_choice;
{choose};
"""

    def _choice(self, variant: Variant) -> str:
        constants = variant.constants()
        values = [text.integer(constants[name]) for name in self.integers]
        return f"    {{{', '.join([*values, str(variant.options.get('num_warps', 4))])}}},\n"

    def _choosing(self) -> str:
        """Tuned variants first, and then those that assume the most."""
        keys = [code.code_key() for code in self.codes]
        tests: dict[str, int] = {}
        for tuned in (True, False):
            candidates = [
                (_conditions(variant, self.parameters, tuned), keys.index(variant.code_key()))
                for variant in self.variants
                if variant.tuned_for or not tuned
            ]
            for conditions, index in sorted(candidates, key=lambda pair: -len(pair[0])):
                tests.setdefault(" && ".join(conditions) or "true", index)
        unused = "".join(f"  (void){parameter.local};\n" for parameter in self.parameters)
        return unused + "".join(
            f"  if ({test}) return &{self.name}_choices[{index}];\n"
            for test, index in tests.items()
        )

    def _launching(self, index: int, variant: Variant) -> str:
        constants = variant.constants()
        words = [p.word() for p in self.parameters if p.owner or p.name not in constants]
        stream = ", stream" if self.takes_stream else ""
        return f"""\
    case {index}: {{
      uint64_t words[] = {{{", ".join([*words, "0"])}}};
      return despina_launch({self.name}_code{index}, grid, words, {len(words)}{stream});
    }}
"""

    def definition(self, platform: Any, targets: Sequence[GPUTarget]) -> str:
        locals_ = [parameter.local for parameter in self.parameters]
        choose, launch = self._prototypes(locals_)
        grid = self.grid or ["grid_x", "grid_y", "grid_z"]
        codes = "\n".join(
            platform.code_table(f"{self.name}_code{index}", variant, targets)
            for index, variant in enumerate(self.codes)
        )
        cases = "".join(self._launching(*numbered) for numbered in enumerate(self.codes))
        return f"""\
{codes}
static const {self.name}_choice {self.name}_choices[] = {{
{"".join(map(self._choice, self.codes))}}};

{choose} {{
{self._choosing()}  return NULL;
}}

{launch} {{
  const {self.name}_choice* choice = {self.name}_choose({", ".join(locals_)});
  if (choice == NULL) return DESPINA_NO_VARIANT;
  const int64_t grid[3] = {{{", ".join(grid)}}};
  for (int axis = 0; axis < 3; ++axis) {{
    if (grid[axis] < 0 || grid[axis] > INT32_MAX) return DESPINA_BAD_GRID;
  }}
  if (grid[0] == 0 || grid[1] == 0 || grid[2] == 0) return 0;
  switch (choice - {self.name}_choices) {{
{cases}  }}
  return DESPINA_NO_VARIANT;
}}
"""


def _mark(kind: str) -> str:
    """A descriptor goes by its elements and its block."""
    return kind.lstrip("*=").removeprefix("tensordesc<").partition("]")[0]


def functions_of(
    variants: Sequence[Variant], prefix: str, grid_of: dict[str, str], target: GPUTarget
) -> list[Function]:
    """A kernel that has several interfaces gets a function for each, named after what differs."""
    kernels: dict[Any, dict[Any, list[Variant]]] = defaultdict(lambda: defaultdict(list))
    for variant in variants:
        kernels[variant.source.fn][_interface(variant)].append(variant)
    names, groups = [], []
    for kernel, interfaces in kernels.items():
        shared = set.intersection(*map(set, interfaces))
        for interface, members in interfaces.items():
            marks = [_mark(kind) for name, kind in interface if (name, kind) not in shared]
            names.append(
                text.identifier("_".join([prefix, kernel.__name__, *dict.fromkeys(marks)]))
            )
            groups.append((members, grid_of.get(kernel.__name__)))
    return [
        Function(name, members, grid, target)
        for name, (members, grid) in zip(text.distinct(names), groups, strict=True)
    ]
