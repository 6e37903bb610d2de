"""`gluon.nvidia` and its `hopper`: descriptors that the host makes for a Gluon kernel.

They are plain data. Libraries ask for the operations on them, in `gluon.language.nvidia.hopper`,
before they choose such a kernel.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from despina.compat.gluon.ampere import Unavailable
from despina.frontend.signatures import element_size, element_type
from despina.settings import InvalidValue
from despina.tools import tensor_descriptor

hopper = sys.modules[__name__]


@dataclass(frozen=True)
class NVMMASharedLayout:
    """How a block lies in shared memory for the tensor cores."""

    swizzle_byte_width: int
    element_bitwidth: int
    rank: int = 2
    transposed: bool = False
    fp4_padded: bool = False
    cga_layout: Sequence[Sequence[int]] = field(default_factory=list, hash=False)

    get_default_for = Unavailable("NVMMASharedLayout.get_default_for")


@dataclass
class TensorDescriptor:
    base: Any
    shape: Sequence[int]
    strides: Sequence[int]
    block_shape: Sequence[int]
    layout: NVMMASharedLayout
    padding: str = "zero"
    round_f32_to_tf32: bool = False

    def __post_init__(self) -> None:
        extents = self.shape, self.strides, self.block_shape
        tensor_descriptor.TensorDescriptor(
            self.base, *extents, self.padding, self.round_f32_to_tf32
        )
        bits = 8 * element_size(element_type(self.base.dtype))
        if (self.layout.rank, self.layout.element_bitwidth) != (len(self.shape), bits):
            raise InvalidValue(
                f"a descriptor of rank {len(self.shape)} and {bits} bits cannot have {self.layout}"
            )

    @property
    def signature_type(self) -> str:
        element = element_type(self.base.dtype)
        return f"tensordesc<{element}{list(self.block_shape)},{self.layout!r}>"

    @staticmethod
    def from_tensor(
        tensor: Any,
        block_shape: Sequence[int],
        layout: NVMMASharedLayout,
        padding: str = "zero",
        round_f32_to_tf32: bool = False,
    ) -> TensorDescriptor:
        whole = tensor_descriptor.TensorDescriptor.from_tensor(tensor, block_shape)
        return TensorDescriptor(
            tensor, whole.shape, whole.strides, block_shape, layout, padding, round_f32_to_tf32
        )
