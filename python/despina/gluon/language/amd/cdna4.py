"""What gfx950 has."""

# ruff: noqa: F403
from despina.gluon.language.amd import async_copy, cdna3
from despina.gluon.language.amd.cdna3 import *
from despina.gluon.language.amd.padding import compute_efficient_padded_shared_layout
from despina.gluon.language.amd.products import get_mfma_scale_layout, mfma_scaled
from despina.gluon.language.amd.scaling import load_shared_fp4_repacked, scaled_downcast

__all__ = [
    "async_copy",
    "compute_efficient_padded_shared_layout",
    "get_mfma_scale_layout",
    "load_shared_fp4_repacked",
    "mfma_scaled",
    "scaled_downcast",
]
__all__ += cdna3.__all__
