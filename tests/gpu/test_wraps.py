"""`index % bound` in an address becomes a mask, unless the wrapped elements can be noticed."""

import numpy as np
import pytest
from gpu_support import (
    UNTOUCHED,
    assert_tma,
    operations,
    product,
    untouched,
    whole_numbers,
    widths,
)

import despina
import despina.language as tl

M, N, K = 37, 48, 96
EDGE = np.arange(64)
HOPPER = despina.GPUTarget("cuda", 90, 32)

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*negative quotient")


@despina.jit
def wrapped(index, bound, SELECTS: tl.constexpr):
    return tl.where(index < bound, index, 0) if SELECTS else index % bound


@despina.jit
def wrapped_product(a, b, out, m, n, k, USE: tl.constexpr, SELECTS: tl.constexpr = False):
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)
    depth = tl.arange(0, 32)
    lefts = a + wrapped(rows, m, SELECTS)[:, None] * k + depth[None, :]
    rights = b + depth[:, None] * n + wrapped(columns, n, SELECTS)[None, :]
    total = tl.zeros([64, 64], tl.float32)
    for _ in range(0, k, 32):
        total = tl.dot(tl.load(lefts), tl.load(rights), total)
        lefts += 32
        rights += 32 * n
    bound = m
    if USE == "sum along rows":
        total += tl.sum(total, 0)[None, :]
    elif USE == "sum along columns":
        total += tl.sum(total, 1)[:, None]
    elif USE == "scan":
        total = tl.cumsum(total, 0, reverse=True)
    elif USE == "transpose":
        total = total.T
    elif USE == "looser mask":
        bound = m + 5
    elif USE == "no mask":
        bound = 64
    inside = (rows[:, None] < bound) & (columns[None, :] < n)
    tl.store(out + rows[:, None] * 64 + columns[None, :], total, inside)


@pytest.mark.parametrize(
    ("use", "result", "rows", "by_tma"),
    [
        ("plain", lambda total: total, M, 2),
        ("sum along rows", lambda total: total + total.sum(0), M, 1),
        ("sum along columns", lambda total: total + total.sum(1, keepdims=True), M, 1),
        ("scan", lambda total: total[::-1].cumsum(0)[::-1], M, 0),
        ("transpose", lambda total: total.T, M, 0),
        ("looser mask", lambda total: total, M + 5, 1),
        ("no mask", lambda total: total, 64, 1),
    ],
)
@pytest.mark.parametrize("selects", [False, True], ids=["remainder", "where"])
def test_wrapped_operands(device, use, result, rows, by_tma, selects):
    a, b, out = whole_numbers(M, K), whole_numbers(K, N), untouched(64, 64)
    assert_tma(wrapped_product[(1, 1)](a, b, out, M, N, K, use, selects), loads=by_tma)
    expected = untouched(64, 64)
    i, j = (np.where(EDGE < bound, EDGE, 0) if selects else EDGE % bound for bound in (M, N))
    total = product(a[i], b[:, j])
    expected[:rows, :N] = result(total)[:rows, :N]
    np.testing.assert_array_equal(out, expected)


def test_a_wrap_along_the_depth_of_a_dot(device):
    @despina.jit
    def repeated(a, b, out, k):
        edge = tl.arange(0, 32)
        left = tl.load(a + edge[:, None] * k + (edge % k)[None, :])
        right = tl.load(b + edge[:, None] * 32 + edge[None, :])
        tl.store(out + edge[:, None] * 32 + edge[None, :], tl.dot(left, right), edge[None, :] < k)

    a, b, out = whole_numbers(32, 20), whole_numbers(32, 32), untouched(32, 32)
    repeated[(1,)](a, b, out, 20)
    total = product(a[:, np.arange(32) % 20], b)
    np.testing.assert_array_equal(out, np.where(np.arange(32) < 20, total, UNTOUCHED))


