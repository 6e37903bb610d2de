"""What sm_100 and its family have. sm_120 has all but tensor memory and TMA's scatter."""

from __future__ import annotations

from despina.gluon.language.nvidia import clc, float2
from despina.gluon.language.nvidia.hopper import (
    CachePolicy,
    FractionalEvictionPolicy,
    async_copy,
    async_store,
    cluster,
    fence_async_shared,
    mbarrier,
    mma_v2,
    tma,
)
from despina.gluon.language.nvidia.packed import add2, fma2, max2, min2, mul2, sub2
from despina.gluon.language.nvidia.tcgen05 import (
    tcgen05_commit,
    tcgen05_copy,
    tcgen05_mma,
    tcgen05_mma_barrier_count,
    tcgen05_mma_scaled,
)
from despina.gluon.tensor_memory import (
    allocate_tensor_memory,
    get_tmem_reg_layout,
    tensor_memory_descriptor,
    tensor_memory_descriptor_type,
)
from despina.gluon.tensor_memory_layouts import (
    TensorMemoryLayout,
    TensorMemoryScalesLayout,
    _TensorMemoryLinearLayout,
)

__all__ = [
    "CachePolicy",
    "FractionalEvictionPolicy",
    "TensorMemoryLayout",
    "TensorMemoryScalesLayout",
    "_TensorMemoryLinearLayout",
    "add2",
    "allocate_tensor_memory",
    "async_copy",
    "async_store",
    "clc",
    "cluster",
    "fence_async_shared",
    "float2",
    "fma2",
    "get_tmem_reg_layout",
    "max2",
    "mbarrier",
    "min2",
    "mma_v2",
    "mul2",
    "sub2",
    "tcgen05_commit",
    "tcgen05_copy",
    "tcgen05_mma",
    "tcgen05_mma_barrier_count",
    "tcgen05_mma_scaled",
    "tensor_memory_descriptor",
    "tensor_memory_descriptor_type",
    "tma",
]
