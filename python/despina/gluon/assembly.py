"""Assembly that each thread runs once, on all of its registers."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from despina.gluon import registers
from despina.gluon.builder import AUTO, builder
from despina.gluon.layouts import distributed_type
from despina.gluon.shared import shared_memory_descriptor
from despina.gluon.shared_layouts import padded
from despina.language.core import operation, tensor, to_tensor
from despina.language.dtypes import dtype, int32
from despina.language.values import plain


def _require_named(layout: Any) -> Any:
    if not layout.is_named:
        raise ValueError("inline_asm needs explicit layouts for the tiles that it takes and gives")
    return layout


def _register_count(kind: Any) -> int:
    if not isinstance(kind, dtype):
        raise TypeError(f"inline_asm gives a dtype or the type of a tile, not {kind!r}")
    if not kind.is_block():
        return 1
    if not isinstance(kind, distributed_type):
        raise TypeError(f"inline_asm gives a tile of a distributed_type, which {kind} is not")
    builder().spread_of(_require_named(kind.layout), kind.shape)
    return 1 << len(kind.layout.spread(kind.shape).registers)


def _inputs_of(argument: Any) -> list[tensor]:
    build = builder()
    if isinstance(argument, shared_memory_descriptor):
        address = build.add("words.address", [argument.words], like=[build.full((), 0, int32)])[0]
        at = argument.placement
        return [address + padded(argument.offset + at.slice, at.paddings)]
    value = to_tensor(argument)
    if not value.shape:
        return [value]
    return registers.registers_of(build, value, _require_named(build.common_layout(value)))


def _result_of(kind: Any, outputs: Sequence[tensor]) -> tensor:
    if kind.is_block():
        return registers.tile_of(builder(), outputs, kind.shape, kind.layout)
    return builder().relabelled(outputs[0], (), AUTO)


def _in_groups(items: Any, counts: Sequence[int]) -> tuple[tuple[Any, ...], ...]:
    remaining = iter(items)
    return tuple(tuple(itertools.islice(remaining, count)) for count in counts)


def _text_of(asm: Any, output_counts: Sequence[int], input_counts: Sequence[int]) -> str:
    if callable(asm):
        names = (f"${number}" for number in itertools.count())
        outputs = _in_groups(names, output_counts)
        asm = plain(asm(outputs, _in_groups(names, input_counts)))
    if not isinstance(asm, str):
        raise TypeError(f"inline_asm takes a string, or a function that gives one, not {asm!r}")
    return asm


def _constraints_of(constraints: Any, counts: Sequence[int]) -> str:
    if isinstance(constraints, str):
        return constraints
    if len(constraints) != len(counts):
        raise ValueError(
            f"inline_asm needs {len(counts)} constraints: each result's and argument's"
        )
    return ",".join(code for code, n in zip(constraints, counts, strict=True) for _ in range(n))


@operation
def inline_asm(
    asm: Any,
    constraints: str | Sequence[str] = "",
    args: Sequence[Any] = (),
    result_types: Any = (),
    is_pure: bool = False,
) -> Any:
    """Runs `asm` once in each thread. A tile stands for all of the thread's registers, in its
    layout's order, and a view of shared memory for its address.

    `asm` may be a constexpr function, which gets the names of the outputs and of the inputs, in a
    tuple for each result and argument. `constraints` may have one for each of those tuples.
    """
    build = builder()
    views = [each for each in args if isinstance(each, shared_memory_descriptor)]
    if views and is_pure:
        raise ValueError("inline_asm that takes a view of shared memory cannot be pure")
    kinds = result_types if isinstance(result_types, tuple) else (result_types,)
    output_counts = list(map(_register_count, kinds))
    inputs = list(map(_inputs_of, args))
    input_counts = list(map(len, inputs))
    text = _text_of(asm, output_counts, input_counts)
    codes = _constraints_of(constraints, output_counts + input_counts)
    operands = [operand for group in inputs for operand in group]
    if not any(operand.shape for operand in operands):
        # It takes its shape from its operands.
        threads = build.full([build.lanes * build.warps], 0, int32)
        operands.append(build.pinned(threads, registers.by_thread(build)))
        codes += ",r"
    elements = [kind.scalar for kind, n in zip(kinds, output_counts, strict=True) for _ in range(n)]
    outputs = build.inline_asm(text, codes, operands, elements, is_pure, 1)
    for view in views:
        view._keep_alive()
    results = tuple(map(_result_of, kinds, _in_groups(outputs, output_counts)))
    return results if isinstance(result_types, tuple) else results[0]
