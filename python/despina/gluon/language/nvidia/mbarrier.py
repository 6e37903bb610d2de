"""Barriers in shared memory. A phase ends once all its arrivals and expected bytes have come."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from despina.gluon.builder import builder
from despina.gluon.operations import as_predicate
from despina.gluon.shared import allocate_shared_memory, require_shared
from despina.gluon.shared_layouts import SwizzledSharedLayout, padded
from despina.language.core import operation, tensor, to_tensor
from despina.language.dtypes import int32, int64

_SIGNALS = ("init", "invalidate", "arrive", "expect", "wait", "track", "commit")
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
    if view.numel != 1 or view.dtype.itemsize != 8:
        raise ValueError(f"an mbarrier is one int64, not {view}; choose one with index")
    return view.words, padded(view.offset + view.placement.slice, view.placement.paddings)


def signal(kind: str, mbarrier: Any, count: int = 0, pred: Any = True, parity: Any = 0) -> None:
    builder().require_capability("an mbarrier", 80)
    operands = [*address_of(mbarrier), as_predicate(pred), to_tensor(parity).to(int32) & 1]
    builder().add("signal", operands, [_SIGNALS.index(kind), count])


def _require_own_block(from_cta: Any) -> None:
    if from_cta:
        raise NotImplementedError("Despina runs Gluon with num_ctas=1 only, so from_cta must be 0")


@operation
def allocate_mbarrier(batch: int | None = None, two_ctas: bool = False) -> Any:
    """One mbarrier, or with `batch` so many to index. They are still to be initialised."""
    layout = MBarrierLayout.multicta(1, two_ctas)
    return allocate_shared_memory(int64, [1] if batch is None else [batch, 1], layout)


@operation
def init(mbarrier: Any, count: int) -> None:
    """Starts phase 0. Each phase takes so many arrivals."""
    signal("init", mbarrier, checked_count(count, "mbarrier.init"))


@operation
def invalidate(mbarrier: Any) -> None:
    signal("invalidate", mbarrier)


@operation
def arrive(mbarrier: Any, *, count: int = 1, pred: Any = True, from_cta: Any = None) -> None:
    """Arrives so often, once all threads of this partition have come here."""
    _require_own_block(from_cta)
    if checked_count(count, "mbarrier.arrive") > 1:
        builder().require_capability("a count of arrivals", 90)
    signal("arrive", mbarrier, count, pred)


@operation
def expect(
    mbarrier: Any, bytes_per_cta: Any = None, pred: Any = True, *, from_cta: Any = None
) -> None:
    """Makes this phase wait for so many more bytes from TMA, and arrives once."""
    _require_own_block(from_cta)
    builder().require_capability("mbarrier.expect", 90)
    signal("expect", mbarrier, checked_count(bytes_per_cta, "mbarrier.expect", 0), pred)


@operation
def wait(mbarrier: Any, phase: Any, pred: Any = True, deps: Sequence[Any] = ()) -> None:
    """Waits while the present phase has the parity of `phase`. `deps` stay alive until then."""
    if to_tensor(phase).shape:
        raise TypeError(f"a phase is a scalar, not {phase!r}")
    signal("wait", mbarrier, 0, pred, phase)
    for each in deps:
        require_shared(each, "each of deps")._keep_alive()
