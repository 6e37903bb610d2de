"""A descriptor that is made on the host and passed to a kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from despina.frontend.signatures import block_of, element_size, element_type
from despina.runtime import arrays
from despina.settings import InvalidValue


def strides_of(array: Any) -> Any:
    """In elements."""
    if hasattr(array, "stride"):
        return array.stride()
    return [stride // array.itemsize for stride in array.strides]


@dataclass
class TensorDescriptor:
    """An array that a kernel reads and writes in blocks. Strides count elements.

    Loads beyond `shape` give `padding`, "zero" or "nan", and stores there are dropped.
    """

    base: Any
    shape: Sequence[int]
    strides: Sequence[int]
    block_shape: Sequence[int]
    padding: str = "zero"
    round_f32_to_tf32: bool = False
    """Whether loads round to the nearest tf32, where a dot would cut the rest off."""

    def __post_init__(self) -> None:
        if problem := self._problem():
            raise InvalidValue(f"this descriptor is invalid: {problem}")

    def _problem(self) -> str | None:
        element = element_type(self.base.dtype)
        if not len(self.shape) == len(self.strides) == len(block_of(self)):
            return "shape, strides and block_shape must have one length"
        if not 1 <= len(self.shape) <= 5:
            return f"its rank must be 1 to 5, not {len(self.shape)}"
        if any(extent <= 0 for extent in self.shape):
            return f"its shape must be positive, not {list(self.shape)}"
        if any(extent <= 0 for extent in self.block_shape):
            return f"each of block_shape must be positive, unlike {list(self.block_shape)}"
        if math.prod(self.block_shape) > 1 << 20:
            return "a block holds at most 1048576 elements"
        if self.strides[-1] != 1:
            return "its last axis must be contiguous"
        if any(stride * element_size(element) % 16 for stride in self.strides[:-1]):
            return "its strides must be 16-byte aligned"
        if self.padding not in ("zero", "nan"):
            return f"padding is 'zero' or 'nan', not {self.padding!r}"
        if self.padding == "nan" and element[0] in "iu":
            return "only floats can be padded with NaN"
        if self.round_f32_to_tf32 and element != "fp32":
            return "round_f32_to_tf32 is only supported for float32 tensors"
        is_traced = type(self.base).__name__ in ("FakeTensor", "FunctionalTensor")
        if not is_traced and arrays.inspect_array(self.base).address % 16:
            return "its base must be 16-byte aligned"
        return None

    @staticmethod
    def from_tensor(
        tensor: Any,
        block_shape: Sequence[int],
        padding: str = "zero",
        round_f32_to_tf32: bool = False,
    ) -> TensorDescriptor:
        """Describes the whole of an array."""
        return TensorDescriptor(
            tensor, tensor.shape, strides_of(tensor), block_shape, padding, round_f32_to_tf32
        )
