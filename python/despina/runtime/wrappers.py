"""Stand-ins for arrays: one with another element type, and one with no memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any


class MockTensor:
    """Takes an array's place in `warmup`, as one that is aligned."""

    def __init__(self, dtype: Any, shape: Sequence[int] | None = None) -> None:
        self.dtype = dtype
        self.shape = [1] if shape is None else shape

    @staticmethod
    def wrap_dtype(arg: Any) -> Any:
        """Turns a PyTorch or NumPy dtype into a stand-in, and leaves anything else alone."""
        names = {(base.__module__, base.__name__) for base in type(arg).__mro__}
        return MockTensor(arg) if names & {("torch", "dtype"), ("numpy", "dtype")} else arg

    def stride(self) -> tuple[int, ...]:
        return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    @staticmethod
    def data_ptr() -> int:
        return 0


class TensorWrapper:
    """An array whose elements a kernel sees as `dtype`. Its other attributes are the array's."""

    def __init__(self, base: Any, dtype: Any) -> None:
        self.base = base
        self.dtype = dtype

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "base":
            raise AttributeError(name)
        return getattr(self.base, name)

    def __str__(self) -> str:
        return f"TensorWrapper[{self.dtype}]({self.base})"

    def cpu(self) -> TensorWrapper:
        return TensorWrapper(self.base.cpu(), self.dtype)

    def to(self, device: Any) -> TensorWrapper:
        return TensorWrapper(self.base.to(device), self.dtype)

    def clone(self) -> TensorWrapper:
        return TensorWrapper(self.base.clone(), self.dtype)

    def new_empty(self, sizes: Any) -> TensorWrapper:
        return TensorWrapper(self.base.new_empty(sizes), self.dtype)

    def copy_(self, other: TensorWrapper) -> None:
        self.base.copy_(other.base)


def reinterpret(tensor: Any, dtype: Any) -> Any:
    """The same memory, with elements of another type."""
    if isinstance(tensor, TensorWrapper):
        tensor = tensor.base
        if dtype is tensor.dtype:
            return tensor
    if not hasattr(tensor, "data_ptr") and not hasattr(tensor, "__dlpack__"):
        raise TypeError(f"only an array can be reinterpreted, not a {type(tensor).__name__}")
    return TensorWrapper(tensor, dtype)
