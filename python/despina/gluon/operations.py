"""The operations that Gluon adds to the tile language, or gives a layout."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from despina.errors import OutOfResources
from despina.frontend.flow import close_block, open_block
from despina.frontend.trees import tensors_in
from despina.gluon import cluster as clusters
from despina.gluon.builder import AUTO, builder
from despina.gluon.layouts import DistributedLayout, DistributedLinearLayout, hold_alike
from despina.gluon.linear import coordinates, log2
from despina.gluon.registers import from_packs, in_packs
from despina.gluon.shared_layouts import SharedLayout, SharedLinearLayout
from despina.gluon.tensor_memory_layouts import HeldLayout
from despina.language import elementwise, memory, reductions, shapes
from despina.language.core import operation, tensor, to_tensor, translation
from despina.language.dtypes import float16, uint8
from despina.language.matmul import _decode_e2m1

_MOST_THREADS = 1024
_MOST_PARTITIONS = 14
"""Each takes one of the hardware's sixteen barriers."""


def _in_layout(tile: tensor, layout: Any) -> tensor:
    """For a new tile that any thread can compute."""
    build = builder()
    if layout is None or not tile.shape:
        return tile
    build.spread_of(layout, tile.shape)
    return build.labelled(tile, layout)


@operation
def arange(start: int, end: int, layout: Any = None) -> tensor:
    """The int32 values from `start` up to `end`."""
    return _in_layout(builder().arange(start, end), layout)


@operation
def full(shape: Sequence[int], value: Any, dtype: Any, layout: Any = None) -> tensor:
    """A tile filled with a scalar."""
    return _in_layout(builder().full(shape, value, dtype), layout)


@operation
def zeros(shape: Sequence[int], dtype: Any, layout: Any = None) -> tensor:
    return full(shape, 0, dtype, layout)


@operation
def full_like(
    input: tensor, value: Any, shape: Any = None, dtype: Any = None, layout: Any = None
) -> tensor:
    """As `full`, with what is not given taken from `input`."""
    shape = input.shape if shape is None else shape
    return full(shape, value, dtype or input.dtype, layout or builder().layout_of(input))


@operation
def zeros_like(input: tensor, shape: Any = None, dtype: Any = None, layout: Any = None) -> tensor:
    return full_like(input, 0, shape, dtype, layout)


def _require_tile(value: Any, name: str) -> None:
    if type(value) is not tensor or not value.shape:
        raise TypeError(f"{name} takes a tile, not {value!r}")


@operation
def convert_layout(value: tensor, layout: Any, assert_trivial: bool = False) -> tensor:
    """The same tile in another layout. With `assert_trivial`, no element may change its thread."""
    _require_tile(value, "convert_layout")
    build = builder()
    before = build.common_layout(value)
    converted = build.pinned(value, layout, converts=True)
    if assert_trivial and not hold_alike(before, layout, value.shape):
        linear = (to_linear_layout(each, value.shape) for each in (before, layout))
        raise TypeError(
            f"layout conversion from {before} to {layout} is not trivial. As bases they are:\n"
            + "\n".join(map(str, linear))
        )
    return converted


@operation
def set_auto_layout(value: tensor, layout: Any) -> tensor:
    """Settles the layout of a tile that has none yet, and of all that it is computed from."""
    _require_tile(value, "set_auto_layout")
    return builder().pinned(value, layout)


@operation
def to_linear_layout(layout: Any, shape: Sequence[int]) -> Any:
    """The same layout as bases, for a tile of this shape. The host may call it too."""
    if isinstance(layout, SharedLayout):
        bases: Any = [coordinates(index, shape) for index in layout.offset_bases_for(shape)]
        blocks: Any = [coordinates(index, shape) for index in layout.block_bases_for(shape)]
        return SharedLinearLayout(bases, blocks, layout.least_alignment)
    if isinstance(layout, HeldLayout):
        return layout.as_linear(shape)
    if not isinstance(layout, DistributedLayout):
        raise TypeError(f"to_linear_layout takes a layout, not {layout!r}")
    return DistributedLinearLayout.of(layout.spread(shape), shape) if layout.is_named else layout


@operation
def histogram(input: tensor, num_bins: int, mask: Any = None, layout: Any = None) -> tensor:
    """How often each of 0 to `num_bins - 1` occurs in a vector of integers."""
    return builder().pinned(reductions.histogram(input, num_bins, mask), layout or AUTO)


@operation
def map_elementwise(scalar_fn: Any, *args: tensor, pack: int = 1) -> Any:
    """Applies a jit function of scalars to each element, or to each `pack` of a thread's
    registers, in their order."""
    build = builder()
    layout = build.common_layout(args)
    tiles = build.broadcast_together(args)
    shape, is_packed = tiles[0].shape, pack > 1 and layout.is_named
    if is_packed:
        tiles = [in_packs(build, tile, layout, pack) for tile in tiles]
    results = elementwise.map_elementwise(scalar_fn, *tiles, pack=pack)

    def held(tile: tensor) -> tensor:
        return build.held(
            from_packs(build, tile, shape, layout, pack) if is_packed else tile, layout
        )

    return tuple(map(held, results)) if isinstance(results, tuple) else held(results)


