"""`triton.experimental.gluon.language`: the names that it shares with `tl`, and marks for the
rest, which can be named and given as constants but not used."""

from __future__ import annotations

from typing import Any

from despina import language
from despina.compat.gluon import ampere as nvidia
from despina.compat.gluon.descriptors import NVMMASharedLayout
from despina.language import extra

__all__ = ["NVMMASharedLayout", "extra", "nvidia"]

_LAYOUTS = (
    *("AutoLayout", "BlockedLayout", "CoalescedLayout", "DistributedLinearLayout"),
    *("DotOperandLayout", "NVMMADistributedLayout", "PaddedSharedLayout"),
    *("SharedLinearLayout", "SliceLayout", "SwizzledSharedLayout", "CachePolicy"),
    *("shared_memory_descriptor", "shared_memory_descriptor_type", "distributed_type"),
)
_OPERATIONS = (
    *("allocate_shared_memory", "bank_conflicts", "barrier", "convert_layout", "dot_fma"),
    *("fp4_to_fp", "full_like", "inline_asm", "num_ctas", "num_warps", "set_auto_layout"),
    *("to_linear_layout", "warp_specialize"),
)


class _Described(type):
    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return nvidia.Unavailable(f"{cls.__name__}.{name}")


class _Description(metaclass=_Described):
    """The host makes these before a launch, which is where it should learn that Gluon is absent."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args = args
        vars(self).update(kwargs)


globals().update({name: _Described(name, (_Description,), {}) for name in _LAYOUTS})
globals().update({name: nvidia.Unavailable(name) for name in _OPERATIONS})


def __getattr__(name: str) -> Any:
    for home in () if name.startswith("__") else (language, language.core):
        if hasattr(home, name):
            return getattr(home, name)
    raise AttributeError(f"Gluon's language has no {name!r} in Despina, which cannot run Gluon")
