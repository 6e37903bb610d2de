"""The values that LLVM IR for AMD's GPUs computes, in the emulator."""

import functools

import numpy as np
import pytest
import test_atomics
import test_branches_and_loops
import test_faults
import test_module
import test_scalar_ops
from amd_emulator import emulate, emulate_when_loading
from thread_ir import DTYPES, Kernel, simulate

from despina._native import amd
from despina.devices import amd_target
from despina.errors import CompilationError, KernelFault
from despina.language.extra import libdevice
from fuzz.compare import Variant, first_disagreement
from fuzz.generator import generate

LANES = {name: amd_target(name).warp_size for name in amd.PROCESSORS}
run = functools.partial(emulate, processor="gfx90a")


@pytest.mark.parametrize("constants", [set(), {1}], ids=["none", "second"])
@pytest.mark.parametrize("family", test_scalar_ops.FAMILIES)
def test_every_operation(family, constants):
    test_scalar_ops.check_against_the_simulator(run, family, constants=constants)


@pytest.mark.parametrize(("whole", "part"), [("i16", "i8"), ("i32", "f16"), ("i64", "i16")])
def test_unpacking(whole, part):
    test_scalar_ops.test_unpacking_starts_at_the_low_end(whole, part, run)


@pytest.mark.parametrize(
    ("kind", "scalar", "count"),
    [*((*case, 1) for case in test_atomics.SCALAR_CASES), ("fadd", "f16", 4), ("fadd", "f32", 2)],
)
def test_updates(kind, scalar, count):
    test_atomics.test_updates_and_old_values(kind, scalar, count, 90, run)


@pytest.mark.parametrize("seed", range(4))
def test_random_control_flow(seed):
    test_branches_and_loops.test_hardware_computes_what_the_simulator_does(seed, run)


def test_loops_end():
    test_branches_and_loops.test_some_lanes_exit_from_inside_a_loop(run)
    for bounds in [(2**31 - 10, 2**31 - 1, 4), (-(2**31) + 9, -(2**31), -4)]:
        test_branches_and_loops.test_a_loop_ends_where_its_index_would_overflow(*bounds, run)


def test_parameters():
    test_module.test_parameters_of_every_type(run)


@pytest.mark.parametrize(("flipped", "order"), [(1, "sync_warp"), (33, "barrier")])
def test_exchanges_through_shared_memory(flipped, order):
    with_two_waves = functools.partial(emulate, processor="gfx1100")
    test_faults.test_ordered_exchange(flipped, order, with_two_waves)


@pytest.mark.parametrize("kind", ["plain", "volatile"])
def test_accesses_under_one_mask_keep_their_order(kind):
    k = Kernel({"x": "ptr"})
    mask, place = k.compare("lt", k.thread, 20), k.element("%x", k.thread, 16)

    def load(offset):
        return k.op("load.global", "i32", place, mask, -1, at=[offset, "none", "normal", kind])

    first = load(0)
    k.do("store.global", place, mask, k.int("add", k.thread, 100), at=[0, "none", "normal"])
    second = load(0)
    k.do("store.global", place, mask, k.int("sub", second, first), at=[4, "none", "normal"])
    k.store(place, 1, first, second)
    (x,) = run(k.function(), np.full((32, 4), 7, np.int32))
    assert x[:20].tolist() == [[100 + i, 93 + i, 7, 100 + i] for i in range(20)]
    assert x[20:].tolist() == [[7, 7, -1, -1]] * 12
    assert amd.source(k.function(), "gfx90a").llvm.count("br i1") == 2


@pytest.mark.parametrize("processor", ["gfx90a", "gfx1100"])
def test_every_shuffle(processor):
    lanes = LANES[processor]
    k = Kernel({"out": "ptr", "one": "i32"}, threads=2 * lanes)
    thread = np.arange(2 * lanes)
    lane = thread % lanes
    expected = []
    for amount in range(lanes):
        sources = {"xor": lane ^ amount, "up": lane - amount * (lane >= amount), "index": amount}
        for kind, source in sources.items():
            for operand in (amount, k.int("mul", "%one", amount)):
                moved = k.op("shuffle", "i32", k.thread, operand, at=[kind])
                k.store("%out", k.thread, moved, offset=8 * lanes * len(expected))
                expected.append(thread - lane + source)
    out, _ = emulate(k.function(), np.zeros_like(expected, np.int32), 1, processor=processor)
    assert (out == expected).all()


# ---- libdevice ----


