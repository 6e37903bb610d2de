"""Atomics, in the forms that each target has and through the fallbacks of the older ones."""

import numpy as np
import pytest
from thread_ir import DTYPES, Kernel, size_of

VECTORS = [("f32", 2), ("f32", 4), *((s, n) for s in ("f16", "bf16") for n in (2, 4, 8))]
INTEGER_KINDS = {
    "add": np.add,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "min.s": np.minimum,
    "max.s": np.maximum,
    "min.u": lambda a, b: np.where(a.astype(np.uint64) < b.astype(np.uint64), a, b),
    "max.u": lambda a, b: np.where(a.astype(np.uint64) > b.astype(np.uint64), a, b),
    "exchange": lambda _, b: b,
}
SCALAR_CASES = [
    *((kind, scalar) for kind in INTEGER_KINDS for scalar in ("i32", "i64")),
    *(("fadd", scalar) for scalar in ("f16", "bf16", "f32", "f64")),
    *(("cas", scalar) for scalar in ("i16", "f32", "i64")),
]


def add_atomic(k, kind, scalar, count=1, ordering="acq_rel", keeps_old=True):
    """The first 20 threads each update `count` cells."""
    place = k.element("%cells", k.thread, count * size_of(scalar))
    mask = k.compare("lt", k.thread, 20)
    first = k.int("mul", k.thread, count)
    values = [k.load("%x", k.int("add", first, i), scalar)[0] for i in range(count)]
    order = [ordering, "device"]
    if count > 1:
        olds = k.many(
            "add.global", [scalar] * count * keeps_old, place, mask, *values, at=[0, *order]
        )
    elif kind == "cas":
        olds = k.many("atomic.cas", [scalar], place, mask, k.const(scalar, 2), *values, at=order)
    else:
        olds = k.many("atomic", [scalar], place, mask, *values, at=[kind, *order])
    for i, old in enumerate(olds if keeps_old else []):
        k.store("%old", k.int("add", first, i), old)


def new_kernel():
    return Kernel({"cells": "ptr", "x": "ptr", "old": "ptr"})


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(
    ("kind", "scalar", "count"),
    [*((kind, s, 1) for kind, s in SCALAR_CASES), *(("fadd", s, n) for s, n in VECTORS)],
)
def test_updates_and_old_values(kind, scalar, count, capability, run):
    k = new_kernel()
    add_atomic(k, kind, scalar, count)
    before, x = np.random.default_rng(0).integers(-3, 4, (2, 32, count)).astype(DTYPES[scalar])
    cells, _, old = run(k.function(), before, x, np.ones_like(x), capability=capability)
    update = {**INTEGER_KINDS, "fadd": np.add, "cas": lambda a, b: np.where(a == 2, b, a)}[kind]
    assert (cells[:20] == update(before, x)[:20]).all()
    assert (cells[20:] == before[20:]).all()
    assert (old[:20] == before[:20]).all()
    assert not old[20:].any()


def test_contended_bf16_additions_all_count(run):
    k = new_kernel()
    k.op("atomic", "bf16", "%cells", k.true, k.const("bf16", 1), at=["fadd", "relaxed", "device"])
    cell = np.zeros(2, DTYPES["bf16"])
    assert run(k.function(), cell, cell, cell, capability=80, programs=4)[0][0] == 128


@pytest.mark.parametrize("capability", [80, 90])
def test_assembles(capability, assembles):
    k = new_kernel()
    k.do("fence", at=["release", "system"])
    for options in [{}, {"ordering": "relaxed", "keeps_old": False}]:
        for kind, scalar in SCALAR_CASES:
            add_atomic(k, kind, scalar, **options)
        for scalar, count in VECTORS:
            add_atomic(k, "fadd", scalar, count, **options)
    assembles(k.ptx(capability, ptx_limit=80))
    assembles(k.ptx(capability))


@pytest.mark.parametrize(
    ("ordering", "keeps_old", "instruction"),
    [
        ("relaxed", False, "red.relaxed.gpu"),
        ("release", False, "red.release.gpu"),
        ("acq_rel", False, "atom.acq_rel.gpu"),
        ("relaxed", True, "atom.relaxed.gpu"),
    ],
)
def test_an_unread_atomic_is_a_reduction(ordering, keeps_old, instruction):
    k = new_kernel()
    add_atomic(k, "add", "i32", ordering=ordering, keeps_old=keeps_old)
    assert instruction in k.ptx().text
