"""Copies of whole blocks between global and shared memory, by Hopper's TMA."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from despina.gluon.absent import Absent
from despina.gluon.builder import builder
from despina.gluon.language.nvidia import mbarrier
from despina.gluon.linear import log2
from despina.gluon.operations import as_predicate
from despina.gluon.shared import atomic_kind, require_shared
from despina.gluon.shared_layouts import NVMMASharedLayout
from despina.language import dtypes
from despina.language.core import operation, tensor, to_tensor
from despina.language.values import Composite, base_type

# The IR's TensorMap::Format.
_BITS, _SIGNED, _FLOAT, _BFLOAT, _TF32 = range(5)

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
    origin: tuple[int, ...]
    """The handles of `made_from`. The launch builds the map, so no branch or loop can change it."""
    made_from: tuple[Any, ...] = field(compare=False)

    @property
    def nbytes_per_cta(self) -> int:
        return self.block_type.nbytes

    def __repr__(self) -> str:
        return f"descriptor {self.origin[0]} of blocks of {self.block_type}"


class tensor_descriptor(Composite):
    """An array in global memory, and the blocks in which TMA copies it."""

    def __init__(self, type: tensor_descriptor_type, parts: tuple[Any, ...]) -> None:
        self._type = type
        self.base, self.shape, self.strides = parts

    def parts(self) -> tuple[Any, ...]:
        return self.base, self.shape, self.strides

    def with_parts(self, parts: tuple[Any, ...]) -> tensor_descriptor:
        return tensor_descriptor(self._type, parts)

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

    def map_for(self, format: int, pads_with_nan: bool = False) -> int:
        """The number of a tensor map, which is added if it is new."""
        base, shape, strides = self._type.made_from
        box = self.layout.box(self.block_shape)
        traits = self.layout.swizzle_byte_width, format, int(pads_with_nan)
        number: int = builder().add_tensor_map(
            base, shape[::-1], strides[-2::-1], box[::-1], traits
        )
        if number < 0:
            raise NotImplementedError(
                "Despina builds a descriptor at the launch, so its base, shape and strides must be "
                "sums and products of the kernel's arguments; describe the whole array, and move "
                "the block's coordinates"
            )
        return number

    @property
    def numeric_format(self) -> int:
        if self.dtype.is_floating():
            return _BFLOAT if self.dtype == dtypes.bfloat16 else _FLOAT
        return _SIGNED if self.dtype.is_int_signed() else _BITS


def _described(
    parts: tuple[Any, ...], block_shape: Sequence[int], layout: Any, *treatment: bool
) -> tensor_descriptor:
    base, shape, strides = parts
    block = dtypes.block_type(base.dtype.element_ty, block_shape)
    for extent in block_shape:
        log2(extent, "every extent of a block")
    if treatment[0] and not block.element_ty.is_standard_floating():
        raise ValueError(f"TMA cannot pad blocks of {block.element_ty} with NaN")
    origin = tuple(part.handle for part in (base, *shape, *strides))
    pads, rounds = treatment
    return tensor_descriptor(
        tensor_descriptor_type(block, layout, pads, rounds, origin, parts), parts
    )


def from_parameters(
    spelling: str, base: tensor, shape: Any, strides: Any, block_shape: Any
) -> tensor_descriptor:
    """For a descriptor that the host made. The last stride is left out."""
    figures = dict(re.findall(r"(\w+)=(\w+)", spelling))
    if "swizzle_byte_width" not in figures:
        raise TypeError(
            "a Gluon kernel takes gluon.nvidia.hopper.TensorDescriptor, which has a layout"
        )
    if not spelling.replace(" ", "").endswith("cga_layout=[])>"):
        raise NotImplementedError("Despina runs Gluon with num_ctas=1 only, so with no cga_layout")
    layout = NVMMASharedLayout(
        int(figures["swizzle_byte_width"]),
        int(figures["element_bitwidth"]),
        int(figures["rank"]),
        figures["transposed"] == "True",
        figures["fp4_padded"] == "True",
    )
    parts = base, shape, (*strides, builder().full((), 1, dtypes.int64))
    return _described(parts, block_shape, layout, ",nan" in spelling, ",tf32" in spelling)


@operation
def make_tensor_descriptor(
    base: tensor,
    shape: Sequence[Any],
    strides: Sequence[Any],
    block_shape: Sequence[int],
    layout: NVMMASharedLayout,
    padding_option: str = "zero",
) -> tensor_descriptor:
    """The base, shape and strides must follow from the kernel's arguments. Strides count elements,
    and the last is 1."""
    build = builder()
    if type(base) is not tensor or base.shape or not base.dtype.is_ptr():
        raise TypeError(f"a descriptor's base is one pointer, not {base!r}")
    if not 1 <= len(shape) == len(strides) == len(block_shape) <= 5:
        raise ValueError("shape, strides and block_shape must have one length, from 1 to 5")
    if type(strides[-1]) is tensor or strides[-1] != 1:
        raise ValueError(f"a descriptor's last stride must be 1, not {strides[-1]!r}")
    if not isinstance(layout, NVMMASharedLayout) or padding_option not in ("zero", "nan"):
        raise ValueError("a descriptor takes an NVMMASharedLayout, and pads with 'zero' or 'nan'")
    if not build.options.tensor_maps:
        raise NotImplementedError(
            "only Despina's own launch can pass a descriptor that a kernel makes; "
            "compile with the option tensor_maps=True"
        )
    extents = tuple(build.full((), extent, dtypes.int32) for extent in shape)
    steps = tuple(build.full((), stride, dtypes.int64) for stride in strides)
    return _described((base, extents, steps), block_shape, layout, padding_option == "nan", False)


def _block_and_corner(name: str, descriptor: Any, coord: Sequence[Any], smem: Any) -> list[tensor]:
    builder().require_capability(f"tma.{name}", 90)
    if not isinstance(descriptor, tensor_descriptor):
        raise TypeError(f"tma.{name} takes a descriptor first, not {descriptor!r}")
    view, block = require_shared(smem, f"the block of tma.{name}"), descriptor.block_type
    corner = [to_tensor(each).to(dtypes.int32) for each in coord]
    if len(corner) != len(block.shape) or any(each.shape for each in corner):
        raise ValueError(f"tma.{name} takes {len(block.shape)} scalar coordinates for {block}")
    if view.numel != block.numel or view.dtype.itemsize != block.element_ty.itemsize:
        raise ValueError(f"{view} is no block of {block}")
    layout = descriptor.layout
    at = view.placement.as_tile().reshaped(block.shape)
    if not at.suits_boxes(layout.box(block.shape), layout.swizzle_byte_width):
        raise ValueError(
            f"TMA cannot copy {view} in {view.layout}: it needs the descriptor's layout, not "
            f"transposed, and a start at a multiple of {layout.least_alignment} bytes"
        )
    return [view.in_ir(block.shape)[0], *corner]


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
    """Starts to copy the block at `coord` into `result`. It brings its bytes to `barrier`."""
    view, *corner = _block_and_corner("async_load", tensor_desc, coord, result)
    pads = tensor_desc.type.pads_with_nan
    format = tensor_desc.numeric_format if pads else _BITS
    number = tensor_desc.map_for(_TF32 if tensor_desc.type.rounds_to_tf32 else format, pads)
    operands = [tensor_desc.base, as_predicate(pred), view, *mbarrier.address_of(barrier), *corner]
    builder().add("box.load", operands, [number])


def _store(name: str, kind: str, descriptor: tensor_descriptor, coord: Any, src: Any) -> None:
    block = _block_and_corner(name, descriptor, coord, src)
    if kind != "store" and descriptor.dtype.name not in _REDUCIBLE[kind]:
        raise ValueError(f"tma.{name} takes {', '.join(_REDUCIBLE[kind])}, not {descriptor.dtype}")
    if descriptor.base.dtype.is_const():
        raise ValueError("Cannot store to a constant pointer; remove its tl.const annotation")
    is_numeric = kind in ("min", "max") or (kind == "add" and descriptor.dtype.is_floating())
    number = descriptor.map_for(descriptor.numeric_format if is_numeric else _BITS)
    attributes = [number, atomic_kind(kind, descriptor.dtype)]
    builder().add("box.store", [descriptor.base, True, *block], attributes)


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


@operation
def store_wait(pendings: int, read_only: bool = True) -> None:
    """Waits until at most so many of the latest stores are unfinished; with `read_only`, only until
    the others have read their blocks."""
    builder().require_capability("tma.store_wait", 90)
    count = mbarrier.checked_count(pendings, "tma.store_wait", 0)
    builder().add("box.wait", [], [count, int(read_only)])


async_copy_global_to_shared = async_load
async_copy_shared_to_global = async_store

async_load_im2col = Absent("tma.async_load_im2col", "TMA's im2col mode")
tensor_descriptor_im2col = Absent("tma.tensor_descriptor_im2col", "TMA's im2col mode")
async_gather = Absent("tma.async_gather", "Gluon for Blackwell")
async_scatter = Absent("tma.async_scatter", "Gluon for Blackwell")
