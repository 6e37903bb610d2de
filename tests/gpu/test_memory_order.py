"""Accesses keep their order wherever they may meet, and waits are honoured by TMA too."""

import numpy as np
import pytest
from gpu_support import assert_tma, is_hopper, operations, product, untouched, whole_numbers

import despina
import despina.language as tl
from despina.compiler import ASTSource
from despina.devices import GPUTarget

SIDE = tl.constexpr(128)


def has_producers(kernel):
    return " producers " in kernel.asm["threads"]


@despina.jit
def square(tile):
    side = tl.arange(0, SIDE)
    return (tile * SIDE + side[:, None]) * SIDE + side[None, :]


@despina.jit
def tile_product(a, b, tile, k, DEPTH: tl.constexpr = 64):
    side, inner = tl.arange(0, SIDE), tl.arange(0, DEPTH)
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, k, DEPTH):
        left = tl.load(a + (tile * SIDE + side[:, None]) * k + start + inner[None, :])
        total = tl.dot(left, tl.load(b + (start + inner[:, None]) * SIDE + side[None, :]), total)
    return total


@despina.jit
def await_flag(flag, POLL: tl.constexpr):
    if POLL == "add":
        while tl.atomic_add(flag, 0, sem="acquire") == 0:
            pass
    elif POLL == "cas":
        while tl.atomic_cas(flag, 1, 1) != 1:
            pass
    else:
        while tl.load(flag, volatile=True) == 0:
            pass


