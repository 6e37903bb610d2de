"""Random loads, stores and atomics, addressed in the ways that people write.

They stay in bounds by construction, and no two programs write different values to one place.
"""

import math
from dataclasses import dataclass

from fuzz.program import Buffer, Contents, Statement
from fuzz.values import (
    BOOL,
    F16,
    F32,
    I32,
    I64,
    INPUT_BOUND,
    NUMBERS,
    DType,
    Shape,
    Value,
    along,
    converted,
    tamed,
)
from fuzz.writer import INPUT_ELEMENTS, Loop, Writer

PROGRAM = "(tl.program_id(0) + tl.program_id(1) * tl.num_programs(0))"


#: Each program's part of a buffer that it both writes and reads.
SCRATCH_ELEMENTS = 1 << 15
#: Tiles keep within this much of it, which leaves room for a shifted view.
SCRATCH_REACH = SCRATCH_ELEMENTS - 32


@dataclass
class Axis:
    """Tiles of `size` lie side by side along it, and `extent` of their elements exist."""

    size: int
    tiles: int = 1
    #: Which tile; empty for the first.
    position: str = ""
    extent: int = 0
    stride: int = 1
    loop: Loop | None = None
    #: The first tile starts this far before the first element, as a convolution's does.
    halo: int = 0

    @property
    def start(self) -> str:
        start = f"{self.position} * {self.size}" if self.position else "0"
        return f"({start} - {self.halo})" if self.halo else start

    @property
    def is_ragged(self) -> bool:
        return self.extent < self.tiles * self.size or self.halo > 0


def extent_of(w: Writer, size: int, tiles: int) -> int:
    full = size * tiles
    is_odd = size == w.row or w.oddity(0.7)
    cut = w.random.randrange(size) if is_odd else w.pick([0, 0, 16, 32, size + 16])
    return full - cut if cut < full else full


def spread_over_programs(w: Writer, size: int) -> Axis:
    if size not in w.shared_axes or not w.shares_axes or w.chance(0.05):
        number = w.pick([0, 1, None])
        position = "" if number is None else f"tl.program_id({number})"
        tiles = 1 if number is None else w.program.grid[number]
        w.shared_axes[size] = (position, tiles, extent_of(w, size, tiles))
    position, tiles, extent = w.shared_axes[size]
    return Axis(size, tiles, position, extent)


def lay_out(w: Writer, shape: Shape, moving: int | None = None) -> tuple[list[Axis], int]:
    """Places a tile in a larger array, and returns its axes and a bound on its offsets."""
    axes = [spread_over_programs(w, size) for size in shape]
    if w.loops and (moving is not None or w.chance(0.7)):
        number = w.random.randrange(len(shape)) if moving is None else moving
        loop, size = w.loops[-1] if w.chance(0.9) else w.loops[0], shape[number]
        axes[number] = Axis(
            size, loop.trips, loop.counter, extent_of(w, size, loop.trips), loop=loop
        )

    order = axes[::-1]
    if w.chance(0.35):
        w.random.shuffle(order)
    stride = w.pick([2, 3]) if w.oddity(0.15) else 1
    for axis in order:
        axis.stride = stride
        axis.halo = w.pick([1, 3, 8, 16]) if w.chance(0.04) else 0
        padding = w.pick([1, 2, 4, 7]) if w.oddity(0.4) else w.pick([0, 0, 16])
        stride *= axis.extent + (-axis.extent % 16 if axis.size == w.row else padding)
    return axes, 1 + sum((axis.tiles * axis.size - 1) * axis.stride for axis in axes)


def wrapped(w: Writer, index: str, extent: int) -> str:
    bound = w.number(extent)
    return f"{index} % {bound}" if w.chance(0.7) else f"tl.where({index} < {bound}, {index}, 0)"


