"""Forms of PTX that ptxas gets wrong, and that the emitter must therefore avoid."""

import re

import numpy as np
import pytest
from thread_ir import DTYPES, Kernel

import despina
import despina.language as tl
from despina._native import passes, threads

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
        passes.run(function, ["pair_halves"])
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


def test_a_clamped_index_is_compared_with_the_index(device):
    @despina.jit
    def is_inside(x, out, last):
        index = tl.load(x + tl.arange(0, 128))
        last, first = last.to(index.dtype), tl.zeros([], index.dtype)
        tl.store(out + tl.arange(0, 128), tl.maximum(tl.minimum(index, last), first) == index)

    for dtype in (np.int16, np.int32):
        x, out = np.arange(-64, 64, dtype=dtype), np.zeros(128, np.bool_)
        kernel = is_inside[(1,)](x, out, 20)
        np.testing.assert_array_equal(out, (x >= 0) & (x <= 20))
        assert kernel.target.backend != "cuda" or "setp.eq" not in kernel.asm["ptx"]


@pytest.mark.parametrize("count", [1, 2, 5, 31])
def test_a_signed_shift_keeps_a_sign_that_is_known(device, count):
    @despina.jit
    def shift(x, out, COUNT: tl.constexpr):
        at = tl.arange(0, 128)
        shifted = (tl.load(x + at) | -(2**31)) >> COUNT
        tl.store(out + at, tl.where(shifted < -(2**20), shifted, shifted & 0x40000000))

    x, out = np.arange(128, dtype=np.int32) * 16_000_001, np.zeros(128, np.int32)
    kernel = shift[(1,)](x, out, count)
    shifted = (x | -(2**31)) >> count
    np.testing.assert_array_equal(out, np.where(shifted < -(2**20), shifted, shifted & 0x40000000))
    assert kernel.target.backend != "cuda" or "shr.s32" not in kernel.asm["ptx"]


def test_no_comparison_holds_of_a_nan_whose_range_seems_known(device):
    @despina.jit
    def compare(x, out):
        at = tl.arange(0, 128)
        value = tl.load(x + at)
        tl.store(out + at, value * value >= 0)
        tl.store(out + 128 + at, -1 < tl.abs(value))
        tl.store(out + 256 + at, -tl.abs(value) < 1)
        tl.store(out + 384 + at, tl.exp2(value) >= 0)
        tl.store(out + 512 + at, tl.where(value > 1, 1.0, tl.abs(value)) * 0 == 0)
        tl.store(out + 640 + at, ~(tl.sin(value) * 0 != 0))

    x, out = np.linspace(-2, 2, 128, dtype=np.float32), np.zeros((6, 128), np.bool_)
    x[::3] = np.nan
    kernel = compare[(1,)](x, out)
    np.testing.assert_array_equal(out, np.tile(~np.isnan(x), (6, 1)))
    if kernel.target.backend == "cuda":
        assert not re.search(r"setp\.[lg][te]\.f32 %p\d+,(0f|%r\d+,0f)", kernel.asm["ptx"])


def test_the_first_largest_may_be_a_masked_zero(device):
    @despina.jit
    def largest(x, out):
        rows, columns = tl.arange(0, 4)[:, None], tl.arange(0, 128)
        tile = tl.load(x + rows * 128 + columns, rows < 1, 0)
        tl.store(out + columns, tl.argmax(tile, 0))

    x, out = np.arange(-64, 64, dtype=np.int32), np.zeros(128, np.int32)
    largest[(1,)](x, out)
    np.testing.assert_array_equal(out, x < 0)


