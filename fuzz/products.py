"""Kernels that are one large product, which an even mixture of rules would hardly ever give."""

import contextlib
from collections.abc import Iterator, Sequence

from fuzz import memory
from fuzz.loops import loop_head
from fuzz.program import SEVERAL_WARPS, Statement
from fuzz.values import BF16, F16, F32, I8, Shape, Value, converted
from fuzz.writer import Writer

TILES = [(64, 128), (128, 64), (128, 128), (128, 128), (64, 256), (128, 256)]


def write(w: Writer, tiles: Sequence[Shape] = TILES, depth: int | None = None) -> None:
    w.is_tidy, w.program.warps = True, SEVERAL_WARPS
    if w.chance(0.05):
        tall_grid(w)
        return
    w.program.grid = w.pick([(5, 1), (3, 2), (2, 1)])
    with contextlib.nullcontext() if w.chance(0.7) else looping(w, w.pick([2, 3])):
        total = with_epilogue(w, sums(w, w.pick(tiles), w.pick([1, 2, 3, 5]), depth))
        for _ in range(w.pick([1, 1, 2])):
            memory.store(w, converted(total, w.pick([F16, F16, F32, I8])))


def tall_grid(w: Writer) -> None:
    """Its axes pick the rows and the columns, and there are rows enough to be rasterised."""
    shape = (256, 64)
    w.program.grid = (w.random.randint(32, 40), w.pick([2, 3]))
    w.shares_axes = True
    for axis, (size, tiles) in enumerate(zip(shape, w.program.grid, strict=True)):
        w.shared_axes[size] = (f"tl.program_id({axis})", tiles, memory.extent_of(w, size, tiles))
    total = sums(w, shape, trips=1, depth=32)
    place = memory.own_output(w, F32, shape[0] * shape[1])
    w.effect(f"tl.store({place} + {memory.flat_offsets(w, shape)}, {total})")


@contextlib.contextmanager
def looping(w: Writer, trips: int) -> Iterator[None]:
    head, frame = loop_head(w, trips)
    with w.nested(head.blocks[0]):
        w.loops.append(frame)
        yield
        w.block += frame.ending
        w.loops.pop()
    w.block += [*frame.before, head]


def sums(w: Writer, shape: Shape, trips: int, depth: int | None = None) -> Value:
    dtype, k = w.pick([F16, F16, BF16]), depth or w.pick([32, 64])
    name = w.helper(f"tl.zeros({shape}, tl.float32)", "v")
    with looping(w, trips):
        a, b = memory.load(w, dtype, (shape[0], k), 1), memory.load(w, dtype, (k, shape[1]), 0)
        w.block.append(Statement(f"{name} = tl.dot({a}, {b}, {name})", name))
    return Value(name, F32, shape, a.bound * b.bound * k * trips)


def with_epilogue(w: Writer, total: Value) -> Value:
    if w.chance(0.5):
        return total
    m, n = total.shape
    extra = memory.load(w, w.pick([F16, F32, I8]), w.pick([(m, n), (m, n), (1, n), (m, 1)]))
    return w.define(f"{total} + {extra}", F32, total.shape, total.bound + extra.bound)