def library_functions():
    """The symbol of each overload that is not built in, with its result's and operands' types."""
    names = {"fp32": "f32", "fp64": "f64", "int64": "i64", "uint64": "i64"}
    return {
        symbol.removeprefix("__nv_"): [names.get(str(t), "i32") for t in (result, *operands)]
        for name, overloads in libdevice._overloads().items()
        for operands, (symbol, result) in overloads.items()
        if name not in libdevice._BUILT_IN or symbol == "__nv_tanh"
    }


def is_missing(symbol):
    is_directed = symbol.endswith(("_rz", "_rd", "_ru")) and symbol != "double2float_rz"
    gives_integer = symbol.startswith(("float2", "double2")) and "2float" not in symbol
    return (is_directed and not gives_integer) or symbol in ("jn", "jnf", "yn", "ynf", "rcp64h")


def library_kernel(functions):
    """Row `i` of the output takes function `i`, in the low bytes of each of its i64."""
    k = Kernel({"out": "ptr", **dict.fromkeys(("i32", "i64", "f32", "f64"), "ptr")}, threads=64)
    for row, (symbol, (result, *types)) in enumerate(functions.items()):
        operands = [
            k.load(f"%{scalar}", k.int("add", k.thread, 64 * position), scalar)[0]
            for position, scalar in enumerate(types)
        ]
        value = k.op("libcall", result, *operands, text=symbol)
        k.store(k.element("%out", k.thread, 8), 0, value, offset=512 * row)
    return k


@pytest.mark.parametrize("on_integers", [True, False])
def test_the_library_agrees_with_the_hosts(on_integers):
    functions = {
        symbol: types
        for symbol, types in library_functions().items()
        if not is_missing(symbol) and on_integers == all(t[0] == "i" for t in types[1:])
    }
    rng = np.random.default_rng(0)
    integers = [test_scalar_ops.samples(scalar, 0)[::16].copy() for scalar in ("i32", "i64")]
    if not on_integers:
        integers[0] = rng.integers(-5, 6, 256, dtype=np.int32)
    reals = rng.standard_normal(256) * rng.choice([0.4, 3], 256)
    reals[:6] = 0.5, 1.5, 2.5, -0.5, -1.5, -2.5
    out = np.zeros((len(functions), 64), np.int64)
    arguments = [out, *integers, reals.astype(np.float32), reals]
    function = library_kernel(functions).function()
    rows = zip(run(function, *arguments)[0], simulate(function, *arguments)[0], strict=True)
    for (symbol, (result, *_)), (ours, theirs) in zip(functions.items(), rows, strict=True):
        if result[0] == "i" or on_integers or symbol.endswith(("_rn", "_rz")):
            tolerance = 0
        else:
            tolerance = (
                16 * np.finfo(DTYPES[result]).eps
            )  # OpenCL's loosest bound, which is ocml's.
        ours, theirs = (row.view(DTYPES[result]).reshape(64, -1)[:, 0] for row in (ours, theirs))
        if tolerance:
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance / 16, err_msg=symbol)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=symbol)


def test_each_missing_function_is_named():
    for symbol, types in library_functions().items():
        if is_missing(symbol):
            with pytest.raises(CompilationError, match=f"no function for libdevice's '{symbol}'"):
                amd.source(library_kernel({symbol: types}).function(), "gfx90a")


# ---- Diagnostics ----


def test_printing(capfd):
    k = test_module.diagnostic_kernel()
    k.do("printf", k.compare("eq", k.thread, 9), *range(15), text="%d " * 15)
    run(k.function(), 2**64 - 5)
    awkward = test_module.AWKWARD.replace("%%", "%")
    counted = "".join(f"{number} " for number in range(15))
    assert capfd.readouterr().out == f"{awkward} 003 -5 2.50 ffffffff\n{counted}"


def test_a_failed_assertion_says_where_and_traps(capfd):
    k = Kernel({})
    k.at_line("kernel.py", 3)
    k.do("assert", k.compare("lt", k.thread, 9), text="100% wrong")
    with pytest.raises(KernelFault):
        run(k.function())
    assert capfd.readouterr().err == "kernel.py:3: assertion failed: 100% wrong\n"


# ---- Whole kernels ----


@pytest.fixture
def emulated(monkeypatch):
    emulate_when_loading(monkeypatch)


@pytest.mark.usefixtures("emulated")
@pytest.mark.parametrize("seed", range(100, 112))
def test_random_kernels(seed):
    variant = Variant(list(LANES)[seed % len(LANES)], num_warps=2 ** (seed % 4))
    assert first_disagreement(generate(seed), [variant]) is None
