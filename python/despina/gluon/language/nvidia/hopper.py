"""What sm_90 has."""

from __future__ import annotations

import sys

from despina.gluon.absent import Absent
from despina.gluon.builder import builder
from despina.gluon.language.nvidia import async_copy, mbarrier, tma
from despina.gluon.language.nvidia.ampere import CachePolicy, FractionalEvictionPolicy
from despina.gluon.products import (
    mma_v2,
    warpgroup_mma,
    warpgroup_mma_accumulator,
    warpgroup_mma_accumulator_type,
    warpgroup_mma_init,
    warpgroup_mma_wait,
)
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
def barrier(relaxed: bool = False) -> None:
    """A cluster has one block here."""
    builder().barrier()


cluster = sys.modules[__name__]
async_store = Absent("hopper.async_store", "clusters in Gluon")
