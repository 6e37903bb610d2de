"""The launch grid, loops, promises to the compiler, and diagnostics."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator
from typing import Any

from despina.errors import CompileTimeAssertionFailure
from despina.language.core import operation, program, tensor, translation


@operation
def program_id(axis: int) -> tensor:
    """This program's place along axis 0, 1 or 2 of the grid."""
    return program().program_id(axis)


@operation
def num_programs(axis: int) -> tensor:
    """The size of the grid along axis 0, 1 or 2."""
    return program().num_programs(axis)


class Scope:
    """What a `with` statement in a kernel takes. It marks where its block starts and ends."""

    def open(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class _Bounds:
    def __init__(self, arg1: Any, arg2: Any = None, step: Any = None) -> None:
        self.start: Any = 0 if arg2 is None else arg1
        self.end = arg1 if arg2 is None else arg2
        self.step = 1 if step is None else step

    def constants(self) -> builtins.range:
        return builtins.range(self.start, self.end, self.step)

    def __iter__(self) -> Iterator[int]:
        return iter(self.constants())


class static_range(_Bounds):
    """Python's `range` for a loop that is unrolled, with its index a constexpr."""


class range(_Bounds):
    """Python's `range`, with advice for the compiler.

    `num_stages` is the depth to which this loop's loads are pipelined, and a `loop_unroll_factor`
    of 1 keeps the compiler from unrolling it. The other options are accepted and change nothing.
    """

    def __init__(
        self,
        arg1: Any,
        arg2: Any = None,
        step: Any = None,
        num_stages: int | None = None,
        loop_unroll_factor: int | None = None,
        disallow_acc_multi_buffer: bool = False,
        flatten: bool = False,
        warp_specialize: bool = False,
        disable_licm: bool = False,
    ) -> None:
        super().__init__(arg1, arg2, step)
        self.num_stages = num_stages
        self.loop_unroll_factor = loop_unroll_factor


@operation
def condition(arg1: Any, disable_licm: bool = False) -> Any:
    """The condition of a `while` loop. The option is accepted and changes nothing."""
    return arg1


def _hint(name: str, promise: str) -> Callable[[Any, Any], Any]:
    def implementation(input: Any, values: Any) -> Any:
        if isinstance(input, int):
            return input
        builder = program()
        hinted = builder.hint(name, input, values if isinstance(values, tuple) else (values,))
        # Triton drops a hint on a parameter or a loop's variable, so working kernels hold false
        # ones there. They are left for checked mode to report, and nothing is built on them.
        return input if builder.is_argument(input) else hinted

    implementation.__name__ = implementation.__qualname__ = name
    implementation.__doc__ = f"Promises that {promise}. `values` has one number for each axis."
    return operation(implementation)


multiple_of = _hint("multiple_of", "each run of consecutive values starts at a multiple")
max_contiguous = _hint("max_contiguous", "values come in aligned runs of consecutive ones")
max_constancy = _hint("max_constancy", "values come in aligned runs of equal ones")


@operation
def assume(cond: Any) -> None:
    """Promises that a condition holds. Checked mode tests it."""
    program().assume(cond)


@operation
def static_assert(cond: Any, msg: str = "") -> None:
    """Stops the compilation unless a constexpr condition holds."""
    if type(cond) is tensor:
        raise TypeError(
            "static_assert's condition is known only at run time; "
            "make its operands constexpr, or use tl.device_assert"
        )
    if not cond:
        raise CompileTimeAssertionFailure(error_message=str(msg) or "this assertion is false")


@operation
def static_print(
    *values: Any, sep: str = " ", end: str = "\n", file: Any = None, flush: bool = False
) -> None:
    """Prints during compilation; of a tensor, its type."""
    print(*values, sep=sep, end=end, file=file, flush=flush)


@operation
def device_assert(cond: Any, msg: str = "", mask: Any = None) -> None:
    """With `debug` on, stops the launch if `cond` is false anywhere that `mask` is true."""
    if translation().debug:
        holds = cond if mask is None else program().where(mask, cond, True)
        program().assert_that(holds, str(msg))


@operation
def expect_zero(x: Any, mask: Any) -> Any:
    """Returns `x`. With `debug` on, stops the launch unless it is zero wherever `mask` is true."""
    if translation().debug:
        device_assert(
            program().compare("==", x, 0), "expect_zero expected x == 0 where mask is true", mask
        )
    return x


@operation
def device_print(prefix: Any = "", *args: Any, hex: bool = False) -> None:
    """Prints one line for each element of each value while the kernel runs. A string labels the
    values that follow it."""
    groups: list[tuple[str, list[Any]]] = []
    for item in (prefix, *args):
        if isinstance(item, (tensor, int, float)):
            groups = groups or [("", [])]
            groups[-1][1].append(item)
        else:
            groups.append((str(item), []))
    for label, values in groups:
        spaced = label and " " + label.removeprefix(" ")
        if not values:
            program().print(spaced, None, hex)
        heading = spaced.removesuffix(" ").removesuffix(":") + ": "
        for position, value in enumerate(values):
            operand = f"(operand {position}) " if len(values) > 1 else ""
            program().print(heading + operand, value, hex)
