"""Tiles whose dimensions are no powers of two, and subscripts of tiles of any shape."""

from fuzz import mixture, products
from fuzz.memory import PROGRAM
from fuzz.operations import operand, partner, summable
from fuzz.program import Statement
from fuzz.values import Shape, Value, along
from fuzz.writer import MOST_ELEMENTS, Writer

SIZES = ((1, 3, 5, 6, 7, 12), (2, 3, 16, 24, 33, 40, 48), (20, 48, 64, 72, 80, 96, 100, 112))
PRODUCTS = [(128, 192), (128, 160), (192, 128), (80, 112), (64, 200), (128, 128)]


def with_any_sizes(w: Writer) -> None:
    w.note("any size")
    if w.chance(0.2):
        products.write(w, PRODUCTS, w.pick([32, 64, 48, 72]))
        return
    sizes = w.pick(SIZES)
    w.sizes = [w.pick(sizes) for _ in range(3)]
    w.long_sizes = [100, 192, 257, 768, 1000, 1023, 3072, 5120]
    w.product_sizes = [24, 48, 64, 80, 96]
    w.product_depths = [16, 20, 40, 48, 80, 96]
    mixture.write(w, {rule: weight / 3 for rule, weight in RULES.items()}, most=6)


def with_subscripts(w: Writer) -> None:
    if w.chance(0.3):
        w.sizes[0] = w.pick(w.pick(SIZES))
    mixture.write(w, RULES, most=6)


def index(w: Writer, length: int) -> str:
    """One that is in range."""
    number = w.random.randrange(-length, length)
    moving = w.pick([PROGRAM, *(loop.counter for loop in w.loops)])
    varying = f"({moving} * 3 + {number % length}) % {length}"
    return w.pick([str(number), w.number(number), varying, f"{varying} - {length}"])


def a_slice(w: Writer, length: int) -> tuple[str, int]:
    """Its text and its length. Half start at a multiple of a power of two."""
    unit = max(length // w.pick([2, 4, 8]), 1) if w.chance(0.5) else 1
    start = w.random.randrange(0, length, unit)
    stop = min(start + unit * w.random.randint(1, length // unit), length)
    step = w.pick([1, 1, 1, 1, 2, 2, 3, 4, -1, -2])
    count = len(range(start, stop, abs(step)))
    if step < 0:
        return f"{stop - 1}:{start - 1 if start else ''}:{step}", count
    return f"{w.pick([start, start - length])}:{stop}:{step}", count


def subscript(w: Writer, shape: Shape) -> tuple[str, Shape]:
    items, result = [], []
    chosen = w.random.randrange(len(shape))
    for axis, length in enumerate(shape):
        if axis != chosen and w.chance(0.7):
            items.append(":")
            result.append(length)
        elif w.chance(0.5):
            items.append(index(w, length))
        else:
            text, count = a_slice(w, length)
            items.append(text)
            result.append(count)
    return ", ".join(items), tuple(result)


def read(w: Writer) -> None:
    w.note("subscripts")
    a = operand(w, (1, 2, 3))
    text, shape = subscript(w, a.shape)
    w.define(f"{a}[{text}]", a.dtype, shape, a.bound)


def change(w: Writer) -> None:
    w.note("changed copies")
    a = operand(w, (1, 2, 3))
    text, shape = subscript(w, a.shape)
    part = partner(w, a.dtype, shape)
    name = w.helper(a.text, "v")
    w.block.append(Statement(f"{name}[{text}] = {part}", name))
    w.scope.append(Value(name, a.dtype, a.shape, max(a.bound, part.bound)))


def concatenation(w: Writer) -> None:
    a = operand(w, (1, 2, 3))
    axis = w.random.randrange(len(a.shape))
    length = min(w.pick(w.sizes), max(MOST_ELEMENTS * a.shape[axis] // a.size, 1))
    before, after = a.shape[:axis], a.shape[axis + 1 :]
    b = partner(w, a.dtype, (*before, length, *after), exact_shape=True)
    first, second = w.random.sample([a, b], 2)
    shape = (*before, a.shape[axis] + length, *after)
    w.define(f"tl.cat({first}, {second}, dim={axis})", a.dtype, shape, max(a.bound, b.bound))


def masked_sum(w: Writer) -> None:
    """The idiom for an index, which may pick nothing."""
    w.note("masked sums")
    a = summable(operand(w, (1, 2, 3)), 1)
    axis = w.random.randrange(len(a.shape))
    length, start = a.shape[axis], w.pick([0, 0, 3])
    places = along(f"tl.arange({start}, {start + length})", axis, len(a.shape))
    places += w.pick(["", "", f" + {PROGRAM}", ".to(tl.int64)"])
    text = f"tl.sum(tl.where({places} == {index(w, length)}, {a}, 0), {axis})"
    w.define(text, a.dtype, a.shape[:axis] + a.shape[axis + 1 :], a.bound)


RULES: mixture.Rules = {read: 20, change: 12, concatenation: 6, masked_sum: 6}
