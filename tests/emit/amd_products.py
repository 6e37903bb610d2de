"""Products for both compilers, on whole numbers whose sums are exact in any order."""

import ml_dtypes
import numpy as np

DTYPES = {
    "fp64": np.float64,
    "fp32": np.float32,
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "i8": np.int8,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "fp8e5": ml_dtypes.float8_e5m2,
    "fp8e4b8": ml_dtypes.float8_e4m3fnuz,
    "fp8e5b16": ml_dtypes.float8_e5m2fnuz,
}
OCP = [(a, b) for a in ("fp8e4nv", "fp8e5") for b in ("fp8e4nv", "fp8e5")]
FNUZ = [(a, b) for a in ("fp8e4b8", "fp8e5b16") for b in ("fp8e4b8", "fp8e5b16")]
HALVES = [("fp16", "fp16"), ("bf16", "bf16")]
BYTES = [("i8", "i8")]


def cases(processor, pairs, *shapes):
    return [(processor, *pair, side, depth) for pair in pairs for side, depth in shapes]


#: Every matrix instruction: (processor, the types of A and B, its rows and columns, its K).
INSTRUCTIONS = [
    *cases("gfx90a", [("fp64", "fp64")], (16, 4)),
    *cases("gfx90a", [("fp32", "fp32")], (16, 4), (32, 2)),
    *cases("gfx90a", HALVES + BYTES, (16, 16), (32, 8)),
    *cases("gfx942", BYTES + FNUZ, (16, 32), (32, 16)),
    *cases("gfx950", HALVES + OCP[1:3], (16, 32), (32, 16)),
    *cases("gfx950", BYTES, (16, 64), (32, 32)),
    *cases("gfx950", OCP[1:3], (16, 128), (32, 64)),
    *cases("gfx1151", HALVES + BYTES, (16, 16)),
    *cases("gfx1201", HALVES + BYTES + OCP, (16, 16)),
]
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
FORMATS = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}


def kernels(jit, tl):
    """(product, scaled), in either compiler's language."""

    @jit
    def product(a, b, c, K, SIDE: tl.constexpr, STEP: tl.constexpr):
        across, along = tl.arange(0, SIDE), tl.arange(0, STEP)
        total = tl.zeros((SIDE, SIDE), c.dtype.element_ty)
        for start in range(0, K, STEP):
            k = start + along
            x = tl.load(a + across[:, None] * K + k[None, :], k[None, :] < K, 0.0)
            y = tl.load(b + k[:, None] * SIDE + across[None, :], k[:, None] < K, 0.0)
            total = tl.dot(x, y, total, out_dtype=total.dtype)
        tl.store(c + across[:, None] * SIDE + across[None, :], total)

    @jit
    def scaled(
        a, b, of_a, of_b, c, SIDE: tl.constexpr, K: tl.constexpr, A: tl.constexpr, B: tl.constexpr
    ):
        IN_A: tl.constexpr = K // 2 if A == "e2m1" else K
        IN_B: tl.constexpr = K // 2 if B == "e2m1" else K
        across = tl.arange(0, SIDE)
        groups = across[:, None] * (K // 32) + tl.arange(0, K // 32)[None, :]
        x = tl.load(a + across[:, None] * IN_A + tl.arange(0, IN_A)[None, :])
        y = tl.load(b + across[None, :] * IN_B + tl.arange(0, IN_B)[:, None])
        total = tl.dot_scaled(x, tl.load(of_a + groups), A, y, tl.load(of_b + groups), B)
        tl.store(c + across[:, None] * SIDE + across[None, :], total)

    return product, scaled


def factors(a_type, b_type, side, depth):
    """A, B, room for their product, and the product."""
    rng = np.random.default_rng(0)
    a, b = rng.integers(-8, 9, (side, depth)), rng.integers(-8, 9, (depth, side))
    c = np.zeros((side, side), {"i8": np.int32, "fp64": np.float64}.get(a_type, np.float32))
    return a.astype(DTYPES[a_type]), b.astype(DTYPES[b_type]), c, a @ b


def scaled_factors(a_format, b_format, side, depth):
    """The bytes of A and of B transposed, their scales, room for the product, and the product."""
    rng = np.random.default_rng(0)
    packed, scales, numbers = [], [], []
    for name in (a_format, b_format):
        codes = rng.integers(0, 16, (side, depth), np.uint8)
        if name == "e2m1":
            packed.append(codes[:, ::2] | codes[:, 1::2] << 4)
        else:
            packed.append(E2M1[codes].astype(FORMATS[name]).view(np.uint8))
        scales.append(rng.integers(126, 130, (side, depth // 32), np.uint8))
        numbers.append(E2M1[codes] * np.repeat(2.0 ** (scales[-1] - 127.0), 32, axis=1))
    return *packed, *scales, np.zeros((side, side), np.float32), numbers[0] @ numbers[1].T
