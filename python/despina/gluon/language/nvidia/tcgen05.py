"""What one thread starts in Blackwell's tensor cores. A commit tells an mbarrier of its end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from despina.gluon.builder import builder
from despina.gluon.language.nvidia import mbarrier
from despina.gluon.linear import RANK_SHIFT, WITHIN_BLOCK, Basis, coordinates, log2, part_shape
from despina.gluon.operations import as_predicate
from despina.gluon.placement import VECTOR_BYTES
from despina.gluon.shared import require_shared, shared_memory_descriptor
from despina.gluon.tensor_memory import (
    allocate_tensor_memory,
    require_tcgen05,
    require_tensor_memory,
    tensor_memory_descriptor,
)
from despina.gluon.tensor_memory_layouts import (
    LANE_BYTES,
    WORD_BYTES,
    TensorMemoryLayout,
    TensorMemoryScalesLayout,
)
from despina.language import dtypes
from despina.language.core import operation, tensor

# The IR's TmemKind, and its Microformat.
_F16, _TF32, _F8, _I8, _MXF8, _MXF4, _NVF4 = range(7)
_FORMATS = {"e4m3": 1, "e5m2": 2, "e2m1": 3}

_KINDS = {
    "fp16": (_F16, ("fp32", "fp16")),
    "bf16": (_F16, ("fp32",)),
    "fp32": (_TF32, ("fp32",)),
    "fp8e4nv": (_F8, ("fp32", "fp16")),
    "fp8e5": (_F8, ("fp32", "fp16")),
    "int8": (_I8, ("int32",)),
}
"""For each type of factor, its kind of instruction and the types of its sums."""

_DEPTH_BYTES = 32
"""An instruction takes so much of K."""


class _Factor(NamedTuple):
    """An operand as an instruction sees it."""

    value: tensor
    shape: tuple[int, ...]
    lines: int
    """How many rows of A, or columns of B, one instruction can take."""
    descriptor: tuple[int, ...] = (0, 0, 0)
    is_along_depth: bool = True
    starts: Sequence[Basis] = ()
    """The row and the column that each bit of a block's rank adds."""


def _is_padded(operand: Any) -> bool:
    return bool(getattr(getattr(operand, "layout", None), "fp4_padded", False))


def _starts(offsets: Sequence[int], shape: Sequence[int]) -> list[Basis]:
    added = {offset >> RANK_SHIFT: 1 << bit for bit, offset in enumerate(offsets)}
    return [coordinates(added.get(1 << bit, 0), shape) for bit in range(log2(builder().blocks))]


def _shared_factor(name: str, view: Any, depth_axis: int) -> _Factor:
    if require_shared(view, f"a factor of {name}").rank != 2:
        raise ValueError(f"{name} takes matrices, not {view}")
    if _is_padded(view):
        view = view._view(view.placement.with_padding_as_elements())
    at = view.placement.as_tile()
    if at.shape[depth_axis] * at.element_bytes < _DEPTH_BYTES:
        raise ValueError(f"{name} needs at least {_DEPTH_BYTES} bytes along K, unlike {view}")
    matrix = at.for_tensor_cores(depth_axis, transposes_bytes=True)
    if matrix is None:
        raise ValueError(
            f"tensor cores cannot read {view} in {view.layout}; use an NVMMASharedLayout, "
            "with K contiguous for fp32"
        )
    is_along_depth = at.along(depth_axis)[0] == at.element_bytes
    return _Factor(
        view.in_ir()[0],
        view.shape,
        matrix.lines,
        matrix[1:],
        is_along_depth,
        _starts(at.offsets, at.shape),
    )


