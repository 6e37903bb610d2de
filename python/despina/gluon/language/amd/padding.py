"""The padded layout in which waves can copy a factor, and read it with few bank conflicts.

A copy fills 1,024 bytes, so padding can only follow so many. Neighbouring lines therefore go to
different copies, and start in different banks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from despina.gluon.language.amd.layouts import MFMA_LANES, AMDMFMALayout
from despina.gluon.layouts import DotOperandLayout
from despina.gluon.linear import log2
from despina.gluon.placement import VECTOR_BYTES
from despina.gluon.shared_layouts import PaddedSharedLayout
from despina.language.core import operation

_COPY_BYTES = MFMA_LANES * VECTOR_BYTES
_ALL_BANKS_BYTES = 256
_MOST_STAGGERED = 16


def _order_of_lines(lines: int, staggered: int, in_copy: int) -> list[int]:
    """The line that each bit of a place adds. Those of one copy are first, `staggered` apart."""
    steps = [1 << bit for bit in range(log2(max(lines, staggered * in_copy)))]
    first, last = log2(staggered), log2(staggered * in_copy)
    return steps[first:last] + steps[:first] + steps[last:]


def _exchange(items: list[Any], first: int, second: int) -> None:
    items[first], items[second] = items[second], items[first]


@operation
def compute_efficient_padded_shared_layout(
    dot_operand_layout: DotOperandLayout, shape: Sequence[int], dtype: Any, is_k_contig: bool = True
) -> PaddedSharedLayout | None:
    """For a factor of 8 or 16 bits on CDNA 4, or None if padding cannot part its lines."""
    parent = getattr(dot_operand_layout, "parent", None)
    if not isinstance(parent, AMDMFMALayout) or parent.version != 4:
        raise TypeError(f"this takes an operand of a version 4 AMDMFMALayout, not of {parent}")
    index, width = dot_operand_layout.operand_index, dot_operand_layout.k_width
    size, element = parent.instr_shape[index], dtype.itemsize
    if len(shape) != 2 or element not in (1, 2) or size not in (16, 32) or width not in (4, 8, 16):
        return None
    inner = dot_operand_layout.axes[0 if is_k_contig else 1]
    length, lines = shape[inner], shape[1 - inner]
    reads_vectors = is_k_contig and width * element == VECTOR_BYTES
    transposes = not is_k_contig and width * element >= 8
    padding = width * 32 // size if reads_vectors else size if transposes else 8 // element
    banks_bytes = _ALL_BANKS_BYTES // (1 if reads_vectors or transposes else 2)
    staggered = min(length, banks_bytes // element) // padding
    in_copy = _COPY_BYTES // (length * element)
    if staggered == 0 or length * element < VECTOR_BYTES:
        return None
    # With too few lines banks conflict. Only reads of vectors do better with a swizzle at once.
    if staggered * in_copy == 2 * lines and not reads_vectors:
        staggered //= 2
    if staggered == 0 or staggered * in_copy > lines:
        return None
    has_lines_to_spare = staggered < _MOST_STAGGERED and _MOST_STAGGERED * in_copy <= lines
    staggered = _MOST_STAGGERED if has_lines_to_spare else staggered
    steps = [(1 << bit, 0) for bit in range(log2(length))]
    steps += [(0, line) for line in _order_of_lines(lines, staggered, max(in_copy, 1))]
    if transposes and size == 16 and width * element == VECTOR_BYTES:
        # Such a run takes two reads, so the lanes of one are two runs of 8 bytes apart.
        wanted = [(0, 8 // element), (0, 16 // element)]
        if not all(step in steps for step in wanted):
            return None
        _exchange(steps, *map(steps.index, wanted))
    if reads_vectors and size == 32 and has_lines_to_spare and length * element < _ALL_BANKS_BYTES:
        _exchange(steps, log2(length), log2(_ALL_BANKS_BYTES))
    bases = [[along, line % lines][:: -1 if inner else 1] for along, line in steps]
    return PaddedSharedLayout([[_COPY_BYTES // element, padding]], bases, [], list(shape))