@pytest.mark.parametrize("way", ["while", "for", "if", "return"])
def test_sums_keep_their_value_around_a_dot_that_is_never_reached(device, way):
    @despina.jit
    def never(a, out, n, WAY: tl.constexpr):
        square = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
        total = tl.full([64, 64], 3.0, tl.float32)
        zero = n * 2 & 1
        if WAY == "while":
            while zero > 0:
                total = tl.dot(tl.load(a + square), tl.load(a + square), total)
                zero -= 1
        elif WAY == "for":
            for _ in tl.range(zero, num_stages=1):
                total = tl.dot(tl.load(a + square), tl.load(a + square), total)
        elif WAY == "if":
            if zero > 0:
                total = tl.dot(tl.load(a + square), tl.load(a + square), total)
        elif n > 10:
            if zero == 0:
                return
            total = tl.dot(tl.load(a + square), tl.load(a + square), total)
        tl.store(out + square, total)

    out = np.zeros((64, 64), np.float32)
    kernel = never[(1,)](np.ones((64, 64), np.float16), out, 7, way)
    np.testing.assert_array_equal(out, 3)
    if kernel.target.backend == "cuda" and kernel.target.arch == 90:
        guards = re.findall("%dynamic_smem_size", kernel.asm["ptx"])
        assert len(guards) == (2 if way == "return" else 1)


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.uint32, np.int64])
@pytest.mark.parametrize("way", ["maximum", "minimum", "where", "loop", "product"])
def test_a_negation_survives_a_chain_of_extremes(device, way, dtype):
    @despina.jit
    def chain(x, out, n, WAY: tl.constexpr):
        i = tl.arange(0, 128)
        a, b, c = tl.load(x + i), tl.load(x + 128 + i), tl.load(x + 256 + i)
        minus_b = (b.to(tl.int64) * -1).to(b.dtype) if WAY == "product" else -b
        if WAY == "minimum":
            a = tl.minimum(tl.minimum(a, minus_b), c)
        elif WAY == "where":
            a = tl.where(a > minus_b, a, minus_b)
            a = tl.where(a > c, a, c)
        elif WAY == "loop":
            for _ in range(n):
                a = tl.maximum(tl.maximum(a, minus_b), c)
        else:
            a = tl.maximum(tl.maximum(a, minus_b), c)
        tl.store(out + i, a)

    x = np.random.default_rng(0).integers(-100, 100, (3, 128)).astype(dtype)
    out = np.zeros(128, dtype)
    kernel = chain[(1,)](x, out, 5, way)
    extreme = np.min if way == "minimum" else np.max
    np.testing.assert_array_equal(out, extreme([x[0], -x[1], x[2]], axis=0))
    assert kernel.target.backend != "cuda" or "%dynamic_smem_size" in kernel.asm["ptx"]


def test_extremes_of_loaded_numbers_stay_single_instructions():
    @despina.jit
    def clamp(x, out, last):
        i = tl.arange(0, 128)
        tl.store(out + i, tl.maximum(tl.minimum(tl.load(x + i) * 2 + i, last), 0))

    with despina.use_device("sm_90"):
        ptx = clamp[(1,)](*np.zeros((2, 128), np.int32), 7, adjust_warps=False).asm["ptx"]
    assert re.findall(r"^(min|max|selp)\.", ptx, re.MULTILINE) == ["min", "max"]


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
def test_a_negated_distance_is_compared_with_a_constant(device, dtype):
    @despina.jit
    def is_near(x, out):
        i = tl.arange(0, 128)
        distance = tl.abs(tl.load(x + i))
        tl.store(out + i, -distance > -5)
        tl.store(out + 128 + i, distance < 0)

    x, out = np.arange(-64, 64, dtype=dtype), np.zeros((2, 128), np.bool_)
    x[0] = np.iinfo(dtype).min
    kernel = is_near[(1,)](x, out)
    np.testing.assert_array_equal(out, [-abs(x) > -5, abs(x) < 0])
    assert kernel.target.backend != "cuda" or "abs.s" not in kernel.asm["ptx"]


def test_the_least_int16_wraps_when_negated(device):
    @despina.jit
    def widened(x, out):
        i = tl.arange(0, 128)
        number = tl.load(x + i)
        tl.store(out + i, (-number).to(tl.int32))
        tl.store(out + 128 + i, tl.abs(number).to(tl.int32))

    x, out = np.arange(-(2**15), 2**15, 512, dtype=np.int16), np.zeros((2, 128), np.int32)
    kernel = widened[(1,)](x, out)
    np.testing.assert_array_equal(out, [-x, abs(x)])
    assert kernel.target.backend != "cuda" or "sub.s16" not in kernel.asm["ptx"]


