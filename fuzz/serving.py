"""Products as servers run them: scaled in blocks, over tables of pages, or on very small grids."""

from fuzz.matmul import MASKED, Matrix, Product, Tile, indices, load, new_matrix, pointers, store
from fuzz.program import Contents
from fuzz.tiled_waits import each_tile
from fuzz.values import F32, I32, INPUT_BOUND
from fuzz.writer import Writer


def write(w: Writer) -> None:
    w.program.grid = (w.pick([1, 2, 3]), 1)
    w.pick([scaled, paged, split])(w)


def matrices(w: Writer, p: Product, tiles: int) -> tuple[Matrix, Matrix, Matrix]:
    rows = tiles * p.height - (w.pick([0, 5, p.height * 3 // 4]) if p.style == MASKED else 0)
    a, b = new_matrix(w, p.dtype, rows, p.inner), new_matrix(w, p.dtype, p.inner, p.width)
    return a, b, new_matrix(w, F32, rows, p.width, Contents.ONES)


def factor(w: Writer, tile: Tile, start: str) -> str:
    """One number for the whole tile, for each row, or for each run of columns."""
    down, across = indices(tile)
    places = w.pick(["0", f"{down}[:, None]", f"{across}[None, :] // {w.pick([1, 32])}"])
    return f"tl.load({w.input(F32)} + {start} + {places})"


def scaled(w: Writer) -> None:
    """Two warp groups take turns around such a product, from one tile to the next."""
    w.note("scaled product")
    p, tiles = Product(w), w.program.grid[0] + w.pick([0, 0, 1, 2])
    p.height, w.program.warps = 128, (4, 8, 8, 8, 8)
    a, b, out = matrices(w, p, tiles)
    with each_tile(w, tiles) as number:
        tile, total, k = p.result(f"{number} * {p.height}"), p.zeros(), w.name("k")
        end = w.pick([a.columns, a.columns, f"{number} % {p.steps + 1} * {p.depth}"])
        with w.under(f"for {k} in range(0, {end}, {p.depth}):"):
            scales = " * ".join(factor(w, tile, k) for _ in range(w.pick([1, 2])))
            w.assign(total, f"{total} + tl.dot({', '.join(p.operands(a, b, tile, k))}) * {scales}")
        store(w, out, tile, total, p.style)


def cut_off(w: Writer, keys: str, length: str) -> str:
    """Only the first three are false throughout a page if they are at its start."""
    within = f"({keys} < {length})"
    cutting = [within, f"({keys} <= {length} - 3)", f"({length} > {keys}.to(tl.int64))"]
    others = [f"({within} & ({keys} >= 5))", f"({within} & ({keys} % 4 != 0))"]
    return w.helper(w.pick([*cutting, *cutting, *others]))


def paged(w: Writer) -> None:
    """The right operand's rows are named by a table, under masks that end within a page."""
    w.note("table of pages")
    p, page = Product(w, (MASKED,)), w.pick([4, 16, 16, 128])
    p.height = w.pick([16, 64])
    a, _, out = matrices(w, p, w.program.grid[0])
    cache = new_matrix(w, p.dtype, (2 * INPUT_BOUND + 1) * page, p.width)
    length = w.number(p.inner - w.pick([0, 3, 16, 21]))
    tile, total, k = p.result(f"tl.program_id(0) * {p.height}"), p.zeros(), w.name("k")
    with w.under(f"for {k} in range(0, {a.columns}, {p.depth}):"):
        keys = w.helper(f"{k} + tl.arange(0, {p.depth})")
        known = cut_off(w, keys, length)
        table = f"{w.input(I32)} + tl.program_id(0) * 64"
        pages = w.helper(f"tl.load({table} + {keys} // {page}, {known}, {w.pick([0, 1])})")
        rows = w.helper(f"({pages} + {INPUT_BOUND}) * {page} + {keys} % {page}")
        reads = known if w.chance(0.7) else cut_off(w, keys, length)
        right = f"tl.load({pointers(cache, rows, indices(tile)[1])}, {reads}[:, None], 0)"
        left = load(a, Tile(tile.top, k, p.height, p.depth), p.style)
        w.assign(total, f"tl.dot({left}, {right}, {total})")
    store(w, out, tile, total, p.style)


def ending(w: Writer, tile: Tile, total: str) -> str:
    """Each of these tells the halves of a tile apart, or needs the whole of an axis."""
    (down, across), shape = indices(tile), (tile.height, tile.width)
    pairs = f"tl.split(tl.reshape({total}, ({tile.height}, {tile.width // 2}, 2)))"
    folded = f"tl.reshape({total}, ({tile.height // 2}, {tile.width * 2}))"
    endings = [
        f"{total} + {factor(w, tile, '0')}",
        f"{total} + {down}[:, None] // 24 + {across}[None, :] % 7",
        f"{total} + tl.num_programs(0) + 5 * tl.program_id(0)",
        f"tl.where({down}[:, None] >= {across}[None, :], {total}, 0)",
        f"tl.interleave({pairs}[1], {pairs}[0])",
        f"tl.reshape({folded} + tl.arange(0, {tile.width * 2})[None, :], {shape})",
        f"tl.reshape(tl.trans({total}), {shape})",
    ]
    return w.helper(w.pick(endings), "v")


def split(w: Writer) -> None:
    """Nothing but its ending keeps two blocks from sharing each program."""
    w.note("split program")
    w.program.options |= {"split_programs": True, "persistent": None}
    p = Product(w)
    p.depth = 64
    a, b, out = matrices(w, p, w.program.grid[0])
    tile = p.result(f"tl.program_id(0) * {p.height}")
    total = p.sums(a, b, tile)
    for _ in range(w.pick([1, 2])):
        total = ending(w, tile, total)
    store(w, out, tile, total, p.style)
