"""`triton.tools.mxfp`: PyTorch tensors in the microscaling formats, one code to a byte."""

from __future__ import annotations

from typing import Any

import torch

from despina.settings import InvalidValue

_E2M1_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_E8M0_BIAS = 127
_E8M0_NAN = 255


def fp8e8m0_to_float32(scale: Any) -> Any:
    """The powers of two that these bytes stand for."""
    codes = scale.view(torch.uint8)
    powers = torch.exp2(codes.double() - _E8M0_BIAS)
    return torch.where(codes == _E8M0_NAN, torch.nan, powers).float()


class _Codes:
    def __init__(self, data: Any = None, size: Any = None, device: Any = None) -> None:
        if data is None and size is None:
            raise ValueError("give either the values or a size")
        self.device = device if data is None else data.device
        self.size = size if data is None else tuple(data.shape)
        self.data = None if data is None else self._encode(data.float()).to(torch.uint8)

    def _encode(self, values: Any) -> Any:
        raise NotImplementedError

    def _draw(self, lowest: int, highest: int) -> None:
        size = self.size if isinstance(self.size, tuple) else (self.size,)
        self.data = torch.randint(lowest, highest + 1, size, dtype=torch.uint8, device=self.device)


class MXFP4Tensor(_Codes):
    """Values of e2m1: a sign bit above three that choose a magnitude."""

    data: Any

    def _encode(self, values: Any) -> Any:
        magnitudes = torch.tensor(_E2M1_MAGNITUDES, device=values.device)
        distances = (values.abs().nan_to_num(6.0).clamp(max=6.0)[..., None] - magnitudes).abs()
        # The first of two equal distances wins, so even codes go first.
        order = torch.tensor([0, 2, 4, 6, 1, 3, 5, 7], device=values.device)
        return order[distances[..., order].argmin(-1)] + 8 * values.signbit()

    def random(self) -> MXFP4Tensor:
        self._draw(0, 15)
        return self

    def to(self, dtype: Any) -> Any:
        values = [*_E2M1_MAGNITUDES, *(-magnitude for magnitude in _E2M1_MAGNITUDES)]
        return torch.tensor(values, dtype=dtype, device=self.data.device)[self.data.long()]

    def to_packed_tensor(self, dim: int) -> Any:
        """Two codes to a byte along `dim`, the first in the low half."""
        if not -self.data.ndim <= dim < self.data.ndim:
            raise InvalidValue(f"a tensor of rank {self.data.ndim} has no axis {dim} to pack")
        codes = self.data.movedim(dim, -1)
        codes = torch.nn.functional.pad(codes, (0, codes.shape[-1] % 2))
        return (codes[..., 0::2] | codes[..., 1::2] << 4).movedim(-1, dim).contiguous()

    def unpack_packed_tensor(self, packed_tensor: Any, dim: int, original_shape: Any) -> Any:
        packed = packed_tensor.movedim(dim, -1)
        codes = torch.stack([packed & 15, packed >> 4], -1).flatten(-2)
        return codes[..., : original_shape[dim]].movedim(-1, dim).contiguous()


class MXScaleTensor(_Codes):
    """Values of e8m0: powers of two."""

    data: Any

    def _encode(self, values: Any) -> Any:
        codes = (values.log2().floor() + _E8M0_BIAS).clamp(0, _E8M0_NAN - 1)
        return torch.where(values.isfinite() & (values > 0), codes, _E8M0_NAN)

    def random(self, low: float | None = None, high: float | None = None) -> MXScaleTensor:
        bounds = torch.tensor(
            [low or 2.0**-_E8M0_BIAS, high or 2.0**_E8M0_BIAS], dtype=torch.double
        )
        self._draw(*self._encode(bounds).int().tolist())
        return self

    def to(self, dtype: Any) -> Any:
        return fp8e8m0_to_float32(self.data).to(dtype)
