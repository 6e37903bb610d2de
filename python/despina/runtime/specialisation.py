"""What one compiled version of a kernel assumes, and why another launch needs a new one."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from despina.devices import Engine, GPUTarget
from despina.frontend import FunctionSource
from despina.frontend.signatures import DIVISIBLE, NON_NEGATIVE, Path
from despina.language.values import constexpr
from despina.runtime.parameters import KernelParam
from despina.settings import ASSEMBLER_VARIABLES

if TYPE_CHECKING:
    from despina.compiler import KernelOptions

ATTRIBUTES = {DIVISIBLE: ["tt.divisibility", 16], NON_NEGATIVE: ["despina.non_negative", 1]}
LETTERS = {DIVISIBLE: "D", NON_NEGATIVE: "N"}
_FACT_WORDS = {DIVISIBLE: "divisible by 16", NON_NEGATIVE: "not negative"}
_VARIABLES = ("TRITON_F32_DEFAULT", "DESPINA_CPU_TARGET", *ASSEMBLER_VARIABLES)


def comparable(value: Any) -> Any:
    """Equal only for constants that compile alike, which 1, 1.0 and True do not."""
    if isinstance(value, constexpr):
        return constexpr, comparable(value.value)
    if isinstance(value, FunctionSource):
        return value, value.src
    if isinstance(value, (tuple, list)):
        return type(value), tuple(map(comparable, value))
    return type(value), value.hex() if isinstance(value, float) else value


def letters_of(kind: str, facts: int) -> str | None:
    """Facts as Triton's binder spells them. It has no "N", for not negative."""
    if kind == "u1" or kind.startswith(("fp", "bf")):
        return None
    return "".join(letter for fact, letter in LETTERS.items() if facts & fact)


def _spelt(kind: str, facts: int) -> tuple[Any, Any]:
    return kind, letters_of(kind, facts)


def pair_of(
    value: Any, finding: Any, spell: Callable[[str, int], tuple[Any, Any]] = _spelt
) -> tuple[Any, Any]:
    """An argument's type, and its facts or else its value as a constant. For a tuple, both are."""
    if isinstance(finding, list):
        pairs = [pair_of(*part, spell) for part in zip(value, finding, strict=True)]
        make = getattr(value, "_make", tuple)
        return make(pair[0] for pair in pairs), make(pair[1] for pair in pairs)
    kind, facts = finding
    return (kind, value) if kind == "constexpr" else spell(kind, facts)


class KernelKey(str):
    """Text, since libraries parse these keys. Two constants may print alike and yet differ."""

    exact: tuple[Any, ...]
    specialisation: Specialisation

    def __eq__(self, other: object) -> bool:
        same_text = super().__eq__(other) is True
        return same_text and getattr(other, "exact", self.exact) == self.exact

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class Specialisation:
    """Turns what the dispatcher found of each argument into the terms of an ASTSource."""

    def __init__(
        self,
        parameters: Sequence[KernelParam],
        values: Sequence[Any],
        found: Sequence[Any],
        options: KernelOptions,
        target: GPUTarget,
        engine: Engine,
        device: int,
    ) -> None:
        self.options = options
        self.target = target
        self.engine = engine
        self.device = device
        self.signature: dict[str, Any] = {}
        self.constants: dict[Path, Any] = {}
        self.attributes: dict[Path, list[Any]] = {}
        self._assumed: dict[str, Any] = {"the device": f"{target.backend} {options.arch}"}
        self._assumed["the engine"] = engine.value
        self._shown: dict[str, str] = {}
        for parameter, value, finding in zip(parameters, values, found, strict=True):
            kind = self._add((parameter.num,), parameter.name, value, finding)
            self.signature[parameter.name] = parameter.spelling_of(kind)
        self._assumed.update({f"the option {name}": value for name, value in vars(options).items()})
        self._assumed.update({name: os.environ.get(name) for name in _VARIABLES})
        described = zip(self.signature.values(), map(pair_of, values, found), strict=True)
        pairs = [(kind, facts) for kind, (_, facts) in described]
        self.key = KernelKey(f"{pairs}{vars(options)}")
        self.key.exact = tuple(self._assumed.items())
        self.key.specialisation = self

    def _add(self, path: Path, name: str, value: Any, finding: Any) -> Any:
        topic = f"`{name}`"
        if isinstance(finding, list):
            self._assumed[topic] = type(value), len(value)
            self._shown[topic] = f"a {type(value).__name__} of {len(value)}"
            kinds = [
                self._add((*path, index), f"{name}[{index}]", value[index], item)
                for index, item in enumerate(finding)
            ]
            return value._make(kinds) if hasattr(value, "_fields") else tuple(kinds)
        kind, facts = finding
        if kind == "constexpr":
            self.constants[path] = value
            self._assumed[topic] = comparable(value)
            self._shown[topic] = f"the constant {value!r}"
            return kind
        self.attributes[path] = [pair for fact, pair in ATTRIBUTES.items() if facts & fact]
        words = " and ".join(word for fact, word in _FACT_WORDS.items() if facts & fact)
        kind_shown = kind.replace("*k", "*")
        self._assumed[topic] = f"{kind_shown} ({words})" if words else kind_shown
        return kind

    def _show(self, topic: str) -> str:
        return self._shown.get(topic) or str(self._assumed.get(topic, "absent"))

    def changes_from(self, other: Specialisation) -> list[str]:
        return [
            f"{topic} is {self._show(topic)}, and was {other._show(topic)}"
            for topic, assumed in self._assumed.items()
            if topic not in other._assumed or other._assumed[topic] != assumed
        ]

    def differs_only_in_signs(self, other: Specialisation) -> bool:
        """Triton would compile one kernel for both."""

        def unsigned(assumed: Any) -> Any:
            if not isinstance(assumed, str):
                return assumed
            word = _FACT_WORDS[NON_NEGATIVE]
            return assumed.replace(f" and {word}", "").replace(f" ({word})", "")

        mine, theirs = self._assumed, other._assumed
        same = all(unsigned(mine[topic]) == unsigned(theirs.get(topic)) for topic in mine)
        return same and mine != theirs

    def reason(self, earlier: Sequence[Specialisation]) -> str:
        """Why this needs compiling, told against the nearest of those that were compiled."""
        if not earlier:
            return "it is the first launch"
        nearest = min((self.changes_from(other) for other in reversed(earlier)), key=len)
        return "; ".join(nearest) or "the compiled kernels were dropped"
