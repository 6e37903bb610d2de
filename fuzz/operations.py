"""Rules that each add one computation to a kernel."""

import itertools
import math

from fuzz import memory
from fuzz.values import (
    BF16,
    BOOL,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    I8,
    I32,
    I64,
    NUMBERS,
    U32,
    DType,
    Shape,
    Value,
    along,
    broadcasts_to,
    converted,
    tamed,
)
from fuzz.writer import MOST_ELEMENTS, Writer

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


def recent(w: Writer, values: list[Value]) -> Value:
    return w.pick(values[-3:] if w.chance(0.7) else values)


def operand(w: Writer, ranks: tuple[int, ...] = (0, 1, 2, 3, 5)) -> Value:
    """Some number that is in scope, or a new one."""
    values = [value for value in w.scope if len(value.shape) in ranks]
    if not values or w.chance(0.1):
        return memory.load(w, w.pick(w.dtypes), w.shape([rank for rank in ranks if rank <= 3]))
    value = recent(w, values)
    return value if value.dtype in NUMBERS else converted(value, F32)


def partner(w: Writer, dtype: DType, shape: Shape, exact_shape: bool = False) -> Value:
    """A value of this type that broadcasts to this shape."""
    values = [value for value in w.scope if broadcasts_to(value.shape, shape)]
    if values and w.chance(0.7):
        value = w.pick(values)
        value = converted(value if value.dtype in NUMBERS else converted(value, F32), dtype)
    else:
        value = memory.load(w, dtype, tuple(size if w.chance(0.75) else 1 for size in shape))
    if not exact_shape or value.shape == shape:
        return value
    return Value(f"tl.broadcast({value}, tl.zeros({shape}, tl.int8))[0]", dtype, shape, value.bound)


def fresh_load(w: Writer) -> None:
    memory.load(w, w.pick([*w.dtypes, *w.dtypes, BOOL, E5M2, E4M3]), w.shape())


def index(w: Writer) -> None:
    """Arithmetic on ranges is what the access and range analyses reason about."""
    shape = w.shape((1, 1, 2))
    terms = []
    for axis, size in enumerate(shape):
        start = w.pick([0, 0, 0, 1, 4, size])
        terms.append(along(f"tl.arange({start}, {start + size})", axis, len(shape)))
    text, bound = f" * {w.number(w.pick([1, 3, 16]))} + ".join(terms), 64 * max(shape) + 128
    if w.chance(0.3):
        text, bound = f"tl.program_id(0) * {max(shape)} + {text}", 2 * bound
    if w.chance(0.2):
        divisor = f"tl.cast({w.number(w.pick([3, 16, 48, -16]))}, tl.int64)"
        text = f"(({text}) {w.pick(['//', '%'])} {divisor}).to(tl.int32)"
    for _ in range(w.random.randint(0, 3)):
        number = w.pick([1, 2, 3, 4, 8, 16, 32, 48, 64])
        symbol = w.pick(["+", "-", "-", "*", "//", "%", "&", "|", "^", ">>", "<<"])
        if symbol in (">>", "<<"):
            number %= 5
        elif w.chance(0.2):
            number = -number
        text = f"({text}) {symbol} {w.number(number)}"
        bound = bound * 64 if symbol in ("*", "<<") else 2 * bound
    if w.chance(0.3):
        text, bound = f"({text}) - tl.program_id(0) * {max(shape)}", 2 * bound
    if w.chance(0.2):
        edge = w.pick([0, 1, 3, 16, shape[-1]]) - w.pick([0, 1])
        text = f"tl.where(({text}) {w.pick(COMPARISONS)} {edge}, {text}, 5)"
    w.define(text, I32, shape, bound)


def arithmetic(w: Writer) -> None:
    a = operand(w)
    b = partner(w, a.dtype, a.shape)
    if w.chance(0.25):
        b = Value(f"tl.full((), {w.pick([0, 1, 2, 3, 4])}, {a.dtype})", a.dtype, (), 4)
    shape, dtype = a.shape, a.dtype
    if w.chance(0.3):
        a, b = b, a
    symbol = w.pick(["+", "+", "-", "*", "*"])
    if dtype.is_float or w.chance(0.7):
        limit = math.isqrt(dtype.exact) if symbol == "*" else dtype.exact // 2
        a, b = tamed(a, limit), tamed(b, limit)
    bound = a.bound * b.bound if symbol == "*" else a.bound + b.bound
    w.define(f"{a} {symbol} {b}", dtype, shape, bound, a, b)


