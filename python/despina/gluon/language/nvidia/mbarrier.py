"""Barriers in shared memory. A phase ends once all its arrivals and expected bytes have come.

Blocks of a cluster that would hold copies of an mbarrier have one between them, in the first.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from despina.gluon import cluster
from despina.gluon.builder import builder
from despina.gluon.operations import as_predicate
from despina.gluon.shared import allocate_shared_memory, require_shared
from despina.gluon.shared_layouts import SwizzledSharedLayout, padded
from despina.language.core import operation, tensor, to_tensor
from despina.language.dtypes import int32, int64

_SIGNALS = ("init", "invalidate", "arrive", "expect", "wait", "track", "commit", "bring")
"""In the order of the IR's SignalKind."""

_MOST = (1 << 20) - 1
"""Of arrivals or bytes in a phase."""


class MBarrierLayout(SwizzledSharedLayout):
    def __init__(self, cga_layout: Any = None) -> None:
        super().__init__(1, 1, 1, [0], cga_layout)

    @staticmethod
    @operation
    def multicta(num_ctas: int, two_cta: bool = False) -> MBarrierLayout:
        """One mbarrier for each block of a cluster, or for each pair."""
        owners = num_ctas // 2 if two_cta else num_ctas
        bases = [[1 << bit] for bit in range(owners.bit_length() - 1)]
        return MBarrierLayout([[0], *bases] if two_cta else bases)


def checked_count(count: Any, name: str, least: int = 1) -> int:
    if type(count) is not int or not least <= count <= _MOST:
        raise ValueError(f"{name} takes a constexpr count from {least} to {_MOST}, not {count!r}")
    return count


def address_of(mbarrier: Any) -> tuple[tensor, tensor]:
    """Its words, and its offset in them."""
    view = require_shared(mbarrier, "an mbarrier")
    if view.placement.part().byte_count != 8 or view.dtype.itemsize != 8:
        raise ValueError(f"an mbarrier is one int64, not {view}; choose one with index")
    return view.words, padded(view.offset + view.placement.slice, view.placement.paddings)


def signal(kind: str, mbarrier: Any, count: int = 0, pred: Any = True, parity: Any = 0) -> None:
    builder().require_capability("an mbarrier", 80)
    operands = [*address_of(mbarrier), as_predicate(pred), to_tensor(parity).to(int32) & 1]
    builder().add("signal", operands, [_SIGNALS.index(kind), count])


def group_of(mbarrier: Any) -> int:
    """The bits of the rank in which the blocks differ that have it between them."""
    view = require_shared(mbarrier, "an mbarrier")
    if builder().blocks > 1 and not view.layout.block_bases_for(
        view.shape[-view.layout.tile_rank :]
    ):
        raise ValueError(
            f"an mbarrier in a cluster needs a cga_layout, which {view.layout} lacks; "
            "use allocate_mbarrier"
        )
    return cluster.copy_ranks(view.placement.ranks)


def _signal_at_home(
    kind: str, mbarrier: Any, count: int = 0, pred: Any = True, parity: Any = 0
) -> None:
    """By the block that holds it."""
    signal(kind, mbarrier, count, cluster.if_first(group_of(mbarrier), as_predicate(pred)), parity)


def _send(
    kind: str, mbarrier: Any, count: int, pred: Any, from_cta: Any = None, to_all: int = 0
) -> None:
    """Each block signals its own mbarrier. But of those that differ only in bits which `from_cta`
    lacks, the first signals for all; and of those that differ in `to_all`, each does."""
    build, group = builder(), group_of(mbarrier)
    if from_cta is not None and not (type(from_cta) is int and 0 <= from_cta < build.blocks):
        raise ValueError(f"from_cta is a constexpr from 0 to {build.blocks - 1}, not {from_cta!r}")
    served = 0 if from_cta is None else cluster.copy_ranks(from_cta)
    if not 0 <= to_all < build.blocks:
        raise ValueError(f"multicast_cta is a constexpr below {build.blocks}, not {to_all!r}")
    if not group | served | to_all:
        return signal(kind, mbarrier, count, pred)
    words, offset = address_of(mbarrier)
    sends = cluster.if_first(served, as_predicate(pred))
    for other in cluster.subsets(served | to_all):
        rank = cluster.rank_bits(cluster.copy_ranks(group | served | to_all)) | other & ~group
        operands = [words, cluster.in_block(offset, rank), sends, to_tensor(0)]
        build.add("signal remote", operands, [_SIGNALS.index(kind), count])
    return None


