"""Products whose operands or results pass between programs, or come from another stream."""

import contextlib
from collections.abc import Iterator

from fuzz import waits
from fuzz.matmul import (
    STYLES,
    Matrix,
    Product,
    Tile,
    indices,
    load,
    new_matrix,
    pointers,
    small,
    store,
)
from fuzz.program import Contents
from fuzz.values import F16, F32, I32
from fuzz.writer import Writer

OWN, PROGRAMS = "tl.program_id(0)", "tl.num_programs(0)"


def write(w: Writer) -> None:
    w.program.grid = (w.pick([2, 2, 3, 4]), 1)
    kinds = [gathered, gathered, gathered, streamed, streamed, passed_on, passed_on, passed_on]
    w.pick([*kinds, split_under_lock, crowded_barrier, crowded_barrier, lagging_sum])(w)


@contextlib.contextmanager
def each_tile(w: Writer, tiles: int) -> Iterator[str]:
    """Programs take the tiles in rounds, with or without a loop if one round is enough."""
    if tiles == w.program.grid[0] and w.chance(0.4):
        yield OWN
        return
    tile = w.name("t")
    with w.under(f"for {tile} in range({OWN}, {w.number(tiles)}, {PROGRAMS}):"):
        yield tile


def meet_peer(w: Writer, tile: str, tiles: int) -> str:
    """Releases a tile, waits for another of the same round, and returns that one's number."""
    peer = w.helper(f"{tile} - {OWN} + ({OWN} + 1) % {PROGRAMS}")
    flags = waits.new_flags(w, tiles)
    if w.chance(0.2):
        waits.grid_barrier(w, f"{flags} + {tile} // {PROGRAMS}")
        return peer
    w.note("flag")
    waits.release(w, f"{flags} + {tile}")
    waits.wait_for(w, f"{flags} + {peer}")
    return peer


def as_read(w: Writer, matrix: Matrix) -> Matrix:
    """For a program that reads only what another wrote."""
    return (
        matrix.at(w.pick([w.mirror, w.mirror, w.alias])(matrix.base)) if w.chance(0.8) else matrix
    )


class Reader:
    """A loop over one shard of a matrix: a product's rows, or attention's keys."""

    def __init__(self, w: Writer, tiles: int) -> None:
        self.w, self.product, self.is_attention = w, Product(w), w.chance(0.3)
        p = self.product
        self.shard = (p.inner, p.width) if self.is_attention else (p.height, p.inner)
        self.out = new_matrix(w, w.pick([F32, F16]), tiles * p.height, p.width, Contents.ONES)
        self.weights = new_matrix(w, p.dtype, p.inner, p.width)

    def read(self, source: Matrix, shard: str, tile: str) -> None:
        p, top = self.product, f"{shard} * {self.shard[0]}"
        self.w.note("attention after a wait" if self.is_attention else "product after a wait")
        if self.is_attention:
            self.finish(p.attention(source, top), tile)
        else:
            self.finish(p.sums(source, self.weights, p.result(top)), tile)

    def finish(self, total: str, tile: str) -> None:
        p = self.product
        store(self.w, self.out, p.result(f"{tile} * {p.height}"), total, p.style)


def gathered(w: Writer) -> None:
    """Each program publishes its shard, and multiplies its peer's."""
    tiles = w.program.grid[0] * w.pick([1, 1, 2])
    reader = Reader(w, tiles)
    p, (rows, columns) = reader.product, reader.shard
    source = new_matrix(w, p.dtype, tiles * rows, columns)
    mailbox = new_matrix(w, p.dtype, tiles * rows, columns, Contents.ONES)
    with each_tile(w, tiles) as tile:
        k = w.name("k")
        top = f"{tile} * {rows}"
        if reader.is_attention:
            part, extent = Tile(f"{top} + {k}", "0", p.depth, columns), rows
        else:
            part, extent = Tile(top, k, rows, p.depth), columns
        with w.under(f"for {k} in range(0, {w.number(extent)}, {p.depth}):"):
            store(w, mailbox, part, load(source, part, p.style), p.style)
        reader.read(as_read(w, mailbox), meet_peer(w, tile, tiles), tile)


def streamed(w: Writer) -> None:
    """The wait comes before all rounds, before each, or before each step of a product."""
    tiles = w.program.grid[0] * w.pick([1, 2])
    reader = Reader(w, tiles)
    p, (rows, columns) = reader.product, reader.shard
    mailbox = new_matrix(w, p.dtype, tiles * rows, columns)
    flags = waits.delivered(w, mailbox.base, max(tiles, p.steps))
    place = w.pick(["first", "round", "round", "round" if reader.is_attention else "step"])
    if place == "first":
        waits.wait_for(w, flags)
    with each_tile(w, tiles) as tile:
        if place == "round":
            waits.wait_for(w, f"{flags} + {tile}")
        if place != "step":
            reader.read(mailbox, tile, tile)
            return
        total, k = p.zeros(), w.name("k")
        with w.under(f"for {k} in range(0, {mailbox.columns}, {p.depth}):"):
            waits.wait_for(w, f"{flags} + {k} // {p.depth}")
            a, b = p.operands(mailbox, reader.weights, p.result(f"{tile} * {rows}"), k)
            w.assign(total, f"tl.dot({a}, {b}, {total})")
        reader.finish(total, tile)