@despina.jit
def from_quotient(x, out, n, dividend, divisor):
    lanes = tl.arange(0, 64)
    tl.store(out + lanes, tl.load(x + 256 + (dividend // divisor * 64 + lanes) % n))


def test_an_index_made_from_a_quotient(device):
    x, out = np.arange(512, dtype=np.float32), untouched(64)
    from_quotient[(1,)](x, out, 144, 7, 3)
    np.testing.assert_array_equal(out, 256 + (128 + np.arange(64)) % 144)


def test_an_index_made_from_a_negative_quotient(device):
    x, out = np.arange(512, dtype=np.float32), untouched(64)
    from_quotient[(1,)](x, out, 48, 6, -2)
    np.testing.assert_array_equal(out, 256 + np.fmod(np.arange(64) - 192, 48))


@pytest.mark.parametrize("bound", [144, -144])
def test_a_bound_of_unknown_sign(device, bound):
    @despina.jit(do_not_specialize=["n"])
    def in_sixteens(x, out, n, dividend, divisor):
        lanes = tl.arange(0, 1024)
        tl.store(out + lanes, tl.load(x + (dividend // divisor * 64 + lanes) % (16 * n)))

    x, out = np.arange(144, dtype=np.float32), untouched(1024)
    in_sixteens[(1,)](x, out, bound // 16, 7, 3)
    np.testing.assert_array_equal(out, (128 + np.arange(1024)) % 144)


@despina.jit
def wrapped_row(x, out, n, per_row, COLUMN: tl.constexpr):
    program, lanes = tl.program_id(0), tl.arange(0, 1024)
    row = program // per_row
    column = row if COLUMN == "quotient" else program - row * per_row
    tl.store(out + program * 1024 + lanes, tl.load(x + (column * 1024 + lanes) % n))


@pytest.mark.parametrize(("column", "own_launch"), [("quotient", True), ("difference", False)])
def test_wrapped_rows_are_wide_with_no_promise_of_signs(column, own_launch):
    types = {"x": "*fp32", "out": "*fp32", "n": "i32", "per_row": "i32", "COLUMN": "constexpr"}
    aligned = {(place,): [["tt.divisibility", 16]] for place in range(3)}
    source = despina.ASTSource(wrapped_row, types, {"COLUMN": column}, aligned)
    kernel = despina.compile(source, HOPPER, {"tensor_maps": own_launch})
    assert widths(kernel, "ld") == {16}


@pytest.mark.parametrize("per_row", [2, -2])
def test_a_remainder_spelt_as_a_difference(device, per_row):
    x, out = np.arange(1200, dtype=np.float32), untouched(4, 1024)
    wrapped_row[(4,)](x, out, 1200, per_row, "difference")
    np.testing.assert_array_equal(out, np.arange(4096).reshape(4, 1024) % 2048 % 1200)


@despina.jit
def grouped(a, b, c, sizes, m, n, k, LOADS_M: tl.constexpr, RETURNS: tl.constexpr):
    if LOADS_M:
        m = tl.load(sizes)
    program, edge = tl.program_id(0), tl.arange(0, 64)
    tall, wide = tl.cdiv(m, 64), tl.cdiv(n, 64)
    first = program // (2 * wide) * 2
    height = min(tall - first, 2)
    rows = (first + program % (2 * wide) % height) * 64 + edge
    columns = program % (2 * wide) // height * 64 + edge
    lefts = a + edge[None, :] * m + (rows % m)[:, None]
    rights = b + edge[:, None] * n + (columns % n)[None, :]
    if RETURNS and program >= tall * wide:
        return
    total = tl.zeros([64, 64], tl.float32)
    for step in range(0, k, 64):
        total = tl.dot(tl.load(lefts + step * m), tl.load(rights + step * n), total)
    inside = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(c + rows[:, None] * n + columns[None, :], total, inside)


@pytest.mark.parametrize("loads_m", [False, True])
@pytest.mark.parametrize("programs", [6, 20])
def test_spare_programs_that_return_do_nothing(device, loads_m, programs):
    a, b, c = whole_numbers(128, 144), whole_numbers(128, 80), untouched(144, 80)
    kernel = grouped[(programs,)](a, b, c, np.int32([144]), 144, 80, 128, loads_m, True)
    np.testing.assert_array_equal(c, product(a.T, b))
    assert_tma(kernel, loads=1 if loads_m else 2)


@pytest.mark.parametrize("device", ["sm_80", "sm_90", "cuda"], indirect=True)
def test_spare_programs_that_run_on_store_nothing(device):
    a, b, c = whole_numbers(128, 144), whole_numbers(128, 80), untouched(144, 80)
    grouped[(20,)](a, b, c, np.int32([0]), 144, 80, 128, False, False)
    np.testing.assert_array_equal(c, product(a.T, b))


def test_a_grouped_product_with_wide_offsets_keeps_its_tma(device):
    a, b, c = whole_numbers(128, 144), whole_numbers(128, 80), untouched(144, 80)
    kernel = grouped[(6,)](a, b, c, np.int32([0]), 144, 80, 128, False, False, wide_offsets=True)
    np.testing.assert_array_equal(c, product(a.T, b))
    assert_tma(kernel, loads=2)


@pytest.mark.parametrize("sizes", [{}, {"m": 400, "n": 720}], ids=["arguments", "constants"])
def test_a_grouped_product_for_other_launchers_loads_whole_vectors(sizes):
    constants = sizes | {"LOADS_M": False, "RETURNS": False}
    types = {"a": "*fp16", "b": "*fp16", "c": "*fp32", "sizes": "*i32"}
    types |= dict.fromkeys("mnk", "i32") | dict.fromkeys(constants, "constexpr")
    aligned = {(place,): [["tt.divisibility", 16]] for place in range(4 if sizes else 7)}
    kernel = despina.compile(despina.ASTSource(grouped, types, constants, aligned), HOPPER)
    assert {size for *_, size in operations(kernel, "cp.async")} == {"16"}
    assert not widths(kernel, "ld")
    assert "trap" not in kernel.asm["ptx"]