def test_an_unsigned_maximum_follows_a_signed_minimum(device):
    @despina.jit
    def mixed(x, out):
        i = tl.arange(0, 128)
        below = tl.minimum(tl.load(x + i), 0).to(tl.uint32)
        tl.store(out + i, tl.maximum(below, tl.zeros([], tl.uint32)))

    x, out = np.arange(-64, 64, dtype=np.int32), np.zeros(128, np.uint32)
    kernel = mixed[(1,)](x, out)
    np.testing.assert_array_equal(out, np.minimum(x, 0).astype(np.uint32))
    assert kernel.target.backend != "cuda" or "max.u32" not in kernel.asm["ptx"]


@pytest.mark.parametrize(
    ("rows", "maxnreg", "asks"), [(16, None, False), (256, None, True), (256, 128, False)]
)
def test_a_kernel_that_is_sure_to_spill_asks_for_every_register(rows, maxnreg, asks):
    @despina.jit
    def normalise(x, ROWS: tl.constexpr):
        pointers = x + tl.arange(0, ROWS)[:, None] * 128 + tl.arange(0, 128)
        tile = tl.load(pointers)
        tl.store(pointers, tile / tl.sum(tile))

    x = np.ones((rows, 128), np.float32)
    with despina.use_device("sm_90"):
        ptx = normalise[(1,)](x, rows, num_warps=1, maxnreg=maxnreg).asm["ptx"]
    assert (".minnctapersm 1" in ptx) == asks


@pytest.mark.parametrize("by_product", [False, True])
def test_the_low_half_of_an_int64_is_negated_before_it_is_shifted(device, by_product):
    @despina.jit
    def shifted(x, out, BY_PRODUCT: tl.constexpr):
        i = tl.arange(0, 128)
        low = tl.load(x + i).to(tl.int32)
        tl.store(out + i, ((low * -1 if BY_PRODUCT else -low) >> 3) + i)

    x, out = np.arange(-64, 64), np.zeros(128, np.int32)
    kernel = shifted[(1,)](x, out, by_product)
    np.testing.assert_array_equal(out, (-x >> 3) + np.arange(128))
    assert kernel.target.backend != "cuda" or "not.b32" in kernel.asm["ptx"]


def test_constants_stay_apart_where_paths_meet(device):
    @despina.jit
    def joined(out, n):
        flipped, chosen = 0x7FFFFFFF, 0x3F800000
        for _ in range(n):
            flipped = ~flipped
        if n > 2:
            tl.store(out + 2, n)
            chosen = -1
        tl.store(out, flipped)
        tl.store(out + 1, chosen)

    out = np.zeros(3, np.int32)
    kernel = joined[(1,)](out, 3)
    np.testing.assert_array_equal(out, [-(2**31), -1, 3])
    assert kernel.target.backend != "cuda" or kernel.asm["ptx"].count("%dynamic_smem_size") == 2


def test_short_remainders_are_not_computed_in_pairs(device):
    @despina.jit
    def scatter(out):
        i = tl.arange(0, 512)
        tl.store(out + i, (i * 7 + 1) % 600)

    out = np.zeros(512, np.int32)
    kernel = scatter[(1,)](out, num_warps=1)
    np.testing.assert_array_equal(out, (np.arange(512) * 7 + 1) % 600)
    assert kernel.target.backend != "cuda" or "16x2" not in kernel.asm["ptx"]


def test_ties_between_the_least_int16_survive_shuffles(device):
    @despina.jit
    def further(a, i, b, j):
        size_a, size_b = tl.abs(a).to(tl.uint16), tl.abs(b).to(tl.uint16)
        takes_a = (size_a > size_b) | ((size_a == size_b) & (i < j))
        return tl.where(takes_a, a, b), tl.where(takes_a, i, j)

    @despina.jit
    def furthest(x, out):
        i = tl.arange(0, 256)
        _, place = tl.reduce((tl.load(x + i), i), 0, further)
        tl.store(out, place)

    x, out = np.arange(-128, 128, dtype=np.int16), np.zeros(1, np.int32)
    x[37::9] = -(2**15)
    furthest[(1,)](x, out)
    assert out[0] == 37