@operation
def fp4_to_fp(src: tensor, elem_type: Any, axis: int) -> tensor:
    """Each byte holds two e2m1 numbers, the lower first; they become neighbours along `axis`."""
    _require_tile(src, "fp4_to_fp")
    rank = len(src.shape)
    axis = shapes.checked_axis(axis, rank)
    decoded = _decode_e2m1(src.to(uint8, bitcast=True), float16)
    pairs = shapes.reshape(decoded, (*src.shape, 2))
    beside = shapes.permute(pairs, *range(axis + 1), rank, *range(axis + 1, rank))
    shape = (*src.shape[:axis], 2 * src.shape[axis], *src.shape[axis + 1 :])
    return shapes.reshape(beside, shape).to(elem_type)


@dataclass(frozen=True)
class CachePolicy:
    """Advice to the caches."""

    cache_modifier: str | None = None
    eviction_policy: str | None = None


def cache_advice(policy: Any, modifier: str | None, eviction: str | None) -> tuple[str, str]:
    """The nearest advice that the IR has."""
    if policy is None:
        return modifier or "", eviction or ""
    if modifier or eviction:
        raise ValueError("give either cache_policy, or cache_modifier and eviction_policy")
    is_known = policy.eviction_policy in ("evict_first", "evict_last")
    return policy.cache_modifier or "", policy.eviction_policy if is_known else ""


@operation
def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    *,
    cache_modifier: str | None = None,
    eviction_policy: str | None = None,
    volatile: bool = False,
    cache_policy: Any = None,
) -> tensor:
    """Reads through pointers. Where `mask` is false the result is `other`, or zero."""
    modifier, eviction = cache_advice(cache_policy, cache_modifier, eviction_policy)
    return memory.load(pointer, mask, other, (), "", modifier, eviction, volatile)


@operation
def store(
    pointer: Any,
    value: Any,
    mask: Any = None,
    *,
    cache_modifier: str | None = None,
    eviction_policy: str | None = None,
    cache_policy: Any = None,
) -> None:
    """Writes `value` where `mask` is true."""
    advice = cache_advice(cache_policy, cache_modifier, eviction_policy)
    memory.store(pointer, value, mask, (), *advice)


@operation
def barrier(*, cluster: bool = False) -> None:
    """Waits for all threads of this partition, and makes their accesses visible to each other.
    With `cluster`, that goes for its threads in all blocks."""
    if cluster:
        clusters.barrier()
    else:
        builder().barrier()


@operation
def num_warps() -> int:
    """Those of this partition, as a constexpr."""
    return builder().warps


@operation
def num_ctas() -> int:
    """The blocks of one program, as a constexpr."""
    return builder().blocks


def as_predicate(value: Any) -> tensor:
    return builder().as_condition(to_tensor(value))


def _check_partitions(partitions: Any, warps: Sequence[int], registers: Sequence[int]) -> None:
    build = builder()
    build.require_capability("warp_specialize", 80)
    if build.is_specialised:
        raise ValueError("a partition of warp_specialize cannot be specialised again")
    if build.warps % 4:
        raise ValueError(f"warp_specialize needs num_warps in fours, not {build.warps}")
    if not len(partitions) - 1 == len(warps) == len(registers) <= _MOST_PARTITIONS:
        raise ValueError(
            f"warp_specialize takes a default partition and at most {_MOST_PARTITIONS} workers, "
            f"with a count of warps, and of registers if any, for each of its {len(partitions) - 1}"
        )
    for count in warps:
        log2(count, "the warps of a partition")
    threads = (build.warps + sum(warps)) * build.lanes
    if threads > _MOST_THREADS:
        raise OutOfResources(threads, _MOST_THREADS, "threads", "Use fewer worker warps.")
    for _, arguments in partitions:
        if not isinstance(arguments, tuple):
            raise TypeError(f"a partition's arguments come in a tuple, not as {arguments!r}")
    for _, arguments in partitions[1:]:
        for tile in filter(lambda value: value.shape, tensors_in(arguments)):
            raise TypeError(f"worker warps cannot be given {tile!r}; pass it in shared memory")


@operation
def warp_specialize(
    functions_and_args: Sequence[Any],
    worker_num_warps: Sequence[int],
    worker_num_regs: Sequence[int] | None = None,
) -> Any:
    """Runs the first function on the kernel's warps, and each other one meanwhile on more warps.
    Returns what the first returns, once all have ended."""
    build = builder()
    registers = [0] * len(worker_num_warps) if worker_num_regs is None else worker_num_regs
    _check_partitions(functions_and_args, worker_num_warps, registers)
    (default, arguments), *workers = functions_and_args
    own_warps, build.is_specialised = build.warps, True
    regions, figures = [], []
    for (function, given), warps, count in zip(workers, worker_num_warps, registers, strict=True):
        build.warps = warps
        open_block(())
        translation().call(function, given, {})
        regions.append(close_block())
        figures += [warps, count]
    build.warps = own_warps
    if workers:
        build.fork(regions, figures)
    result = translation().call(default, arguments, {})
    if workers:
        build.add("rejoin")
    build.is_specialised = False
    return result
