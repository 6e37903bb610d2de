"""Launch options and settings: each is accepted, and one that bears on a result is honoured."""

import copy

import numpy as np
import pytest
from runtime_support import fresh_add, fresh_put

import despina
import despina.language as tl
from despina import knobs

HOPPER = despina.GPUTarget("cuda", 90, 32)
MI300 = despina.GPUTarget("hip", "gfx942", 64)


@despina.jit
def multiply_add(out, x):
    value = tl.load(x)
    tl.store(out, value * value + tl.load(out))


def compiled(target=HOPPER, kind="*fp32", **options):
    source = despina.ASTSource(multiply_add, {"out": kind, "x": kind})
    return despina.compile(source, target, options)


def test_options_that_only_tune_triton_share_one_kernel():
    put, out = fresh_put(), np.zeros(1, "i4")
    options = {
        "sched4reg": True,
        "fpsan_homomorphic_casts": True,
        "deprecated_fp8_dot_operand_dtypes": ("fp8e5",),
        "llvm_fn_attrs": "amdgpu-sched-strategy=max-ilp",
        "wgp_cu_mode": "cu",
        "instrumentation_mode": "",
        "clc": False,
    }
    assert put[(1,)](out, 5, **options) is put[(1,)](out, 5)
    assert out[0] == 5


@pytest.mark.parametrize(
    ("target", "options", "error", "words"),
    [
        (HOPPER, {"clc": True}, ValueError, "SM100"),
        (HOPPER, {"instrumentation_mode": "fpsan"}, NotImplementedError, "fpsan"),
        (MI300, {"wgp_cu_mode": "both"}, ValueError, "wgp_cu_mode"),
        (MI300, {"llvm_fn_attrs": "denormal-fp-math=preserve-sign"}, NotImplementedError, "LLVM"),
    ],
)
def test_options_that_cannot_be_honoured(target, options, error, words):
    with pytest.raises(error, match=words):
        compiled(target, **options)


def test_settings_that_cannot_be_honoured():
    with knobs.compilation.scope(), pytest.raises(NotImplementedError, match="fpsan"):
        knobs.compilation.instrumentation_mode = "fpsan"
        compiled()
    with knobs.runtime.scope(), pytest.raises(NotImplementedError, match="stages"):
        knobs.runtime.add_stages_inspection_hook = print
        compiled()


def test_fusion_can_be_forbidden_over_the_option(monkeypatch):
    assert "fma." in compiled(enable_fp_fusion=True).asm["ptx"]
    assert "fma." not in compiled(ptx_options="--fmad=false").asm["ptx"]
    monkeypatch.setenv("TRITON_FORCE_DISABLE_FP_FUSION", "1")
    assert "fma." not in compiled(enable_fp_fusion=True).asm["ptx"]


def test_least_shared_memory():
    assert compiled().metadata.shared == 0
    assert compiled(min_shared_mem=100_000).metadata.shared == 100_000
    assert compiled().metadata.shared == 0


def test_fp8_types_can_be_restricted():
    @despina.jit
    def narrow(out):
        tl.store(out, tl.load(out).to(tl.float8e5).to(tl.float32))

    out = np.full(1, 1.1, "f4")
    with pytest.raises(despina.CompilationError, match="fp8e5 not supported"):
        narrow[(1,)](out, supported_fp8_dtypes=("fp8e4nv",))
    narrow[(1,)](out, supported_fp8_dtypes=["fp8e5"])
    assert out[0] == 1


def test_the_default_backend(monkeypatch):
    monkeypatch.setenv("TRITON_DEFAULT_BACKEND", "cpu")
    assert despina.runtime.driver.active.get_current_target().backend == "cpu"
    monkeypatch.setenv("TRITON_DEFAULT_BACKEND", "abacus")
    with pytest.raises(RuntimeError, match="abacus"):
        despina.runtime.driver.active.get_current_target()
    with pytest.raises(RuntimeError, match="abacus"):
        despina.compile(despina.ASTSource(multiply_add, {"out": "*fp32", "x": "*fp32"}))


def test_an_edited_dump_overrides_its_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_KERNEL_DUMP", "1")
    monkeypatch.setenv("TRITON_DUMP_DIR", str(tmp_path))
    compiled()
    monkeypatch.delenv("TRITON_KERNEL_DUMP")
    monkeypatch.setenv("TRITON_KERNEL_OVERRIDE", "1")
    monkeypatch.setenv("TRITON_OVERRIDE_DIR", str(tmp_path))
    [ptx] = tmp_path.glob("*/multiply_add.ptx")
    ptx.write_text(ptx.read_text() + "// edited\n")
    assert compiled().asm["ptx"].endswith("// edited\n")
    ptx.unlink()
    with pytest.raises(NotImplementedError, match="only PTX"):
        compiled()


@pytest.mark.parametrize("where", ["cpu", "sm_90"])
def test_an_override_is_refused_where_it_cannot_run(where):
    with despina.use_device(where), pytest.raises(ValueError, match="ir_override"):
        fresh_put()[(1,)](np.zeros(1, "i4"), 5, ir_override="put.ptx")


def test_a_grid_may_end_in_ones():
    out, x = np.zeros(128, "f4"), np.ones(128, "f4")
    fresh_add()[(2, 1, 1, 1)](out, x, x, 128)
    assert (out == 2).all()
    with pytest.raises(ValueError, match="further size must be 1"):
        fresh_add()[(1, 1, 1, 2)](out, x, x, 128)


def test_a_starred_parameter_gathers_arguments():
    @despina.jit
    def total(out, *terms, SCALE: tl.constexpr = 1):
        result = 0
        for index in tl.static_range(len(terms)):
            result += terms[index]
        tl.store(out, result * SCALE)

    out = np.ones(1, "i4")
    for terms in ((), (1,), (5, 6, 1), (7, 8, 1)):
        total[(1,)](out, *terms, SCALE=2)
        assert out[0] == 2 * sum(terms)
    with pytest.raises(TypeError, match="missing its argument 'out'"):
        total[(1,)]()
    with pytest.raises(TypeError, match=r"\*\*rest"):

        @despina.jit
        def keywords(**rest):
            pass


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_kernels_can_be_copied(duplicate):
    add, out, x = fresh_add(), np.zeros(8, "f4"), np.ones(8, "f4")
    configs = [despina.Config({"BLOCK": block}) for block in (8, 16)]
    tuned = despina.autotune(configs, ["n"], warmup=1, rep=1, reset_to_zero=["out"])(add)
    ruled = despina.heuristics({"BLOCK": lambda named: named["n"]})(add)
    for kernel in (add, tuned, ruled, add[(1,)](out, x, x, 8)):
        kernel[(1,)](out, x, x, 8)
        out[:] = 0
        duplicate(kernel)[(1,)](out, x, x, 8)
        assert (out == 2).all()
    duplicate(add).add_pre_run_hook(print)
    assert not add.pre_run_hooks