def _lanes_of_rows(matrix: tensor_memory_descriptor) -> list[int]:
    """Those that the bits of a row's number add, and last those of a row's first and last word."""
    offsets, in_row = matrix.offsets(), log2(matrix.shape[1])
    start = matrix.place.lane * LANE_BYTES
    return [at // LANE_BYTES for at in (*offsets[in_row:], start, start + sum(offsets[:in_row]))]


def _left_factor(name: str, a: Any, acc: tensor_memory_descriptor) -> _Factor:
    if not isinstance(a, tensor_memory_descriptor):
        return _shared_factor(name, a, 1)
    offsets, shape, size = a.offsets(), a.shape, a.dtype.itemsize
    if _is_padded(a):
        offsets, shape = [1, *offsets], (shape[0], 2 * shape[1])
    bits = log2(_DEPTH_BYTES // size)
    if offsets[:bits] != [size << bit for bit in range(bits)]:
        raise ValueError(
            f"{name} needs {_DEPTH_BYTES} bytes along K side by side, unlike {a} in {a.layout}; "
            "give it a col_stride of 1"
        )
    lanes = _lanes_of_rows(a)
    if shape[0] == acc.shape[0] and (lanes != _lanes_of_rows(acc) or lanes[-2] != lanes[-1]):
        raise ValueError(
            f"each row of {a} must lie in one lane, which is that of its sums in {acc}"
        )
    return _Factor(a.in_ir(shape, offsets), shape, shape[0], starts=_starts(offsets, shape))


def _require_shares(name: str, a: _Factor, b: _Factor, acc: Any) -> None:
    """Each block has all of K, and the rows and columns of its sums; but a pair halves `b`."""
    if acc.layout.two_ctas != builder().has_pairs:
        raise ValueError(f"the sums of every {name} in a kernel have two_ctas, or those of none")
    starts = _starts(acc.offsets(), acc.shape)
    rows, columns = [(row, 0) for row, _ in starts], [(0, column) for _, column in starts]
    if acc.layout.two_ctas:
        columns[0] = 0, part_shape(acc.shape, acc.layout.cga_layout)[1] // 2
    if (a.starts, b.starts) != (rows, columns):
        raise ValueError(
            f"for sums in {acc.layout}, the blocks' parts of the factors of {name} must start at "
            f"{rows} and {columns}, not at {a.starts} and {b.starts}; change their cga_layout"
        )


def _instruction_shape(name: str, a: _Factor, b: _Factor, acc: Any) -> tuple[int, int]:
    if (a.shape[0], b.shape[1]) != acc.shape or a.shape[1] != b.shape[0]:
        shapes = ", ".join(str(list(each.shape)) for each in (a, b, acc))
        raise ValueError(f"{name} takes [M, K], [K, N] and [M, N], not {shapes}")
    layout = acc.layout
    is_spread = isinstance(layout, TensorMemoryLayout) and not layout.fp4_padded
    if not is_spread or layout.col_stride * acc.dtype.itemsize != WORD_BYTES:
        raise ValueError(
            f"the sums of {name} need a TensorMemoryLayout with a col_stride of "
            f"{WORD_BYTES // acc.dtype.itemsize}, not {layout}"
        )
    _require_shares(name, a, b, acc)
    blocks, own = 2 if layout.two_ctas else 1, part_shape(acc.shape, layout.cga_layout)[1]
    rows, columns = layout.block[0], min(layout.block[1], own, blocks * b.lines, 256)
    fewest = blocks * (16 if b.value.dtype.itemsize == 1 and not b.is_along_depth else 8)
    if layout.two_ctas and columns != own:
        raise ValueError(f"a pair's {name} takes its {own} columns at once, but {columns} fit")
    if a.lines < rows or columns < fewest:
        raise ValueError(
            f"an instruction of {name} takes {rows} rows and at least {fewest} columns, "
            f"but these operands give it {min(a.lines, rows)} and {columns}"
        )
    return rows, columns


def _commit_all(mbarriers: Any, predicates: Any, pred: tensor, sources: Sequence[Any]) -> None:
    sources = [each for each in sources if isinstance(each, shared_memory_descriptor)]
    mbarriers = mbarriers or ()
    predicates = [True] * len(mbarriers) if predicates is None else predicates
    if len(predicates) != len(mbarriers):
        raise ValueError("mbarrier_preds needs one predicate for each of mbarriers")
    for each, own in zip(mbarriers, predicates, strict=True):
        mbarrier.commit(each, pred & as_predicate(own), sources)


def _plain_kind(a: Any, b: Any, acc: Any) -> int:
    kind, sums = _KINDS.get(a.dtype.name, (None, ()))
    do_mix = kind == _F8 and _KINDS.get(b.dtype.name) == (kind, sums)
    if kind is None or acc.dtype.name not in sums or not (a.dtype == b.dtype or do_mix):
        raise ValueError(
            f"tcgen05_mma cannot add products of {a.dtype} and {b.dtype} to {acc.dtype}"
        )
    if kind == _I8 and builder().options.capability not in (100, 110):
        raise ValueError("only sm_100 and sm_110 multiply int8 in tensor memory; use mma_v2")
    if _is_padded(a) or _is_padded(b):
        raise ValueError("fp4_padded is for tcgen05_mma_scaled")
    return kind


@operation
def tcgen05_mma(
    a: Any,
    b: Any,
    acc: tensor_memory_descriptor,
    *,
    use_acc: Any = True,
    pred: Any = True,
    multicast: bool = False,
    mbarriers: Sequence[Any] | None = None,
    mbarrier_preds: Sequence[Any] | None = None,
) -> None:
    """Starts `acc += a @ b`, or without `use_acc` `acc = a @ b`, and commits it to each of
    `mbarriers`. `b` lies in shared memory, and `a` there or in tensor memory. With `multicast`
    the commits arrive in all blocks that hold copies of either."""
    name = "tcgen05_mma"
    require_tensor_memory(acc, f"the sums of {name}")
    left, right = _left_factor(name, a, acc), _shared_factor(name, b, 0)
    figures = [_plain_kind(a, b, acc), 0, 0, *_instruction_shape(name, left, right, acc)]
    runs = as_predicate(pred)
    operands = [left.value, right.value, acc.in_ir(), runs, as_predicate(use_acc)]
    builder().add("tmem.multiply", operands, [*figures, *left.descriptor, *right.descriptor])
    _commit_all(mbarriers, mbarrier_preds, runs, (a, b) if multicast else ())


def _scaled_kind(operands: Sequence[Any], formats: Sequence[str], scales: Sequence[Any]) -> int:
    for operand, format in zip(operands, formats, strict=True):
        if format not in _FORMATS or operand.dtype.itemsize != 1:
            raise ValueError(f"a scaled factor has bytes of {list(_FORMATS)}, not {format!r}")
    elements = {each.dtype for each in scales}
    are_dense = [f == "e2m1" and not _is_padded(o) for o, f in zip(operands, formats, strict=True)]
    if all(are_dense) and elements == {dtypes.float8e4nv}:
        return _NVF4
    if not elements <= {dtypes.int8, dtypes.uint8}:
        raise ValueError("scales are e8m0 as bytes; or, for two unpadded e2m1 factors, fp8e4nv")
    if all(are_dense):
        return _MXF4
    if [format == "e2m1" for format in formats] != list(map(_is_padded, operands)):
        raise ValueError("beside fp8, an e2m1 factor needs fp4_padded, and fp8 cannot have it")
    return _MXF8


def _scales_in_ir(scales: Any, acc: Any, axis: int, groups: int, in_instruction: int) -> tensor:
    lines = acc.shape[axis]
    if isinstance(scales, shared_memory_descriptor):
        source, at = scales, scales.placement.as_tile()
        own = at.part().shape
        bases = [[row // own[0], column // own[1]] for row, column in _starts(at.offsets, at.shape)]
        layout = TensorMemoryScalesLayout(bases)
        tcgen05_copy(source, scales := allocate_tensor_memory(source.dtype, source.shape, layout))
    require_tensor_memory(scales, "each of the scales")
    # Hardware takes a word of scales as it comes, so K may be short of one.
    spare = scales.shape[1] == WORD_BYTES > groups and scales.dtype.is_int()
    has_shape = scales.shape[0] >= lines and (scales.shape[1] == groups or spare)
    if not isinstance(scales.layout, TensorMemoryScalesLayout) or not has_shape:
        raise ValueError(
            f"these factors need scales of [{lines}, {groups}] in a TensorMemoryScalesLayout, "
            f"not {scales} in {scales.layout}"
        )
    wanted = [(start[axis], 0) for start in _starts(acc.offsets(), acc.shape)]
    if _starts(scales.offsets(), scales.shape) != wanted:
        raise ValueError(f"each block needs the scales of its own sums, unlike {scales.layout}")
    own_lines = part_shape(acc.shape, acc.layout.cga_layout)[axis]
    of_rows = scales.offsets((in_instruction, 1))[5:]
    if of_rows != [WORD_BYTES << bit for bit in range(len(of_rows))] or in_instruction < min(
        own_lines, 64
    ):
        raise ValueError(
            f"an instruction cannot find the scales of its {in_instruction} lines in {scales}; "
            "use blocks of 64 columns or more, and the order 'mnThenK'"
        )
    window: tensor = scales.in_ir((lines, groups))
    return window


@operation
def tcgen05_mma_scaled(
    a: Any,
    b: Any,
    acc: tensor_memory_descriptor,
    a_scale: Any,
    b_scale: Any,
    a_type: str,
    b_type: str,
    *,
    use_acc: Any = True,
    pred: Any = True,
    multicast: bool = False,
    mbarriers: Sequence[Any] | None = None,
    mbarrier_preds: Sequence[Any] | None = None,
) -> None:
    """As `tcgen05_mma`, for bytes of "e4m3", "e5m2" or two "e2m1". The scales have a row for each
    row of `a` and column of `b`: an e8m0 for each 32 along K, or an e4m3 for each 16."""
    name = "tcgen05_mma_scaled"
    require_tensor_memory(acc, f"the sums of {name}")
    left, right = _left_factor(name, a, acc), _shared_factor(name, b, 0)
    kind = _scaled_kind((a, b), (a_type, b_type), (a_scale, b_scale))
    if kind != _MXF8 and not (left.is_along_depth and right.is_along_depth):
        raise ValueError(f"{name} needs K contiguous in factors of unpadded e2m1")
    rows, columns = _instruction_shape(name, left, right, acc)
    if rows != 128 or acc.dtype != dtypes.float32:
        raise ValueError(f"{name} needs sums of fp32 in blocks of 128 rows, unlike {acc}")
    groups = left.shape[1] // {_MXF8: 32, _MXF4: 16, _NVF4: 8}[kind]
    if kind == _MXF4 and a_scale.shape[1] == 2 * groups:
        raise NotImplementedError("Despina has no ue5m3 scales, which a byte for each 16 would be")
    scales = [_scales_in_ir(a_scale, acc, 0, groups, rows)]
    scales.append(_scales_in_ir(b_scale, acc, 1, groups, columns))
    runs = as_predicate(pred)
    operands = [left.value, right.value, acc.in_ir(), runs, as_predicate(use_acc), *scales]
    figures = [kind, _FORMATS[a_type], _FORMATS[b_type], rows, columns]
    builder().add("tmem.multiply", operands, [*figures, *left.descriptor, *right.descriptor])
    _commit_all(mbarriers, mbarrier_preds, runs, (a, b, a_scale, b_scale) if multicast else ())


@operation
def tcgen05_copy(src: shared_memory_descriptor, dst: tensor_memory_descriptor) -> None:
    """Starts to copy a matrix from shared memory. This partition's later products follow it."""
    require_shared(src, "the source of tcgen05_copy")
    size = require_tensor_memory(dst, "the destination of tcgen05_copy").dtype.itemsize
    if (src.shape, src.dtype.itemsize) != (dst.shape, size):
        raise ValueError(f"tcgen05_copy cannot fill {dst} from {src}")
    # Both are seen as a matrix that has a row for each lane.
    at = src.placement.as_tile()
    if _starts(at.offsets, at.shape) != _starts(dst.offsets(), dst.shape):
        raise ValueError(f"tcgen05_copy needs one cga_layout in {src.layout} and {dst.layout}")
    at, own = at.part(), [offset for offset in dst.offsets() if offset <= WITHIN_BLOCK]
    pairs = sorted(zip(own, at.offsets, strict=True))
    targets, sources = (tuple(pair[side] for pair in pairs) for side in (0, 1))
    rows = 32 if isinstance(dst.layout, TensorMemoryScalesLayout) else 128
    lanes = tuple(offset // LANE_BYTES for offset in targets if offset >= LANE_BYTES)
    if lanes != tuple(1 << bit for bit in range(log2(rows))):
        raise ValueError(f"tcgen05_copy fills all lanes, unlike {dst} in {dst.layout}")
    at = replace(at, shape=(rows, (1 << len(pairs)) // rows), offsets=sources)
    for width in (_DEPTH_BYTES, VECTOR_BYTES) if rows == 128 else (VECTOR_BYTES,):
        run = tuple(size << bit for bit in range(log2(width // size)))
        if targets[: len(run)] != run or sources[0] != size:
            continue
        matrix = at.for_tensor_cores(1, depth_bytes=width)
        if matrix is not None and matrix.lines >= rows:
            operands = [src._view(at).in_ir()[0], dst.in_ir(at.shape, targets)]
            builder().add("tmem.copy", operands, [width, *matrix[1:]])
            return
    raise ValueError(
        f"tcgen05_copy moves each lane's elements 16 bytes at a time, from rows as tensor cores "
        f"read them; it cannot fill {dst} in {dst.layout} from {src.layout}"
    )


@operation
def tcgen05_commit(barrier: Any, pred: Any = True, descs: Sequence[Any] = ()) -> None:
    """Arrives once this partition's products and copies so far have ended, in all blocks that hold
    copies of one of `descs` too."""
    require_tcgen05("tcgen05_commit")
    mbarrier.commit(barrier, pred, [require_shared(each, "each of descs") for each in descs])


@operation
def tcgen05_mma_barrier_count(smems: Sequence[Any], multicast: bool, two_ctas: bool) -> int:
    """How many blocks commit to each mbarrier: with `multicast`, all that share one of `smems`."""
    if not multicast or not smems:
        return 1
    layouts = [each.layout.cga_layout for each in smems]
    splits = [sum(any(basis) << bit for bit, basis in enumerate(bases)) for bases in layouts]
    blocks = range(0, 1 << len(layouts[0]), 2 if two_ctas else 1)
    return sum(any(block & split == 0 for split in splits) for block in blocks)
