"""Tensor maps, the copy engine and mbarriers."""

import numpy as np
import pytest
from test_tensor_cores import tiled
from thread_ir import Kernel, simulate

from despina._native import threads
from despina.errors import KernelFault

ROWS = 16


class Copier(Kernel):
    """Maps 0 and 1 view `x` and `y`: `rows` by `columns` i16, with a row every `pitch` bytes."""

    def __init__(self, row_bytes=128, swizzle=128, slots=1):
        sizes = dict.fromkeys(["rows", "columns", "pitch", "row", "column"], "i32")
        super().__init__({"x": "ptr", "y": "ptr", **sizes}, threads=64)
        for parameter in range(2):
            self.tables.append(
                f"map element 2 swizzle {swizzle} base (parameter {parameter})"
                f" box {row_bytes // 2} extent (parameter 3) stride (const 0)"
                f" box {ROWS} extent (parameter 2 const 1 max) stride (parameter 4)"
            )
        self.box_bytes = ROWS * row_bytes
        _, self.boxes = self.buffer("boxes", slots * self.box_bytes)
        _, self.mbarriers = self.buffer("mbarriers", 16 * slots)
        first_warp = self.compare("lt", self.thread, 32)
        self.elected = self.op("elect", "i1")
        self.leader = self.op("and", "i1", self.elected, first_warp)
        for slot in range(slots):
            self.do("mbar.init", self.mbarriers, self.leader, at=[1, 16 * slot, 1])
            self.do("mbar.init", self.mbarriers, self.leader, at=[1, 16 * slot + 8, 2])
        self.do("fence.shared")
        self.do("barrier")

    def box(self, slot):
        return self.int("add", self.boxes, self.int("mul", slot, self.box_bytes))

    def mbarrier(self, slot):
        """The one that says that a slot is full; 8 bytes on, that it is empty."""
        return self.int("add", self.mbarriers, self.int("mul", slot, 16))

    def fetch(self, slot=0, row="%row", missing_bytes=0):
        self.do("tensor.prefetch", self.leader, "%column", row, at=[0])
        full = self.mbarrier(slot)
        self.do("mbar.expect", full, self.leader, self.box_bytes + missing_bytes, at=[1, 0])
        where = [self.box(slot), self.leader, full, "%column", row]
        self.do("tensor.load", *where, at=[0, 0, 0, 1, 0])

    def await_box(self, slot=0, parity=0):
        self.do("mbar.wait", self.mbarrier(slot), self.true, parity, at=[1, 0])

    def dump(self, slot=0, place=0):
        """Stores a box's bytes in `y` as they lie."""
        words = self.box_bytes // 4

        def copy(index):
            address = self.int("add", self.box(slot), self.int("mul", index, 4))
            word = self.op("load.shared", "i32", address, at=[0, 0])
            self.store("%y", self.int("add", self.int("mul", place, words), index), word)

        self.loop(self.thread, words, 64, [], copy)

    def send(self, waits=True):
        self.do("tensor.store", self.boxes, self.leader, "%column", "%row", at=[0, 0, 1])
        self.do("tensor.commit")
        if waits:
            self.do("tensor.wait", at=[0, 1])


X = np.arange(1, 1 + 96 * 104, dtype=np.int16).reshape(96, 104)


def launch(k, run=simulate, rows=40, columns=100, pitch=208, row=0, column=0):
    return run(
        k.function(), X, np.zeros_like(X), rows, columns, pitch, row % 2**32, column % 2**32
    )[1]


