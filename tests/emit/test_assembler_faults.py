"""Forms of PTX that ptxas gets wrong, and that the emitter must therefore avoid."""

import re

import numpy as np
import pytest
from thread_ir import DTYPES, Kernel

from despina._native import threads

OTHER = 0x38404448
#: How the eight bytes are loaded: the type of a word, and how many.
LOADS = [("i32", 2), ("i16", 4), ("i64", 1)]


def never_loading_kernel(scalar, word, count, paired):
    """Widens the `other` of a load whose mask only the assembler can prove false."""
    k = Kernel({"out": "ptr", "x": "ptr"})
    never = k.compare("lt.u", k.int("sub", k.int("and", k.thread, 3), 16), 16)
    others = np.array([OTHER] * 2, np.int32).view(DTYPES[word])
    operands = ["%x", never, *(k.const(word, other) for other in others)]
    parts = k.many("load.global", [word] * count, *operands, at=[0, "none", "normal", "plain"])
    if word == "i64":
        parts = k.many("unpack", ["i16"] * 4, *parts)
    per_part = 8 // len(parts)
    numbers = [x for part in parts for x in k.many("unpack", [scalar] * per_part, part)]
    for place, number in enumerate(numbers):
        k.store("%out", place, k.op("fconvert", "f32", number, at=["nearest"]))
    function = k.function()
    if paired:
        threads.pair_halves(function)
    return function


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize(("word", "count"), LOADS)
@pytest.mark.parametrize("scalar", ["f8e4", "f8e5"])
def test_widening_the_other_of_a_dead_load(scalar, word, count, paired, run):
    function = never_loading_kernel(scalar, word, count, paired)
    out, _ = run(function, np.zeros(8, np.float32), np.zeros(1, np.int64))
    expected = np.array([OTHER] * 2, np.int32).view(DTYPES[scalar]).astype(np.float32)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize(("word", "count"), LOADS)
def test_e4m3_is_never_widened_from_a_high_half(word, count, paired, assembles):
    ptx = threads.ptx(never_loading_kernel("f8e4", word, count, paired), 90)
    sources = re.findall(r"cvt.rn.f16x2.e4m3x2 %r\d+,(%h\d+);", ptx.text)
    assert sources
    for source in sources:
        assert re.search(rf"\n(and.b16|cvt.u16.u32) {source},", ptx.text)
    assembles(ptx)
