"""Fragments, matrix descriptors and TMA's boxes, to compare the executor's results with a card's.

Each probe runs on memory that is full of small whole numbers, so that any layout has exact sums.
"""

from itertools import product

import numpy as np

from tests.executor.gpu import TensorMap

SHARED_BYTES = 16384
#: The bits of 0, 1, -1, 2 and -2.
SMALL = {
    "f16": np.array([0, 0x3C00, 0xBC00, 0x4000, 0xC000], "u2"),
    "bf16": np.array([0, 0x3F80, 0xBF80, 0x4000, 0xC000], "u2"),
    "e4m3": np.array([0, 0x38, 0xB8, 0x40, 0xC0], "u1"),
    "e5m2": np.array([0, 0x3C, 0xBC, 0x40, 0xC0], "u1"),
    "s8": np.array([0, 1, -1, 2, -2], "i1"),
    "f64": np.array([0, 1, -1, 2, -2], "f8"),
    # Tensor cores ignore the last 13 bits.
    "tf32": np.array([0, 1, -1, 2, -2], "f4").view("u4") | 0x1FFF * np.array([0, 1, 0, 0, 1], "u4"),
}

#: Shared memory starts as a copy of `data`, which gets it back. Each thread has eight words of it
#: in registers `a`, and gives its registers `d` to `results`.
FRAME = """.version 8.4
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 buffer[];
.visible .entry probe(.param .b64 data, .param .b64 results {parameters}) {{
.reg .b32 a<8>, d<32>, thread, base, own, lane_row, full;
.reg .b64 source, target, left, right, map, wide<8>, sum<4>;
.reg .pred is_first, done;
ld.param.b64 source, [data];
ld.param.b64 target, [results];
mov.b32 thread, %tid.x;
mov.b32 base, buffer;
add.u32 full, base, {size};
setp.eq.u32 is_first, thread, 0;
mad.wide.u32 source, thread, 128, source;
mad.wide.u32 target, thread, 128, target;
mad.lo.u32 own, thread, 128, base;
{fill}
{zero}
@is_first mbarrier.init.shared.b64 [full], 1;
fence.proxy.async;
bar.sync 0;
{body}
bar.sync 0;
{drain}
{give}
}}
"""


def registers(name, count, first=0):
    return "{" + ", ".join(f"{name}{first + i}" for i in range(count)) + "}"


def framed(body, parameters=""):
    def copies(load, store):
        return "\n".join(
            f"ld.{load[0]}.v4.b32 {registers('a', 4, i % 2 * 4)}, [{load[1]}+{16 * i}];\n"
            f"st.{store[0]}.v4.b32 [{store[1]}+{16 * i}], {registers('a', 4, i % 2 * 4)};"
            for i in range(8)
        )

    return FRAME.format(
        parameters=parameters,
        size=SHARED_BYTES,
        body=body,
        fill=copies(("global", "source"), ("shared", "own")),
        drain=copies(("shared", "own"), ("global", "source")),
        zero="\n".join(f"mov.b32 d{i}, 0;" for i in range(32)),
        give="\n".join(f"st.global.b32 [target+{4 * i}], d{i};" for i in range(32)),
    )