def commit(mbarrier: Any, pred: Any, sources: Sequence[Any] = ()) -> None:
    """It arrives in both blocks of a pair, and in all that hold copies of one of the sources."""
    if group_of(mbarrier):
        raise ValueError("a commit arrives at each block's own mbarrier, not at one with two_ctas")
    pair = int(builder().has_pairs)
    groups = [pair, *(cluster.copy_ranks(each.placement.ranks) | pair for each in sources)]
    if not any(groups):
        return signal("commit", mbarrier, 0, pred)
    blocks = cluster.receivers(groups, cluster.if_first(pair, as_predicate(pred)))
    operands = [*address_of(mbarrier), blocks, to_tensor(0)]
    builder().add("signal", operands, [_SIGNALS.index("commit"), 0])
    return None


def bring(mbarrier: Any, count: int) -> None:
    """Says that threads have stored so many bytes."""
    _send("bring", mbarrier, count, True)


@operation
def allocate_mbarrier(batch: int | None = None, two_ctas: bool = False) -> Any:
    """One mbarrier, or with `batch` so many to index. They are still to be initialised."""
    blocks = builder().blocks
    if two_ctas and blocks == 1:
        raise ValueError("two_ctas needs a cluster; launch with num_ctas of at least 2")
    count, layout = blocks // 2 if two_ctas else blocks, MBarrierLayout.multicta(blocks, two_ctas)
    return allocate_shared_memory(int64, [count] if batch is None else [batch, count], layout)


@operation
def init(mbarrier: Any, count: int) -> None:
    """Starts phase 0. Each phase takes so many arrivals, from each block that has it."""
    total = checked_count(count, "mbarrier.init") << group_of(mbarrier).bit_count()
    _signal_at_home("init", mbarrier, checked_count(total, "mbarrier.init"))


@operation
def invalidate(mbarrier: Any) -> None:
    _signal_at_home("invalidate", mbarrier)


@operation
def arrive(
    mbarrier: Any, *, count: int = 1, pred: Any = True, from_cta: Any = None, multicast_cta: int = 0
) -> None:
    """Arrives so often, once all threads of this partition have come here."""
    if checked_count(count, "mbarrier.arrive") > 1:
        builder().require_capability("a count of arrivals", 90)
    _send("arrive", mbarrier, count, pred, from_cta, multicast_cta)


@operation
def expect(
    mbarrier: Any, bytes_per_cta: Any = None, pred: Any = True, *, from_cta: Any = None
) -> None:
    """Makes this phase wait for so many more bytes from TMA, and arrives once."""
    builder().require_capability("mbarrier.expect", 90)
    _send("expect", mbarrier, checked_count(bytes_per_cta, "mbarrier.expect", 0), pred, from_cta)


@operation
def wait(mbarrier: Any, phase: Any, pred: Any = True, deps: Sequence[Any] = ()) -> None:
    """Waits while the present phase has the parity of `phase`. `deps` stay alive until then.
    Only the block that holds the mbarrier waits."""
    if to_tensor(phase).shape:
        raise TypeError(f"a phase is a scalar, not {phase!r}")
    _signal_at_home("wait", mbarrier, 0, pred, phase)
    for each in deps:
        require_shared(each, "each of deps")._keep_alive()
