"""The arithmetic of addresses and masks is exact past 2**31. That of hashes and values wraps."""

import mmap
import textwrap

import numpy as np
import pytest
from tile_expressions import kernel_of

import despina
import despina.language as tl
from despina import _native

HOSTS = ["interpreter", "cpu", "sm_80", "sm_90"]
STRIDE = 2**30 + 2**20
ROWS = 5
MARKS = np.arange(ROWS * 16, dtype=np.int8).reshape(ROWS, 16) + 1
LANES = np.arange(512)

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*negative quotient")


def kernel_from(parameters, *bodies):
    lines = [line for body in bodies for line in textwrap.dedent(body).strip().splitlines()]
    return kernel_of("\n    ".join([f"def kernel({parameters}):", *lines]) + "\n")


def wrapped(exact):
    return np.asarray(exact, np.int64).astype(np.int32)


def untouched_pages(size):
    """Bytes that take no memory until they are written."""
    no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000)
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | no_reserve), np.int8)


@pytest.fixture(scope="module")
def huge():
    """Over 4 GiB, of which only a page of each row is ever touched."""
    array = untouched_pages((ROWS - 1) * STRIDE + 4096)
    for row in range(ROWS):
        array[row * STRIDE : row * STRIDE + 16] = MARKS[row]
    return array


# Each reads the first 16 elements of row `pid` into `y`. `index` holds 0 to ROWS - 1.
READS = {
    "product": "y = tl.load(x + pid * stride + i)",
    "index": f"y = tl.load(x + (tl.arange(0, {ROWS}) * stride)[pid] + i)",
    "slice": "y = tl.load(x + tl.cat(i[:3], pid * stride + i)[3:])",
    "block of any size": "y = tl.load(x + (pid * stride + tl.arange(0, 20)))[:16]",
    "constant stride": f"y = tl.load(x + (pid * {STRIDE} + i))",
    "late cast": "y = tl.load(x + (pid * stride + i).to(tl.int64))",
    "shift": "y = tl.load(x + (pid << 30) + (pid << 20) + i)",
    "subtraction": "y = tl.load(x - (-pid * stride - i))",
    "loaded index": "y = tl.load(x + tl.load(index + pid) * stride + i)",
    "reduction": "y = tl.load(x + tl.min(pid * stride + i) + i)",
    "total": "y = tl.load(x + tl.sum(tl.where(i < pid, stride, 0)) + i)",
    "running total": """
        ends = tl.cumsum(tl.where(tl.load(index + i % 5) + i < 2 * pid, stride, 0) * (i < 5))
        y = tl.load(x + tl.max(ends) + i)
        """,
    "spelt remainder": """
        at = pid * stride + i
        y = tl.load(x + at // 7 * 7 + (at - at // 7 * 7))
        """,
    "growing divisor": """
        size = 1
        for _ in range(tl.load(index + 2)):
            size *= 2
        y = tl.load(x + (pid * stride + i) * 4 // size)
        """,
    "gather": "y = tl.load(x + tl.gather(pid * stride + 15 - i, 15 - i, 0))",
    "cast to a pointer": "y = tl.load((x.to(tl.int64) + pid * stride + i).to(x.dtype))",
    "selection": "y = tl.load(x + tl.where(i < 0, 5, pid * stride + i))",
    "clamp": "y = tl.load(x + tl.maximum(tl.minimum(pid * stride + i, n - 1), 0))",
    "mask": "at = pid * stride + i\ny = tl.load(x + at, (at >= 0) & (at < n), other=0)",
    "where": "at = pid * stride + i\ny = tl.where(at < stride * 2, 0, 1).to(tl.int8)\n"
    "y = tl.load(x + at) + y - (pid >= 2)",
    "division": "y = tl.load(x + (pid * stride * 3 + i * 3) // 3)",
    "halving": "y = tl.load(x + (((pid * stride + i) * 2) >> 1))",
    "remainder": "y = tl.load(x + (pid * stride + i) // 7 * 7 + (pid * stride + i) % 7)",
    "wrapped blocks": "y = tl.load(x + ((pid * 1025) * 1048576 + i) % n, pid * 1025 >= 0)",
    "neighbours": "at = pid * stride + i\ny = tl.load(x + (at ^ 1 ^ 1), at < n)",
    "shapes": """
        tile = pid * stride + tl.arange(0, 4)[:, None] + tl.arange(0, 4)[None, :] * 4
        low, high = tl.split(tl.reshape(tl.trans(tile), [8, 2]))
        y = tl.load(x + tl.reshape(tl.join(low, high), [16]))
        """,
    "hints": "y = tl.load(x + tl.max_contiguous(tl.multiple_of(pid * stride + i, 16), 16))",
    "carried": """
        at = i
        for _ in range(pid):
            at += stride
        y = tl.load(x + at)
        """,
    "pointer step": """
        at = x + i
        for _ in range(1):
            at += pid * stride
        y = tl.load(at)
        """,
    "while": """
        at = 0
        while at < tl.load(index + pid) * stride:
            at += stride
        y = tl.load(x + at + i)
        """,
    "loop bounds": """
        y = tl.zeros([16], tl.int8)
        for start in range(pid * stride, pid * stride + 16, 4):
            y += tl.load(x + start + i % 4, i // 4 == (start - pid * stride) // 4, other=0)
        """,
    "branch": """
        if pid > 0:
            at = tl.load(index + pid) * stride + i
        else:
            at = i
        y = tl.load(x + at)
        """,
    "early return": """
        if pid * stride < 0:
            return
        y = tl.load(x + pid.to(tl.int64) * stride + i)
        """,
    "block pointer": """
        block = tl.make_block_ptr(x, [n], [1], [pid * stride], [16], [0])
        y = tl.load(block, boundary_check=[0])
        """,
    "block pointer's shape": """
        block = tl.make_block_ptr(x, [stride * 5], [1], [tl.load(index + pid) * stride], [16], [0])
        y = tl.load(block, boundary_check=[0])
        """,
    "advanced block pointer": """
        block = tl.make_block_ptr(x, [n], [1], [0], [16], [0])
        y = tl.load(tl.advance(block, [pid * stride]), boundary_check=[0])
        """,
    "descriptor": """
        rows = tl.make_tensor_descriptor(x + pid * stride, [1, 16], [stride, 1], [1, 16])
        y = tl.reshape(rows.load([0, 0]), [16])
        """,
    "descriptor's long shape": """
        y = tl.make_tensor_descriptor(x, [n], [1], [16]).load([pid * stride])
        """,
    "descriptor's gather": """
        rows = tl.make_tensor_descriptor(x, [1, n], [16, 1], [1, 16])
        y = tl.max(rows.gather(tl.zeros([8], tl.int32), pid * stride), 0)
        """,
    "descriptor's offset": """
        y = tl.make_tensor_descriptor(x, [stride * 5], [1], [16]).load([pid * stride])
        """,
}


