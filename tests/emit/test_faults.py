"""What hardware leaves undefined, the simulator reports; the corrected kernel then runs."""

import numpy as np
import pytest
from thread_ir import Kernel, simulate

from despina.errors import CompilationError, KernelFault

X = np.arange(64, dtype=np.int32) + 100


class Exchange(Kernel):
    """Two warps, and a buffer with a word for each thread."""

    def __init__(self):
        super().__init__({"out": "ptr", "x": "ptr"}, threads=64)
        self.words = self.buffer("a word for each thread", 256)

    def address(self, flipped=0, buffer=None):
        index = self.int("xor", self.thread, flipped)
        return self.int("add", (buffer or self.words)[1], self.int("mul", index, 4))

    def write(self, value=None, flipped=0, offset=0):
        value = value or self.load("%x", self.thread, "i32")[0]
        self.do("store.shared", self.address(flipped), self.true, value, at=[0, offset])

    def copy(self, predicate=None):
        source = self.element("%x", self.thread, 4)
        self.do("cp.async", self.address(), source, predicate or self.true, at=[0, 0, 0, 4])
        self.do("cp.commit")

    def read(self, flipped, buffer=None):
        number = (buffer or self.words)[0]
        word = self.op("load.shared", "i32", self.address(flipped, buffer), at=[number, 0])
        self.store("%out", self.thread, word)

    def run(self, run=simulate):
        return run(self.function(), np.zeros_like(X), X, capability=80)[0]

    def fails_with(self, message):
        with pytest.raises(KernelFault, match=message) as caught:
            self.run()
        return caught.value


@pytest.mark.parametrize(("flipped", "order"), [(0, None), (1, "sync_warp"), (33, "barrier")])
def test_ordered_exchange(flipped, order, run):
    k = Exchange()
    k.write()
    if order:
        k.do(order)
    k.read(flipped)
    assert (k.run(run) == X[np.arange(64) ^ flipped]).all()


@pytest.mark.parametrize(("flipped", "order"), [(1, None), (32, None), (32, "sync_warp")])
def test_read_after_write(flipped, order):
    k = Exchange()
    k.write(k.thread)
    k.do("barrier")
    k.write()
    if order:
        k.do(order)
    k.read(flipped)
    k.fails_with("race in shared memory")


def test_a_race_names_both_sides_and_the_buffer():
    k = Exchange()
    k.write()
    k.do("barrier")
    k.at_line("kernel.py", 12)
    k.read(1)
    k.at_line("kernel.py", 14)
    k.write(k.thread)
    message = str(k.fails_with("race in shared memory"))
    for part in ["thread 0", "a word for each thread", "'load.shared' at kernel.py:12 by thread 1"]:
        assert part in message
    assert "'store.shared' at kernel.py:14" in message


def test_two_threads_may_write_one_place_only_with_equal_bytes():
    def written(value):
        k = Exchange()
        k.do("store.shared", k.words[1], k.true, value(k), at=[0, 0])
        k.do("barrier")
        k.store("%out", k.thread, k.op("load.shared", "i32", k.words[1], at=[0, 0]))
        return k

    assert (written(lambda k: k.const("i32", 5)).run() == 5).all()
    written(lambda k: k.thread).fails_with("race in shared memory")


def test_threads_may_write_different_bytes_of_a_word(run):
    k = Exchange()
    for quarter in range(4):
        byte = k.op("trunc", "i8", k.int("add", k.thread, 64 * quarter))
        k.do("store.shared", k.int("add", k.words[1], k.thread), k.true, byte, at=[0, 64 * quarter])
    k.do("barrier")
    k.read(0)
    assert k.run(run).view(np.uint8).tolist() == list(range(256))


def test_unwritten_memory():
    k = Exchange()
    k.read(0)
    k.fails_with("read of unwritten shared memory")


def test_memory_that_another_buffer_wrote():
    k = Exchange()
    k.write()
    k.read(0, k.buffer("an overlapping one", 256, offset=0))
    k.fails_with("an overlapping one.*last wrote buffer 0")


@pytest.mark.parametrize(
    ("offset", "message"), [(2, "misaligned"), (4, "out of bounds"), (-4, "out of bounds")]
)
def test_bad_shared_addresses(offset, message):
    k = Exchange()
    k.buffer("a neighbour", 256, offset=256)
    k.write(offset=offset)
    k.fails_with(message)


