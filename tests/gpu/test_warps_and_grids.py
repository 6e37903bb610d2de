"""Code is fitted to a kernel's tiles and to its grid, and the grid changes no bit of a result."""

import ml_dtypes
import numpy as np
import pytest
from gpu_support import operations, untouched, whole_numbers

import despina
import despina.language as tl
from benchmarks.cases import CASES
from benchmarks.loading import load_kernel

on_nvidia = pytest.mark.parametrize("device", ["sm_80", "sm_90", "cuda"], indirect=True)


@despina.jit
def doubled(x, out, SIZE: tl.constexpr, KIND: tl.constexpr):
    i = tl.arange(0, SIZE)
    values = tl.load(x + i)
    if KIND == "max":
        values = tl.minimum(values, tl.max(values))
    if KIND == "loop":
        for _ in range(tl.num_programs(0) - 1):
            values *= 3
    if KIND == "assembly":
        values = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [values], tl.int32, True, 1)
    tl.store(out + i, 2 * values)


@on_nvidia
@pytest.mark.parametrize(
    ("size", "kind", "options", "warps"),
    [
        (512, "plain", {"num_warps": 8}, 2),
        (64, "plain", {"num_warps": 16}, 4),
        (2048, "plain", {"num_warps": 8}, 8),
        (512, "max", {}, 1),
        (4096, "plain", {"num_warps": 1}, 2),
        (512, "loop", {"num_warps": 8}, 8),
        (512, "plain", {"num_warps": 8, "adjust_warps": False}, 8),
        (512, "plain", {"num_warps": 8, "maxnreg": 64}, 8),
        (512, "plain", {"num_warps": 8, "launch_cooperative_grid": True}, 8),
    ],
)
def test_warps_suit_the_tiles(device, size, kind, options, warps):
    x, out = whole_numbers(size, dtype=np.int32), untouched(size, dtype=np.int32)
    kernel = doubled[(1,)](x, out, size, kind, **options)
    np.testing.assert_array_equal(out, 2 * x)
    assert kernel.metadata.num_warps == warps


@on_nvidia
def test_assembly_keeps_the_warps_that_it_may_count(device):
    x = np.zeros(64, np.int32)
    assert doubled.warmup(x, x, 64, "assembly", num_warps=8, grid=(1,)).metadata.num_warps == 8


def compiled_elsewhere(function, module=None):
    source = despina.compiler.ASTSource(
        function, {"x": "*i32", "out": "*i32", "XBLOCK": "constexpr"}, {"XBLOCK": 128}
    )
    if module is not None:
        function.__module__ = module
    target = despina.compiler.GPUTarget("cuda", 90, 32)
    return despina.compile(source, target, {"num_warps": 8})


def marked(**_):
    return lambda function: function


def test_only_inductors_launchers_are_known_to_take_other_warps():
    @marked(size_hints={'x': 4096}, device="multi_processor_count=132")  # fmt: skip
    @despina.jit
    def copy(x, out, XBLOCK: tl.constexpr):
        tl.store(out + tl.arange(0, XBLOCK), tl.load(x + tl.arange(0, XBLOCK)))

    usual = compiled_elsewhere(copy)
    assert (usual.metadata.num_warps, usual.options.few_programs) == (8, False)
    generated = compiled_elsewhere(copy, "torch._inductor.runtime.compile_tasks.abc")
    assert (generated.metadata.num_warps, generated.options.few_programs) == (2, True)


@despina.jit
def normalise_rows(x, out, rows, REVERSE: tl.constexpr):
    """Each row also takes from the one before it, which the loop has just written."""
    columns = tl.arange(0, 256)
    for row in range(rows, 0, -1) if REVERSE else range(1, rows + 1):
        values = tl.load(x + row * 256 + columns)
        before = tl.load(out + (row + 1 if REVERSE else row - 1) * 256 + columns)
        if tl.program_id(0) == 0:
            tl.store(out + row * 256 + columns, values - tl.max(values) + before)


@on_nvidia
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("rows", [0, 2, 7])
def test_a_small_grid_asks_l2_ahead_and_still_sees_its_own_stores(device, rows, reverse):
    x = whole_numbers(rows + 2, 256, dtype=np.int32)
    out, expected = np.zeros((2, *x.shape), np.int32)
    kernel = normalise_rows[(1,)](x, out, rows, reverse)
    for row in range(rows, 0, -1) if reverse else range(1, rows + 1):
        expected[row] = x[row] - x[row].max() + expected[row + 1 if reverse else row - 1]
    np.testing.assert_array_equal(out, expected)
    assert operations(kernel, "prefetch.global")