def reader(how):
    start = "pid, i = tl.program_id(0), tl.arange(0, 16)"
    end = "tl.store(out + pid * 16 + i, y)"
    return kernel_from("x, out, index, stride, n", start, READS[how], end)


@pytest.mark.parametrize("device", HOSTS, indirect=True)
@pytest.mark.parametrize("how", READS)
def test_rows_past_32_bits(device, huge, how):
    out = np.zeros_like(MARKS)
    reader(how)[(ROWS,)](huge, out, np.arange(ROWS, dtype=np.int32), STRIDE, huge.size)
    np.testing.assert_array_equal(out, MARKS)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("how", READS)
def test_rows_past_32_bits_on_a_card(device, how):
    torch = pytest.importorskip("torch")
    x = torch.empty((ROWS - 1) * STRIDE + 4096, dtype=torch.int8, device="cuda")
    x.as_strided(MARKS.shape, (STRIDE, 1)).copy_(torch.from_numpy(MARKS))
    out = torch.zeros(MARKS.shape, dtype=torch.int8, device="cuda")
    index = torch.arange(ROWS, dtype=torch.int32, device="cuda")
    reader(how)[(ROWS,)](x, out, index, STRIDE, x.numel())
    np.testing.assert_array_equal(out.cpu().numpy(), MARKS)


@pytest.mark.parametrize("device", ["interpreter", "cpu"], indirect=True)
def test_rows_past_32_bits_behind_a_loaded_pointer(device, huge):
    @despina.jit
    def from_table(table, out, index, stride):
        x = tl.load(table).to(tl.pointer_type(tl.int8))
        row = tl.program_id(0)
        tl.store(out + row, tl.load(x + tl.load(index + row) * stride))

    out = np.zeros(ROWS, np.int8)
    from_table[(ROWS,)](np.int64([huge.ctypes.data]), out, wrapped(range(ROWS)), STRIDE)
    np.testing.assert_array_equal(out, MARKS[:, 0])


