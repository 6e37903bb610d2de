"""What gfx942 has. All of it works on gfx90a and gfx950 too."""

from despina.gluon.language.amd.buffers import (
    buffer_atomic_add,
    buffer_atomic_and,
    buffer_atomic_max,
    buffer_atomic_min,
    buffer_atomic_or,
    buffer_atomic_xchg,
    buffer_atomic_xor,
    buffer_load,
    buffer_store,
)
from despina.gluon.language.amd.products import mfma
from despina.gluon.language.amd.scaling import get_scaled_upcast_fp4_scale_layout, scaled_upcast

__all__ = [
    "buffer_atomic_add",
    "buffer_atomic_and",
    "buffer_atomic_max",
    "buffer_atomic_min",
    "buffer_atomic_or",
    "buffer_atomic_xchg",
    "buffer_atomic_xor",
    "buffer_load",
    "buffer_store",
    "get_scaled_upcast_fp4_scale_layout",
    "mfma",
    "scaled_upcast",
]
