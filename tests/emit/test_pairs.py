"""Working on two narrow floats at a time changes no bit."""

import numpy as np
import pytest
from test_scalar_ops import samples
from thread_ir import DTYPES, Kernel, simulate, size_of

from despina._native import passes, threads


def check_paired(k, x, scalar, run, instruction):
    out = np.zeros(128, DTYPES[scalar])
    expected, _ = simulate(k.function(), out, x)
    paired = k.function()
    passes.run(paired, ["pair_halves"])
    paired.verify()
    actual, _ = run(paired, out, x)
    np.testing.assert_array_equal(actual.astype(np.float64), expected.astype(np.float64))
    assert (instruction is None) == ("_pairs" not in str(paired) and ".pair" not in str(paired))
    assert (instruction or "") in threads.ptx(paired, 90).text


def four_parts(k, scalar):
    (word,) = k.load("%x", k.thread, f"i{32 * size_of(scalar)}")
    return k.many("unpack", [scalar] * 4, word)


def store_packed(k, halves):
    k.store("%out", k.thread, k.op("pack", "i64", *halves))


@pytest.mark.parametrize("scalar", ["f16", "bf16"])
def test_arithmetic(scalar, run):
    k = Kernel({"out": "ptr", "x": "ptr"})
    parts = four_parts(k, scalar)
    sums = [k.op("fadd", scalar, part, k.const(scalar, 1.5)) for part in parts]
    least = [k.op("fmin", scalar, total, parts[0]) for total in sums]
    store_packed(k, [k.op("fma", scalar, a, b, a) for a, b in zip(least, parts[::-1], strict=True)])
    check_paired(k, samples(scalar, 0)[::32], scalar, run, f"fma.rn.{scalar}x2")


@pytest.mark.parametrize("to", ["f16", "bf16", "f32"])
@pytest.mark.parametrize(("scalar", "instruction"), [("f8e4", "f16x2.e4m3x2"), ("f8e5", "prmt")])
def test_widening(scalar, instruction, to, run):
    k = Kernel({"out": "ptr", "x": "ptr"})
    k.store(
        "%out", k.thread, *(k.op("fconvert", to, x, at=["nearest"]) for x in four_parts(k, scalar))
    )
    x = np.arange(1, 256, 2, dtype=np.uint8)
    check_paired(k, x, to, run, instruction)


@pytest.mark.parametrize(
    ("steps", "conversion", "scalar", "is_small"),
    [
        ([], "stof", "f16", True),
        ([], "utof", "f16", True),
        ([], "stof", "bf16", False),
        ([("and", 15), ("sub", 8)], "stof", "bf16", True),
        ([("and", 15), ("sub", 8)], "utof", "bf16", False),
        ([("and", 127), ("add", 100)], "stof", "bf16", False),
        ([("shr.s", 1)], "stof", "bf16", True),
        ([("shr.u", 1)], "utof", "bf16", False),
        ([("shr.u", 2)], "utof", "bf16", True),
    ],
)
def test_small_integers(steps, conversion, scalar, is_small, run):
    k = Kernel({"out": "ptr", "x": "ptr"})
    parts = four_parts(k, "i8")
    for mnemonic, constant in steps:
        parts = [k.op(mnemonic, "i8", part, k.const("i8", constant)) for part in parts]
    store_packed(k, [k.op(conversion, scalar, part) for part in parts])
    for start in (0, 128):
        x = np.arange(start, start + 128, dtype=np.uint8)
        check_paired(k, x, scalar, run, f"sub.{scalar}x2" if is_small else None)
