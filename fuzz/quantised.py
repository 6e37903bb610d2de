"""Products whose weights are fields of words, with zero points and scales."""

import math

from fuzz import memory
from fuzz.products import looping, with_epilogue
from fuzz.program import SEVERAL_WARPS, Statement
from fuzz.values import BF16, F16, F32, I8, I16, I32, INPUT_BOUND, U8, DType, Shape, Value
from fuzz.writer import Writer

#: Inputs are small, so this spreads them over all the bits of a word.
SPREAD = 0x6F4A7C15


def write(w: Writer) -> None:
    w.is_tidy, w.program.warps = True, SEVERAL_WARPS
    m, n, k = w.pick([16, 16, 64, 128]), w.pick([32, 64, 128]), w.pick([32, 64, 128])
    dtype, trips = w.pick([F16, BF16]), w.pick([1, 3, 5])
    name = w.helper(f"tl.zeros({(m, n)}, tl.float32)", "v")
    with looping(w, trips):
        a, b = memory.load(w, dtype, (m, k), 1), weights(w, dtype, (k, n), trips)
        w.block.append(Statement(f"{name} = tl.dot({a}, {b}, {name})", name))
    memory.store(w, with_epilogue(w, Value(name, F32, (m, n), a.bound * b.bound * k * trips)))


def repeated(w: Writer, dtype: DType, shape: Shape, trips: int, runs: Shape) -> str:
    """A tile that moves down its matrix, each element of which covers `runs` of the tile."""
    k, n = shape
    row = f"({w.loops[-1].counter} * {k} + tl.arange(0, {k})[:, None]) // {runs[0]}"
    column = f"tl.arange(0, {n})[None, :] // {runs[1]}"
    height = math.ceil(trips * k / runs[0] / 16) * 16
    strides = w.pick([(w.number(n), 1), (1, w.number(height))])
    return f"tl.load({w.input(dtype)} + {row} * {strides[0]} + {column} * {strides[1]})"


def fields(w: Writer, shape: Shape, trips: int, bits: int) -> str:
    word, axis = w.pick([I32, I32, I16, I8, U8]), w.pick([0, 0, 1])
    count = word.bits // bits
    words = repeated(w, word, shape, trips, (1, count) if axis else (count, 1))
    if w.chance(0.7):
        words = f"({words}.to(tl.int32) * {SPREAD}).to({word})"
    place = f"tl.arange(0, {shape[axis]})[{'None, :' if axis else ':, None'}] % {count} * {bits}"
    return w.helper(f"({words} >> ({place})) & {2**bits - 1}")


def weights(w: Writer, dtype: DType, shape: Shape, trips: int) -> Value:
    bits, through = w.pick([2, 4, 4]), w.pick([dtype, F32])
    codes = fields(w, shape, trips, bits)
    zero = fields(w, shape, trips, bits) if w.chance(0.3) else str(w.pick([0, 1, 2 ** (bits - 1)]))
    text = w.pick([f"({codes} - {zero}).to({through})", f"({codes}.to({through}) - {zero})"])
    if w.chance(0.7):
        scales = repeated(w, dtype, shape, trips, (w.pick([32, 128]), 1))
        text = f"({text} * {scales}.to({through}))"
    return w.define(f"{text}.to({dtype})", dtype, shape, 2**bits * INPUT_BOUND)