@pytest.mark.parametrize("device", HOSTS, indirect=True)
def test_a_stored_offset_keeps_its_32_bits(device, huge):
    @despina.jit
    def both(x, out, stride):
        row = tl.program_id(0)
        at = row * stride
        tl.store(out + row * 3, tl.load(x + at))
        tl.store(out + row * 3 + 1, at.to(tl.int64))
        tl.store(out + row * 3 + 2, at // 7)

    out = np.zeros((ROWS, 3), np.int64)
    both[(ROWS,)](huge, out, STRIDE)
    at = wrapped(np.arange(ROWS) * STRIDE).astype(np.int64)
    np.testing.assert_array_equal(out.T, [MARKS[:, 0], at, np.trunc(at / 7)])


@despina.jit
def rows_times_square(a, b, c, stride, k, ROWS: tl.constexpr):
    edge = tl.arange(0, 64)
    if ROWS == "far apart":
        starts = edge * stride
    elif ROWS == "wrapped constant":
        starts = (edge.to(tl.uint32) * 65536 * 65536 + edge * 128).to(tl.int32)
    else:
        starts = edge * (stride.to(tl.uint32) * 65536 + 128).to(tl.int32)
    total = tl.zeros([64, 64], tl.float32)
    for step in range(0, k, 64):
        left = tl.load(a + starts[:, None] + step + edge[None, :])
        total = tl.dot(left, tl.load(b + (step + edge)[:, None] * 64 + edge[None, :]), total)
    tl.store(c + edge[:, None] * 64 + edge[None, :], total)


@pytest.mark.parametrize("device", HOSTS, indirect=True)
@pytest.mark.parametrize("rows", ["far apart", "wrapped constant", "wrapped argument"])
def test_rows_of_a_product(device, rows):
    stride = 2**26 if rows == "far apart" else 128
    a = untouched_pages(64 * stride * 2).view(np.float16).reshape(64, stride)[:, :128]
    a[:] = np.arange(64 * 128).reshape(64, 128) % 7
    b, c = np.float16(np.arange(128 * 64).reshape(128, 64) % 3), np.zeros((64, 64), np.float32)
    kernel = rows_times_square[(1,)](a, b, c, 2**26, 128, rows)
    np.testing.assert_array_equal(c, np.float32(a) @ np.float32(b))
    if device == "sm_90" and rows == "far apart":
        assert "cp.async" not in kernel.asm["threads"]


def test_a_mask_is_exact_however_small_the_arguments(device):
    @despina.jit
    def first_only(out, step, n):
        at = tl.program_id(0) * step + tl.arange(0, 16)
        tl.store(out + at, tl.program_id(0) + 1, at < n)

    out = np.zeros(16, np.int32)
    for programs, step in [(1, 2**30), (9, 2**30), (9, 16), (9, 2**29)]:
        first_only[(programs,)](out, step, 16)
        np.testing.assert_array_equal(out, 1)


def test_a_quotient_is_exact_however_small_the_arguments(device):
    @despina.jit
    def resample(x, out, old, new):
        i = new - 512 + tl.arange(0, 512)
        tl.store(out + tl.arange(0, 512), tl.load(x + i * old // new))

    x, out = np.arange(70_000, dtype=np.int32), np.zeros(512, np.int32)
    resample[(1,)](x, out, 70_000, 90_000)
    np.testing.assert_array_equal(out, (90_000 - 512 + LANES) * 70_000 // 90_000)


SEED = 48
# Each index lies between -64 and 64. `i` counts to 512, and `key` is `i`, loaded.
HASHES = {
    "(i + (seed << 26)) % n & 63": np.fmod(wrapped(LANES + (SEED << 26)), 16) & 63,
    "(i + (seed << 26)) % n": np.fmod(wrapped(LANES + (SEED << 26)), 16),
    "(seed * 65536 * 1024 + i) % 64": np.fmod(wrapped(LANES + (SEED << 26)), 64),
    "(pid * 1073741824 + i) % 64": np.fmod(wrapped(LANES + (3 << 30)), 64),
    "(i + big) // 33554432 % 64": np.fmod(np.trunc(wrapped(LANES + 2**31 - 256) / 2**25), 64),
    "(i.to(tl.uint32) + seed.to(tl.uint32) * 67108864).to(tl.int32) % n": np.fmod(
        wrapped(LANES + (SEED << 26)), 16
    ),
    "(seed.to(tl.int64) * 67108864 + i).to(tl.int32) % 64": np.fmod(
        wrapped(LANES + (SEED << 26)), 64
    ),
    "key * 1103515245 % 61": np.fmod(wrapped(LANES * 1103515245), 61),
    "i * big % 61": np.fmod(wrapped(LANES * (2**31 - 256)), 61),
    "tl.abs((pid * 512 + i) * 92821 * 31) % 61": abs(wrapped((1536 + LANES) * 92821 * 31)) % 61,
    "(i * 1103515245) >> 26": wrapped(LANES * 1103515245) >> 26,
    "(i * 1103515245) // 67108864": np.trunc(wrapped(LANES * 1103515245) / 2**26),
    "((key * big) ^ seed) % 61": np.fmod(wrapped(LANES * (2**31 - 256)) ^ SEED, 61),
    "(i * big) // 67108864": np.trunc(wrapped(LANES * (2**31 - 256)) / 2**26),
    "(key * 1540483478) // 67108864": np.trunc(wrapped(LANES * 1540483478) / 2**26),
    "((i + pid) * 1024 * 65536) >> 26": wrapped((LANES + 3) << 26) >> 26,
    "(pid + i + 1640531527 + 1640531527) % 61": np.fmod(wrapped(3 + LANES + 2 * 1640531527), 61),
    "tl.abs(big + pid * 512 + i) % 61": abs(wrapped(2**31 - 256 + 1536 + LANES)) % 61,
    "h - h // 61 * 61": np.fmod(wrapped(LANES * 1103515245), 61),
    "(key << 28) >> 28": wrapped(LANES << 28) >> 28,
    "tl.where(i * 1103515245 > 0, 1, -1)": np.where(wrapped(LANES * 1103515245) > 0, 1, -1),
    "tl.where((key << 31) < 0, 1, 0)": LANES & 1,
}


@pytest.mark.parametrize("wide", [False, True], ids=["narrow", "wide"])
@pytest.mark.parametrize("index", HASHES)
def test_a_hash_wraps(device, index, wide):
    body = f"""
        pid, i = tl.program_id(0), tl.arange(0, 512)
        key, h = tl.load(keys + i), i * 1103515245
        index = {index}
        if pid == 3:
            tl.store(out + i, tl.load(table + 64 + index))
            tl.store(out + 512 + i, index)
        """
    kernel = kernel_from("table, keys, out, seed, n, big", body)
    table, out = np.arange(-64, 64, dtype=np.int32), np.zeros((2, 512), np.int32)
    arrays, numbers = [table, wrapped(LANES), out], [SEED, 16, 2**31 - 256]
    compiled = kernel[(4,)](*arrays, *numbers, wide_offsets=wide)
    np.testing.assert_array_equal(out, [HASHES[index]] * 2)
    if device == "interpreter":
        words = [array.ctypes.data for array in arrays] + numbers
        assert not _native.check.false_fact(compiled.asm["optimised"], (4, 1, 1), words)


@pytest.mark.parametrize("wide", [False, True], ids=["narrow", "wide"])
@pytest.mark.parametrize("loop", ["range(n)", "tl.static_range(8)"])
@pytest.mark.parametrize("factor", ["256", "31", "base"])
def test_a_rolling_hash_wraps(device, loop, factor, wide):
    body = f"""
        i = tl.arange(0, 64)
        h = tl.program_id(0) + i
        for j in {loop}:
            h = h * {factor} + tl.load(text + i + j)
        tl.store(out + i, tl.load(table + 64 + h % 61))
        """
    kernel = kernel_from("table, text, out, n, base", body)
    text, out = wrapped(LANES * 7 % 251), np.zeros(64, np.int32)
    kernel[(1,)](np.arange(-64, 64, dtype=np.int32), text, out, 8, 131, wide_offsets=wide)
    h = LANES[:64]
    for j in range(8):
        h = h * (131 if factor == "base" else int(factor)) + text[j : j + 64]
    np.testing.assert_array_equal(out, np.fmod(wrapped(h), 61))


@pytest.mark.parametrize("device", HOSTS, indirect=True)
@pytest.mark.parametrize(
    ("index", "exact"),
    [
        ("tl.add(big, i, sanitize_overflow=False).to(tl.int64)", LANES),
        ("(big.to(tl.int64) + i).to(tl.int32)", LANES),
        ("(big.to(tl.uint32) + i * 2).to(tl.int32)", LANES * 2),
        ("(big.to(tl.uint32) + 20 - i).to(tl.int32)", 20 - LANES),
    ],
)
def test_neighbours_part_where_an_offset_wraps(device, index, exact):
    x = untouched_pages(2**32)
    x[:128], x[-128:] = np.arange(128), -1 - np.arange(128)
    body = f"i = tl.arange(0, 64)\ntl.store(out + i, tl.load(x + 2**31 + {index}))"
    out, big = np.zeros(64, np.int8), 2**31 - 5
    kernel_from("x, out, big", body)[(1,)](x, out, big)
    np.testing.assert_array_equal(out, x[wrapped(big + exact[:64]).astype(np.int64) + 2**31])


@pytest.mark.parametrize("device", ["cpu", "sm_80", "sm_90"], indirect=True)
@pytest.mark.parametrize(
    "offsets",
    [
        "(row + step + edge)[:, None] * stride + (shift * stride + edge[None, :])",
        "((low + step * stride) + (low + edge[:, None] * stride + edge[None, :])).to(tl.int32)",
    ],
    ids=["loaded", "unsigned"],
)
def test_terms_that_overflow_may_add_up_to_a_small_offset(device, offsets):
    body = f"""
        edge = tl.arange(0, 64)
        row, shift, low = tl.load(z), tl.load(z + 1), tl.load(z + 2).to(tl.uint32) * 16
        total = tl.zeros([64, 64], tl.float32)
        for step in range(0, k, 64):
            right = tl.load(b + ({offsets}))
            total = tl.dot(tl.load(a + edge[:, None] * k + step + edge[None, :]), right, total)
        tl.store(c + edge[:, None] * 64 + edge[None, :], total)
        """
    kernel = kernel_from("a, b, c, z, stride, k", body)
    a = np.float16(np.arange(64 * 512).reshape(64, 512) % 7)
    b, c = np.float16(np.arange(512 * 64).reshape(512, 64) % 3), np.zeros((64, 64), np.float32)
    kernel[(1,)](a, b, c, np.int32([2**26, -(2**26), 2**27]), 64, 512)
    np.testing.assert_array_equal(c, np.float32(a) @ np.float32(b))


def test_a_wrapped_value_keeps_its_sign_through_a_loop(device):
    @despina.jit
    def signs(out, seed, steps):
        i = tl.arange(0, 512)
        start = (seed * 65536 + i) % 64
        kept = start
        for step in range(steps):
            kept = tl.where(step > 5, kept, start)
        tl.store(out + i, kept)

    out = np.zeros(512, np.int32)
    signs[(1,)](out, 40_000, 3)
    np.testing.assert_array_equal(out, np.fmod(wrapped(40_000 * 65536 + LANES), 64))


@despina.jit
def copy_rows(x, out, stride, n):
    row = tl.program_id(0).to(tl.int64)
    for start in range(0, n, 1024):
        columns = start + tl.arange(0, 1024)
        tl.store(
            out + row * n + columns, tl.load(x + row * stride + columns, columns < n), columns < n
        )


def test_offsets_that_fit_are_not_widened():
    x = np.zeros(16, np.int8)
    with despina.use_device("sm_90"):
        narrow, wide = (
            copy_rows.warmup(x, x.copy(), 4096, 4096, grid=(1,), wide_offsets=wide).asm["ptx"]
            for wide in (False, True)
        )
    assert narrow == wide


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_a_large_argument_needs_no_variant_if_the_launch_bounds_the_offsets(device, huge):
    out = np.zeros_like(MARKS[:2])
    kernel = reader("product")[(2,)](huge, out, np.int32([0]), STRIDE, huge.size)
    assert not kernel.options.wide_offsets
    np.testing.assert_array_equal(out, MARKS[:2])
