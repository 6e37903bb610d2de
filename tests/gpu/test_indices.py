"""Index arithmetic is simplified by what its values can be, and keeps its meaning."""

import re

import numpy as np
import pytest
from gpu_support import operations, product, untouched, whole_numbers

import despina
import despina.language as tl

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
DIVISIONS = ("div.s", "div.u", "rem.s", "rem.u")


def truncating(x, divisor):
    """The quotients and remainders, as Python's integers."""
    quotients = [abs(int(each)) // abs(divisor) * (-1 if each < 0 else 1) for each in x]
    quotients = [each if divisor > 0 else -each for each in quotients]
    return quotients, [int(each) - q * divisor for each, q in zip(x, quotients, strict=True)]


def count_divisions(kernel):
    return sum(len(operations(kernel, name)) for name in DIVISIONS)


def is_for_gpu(kernel):
    return "threads" in kernel.asm


@despina.jit
def by_constants(source, out, DIVISORS: tl.constexpr, MASK: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    x = tl.load(source + i)
    if MASK is not None:
        x &= tl.full([], MASK, x.dtype)
    for n in tl.static_range(len(DIVISORS)):
        divisor = tl.full([], DIVISORS[n], x.dtype)
        tl.store(out + 2 * n * BLOCK + i, x // divisor)
        tl.store(out + (2 * n + 1) * BLOCK + i, x % divisor)


def hard_dividends(dtype, divisors, count):
    """A factor that is slightly wrong shows first beside the largest multiples."""
    limits = np.iinfo(dtype)
    values = {limits.min, limits.max}
    for divisor in divisors:
        for limit in (0, limits.min, limits.max, limits.max // 2):
            multiple = truncating([limit], divisor)[0][0] * divisor
            values |= {multiple - 1, multiple, multiple + 1}
    edges = np.array(sorted(v for v in values if limits.min <= v <= limits.max), dtype)
    drawn = np.random.default_rng(0).integers(limits.min, limits.max, count - len(edges), dtype)
    return np.concatenate([edges, drawn])


@pytest.mark.parametrize("masked", [False, True], ids=["any", "non-negative"])
@pytest.mark.parametrize("dtype", INTEGERS, ids=lambda dtype: np.dtype(dtype).name)
def test_division_by_a_constant(device, dtype, masked):
    limits = np.iinfo(dtype)
    most = 2 ** (limits.bits - 1) - 1
    wanted = [2, 3, 7, 12, 64, 127, 641, 2**31 - 1, 2**31, 10**15, most // 2 + 1, most // 2 + 2]
    divisors = [*(each for each in wanted if each < most), most]
    others = [-2, -7, limits.min] if limits.min else [most + 1, limits.max]
    x = hard_dividends(dtype, divisors + others, 256)
    seen = x & dtype(most) if masked else x
    for some in (divisors, others):
        out = np.zeros((len(some), 2, x.size), dtype)
        kernel = by_constants[(1,)](x, out, tuple(some), most if masked else None, x.size)
        assert out.tolist() == [list(truncating(seen, divisor)) for divisor in some]
        if some is divisors and is_for_gpu(kernel):
            assert count_divisions(kernel) == 0


@despina.jit
def coordinates(out, channels, width, WIDE: tl.constexpr, BLOCK: tl.constexpr):
    if WIDE:
        channels = tl.cast(channels, tl.int64)
        width = tl.cast(width, tl.int64)
    flat = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    count = tl.num_programs(0) * BLOCK
    tl.store(out + flat, flat % channels)
    tl.store(out + count + flat, flat // channels % width)
    tl.store(out + 2 * count + flat, flat // channels // width)


@pytest.mark.parametrize("wide", [False, True], ids=["int32", "int64"])
@pytest.mark.parametrize("channels", [3, 48, -16, 2**31, 2**32 + 16, -(2**40), -(2**63)])
def test_coordinates_of_a_flat_index(device, channels, wide):
    flat = np.arange(3 * 1024)
    out = np.zeros((3, flat.size), np.int32)
    coordinates[(3,)](out, channels, 7, wide, 1024)
    pixels, inner = truncating(flat, channels)
    rows, columns = truncating(pixels, 7)
    assert out.tolist() == [inner, columns, rows]


def test_neighbours_share_a_division():
    out = np.zeros((3, 1024), np.int32)
    with despina.use_device("sm_90"):
        kernel = coordinates[(1,)](out, 48, 7, False, 1024, num_warps=8, adjust_warps=False)
    assert count_divisions(kernel) == 4


@despina.jit
def scaled_id(out, FACTOR: tl.constexpr):
    scaled = tl.program_id(0) * FACTOR + tl.arange(0, 256)
    place = out + tl.program_id(0) * 768 + tl.arange(0, 256)
    tl.store(place, scaled // 48)
    tl.store(place + 256, scaled % 64)
    tl.store(place + 512, scaled < 0)


@pytest.mark.parametrize("factor", [2**30, 1103515245])
def test_arithmetic_that_is_no_address_may_wrap(device, factor):
    out = np.zeros((4, 3, 256), np.int32)
    scaled_id[(4,)](out, factor)
    for program, got in enumerate(out):
        scaled = (program * factor + np.arange(256)).astype(np.int32)
        expected = [truncating(scaled, 48)[0], truncating(scaled, 64)[1], (scaled < 0).tolist()]
        assert got.tolist() == expected


@despina.jit
def masked_total(source, out, START: tl.constexpr, STOP: tl.constexpr, STEP: tl.constexpr):
    total = tl.zeros([128], tl.float32)
    for first in range(START, STOP, STEP):
        i = first + tl.arange(0, 128)
        total += tl.load(source + i, (i >= 0) & (i < 512), 1.0)
    tl.store(out + tl.arange(0, 128), total)


@pytest.mark.parametrize(
    ("bounds", "compares"),
    [
        ((0, 512, 128), False),
        ((384, -1, -128), False),
        ((0, 513, 128), True),
        ((1, 512, 128), True),
        ((-1, 384, 128), True),
        ((383, -2, -128), True),
    ],
)
def test_a_mask_that_always_holds_is_dropped(device, bounds, compares):
    source, out = whole_numbers(512, dtype=np.float32), np.zeros(128, np.float32)
    kernel = masked_total[(1,)](source, out, *bounds)
    padded = np.pad(source, 128, constant_values=1)
    np.testing.assert_array_equal(out, sum(padded[128 + n : 256 + n] for n in range(*bounds)))
    if is_for_gpu(kernel):
        assert any(order in operations(kernel, "cmp") for order in (["lt"], ["ge"])) == compares


@despina.jit
def running_maximum(source, out, n):
    most = tl.full([128], 99, tl.float32)
    for first in range(0, n, 128):
        x = tl.load(source + first + tl.arange(0, 128))
        if first == 0:
            most = x
        else:
            most = tl.maximum(most, x)
        tl.store(out + 128 + first + tl.arange(0, 128), most)
    tl.store(out + tl.arange(0, 128), most)


@pytest.mark.parametrize("trips", [-1, 0, 1, 2, 5])
def test_a_first_iteration_that_differs_is_peeled(device, trips):
    source, out = whole_numbers(5, 128, dtype=np.float32), np.zeros((6, 128), np.float32)
    kernel = running_maximum[(1,)](source, out, 128 * trips)
    expected = np.zeros_like(out)
    expected[1 : 1 + max(trips, 0)] = np.maximum.accumulate(source)[: max(trips, 0)]
    expected[0] = expected[trips] if trips > 0 else 99
    np.testing.assert_array_equal(out, expected)
    if is_for_gpu(kernel):
        assert " if " not in kernel.asm["threads"].partition(" for ")[2]


@despina.jit
def count_trips(out, START: tl.constexpr, STOP: tl.constexpr, STEP: tl.constexpr):
    trips = 0
    for _ in range(START, STOP, STEP):
        trips += 1
    tl.store(out, trips)


@pytest.mark.parametrize(
    "bounds", [(0, 2**31 - 1, 2**29), (0, 3 * 2**29 - 1, 2**29), (0, -(2**31), -3 * 2**28)]
)
def test_a_loop_ends_where_its_next_index_would_overflow(device, bounds):
    out = np.zeros(1, np.int32)
    count_trips[(1,)](out, *bounds)
    assert out[0] == len(range(*bounds))


@pytest.mark.parametrize("n", [1, 511, 512, 768, 1023])
def test_registers_beyond_a_constant_bound_are_dropped(device, n):
    @despina.jit
    def copy_some(x, out, N: tl.constexpr):
        index = tl.arange(0, 1024)
        tl.store(out + index, tl.load(x + index, index < N, 7) + 1, index <= N)

    x, out = whole_numbers(n, dtype=np.int32), np.zeros(1024, np.int32)
    kernel = copy_some[(1,)](x, out, n, num_warps=1)
    np.testing.assert_array_equal(out, [*(x + 1), 8, *[0] * (1023 - n)])
    if kernel.target.backend == "cuda" and n in (512, 768):
        assert len(operations(kernel, "load.global")) <= n // 32


@despina.jit
def order_wide(out, bases):
    offsets = tl.arange(0, 1024)
    left = (tl.load(bases) >> 2) + offsets - 5
    right = (tl.load(bases + 1) >> 2) + offsets // 2
    bound = tl.load(bases + 2)
    tl.store(out + offsets, left < right)
    tl.store(out + 1024 + offsets, left >= bound)
    tl.store(out + 2048 + offsets, bound + offsets > left)


@pytest.mark.parametrize("base", [0, -(2**31) - 300, 2**32 - 300, 2**61 - 1, -(2**61)])
@pytest.mark.parametrize("gap", [0, 100, -100, 2**26, -(2**32), 2**32 + 100])
def test_64_bit_indices_compare_rightly_at_any_distance(device, base, gap):
    other, offsets = max(min(base + gap, 2**61 - 1), -(2**61)), np.arange(1024)
    left, right = base + offsets - 5, other + offsets // 2
    for bound in (base + gap, 2**63 - 9, -(2**63)):
        out = np.zeros((3, 1024), np.int8)
        order_wide[(1,)](out, np.array([base * 4, other * 4, bound]))
        np.testing.assert_array_equal(out, [left < right, left >= bound, bound + offsets > left])


@pytest.mark.parametrize("length", [0, 70, 2**40])
def test_a_threads_64_bit_indices_share_their_arithmetic(device, length):
    @despina.jit
    def gather_column(x, out, start, length):
        rows = tl.load(start) + tl.arange(0, 512)
        tl.store(out + tl.arange(0, 512), tl.load(x + rows * 3, rows < length, 0))

    x, out = whole_numbers(520, 3, dtype=np.float32), np.ones(512, np.float32)
    kernel = gather_column[(1,)](x, out, np.array([7]), length, num_warps=1)
    rows = 7 + np.arange(512)
    np.testing.assert_array_equal(out, np.where(rows < length, x[rows, 0], 0))
    if kernel.target.backend == "cuda":
        assert len(re.findall(r"\.[su]64\s", kernel.asm["ptx"])) < 24


@pytest.mark.parametrize("by_scan", [False, True])
def test_rows_whose_sums_wrap_back_into_range(device, by_scan):
    @despina.jit
    def gathered(a, numbers, out, n, BY_SCAN: tl.constexpr):
        rows, columns = tl.arange(0, 128), tl.arange(0, 64)
        first = tl.load(numbers + rows)
        total = tl.zeros([128, 64], tl.float32)
        for step in range(n):
            second = tl.broadcast_to(tl.load(numbers + 128 + step), [128])
            if BY_SCAN:
                row = tl.split(tl.cumsum(tl.join(first, second), 1))[1]
            else:
                wrapped = (first.to(tl.uint32) + second.to(tl.uint32)).to(tl.int32)
                row = tl.where(rows < 64, wrapped, rows)
            left = tl.load(a + row.to(tl.int64)[:, None] * 64 + columns)
            total = tl.dot(left, tl.load(a + columns[:, None] * 64 + columns), total)
        tl.store(out + rows[:, None] * 64 + columns, total)

    a, out, small = whole_numbers(128, 64), untouched(128, 64), np.arange(131) * 7 % 50
    gathered[(1,)](a, (small - 2**31).astype(np.int32), out, 3, by_scan)
    is_summed = by_scan | (np.arange(128) < 64)
    rows = [np.where(is_summed, small[:128] + each, np.arange(128)) for each in small[128:]]
    np.testing.assert_array_equal(out, sum(product(a[each], a[:64]) for each in rows))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
@pytest.mark.parametrize("divisor", [1, 2, 3, 7, 641, 65537, 2**31 - 1, -(2**31), -2, -7])
def test_a_divisor_that_a_loop_does_not_change(device, divisor, dtype):
    @despina.jit
    def divide(x, divisors, quotients, remainders, rows):
        by = tl.load(divisors)
        for row in range(rows):
            i = row * 64 + tl.arange(0, 64)
            dividends = tl.load(x + i)
            tl.store(quotients + i, dividends // by)
            tl.store(remainders + i, dividends % by)

    by = np.array([divisor]).astype(dtype)
    ends = [end // int(by[0]) * int(by[0]) for end in (0, 2**31, -(2**31), 2**32)]
    near = [end + step for end in ends + [2**31, divisor] for step in (-1, 0, 1)]
    x = np.append(near, np.random.default_rng(0).integers(0, 2**32, 128 - len(near))).astype(dtype)
    quotients, remainders = np.zeros_like(x), np.zeros_like(x)
    divide[(1,)](x, by, quotients, remainders, 2)
    expected = np.fmod(x.astype(np.int64), by.astype(np.int64))
    np.testing.assert_array_equal(remainders, expected)
    np.testing.assert_array_equal(quotients, (x - expected) // by.astype(np.int64))
