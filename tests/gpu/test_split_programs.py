"""Two blocks share a program's tile where the grid leaves half of the GPU idle."""

from dataclasses import replace

import numpy as np
import pytest
from gpu_support import product, untouched, whole_numbers

import despina
import despina.language as tl
from benchmarks.cases import CASES
from benchmarks.loading import load_kernel
from despina import devices
from despina.compiler import CompiledKernel

pytestmark = pytest.mark.parametrize("device", ["sm_90", "cuda"], indirect=True)


@pytest.fixture(autouse=True)
def on_hopper(device):
    if devices.target_of(devices.HOST).arch != 90:
        pytest.skip("only sm_90 splits programs")


def is_split(kernel):
    return "split between two blocks" in kernel.explain()


@despina.jit
def layer(a, b, bias, out, M, K, ENDING: tl.constexpr):
    # One index serves for the rows, the columns and K.
    index = tl.arange(0, 128)
    rows = tl.max_contiguous(tl.multiple_of(tl.program_id(0) * 128 + index, 128), 128)
    if tl.program_id(0) * 128 >= M:
        return
    total = tl.zeros((128, 128), tl.float32)
    for start in range(0, K, 128):
        x = tl.load(a + rows[:, None] * K + start + index[None, :], rows[:, None] < M, 0)
        total = tl.dot(x, tl.load(b + (start + index)[:, None] * 128 + index[None, :]), total)
    places = out + rows[:, None] * 128 + index[None, :]
    if ENDING == "bias" and K > 0:
        total += tl.load(bias + index)[None, :] + tl.num_programs(0) + (rows // 48)[:, None]
    if ENDING == "sum":
        total += tl.sum(total, 1)[:, None]
    if ENDING == "transposed":
        total += tl.trans(total)
    if ENDING == "reversed":
        total += tl.load(out + (rows ^ 127)[:, None] * 128 + (127 - index)[None, :])
    if ENDING == "twice":
        tl.store(out + (rows ^ 127)[:, None] * 128 + (127 - index)[None, :], -total)
    if ENDING == "count":
        tl.atomic_add(bias, 1)
    tl.store(places, total, rows[:, None] < M)


def run_layer(ending, m=128, k=256, grid=(1,), **options):
    a, b = whole_numbers(m, k), whole_numbers(k, 128)
    bias, out = whole_numbers(128, dtype=np.float32), whole_numbers(m, 128, dtype=np.float32)
    before = bias.copy(), out.copy()
    kernel = layer[grid](a, b, bias, out, m, k, ending, num_stages=2, **options)
    return kernel, product(a, b), before, (bias, out)


@pytest.mark.parametrize("num_warps", [4, 8])
@pytest.mark.parametrize("m", [128, 48, 208])
def test_each_half_finds_its_own_place(device, m, num_warps):
    kernel, total, (bias, _), (_, out) = run_layer(
        "bias", m, grid=(3,), split_programs=True, num_warps=num_warps
    )
    np.testing.assert_array_equal(out, total + bias + 3 + np.arange(m)[:, None] // 48)
    assert is_split(kernel)


def test_only_a_small_grid_is_split(device):
    assert is_split(run_layer("none")[0])
    assert not is_split(run_layer("none", grid=(200,))[0])
    assert not is_split(run_layer("none", split_programs=False)[0])
    assert not is_split(run_layer("none", split_programs=True, tensor_maps=False)[0])


@pytest.mark.parametrize("ending", ["sum", "transposed", "reversed", "twice", "count"])
def test_a_program_whose_halves_would_meet_stays_whole(device, ending):
    kernel, total, (bias, old), (counted, out) = run_layer(ending, split_programs=True)
    more = {"sum": total.sum(1, keepdims=True), "transposed": total.T, "reversed": old[::-1, ::-1]}
    np.testing.assert_array_equal(out, total + more.get(ending, 0))
    assert counted[0] == bias[0] + (ending == "count")
    assert not is_split(kernel)


def test_a_result_that_overwrites_an_operand_stays_whole(device):
    a, b = whole_numbers(128, 128), whole_numbers(128, 128, seed=1)
    expected = product(a, b)
    kernel = layer[(1,)](a, b, untouched(128), b, 128, 128, "none", split_programs=True)
    np.testing.assert_array_equal(b, expected)
    assert not is_split(kernel)


@pytest.mark.parametrize(
    ("name", "position"),
    [
        ("matmul_f16_1024", 2),
        ("matmul_tf32_2048", 0),
        ("matmul_fp8_4096", 2),
        ("matmul_bf16_skinny", 2),
        ("matmul_epilogue", 1),
        ("block_scales", 0),
        ("nibbles_prefill", 1),
    ],
)
def test_splitting_changes_no_bit(device, name, position):
    case, results = CASES[name], []
    problem, config = case.problem(*case.small), case.configs[position]
    for split_programs in (False, True):
        arguments = problem.on_host()
        launch = load_kernel(case.kernel, "despina")[problem.grid(config)]
        kernel = launch(**arguments, **config, split_programs=split_programs)
        assert is_split(kernel) == split_programs
        results.append([arguments[output].tobytes() for output in problem.outputs])
    assert results[0] == results[1]


@despina.jit
def sloped(a, b, out, K, slope, ENDING: tl.constexpr):
    index, depth = tl.arange(0, 128), tl.arange(0, 64)
    rows = tl.program_id(0) * 128 + index
    total = tl.zeros((128, 128), tl.float32)
    for start in range(0, K, 64):
        x = tl.load(a + rows[:, None] * K + start + depth[None, :])
        total = tl.dot(x, tl.load(b + (start + depth)[:, None] * 128 + index[None, :]), total)
    if ENDING == "distance":
        # Some of a thread's elements are equal, and which ones follows from the tile's size.
        total += (rows[:, None] - index[None, :]).to(tl.float32) * slope
    if ENDING == "place":
        # A tile loop can work this product out beforehand.
        total += (index[:, None] * 1000 + index[None, :]).to(tl.float32) * slope
    if ENDING == "shared":
        # A half needs this product twice, and each copy has one use.
        ramp = index.to(tl.float32) * slope
        total *= (ramp + 0.3)[:, None] * (ramp + 1.7)[None, :]
    tl.store(out + rows[:, None] * 128 + index[None, :], total)


@pytest.mark.parametrize("ending", ["distance", "place", "shared"])
def test_a_multiply_add_rounds_alike_on_any_grid(device, ending):
    a, b, (whole, split) = whole_numbers(128, 64), whole_numbers(64, 128), untouched(2, 128, 128)
    slope = np.float32(0.731)
    sloped[(1,)](a, b, whole, 64, float(slope), ending, few_programs=False)
    kernel = sloped[(1,)](a, b, split, 64, float(slope), ending, split_programs=True)
    np.testing.assert_array_equal(whole, split)
    assert is_split(kernel) == (ending != "shared")
    if ending != "shared":
        rows, columns = np.indices((128, 128), np.float64)
        factor = rows - columns if ending == "distance" else rows * 1000 + columns
        np.testing.assert_array_equal(split, (product(a, b) + factor * slope).astype(np.float32))


@pytest.mark.parametrize("split_programs", [False, True])
def test_the_ptx_of_a_small_grid_overrides_its_kernel(device, split_programs, tmp_path):
    kernel, *_ = run_layer("none", split_programs=split_programs)
    path = tmp_path / "layer.ptx"
    path.write_text(kernel.asm["ptx"])
    options = replace(kernel.options, few_programs=None, split_programs=None, ir_override=str(path))
    again = CompiledKernel(
        kernel.src, kernel.target, options, kernel.engine, arguments_lie_apart=True
    )
    assert again.packed_metadata == kernel.packed_metadata
    if device == "cuda":
        _, total, _, (_, out) = run_layer("none", ir_override=str(path))
        np.testing.assert_array_equal(out, total)
