"""Copies of whole blocks between global and shared memory, by Hopper's TMA."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from despina.gluon import cluster
from despina.gluon.builder import builder
from despina.gluon.language.nvidia import mbarrier
from despina.gluon.layouts import BlockedLayout, SliceLayout
from despina.gluon.linear import coordinates, log2, part_shape, part_starts
from despina.gluon.operations import as_predicate
from despina.gluon.shared import atomic_kind, require_shared
from despina.gluon.shared_layouts import LONGEST_BOX, NVMMASharedLayout
from despina.language import dtypes
from despina.language.core import operation, tensor, to_tensor
from despina.language.values import Composite, Origin, base_type

# The IR's TensorMap::Format.
_BITS, _SIGNED, _FLOAT, _BFLOAT, _TF32, _PADDED_FP4 = range(6)

_MAP_WORDS = 16
_ROWS_IN_COPY = 4

_REDUCIBLE = {
    "add": ("int32", "uint32", "int64", "uint64", "fp16", "bf16", "fp32"),
    **dict.fromkeys(("min", "max"), ("int32", "uint32", "int64", "uint64", "fp16", "bf16")),
    **dict.fromkeys(("and", "or", "xor"), ("int32", "uint32", "int64", "uint64")),
}


@dataclass(frozen=True)
class tensor_descriptor_type(base_type):
    block_type: dtypes.block_type
    layout: NVMMASharedLayout
    pads_with_nan: bool
    rounds_to_tf32: bool
    walk: tuple[int, ...] = ()
    """For im2col, each axis's step and its lower and upper corner, from the innermost."""

    @property
    def nbytes_per_cta(self) -> int:
        return math.prod(self.part_shape) * self.block_type.element_ty.itemsize

    @property
    def part_shape(self) -> tuple[int, ...]:
        """Of what each block of a cluster copies."""
        return part_shape(self.block_type.shape, self.layout.cga_layout)

    def __repr__(self) -> str:
        return f"descriptor of blocks of {self.block_type} in {self.layout}"


class tensor_descriptor_im2col_type(tensor_descriptor_type):
    pass