def passed_on(w: Writer) -> None:
    """A product's result is released, and a peer reads it or multiplies it again."""
    w.note("product before a release")
    tiles, p = w.program.grid[0] * w.pick([1, 2, 2]), Product(w)
    a = new_matrix(w, p.dtype, tiles * p.height, p.inner)
    b = new_matrix(w, p.dtype, p.inner, p.width)
    mailbox = new_matrix(w, p.dtype, tiles * p.height, p.width, Contents.ONES)
    out = new_matrix(w, F32, tiles * p.height, p.width, Contents.ONES)
    with each_tile(w, tiles) as tile:
        own = p.result(f"{tile} * {p.height}")
        store(w, mailbox, own, small(p.sums(a, b, own)), p.style)
        theirs = p.result(f"{meet_peer(w, tile, tiles)} * {p.height}")
        if w.chance(0.5):
            store(w, out, own, load(as_read(w, mailbox), theirs, p.style), p.style)
            return
        w.note("product after a wait")
        again = new_matrix(w, p.dtype, p.width, p.width)
        store(w, out, own, p.sums(as_read(w, mailbox), again, theirs), p.style)


def split_under_lock(w: Writer) -> None:
    """Every product is added to the same tile."""
    w.note("product before a release")
    tiles, p = w.program.grid[0] * w.pick([1, 2]), Product(w)
    a = new_matrix(w, p.dtype, tiles * p.height, p.inner)
    b = new_matrix(w, p.dtype, p.inner, p.width)
    out, whole = new_matrix(w, F32, p.height, p.width, Contents.ONES), p.result("0")
    with each_tile(w, tiles) as tile:
        total = p.sums(a, b, p.result(f"{tile} * {p.height}"))
        with waits.locked(w):
            before = load(out.at(waits.second_name(w, out.base)), whole, p.style)
            store(w, out, whole, f"{before} + {total}", p.style)


def crowded_barrier(w: Writer) -> None:
    """Two programs of four warps fit on a multiprocessor, with pipes of at most 64 KB."""
    tiles, p = w.pick([2, 4, 5]), Product(w)
    p.height, p.width, p.depth = w.pick([(128, 128, 32), (128, 128, 32), (64, 64, 64)])
    w.program.crowd, w.program.crowd_waits, w.program.warps = 2, True, (4,)
    a = new_matrix(w, p.dtype, tiles * p.height, p.inner)
    b = new_matrix(w, p.dtype, p.inner, p.width)
    out = new_matrix(w, F16, tiles * p.height, p.width, Contents.ONES)
    tile = w.name("t")
    with w.under(f"for {tile} in range({OWN}, {w.number(tiles)}, {PROGRAMS}):"):
        own = p.result(f"{tile} * {p.height}")
        store(w, out, own, p.sums(a, b, own), p.style)
    gave_up = waits.grid_barrier(w, waits.new_flags(w, 1))
    w.effect(f"tl.atomic_add({w.output(I32, 1)}, ({gave_up}).to(tl.int32))")


def lagging_sum(w: Writer) -> None:
    """The wait is the compiler's own: a tile is used after its stage of the pipe has been refilled.

    Only a busy GPU shows a fault there. All programs compute the same, and the extremes are kept.
    """
    w.note("pipe without a dot")
    w.program.crowd, w.program.warps = 8, (4, 8, 16)
    rows, steps = w.pick([64, 128]), w.pick([5, 16])
    source, k = new_matrix(w, I32, rows * steps, 64), w.name("k")
    total, previous = (w.helper(f"tl.zeros(({rows}, 64), tl.int32)", "v") for _ in range(2))
    with w.under(f"for {k} in tl.range(0, {source.rows}, {rows}, num_stages={w.pick([2, 3])}):"):
        w.assign(total, f"{total} * 3 + {previous}")
        w.assign(previous, load(source, Tile(k, "0", rows, 64), w.pick(STYLES)))
    for sign in ("", "-"):
        out = new_matrix(w, I32, rows, 64, Contents.ZEROS)
        place = pointers(out, *indices(Tile("0", "0", rows, 64)))
        w.effect(f"tl.atomic_max({place}, {sign}({total} * 3 + {previous}), sem='relaxed')")
