"""`gluon.nvidia`: descriptors that the host makes for a Gluon kernel."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from despina.frontend.signatures import descriptor_type, element_size, element_type
from despina.gluon.shared_layouts import NVMMASharedLayout
from despina.language.values import plain
from despina.settings import InvalidValue
from despina.tools import tensor_descriptor

hopper = blackwell = sys.modules[__name__]

_MOST_PIXELS = 1024
_LONGEST_STEP = 8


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
        if (self.layout.rank, self.layout.element_bitwidth) != (len(block_shape), bits):
            raise InvalidValue(
                f"blocks of rank {len(block_shape)} and {bits} bits cannot have {self.layout}"
            )
        if self.layout.fp4_padded and (shape[-1] % 64 or any(n % 32 for n in strides[:-1])):
            raise InvalidValue(
                "with fp4_padded, rows must be multiples of 64 bytes and strides of 32, "
                f"unlike the shape {list(shape)} and the strides {list(strides)}"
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


class TensorDescriptorIm2Col(TensorDescriptor):
    """Images with their channels last, from which TMA loads blocks of pixels by channels.

    Pixels follow each other at `element_strides`, within bounds that lie so far past an image's
    first and last pixels as the two corners say.
    """

    mode = "im2col"

    def __init__(
        self,
        base: Any,
        shape: Sequence[int],
        strides: Sequence[int],
        block_shape: Sequence[int],
        layout: NVMMASharedLayout,
        padding: str = "zero",
        round_f32_to_tf32: bool = False,
        element_strides: Sequence[int] | None = None,
        pixel_box_lower_corner: Sequence[int] | None = None,
        pixel_box_upper_corner: Sequence[int] | None = None,
    ) -> None:
        self.element_strides = element_strides
        self.pixel_box_lower_corner = pixel_box_lower_corner or ()
        self.pixel_box_upper_corner = pixel_box_upper_corner or ()
        super().__init__(base, shape, strides, block_shape, layout, padding, round_f32_to_tf32)

    def _problem(self) -> str | None:
        rank, corners = len(self.shape), (self.pixel_box_lower_corner, self.pixel_box_upper_corner)
        if not 3 <= rank <= 5:
            return f"im2col takes a rank of 3 to 5, not {rank}"
        if len(self.block_shape) != 2 or self.block_shape[0] > _MOST_PIXELS:
            return f"block_shape is up to {_MOST_PIXELS} pixels by channels, not {self.block_shape}"
        if any(len(corner) != rank - 2 for corner in corners):
            return f"pixel_box_lower_corner and pixel_box_upper_corner need {rank - 2} numbers each"
        # The numbers of a corner share 16 bits.
        limit = 1 << (16 // (rank - 2) - 1)
        if not all(-limit <= number < limit for corner in corners for number in corner):
            return f"the corners must be from {-limit} to {limit - 1}"
        if any(n + high <= low for n, low, high in zip(self.shape[1:-1], *corners, strict=True)):
            return "no pixel lies between the corners"
        steps = self.element_strides or [1] * rank
        if len(steps) != rank or steps[-1] != 1 or not all(0 < s <= _LONGEST_STEP for s in steps):
            return f"element_strides takes {rank} numbers from 1 to {_LONGEST_STEP}, and ends in 1"
        return super()._problem()

    @property
    def walk(self) -> list[int]:
        """Each axis's step and corners, from the innermost. Code is compiled for them."""
        steps = self.element_strides or [1] * len(self.shape)
        lower, upper = [0, *self.pixel_box_lower_corner, 0], [0, *self.pixel_box_upper_corner, 0]
        axes = list(zip(steps, lower, upper, strict=False))
        return [int(number) for axis in reversed(axes) for number in axis]

    @property
    def signature_type(self) -> str:
        element, block = element_type(self.base.dtype), ", ".join(map(str, self.block_shape))
        return f"tensordesc_im2col<{element}[{block}],input_rank={len(self.shape)},{self.layout!r}>"

    @staticmethod
    def from_tensor(  # type: ignore[override]
        tensor: Any, block_shape: Sequence[int], layout: Any, *rest: Any, **choices: Any
    ) -> TensorDescriptorIm2Col:
        """Describes the whole of an array. The other arguments are the constructor's."""
        strides = tensor_descriptor.strides_of(tensor)
        return TensorDescriptorIm2Col(
            tensor, tensor.shape, strides, block_shape, layout, *rest, **choices
        )
