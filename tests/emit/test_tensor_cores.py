"""Fragments and matrix descriptors, against NumPy."""

import re

import numpy as np
import pytest
from thread_ir import DTYPES, Kernel, simulate, size_of

from despina.errors import KernelFault

SWIZZLE_MODES = {16: 0, 128: 1, 64: 2, 32: 3}


def small_matrix(rows, columns, scalar, seed):
    """Its products and their sums are exact in every type."""
    return np.random.default_rng(seed).integers(-4, 5, (rows, columns)).astype(DTYPES[scalar])


def product(a, b_transposed):
    return a.astype(np.float64) @ b_transposed.astype(np.float64).T


def sum_type(scalar):
    return "i32" if scalar == "i8" else "f32"


def stage(k, pointer, size, threads, fence=False):
    """Copies bytes to a new buffer as they are."""
    buffer, base = k.buffer("an operand", size)

    def copy(index):
        address = k.int("add", base, k.int("mul", index, 16))
        k.do("store.shared", address, k.true, *k.load(pointer, index, "i32", 4), at=[buffer, 0])

    k.loop(k.thread, size // 16, threads, [], copy)
    if fence:
        k.do("fence.shared")
    k.do("barrier")
    return buffer, base


def load_a(k, buffer, base):
    """Each warp's 16 rows of 32 bytes."""
    row = k.int("add", k.int("and", k.thread, 15), k.int("mul", k.int("shr.u", k.thread, 5), 16))
    address = k.int("add", k.int("mul", row, 32), k.int("and", k.thread, 16))
    return k.many("load.matrix", ["i32"] * 4, k.int("add", base, address), at=[buffer, 0, 0])


def store_sums(k, sums):
    columns = 2 * len(sums)
    group = k.int("shr.u", k.int("and", k.thread, 31), 2)
    row = k.int("add", k.int("mul", k.int("shr.u", k.thread, 5), 16), group)
    pair = k.int("add", k.int("mul", row, columns // 2), k.int("and", k.thread, 3))
    for i in range(0, len(sums), 2):
        offset = 4 * (i // 4 * 8 + i // 2 % 2 * 8 * columns)
        k.store("%d", pair, *sums[i : i + 2], offset=offset)


def mma_kernel(scalar, transposed=False):
    k = Kernel({"d": "ptr", "a": "ptr", "b": "ptr"})
    a = load_a(k, *stage(k, "%a", 512, 32))
    buffer, base = stage(k, "%b", 256, 32)
    if transposed:
        offset = k.int("mul", k.int("and", k.thread, 15), 16)
    else:
        half = k.int("mul", k.int("and", k.thread, 8), 2)
        offset = k.int("add", k.int("mul", k.int("and", k.thread, 7), 32), half)
    address = k.int("add", base, offset)
    b = k.many("load.matrix", ["i32"] * 2, address, at=[buffer, 0, int(transposed)])
    c = [k.const(sum_type(scalar), 1)] * 4
    store_sums(k, k.many("mma.sync", [sum_type(scalar)] * 4, *a, *b, *c, at=[scalar, scalar]))
    return k


@pytest.mark.parametrize(
    ("scalar", "transposed"),
    [("f16", False), ("f16", True), ("bf16", True), ("f32", False), ("i8", False), ("f8e4", False)],
)
def test_mma(scalar, transposed, run):
    depth = 32 // size_of(scalar)
    a, b = small_matrix(16, depth, scalar, 1), small_matrix(8, depth, scalar, 2)
    d = np.zeros((16, 8), DTYPES[sum_type(scalar)])
    function = mma_kernel(scalar, transposed).function()
    d, *_ = run(function, d, a, b.T if transposed else b, capability=89)
    np.testing.assert_array_equal(d, product(a, b) + 1)


def test_tf32_drops_the_low_bits(run):
    a = np.full((16, 8), 1 + 2**-10 + 2**-11 + 2**-12, np.float32)
    b = np.ones((8, 8), np.float32)
    d, *_ = run(mma_kernel("f32").function(), np.zeros((16, 8), np.float32), a, b)
    assert (d == 1 + 8 * (1 + 2**-10)).all()


@pytest.mark.parametrize("scalar", ["f16", "bf16", "f32", "i8", "f8e5"])
def test_mma_assembles(scalar, assembles):
    assembles(mma_kernel(scalar).ptx(89 if scalar == "f8e5" else 80))


def store_matrix_kernel(transposed):
    k = Kernel({"out": "ptr", "x": "ptr"})
    buffer, base = k.buffer("four matrices", 512)
    address = k.int("add", base, k.int("mul", k.thread, 16))
    k.do("store.matrix", address, *k.load("%x", k.thread, "i32", 4), at=[buffer, 0, transposed])
    k.do("sync_warp")
    k.store("%out", k.thread, *k.many("load.shared", ["i32"] * 4, address, at=[buffer, 0]))
    return k


@pytest.mark.parametrize("transposed", [0, 1])
def test_store_matrix(transposed, run):
    x = np.arange(256, dtype=np.int16).reshape(8, 4, 4, 2)  # group, place, register, half
    out, _ = run(store_matrix_kernel(transposed).function(), np.zeros((4, 8, 8), np.int16), x)
    expected = x.transpose(2, 0, 1, 3).reshape(4, 8, 8)
    np.testing.assert_array_equal(out, expected.transpose(0, 2, 1) if transposed else expected)


def test_store_matrix_assembles(assembles):
    assembles(store_matrix_kernel(1).ptx())


def tiled(matrix, row_bytes):
    """The bytes of a matrix cut into strips `row_bytes` wide, one after another, and swizzled."""
    rows = len(matrix)
    strips = np.ascontiguousarray(matrix).view(np.uint8).reshape(rows, -1, row_bytes)
    plain = strips.transpose(1, 0, 2).reshape(-1)
    address = np.arange(plain.size)
    return plain[address ^ ((address >> 7) % (row_bytes // 16) << 4)]


class Operand:
    """`lines` rows of A or columns of B, each 128 bytes along K, in shared memory."""

    def __init__(self, k, pointer, lines, row_bytes, transposed, fence=True):
        self.k, self.row_bytes, self.transposed = k, row_bytes, transposed
        self.strip = (64 if transposed else lines) * row_bytes
        self.buffer, self.base = stage(k, pointer, lines * 128, 128, fence)

    def descriptor(self, step):
        k, row_bytes = self.k, self.row_bytes
        leading, stride = self.strip, 8 * row_bytes
        if self.transposed:
            offset = 16 * step * row_bytes
            if row_bytes == 16:
                leading, stride = stride, leading
        else:
            offset = 32 * step // row_bytes * self.strip + 32 * step % row_bytes
        fields = SWIZZLE_MODES[row_bytes] << 62 | stride >> 4 << 32 | leading >> 4 << 16
        start = k.op("zext", "i64", k.int("shr.u", k.int("add", self.base, offset), 4))
        return k.op("or", "i64", start, k.const("i64", hex(fields)))


def group_mma(k, a, b, step, sums, scalar="f16", accumulate=None):
    shared = isinstance(a, Operand)
    operands = [a.descriptor(step)] if shared else list(a)
    operands += [b.descriptor(step), accumulate or k.true, *sums]
    attributes = [a.buffer if shared else -1, b.buffer, scalar, scalar, 2 * len(sums)]
    attributes += [int(shared and a.transposed), int(b.transposed)]
    return k.many("wgmma", [sum_type(scalar)] * len(sums), *operands, at=attributes)


def fence(k, values):
    return k.many("wgmma.fence", [k.types[value] for value in values], *values)


def wait(k, values, pending=0):
    return k.many("wgmma.wait", [k.types[value] for value in values], *values, at=[pending])


def group_kernel():
    return Kernel({"d": "ptr", "a": "ptr", "b": "ptr", "n": "i32"}, threads=128)


def whole_product_kernel(scalar, row_bytes, a_transposed, b_transposed):
    k = group_kernel()
    a = Operand(k, "%a", 64, row_bytes, a_transposed)
    b = Operand(k, "%b", 128, row_bytes, b_transposed)
    sums = [k.const(sum_type(scalar), 7)] * 64
    fence(k, [])
    for step in range(4):
        sums = group_mma(k, a, b, step, sums, scalar, k.const("i1", int(step > 0)))
    k.do("wgmma.commit")
    store_sums(k, wait(k, sums))
    return k


@pytest.mark.parametrize("row_bytes", SWIZZLE_MODES)
@pytest.mark.parametrize(
    ("scalar", "a_transposed", "b_transposed"),
    [
        ("f16", False, False),
        ("f16", False, True),
        ("bf16", True, False),
        ("f32", False, False),
        ("i8", False, False),
        ("f8e5", False, False),
    ],
)
def test_group_mma(scalar, a_transposed, b_transposed, row_bytes, run):
    depth = 128 // size_of(scalar)
    a, b = small_matrix(64, depth, scalar, 1), small_matrix(128, depth, scalar, 2)
    d, *_ = run(
        whole_product_kernel(scalar, row_bytes, a_transposed, b_transposed).function(),
        np.zeros((64, 128), DTYPES[sum_type(scalar)]),
        tiled(a.T if a_transposed else a, row_bytes),
        tiled(b.T if b_transposed else b, row_bytes),
        0,
    )
    np.testing.assert_array_equal(d, product(a, b))


@pytest.mark.parametrize("scalar", ["f16", "bf16", "f32", "i8", "f8e4"])
def test_group_mma_assembles(scalar, assembles):
    ptx = whole_product_kernel(scalar, 128, False, False).ptx()
    assert (ptx.architecture, ptx.version) == ("sm_90a", 80)
    assembles(ptx)


def pipelined_kernel(shape):
    """A loop of `n` turns that each leave a product in flight."""
    k = group_kernel()
    a = load_a(k, *stage(k, "%a", 64 * 32, 128))
    b = Operand(k, "%b", 64, 128, False)

    def multiply(sums):
        sums = group_mma(k, a, b, 0, fence(k, sums))
        k.do("wgmma.commit")
        return sums

    def plain(_index, *sums):
        return wait(k, multiply(sums), pending=1)

    def rescaled(_index, *sums):
        return multiply([k.op("fmul", "f32", x, k.const("f32", 2)) for x in wait(k, sums)])

    def conditional(index, *sums):
        odd = k.compare("ne", k.int("and", index, 1), 0)
        return k.branch(odd, lambda: plain(index, *sums), lambda: sums, ["f32"] * 32)

    def nested(_index, *sums):
        return k.loop(0, "%n", 1, sums, plain)

    body = {"plain": plain, "rescaled": rescaled, "conditional": conditional, "nested": nested}
    store_sums(k, wait(k, k.loop(0, "%n", 1, [k.const("f32", 0)] * 32, body[shape])))
    return k


TIMES_IN_THREE_TURNS = {"plain": 3, "rescaled": 7, "conditional": 1, "nested": 9}


@pytest.mark.parametrize("shape", TIMES_IN_THREE_TURNS)
def test_products_in_flight_across_turns(shape, run):
    a, b = small_matrix(64, 16, "f16", 1), small_matrix(64, 64, "f16", 2)
    d = np.zeros((64, 64), np.float32)
    d, *_ = run(pipelined_kernel(shape).function(), d, a, tiled(b, 128), 3)
    np.testing.assert_array_equal(d, TIMES_IN_THREE_TURNS[shape] * product(a, b[:, :16]))


@pytest.mark.parametrize("shape", TIMES_IN_THREE_TURNS)
def test_accumulators_stay_in_place(shape):
    text = pipelined_kernel(shape).ptx().text
    accumulators = set(re.search(r"wgmma.mma_async\S+ \{(.*?)\}", text)[1].split(","))
    assert len(accumulators) == 32
    for copy in re.findall(r"mov.b32 (%r\d+),(%r\d+);", text):
        assert accumulators.isdisjoint(copy)


@pytest.mark.parametrize("shape", ["plain", "nested", "conditional", "rescaled"])
def test_the_assembler_keeps_the_pipeline(shape, assembles):
    assembles(pipelined_kernel(shape).ptx())


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("no proxy fence", "missing proxy fence"),
        ("no fence", "missing 'wgmma.fence'"),
        ("no wait", "missing 'wgmma.wait'"),
        ("wait too short", "missing 'wgmma.wait'"),
        (
            "overwritten in flight",
            "race in shared memory.*'wgmma' by warp 0 is still in flight",
        ),
        ("overwritten without a barrier", "race in shared memory"),
    ],
)
def test_mistakes_are_reported(mistake, message):
    k = group_kernel()
    a = Operand(k, "%a", 64, 128, False)
    b = Operand(k, "%b", 64, 128, False, fence=mistake != "no proxy fence")
    sums = [k.const("f32", 0)] * 32
    sums = group_mma(k, a, b, 0, sums if mistake == "no fence" else fence(k, sums))
    k.do("wgmma.commit")
    if mistake not in ("no wait", "overwritten in flight"):
        sums = wait(k, sums, pending=int(mistake == "wait too short"))
    if mistake.startswith("overwritten"):
        k.do("store.shared", b.base, k.compare("eq", k.thread, 0), 1, at=[b.buffer, 0])
    store_sums(k, sums)
    operand = np.zeros(64 * 128, np.uint8)
    with pytest.raises(KernelFault, match=message):
        simulate(k.function(), np.zeros((64, 64), np.float32), operand, operand, 0)
