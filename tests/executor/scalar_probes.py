"""Single instructions on awkward operands, to compare the executor's results with a card's."""

from dataclasses import dataclass
from itertools import product

import numpy as np

COUNT = 2048
FLOATS = ("f16", "bf16", "f32", "f64")
INTEGERS = ("u16", "s16", "u32", "s32", "u64", "s64")
ROUNDINGS = ("rn", "rz", "rm", "rp")
#: The bits of the exponent and of the fraction.
FORMATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52), "tf32": (8, 23)}
WIDTHS = {"pred": 1, "count": 32, "e4m3x2": 16, "e5m2x2": 16, "f16x2": 32, "bf16x2": 32}


def width_of(kind):
    return WIDTHS.get(kind) or max(int(kind.lstrip("bfstu")), 16)


def awkward_floats(generator, kind):
    """Most lie near one, or at an end of the range, and have fractions that make ties."""
    exponent_bits, fraction_bits = FORMATS[kind]
    top, bias = (1 << exponent_bits) - 1, (1 << exponent_bits - 1) - 1
    near = bias + generator.integers(-3, 4, COUNT)
    wide = np.clip(bias + generator.integers(-30, 70, COUNT), 0, top)
    ends = generator.choice([0, 0, 1, top - 1, top], COUNT)
    anywhere = generator.integers(0, top, COUNT)
    exponents = np.choose(generator.integers(4, size=COUNT), [near, wide, ends, anywhere])
    cut = np.minimum(generator.integers(0, 3 * fraction_bits // 2, COUNT), fraction_bits)
    fractions = generator.integers(0, 1 << fraction_bits, COUNT) >> cut << cut
    signs = generator.integers(2, size=COUNT) << exponent_bits
    return (signs | exponents).astype("u8") << np.uint64(fraction_bits) | fractions.astype("u8")


def awkward(generator, kind):
    if kind in FORMATS:
        return awkward_floats(generator, kind)
    if kind in ("f16x2", "bf16x2"):
        low, high = (awkward_floats(generator, kind[:-2]) for _ in range(2))
        return high << np.uint64(16) | low
    if kind == "count":
        return generator.integers(0, 70, COUNT).astype("u8")
    anywhere = generator.integers(-(2**63), 2**63, COUNT)
    small = generator.integers(-3, 4, COUNT)
    ends = generator.choice([2**7, 2**15, 2**16, 2**31, 2**32, -(2**63)], COUNT) + small
    shifted = anywhere >> generator.integers(64, size=COUNT)
    return np.choose(generator.integers(4, size=COUNT), [anywhere, small, ends, shifted]).view("u8")


@dataclass(frozen=True)
class Probe:
    instruction: str
    result: str
    operands: tuple
    constants: str = ""

    def text(self, number):
        """Its operands and its result lie in four rows of words of their own."""
        lines, names = ["{"], []
        for row, kind in enumerate((self.result, *self.operands)):
            name, bits = f"x{row}", width_of(kind)
            place = f"[place+{(number * 4 + row) * COUNT * 8}]"
            names.append(name)
            if kind == "pred":
                lines.append(f".reg .pred {name};")
                load = f"ld.global.b32 word, {place}; setp.lt.s32 {name}, word, 0;"
                store = f"selp.b32 word, 1, 0, {name}; st.global.b32 {place}, word;"
            else:
                lines.append(f".reg .b{bits} {name};")
                load = f"ld.global.b{bits} {name}, {place};"
                store = f"st.global.b{bits} {place}, {name};"
            if row == 0:
                ending = [store, "}"]
            else:
                lines.append(load)
        return "\n".join(
            [*lines, f"{self.instruction} {', '.join(names)}{self.constants};", *ending]
        )

    def canonical(self, words):
        """Any NaN is as good as another."""
        kind = self.result.removesuffix("x2")
        if kind not in FORMATS:
            return words
        exponent_bits, fraction_bits = FORMATS[kind]
        parts = words.view(f"u{width_of(kind) // 8}")
        magnitude = (1 << exponent_bits + fraction_bits) - 1
        is_nan = parts & magnitude > magnitude >> fraction_bits << fraction_bits
        return np.where(is_nan, magnitude, parts).astype(parts.dtype).view("u8")


def alike(instruction, kind, count):
    return Probe(f"{instruction}.{kind}", kind, (kind,) * count)


def integer_probes():
    for kind in INTEGERS:
        for name in ("add", "sub", "mul.lo", "mul.hi", "min", "max"):
            yield alike(name, kind, 2)
        yield from (alike(name, kind, 3) for name in ("mad.lo", "mad.hi", "sad"))
        yield Probe(f"shr.{kind}", kind, (kind, "count"))
        yield from (Probe(f"setp.{how}.{kind}", "pred", (kind, kind)) for how in ("lt", "ge", "eq"))
    for kind in ("u32", "s32", "u64", "s64"):
        yield Probe(f"bfe.{kind}", kind, (kind, "count", "count"))
        yield from (Probe(f"{name}.{kind}", "u32", (kind,)) for name in ("bfind", "bfind.shiftamt"))
    for kind in ("b32", "b64"):
        yield from (Probe(f"{name}.{kind}", "u32", (kind,)) for name in ("popc", "clz"))
        yield alike("brev", kind, 1)
        yield Probe(f"shl.{kind}", kind, (kind, "count"))
        yield Probe(f"bfi.{kind}", kind, (kind, kind, "count"), ", 9")
    for side, mode in product("lr", ("wrap", "clamp")):
        yield Probe(f"shf.{side}.{mode}.b32", "b32", ("b32", "b32", "count"))
    yield from (Probe(f"mad.wide.{s}32", "u64", ("u32", "u32", "u64")) for s in "su")
    yield from (Probe(f"dp4a.{kinds}", "u32", ("u32",) * 3) for kinds in ("s32.u32", "u32.s32"))
    yield alike("prmt", "b32", 3)
    yield Probe("lop3.b32", "b32", ("b32",) * 3, ", 0xd2")


def float_probes():
    counts = {"add": 2, "sub": 2, "mul": 2, "div": 2, "fma": 3, "sqrt": 1, "rcp": 1}
    for (name, count), rounding, kind in product(counts.items(), ROUNDINGS, ("f32", "f64")):
        yield alike(f"{name}.{rounding}", kind, count)
    for name, mode in product(("add", "mul", "fma"), ("ftz", "sat")):
        yield alike(f"{name}.rn.{mode}", "f32", counts[name])
    for name, kind in product(("add", "sub", "mul", "fma"), ("f16", "bf16", "f16x2", "bf16x2")):
        yield alike(f"{name}.rn", kind, counts[name])
    for kind in (*FLOATS, "f16x2", "bf16x2"):
        yield from (alike(name, kind, 2) for name in ("min", "max"))
        yield from (alike(name, kind, 1) for name in ("neg", "abs"))
    yield from (alike("max.NaN", kind, 2) for kind in ("f32", "f16x2", "bf16"))
    yield alike("min.xorsign.abs", "f32", 2)
    yield alike("copysign", "f32", 2)
    for kind, how in product(FLOATS, ("eq", "ne", "lt", "geu", "neu", "nan", "num")):
        yield Probe(f"setp.{how}.{kind}", "pred", (kind, kind))
    yield Probe("setp.le.xor.f32", "pred", ("f32", "f32", "pred"))
    yield Probe("set.gt.u32.f16x2", "u32", ("f16x2", "f16x2"))


def conversion(how, to, source, count=1):
    return Probe(f"cvt.{how}{to}.{source}", to, (source,) * count)


def conversion_probes():
    for to, source in product(("u8", "s8", *INTEGERS), ("s8", "u16", "s32", "u64")):
        yield conversion("", to, source)
    yield from (conversion("sat.", to, "s64") for to in ("s8", "u16", "s32", "u64"))
    for real, whole, rounding in product(FLOATS, ("s16", "u32", "s32", "s64", "u64"), ROUNDINGS):
        yield conversion(f"{rounding}.", real, whole)
        yield conversion(f"{rounding}i.", whole, real)
    narrowing = [("f32", "f64"), ("f16", "f32"), ("f16", "f64"), ("bf16", "f32"), ("bf16", "f64")]
    for (to, source), rounding in product(narrowing, ROUNDINGS):
        yield conversion(f"{rounding}.", to, source)
    yield from (conversion("", wide, narrow) for narrow, wide in narrowing)
    yield from (conversion(f"{r}i.", kind, kind) for r in ROUNDINGS for kind in ("f32", "f64"))
    for to, how in product(("f16x2", "bf16x2"), ("rn.", "rz.", "rn.relu.", "rn.satfinite.")):
        yield conversion(how, to, "f32", 2)
    for small in ("e4m3x2", "e5m2x2"):
        yield conversion("rn.satfinite.", small, "f32", 2)
        yield conversion("rn.satfinite.", small, "f16x2")
        yield conversion("rn.", "f16x2", small)
    yield from (conversion(how, "tf32", "f32") for how in ("rna.", "rn.", "rz."))
    yield from (conversion(how, "f32", "f32") for how in ("ftz.", "sat."))


def collective_probes():
    for mode, bound in product(("up", "down", "bfly", "idx"), ("0", "31", "0x181f", "0x1000")):
        yield Probe(f"shfl.sync.{mode}.b32", "b32", ("b32", "count"), f", {bound}, -1")
    yield Probe("vote.sync.ballot.b32", "b32", ("pred",), ", -1")
    yield Probe("match.any.sync.b32", "b32", ("count",), ", -1")
    for how in ("add.s32", "min.s32", "max.u32", "xor.b32"):
        yield Probe(f"redux.sync.{how}", "b32", ("b32",), ", -1")
    yield Probe("movmatrix.sync.aligned.m8n8.trans.b16", "b32", ("b32",))


FAMILIES = {
    "integers": list(integer_probes()),
    "floats": list(float_probes()),
    "conversions": list(conversion_probes()),
    "collectives": list(collective_probes()),
}


def ptx_of(probes):
    body = "\n".join(probe.text(number) for number, probe in enumerate(probes))
    return f""".version 8.4
.target sm_90
.address_size 64
.visible .entry probes(.param .b64 table) {{
.reg .b64 place;
.reg .b32 word, block, thread;
ld.param.b64 place, [table];
mov.b32 block, %ctaid.x;
mov.b32 thread, %tid.x;
mad.lo.u32 word, block, 32, thread;
mad.wide.u32 place, word, 8, place;
{body}
}}
"""


def table_after(gpu, probes):
    """For each probe its results, with NaNs made alike, and then its operands."""
    generator = np.random.default_rng(0)
    table = np.zeros((len(probes), 4, COUNT), np.uint64)
    for rows, probe in zip(table, probes, strict=True):
        for row, kind in enumerate(probe.operands, 1):
            rows[row] = awkward(generator, kind)
    gpu.run(ptx_of(probes), table, grid=(COUNT // 32,))
    for rows, probe in zip(table, probes, strict=True):
        rows[0] = probe.canonical(rows[0])
    return table