def scrambled(w: Writer, index: str, axis: Axis) -> str:
    """Another index within the axis. Only a load can use it, since it may repeat."""
    extent, size = axis.extent, axis.size
    loaded = f"tl.load({w.input(I32)} + {index})"
    return w.pick(
        [
            f"{index} % {w.number(extent)}",
            f"{index} % {w.number(extent)}",
            f"{index} // {w.pick([2, 3, 4, 8])}",
            f"tl.minimum({index}, {w.number(extent - 1)})",
            f"tl.where({index} < {w.number(extent)}, {index}, 0)",
            f"{axis.tiles * size - 1} - {index}",
            f"{index} ^ {w.random.randrange(size & -size)}",
            f"({index} + {w.number(w.pick([1, 3, 4, 16]))}) % {w.number(extent)}",
            f"({index} // 4 * 8 + {index} % 4) % {extent}",
            f"({index} - {size}) // 2 + {size // 2}",
            f"({loaded} + {INPUT_BOUND}) % {extent}",
        ]
    )


def bound_test(w: Writer, index: str, extent: int) -> str:
    if w.shares_axes and w.chance(0.8):
        return f"{index} < {w.number(extent)}"
    loaded = f"tl.abs(tl.load({w.input(I32)} + {PROGRAM}))"
    return w.pick(
        [
            f"{index} < {w.number(extent)} - {loaded} * {w.pick([1, 16])}",
            f"{index} < {w.number(extent)}",
            f"{index} < {w.number(extent)}",
            f"{index} <= {w.number(extent - 1)}",
            f"{w.number(extent)} > {index}",
            f"{index} - {w.number(extent)} < 0",
        ]
    )


def hinted(index: str, size: int) -> str:
    return f"tl.max_contiguous(tl.multiple_of({index}, {size}), {size})"


def pointers(w: Writer, base: str, axes: list[Axis], is_store: bool) -> tuple[str, str]:
    """A tile of pointers and its mask, which is empty if there is none."""
    loop = next((axis.loop for axis in axes if axis.loop), None)
    advances = loop is not None and not is_store and w.chance(0.5) and "scratch" not in base
    block = loop.before if loop and advances else None
    terms, tests, step = [], [], ""
    for number, axis in enumerate(axes):
        is_stepped = advances and axis.loop is not None
        axis.halo = 0 if is_stepped else axis.halo
        text = f"tl.arange(0, {axis.size})"
        if not is_stepped and axis.start != "0":
            start = f"tl.cast({axis.start}, tl.int64)" if w.chance(0.1) else axis.start
            text = f"{start} + {text}"
        if not axis.halo and w.chance(0.1):
            text = hinted(text, axis.size)
        index = w.helper(f"({text}).to(tl.int64)" if w.chance(0.1) else text, block=block)
        if not axis.halo and w.chance(0.05):
            (w.block if block is None else block).append(Statement(hinted(index, axis.size)))
        stride = w.number(axis.stride)
        placed = along(index, number, len(axes))
        is_masked = axis.is_ragged or w.chance(0.2)
        if is_stepped:
            step = f"{axis.size} * {stride}"
            if is_masked:
                tests.append(f"{placed} < {w.number(axis.extent)} - {axis.start}")
        elif axis.halo:
            tests += [f"{placed} >= 0", bound_test(w, placed, axis.extent)]
        elif not is_store and (w.oddity(0.3) or (axis.is_ragged and w.chance(0.4))):
            other = wrapped(w, index, axis.extent) if w.is_tidy else scrambled(w, index, axis)
            placed = along(w.helper(other, block=block), number, len(axes))
        elif is_masked:
            tests.append(bound_test(w, placed, axis.extent))
        if w.oddity(0.1):
            tests.append(
                f"{placed} {w.pick(['>=', '>', '!=', '% 3 !='])} {w.number(w.pick([0, 2, 16]))}"
            )
        terms.append(f"{placed} * {stride}")

    if w.chance(0.05):
        tests.append(f"{w.loops[-1].counter if w.loops else PROGRAM} != {w.number(w.pick([0, 2]))}")
    offsets = " + ".join(terms)
    tile = w.helper(f"{base} + ({offsets})" if w.chance(0.5) else f"{base} + {offsets}", "p", block)
    if loop and advances:
        loop.ending.append(Statement(f"{tile} += {step}", tile))
    return tile, " & ".join(f"({test})" for test in tests)


def listed(items: list[str]) -> str:
    return f"[{', '.join(items)}]"


