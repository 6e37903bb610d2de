"""What the blocks of a cluster know of each other, and how they reach each other's memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from despina.gluon.builder import builder
from despina.gluon.linear import RANK_SHIFT
from despina.language.core import operation, tensor
from despina.language.dtypes import int16, int32

_ALL_MEMORY, _SHARED_MEMORY = -1, 0
"""What a barrier is for."""


def rank_bits(bits: int) -> Any:
    """These bits of the block's rank."""
    build = builder()
    if not bits:
        return 0
    return build.add("cluster.rank", like=[build.full((), 0, int32)])[0] & bits


def copy_ranks(ranks: int) -> int:
    """The other bits of the rank."""
    return builder().blocks - 1 & ~ranks


def ranks_with_parts(starts: Sequence[int]) -> int:
    return sum(1 << bit for bit, start in enumerate(starts) if start)


def subsets(bits: int) -> Iterator[int]:
    return (subset for subset in range(bits + 1) if subset & ~bits == 0)


def if_first(bits: int, pred: Any) -> Any:
    """Of the blocks that differ in these bits, `pred` holds in the first alone."""
    return pred & (rank_bits(bits) == 0) if bits else pred


def receivers(groups: Sequence[int], pred: tensor) -> tensor:
    """The set of blocks that differ from this one only in the bits of one of the groups, or none
    unless `pred`."""
    build = builder()
    blocks = build.full((), 0, int32)
    for bits in groups:
        from_first = build.full((), sum(1 << subset for subset in subsets(bits)), int32)
        blocks |= from_first << rank_bits(copy_ranks(bits))
    return build.where(pred, blocks, 0).to(int16)


def in_block(offset: Any, rank: Any) -> Any:
    """For a remote operation."""
    return offset + (rank << RANK_SHIFT)


def meet() -> None:
    """A barrier for the sake of shared memory."""
    builder().add("cluster.barrier", [], [_SHARED_MEMORY])


@operation
def barrier(relaxed: bool = False) -> None:
    """Waits for this partition's threads in all blocks of the cluster, and makes their accesses
    visible to each other, even if `relaxed`."""
    build = builder()
    if build.blocks == 1:
        build.barrier()
    else:
        build.add("cluster.barrier", [], [_ALL_MEMORY])