@on_nvidia
def test_each_grid_takes_its_variant_unless_the_option_says(device):
    x, out = np.zeros((2, 4, 256), np.int32)

    def prefetches(programs, **options):
        kernel = normalise_rows[(programs,)](x.copy(), out, 0, False, **options)
        return bool(operations(kernel, "prefetch.global"))

    assert [prefetches(count) for count in (4, 600, 1)] == [True, False, True]
    assert not prefetches(1, few_programs=False)
    assert prefetches(600, few_programs=True)


@on_nvidia
def test_a_warm_up_serves_grids_of_both_kinds(device, monkeypatch):
    kernel = despina.jit(normalise_rows.fn)
    x, out = (np.zeros((4, 256), np.int32) for _ in range(2))
    kernel.warmup(x, out, 0, False, grid=(1,))
    compiled = []
    monkeypatch.setattr(despina.knobs.compilation, "listener", lambda **it: compiled.append(it))
    kernel[(1,)](x, out, 0, False)
    kernel[(600,)](x, out, 0, False)
    assert not compiled


@on_nvidia
@pytest.mark.parametrize(
    "name",
    ["few_tiles", "matmul_f16_1024", "block_scales", "zero_points_decode", "layer_norm_backward"],
)
def test_the_grid_changes_no_bit(device, name):
    if device == "sm_80" and name == "block_scales":
        pytest.skip("it has no products of fp8")
    case, results = CASES[name], []
    problem, config = case.problem(*case.small), case.configs[0]
    for few_programs in (False, True):
        arguments = problem.on_host()
        launch = load_kernel(case.kernel, "despina")[problem.grid(config)]
        kernel = launch(**arguments, **config, few_programs=few_programs)
        outputs = [arguments[it].tobytes() for it in problem.outputs]
        results.append((kernel.asm["threads"], outputs))
    (usual_code, usual), (deeper_code, deeper) = results
    assert usual_code != deeper_code
    assert usual == deeper


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_half_survives_a_choice_made_on_whole_words(device, dtype):
    @despina.jit
    def choose(x, y, out):
        i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        first, second = tl.load(x + i).to(tl.float32), tl.load(y + i).to(tl.float32)
        tl.store(out + i, tl.where(i % 7 < 3, first, second))

    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    y, out = x[::-1].copy(), untouched(1 << 16)
    choose[(64,)](x, y, out)
    with np.errstate(invalid="ignore"):
        expected = np.where(np.arange(1 << 16) % 7 < 3, x, y).astype(np.float32)
    np.testing.assert_array_equal(out, expected)


@on_nvidia
def test_asking_ahead_leaves_a_product_fused(device):
    @despina.jit
    def resample(x, out, rows, step):
        columns = tl.arange(0, 512)
        for row in range(rows):
            source = tl.load(x + (row * step).to(tl.int32) * 512 + columns)
            tl.store(out + row * 512 + columns, source * ((row + 1) * step - 0.5))

    x, out = np.ones((2, 4, 512), np.float32)
    kernels = [resample[(1,)](x, out, 4, 0.3, few_programs=few) for few in (False, True)]
    assert [kernel.asm["ptx"].count("fma.rn.f32") for kernel in kernels] == [1, 1]


@pytest.mark.parametrize("device", ["sm_90"], indirect=True)
@pytest.mark.parametrize("steps", range(0, 32, 2))
def test_the_warps_of_a_sum_do_not_follow_the_sizes(device, steps):
    @despina.jit
    def row_sums(x, out, rows, stride, STEPS: tl.constexpr):
        offsets = tl.program_id(0) * stride + tl.arange(0, 4096)
        values = tl.load(x + offsets, offsets < rows * stride, 0.0) / rows
        for _ in tl.static_range(STEPS // 2):
            values = values * 1.01 + 0.5
        tl.store(out + tl.program_id(0), tl.sum(values))

    x = np.zeros(4096, np.float32)
    kernels = [
        row_sums.warmup(x, x, rows, 4096, steps, grid=(1,), num_warps=2, wide_offsets=is_wide)
        for rows in (1, 2)
        for is_wide in (False, True)
    ]
    assert len({kernel.metadata.num_warps for kernel in kernels}) == 1


@pytest.mark.parametrize("device", ["sm_80", "sm_90"], indirect=True)
@pytest.mark.parametrize("trips", [1, 2, 3])
def test_a_short_loop_gets_no_more_stages_than_it_can_fill(device, trips):
    @despina.jit
    def squares(x, out, TRIPS: tl.constexpr):
        places = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
        total = tl.zeros((64, 64), tl.float32)
        for step in range(TRIPS):
            tile = tl.load(x + step * 4096 + places)
            total = tl.dot(tile, tile, total)
        tl.store(out + places, total)

    x, out = whole_numbers(trips, 64, 64), untouched(64, 64)
    kernel = squares[(1,)](x, out, trips, num_stages=6, few_programs=False)
    np.testing.assert_array_equal(out, (x.astype(np.float32) @ x).sum(0))
    assert kernel.metadata.shared < (trips + 2) * 8192 + 16384 * (trips == 1)
