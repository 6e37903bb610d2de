"""Exact test data, and what the lowering chose for a kernel."""

import re

import numpy as np

UNTOUCHED = 99


def whole_numbers(*shape, dtype=np.float16, seed=0):
    """Small enough for every sum of products to be exact, so results are compared for equality."""
    return np.random.default_rng([seed, *shape]).integers(-2, 3, shape).astype(dtype)


def untouched(*shape, dtype=np.float32):
    return np.full(shape, UNTOUCHED, dtype)


def product(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


def is_hopper(kernel):
    return kernel.target.backend == "cuda" and kernel.target.arch == 90


def operations(kernel, name):
    """The attributes of each Thread IR operation with this name."""
    pattern = rf"(?:^ *|= ){re.escape(name)}(?= |$)[^\[\n]*(?:\[(.*?)\])?"
    return [found.split(", ") for found in re.findall(pattern, kernel.asm["threads"], re.MULTILINE)]


def widths(kernel, instruction):
    """The sizes in bytes of the kernel's global loads ("ld") or stores ("st")."""
    pattern = rf"\b{instruction}\.global\S*?(?:\.v(\d))?\.[bfsu](\d+)\s"
    found = re.findall(pattern, kernel.asm["ptx"])
    return {int(count or 1) * int(bits) // 8 for count, bits in found}


def assert_tma(kernel, *, loads, stores=None):
    """On Hopper, this many tiles must be loaded, and stored, by TMA."""
    if not is_hopper(kernel):
        return
    # A loaded tile has one buffer. A stored one may have two, but its map tells it apart.
    assert loads == len({buffer for buffer, *_ in operations(kernel, "tensor.load")})
    assert stores in (None, len({map for *_, map in operations(kernel, "tensor.store")}))
