"""How AMD's GPUs bring the operands of a product: from buffers, and straight into shared memory."""

import re

import numpy as np
import pytest
from gpu_support import operations, product, whole_numbers

import despina
import despina.language as tl
from tests.emit.amd_emulator import emulate_when_loading


@pytest.fixture(params=["simulated", "emulated"])
def gfx950(request, monkeypatch):
    if request.param == "emulated":
        emulate_when_loading(monkeypatch)
    with despina.use_device("gfx950"):
        yield


@despina.jit
def gathered(a, b, c, table, K, HOW: tl.constexpr, SIDE: tl.constexpr, STEP: tl.constexpr):
    """B's columns come in runs of 16, whose places `table` gives."""
    across, along = tl.arange(0, SIDE), tl.arange(0, STEP)
    runs = tl.arange(0, SIDE // 16)
    if HOW == "loaded":
        starts = tl.load(table + runs)
    elif HOW == "reduced":
        starts = tl.sum(tl.load(table + runs[:, None] + 0 * along[None, :]), 1) // STEP
    else:
        starts = SIDE // 16 - 1 - runs
    columns = tl.reshape(starts[:, None] * 16 + tl.arange(0, 16)[None, :], [SIDE])
    columns = tl.max_contiguous(tl.multiple_of(columns, 16), 16)
    b += along[:, None] * SIDE + columns[None, :]
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, K, STEP):
        k = start + along
        x = tl.load(a + across[:, None] * K + k[None, :], k[None, :] < K, 0.0)
        total = tl.dot(x, tl.load(b, k[:, None] < K, 0.0), total)
        b += STEP * SIDE + (0 * columns[None, :] if HOW == "carried" else 0)
    tl.store(c + across[:, None] * SIDE + across[None, :], total)


def check_gathered(how="formula", side=64, step=64, depth=208, **options):
    a, b = whole_numbers(side, depth), whole_numbers(depth, side, seed=1)
    c, table = (
        np.zeros((side, side), np.float32),
        np.arange(side // 16, dtype=np.int32)[::-1].copy(),
    )
    kernel = gathered[(1,)](a, b, c, table, depth, how, side, step, **options)
    np.testing.assert_array_equal(c, product(a, b.reshape(depth, -1, 16)[:, ::-1].reshape(b.shape)))
    return kernel


@pytest.mark.usefixtures("gfx950")
@pytest.mark.parametrize("how", ["formula", "loaded", "reduced", "carried"])
def test_a_lane_copies_its_partners_piece(how):
    kernel = check_gathered(how)
    assert len(operations(kernel, "cp.async")) == 8
    assert operations(kernel, "load.transposed")
    assert not operations(kernel, "store.shared") or how != "formula"


@pytest.mark.usefixtures("gfx950")
@pytest.mark.parametrize(("stages", "step", "warps"), [(3, 32, 1), (4, 16, 4), (5, 128, 2)])
def test_later_stages_stay_under_way(stages, step, warps):
    kernel = check_gathered(side=32, step=step, num_stages=stages, num_warps=warps)
    copies = len(operations(kernel, "cp.async")) // 2
    counts = [int(each) for each in re.findall(r"s\.waitcnt\(i32 (\d+)\)\W", kernel.asm["llir"])]
    # A barrier's own wait is for shared memory alone.
    assert [count & 15 | count >> 14 << 4 for count in counts if count != 0xC07F] == [
        (stages - 2) * copies,
        0,
    ]


def test_stages_that_do_not_fit_wait_in_registers():
    with despina.use_device("gfx950"):
        kernel = check_gathered(step=128, num_stages=8)
    assert kernel.metadata.shared == 2 * 64 * 128 * 2


@despina.jit
def strided(a, b, c, table, stride, steps, HOW: tl.constexpr):
    i = tl.arange(0, 16)
    tile = i[:, None] * 16 + i[None, :]
    total = tl.zeros((16, 16), tl.float32)
    pointers = a + tile
    for step in range(steps):
        if HOW == "chosen":
            total += tl.load(tl.where(step >= 0, a, b) + tile + step * stride)
        x = tl.load(pointers + (tl.load(table + step) if HOW == "loaded" else 0))
        total = tl.dot(x, tl.load(b + tile), total)
        pointers += stride
    tl.store(c + tile, total)


def launch_strided(stride, how="plain"):
    memory = np.zeros(abs(stride) + 256, np.float16)  # Its pages are never touched, but for two.
    first, second = (memory[:256], memory[-256:])[:: np.sign(stride)]
    first[:], second[:] = 1, 2
    b, c = np.eye(16, dtype=np.float16), np.zeros((16, 16), np.float32)
    kernel = strided[(1,)](first, b, c, np.zeros(2, np.int32), stride, 2, how)
    assert (c == (6 if how == "chosen" else 3)).all()
    return re.findall(r'"(\w+)"[^,"]* near', kernel.asm["optimised"])


@pytest.fixture(params=["gfx942", "gfx1201"])
def emulated(request, monkeypatch):
    emulate_when_loading(monkeypatch)
    with despina.use_device(request.param):
        yield


@pytest.mark.usefixtures("emulated")
@pytest.mark.parametrize("stride", [256, -256, 2**29 - 2**17, 2**17 - 2**29])
def test_offsets_either_way_take_32_bits(stride):
    assert launch_strided(stride) == ["a", "b", "c"]


@pytest.mark.usefixtures("emulated")
@pytest.mark.parametrize("stride", [2**30, -(2**30) - 256])
def test_a_launch_whose_offsets_do_not_fit_takes_whole_addresses(stride):
    assert launch_strided(stride) == []


@pytest.mark.usefixtures("emulated")
@pytest.mark.parametrize(("how", "near"), [("loaded", ["b", "c"]), ("chosen", ["c"])])
def test_a_pointer_with_no_bounds_is_not_near(how, near):
    assert launch_strided(256, how) == near


def test_code_for_other_launchers_assumes_nothing():
    types = {
        "a": "*fp16",
        "b": "*fp16",
        "c": "*fp32",
        "table": "*i32",
        "stride": "i32",
        "steps": "i32",
    }
    source = despina.compiler.ASTSource(strided, types, {"HOW": "plain"})
    kernel = despina.compile(
        source, despina.GPUTarget("hip", "gfx942", 64), {"untried_paths": "all"}
    )
    assert "raw.buffer" not in kernel.asm["llir"]


@despina.jit
def copy_reversed(source, destination, start, n, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(destination + start + offsets, tl.load(source - offsets, offsets < n), offsets < n)


@pytest.mark.usefixtures("emulated")
@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float64])
@pytest.mark.parametrize("start", [0, -48, 2**31])
def test_a_store_takes_a_buffer_and_skips_what_is_masked(dtype, start):
    size = np.dtype(dtype).itemsize
    source = np.arange(100).astype(dtype)
    memory = np.zeros(max(start // size, 0) + 2048, dtype)  # Few of its pages are touched.
    kernel = copy_reversed[(1,)](source[99:], memory[1024:], start // size, 37, 1024)
    window = memory[1024 + start // size - 8 :][:1024]
    np.testing.assert_array_equal(window, np.pad(source[:-38:-1], (8, 1024 - 45)))
    assert ("raw.buffer.store" in kernel.asm["llir"]) == (start < 2**31)
