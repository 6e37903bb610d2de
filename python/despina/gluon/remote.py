"""Gathers and scatters in shared memory that the blocks of a cluster share out.

All blocks meet before and after each, so that it keeps its order with their own accesses.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from despina.gluon import cluster
from despina.gluon.builder import builder
from despina.gluon.linear import NO_BIT, Spread, log2
from despina.language.core import tensor

_WORD_BYTES = 8
STORE = 10
"""The IR's AtomicKind that is no atomic."""


def starts_of(spread: Spread) -> tuple[int, ...]:
    """The flat index that each bit of the rank adds, as the IR holds such a tile."""
    bits = spread.block_bits() or [NO_BIT] * log2(builder().blocks)
    return tuple(0 if bit == NO_BIT else 1 << bit for bit in bits)


def gather(words: tensor, offsets: tensor, ranks: int, like: tensor) -> tensor:
    """The offsets give these bits of the rank. Of the blocks with copies, each reads its own."""
    own = cluster.in_block(offsets, cluster.rank_bits(cluster.copy_ranks(ranks)))
    cluster.meet()
    gathered = builder().add("words.gather remote", [own, words], like=[like])[0]
    cluster.meet()
    builder().add("keep", [words])
    return gathered


def scatter(words: tensor, tiles: Sequence[tensor], ranks: int, layout: Any, kind: int) -> tensor:
    """Each element reaches every copy of its place, once. Returns what an atomic found."""
    build = builder()
    offsets, mask, values = tiles
    if not layout.is_named:
        raise ValueError("a scatter in a cluster needs an explicit layout")
    sharded = cluster.ranks_with_parts(starts_of(layout.spread(values.shape)))
    copies, repeats = cluster.copy_ranks(ranks), cluster.copy_ranks(sharded)
    mask = cluster.if_first(repeats & ranks, mask)
    own = cluster.in_block(offsets, cluster.rank_bits(copies))
    cluster.meet()
    olds = []
    for other in cluster.subsets(copies & sharded):
        operands = [own ^ cluster.in_block(0, other), mask, values, words]
        olds.append(build.add("words.scatter remote", operands, [kind], [values])[0])
    cluster.meet()
    build.add("keep", [words])
    if kind == STORE or not repeats & ranks:
        return olds[0]
    return _from_first(build.pinned(olds[0], layout), layout, repeats & ranks)


def _from_first(tile: tensor, layout: Any, ranks: int) -> tensor:
    """Of the blocks that differ in these bits, all get the first one's elements."""
    build, size = builder(), tile.dtype.itemsize
    words = build.allocate_words(max(tile.numel * size // _WORD_BYTES, 2), "an atomic's results")
    offsets = build.pinned(
        build.native.reshape(build.arange(0, tile.numel) * size, tile.shape), layout
    )
    everywhere = offsets >= 0
    build.add("words.scatter", [offsets, everywhere, tile, words], [STORE], [tile])
    return gather(words, offsets, ranks, tile)
