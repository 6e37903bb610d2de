"""What sm_80 and later have."""

from __future__ import annotations

from dataclasses import dataclass

from despina.gluon.language.nvidia import async_copy, mbarrier
from despina.gluon.products import mma_v2

__all__ = ["CachePolicy", "FractionalEvictionPolicy", "async_copy", "mbarrier", "mma_v2"]


@dataclass(frozen=True)
class FractionalEvictionPolicy:
    primary: str
    fraction: float
    secondary: str = "evict_unchanged"


@dataclass(frozen=True)
class CachePolicy:
    """Advice to the caches. Despina passes on the modifier, and one priority for both levels."""

    cache_modifier: str | None = None
    l1: str | None = None
    l2: FractionalEvictionPolicy | None = None
    l2_prefetch_size: int | None = None

    @property
    def eviction_policy(self) -> str | None:
        return self.l2.primary if self.l2 else self.l1
