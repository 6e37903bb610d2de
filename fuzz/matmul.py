"""The parts of a matrix product as people write it, with sizes and strides as arguments.

Only such code reaches tensor maps and producer warps often.
"""

from dataclasses import dataclass, replace

from fuzz.program import Buffer, Contents
from fuzz.values import BF16, F16, INPUT_BOUND, DType
from fuzz.writer import Writer

TILES = [(64, 64), (64, 64), (64, 128), (128, 64), (128, 128), (128, 128)]
#: How an access deals with a matrix's edges.
WHOLE, MASKED, WRAPPED, DESCRIBED = "whole", "masked", "wrapped", "described"
#: Those that suit any access to whole tiles.
STYLES = (WHOLE, MASKED, DESCRIBED)


@dataclass(frozen=True)
class Matrix:
    """Its rows are contiguous. All but the type are expressions."""

    base: str
    dtype: DType
    rows: str
    columns: str
    pitch: str

    def at(self, base: str) -> "Matrix":
        return replace(self, base=base)


@dataclass(frozen=True)
class Tile:
    """Where it starts, as expressions, and its size."""

    top: str
    left: str
    height: int
    width: int


def new_matrix(
    w: Writer, dtype: DType, rows: int, columns: int, contents: Contents = Contents.SMALL
) -> Matrix:
    """It is an output unless it holds random numbers."""
    pitch = -(-columns // 16) * 16 + w.pick([0, 0, 16])
    buffer = Buffer(dtype, rows * pitch if columns else 0, contents, contents is not Contents.SMALL)
    if not buffer.size:
        w.note("null pointer")
    return Matrix(w.argument("m", buffer), dtype, *map(w.number, (rows, columns, pitch)))


def indices(tile: Tile) -> tuple[str, str]:
    down = f"({tile.top} + tl.arange(0, {tile.height}))"
    return down, f"({tile.left} + tl.arange(0, {tile.width}))"


def pointers(matrix: Matrix, down: str, across: str) -> str:
    return f"{matrix.base} + {down}[:, None] * {matrix.pitch} + {across}[None, :]"


def within(matrix: Matrix, tile: Tile) -> str:
    down, across = indices(tile)
    return f"({down}[:, None] < {matrix.rows}) & ({across}[None, :] < {matrix.columns})"


def descriptor(matrix: Matrix, tile: Tile) -> str:
    geometry = f"[{matrix.rows}, {matrix.columns}], [{matrix.pitch}, 1]"
    return f"tl.make_tensor_descriptor({matrix.base}, {geometry}, [{tile.height}, {tile.width}])"


def load(matrix: Matrix, tile: Tile, style: str) -> str:
    if style == DESCRIBED:
        return f"{descriptor(matrix, tile)}.load([{tile.top}, {tile.left}])"
    mask = f", {within(matrix, tile)}, 0" if style == MASKED else ""
    return f"tl.load({pointers(matrix, *indices(tile))}{mask})"


def store(w: Writer, matrix: Matrix, tile: Tile, value: str, style: str) -> None:
    value = f"({value}).to({matrix.dtype})"
    if style == DESCRIBED:
        w.effect(f"{descriptor(matrix, tile)}.store([{tile.top}, {tile.left}], {value})")
        return
    mask = "" if style == WHOLE else f", {within(matrix, tile)}"
    w.effect(f"tl.store({pointers(matrix, *indices(tile))}, {value}{mask})")


def small(value: str) -> str:
    """A remainder that can be the input of another product."""
    return f"(({value}).to(tl.int32) % {INPUT_BOUND + 1})"


class Product:
    """The choices that the loops of one kernel share."""

    def __init__(self, w: Writer, styles: tuple[str, ...] = STYLES) -> None:
        self.w, self.dtype, self.style = w, w.pick([F16, F16, BF16]), w.pick(styles)
        self.height, self.width = w.pick(TILES)
        self.depth, self.steps = w.pick([32, 64, 64]), w.pick([1, 2, 2, 3, 5])
        w.program.warps = (4, 4, 4, 8)
        w.program.stages = (1, 2, 3, 3, 3, 4)

    @property
    def inner(self) -> int:
        return self.depth * self.steps

    def result(self, top: str, left: str = "0") -> Tile:
        return Tile(top, left, self.height, self.width)

    def zeros(self) -> str:
        return self.w.helper(f"tl.zeros(({self.height}, {self.width}), tl.float32)", "v")

    def operands(self, a: Matrix, b: Matrix, tile: Tile, k: str) -> tuple[str, str]:
        left = load(a, Tile(tile.top, k, self.height, self.depth), self.style)
        return left, load(b, Tile(k, tile.left, self.depth, self.width), self.style)

    def sums(self, a: Matrix, b: Matrix, tile: Tile) -> str:
        """Writes the loop for one tile of the result, and returns the accumulator."""
        if self.style == WRAPPED or (self.style == WHOLE and self.w.chance(0.4)):
            return self.stepped_sums(a, b, self.first_pointers(a, b, tile))
        total, k = self.zeros(), self.w.name("k")
        with self.w.under(f"for {k} in range(0, {a.columns}, {self.depth}):"):
            self.w.assign(total, f"tl.dot({', '.join(self.operands(a, b, tile, k))}, {total})")
        return total

    def first_pointers(self, a: Matrix, b: Matrix, tile: Tile) -> tuple[str, str]:
        (down, across), inner = indices(tile), f"tl.arange(0, {self.depth})"
        if self.style == WRAPPED:
            down, across = f"({down} % {a.rows})", f"({across} % {b.columns})"
        left = self.w.helper(pointers(a, down, inner), "p")
        return left, self.w.helper(pointers(b, inner, across), "p")

    def stepped_sums(self, a: Matrix, b: Matrix, first: tuple[str, str]) -> str:
        w, (left, right) = self.w, first
        total, k = self.zeros(), w.name("k")
        with w.under(f"for {k} in range(0, {a.columns}, {self.depth}):"):
            if w.chance(0.5):
                left, right = f"{left} + {k}", f"{right} + {k} * {b.pitch}"
                w.assign(total, f"tl.dot(tl.load({left}), tl.load({right}), {total})")
            else:
                w.assign(total, f"tl.dot(tl.load({left}), tl.load({right}), {total})")
                w.assign(left, f"{left} + {self.depth}")
                w.assign(right, f"{right} + {self.depth} * {b.pitch}")
        return total

    def attention(self, keys: Matrix, top: str) -> str:
        """Two chained dots over `inner` rows of keys from `top` on, which have `width` columns."""
        w = self.w
        queries = w.helper(w.plain_load(self.dtype, (self.height, self.width)), "v")
        values = new_matrix(w, self.dtype, self.inner, self.width)
        total, k = self.zeros(), w.name("k")
        with w.under(f"for {k} in range(0, {values.rows}, {self.depth}):"):
            key = load(keys, Tile(f"{top} + {k}", "0", self.depth, self.width), self.style)
            scores = f"tl.clamp(tl.dot({queries}, tl.trans({key})), -4.0, 4.0).to({self.dtype})"
            weights = w.helper(scores, "v")
            value = load(values, Tile(k, "0", self.depth, self.width), self.style)
            w.assign(total, f"tl.dot({weights}, {value}, {total})")
        return total