class tensor_descriptor(Composite):
    """An array in global memory, and the blocks in which TMA copies it."""

    def __init__(self, type: tensor_descriptor_type, parts: tuple[Any, ...]) -> None:
        self._type = type
        self.base, self.shape, self.strides, self._origin = parts

    def parts(self) -> tuple[Any, ...]:
        return self.base, self.shape, self.strides, self._origin

    def with_parts(self, parts: tuple[Any, ...]) -> tensor_descriptor:
        return type(self)(self._type, parts)

    @property
    def type(self) -> tensor_descriptor_type:
        return self._type

    @property
    def block_type(self) -> dtypes.block_type:
        return self._type.block_type

    @property
    def block_shape(self) -> tuple[int, ...]:
        return self.block_type.shape

    @property
    def dtype(self) -> dtypes.dtype:
        return self.block_type.element_ty

    @property
    def layout(self) -> NVMMASharedLayout:
        return self._type.layout

    @property
    def nbytes_per_cta(self) -> int:
        return self._type.nbytes_per_cta

    @property
    def box(self) -> list[int]:
        """What TMA copies at a time."""
        return self.layout.box(self.in_elements(self._type.part_shape), least_rows=1)

    def in_elements(self, along_axes: Sequence[Any]) -> list[Any]:
        """With fp4_padded TMA counts e2m1, where the author counts bytes."""
        *outer, last = along_axes
        return [*outer, 2 * last if self.layout.fp4_padded else last]

    def map_for(self, format: int, pads_with_nan: bool = False, pred: Any = True) -> int:
        """The number of a tensor map, which is ready for a copy here if `pred` is true."""
        build = builder()
        base, shape, strides = self._origin.known or (self.base, self.shape, self.strides)
        key = format, pads_with_nan, self._type, *(part.handle for part in (base, *shape, *strides))
        if key not in build.tensor_maps:
            box = [*self.box[::-1], *[1] * (len(shape) - len(self.box))]
            is_passed = build.options.tensor_maps or shape[0].handle in build.host_extents
            traits = self.layout.swizzle_byte_width, format, int(pads_with_nan), int(is_passed)
            build.tensor_maps[key] = build.add_tensor_map(
                base, self.in_elements(shape)[::-1], strides[-2::-1], box, traits + self._type.walk
            )
        number = build.tensor_maps[key]
        if build.is_described_map(number):
            steps = [stride * self.dtype.itemsize for stride in self.strides[-2::-1]]
            room = build.allocate_words(_MAP_WORDS, "a descriptor that is being built")
            fields = [self.base, *self.in_elements(self.shape)[::-1], *steps]
            build.add("box.describe", [as_predicate(pred), room, *fields], [number])
        return number

    def _assert_legal(self, corner: Sequence[tensor], stores: bool) -> None:
        """Hardware would stop at the instruction, and not say why."""
        size = 64 if self.layout.fp4_padded else 16
        is_aligned = corner[-1] % (size // self.dtype.itemsize) == 0
        builder().assert_that(is_aligned, f"a copy by TMA starts at a multiple of {size} bytes")
        for at in corner if stores else ():
            builder().assert_that(at >= 0, "a store by TMA has no negative coordinate")

    def corner_for(
        self, number: int, corner: Sequence[tensor], stores: bool = False
    ) -> Sequence[tensor]:
        """A map has at least one element along each axis, so a copy must miss that of an empty one.
        The launch refuses to build such a map."""
        if builder().options.instrumentation_mode == "iisan":
            self._assert_legal(corner, stores)
        corner = self.in_elements(corner)
        if not builder().is_described_map(number):
            return corner
        pairs = zip(self.shape, corner, strict=True)
        return [builder().where(extent > 0, at, LONGEST_BOX) for extent, at in pairs]

    @property
    def loaded_format(self) -> int:
        if self.layout.fp4_padded:
            return _PADDED_FP4
        if self._type.rounds_to_tf32:
            return _TF32
        return self.numeric_format if self._type.pads_with_nan else _BITS

    def require_writable(self) -> None:
        if self.base.dtype.is_const():
            raise ValueError("Cannot store to a constant pointer; remove its tl.const annotation")
        if self.layout.fp4_padded:
            raise ValueError("TMA loads blocks with fp4_padded, but cannot store them")

    @property
    def numeric_format(self) -> int:
        if self.dtype.is_floating():
            return _BFLOAT if self.dtype == dtypes.bfloat16 else _FLOAT
        return _SIGNED if self.dtype.is_int_signed() else _BITS


class tensor_descriptor_im2col(tensor_descriptor):
    """Images, whose blocks are so many pixels by so many channels."""

    @property
    def box(self) -> list[int]:
        return [self._type.part_shape[0], super().box[1]]

    def map_for(self, format: int, pads_with_nan: bool = False, pred: Any = True) -> int:
        if self._origin.known is None:
            raise NotImplementedError(
                "a branch or a loop cannot choose among descriptors for im2col, since only the "
                "host can build one; put the load itself in the branch"
            )
        return super().map_for(format, pads_with_nan, pred)


def _described(
    parts: tuple[Any, ...],
    block_shape: Sequence[int],
    layout: Any,
    *treatment: bool,
    walk: tuple[int, ...] = (),
) -> tensor_descriptor:
    block = dtypes.block_type(parts[0].dtype.element_ty, block_shape)
    for extent in block_shape:
        log2(extent, "every extent of a block")
    if treatment[0] and not block.element_ty.is_standard_floating():
        raise ValueError(f"TMA cannot pad blocks of {block.element_ty} with NaN")
    if layout.fp4_padded:
        builder().require_capability("a descriptor with fp4_padded", 100)
        if walk or layout.swizzle_byte_width != 128:
            raise ValueError("TMA pads e2m1 in tiled blocks with a swizzle of 128 bytes")
    pads, rounds = treatment
    parts = *parts, Origin(parts)
    if walk:
        kind = tensor_descriptor_im2col_type(block, layout, pads, rounds, walk)
        return tensor_descriptor_im2col(kind, parts)
    return tensor_descriptor(tensor_descriptor_type(block, layout, pads, rounds), parts)


def from_parameters(
    spelling: str, base: tensor, shape: Any, strides: Any, block_shape: Any
) -> tensor_descriptor:
    """For a descriptor that the host made. The last stride is left out."""
    figures = dict(re.findall(r"(\w+)=(\w+)", spelling))
    if "swizzle_byte_width" not in figures:
        raise TypeError(
            "a Gluon kernel takes gluon.nvidia.hopper.TensorDescriptor, which has a layout"
        )
    layout = NVMMASharedLayout(
        int(figures["swizzle_byte_width"]),
        int(figures["element_bitwidth"]),
        int(figures["rank"]),
        figures["transposed"] == "True",
        figures["fp4_padded"] == "True",
        ast.literal_eval(spelling.rpartition("cga_layout=")[2].removesuffix(")>")),
    )
    parts = base, shape, (*strides, builder().full((), 1, dtypes.int64))
    walk = tuple(map(int, re.findall(r"-?\d+", spelling.partition("im2col(")[2].partition(")")[0])))
    block = block_shape[-2:] if walk else block_shape
    builder().host_extents.add(shape[0].handle)
    return _described(parts, block, layout, ",nan" in spelling, ",tf32" in spelling, walk=walk)


@operation
def make_tensor_descriptor(
    base: tensor,
    shape: Sequence[Any],
    strides: Sequence[Any],
    block_shape: Sequence[int],
    layout: NVMMASharedLayout,
    padding_option: str = "zero",
) -> tensor_descriptor:
    """Strides count elements, and the last is 1. The base and the other strides are multiples of 16
    bytes."""
    build = builder()
    if type(base) is not tensor or base.shape or not base.dtype.is_ptr():
        raise TypeError(f"a descriptor's base is one pointer, not {base!r}")
    if not 1 <= len(shape) == len(strides) == len(block_shape) <= 5:
        raise ValueError("shape, strides and block_shape must have one length, from 1 to 5")
    if type(strides[-1]) is tensor or strides[-1] != 1:
        raise ValueError(f"a descriptor's last stride must be 1, not {strides[-1]!r}")
    if not isinstance(layout, NVMMASharedLayout) or padding_option not in ("zero", "nan"):
        raise ValueError("a descriptor takes an NVMMASharedLayout, and pads with 'zero' or 'nan'")
    size = base.dtype.element_ty.itemsize
    if any(type(stride) is int and stride * size % 16 for stride in strides[:-1]):
        raise ValueError(f"a descriptor's strides must be multiples of 16 bytes, unlike {strides}")
    extents = tuple(build.full((), extent, dtypes.int32) for extent in shape)
    steps = tuple(build.full((), stride, dtypes.int64) for stride in strides)
    return _described((base, extents, steps), block_shape, layout, padding_option == "nan", False)


def _block_and_corner(name: str, descriptor: Any, coord: Sequence[Any], smem: Any) -> list[tensor]:
    builder().require_capability(f"tma.{name}", 90)
    wanted = tensor_descriptor_im2col if name.endswith("im2col") else tensor_descriptor
    if type(descriptor) is not wanted:
        raise TypeError(f"tma.{name} takes a {wanted.__name__} first, not {descriptor!r}")
    view, block = require_shared(smem, f"the block of tma.{name}"), descriptor.block_type
    corner = [to_tensor(each).to(dtypes.int32) for each in coord]
    if len(corner) != len(descriptor.shape) or any(each.shape for each in corner):
        raise ValueError(f"tma.{name} takes {len(descriptor.shape)} scalar coordinates for {block}")
    if view.numel != block.numel or view.dtype.itemsize != block.element_ty.itemsize:
        raise ValueError(f"{view} is no block of {block}")
    boxes = _in_boxes(descriptor, view, block.shape, descriptor.box)
    starts = _own_start(descriptor, view, block.shape)
    if len(corner) > len(starts) and type(starts[0]) is tensor:
        raise NotImplementedError("the blocks of a cluster can share out im2col's channels alone")
    for axis, start in enumerate(starts, len(corner) - len(starts)):
        corner[axis] += start
    return [boxes, *corner]


# ---- In a cluster ----


def _own_start(descriptor: tensor_descriptor, view: Any, shape: Sequence[int]) -> list[Any]:
    """Where this block's part begins along each axis."""
    build, cga_layout = builder(), descriptor.layout.cga_layout
    build.require_blocks(descriptor.layout, cga_layout)
    starts = view.placement.as_tile().part_starts(build.blocks)
    if starts != (part_starts(shape, cga_layout) or (0,) * len(starts)):
        raise ValueError(f"TMA needs a view with the cga_layout of its {descriptor.type}")
    own: list[Any] = [0] * len(shape)
    for bit, start in enumerate(starts):
        for axis, step in enumerate(coordinates(start, shape)):
            if step:
                own[axis] += (cluster.rank_bits(1 << bit) >> bit) * step
    return own


def _copy_ranks(descriptor: tensor_descriptor, shape: Sequence[int]) -> int:
    """The bits of the rank in which blocks differ that have the same part."""
    starts = part_starts(shape, descriptor.layout.cga_layout)
    return cluster.copy_ranks(cluster.ranks_with_parts(starts))


def _sending(source: tensor_descriptor, shape: Sequence[int], pred: Any, multicast: bool) -> tensor:
    """The predicate of a load. To multicast, the first of the blocks with copies loads for all."""
    copies = _copy_ranks(source, shape) if multicast else 0
    if not copies:
        return as_predicate(pred)
    return cluster.receivers([copies], cluster.if_first(copies, as_predicate(pred)))


def _add_load(first: Sequence[tensor], barrier: Any, last: Sequence[tensor], number: int) -> None:
    group, (words, offset) = mbarrier.group_of(barrier), mbarrier.address_of(barrier)
    if group:
        builder().require_capability("TMA to the mbarrier of a pair of blocks", 100, 110)
        if group != 1:
            raise ValueError("TMA reports to an mbarrier of its own block, or of its pair")
        offset = cluster.in_block(offset, cluster.rank_bits(cluster.copy_ranks(group)))
    builder().add(
        "box.load remote" if group else "box.load", [*first, words, offset, *last], [number]
    )


# ---- Copies ----


def _in_boxes(descriptor: tensor_descriptor, view: Any, shape: Sequence[int], box: Any) -> tensor:
    layout = descriptor.layout
    if layout.fp4_padded and getattr(view.layout, "fp4_padded", False):
        view = view._view(view.placement.with_padding_as_elements())
    shape = tuple(descriptor.in_elements(shape))
    at = view.placement.as_tile()
    is_whole = math.prod(at.shape) == math.prod(shape)
    if not is_whole or not at.reshaped(shape).suits_boxes(box, layout.swizzle_byte_width):
        raise ValueError(
            f"TMA cannot copy {view} in {view.layout}: it needs the descriptor's layout, not "
            f"transposed, and a start at a multiple of {layout.least_alignment} bytes"
        )
    return view.in_ir(shape)[0]  # type: ignore[no-any-return]


@operation
def async_load(
    tensor_desc: tensor_descriptor,
    coord: Sequence[Any],
    barrier: Any,
    result: Any,
    pred: Any = True,
    multicast: bool = False,
    cache_policy: Any = None,
) -> None:
    """Starts to copy the block at `coord` into `result`. It brings its bytes to `barrier`.
    With `multicast`, blocks of a cluster that hold copies of `result` get them from one load."""
    view, *corner = _block_and_corner("async_load", tensor_desc, coord, result)
    _load(tensor_desc, view, (), corner, barrier, pred, multicast)


@operation
def async_load_im2col(
    tensor_desc: tensor_descriptor_im2col,
    coord: Sequence[Any],
    offsets: Sequence[Any],
    barrier: Any,
    result: Any,
    pred: Any = True,
    multicast: bool = False,
    cache_policy: Any = None,
) -> None:
    """As `async_load`, of the pixels from `coord` on. Each is moved by `offsets`, which has a
    number for each axis but the images' and the channels'."""
    view, *corner = _block_and_corner("async_load_im2col", tensor_desc, coord, result)
    moves = [to_tensor(each).to(dtypes.int32) for each in offsets]
    if len(moves) != len(corner) - 2 or any(each.shape for each in moves):
        raise ValueError(f"tma.async_load_im2col takes {len(corner) - 2} scalar offsets here")
    _load(tensor_desc, view, moves, corner, barrier, pred, multicast)


def _load(
    source: tensor_descriptor,
    view: tensor,
    offsets: Any,
    corner: Any,
    barrier: Any,
    pred: Any,
    multicast: bool,
) -> None:
    number = source.map_for(source.loaded_format, source.type.pads_with_nan, pred)
    sends = _sending(source, source.block_shape, pred, multicast)
    place = [*offsets, *source.corner_for(number, corner)]
    _add_load([source.base, sends, view], barrier, place, number)


def _store(name: str, kind: str, descriptor: tensor_descriptor, coord: Any, src: Any) -> None:
    view, *corner = _block_and_corner(name, descriptor, coord, src)
    if kind != "store" and descriptor.dtype.name not in _REDUCIBLE[kind]:
        raise ValueError(f"tma.{name} takes {', '.join(_REDUCIBLE[kind])}, not {descriptor.dtype}")
    descriptor.require_writable()
    is_numeric = kind in ("min", "max") or (kind == "add" and descriptor.dtype.is_floating())
    number = descriptor.map_for(descriptor.numeric_format if is_numeric else _BITS)
    attributes = [number, atomic_kind(kind, descriptor.dtype)]
    is_first = cluster.if_first(_copy_ranks(descriptor, descriptor.block_shape), to_tensor(True))
    operands = [
        descriptor.base,
        is_first,
        view,
        *descriptor.corner_for(number, corner, stores=True),
    ]
    builder().add("box.store", operands, attributes)


@operation
def async_store(
    tensor_desc: tensor_descriptor, coord: Sequence[Any], src: Any, cache_policy: Any = None
) -> None:
    """Starts to copy `src` to the block at `coord`. `store_wait` waits for it."""
    _store("async_store", "store", tensor_desc, coord, src)


def _reduction(kind: str) -> Callable[..., None]:
    def implementation(tensor_desc: tensor_descriptor, coord: Sequence[Any], src: Any) -> None:
        _store(f"async_atomic_{kind}", kind, tensor_desc, coord, src)

    implementation.__name__ = implementation.__qualname__ = f"async_atomic_{kind}"
    implementation.__doc__ = f"As `async_store`, by an atomic {kind} on each element."
    return operation(implementation)


async_atomic_add = _reduction("add")
async_atomic_min = _reduction("min")
async_atomic_max = _reduction("max")
async_atomic_and = _reduction("and")
async_atomic_or = _reduction("or")
async_atomic_xor = _reduction("xor")


def _rows_of(name: str, descriptor: Any, x_offsets: Any, y_offset: Any, smem: Any) -> list[tensor]:
    """The view and the corner of a gather or a scatter."""
    build = builder()
    if type(descriptor) is not tensor_descriptor or descriptor.block_shape[:-1] != (1,):
        raise ValueError(f"{name} takes a descriptor whose blocks are one row of a matrix")
    view, column = require_shared(smem, f"the block of {name}"), to_tensor(y_offset)
    if type(x_offsets) is not tensor or len(x_offsets.shape) != 1 or not x_offsets.dtype.is_int():
        raise TypeError(f"{name} takes a vector of integers as x_offsets, not {x_offsets!r}")
    if column.shape or not column.dtype.is_int():
        raise TypeError(f"{name} takes one integer as y_offset, not {y_offset!r}")
    shape = (x_offsets.shape[0], descriptor.block_shape[1])
    if view.shape != shape or view.dtype.itemsize != descriptor.dtype.itemsize:
        raise ValueError(f"{name} needs a block of {descriptor.dtype}{list(shape)}, not {view}")
    if shape[0] < 8 or shape[1] * descriptor.dtype.itemsize < 32:
        raise ValueError(f"{name} copies at least 8 rows of 32 bytes, unlike {view}")
    layout = build.layout_of(x_offsets)
    if layout.is_named:
        spread = layout.spread(x_offsets.shape)
        if spread.registers[:2] != (1, 2) or any(spread.lanes):
            raise ValueError(
                f"{name} needs x_offsets in runs of 4 in each thread, and alike in all the threads "
                f"of a warp; {layout} does not hold them so"
            )
    box = [_ROWS_IN_COPY, descriptor.box[1]]
    boxes, start = _in_boxes(descriptor, view, shape, box), _own_start(descriptor, view, shape)
    return [boxes, x_offsets, column.to(dtypes.int32) + start[1]]


def _corner_of_rows(
    descriptor: tensor_descriptor, number: int, rows: tensor, column: Any, stores: bool = False
) -> Any:
    """Each warp copies the rows that it holds. Only the first has a map that the kernel built."""
    build = builder()
    layout = build.layout_of(rows)
    is_described = build.is_described_map(number)
    cga_layout = [[0, basis[0]] for basis in descriptor.layout.cga_layout]
    per_thread = part_shape([1, *rows.shape], cga_layout)[1] if is_described else _ROWS_IN_COPY
    own = BlockedLayout([1, per_thread], [build.lanes, 1], [1, build.warps], [1, 0], cga_layout)
    spread = layout.spread(rows.shape) if layout.is_named and not is_described else None
    if (
        not spread
        or not spread.only_moves_bits
        or spread.blocks != own.spread([1, *rows.shape]).blocks
    ):
        layout = SliceLayout(0, own)
    rows, column = descriptor.corner_for(number, [rows.to(dtypes.int32), column], stores)
    return build.pinned(rows, layout, converts=True), column


@operation
def async_gather(
    tensor_desc: tensor_descriptor,
    x_offsets: tensor,
    y_offset: Any,
    barrier: Any,
    result: Any,
    pred: Any = True,
    multicast: bool = False,
    cache_policy: Any = None,
) -> None:
    """As `async_load`, of the rows that `x_offsets` numbers, from column `y_offset` on."""
    builder().require_capability("tma.async_gather", 100)
    view, rows, column = _rows_of("tma.async_gather", tensor_desc, x_offsets, y_offset, result)
    number = tensor_desc.map_for(tensor_desc.loaded_format, tensor_desc.type.pads_with_nan, pred)
    operands = [tensor_desc.base, _sending(tensor_desc, result.shape, pred, multicast), view]
    _add_load(operands, barrier, _corner_of_rows(tensor_desc, number, rows, column), number)


@operation
def async_scatter(
    tensor_desc: tensor_descriptor,
    x_offsets: tensor,
    y_offset: Any,
    src: Any,
    cache_policy: Any = None,
) -> None:
    """As `async_store`, to such rows. No offset may be negative."""
    builder().require_capability("tma.async_scatter", 100, 110)
    view, rows, column = _rows_of("tma.async_scatter", tensor_desc, x_offsets, y_offset, src)
    tensor_desc.require_writable()
    number = tensor_desc.map_for(_BITS)
    is_first = cluster.if_first(_copy_ranks(tensor_desc, src.shape), to_tensor(True))
    corner = _corner_of_rows(tensor_desc, number, rows, column, stores=True)
    operands = [tensor_desc.base, is_first, view, *corner]
    builder().add("box.store", operands, [number, atomic_kind("store", tensor_desc.dtype)])


@operation
def store_wait(pendings: int, read_only: bool = True) -> None:
    """Waits until at most so many of the latest stores are unfinished; with `read_only`, only until
    the others have read their blocks."""
    builder().require_capability("tma.store_wait", 90)
    count = mbarrier.checked_count(pendings, "tma.store_wait", 0)
    builder().add("box.wait", [], [count, int(read_only)])


async_copy_global_to_shared = async_load
async_copy_global_to_shared_im2col = async_load_im2col
async_copy_shared_to_global = async_store
