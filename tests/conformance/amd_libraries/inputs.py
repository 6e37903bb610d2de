"""Random inputs, and the numbers that quantised ones stand for."""

import torch

FP8 = torch.float8_e4m3fn
E2M1 = torch.tensor([sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)])


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape).to(dtype)


def integers(values):
    return torch.as_tensor(values).to(torch.int32)


def random_bytes(*shape, low=0, high=256):
    return torch.randint(low, high, shape, dtype=torch.uint8)


def decoded_pairs(pairs):
    return E2M1[torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2).long()]


def nvfp4(*shape):
    """Pairs, their e4m3 scales as bytes, and the numbers."""
    pairs = random_bytes(*shape[:-1], shape[-1] // 2)
    scales = random_bytes(*shape[:-1], shape[-1] // 16, low=0x20, high=0x30)
    return pairs, scales, decoded_pairs(pairs) * scales.view(FP8).float().repeat_interleave(16, -1)


def mxfp8(*shape, group=32):
    """Elements, their e8m0 scales, and the numbers."""
    elements = normal(*shape, dtype=FP8)
    scales = random_bytes(*shape[:-1], shape[-1] // group, low=125, high=128)
    powers = torch.exp2(scales.float() - 127).repeat_interleave(group, -1)
    return elements, scales, elements.float() * powers