@pytest.mark.parametrize(
    ("offset", "message"), [(2, "misaligned"), (4, "out of bounds: 4 bytes at byte 256 of 'x'")]
)
def test_bad_global_addresses(offset, message):
    k = Exchange()
    k.load("%x", k.thread, "i32", offset=offset)
    k.fails_with(message)


def test_a_wild_pointer_does_not_end_the_process():
    k = Exchange()
    k.load(k.op("bitcast", "ptr", k.const("i64", 64)), k.thread, "i32")
    k.fails_with("out of bounds")


def test_masked_loads_and_copies_read_nothing(run):
    k = Exchange()
    inside = k.compare("lt", k.thread, 40)
    k.copy(inside)
    k.do("cp.wait", at=[0])
    copied = k.op("load.shared", "i32", k.address(), at=[0, 0])
    far = k.element("%x", k.op("select", "i32", inside, k.thread, 1 << 20), 4)
    loaded = k.op("load.global", "i32", far, inside, -1, at=[0, "cg", "evict_last", "plain"])
    k.store("%out", k.thread, k.int("add", copied, loaded))
    assert (k.run(run) == np.where(np.arange(64) < 40, 2 * X, -1)).all()


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (["barrier"], "'cp.async' by thread 32 is still in flight"),
        (["wait 1", "barrier"], "still in flight"),
        (["barrier", "wait 0"], "race in shared memory"),
        (["cp.commit", "wait 1", "barrier"], None),
    ],
)
def test_copies_land_only_when_waited_for(steps, message):
    k = Exchange()
    k.copy()
    for step in steps:
        if step.startswith("wait"):
            k.do("cp.wait", at=[step[-1]])
        else:
            k.do(step)
    k.read(32)
    if message:
        k.fails_with(message)
    else:
        assert (k.run() == X[np.arange(64) ^ 32]).all()


def test_warps_at_different_barriers():
    k = Exchange()
    k.branch(k.compare("lt", k.thread, 32), lambda: k.do("barrier"), lambda: k.do("barrier"))
    k.fails_with("divergent barrier")


def test_a_shuffle_by_part_of_a_warp():
    k = Exchange()
    k.branch(k.compare("lt", k.thread, 7), lambda: k.op("shuffle", "i32", 0, 1, at=["xor"]) and ())
    k.fails_with("only 7 lanes")


@pytest.mark.parametrize(
    ("kind", "source"),
    [("xor", lambda n: n ^ 3), ("up", lambda n: n - 3 * (n >= 3)), ("index", lambda n: n * 0 + 3)],
)
def test_shuffles(kind, source, run):
    k = Exchange()
    k.store("%out", k.thread, k.op("shuffle", "i32", k.thread, 3, at=[kind]))
    assert (k.run(run) == np.arange(64) // 32 * 32 + source(np.arange(64) % 32)).all()


def waiting_kernel():
    """Each program waits for the flag of the next, and then raises its own."""
    k = Kernel({"flags": "ptr"}, threads=64)
    program = k.op("program_id", "i32", at=[0])
    place = k.element("%flags", program, 4)

    def test():
        flag = k.op("load.global", "i32", place, k.true, 0, at=[4, "none", "normal", "volatile"])
        return [k.compare("eq", flag, 0)]

    k.loop_while([], test, tuple)
    k.store("%flags", program, k.const("i32", 1))
    return k.function()


def test_programs_may_wait_for_later_ones():
    (flags,) = simulate(waiting_kernel(), np.array([0, 0, 0, 1], np.int32), programs=3)
    assert flags.all()


def test_a_wait_that_nothing_ends():
    with pytest.raises(KernelFault, match="deadlock:\n  warp 0 spins in 'while'"):
        simulate(waiting_kernel(), np.zeros(4, np.int32), programs=3)


def test_assertions():
    k = Exchange()
    k.do("assert", k.compare("lt", k.thread, 50), text="too many")
    k.fails_with(r"too many \(thread 50\)")


def test_what_the_target_lacks_is_refused():
    k = Exchange()
    k.do("store.matrix", k.words[1], 0, at=[0, 0, 0])
    with pytest.raises(CompilationError, match="sm_80 cannot run 'store.matrix'"):
        k.run()
    with pytest.raises(CompilationError, match="stmatrix needs sm_90"):
        k.ptx(80)
