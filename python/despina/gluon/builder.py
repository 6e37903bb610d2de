"""The native builder, with the layout that Gluon's rules give each tile.

The IR is told of a layout, by a `pin`, only where it shows: in accesses, reductions, products and
assembly. All other arithmetic then follows.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from despina.gluon import inference, registers
from despina.gluon.layouts import (
    AutoLayout,
    DistributedLayout,
    DistributedLinearLayout,
    DotOperandLayout,
    SliceLayout,
    hold_alike,
    require_distributed,
)
from despina.gluon.linear import NO_BIT, Spread, log2
from despina.language.core import program, tensor

AUTO = AutoLayout()

_THREAD_BITS = 12
"""As many as a layout of the IR has."""

_RANK_BITS = 4
"""Of a block in the largest cluster."""

_ELEMENTWISE = (
    *("cast", "bitcast", "binary", "compare", "unary", "math", "promote_together", "fma"),
    *("where", "broadcast_to", "broadcast_together", "hint", "library_call", "map_region"),
)
_SEES_LANES = re.compile(
    r"shfl\.|vote\.|match\.|redux\.|matrix|mma\.|%(laneid|tid|warpid|lanemask)"
    r"|_dpp|lane_b32|permlane|\bds_|v_cmp|mbcnt|mfma|wmma"
)


def _tensors(values: Iterable[Any]) -> list[tensor]:
    found = []
    for value in values:
        if isinstance(value, (tuple, list)):
            found += _tensors(value)
        elif type(value) is tensor:
            found.append(value)
    return found


class LayoutBuilder:
    def __init__(self, native: Any, options: Any) -> None:
        self.native = native
        self.options = options
        self.lanes: int = options.warp_size
        self.warps: int = options.num_warps
        """Of the partition that is being built."""
        self.is_specialised = False
        self.running_sums: set[int] = set()
        """The handles of wgmmas' results that have not passed a wait."""
        self.tensor_maps: dict[Any, int] = {}
        self.host_extents: set[int] = set()
        """The handle of the first extent of each descriptor that the host has made."""
        self._layouts: dict[int, DistributedLayout] = {}
        native.set_warps(self.warps, self.lanes)
        self.blocks: int = options.num_ctas
        self.has_pairs = False
        """Whether tensor memory is that of pairs of blocks."""
        if self.blocks > 1:
            self.require_capability("num_ctas > 1", 90)
            native.set_cluster(self.blocks, False)

    def __getattr__(self, name: str) -> Any:
        function = getattr(self.native, name)
        vars(self)[name] = self._following(function) if name in _ELEMENTWISE else function
        return vars(self)[name]

    def require_capability(self, name: str, least: int, most: float = math.inf) -> None:
        options = self.options
        if options.backend_name != "cuda" or not least <= options.capability <= most:
            others = {least: "", math.inf: " or later"}.get(most, f" to sm_{most}")
            wanted = f"sm_{least}{others}"
            raise ValueError(f"{name} needs NVIDIA's {wanted}, and the target is {options.arch}")

    def require_blocks(self, layout: Any, bases: Sequence[Any]) -> None:
        """A layout that says nothing of the blocks gives each a copy."""
        if bases and 1 << len(bases) != self.blocks:
            raise ValueError(
                f"{layout} is for {1 << len(bases)} blocks, but num_ctas is {self.blocks}"
            )

    # ---- The layouts of tiles ----

    def layout_of(self, tile: tensor) -> DistributedLayout:
        return self._layouts.get(tile.handle, AUTO)

    def spread_of(self, layout: Any, shape: Sequence[int]) -> Spread | None:
        """Checks a layout that the author gave. None if it is the compiler's to choose."""
        require_distributed(layout)
        if not layout.is_named:
            log2(math.prod(shape))
            return None
        spread = layout.spread(shape)
        lanes, warps = 1 << len(spread.lanes), 1 << len(spread.warps)
        if (lanes, warps) != (self.lanes, self.warps):
            raise ValueError(
                f"{layout} has {warps} warps of {lanes} threads, "
                f"but this code runs on {self.warps} warps of {self.lanes}"
            )
        self.require_blocks(layout, spread.blocks)
        return spread

    def labelled(self, result: Any, layout: DistributedLayout) -> Any:
        """Notes the layout of the tiles in a result, unless they are older and have one."""
        for tile in _tensors([result]) if layout is not AUTO else ():
            rank = len(self.native.shape_of(tile))
            if rank and (not layout.is_named or layout.rank == rank):
                self._layouts.setdefault(tile.handle, layout)
        return result

    def pinned(self, tile: tensor, layout: Any, converts: bool = False) -> tensor:
        """The same elements in that layout."""
        shape = self.native.shape_of(tile)
        if not shape:
            return tile
        spread = self.spread_of(layout, shape)
        if spread is None:
            return self.labelled(self.add("reshape", [tile], like=[tile])[0], layout)
        fragment = [NO_BIT] * 2
        if isinstance(layout, DotOperandLayout):
            # A wave's read that transposes starts at the first bit of K.
            word = 4 if self.options.backend_name == "cuda" else 1
            in_word = log2(max(word // max(tile.dtype.itemsize, 1), 1))
            following = [basis.bit_length() - 1 for basis in spread.registers[in_word:]]
            fragment = (following + fragment)[:2]
        if self.blocks > 1:
            ranks = (spread.block_bits() + [NO_BIT] * _RANK_BITS)[:_RANK_BITS]
            tile = self.add("cluster.pin", [tile], ranks, [tile])[0]
        attributes = [*self.thread_bits(spread), *fragment, int(converts)]
        return self.labelled(self.add("pin", [tile], attributes, [tile])[0], layout)

    def relabelled(self, tile: tensor, shape: Sequence[int], layout: Any) -> tensor:
        """Each thread's registers of a tile that was pinned, as those of another."""
        threads = self.thread_bits(layout.spread(shape)) if shape else [NO_BIT] * _THREAD_BITS
        like = self.full(shape, 0, tile.dtype)
        result = self.add("relabel", [tile], [*threads, NO_BIT, NO_BIT, 0], [like])[0]
        return self.labelled(result, layout)

    def held(self, tile: tensor, layout: DistributedLayout) -> tensor:
        """As `pinned`, for a layout that was inferred."""
        is_usable = layout.is_named and layout.rank == len(self.native.shape_of(tile))
        return self.pinned(tile, layout) if is_usable else self.labelled(tile, layout)

    @staticmethod
    def thread_bits(spread: Spread) -> list[int]:
        return (spread.thread_bits() + [NO_BIT] * _THREAD_BITS)[:_THREAD_BITS]

    def common_layout(self, *operands: Any) -> DistributedLayout:
        """That of the result, if the operands meet element by element."""
        tiles = [tile for tile in _tensors(operands) if tile.handle in self._layouts]
        if any(tile.handle in self.running_sums for tile in tiles):
            raise TypeError(
                "these sums come from an asynchronous warpgroup_mma; "
                "use what warpgroup_mma_wait returns for them"
            )
        layouts = [self._layouts[tile.handle] for tile in tiles]
        if len(set(layouts)) <= 1:
            return layouts[0] if layouts else AUTO

        def merit(pair: tuple[DistributedLayout, Any]) -> tuple[bool, int, bool]:
            layout, shape = pair
            return layout.is_named, math.prod(shape), type(layout) is not DistributedLinearLayout

        pairs = list(zip(layouts, map(self.native.shape_of, tiles), strict=True))
        best, shape = max(pairs, key=merit)
        for layout, own_shape in pairs:
            if own_shape == shape and not hold_alike(layout, best, shape):
                raise ValueError(f"Layout mismatch: {best} meets {layout}; use gl.convert_layout")
        return best

    def _following(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*operands: Any) -> Any:
            layout = self.common_layout(*operands)
            return self.labelled(function(*operands), layout)

        return call

    def add(
        self, mnemonic: str, operands: Any = (), attributes: Any = (), like: Any = ()
    ) -> tuple[tensor, ...]:
        """An operation of ops.def, with results of the types of `like`."""
        return self.native.add_scheduled(mnemonic, operands, attributes, like)

    # ---- Shapes ----

    def arange(self, start: int, end: int) -> tensor:
        return self._of_powers_of_two(self.native.arange(start, end))

    def full(self, shape: Any, value: Any, dtype: Any) -> tensor:
        return self._of_powers_of_two(self.native.full(shape, value, dtype))

    def _of_powers_of_two(self, tile: tensor) -> tensor:
        for extent in self.native.shape_of(tile):
            log2(extent)
        return tile

    def _rearranged(self, tile: Any, result: Any, infer: Callable[..., Any], *choices: Any) -> Any:
        layout = self.common_layout(tile)
        if layout.is_named:
            layout = infer(layout, self.native.shape_of(tile), *choices)
        return self.labelled(result, layout)

    def reshape(self, tile: Any, shape: Any) -> tensor:
        result = self.native.reshape(tile, shape)
        return self._rearranged(tile, result, inference.reshaped, self.native.shape_of(result))

    def permute(self, tile: Any, order: Any) -> tensor:
        return self._rearranged(tile, self.native.permute(tile, order), inference.permuted, order)

    def join(self, a: Any, b: Any) -> tensor:
        a, b = self.broadcast_together((a, b))
        named = a if self.layout_of(a).is_named else b
        return self._rearranged(named, self.native.join(a, b), inference.joined)

    def split(self, tile: Any) -> Any:
        return self._rearranged(tile, self.native.split(tile), inference.halved)

    def gather(self, source: tensor, indices: tensor, axis: int) -> tensor:
        return self.held(self.native.gather(source, indices, axis), self.common_layout(indices))

    def _refuse_indexing(self, *operands: Any) -> NoReturn:
        raise TypeError(
            "a tile in Gluon takes only `:` and None as subscripts; use reshape and split, "
            "gl.gather, or a slice of shared memory"
        )

    position = extract = slice = concat = _refuse_indexing

    def dot(self, *operands: Any) -> NoReturn:
        raise TypeError("Gluon has no tl.dot; use gl.dot_fma, mma_v2, warpgroup_mma or mfma")

    scaled_dot = dot

    # ---- Where layouts show ----

    def load(self, pointer: Any, mask: Any, other: Any, *options: Any) -> tensor:
        layout = self.common_layout(pointer, mask, other)
        return self.held(self.native.load(pointer, mask, other, *options), layout)

    def _for_pointers(self, pointer: Any, value: Any, layout: DistributedLayout) -> Any:
        shape = self.native.shape_of(pointer)
        if math.prod(self.native.shape_of(value)) > math.prod(shape):
            return value
        return self.held(self.native.broadcast_to(value, shape), layout)

    def store(self, pointer: Any, value: Any, mask: Any, *options: Any) -> None:
        layout = self.common_layout(pointer, value, mask)
        self.native.store(pointer, self._for_pointers(pointer, value, layout), mask, *options)

    def atomic(self, name: str, pointer: Any, value: Any, mask: Any, *options: Any) -> tensor:
        layout = self.common_layout(pointer, value, mask)
        value = self._for_pointers(pointer, value, layout)
        return self.labelled(self.native.atomic(name, pointer, value, mask, *options), layout)

    def atomic_cas(self, pointer: Any, expected: Any, value: Any, *options: Any) -> tensor:
        layout = self.common_layout(pointer, expected, value)
        value = self._for_pointers(pointer, value, layout)
        return self.labelled(self.native.atomic_cas(pointer, expected, value, *options), layout)

    def make_reduce(self, inputs: Any, axis: int, *combiner: Any) -> Any:
        layout = self.common_layout(inputs)
        results = self.native.make_reduce([self.held(t, layout) for t in inputs], axis, *combiner)
        rest = SliceLayout(axis % layout.rank, layout) if layout.is_named else layout
        return self.labelled(results, rest)

    def make_scan(self, inputs: Any, *rest: Any) -> Any:
        layout = self.common_layout(inputs)
        return self.labelled(
            self.native.make_scan([self.held(tile, layout) for tile in inputs], *rest), layout
        )

    def inline_asm(
        self, code: str, constraints: str, operands: Any, dtypes: Any, is_pure: bool, pack: int
    ) -> Any:
        """A pack is of a thread's first registers, in their order."""
        layout = self.common_layout(operands)
        if not layout.is_named:
            results = self.native.inline_asm(code, constraints, operands, dtypes, is_pure, pack)
            return self.labelled(results, layout)
        operands = self.broadcast_together(operands)
        shape = self.native.shape_of(operands[0])
        spread = layout.spread(shape)
        if not spread.only_moves_bits and (pack > 1 or not is_pure or _SEES_LANES.search(code)):
            tables = [registers.tabulated(self, tile, layout) for tile in operands]
            results = self.inline_asm(code, constraints, tables, dtypes, is_pure, pack)
            return tuple(registers.untabulated(self, table, shape, layout) for table in results)
        results = self.native.inline_asm(code, constraints, operands, dtypes, is_pure, pack)
        packed = list(map(log2, spread.without_spare_registers().registers[: log2(pack)]))
        self.native.place_assembly([len(packed), *packed, *self.thread_bits(spread)])
        return tuple(self.held(result, layout) for result in results)

    # ---- Control flow ----

    def _carried(self, results: Any, *sources: Sequence[tensor]) -> Any:
        for result, *candidates in zip(results, *sources, strict=False):
            layouts = map(self.layout_of, candidates)
            self.labelled(result, max(layouts, key=lambda layout: layout.is_named))
        return results

    def open_region(self, like: Any) -> Any:
        return self._carried(self.native.open_region(like), like)

    def make_if(self, condition: Any, first: int, taken: Any, second: int, other: Any) -> Any:
        results = self.native.make_if(condition, first, taken, second, other)
        return self._carried(results, taken, other)

    def make_for(self, *parts: Any) -> Any:
        return self._carried(self.native.make_for(*parts), *parts[-2:])

    def make_while(self, *parts: Any) -> Any:
        return self._carried(self.native.make_while(*parts), *parts[-2:])


def builder() -> LayoutBuilder:
    """That of the kernel which is being compiled."""
    found = program()
    if not isinstance(found, LayoutBuilder):
        raise TypeError("this is part of Gluon; decorate the kernel with @gluon.jit")
    return found
