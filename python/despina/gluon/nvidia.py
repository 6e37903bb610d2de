"""`gluon.nvidia`: descriptors that the host makes for a Gluon kernel."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from despina.frontend.signatures import descriptor_type, element_size, element_type
from despina.gluon.absent import Absent
from despina.gluon.shared_layouts import NVMMASharedLayout
from despina.language.values import plain
from despina.settings import InvalidValue
from despina.tools import tensor_descriptor

hopper = blackwell = sys.modules[__name__]

TensorDescriptorIm2Col = Absent("TensorDescriptorIm2Col", "TMA's im2col mode")


class TensorDescriptor(tensor_descriptor.TensorDescriptor):
    """An array that TMA copies in blocks, which lie in shared memory as `layout` says."""

    mode = "tiled"

    def __init__(
        self,
        base: Any,
        shape: Sequence[int],
        strides: Sequence[int],
        block_shape: Sequence[int],
        layout: NVMMASharedLayout,
        padding: str = "zero",
        round_f32_to_tf32: bool = False,
    ) -> None:
        super().__init__(base, shape, strides, block_shape, padding, round_f32_to_tf32)
        self.layout = plain(layout)
        if not isinstance(self.layout, NVMMASharedLayout):
            raise InvalidValue(f"a descriptor takes an NVMMASharedLayout, not {layout!r}")
        bits = 8 * element_size(element_type(base.dtype))
        if (self.layout.rank, self.layout.element_bitwidth) != (len(shape), bits):
            raise InvalidValue(
                f"a descriptor of rank {len(shape)} and {bits} bits cannot have {self.layout}"
            )

    @property
    def signature_type(self) -> str:
        """As Triton spells it."""
        block, _, rest = descriptor_type(self, element_type(self.base.dtype)).partition("]")
        return f"{block.replace(',', ', ')}]{rest.partition('NVMMA')[0]}{self.layout!r}>"

    @staticmethod
    def from_tensor(  # type: ignore[override]
        tensor: Any,
        block_shape: Sequence[int],
        layout: NVMMASharedLayout,
        padding: str = "zero",
        round_f32_to_tf32: bool = False,
    ) -> TensorDescriptor:
        """Describes the whole of an array."""
        strides = tensor_descriptor.strides_of(tensor)
        return TensorDescriptor(
            tensor, tensor.shape, strides, block_shape, layout, padding, round_f32_to_tf32
        )