def run_framed(gpu, body, kind=None, described=None):
    generator = np.random.default_rng(0)
    if kind is None:
        data = generator.integers(256, size=SHARED_BYTES).astype("u1")
    else:
        data = generator.choice(SMALL[kind], SHARED_BYTES // SMALL[kind].itemsize)
    arrays = [data, np.zeros(128 * 32, "u4")]
    more, parameters = [], ""
    if described:
        more, parameters = [described], ", .param .align 64 .b8 described[128]"
    gpu.run(framed(body, parameters), *arrays, *more, threads=128, shared=SHARED_BYTES + 8)
    return np.concatenate([each.view("u1").ravel() for each in arrays + [it.array for it in more]])


def mma(gpu, m, k, kind, sums):
    words = m * k * SMALL[kind].itemsize // 128, 8 * k * SMALL[kind].itemsize // 128
    name = f"mma.sync.aligned.m{m}n8k{k}.row.col.{sums}.{kind}.{kind}.{sums}"
    if kind != "f64":
        d = registers("d", m // (8 if sums == "f16" else 4))
        body = f"{name} {d}, {registers('a', words[0])}, {registers('a', words[1], 4)}, {d};"
        return run_framed(gpu, body * 2, kind)
    d = registers("sum", m // 4)
    lines = [f"ld.shared.b64 wide{i}, [own+{8 * i}];" for i in range(8)]
    lines += [f"mov.b64 sum{i}, 0;" for i in range(4)]
    a, b = registers("wide", words[0] // 2), registers("wide", words[1] // 2, 4)
    lines.append(f"{name} {d}, {a}, {b}, {d};")
    lines += [f"mov.b64 {registers('d', 2, 2 * i)}, sum{i};" for i in range(4)]
    return run_framed(gpu, "\n".join(lines), kind)


def matrices(gpu, name, count, transposition):
    form = f"{name}.sync.aligned.m8n8.x{count}{transposition}.shared.b16"
    loads = name == "ldmatrix"
    operands = f"{registers('d', count)}, [own+16]" if loads else f"[own], {registers('a', count)}"
    return run_framed(gpu, f"{form} {operands};")


def descriptor(name, start, swizzle, leading, stride, phase):
    mode = {0: 0, 128: 1, 64: 2, 32: 3}[swizzle]
    word = start >> 4 | leading << 12 | stride << 28 | phase << 49 | mode << 62
    return f"cvt.u64.u32 {name}, base; shr.u64 {name}, {name}, 4; add.u64 {name}, {name}, {word};"


def wgmma(gpu, kind, swizzle, transposed=0, start=0, phase=0, in_registers=False):
    k = 32 // SMALL[kind].itemsize
    sums = "s32" if kind == "s8" else "f32"
    flags = "" if kind == "s8" else ", 1, 1"
    if kind in ("f16", "bf16"):
        flags += f", {transposed}" * (1 if in_registers else 2)
    leading = 3072 if transposed else 512
    a = registers("a", 4) if in_registers else "left"
    body = f"""{descriptor("left", start, swizzle, leading, 1024, phase)}
        {descriptor("right", start + 4096, swizzle, leading - 1024 * transposed, 1024, phase)}
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n64k{k}.{sums}.{kind}.{kind}
            {registers("d", 32)}, {a}, right, 1{flags};
        wgmma.commit_group.sync.aligned;
        wgmma.wait_group.sync.aligned 0;"""
    return run_framed(gpu, body, kind)


def box(gpu, loads, swizzle, width, corner, start=0):
    """A box of 2 by 12 rows of `width` bytes, in a tensor of 3 by 20 rows of 160."""
    array = np.arange(3 * 20 * 96, dtype="u2")
    described = TensorMap(array, (80, 20, 3), (192, 20 * 192), (width // 2, 12, 2), swizzle)
    place = f"[map, {registers('d', 3)}]"
    lines = ["mov.b64 map, described; cvta.param.u64 map, map;"]
    lines += [f"mov.b32 d{axis}, {index};" for axis, index in enumerate(corner)]
    if loads:
        lines.append(f"""
            @is_first mbarrier.arrive.expect_tx.shared.b64 _, [full], {width * 24};
            @is_first cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes
                [base+{start}], {place}, [full];
            waiting: mbarrier.try_wait.parity.shared.b64 done, [full], 0;
            add.u32 d4, d4, 1;
            setp.gt.or.u32 done, d4, 1000, done;
            @!done bra waiting;
            mov.b32 d4, 0;""")
    else:
        lines.append(f"""
            @is_first cp.async.bulk.tensor.3d.global.shared::cta.bulk_group {place}, [base+{start}];
            cp.async.bulk.commit_group;
            cp.async.bulk.wait_group 0;""")
    return run_framed(gpu, "\n".join(lines), described=described)


def probes():
    def probe(function, *arguments, **keywords):
        words = [function.__name__, *arguments, *(f"{k}={v}" for k, v in keywords.items())]

        return "-".join(map(str, words)), lambda gpu: function(gpu, *arguments, **keywords)

    for k, sums in product((8, 16), ("f16", "f32")):
        yield probe(mma, 16, k, "f16", sums)
    for kind, depths in {"bf16": (8, 16), "tf32": (4, 8), "e4m3": (32,), "e5m2": (32,)}.items():
        yield from (probe(mma, 16, k, kind, "f32") for k in depths)
    yield from (probe(mma, m, k, "s8", "s32") for m, k in ((8, 16), (16, 16), (16, 32)))
    yield from (probe(mma, m, k, "f64", "f64") for m, k in ((8, 4), (16, 4), (16, 8)))
    for arguments in product(("ldmatrix", "stmatrix"), (1, 2, 4), ("", ".trans")):
        yield probe(matrices, *arguments)
    for swizzle in (0, 32, 64, 128):
        yield from (probe(wgmma, kind, swizzle) for kind in ("f16", "tf32", "e4m3", "s8"))
        yield probe(wgmma, "bf16", swizzle, transposed=1)
        yield probe(wgmma, "f16", swizzle, transposed=1, in_registers=True)
        yield probe(wgmma, "f16", swizzle, start=32 if swizzle != 32 else 256)
        yield probe(wgmma, "f16", swizzle, start=128)
        yield probe(wgmma, "f16", swizzle, start=384, phase=3 if swizzle else 0)
        for loads in (True, False):
            yield probe(box, loads, swizzle, swizzle or 48, (8, 1, 0))
            yield probe(box, loads, swizzle, swizzle or 48, (72, 15, 2), start=128)
            yield probe(box, loads, swizzle, 16, (8, 1, 0))
        yield probe(box, True, swizzle, swizzle or 48, (-8, -3, -1))


PROBES = dict(probes())
