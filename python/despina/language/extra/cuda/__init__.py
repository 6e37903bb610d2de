"""Functions of NVIDIA GPUs."""

from __future__ import annotations

from despina.language.core import operation, tensor, translation
from despina.language.dtypes import int32, int64
from despina.language.extra.cuda import libdevice
from despina.language.foreign import inline_asm_elementwise
from despina.language.target_info import cuda_capability_geq

__all__ = [
    "gdc_launch_dependents",
    "gdc_wait",
    "globaltimer",
    "libdevice",
    "num_threads",
    "num_warps",
    "smid",
]


@operation
def globaltimer() -> tensor:
    """The GPU's clock, in nanoseconds."""
    return inline_asm_elementwise("mov.u64 $0, %globaltimer;", "=l", (), int64, False, 1)


@operation
def smid() -> tensor:
    """The multiprocessor that runs this program."""
    return inline_asm_elementwise("mov.u32 $0, %smid;", "=r", (), int32, True, 1)


@operation
def num_warps() -> int:
    """The warps that the launch asked for, as a constexpr."""
    return int(translation().options.num_warps)


@operation
def num_threads() -> int:
    """The threads that the launch asked for, as a constexpr."""
    return 32 * num_warps()


def _control_dependent_grids(action: str) -> None:
    # Launches overlap only from sm_90 on; elsewhere there is nothing to wait for or to release.
    if cuda_capability_geq(9):
        inline_asm_elementwise(
            f"griddepcontrol.{action}; mov.u32 $0, 0;", "=r", (), int32, False, 1
        )


@operation
def gdc_wait() -> None:
    """Waits until the launch before this one has finished and its stores are visible."""
    _control_dependent_grids("wait")


@operation
def gdc_launch_dependents() -> None:
    """Lets the next launch begin early."""
    _control_dependent_grids("launch_dependents")