def exact_math(w: Writer) -> None:
    """Fractions appear on the way, but only such as every device gets right."""
    source = operand(w)
    a = tamed(converted(source, source.dtype if source.dtype.is_float else F32), 12)
    b, c = (tamed(partner(w, a.dtype, a.shape), 12) for _ in range(2))
    wide = converted(a, F32)
    text = w.pick(
        [
            f"tl.fma({a}, {b}, {c})",
            f"-{a} * {b} - {c}",
            f"{c} - {a} * 0.5 * ({b} * 2)",
            f"tl.clamp({a}, -2.0, 3.0)",
            f"tl.maximum({a}, {b}, tl.PropagateNan.ALL)",
            f"tl.{w.pick(['floor', 'ceil'])}({wide} * 0.25)",
            f"tl.div_rn({wide} * 3, 3.0)",
            f"tl.sqrt_rn({wide} * {wide})",
            f"({wide} * 0.75).to(tl.int32)",
        ]
    )
    w.define(f"({text}).to({a.dtype})", a.dtype, a.shape, 12 * 12 + 12, a)


def bits(w: Writer) -> None:
    a = operand(w)
    a = converted(a, w.pick([I32, I32, I64, U32])) if a.dtype.is_float else a
    b = partner(w, a.dtype, a.shape)
    small = w.pick([f"({b} & 3)", str(w.random.randrange(4))])
    divisor = w.pick([f"(({b} & 7) + 1)", str(w.pick([2, 3, 4, 7, 32]))])
    text, bound = w.pick(
        [
            (f"{a} {w.pick('&|^')} {b}", 2 * max(a.bound, b.bound)),
            (f"{a} << {small}", 8 * a.bound),
            (f"{a} >> {small}", a.bound),
            (f"{a} // {divisor}", a.bound),
            (f"{a} % {divisor}", a.bound),
            (f"~{a}", a.bound + 1),
            (f"{a} * 77 * 101 * 127 * 113 * 109", a.dtype.exact),
        ]
    )
    w.define(text, a.dtype, a.shape, bound, a, b)


def choice(w: Writer) -> None:
    a = operand(w)
    b = partner(w, a.dtype, a.shape)
    texts = [
        f"tl.where({partner(w, BOOL, a.shape)}, {a}, {b})",
        f"tl.where({a} {w.pick(COMPARISONS)} {b}, {b}, {a})",
        f"tl.{w.pick(['minimum', 'maximum'])}({a}, {b}).to({a.dtype})",
        f"tl.abs({a})",
    ]
    w.define(w.pick(texts), a.dtype, a.shape, max(a.bound, b.bound), a, b)


def comparison(w: Writer) -> None:
    a = operand(w)
    other = partner(w, a.dtype, a.shape).text if w.chance(0.5) else w.number(w.pick([0, 2, 16]))
    text = f"{a} {w.pick(COMPARISONS)} {other}"
    if w.chance(0.3):
        text = f"({text}) {w.pick('&|^')} {partner(w, BOOL, a.shape)}"
    w.define(text, BOOL, a.shape, 1)


def cast(w: Writer) -> None:
    source = operand(w)
    value = converted(source, w.pick([*NUMBERS, E4M3, E5M2]))
    w.define(value.text, value.dtype, value.shape, value.bound, source)


def reshape(w: Writer) -> None:
    a = operand(w, (1, 2, 3))
    shape = [1] * w.pick([1, 2, 2, 3, 3, 5])
    while math.prod(shape) < a.size:
        rest = a.size // math.prod(shape)
        shape[w.random.randrange(len(shape))] *= next(n for n in itertools.count(2) if not rest % n)
    w.define(f"tl.reshape({a}, {shape})", a.dtype, tuple(shape), a.bound, a)


def permute(w: Writer) -> None:
    a = operand(w, (2, 3, 5))
    order = w.random.sample(range(len(a.shape)), len(a.shape)) if a.shape[2:] else [1, 0]
    w.define(f"tl.permute({a}, {order})", a.dtype, tuple(a.shape[i] for i in order), a.bound, a)


