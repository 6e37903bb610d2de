"""Every element-wise operation on every type that it takes."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
from thread_ir import DTYPES, Kernel, simulate, size_of

INTEGERS = ["i1", "i8", "i16", "i32", "i64"]
FLOATS = ["f16", "bf16", "f32", "f64"]
FP8 = ["f8e4", "f8e5"]
COUNT = 4096


class Case(NamedTuple):
    mnemonic: str
    operands: tuple
    result: str
    attributes: tuple = ()


def alike(mnemonics, arity, scalars):
    return [Case(name, (s,) * arity, s) for name in mnemonics.split() for s in scalars]


def comparisons(mnemonic, predicates, scalars):
    return [Case(mnemonic, (s, s), "i1", (p,)) for p in predicates.split() for s in scalars]


def between(mnemonics, pairs, attributes=()):
    return [Case(name, (a,), b, attributes) for a, b in pairs for name in mnemonics.split()]


FAMILIES = {
    "integers": [
        *alike("add sub mul mulhi.u and or xor shl shr.s shr.u", 2, INTEGERS),
        *alike("min.s min.u max.s max.u", 2, INTEGERS),
        *alike("abs", 1, INTEGERS),
        *comparisons("cmp", "eq ne lt le gt ge lt.u le.u gt.u ge.u", INTEGERS),
        *[Case("select", ("i1", s, s), s) for s in INTEGERS + FLOATS + FP8],
        *between("sext zext", itertools.combinations(INTEGERS, 2)),
        *between("trunc", itertools.combinations(INTEGERS[::-1], 2)),
    ],
    "division": alike("div.s div.u rem.s rem.u", 2, INTEGERS),
    "floats": [
        *alike("fadd fsub fmul fmin fmax fmin.nan fmax.nan", 2, FLOATS),
        *alike("fma", 3, FLOATS),
        *alike("fabs fneg", 1, FLOATS + FP8),
        *alike("fdiv.exact", 2, ["f32", "f64"]),
        *alike("sqrt.exact floor ceil ftrunc rint", 1, ["f32", "f64"]),
        *comparisons("fcmp", "eq ne lt le gt ge", FLOATS),
    ],
    "conversions": [
        *between("fconvert", itertools.permutations(FLOATS + FP8, 2), ("nearest",)),
        *between("fconvert", itertools.permutations(FLOATS + FP8, 2), ("toward_zero",)),
        *between("ftos ftou", itertools.product(FLOATS, INTEGERS[1:])),
        *between("stof utof", itertools.product(INTEGERS[1:], FLOATS)),
        *between("bitcast", [("f32", "i32"), ("i64", "f64"), ("f16", "bf16"), ("i8", "f8e4")]),
    ],
    "packing": [
        Case("pack", ("i8",) * 2, "i16"),
        Case("pack", ("f8e4",) * 4, "i32"),
        Case("pack", ("f16",) * 2, "i32"),
        Case("pack", ("i16",) * 4, "i64"),
        Case("pack", ("f32",) * 2, "i64"),
        *[Case("convert.pair", ("f32",) * 2, "i32", (s,)) for s in ("f16", "bf16")],
        *[Case("convert.pair", ("f32",) * 2, "i16", (s,)) for s in FP8],
        *[Case("widen.pair", ("i16",), "i32", (s,)) for s in FP8],
        *[
            Case("on_pairs", ("i32",) * (3 if kind == "fma" else 2), "i32", (kind, s))
            for kind in ("add", "sub", "mul", "fma", "min", "max")
            for s in ("f16", "bf16")
        ],
    ],
}
SCALARS = list(DTYPES)


def samples(scalar, seed):
    """Limits, ties and other awkward values, then ordinary ones, then any bits at all."""
    rng = np.random.default_rng(seed)
    dtype = np.dtype(DTYPES[scalar])
    values = rng.integers(0, 256, COUNT * dtype.itemsize, dtype=np.uint8).view(dtype)
    if scalar in INTEGERS:
        limits = np.iinfo(dtype)
        special = [0, 1, -1, 2, 7, 8, 15, 16, 31, 32, 33, 63, 64, 65, limits.min, limits.max]
        ordinary = rng.integers(-70, 70, COUNT // 4)
    else:
        special = [0.0, -0.0, 1, -1, 0.5, 1.5, 2.5, -2.5, np.inf, -np.inf, np.nan, 448, 464, 465]
        special += [57344, 61440, 65504, 65520, 2**31, -(2**31), 2**63, 1e-40, 2**-9, 2**-10]
        special += [1 + 2**-8, 1 + 2**-8 + 2**-40, 1.0625, 1.0625 + 2**-40, 2**-17, 3 * 2**-17]
        ordinary = rng.standard_normal(COUNT // 4) * 2.0 ** rng.integers(-18, 18, COUNT // 4)
    with np.errstate(all="ignore"):
        values[: COUNT // 2] = rng.choice(np.array(special).astype(dtype), COUNT // 2)
        values[COUNT // 2 : 3 * COUNT // 4] = ordinary.astype(dtype)
    return values


def kernel_for(cases, constant=lambda position: False):
    """Row `i` of the output takes case `i`, in the low bytes of each of its i64."""
    k = Kernel({"out": "ptr", **{s: "ptr" for s in SCALARS}}, threads=128)
    index = k.int("add", k.int("mul", k.op("program_id", "i32", at=[0]), 128), k.thread)
    loaded = {}
    for scalar, position in itertools.product(SCALARS, range(4)):
        offset = position * COUNT * size_of(scalar)
        (loaded[scalar, position],) = k.load(f"%{scalar}", index, scalar, offset=offset)
    for position in range(4):
        loaded["i1", position] = k.op("trunc", "i1", loaded["i32", position])

    for row, case in enumerate(cases):
        operands = [
            k.const(s, 1 - position % 2) if constant(position) else loaded[s, position]
            for position, s in enumerate(case.operands)
        ]
        result = k.op(case.mnemonic, case.result, *operands, at=case.attributes)
        if case.result == "i1":
            result = k.op("zext", "i8", result)
        place = k.element("%out", index, 8)
        k.store(place, 0, result, offset=row * COUNT * 8)
    return k


def as_numbers(row, case):
    """NaNs may differ in their bits, and the minimum of two zeros in its sign."""
    scalar = case.attributes[-1] if "pair" in case.mnemonic else case.result
    if case.mnemonic == "widen.pair":
        scalar = "f16"
    if scalar in INTEGERS:
        return row
    with np.errstate(all="ignore"):
        numbers = row.view(DTYPES[scalar]).astype(np.float64)
    if case.mnemonic.startswith(("fmin", "fmax")) or case.attributes[:1] in [("min",), ("max",)]:
        numbers[numbers == 0] = 0
    return np.where(np.isnan(numbers), np.nan, numbers).view(np.int64)


@pytest.mark.parametrize("capability", [80, 89, 90, 120])
@pytest.mark.parametrize("family", FAMILIES)
def test_assembles(family, capability, assembles):
    assembles(kernel_for(FAMILIES[family]).ptx(capability))


@pytest.mark.parametrize("positions", [{0}, {1}, {0, 1, 2, 3}], ids=["first", "second", "all"])
@pytest.mark.parametrize("family", FAMILIES)
def test_assembles_with_constant_operands(family, positions, assembles):
    assembles(kernel_for(FAMILIES[family], positions.__contains__).ptx(80, fp_fusion=False))


def check_against_the_simulator(run, family, capability=90, constants=frozenset()):
    cases = FAMILIES[family]
    inputs = [np.stack([samples(s, seed) for seed in range(4)]) for s in SCALARS]
    if family == "division":
        # A zero divisor and the one overflowing quotient give unspecified values.
        for values in inputs[:4]:
            values[1] |= 1
            values[0][values[0] == np.iinfo(values.dtype).min] += 1
        constants = constants - {1}
    function = kernel_for(cases, constants.__contains__).function()
    arguments = [np.zeros((len(cases), COUNT), np.int64), *inputs]
    expected = simulate(function, *arguments, capability=capability, programs=COUNT // 128)[0]
    actual = run(function, *arguments, capability=capability, programs=COUNT // 128)[0]

    wrong = []
    for case, ours, theirs in zip(cases, expected, actual, strict=True):
        differs = (as_numbers(ours, case) != as_numbers(theirs, case)).reshape(COUNT, -1).any(1)
        if differs.any():
            at = differs.argmax()
            given = [
                inputs[SCALARS.index("i32" if s == "i1" else s)][position, at]
                for position, s in enumerate(case.operands)
            ]
            wrong.append(f"{case} of {given} is {theirs[at]:#x}, not {ours[at]:#x}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("constants", [set(), {0}, {1}], ids=["none", "first", "second"])
@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("family", FAMILIES)
def test_hardware_agrees_with_the_simulator(family, capability, constants, gpu):
    check_against_the_simulator(gpu, family, capability, constants)


@pytest.mark.parametrize(
    ("whole", "part"), [("i16", "i8"), ("i32", "f8e5"), ("i32", "bf16"), ("i64", "i16")]
)
def test_unpacking_starts_at_the_low_end(whole, part, run):
    k = Kernel({"out": "ptr", "x": "ptr"})
    (word,) = k.load("%x", k.thread, whole)
    parts = k.many("unpack", [part] * (size_of(whole) // size_of(part)), word)
    k.store("%out", k.thread, *parts[::-1])
    x = samples(whole, 0)[-32:]
    out, _ = run(k.function(), np.zeros_like(x), x)
    unsigned = f"u{size_of(part)}"
    assert (out.view(unsigned).reshape(32, -1) == x.view(unsigned).reshape(32, -1)[:, ::-1]).all()


def test_both_halves_of_a_product_come_from_one_multiplication(run):
    k = Kernel({"out": "ptr", "x": "ptr"})
    a, b = k.load("%x", k.thread, "i32", 2)
    k.store("%out", k.thread, k.int("mul", a, b), k.int("mulhi.u", b, a))
    assert k.ptx().text.count("mul.wide.u32") == 2
    x = samples("i32", 0)[-64:].view(np.uint32)
    out, _ = run(k.function(), np.zeros(32, np.uint64), x)
    assert (out == x[::2].astype(np.uint64) * x[1::2]).all()


@pytest.mark.parametrize(
    ("mnemonic", "product_first", "expected"),
    [("fadd", True, 11), ("fadd", False, 11), ("fsub", True, 1), ("fsub", False, -1)],
)
@pytest.mark.parametrize("scalar", FLOATS)
def test_a_product_fuses_into_its_sum(scalar, mnemonic, product_first, expected, run):
    k = Kernel({"x": "ptr"})
    a, b, c = (k.load("%x", index, scalar)[0] for index in range(3))
    product = k.op("fmul", scalar, a, b)
    total = k.op(mnemonic, scalar, *([product, c] if product_first else [c, product]))
    k.store("%x", 3, total)
    assert f"fma.rn.{scalar} " in k.ptx().text
    assert f"mul.{scalar} " not in k.ptx().text
    assert f"mul.rn.{scalar} " in k.ptx(fp_fusion=False).text
    (x,) = run(k.function(), np.array([2, 3, 5, 0], DTYPES[scalar]))
    assert x[3] == expected