@despina.jit
def exchange(mine, shared, flags, depths, b, out, k, tiles, POLL: tl.constexpr):
    """Each tile's program publishes its rows and their depth, and multiplies its neighbour's."""
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        for start in range(tile * SIDE * k, (tile + 1) * SIDE * k, 2048):
            run = start + tl.arange(0, 2048)
            tl.store(shared + run, tl.load(mine + run))
        tl.store(depths + tile, k // 64)
        tl.atomic_xchg(flags + tile, 1, sem="release")
        await_flag(flags + (tile ^ 1), POLL)
        depth = tl.load(depths + (tile ^ 1)) * 64
        side, inner = tl.arange(0, SIDE), tl.arange(0, 64)
        total = tl.zeros((SIDE, SIDE), tl.float32)
        for start in range(0, depth, 64):
            left = tl.load(shared + ((tile ^ 1) * SIDE + side[:, None]) * k + start + inner)
            total = tl.dot(left, tl.load(b + (start + inner[:, None]) * SIDE + side), total)
        tl.store(out + square(tile), total)


@pytest.mark.parametrize("poll", ["add", "cas", "volatile"])
@pytest.mark.parametrize("stages", [3, 5])
def test_a_product_of_what_another_program_publishes(device, poll, stages):
    a, b, out = whole_numbers(512, 192), whole_numbers(192, 128), untouched(512, 128)
    flags, depths = np.zeros(4, np.int32), np.zeros(4, np.int32)
    if device not in ("sm_90", "cuda"):
        stages = 2
    kernel = exchange[(2,)](
        a, np.zeros_like(a), flags, depths, b, out, 192, 4, poll, num_stages=stages
    )
    swapped = a.reshape(2, 2, 128, 192)[:, ::-1].reshape(512, 192)
    np.testing.assert_array_equal(out, product(swapped, b))
    assert_tma(kernel, loads=2)
    # Only with five stages is a program alone on its multiprocessor, as producers need.
    assert not is_hopper(kernel) or has_producers(kernel) == (stages == 5)


def test_a_count_that_is_cleared_after_it_was_read(device):
    @despina.jit
    def consume(a, b, out, counts, tiles, k):
        for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
            depth = tl.load(counts + tile) * 64
            tl.store(counts + tile, 0)
            side, inner = tl.arange(0, SIDE), tl.arange(0, 64)
            total = tl.zeros((SIDE, SIDE), tl.float32)
            for start in range(0, depth, 64):
                left = tl.load(a + (tile * SIDE + side[:, None]) * k + start + inner)
                total = tl.dot(left, tl.load(b + (start + inner[:, None]) * SIDE + side), total)
            tl.store(out + square(tile), total)

    a, b, out = whole_numbers(384, 192), whole_numbers(192, 128), untouched(3, 128, 128)
    counts = np.array([3, 0, 2], np.int32)
    kernel = consume[(1,)](a, b, out, counts, 3, 192)
    for tile, depth in enumerate([192, 0, 128]):
        np.testing.assert_array_equal(out[tile], product(a[128 * tile :][:128, :depth], b[:depth]))
    assert not counts.any() and (not is_hopper(kernel) or has_producers(kernel))


@despina.jit
def chain(source, target, b, first, steps, k):
    """Each iteration multiplies the tile before its own."""
    for tile in range(first + tl.program_id(0), steps, tl.num_programs(0)):
        tl.store(target + square(tile + 1), tile_product(source, b, tile, k).to(tl.float16))


@pytest.mark.parametrize("stages", [2, 3])
def test_rounds_that_read_what_the_round_before_stored(device, stages):
    shift = np.roll(np.eye(128, dtype=np.float16), 1, axis=1)
    states = untouched(4, 128, 128, dtype=np.float16)
    states[0] = whole_numbers(128, 128)
    kernel = chain[(1,)](states, states, shift, 0, 3, 128, num_stages=stages)
    for step in range(4):
        np.testing.assert_array_equal(states[step], np.roll(states[0], step, axis=1))
    assert_tma(kernel, loads=2, stores=0)


def test_arguments_that_lie_apart_keep_their_stores_by_tma(device):
    a, b = whole_numbers(384, 128), whole_numbers(128, 128)
    out = untouched(512, 128, dtype=np.float16)
    kernel = chain[(1,)](a, out, b, 0, 3, 128)
    np.testing.assert_array_equal(out[128:], product(a, b))
    assert_tma(kernel, loads=2, stores=1)
    assert not is_hopper(kernel) or not operations(kernel, "fence.global")


@despina.jit
def transpose(x, y, N: tl.constexpr):
    side = tl.arange(0, N)
    tl.store(y + side[:, None] + side * N, tl.load(x + side[:, None] * N + side))


@pytest.mark.parametrize("shift", [0, 4, 16 * 15])
def test_an_output_that_overlaps_the_input(device, warps, shift):
    whole = np.arange(512, dtype=np.float32)
    expected = whole.copy()
    expected[shift:][:256] = whole[:256].reshape(16, 16).T.ravel()
    transpose[(1,)](whole[:256], whole[shift:][:256], 16, num_warps=warps)
    np.testing.assert_array_equal(whole, expected)


def test_an_empty_view_reaches_its_base(device):
    whole = np.arange(256, dtype=np.float32)
    transpose[(1,)](whole[:0], whole, 16)
    np.testing.assert_array_equal(whole, np.arange(256).reshape(16, 16).T.ravel())


def test_sums_of_floats_keep_their_order(device):
    @despina.jit
    def add_three(x):
        lanes = tl.arange(0, 256)
        tl.atomic_add(x + lanes, 1e8, sem="relaxed")
        tl.atomic_add(x + 255 - lanes, -1e8, sem="relaxed")
        tl.atomic_add(x + lanes, 1.0, sem="relaxed")

    x = np.zeros(256, np.float32)
    add_three[(1,)](x)
    assert (x == 1).all()


@pytest.mark.parametrize("tensor_maps", [True, False])
def test_copies_are_fenced_in_a_loop_that_follows_another_copy(device, tensor_maps):
    @despina.jit
    def scores(q, k, out, steps):
        tile = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
        query = tl.load(q + tile)
        for step in range(steps):
            tl.store(out + step * 4096 + tile, tl.dot(query, tl.load(k + step * 4096 + tile).T))

    q, k, out = whole_numbers(64, 64), whole_numbers(8, 64, 64), untouched(8, 64, 64)
    scores[(1,)](q, k, out, 8, tensor_maps=tensor_maps)
    np.testing.assert_array_equal(out, product(q, k.transpose(0, 2, 1)))


@pytest.mark.parametrize(
    ("mutated", "is_ordered"),
    [([], False), (["in_out_ptr0"], False), (["in_ptr0", "out_ptr1"], True)],
)
def test_inductor_may_pass_an_input_that_it_changes_twice(monkeypatch, mutated, is_ordered):
    kernel = despina.jit(transpose.fn)
    monkeypatch.setattr(kernel, "__module__", "torch._inductor.runtime.compile_tasks.abc")
    kernel.raw_src = [f"@pointwise(inductor_meta={{'mutated_arg_names': {mutated}}})\n"]
    source = ASTSource(kernel, {"x": "*fp32", "y": "*fp32", "N": "constexpr"}, {"N": 16})
    threads = despina.compile(source, GPUTarget("cuda", 80, 32)).asm["threads"]
    assert ("apart" not in threads) == is_ordered


def test_a_binary_for_another_launcher_takes_arguments_to_overlap():
    source = ASTSource(transpose, {"x": "*fp32", "y": "*fp32", "N": "constexpr"}, {"N": 16})
    kernel = despina.compile(source, GPUTarget("cuda", 80, 32))
    assert operations(kernel, "barrier")


def test_addresses_that_repeat_within_a_tile(device, warps):
    @despina.jit
    def bump(x, index):
        places = x + tl.load(index + tl.arange(0, 256))
        tl.store(places, tl.load(places) + 1)

    x = np.zeros(32, np.int32)
    bump[(1,)](x, np.arange(256, dtype=np.int32) % 32, num_warps=warps)
    assert (x == 1).all()


def test_an_address_that_is_a_number(device, warps):
    @despina.jit
    def reverse(address):
        x = address.to(tl.pointer_type(tl.int32))
        tl.store(x + 255 - tl.arange(0, 256), tl.load(x + tl.arange(0, 256)))

    if device == "cuda":
        pytest.skip("the address is the host's")
    x = np.arange(256, dtype=np.int32)
    reverse[(1,)](x.ctypes.data, num_warps=warps)
    assert x.tolist() == list(range(255, -1, -1))


def test_a_copy_ends_before_a_barrier_lets_another_program_overwrite_it(device):
    @despina.jit
    def handshake(a, b, out, flags):
        tile = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
        if tl.program_id(0) == 0:
            left, right = tl.load(a + tile), tl.load(b + tile)
            tl.debug_barrier()
            tl.store(flags, 1)
            await_flag(flags + 1, "volatile")
            tl.store(out + tile, tl.dot(left, right))
        else:
            await_flag(flags, "volatile")
            tl.store(a + tile, tl.zeros((64, 64), tl.float16))
            tl.debug_barrier()
            tl.store(flags + 1, 1)

    a, b, out = whole_numbers(64, 64), whole_numbers(64, 64, seed=1), untouched(64, 64)
    expected = product(a, b)
    handshake[(2,)](a, b, out, np.zeros(2, np.int32))
    np.testing.assert_array_equal(out, expected)


def test_a_result_has_arrived_when_it_is_announced(device):
    @despina.jit
    def announce(a, b, middle, out, flag, k):
        if tl.program_id(0) == 1:
            await_flag(flag, "add")
            tl.store(out + square(0), tl.load(middle + square(0)))
            tl.atomic_xchg(flag + 1, 1)
        else:
            tl.store(middle + square(0), tile_product(a, b, 0, k))
            tl.atomic_xchg(flag, 1)
            await_flag(flag + 1, "add")

    a, b, out = whole_numbers(128, 128), whole_numbers(128, 128, seed=1), untouched(128, 128)
    announce[(2,)](a, b, untouched(128, 128), out, np.zeros(2, np.int32), 128, num_stages=2)
    np.testing.assert_array_equal(out, product(a, b))


@despina.jit
def products_then_barrier(a, b, out, arrived, tiles, k):
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        tl.store(out + square(tile), tile_product(a, b, tile, k, 32))
    tl.atomic_add(arrived, 1)
    while tl.atomic_add(arrived, 0) < tl.num_programs(0):
        pass


@pytest.mark.parametrize("device", ["sm_80", "sm_90"], indirect=True)
def test_programs_that_wait_get_no_deeper_pipe_than_lets_them_all_in(device):
    a, b, out = whole_numbers(256, 128), whole_numbers(128, 128), untouched(256, 128)
    kernel = products_then_barrier[(2,)](a, b, out, np.zeros(1, np.int32), 2, 128, num_stages=3)
    np.testing.assert_array_equal(out, product(a, b))
    # Their registers let three programs onto a multiprocessor.
    assert kernel.metadata.shared <= {"sm_80": 164, "sm_90": 228}[device] * 1024 // 3 - 1024
    assert not has_producers(kernel)


def test_tiles_that_threads_read_are_fenced_before_their_slots_are_refilled(device):
    @despina.jit
    def horner(x, out, steps):
        tile = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
        total = previous = tl.zeros((64, 64), tl.int32)
        for step in tl.range(steps, num_stages=2):
            total = total * 3 + previous
            previous = tl.load(x + step * 4096 + tile)
        tl.store(out + tile, total * 3 + previous)

    x, out = whole_numbers(6, 64, 64, dtype=np.int32), untouched(64, 64, dtype=np.int32)
    assert_tma(horner[(1,)](x, out, 6), loads=1)
    np.testing.assert_array_equal(out, np.tensordot(3 ** np.arange(5, -1, -1), x, 1))


def ptx_for_hopper(kernel, signature, **options):
    signature = dict(signature)
    attributes = {(i,): [["tt.divisibility", 16]] for i in range(len(signature))}
    source = ASTSource(kernel, signature, attrs=attributes)
    return despina.compile(source, GPUTarget("cuda", 90, 32), {"tensor_maps": True, **options})


def test_producers_wait_for_the_launch_before():
    @despina.jit
    def dependent(a, b, out, tiles):
        tl.extra.cuda.gdc_wait()
        for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
            tl.store(out + square(tile), tile_product(a, b, tile, 256))

    kernel = ptx_for_hopper(dependent, {"a": "*fp16", "b": "*fp16", "out": "*fp32", "tiles": "i32"})
    lines = [line.strip() for line in kernel.asm["ptx"].splitlines()]

    def places(start):
        return [i for i, line in enumerate(lines) if start in line]

    # The first meeting is where they part. The producer's code comes before the consumers'.
    meetings = places("bar.sync 1,160")
    assert meetings[1] < places("fence.proxy.async.global")[0] < places("bulk.tensor")[0]
    assert places("bulk.tensor")[-1] < places("griddepcontrol.wait")[0] < meetings[-2]


def test_assembly_that_releases_follows_the_stores_of_all_threads():
    @despina.jit
    def signal(x, flag):
        tl.store(x + tl.arange(0, 512), 1.0)
        code = "st.release.gpu.b32 [$1], 1; mov.b32 $0, 0;"
        tl.inline_asm_elementwise(code, "=r,l", [flag], tl.int32, False, 1)

    ptx = ptx_for_hopper(signal, {"x": "*fp32", "flag": "*i32"}).asm["ptx"]
    assert ptx.index("st.global") < ptx.index("bar.sync") < ptx.index("st.release")


def test_pure_assembly_in_a_loops_bound_costs_it_no_barrier():
    @despina.jit
    def signal(x, flags, bits):
        for step in range(
            tl.inline_asm_elementwise("popc.b32 $0, $1;", "=r,r", [bits], tl.int32, True, 1)
        ):
            tl.store(x + step * 512 + tl.arange(0, 512), 1.0)
            code = "st.release.gpu.b32 [$1], 1; mov.b32 $0, 0;"
            tl.inline_asm_elementwise(code, "=r,l", [flags + step], tl.int32, False, 1)

    ptx = ptx_for_hopper(signal, {"x": "*fp32", "flags": "*i32", "bits": "i32"}).asm["ptx"]
    assert "bar.sync" in ptx[ptx.index("st.global") : ptx.index("st.release")]


def test_no_barrier_stands_in_a_branch_of_one_thread():
    @despina.jit
    def advance(epoch, flag):
        if tl.inline_asm_elementwise("mov.u32 $0, %tid.x;", "=r", [], tl.int32, True, 1) == 0:
            tl.store(flag, tl.load(epoch) + 1)

    ptx = ptx_for_hopper(advance, {"epoch": "*i32", "flag": "*i32"}).asm["ptx"]
    assert "bar.sync" not in ptx[: ptx.index("st.global")]


def test_no_barrier_stands_where_assembly_lets_threads_part():
    @despina.jit
    def poll(x, flag):
        tl.store(x + tl.arange(0, 512), 1.0)
        code = "ld.acquire.gpu.b32 $0, [$1];"
        while tl.inline_asm_elementwise(code, "=r,l", [flag], tl.int32, False, 1) == 0:
            pass
        tl.store(x + 512 + tl.arange(0, 512), 2.0)

    text = ptx_for_hopper(poll, {"x": "*fp32", "flag": "*i32"}).asm["threads"]
    depths = {len(line) - len(line.lstrip()) for line in text.splitlines() if "barrier" in line}
    assert depths == {2}


def test_sums_of_different_nans_are_no_race(device):
    @despina.jit
    def column_sums(x, out):
        side = tl.arange(0, 16)
        tl.store(out + side, tl.sum(tl.load(x + side[:, None] * 16 + side) * 0.0, 0))

    x, out = np.ones((16, 16), np.float32), np.zeros(16, np.float32)
    x[13:] = np.array([np.inf, -np.inf, np.nan])[:, None]
    column_sums[(1,)](x, out)
    assert np.isnan(out).all()