def geometry(w: Writer, base: str, axes: list[Axis]) -> str:
    extents = listed([w.number(axis.extent) for axis in axes])
    strides = listed(["1" if axis.stride == 1 else w.number(axis.stride) for axis in axes])
    return f"{base}, {extents}, {strides}"


def block_pointer(w: Writer, base: str, axes: list[Axis]) -> str:
    """Returns the arguments of a load or store, with a gap for the value."""
    starts, sizes = listed([axis.start for axis in axes]), [axis.size for axis in axes]
    order = sorted(range(len(axes)), key=lambda number: axes[number].stride)
    name = w.helper(
        f"tl.make_block_ptr({geometry(w, base, axes)}, {starts}, {sizes}, {order})", "p"
    )
    guarded = tuple(number for number, axis in enumerate(axes) if axis.is_ragged or w.chance(0.5))
    return f"{name}, {{}}boundary_check={guarded}"


def descriptor(w: Writer, base: str, axes: list[Axis], dtype: DType) -> str | None:
    """Only some arrays are aligned well enough to have one."""
    lengths = [axis.stride for axis in axes[:-1]] + [axes[-1].size]
    if not w.is_aligned(base.split()[0]) or axes[-1].stride != 1:
        return None
    lengths.append(axes[-1].halo)
    if any(length * dtype.bits % 128 for length in lengths) or not w.chance(0.5):
        return None
    sizes = [axis.size for axis in axes]
    block = w.loops[-1].before if w.loops else None
    return w.helper(f"tl.make_tensor_descriptor({geometry(w, base, axes)}, {sizes})", "p", block)


def unusual_view(w: Writer, base: str, axes: list[Axis]) -> str:
    """Now and then an array is flipped or expanded, starts at an odd place, or is one of two."""
    if w.chance(0.08):
        axis = w.pick(axes)
        base += f" + {w.number((axis.tiles * axis.size - 1) * axis.stride)}"
        axis.stride = w.pick([0, -axis.stride])
    if w.oddity(0.2):
        base += f" + {w.number(w.pick([1, 2, 4]))}"
    if w.chance(0.03):
        base = f"tl.where(tl.program_id(0) == 0, {base}, {base} + {w.pick([1, 16])})"
    return base


def load(w: Writer, dtype: DType, shape: Shape, moving: int | None = None) -> Value:
    """In a loop it steps along the axis `moving`, if one is given."""
    base = w.input(dtype)
    bound = 1 if dtype == BOOL else INPUT_BOUND
    if not shape:
        position = w.loops[-1].counter if w.loops else PROGRAM
        return w.define(f"tl.load({base} + {position})", dtype, shape, bound)

    axes, reach = lay_out(w, shape, moving)
    if reach > INPUT_ELEMENTS - 128:
        return w.define(w.plain_load(dtype, shape), dtype, shape, bound)
    if reach < SCRATCH_REACH and f"scratch_{dtype.name}" in w.program.candidates and w.chance(0.6):
        base = scratch(w, dtype)
    elif reach < SCRATCH_REACH and dtype in w.inboxes and w.chance(0.8):
        base = w.inboxes[dtype]
    elif w.chance(0.3):
        base += f" + {PROGRAM} * {w.number(16)}"
    is_structured = dtype != BOOL and w.chance(0.25)
    if is_structured and (described := descriptor(w, base, axes, dtype)):
        text = f"{described}.load({listed([axis.start for axis in axes])})"
    elif is_structured:
        text = f"tl.load({block_pointer(w, base, axes).format('')})"
    else:
        if base.startswith("in_") and reach < INPUT_ELEMENTS // 4:
            base = unusual_view(w, base, axes)
        tile, mask = pointers(w, base, axes, is_store=False)
        fitting = [each for each in w.scope if (each.dtype, each.shape) == (dtype, shape)]
        others = [
            "0.0",
            "0.0",
            "1.0",
            *(tamed(each, bound).text for each in fitting[-1:] if dtype in NUMBERS),
        ]
        other = w.pick(["", *(f", other={each}" for each in others)])
        text = f"tl.load({tile}, mask={mask}{other})" if mask else f"tl.load({tile})"
    return w.define(text, dtype, shape, bound)


