"""The asynchronous paths on a real card: many times over, beside other work on another stream."""

import os
import subprocess
import sys

import pytest
from test_memory_order import (
    await_flag,
    chain,
    exchange,
    products_then_barrier,
    square,
    tile_product,
)

import despina
import despina.language as tl

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

REPEATS = 300


def numbers(*shape, dtype=None):
    return torch.randint(-2, 3, shape, device="cuda").to(dtype or torch.float16)


def zeros(*shape, dtype=None):
    return torch.zeros(shape, device="cuda", dtype=dtype or torch.float32)


def product(a, b):
    return (a.double() @ b.double()).float()


def multiprocessors():
    return torch.cuda.get_device_properties(0).multi_processor_count


def assert_always_right(launch):
    """`launch` returns a result and what it should be. Copies keep the memory busy meanwhile."""
    other, wrong = torch.cuda.Stream(), zeros(dtype=torch.int64)
    source, target = zeros(1 << 23), zeros(1 << 23)
    torch.cuda.synchronize()
    for repeat in range(REPEATS):
        if repeat % 4 != 0:
            with torch.cuda.stream(other):
                target.copy_(source)
        result, expected = launch()
        wrong += (result != expected).sum()
    torch.cuda.synchronize()
    assert wrong.item() == 0


@pytest.mark.parametrize(("rows", "stages", "warps"), [(64, 2, 4), (64, 3, 8), (256, 2, 16)])
@pytest.mark.parametrize("tensor_maps", [True, False])
def test_a_pipe_that_threads_read_late(rows, stages, warps, tensor_maps):
    @despina.jit
    def horner(x, out, steps, ROWS: tl.constexpr, STAGES: tl.constexpr):
        tile = tl.arange(0, ROWS)[:, None] * 64 + tl.arange(0, 64)
        total = previous = tl.zeros((ROWS, 64), tl.int32)
        for step in tl.range(steps, num_stages=STAGES):
            total = total * 3 + previous
            previous = tl.load(x + step * ROWS * 64 + tile)
        tl.store(out + tl.program_id(0) * ROWS * 64 + tile, total * 3 + previous)

    x, expected = numbers(48, rows * 64, dtype=torch.int32), 0
    for row in x:
        expected = expected * 3 + row
    out = zeros(8 * multiprocessors(), rows * 64, dtype=torch.int32)

    def launch():
        horner[(len(out),)](x, out, len(x), rows, stages, num_warps=warps, tensor_maps=tensor_maps)
        return out, expected

    assert_always_right(launch)


@pytest.mark.parametrize(
    "options", [{}, {"persistent": True}, {"persistent": False}, {"tensor_maps": False}], ids=str
)
@pytest.mark.parametrize("warps", [4, 8])
def test_products(options, warps):
    @despina.jit
    def tiles(a, b, out, k):
        tile = tl.program_id(0)
        tl.store(out + square(tile), tile_product(a, b, tile, k))

    a, b, out = numbers(600 * 128, 320), numbers(320, 128), zeros(600 * 128, 128)
    expected = product(a, b)

    def launch():
        tiles[(600,)](a, b, out.zero_(), 320, num_warps=warps, **options)
        return out, expected

    assert_always_right(launch)


@pytest.mark.parametrize("poll", ["add", "volatile"])
@pytest.mark.parametrize("stages", [3, 5])
def test_products_of_what_other_programs_publish(poll, stages):
    if stages == 5 and torch.cuda.get_device_capability()[0] < 9:
        pytest.skip("five stages do not fit")
    programs = multiprocessors() // 2 * 2
    tiles = 2 * programs
    a, b, out = numbers(tiles * 128, 192), numbers(192, 128), zeros(tiles * 128, 128)
    expected = product(a.view(-1, 2, 128, 192).flip(1).view(-1, 192), b)
    shared, (flags, depths) = torch.empty_like(a), (zeros(tiles).int() for _ in range(2))

    def launch():
        cleared = (x.zero_() for x in (shared, flags, depths))
        exchange[(programs,)](a, *cleared, b, out, 192, tiles, poll, num_stages=stages)
        return out, expected

    assert_always_right(launch)


def test_rounds_that_read_what_the_round_before_stored():
    shift = torch.eye(128, device="cuda", dtype=torch.float16).roll(1, 1)
    first = numbers(128, 128)
    expected = torch.stack([first.roll(step, 1) for step in range(9)])
    states = torch.empty_like(expected)

    def launch():
        states.zero_()[0] = first
        chain[(1,)](states, states, shift, 0, 8, 128)
        return states, expected

    assert_always_right(launch)


@pytest.mark.parametrize("poll", ["cas", "volatile"])
def test_a_product_of_what_another_stream_publishes(poll):
    @despina.jit
    def consume(a, b, out, flag, tiles, k, POLL: tl.constexpr):
        await_flag(flag, POLL)
        for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
            tl.store(out + square(tile), tile_product(a, b, tile, k))

    source, b, out = numbers(16 * 128, 128), numbers(128, 128), zeros(16 * 128, 128)
    a, flag, expected = source.clone(), zeros(1).int(), product(source, b)
    producer = torch.cuda.Stream()

    def launch():
        a.zero_(), flag.zero_()
        producer.wait_stream(torch.cuda.current_stream())
        consume[(4,)](a, b, out, flag, 16, 128, poll, num_stages=4)
        with torch.cuda.stream(producer):
            a.copy_(source), flag.fill_(1)
        torch.cuda.current_stream().wait_stream(producer)
        return out, expected

    # Loading a kernel waits for the card, so nothing may be loaded while one is waiting.
    zeros(1 << 23).copy_(zeros(1 << 23))
    consume[(4,)](a.copy_(source), b, out, flag.fill_(1), 16, 128, poll, num_stages=4)
    assert_always_right(launch)


def test_two_programs_to_a_multiprocessor_reach_a_barrier():
    programs = 2 * multiprocessors()
    a, b, out = numbers(programs * 128, 128), numbers(128, 128), zeros(programs * 128, 128)
    # The driver refuses such a launch if they do not all fit, where another would hang.
    products_then_barrier[(programs,)](
        a, b, out, zeros(1).int(), programs, 128, num_stages=3, launch_cooperative_grid=True
    )
    assert torch.equal(out, product(a, b))


def test_the_first_launch_with_tensor_maps_may_be_captured(tmp_path):
    script = """
import torch
from test_memory_order import chain
a, b = (torch.ones(128, 128, device="cuda").half() for _ in range(2))
out, graph = torch.zeros(2, 128, 128, device="cuda").half(), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    kernel = chain[(1,)](a, out, b, 0, 1, 128)
graph.replay()
assert (out[1] == 128).all()
assert ("bulk.tensor" in kernel.asm["ptx"]) == (torch.cuda.get_device_capability() == (9, 0))
"""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "DESPINA_CACHE_DIR": str(tmp_path),
    }
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=200)
