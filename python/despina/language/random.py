"""Counter-based random numbers: Philox 4x32 and 4x64 of Salmon et al., "Parallel random numbers:
as easy as 1, 2, 3". One seed and offset always give the same numbers."""

from __future__ import annotations

from typing import Any

from despina.language import math
from despina.language.core import operation, tensor, to_tensor
from despina.language.dtypes import float32, get_int_dtype, uint32, uint64
from despina.language.elementwise import add, maximum, mul, where
from despina.language.shapes import full, zeros_like
from despina.language.values import constexpr

Words = tuple[tensor, tensor, tensor, tensor]

_ROUNDS = 10
N_ROUNDS_DEFAULT = constexpr(_ROUNDS)

# By the width of a word.
_MULTIPLIERS = {32: (0xD2511F53, 0xCD9E8D57), 64: (0xD2E7470EE14C6C93, 0xCA5A826395121157)}
_KEY_STEPS = {32: (0x9E3779B9, 0xBB67AE85), 64: (0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B)}
# The largest fp32 factors that keep the largest signed word below 1.
_TO_UNIT_INTERVAL = {32: 4.6566127342e-10, 64: 1.0842020432385337e-19}


def _word_bits(word: tensor) -> int:
    if not word.dtype.is_int() or word.dtype.int_bitwidth not in _MULTIPLIERS:
        raise TypeError(f"random numbers are made from 32- or 64-bit integers, not {word.dtype}")
    return int(word.dtype.int_bitwidth)


@operation
def philox_impl(
    c0: Any, c1: Any, c2: Any, c3: Any, k0: Any, k1: Any, n_rounds: int = _ROUNDS
) -> Words:
    """Encrypts the unsigned counter (c0, c1, c2, c3) with the key (k0, k1)."""
    bits = _word_bits(c0)
    first, second = (full((), factor, c0.dtype) for factor in _MULTIPLIERS[bits])
    step0, step1 = _KEY_STEPS[bits]
    for _ in range(n_rounds):
        c0, c1, c2, c3 = (
            math.umulhi(c2, second) ^ c1 ^ k0,
            mul(c2, second, sanitize_overflow=False),
            math.umulhi(c0, first) ^ c3 ^ k1,
            mul(c0, first, sanitize_overflow=False),
        )
        k0 = add(k0, step0, sanitize_overflow=False)
        k1 = add(k1, step1, sanitize_overflow=False)
    return c0, c1, c2, c3


@operation
def philox(seed: Any, c0: Any, c1: Any, c2: Any, c3: Any, n_rounds: int = _ROUNDS) -> Words:
    """Four random words, as wide as `c0`, from an integer seed and a counter."""
    seed = to_tensor(seed)
    if not seed.dtype.is_int():
        raise TypeError(f"a seed must be an integer, not {seed.dtype}")
    seed = seed.to(uint64)
    word = get_int_dtype(_word_bits(to_tensor(c0)), signed=False)
    c0, c1, c2, c3 = (to_tensor(part).to(word, bitcast=True) for part in (c0, c1, c2, c3))
    high = (seed >> 32).to(uint32) if word is uint32 else full((1,), 0, uint64)
    return philox_impl(c0, c1, c2, c3, seed.to(word), high, n_rounds)


@operation
def randint4x(seed: Any, offset: Any, n_rounds: int = _ROUNDS) -> Words:
    """Four random uint32 for each offset."""
    offset = to_tensor(offset)
    low = offset.to(uint32)
    zero = zeros_like(low)
    high = (offset >> 32).to(uint32) if offset.dtype.primitive_bitwidth > 32 else zero
    return philox(seed, low, high, zero, zero, n_rounds)


@operation
def randint(seed: Any, offset: Any, n_rounds: int = _ROUNDS) -> tensor:
    """A random uint32 for each offset."""
    return randint4x(seed, offset, n_rounds)[0]


@operation
def uint_to_uniform_float(x: tensor) -> tensor:
    """Spreads random words evenly over [0, 1) in fp32."""
    bits = _word_bits(x)
    signed = x.to(get_int_dtype(bits, signed=True), bitcast=True)
    return where(signed < 0, ~signed, signed).to(float32) * _TO_UNIT_INTERVAL[bits]


@operation
def rand(seed: Any, offset: Any, n_rounds: int = _ROUNDS) -> tensor:
    """A uniform fp32 in [0, 1) for each offset."""
    return uint_to_uniform_float(randint(seed, offset, n_rounds))


@operation
def rand4x(seed: Any, offsets: Any, n_rounds: int = _ROUNDS) -> tuple[tensor, ...]:
    """Four uniform fp32 in [0, 1) for each offset."""
    return tuple(map(uint_to_uniform_float, randint4x(seed, offsets, n_rounds)))


@operation
def pair_uniform_to_normal(u1: tensor, u2: tensor) -> tuple[tensor, tensor]:
    """The Box-Muller transform."""
    radius = math.sqrt(-2.0 * math.log(maximum(1e-7, u1)))
    angle = 6.283185307179586 * u2
    return radius * math.cos(angle), radius * math.sin(angle)


@operation
def randn(seed: Any, offset: Any, n_rounds: int = _ROUNDS) -> tensor:
    """A standard normal fp32 for each offset."""
    return pair_uniform_to_normal(*rand4x(seed, offset, n_rounds)[:2])[0]


@operation
def randn4x(seed: Any, offset: Any, n_rounds: int = _ROUNDS) -> tuple[tensor, ...]:
    """Four standard normal fp32 for each offset."""
    uniform = rand4x(seed, offset, n_rounds)
    return (*pair_uniform_to_normal(*uniform[:2]), *pair_uniform_to_normal(*uniform[2:]))