def own_output(w: Writer, dtype: DType, reach: int) -> str:
    """The start of this program's part of a new output."""
    share = -(-reach // 16) * 16
    return f"{w.output(dtype, share * math.prod(w.program.grid))} + {PROGRAM} * {w.number(share)}"


def scratch(w: Writer, dtype: DType) -> str:
    name = f"scratch_{dtype.name}"
    size = SCRATCH_ELEMENTS * math.prod(w.program.grid)
    w.program.candidates[name] = Buffer(dtype, size, Contents.ONES, is_output=True)
    if w.has_aliases and w.chance(0.7):
        name = w.alias(name, w.pick([0, 0, 16, 1]))
    return f"{name} + {PROGRAM} * {SCRATCH_ELEMENTS}"


def store(w: Writer, value: Value, to_scratch: bool = False) -> None:
    """What goes to the scratch buffer may be loaded again as an input."""
    if not value.shape:
        w.effect(f"tl.store({own_output(w, value.dtype, 1)}, {value})")
        return
    axes, reach = lay_out(w, value.shape)
    if to_scratch and reach < SCRATCH_REACH:
        value = tamed(value, INPUT_BOUND)
        base = scratch(w, value.dtype)
    else:
        base = own_output(w, value.dtype, reach)
    is_structured = value.dtype != BOOL and w.chance(0.2)
    has_halo = any(axis.halo for axis in axes)
    if is_structured and not has_halo and (described := descriptor(w, base, axes, value.dtype)):
        w.effect(f"{described}.store({listed([axis.start for axis in axes])}, {value})")
    elif is_structured:
        w.effect(f"tl.store({block_pointer(w, base, axes).format(f'{value}, ')})")
    else:
        tile, mask = pointers(w, base, axes, is_store=True)
        w.effect(f"tl.store({tile}, {value}, mask={mask or None})")


def flat_offsets(w: Writer, shape: Shape) -> str:
    return w.helper(f"tl.arange(0, {math.prod(shape)}).reshape({shape})") if shape else "0"


def store_and_reload(w: Writer, value: Value) -> None:
    """A program sees its own stores, whichever of its threads made them."""
    place = own_output(w, value.dtype, value.size)
    base = w.helper(place, "p")
    offsets = flat_offsets(w, value.shape)
    w.effect(f"tl.store({base} + {offsets}, {value})")
    if w.has_aliases:
        name, rest = place.split(maxsplit=1)
        base = w.helper(f"{w.alias(name)} {rest}", "p")
    again = w.pick(
        [offsets, f"{value.size - 1} - {offsets}", f"({offsets} * 5 + 3) % {value.size}"]
    )
    w.define(f"tl.load({base} + ({again}))", value.dtype, value.shape, max(value.bound, 1), value)


def atomic(w: Writer, value: Value) -> None:
    dtype = w.pick([I32, I32, I64, F32, F32, F16])
    kinds = ["add"] if dtype == F16 else ["add", "add", "max", "min"]
    kind = w.pick(kinds if dtype.is_float else [*kinds, "and", "or", "xor", "xchg"])
    value = tamed(converted(value, dtype), INPUT_BOUND)
    offsets = flat_offsets(w, value.shape)
    mask = f"{offsets} < {w.number(w.random.randint(0, value.size))}" if w.chance(0.5) else "None"
    call = f"tl.atomic_{kind}({{}}, {value}, mask={mask}, sem='{w.pick(['relaxed', 'acq_rel'])}')"
    if kind != "xchg" and w.chance(0.5):
        # Any order gives the same totals, though not the same old values.
        cells = w.pick([1, 3, value.size]) if dtype != F16 else value.size
        w.effect(call.format(f"{w.output(dtype, cells)} + {offsets} % {cells}"))
        return
    bound = 2 * INPUT_BOUND * (1 + math.prod(loop.trips for loop in w.loops))
    address = f"{own_output(w, dtype, value.size)} + {offsets}"
    w.define(call.format(address), dtype, value.shape, bound)