def expand(w: Writer) -> None:
    a = operand(w, (1, 2))
    axis = w.random.randint(0, len(a.shape))
    size = max(min(w.pick(w.sizes), MOST_ELEMENTS // a.size), 1)
    shape = (*a.shape[:axis], size, *a.shape[axis:])
    w.define(f"tl.expand_dims({a}, {axis}).broadcast_to({shape})", a.dtype, shape, a.bound)


def join_or_split(w: Writer) -> None:
    a = operand(w, (1, 2))
    if a.shape[-1] % 2 == 0 and (a.size >= MOST_ELEMENTS or w.chance(0.5)):
        half = (*a.shape[:-1], a.shape[-1] // 2)
        w.define(f"tl.split({a}.reshape({(*half, 2)}))[{w.pick('01')}]", a.dtype, half, a.bound)
        return
    b = partner(w, a.dtype, a.shape, exact_shape=True)
    w.define(f"tl.join({a}, {b})", a.dtype, (*a.shape, 2), max(a.bound, b.bound))


def butterflies(w: Writer) -> None:
    """Rounds of a Walsh transform, each of which moves another bit of the index to the end."""
    w.note("butterflies")
    a = tamed(converted(operand(w, (1, 2)), w.pick([I32, F32])), 1000)
    bits = (a.size & -a.size).bit_length() - 1
    for bit in w.random.sample(range(bits), min(bits, w.pick([2, 4, 8]))):
        a = butterfly(w, a, bit)


def butterfly(w: Writer, a: Value, bit: int) -> Value:
    pairs = f"{a}.reshape({a.size >> bit + 1}, 2, {1 << bit}).trans(0, 2, 1)"
    halves = w.helper(f"tl.split({pairs})", "v")
    joined = f"tl.join({halves}[0] + {halves}[1], {halves}[0] - {halves}[1])"
    return w.define(f"{joined}.trans(0, 2, 1).reshape({a.shape})", a.dtype, a.shape, 2 * a.bound, a)


def summable(a: Value, count: int) -> Value:
    if a.dtype.exact < 8 * count or (not a.dtype.is_float and a.dtype.bits < 32):
        a = converted(a, F32 if a.dtype.is_float else I32)
    return tamed(a, a.dtype.exact // count)


def reduction(w: Writer) -> None:
    a = operand(w, (1, 2, 3, 5))
    axis = w.random.randrange(len(a.shape))
    count = a.shape[axis]
    a = summable(a, count)
    b = tamed(partner(w, I32, a.shape, exact_shape=True), 1000)
    text, dtype, bound = w.pick(
        [
            (f"tl.sum({a}, {axis})", a.dtype, a.bound * count),
            (f"tl.sum({a}, {axis})", a.dtype, a.bound * count),
            (f"tl.{w.pick(['min', 'max'])}({a}, {axis}).to({a.dtype})", a.dtype, a.bound),
            (f"tl.{w.pick(['argmin', 'argmax'])}({a}, {axis})", I32, count),
            (f"tl.xor_sum({b}, {axis})", I32, 2 * b.bound),
            (f"tl.reduce({a}, {axis}, larger_by_branch)", a.dtype, a.bound),
            (f"tl.reduce(({b}, {a}), {axis}, least_and_total)[1]", a.dtype, a.bound * count),
        ]
    )
    shape = a.shape[:axis] + a.shape[axis + 1 :]
    if w.chance(0.5):
        text, shape = f"tl.expand_dims({text}, {axis})", (*shape[:axis], 1, *shape[axis:])
    w.define(text, dtype, shape, bound)


def scan(w: Writer) -> None:
    a = operand(w, (1, 2, 3))
    axis = w.random.randrange(len(a.shape))
    reverse = f"reverse={w.chance(0.3)}"
    if w.chance(0.6):
        a = summable(a, a.shape[axis])
        text = f"tl.cumsum({a}, {axis}, {reverse}).to({a.dtype})"
        w.define(text, a.dtype, a.shape, a.bound * a.shape[axis], a)
        return
    pair = f"({converted(a, U32)} | 1, {partner(w, U32, a.shape, exact_shape=True)})"
    w.define(f"tl.associative_scan({pair}, {axis}, compose, {reverse})[1]", U32, a.shape, 0)


def rearrangement(w: Writer) -> None:
    a = operand(w, (1, 2))
    axis = w.random.randrange(len(a.shape))
    kind = w.pick(["gather", "gather", "flip", "sort", "histogram"])
    if kind == "sort" and a.size <= 256 and a.shape[-1] > 1:
        w.define(f"tl.sort({a}, descending={w.chance(0.5)})", a.dtype, a.shape, a.bound, a)
    elif kind == "flip" and a.shape[axis] > 1:
        w.define(f"tl.flip({a}, {axis})", a.dtype, a.shape, a.bound, a)
    elif kind == "histogram":
        bins = w.pick(w.sizes if "any size" in w.program.features else [2, 8, 32, 64])
        values = f"({converted(a, I32)} & {bins - 1}).reshape({a.size})"
        w.define(f"tl.histogram({values}, {bins})", I32, (bins,), a.size)
    else:
        size = min(w.pick(w.sizes), 2 * a.shape[axis])
        shape = (*a.shape[:axis], size, *a.shape[axis + 1 :])
        indices = f"{partner(w, I32, shape, exact_shape=True)} * 5 & {a.shape[axis] - 1}"
        w.define(f"tl.gather({a}, {indices}, {axis})", a.dtype, shape, a.bound)


def dot_operand(w: Writer, dtype: DType, shape: Shape, k_axis: int) -> Value:
    fitting = [value for value in w.scope if value.shape == shape and value.dtype in NUMBERS]
    if fitting and w.chance(0.6):
        return converted(tamed(recent(w, fitting), 4), dtype)
    if len(shape) == 2 and w.chance(0.25):
        turned = [each for each in w.scope if each.shape == shape[::-1] and each.dtype in NUMBERS]
        if turned and w.chance(0.7):
            value = converted(tamed(recent(w, turned), 4), dtype)
            return Value(f"tl.trans({value})", dtype, shape, value.bound)
        flipped = memory.load(w, dtype, shape[::-1], 1 - k_axis)
        return Value(f"tl.trans({flipped})", dtype, shape, flipped.bound)
    loaded = memory.load(w, w.pick([F16, I8, F32]) if w.chance(0.1) else dtype, shape, k_axis)
    return converted(loaded, dtype)


def product(w: Writer) -> tuple[Value, str]:
    """Returns a dot with a gap in its text for an accumulator, and apart from it the bare call."""
    dtype = w.pick([F16, F16, F16, F16, F16, BF16, BF16, F32, F32, I8, E4M3, E5M2, F64])
    m, n = (w.pick(w.sizes if w.chance(0.4) else w.product_sizes) for _ in range(2))
    k = w.pick([1, 4, 8]) if w.oddity(0.2) else w.pick(w.product_depths)
    if w.chance(0.03):
        m, n = w.pick([(256, 64), (64, 256), (128, 256)])
    earlier = [value.shape for value in w.scope[-4:] if len(value.shape) == 2]
    if earlier and w.chance(0.6) and max(earlier[-1]) <= 128:
        m, k, n = w.pick(
            [(*earlier[-1], n), (*earlier[-1], n), (m, *earlier[-1]), (*earlier[-1][::-1], n)]
        )
    precision = w.pick(["", "", ", input_precision='ieee'"]) if dtype == F32 else ""
    if dtype == F64 or precision:
        m, n, k = min(m, 64), min(n, 64), min(k, 64)
    batch = (w.pick([1, 2, 4]),) if max(m, n, k) <= 32 and w.chance(0.3) else ()
    a = dot_operand(w, dtype, (*batch, m, k), len(batch) + 1)
    b = dot_operand(w, dtype, (*batch, k, n), len(batch))
    result = {I8: I32, F64: F64}.get(dtype, F32)
    call = f"tl.dot({a}, {b}{{}}, out_dtype={result}{precision})"
    # Tensor cores sum 8-bit floats with fewer bits, which only a small accumulator fits.
    with_accumulator = call.format("") + " + {}" if dtype in (E4M3, E5M2) else call.format(", {}")
    return Value(call.format(""), result, (*batch, m, n), a.bound * b.bound * k), with_accumulator


def dot(w: Writer) -> None:
    value, with_accumulator = product(w)
    if w.chance(0.6):
        w.define(value.text, value.dtype, value.shape, value.bound)
        return
    c = tamed(partner(w, value.dtype, value.shape, exact_shape=True), 1000)
    w.define(with_accumulator.format(c), value.dtype, value.shape, value.bound + c.bound, c)
