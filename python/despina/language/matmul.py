"""Matrix products. Split-precision and block-scaled ones are expanded into plain ones."""

from __future__ import annotations

import os
from typing import Any

from despina.language import dtypes
from despina.language.core import operation, program, tensor, to_tensor, translation
from despina.language.dtypes import bfloat16, float16, float32, uint8, uint16, uint32
from despina.language.elementwise import add, is_nan, where
from despina.language.shapes import broadcast_to, expand_dims, interleave, reshape, trans

# precision: (parts of each operand, the products of parts to add, smallest first)
_SPLIT_PRECISIONS = {
    "tf32x3": (2, ((1, 0), (0, 1))),
    "bf16x3": (2, ((1, 0), (0, 1))),
    "bf16x6": (3, ((1, 1), (2, 0), (0, 2), (1, 0), (0, 1))),
}
_PRECISIONS = ("ieee", "tf32", *_SPLIT_PRECISIONS)
# Tensor cores sum at least this many 8-bit products in one step.
_FP8_STEP = 32


def _precision(input_precision: str | None, allow_tf32: bool | None) -> str:
    if input_precision is not None and allow_tf32 is not None:
        raise ValueError("give dot either input_precision or allow_tf32, not both")
    options = translation().options
    known = getattr(options, "allowed_dot_input_precisions", None) or _PRECISIONS
    chosen = input_precision or os.environ.get("TRITON_F32_DEFAULT")
    if chosen is None and allow_tf32 is None:
        chosen = getattr(options, "default_dot_input_precision", "tf32")
    name = str(chosen or ("tf32" if allow_tf32 and "tf32" in known else "ieee")).lower()
    if name not in known or name not in _PRECISIONS:
        raise ValueError(f"input_precision must be one of {', '.join(known)}, not {name!r}")
    return name


def _round_to_tf32(x: tensor) -> tensor:
    bits = add(x.to(uint32, bitcast=True), 0x1000, sanitize_overflow=False) & 0xFFFFE000
    return where(is_nan(x), x, bits.to(float32, bitcast=True))


def _parts(x: tensor, precision: str) -> list[tensor]:
    """Narrow values that add up to nearly `x`, largest first."""
    if precision == "tf32x3":
        leading = _round_to_tf32(x)
        return [leading, x - leading]
    parts = [x.to(bfloat16)]
    while len(parts) < _SPLIT_PRECISIONS[precision][0]:
        x = x - parts[-1].to(float32)
        parts.append(x.to(bfloat16))
    return parts


def _split_dot(a: tensor, b: tensor, acc: Any, precision: str) -> tensor:
    builder = program()
    left, right = _parts(a, precision), _parts(b, precision)
    total: Any = None
    for i, j in _SPLIT_PRECISIONS[precision][1]:
        total = builder.dot(left[i], right[j], total, float32, True, 0)
    # The remainder of an infinite operand is NaN, and the leading product alone is right for it.
    total = builder.dot(left[0], right[0], where(is_nan(total), 0.0, total), float32, True, 0)
    if acc is not None and acc.type != total.type:
        raise TypeError(f"this dot gives {total}, but its accumulator is {acc}")
    return total if acc is None else total + acc


def _imprecise_products(limit: int | None, a: tensor) -> int:
    if not a.dtype.is_fp8():
        return 0
    if limit is not None and limit > a.shape[-1]:
        raise ValueError(f"max_num_imprecise_acc ({limit}) must be <= K ({a.shape[-1]})")
    if limit is None:
        limit = getattr(translation().options, "max_num_imprecise_acc_default", None)
    return 0 if limit is None or limit > a.shape[-1] else max(limit, _FP8_STEP)


@operation
def dot(
    input: tensor,
    other: tensor,
    acc: Any = None,
    input_precision: str | None = None,
    allow_tf32: bool | None = None,
    max_num_imprecise_acc: int | None = None,
    out_dtype: Any = None,
) -> tensor:
    """`input @ other + acc`, batched over any leading axes.

    fp32 operands are cut to "tf32" on tensor cores unless `input_precision` is "ieee", "tf32x3",
    "bf16x3" or "bf16x6". `out_dtype` chooses the result's type for fp16 and fp8 operands; by
    default it is the accumulator's, or fp32.
    """
    a, b = to_tensor(input), to_tensor(other)
    precision = _precision(input_precision, allow_tf32)
    if precision in _SPLIT_PRECISIONS and a.dtype is b.dtype is float32:
        return _split_dot(a, b, acc, precision)
    if dtypes.float8e4b15 in (a.dtype, b.dtype):
        translation().warn(
            "the use of fp8e4b15 is deprecated on Hopper and later architectures; "
            "this dot runs in fp16"
        )
    limit = _imprecise_products(max_num_imprecise_acc, a)
    if out_dtype is None:
        out_dtype = float32 if acc is None else to_tensor(acc).dtype
    return program().dot(a, b, acc, out_dtype, precision == "tf32", limit)


