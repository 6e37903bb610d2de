"""What sm_100 shares with Hopper. Its own names, such as those of tensor memory, cannot be used."""

from __future__ import annotations

from despina.gluon.absent import Absent, absent_member
from despina.gluon.language.nvidia.hopper import (
    CachePolicy,
    FractionalEvictionPolicy,
    async_copy,
    cluster,
    fence_async_shared,
    mbarrier,
    mma_v2,
    tma,
)

__all__ = [
    "CachePolicy",
    "FractionalEvictionPolicy",
    "async_copy",
    "cluster",
    "fence_async_shared",
    "mbarrier",
    "mma_v2",
    "tma",
]


def __getattr__(name: str) -> Absent:
    return absent_member(name, "Gluon for Blackwell")