@pytest.mark.parametrize(("row", "column"), [(3, 8), (30, 88), (-5, -8)])
@pytest.mark.parametrize(("row_bytes", "swizzle"), [(128, 128), (64, 64), (32, 32), (16, 0)])
def test_a_box_is_swizzled_and_padded_with_zeros(row_bytes, swizzle, row, column, run):
    k = Copier(row_bytes, swizzle)
    k.fetch()
    k.await_box()
    k.dump()
    y = launch(k, run, row=row, column=column)
    box = np.pad(X[:40, :100], 64)[64 + row :, 64 + column :][:ROWS, : row_bytes // 2]
    np.testing.assert_array_equal(y.view(np.uint8).ravel()[: k.box_bytes], tiled(box, row_bytes))


def round_trip():
    k = Copier()
    k.fetch()
    k.await_box()
    k.send()
    return k


def test_a_store_is_clipped(run):
    expected = np.zeros_like(X)
    expected[30:40, 56:96] = X[30:40, 56:96]
    y = launch(round_trip(), run, columns=96, row=30, column=56)
    np.testing.assert_array_equal(y, expected)


def test_a_store_cannot_be_clipped_within_16_bytes():
    with pytest.raises(KernelFault, match="rows end within 16 bytes"):
        launch(round_trip(), columns=100, row=30, column=56)


def addressing_kernel(base, is_inside=True):
    """Copies 32 words from `x` to `y` through a map whose last two axes span all addresses."""
    k = Kernel({"x": "ptr", "y": "ptr"})
    k.tables.append(
        f"map element 4 swizzle 0 base ({base}) box 32 extent (const 32) stride (const 0)"
        f" box 1 extent (const {2**31}) stride (const 16)"
        f" box 1 extent (const {2**31}) stride (const {2**35})"
    )
    (_, box), (_, mbarrier) = k.buffer("box", 128), k.buffer("mbarrier", 8)
    offset = k.op("sub", "i64", k.op("bitcast", "i64", "%x"), k.op("bitcast", "i64", "%y"))
    fine, coarse = (
        k.op("trunc", "i32", k.op("shr.u", "i64", offset, k.const("i64", n))) for n in (4, 35)
    )
    coordinates = [0, k.int("and", fine, 2**31 - 1), coarse if is_inside else -1]
    leader = k.op("elect", "i1")
    k.do("mbar.init", mbarrier, leader, at=[1, 0, 1])
    k.do("fence.shared")
    k.do("sync_warp")
    k.do("mbar.expect", mbarrier, leader, 128, at=[1, 0])
    k.do("tensor.load", box, leader, mbarrier, *coordinates, at=[0, 0, 0, 1, 0])
    k.do("mbar.wait", mbarrier, k.true, 0, at=[1, 0])
    address = k.int("add", box, k.int("mul", k.thread, 4))
    k.store("%y", k.thread, k.op("load.shared", "i32", address, at=[0, 0]))
    return k.function()


WORDS = np.arange(32, dtype=np.int32) + 5


def test_any_address_is_reached_through_coordinates(run):
    assert (run(addressing_kernel("parameter 1"), WORDS, -WORDS)[1] == WORDS).all()


def test_a_box_outside_the_map_gives_zeros(run):
    assert not run(addressing_kernel("parameter 1", is_inside=False), WORDS, -WORDS)[1].any()


def test_a_base_must_be_real_even_if_nothing_is_read():
    with pytest.raises(KernelFault, match="out of bounds"):
        simulate(addressing_kernel("const 4096", is_inside=False), WORDS, -WORDS)


def ring(waits_for_readers=True, fences=True):
    """Six boxes go through two slots; each warp says when it has read one."""
    k = Copier(slots=2)
    k.fetch(0, 0)
    k.fetch(1, ROWS)

    def turn(index):
        slot, parity = k.int("and", index, 1), k.int("and", k.int("shr.u", index, 1), 1)
        k.await_box(slot, parity)
        k.dump(slot, index)
        if fences:
            k.do("fence.shared")
        k.do("sync_warp")
        k.do("mbar.arrive", k.mbarrier(slot), k.elected, at=[1, 8])

        def refill():
            if waits_for_readers:
                k.do("mbar.wait", k.mbarrier(slot), k.true, parity, at=[1, 8])
            k.fetch(slot, k.int("mul", k.int("add", index, 2), ROWS))

        k.branch(k.op("and", "i1", k.leader, k.compare("lt", index, 4)), refill)

    k.loop(0, 6, 1, [], turn)
    k.do("barrier")
    k.do("mbar.invalidate", k.mbarriers, k.leader, at=[1, 0])
    return k


def test_a_ring_of_slots(run):
    y = launch(ring(), run, rows=96)
    np.testing.assert_array_equal(y.view(np.uint8).ravel()[: 96 * 128], tiled(X[:, :64], 128))


def test_refilling_a_slot_too_early():
    with pytest.raises(KernelFault, match="race in shared memory|deadlock"):
        launch(ring(waits_for_readers=False), rows=96)


def test_refilling_a_slot_that_threads_read_takes_a_fence():
    with pytest.raises(KernelFault, match="missing proxy fence.*after 'load.shared'"):
        launch(ring(fences=False), rows=96)


def box_after_stores(fences):
    k = Copier()
    k.store("%x", k.thread, k.thread)
    k.do("barrier")
    if fences:
        k.do("fence.global")
    k.fetch()
    k.await_box()
    k.dump()
    return k


def test_a_box_of_what_threads_stored_takes_a_fence(run):
    y = launch(box_after_stores(fences=True), run)
    assert y.view(np.int32).ravel()[:32].tolist() == list(range(32))
    with pytest.raises(KernelFault, match="missing proxy fence.*after 'store.global'"):
        launch(box_after_stores(fences=False))


def test_assembles(assembles):
    k = ring()
    k.send()
    ptx = k.ptx()
    assert (ptx.architecture, ptx.version) == ("sm_90", 80)
    assembles(ptx)


def test_maps_survive_printing():
    text = str(ring().function())
    assert "extent (parameter 2 const 1 max)" in text
    assert str(threads.parse(text)) == text


@pytest.mark.parametrize(
    ("steps", "arguments", "message"),
    [
        ("fetch dump", {}, "race in shared memory.*'tensor.load'"),
        ("fetch", {}, "missing 'mbar.wait'"),
        ("await_box", {}, "deadlock:\n  warp 0 waits in 'mbar.wait'"),
        ("expect_more await_box", {}, "deadlock"),
        ("fetch await_box send_and_go", {}, "missing 'tensor.wait'"),
        ("fetch", {"column": 4}, "misaligned"),
        # Far enough not to land in the other argument.
        ("fetch", {"rows": 2**30, "row": 2**29}, "out of bounds"),
        ("fetch await_box send", {"row": -1}, "negative coordinate"),
        ("overwrite_mbarrier", {}, "mbarrier in use"),
    ],
)
def test_mistakes_are_reported(steps, arguments, message):
    k = Copier()
    special = {
        "expect_more": lambda: k.fetch(missing_bytes=16),
        "send_and_go": lambda: k.send(waits=False),
        "overwrite_mbarrier": lambda: k.do("store.shared", k.mbarriers, k.true, 0, at=[1, 4]),
    }
    for step in steps.split():
        (special.get(step) or getattr(k, step))()
    with pytest.raises(KernelFault, match=message):
        launch(k, **arguments)


def test_a_launch_with_an_invalid_map_does_not_start(run):
    with pytest.raises(RuntimeError, match="no tensor map has such a stride"):
        launch(Copier(), run, pitch=200)


def tracking_kernel():
    k = Kernel({"x": "ptr", "y": "ptr"}, threads=64)
    (_, words), (_, mbarrier) = k.buffer("words", 256), k.buffer("mbarrier", 8)
    k.do("mbar.init", mbarrier, k.compare("eq", k.thread, 0), at=[1, 0, 64])
    k.do("barrier")
    own, other = (k.int("add", words, k.int("mul", k.int("xor", k.thread, n), 4)) for n in (0, 63))
    k.do("cp.async", own, k.element("%x", k.thread, 4), k.true, at=[0, 0, 0, 4])
    k.do("mbar.track", mbarrier, k.true, at=[1, 0])
    k.do("mbar.wait", mbarrier, k.true, 0, at=[1, 0])
    k.store("%y", k.thread, k.op("load.shared", "i32", other, at=[0, 0]))
    return k


def test_an_mbarrier_tracks_copies_by_threads(run):
    x = np.arange(64, dtype=np.int32)
    _, y = run(tracking_kernel().function(), x, np.zeros_like(x), capability=80)
    assert (y == x[::-1]).all()


def test_tracking_assembles_for_ampere(assembles):
    assembles(tracking_kernel().ptx(80))
