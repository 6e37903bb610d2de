"""Everything that a Gluon function may call."""

# ruff: noqa: F401
import importlib
from typing import Any

from despina.gluon.absent import Absent
from despina.gluon.assembly import inline_asm
from despina.gluon.language import nvidia
from despina.gluon.layouts import (
    AutoLayout,
    BlockedLayout,
    CoalescedLayout,
    DistributedLayout,
    DistributedLinearLayout,
    DotOperandLayout,
    NVMMADistributedLayout,
    SliceLayout,
    distributed_type,
    warps_per_cta,
)
from despina.gluon.operations import (
    CachePolicy,
    arange,
    barrier,
    convert_layout,
    fp4_to_fp,
    full,
    full_like,
    histogram,
    load,
    map_elementwise,
    num_ctas,
    num_warps,
    set_auto_layout,
    store,
    to_linear_layout,
    warp_specialize,
    zeros,
    zeros_like,
)
from despina.gluon.products import dot_fma
from despina.gluon.shared import (
    allocate_shared_memory,
    bank_conflicts,
    shared_memory_descriptor,
    shared_memory_descriptor_type,
)
from despina.gluon.shared_layouts import (
    NVMMASharedLayout,
    PaddedSharedLayout,
    SharedLayout,
    SharedLinearLayout,
    SwizzledSharedLayout,
)
from despina.language import core as _tiles
from despina.language import extra, math

thread_barrier = barrier
fpsan = Absent("fpsan", "Triton's sanitiser of floats")

_SUBMODULES = {"amd": ".amd", "_core": "", "_layouts": "", "_math": "", "_standard": ""}


def __getattr__(name: str) -> Any:
    """All other names mean what they do in the tile language."""
    if name in _SUBMODULES:
        return importlib.import_module(__name__ + _SUBMODULES[name])
    if name.startswith("__") or not hasattr(_tiles, name):
        raise AttributeError(f"Gluon's language has no {name!r}")
    globals()[name] = getattr(_tiles, name)
    return globals()[name]