_FORMATS = {"e4m3": dtypes.float8e4nv, "e5m2": dtypes.float8e5, "bf16": bfloat16, "fp16": float16}


def _decode_e2m1(pairs: tensor, dtype: Any) -> tensor:
    """Three bits of size, placed across a wider exponent and mantissa, read too small by the
    difference of the biases. Both nibbles of a byte are placed at once, in the halves of a word."""
    # 0.5 starts out subnormal. As a bf16 it is so in f32 too, which other processors may flush.
    if getattr(translation().options, "backend_name", None) != "cuda":
        dtype = float16
    nibbles = pairs.to(uint32) * 0x1001 & 0x000F000F
    shift = dtype.fp_mantissa_width - 1
    word = (nibbles << shift | nibbles << 12) & (0x8000 | 7 << shift) * 0x10001
    low, high = (half.to(uint16).to(dtype, bitcast=True) for half in (word, word >> 16))
    return interleave(low, high) * 2.0 ** (dtype.exponent_bias - 1)


def _decode(x: tensor, format: str, packed_along_last: bool, dtype: Any) -> tensor:
    if format != "e2m1":
        if format not in _FORMATS:
            raise ValueError(f"a format is e2m1, {', '.join(_FORMATS)}, not {format!r}")
        if x.dtype is not _FORMATS[format] and not x.dtype.is_int_unsigned():
            raise TypeError(f"{format} is held in its own dtype or as unsigned bits, not {x.dtype}")
        return x.to(_FORMATS[format], bitcast=True)
    if x.dtype is not uint8:
        raise TypeError(f"e2m1 is packed in pairs in uint8, not in {x.dtype}")
    if not packed_along_last:
        return trans(_decode(trans(x), format, True, dtype))
    return _decode_e2m1(x, dtype)


def _scale_factors(scale: tensor, dtype: Any) -> tensor:
    """Integers are e8m0: an exponent alone, with 255 for NaN."""
    if scale.dtype.is_floating():
        return scale.to(dtype)
    exponent = scale.to(uint8, bitcast=True)
    # The least scale, 2**-127, is subnormal in bf16.
    bits = where(exponent == 0, 0x40, exponent.to(uint16) << 7)
    power = bits.to(bfloat16, bitcast=True)
    return where(exponent == 255, float("nan"), power.to(dtype))


def _scaled(side: str, x: tensor, scale: Any, dtype: Any) -> tensor:
    """Each group of neighbours along K shares a scale. K is the last axis of both sides' scales."""
    x = x.to(dtype)
    if scale is None:
        return x
    *batch, rows, columns = x.shape
    outer, depth = (rows, columns) if side == "lhs" else (columns, rows)
    group = 16 if scale.shape[-1:] == (depth // 16,) else 32
    expected = [*batch, outer, depth // group]
    if list(scale.shape) != expected:
        given = [str(size) for size in scale.shape]
        raise ValueError(f"{side}_scale must be a tensor of shape {expected}. Got {given}")
    factors = _scale_factors(scale, dtype)
    if side == "lhs":
        spread = broadcast_to(expand_dims(factors, -1), (*expected, group))
    else:
        spread = broadcast_to(expand_dims(trans(factors), -2), (*batch, expected[-1], group, outer))
    return x * reshape(spread, x.shape)


@operation
def dot_scaled(
    lhs: tensor,
    lhs_scale: Any,
    lhs_format: str,
    rhs: tensor,
    rhs_scale: Any,
    rhs_format: str,
    acc: Any = None,
    fast_math: bool = False,
    lhs_k_pack: bool = True,
    rhs_k_pack: bool = True,
    out_dtype: Any = float32,
) -> tensor:
    """A product of microscaled operands, computed in bf16, or in fp16 if either format is.

    Formats are "e2m1" (two in each uint8, along K unless `*_k_pack` is off), "e4m3", "e5m2", "bf16"
    and "fp16". Scales have the shapes [M, K / 32] and [N, K / 32], or K / 16, or are None.
    """
    if out_dtype != float32:
        raise ValueError(f"dot_scaled gives float32, not {out_dtype}; convert its result")
    dtype = float16 if "fp16" in (lhs_format, rhs_format) else bfloat16
    a = _scaled("lhs", _decode(lhs, lhs_format, lhs_k_pack, dtype), lhs_scale, dtype)
    b = _scaled("rhs", _decode(rhs, rhs_format, not rhs_k_pack, dtype), rhs_scale, dtype)
    return program().scaled_dot(a, b, acc)
