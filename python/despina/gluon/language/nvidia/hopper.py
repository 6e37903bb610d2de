"""What sm_90 has."""

from __future__ import annotations

from typing import Any

from despina.gluon import cluster
from despina.gluon.builder import builder
from despina.gluon.language.nvidia import async_copy, mbarrier, tma
from despina.gluon.language.nvidia.ampere import CachePolicy, FractionalEvictionPolicy
from despina.gluon.language.nvidia.mbarrier import bring
from despina.gluon.products import (
    mma_v2,
    warpgroup_mma,
    warpgroup_mma_accumulator,
    warpgroup_mma_accumulator_type,
    warpgroup_mma_init,
    warpgroup_mma_wait,
)
from despina.gluon.shared import require_shared
from despina.language.core import operation

__all__ = [
    "CachePolicy",
    "FractionalEvictionPolicy",
    "async_copy",
    "async_store",
    "cluster",
    "fence_async_shared",
    "mbarrier",
    "mma_v2",
    "tma",
    "warpgroup_mma",
    "warpgroup_mma_accumulator",
    "warpgroup_mma_accumulator_type",
    "warpgroup_mma_init",
    "warpgroup_mma_wait",
]


@operation
def fence_async_shared(cluster: bool = False) -> None:
    """Orders later uses of shared memory by TMA and tensor cores after earlier ones by threads.
    Within a partition the compiler adds those that are missing; between two it cannot."""
    builder().require_capability("fence_async_shared", 90)
    builder().add("fence.shared")


@operation
def async_store(dst: Any, value: Any, mbarrier: Any) -> None:
    """Stores a tile in shared memory, and brings each block's bytes to its mbarrier."""
    if builder().blocks == 1:
        raise ValueError("async_store needs a cluster; launch with num_ctas of at least 2")
    require_shared(dst, "the destination of async_store").store(value)
    bring(mbarrier, dst.placement.part().byte_count)
