"""The families of random kernels, and which of them a seed belongs to."""

from collections.abc import Callable, Sequence

from fuzz import (
    extents,
    floats,
    formulas,
    indexing,
    mixture,
    overlaps,
    products,
    quantised,
    serving,
    signs,
    tiled_edges,
    tiled_waits,
    waits,
)
from fuzz.operations import operand
from fuzz.program import SEVERAL_WARPS, Program
from fuzz.values import F16
from fuzz.writer import Writer


def long_rows(w: Writer) -> None:
    w.row, w.is_tidy = w.pick([256, 1024, 2048]), True
    w.program.warps = SEVERAL_WARPS
    mixture.write(w)


def waiting(w: Writer) -> None:
    w.keeps_in_step = True
    w.program.grid = w.pick([(2, 1), (3, 1), (2, 2), (5, 1)])
    rules: mixture.Rules = {
        lambda w: waits.exchange(w, operand(w)): 14,
        lambda w: waits.add_under_lock(w, operand(w)): 5,
        lambda w: waits.last_one_sums(w, operand(w)): 3,
        lambda w: waits.take_turns(w, operand(w)): 3,
    }
    if w.chance(0.5):
        w.dtypes[0] = w.pick([F16, w.dtypes[0]])
        waits.fill_inbox(w, w.dtypes[0])
    else:
        w.pick(list(rules))(w)
    mixture.write(w, rules, most=4)
    if w.chance(0.25):
        waits.give_up_operand(w)


def aliased(w: Writer) -> None:
    w.has_aliases = True
    w.pick(list(overlaps.RULES))(w)
    mixture.write(w, overlaps.RULES | {mixture.store_for_later: 10}, most=4)


def in_place(w: Writer) -> None:
    for rule in w.random.choices(list(overlaps.RULES), list(overlaps.RULES.values()), k=2):
        rule(w)


def huge(w: Writer) -> None:
    if w.chance(0.15):
        extents.whole_transform(w)
        return
    w.pick([extents.far_rows] * 4 + [extents.far_block] * 2 + [extents.many_arguments])(w)
    mixture.write(w, {signs.formula: 5}, most=3)


def empty(w: Writer) -> None:
    extents.idle_code(w)
    mixture.write(w, {extents.idle_code: 20, mixture.leave_early: 5}, most=4)


FAMILIES: dict[str, Callable[[Writer], None]] = {
    "mixture": mixture.write,
    "rows": long_rows,
    "products": products.write,
    "formulas": formulas.write,
    "signs": signs.write,
    "floats": floats.write,
    "waits": waiting,
    "aliases": aliased,
    "in-place": in_place,
    "huge": huge,
    "empty": empty,
    "tiled-waits": tiled_waits.write,
    "tiled-overlaps": tiled_edges.with_overlap,
    "tiled-edges": tiled_edges.with_edges,
    "sizes": indexing.with_any_sizes,
    "indexing": indexing.with_subscripts,
    "quantised": quantised.write,
    "serving": serving.write,
}
#: These run anywhere: no program waits, and every argument is an ordinary array of its own.
PLAIN = ("mixture", "mixture", "mixture", "rows", "products", "mixture", "formulas", "mixture")
#: Those that suit OpenCL, whose programs cannot wait and whose arrays are copied whole.
COPYABLE = set(FAMILIES) - {"waits", "huge", "tiled-waits", "tiled-edges"}
#: Seeds take these in turn.
ALL = (*FAMILIES, "tiled-waits", "tiled-edges")


def family_of(seed: int, families: Sequence[str]) -> str:
    return families[seed % len(families)]


def generate(seed: int, families: Sequence[str] = PLAIN) -> Program:
    w = Writer(seed)
    FAMILIES[family_of(seed, families)](w)
    return w.program
