"""Code objects for AMD's GPUs, as LLVM's own tools read them."""

import functools
import glob
import pickle
import platform
import re
import subprocess

import pytest
import test_atomics
import test_module
import test_scalar_ops
from amd_emulator import assembled, newest
from test_amdgpu import LANES, is_missing, library_functions, library_kernel
from thread_ir import DTYPES, Kernel, size_of

import despina
import despina.language as tl
from benchmarks.amd import compiled
from benchmarks.amd_loops import Listing
from benchmarks.cases import CASES
from despina._native import amd
from despina.cli import main
from despina.compiler import ASTSource, GPUTarget
from despina.errors import CompilationError, OutOfResources, ToolError

GFX90A = GPUTarget("hip", "gfx90a", 64)


class CodeObject:
    def __init__(self, source):
        self.image = assembled(source)
        self.report = self.read_with("llvm-readelf", "--file-header", "--notes", "--dyn-syms")
        self.fields = dict(re.findall(r"^ +(?:- )?\.(\w+): +(\S+)$", self.report, re.MULTILINE))
        places = re.findall(
            r"\.offset: +(\d+)\s+\.size: +(\d+)\s+\.value_kind: +(\w+)", self.report
        )
        self.arguments = [(int(offset), int(size), kind) for offset, size, kind in places]
        assert re.search(rf"Type: +DYN .*Flags: .* {source.processor}\b", self.report, re.DOTALL)
        assert not re.search(r" UND \S", self.report)
        assert self.fields["symbol"] == f"{source.entry}.kd"
        assert self.fields["wavefront_size"] == str(LANES[source.processor])
        assert self.fields["max_flat_workgroup_size"] == str(source.threads)

    def read_with(self, tool, *flags):
        return subprocess.check_output([newest(tool), *flags, "-"], input=self.image).decode()

    @functools.cached_property
    def code(self):
        text = self.read_with("llvm-objdump", "--disassemble")
        assert ".long" not in text and "<unknown>" not in text
        return text


def object_of(k, processor):
    return CodeObject(amd.source(k.function(), processor))


def natural_layout(sizes):
    end = 0
    for size in sizes:
        offset = -(-end // size) * size
        yield offset, size
        end = offset + size


# ---- The benchmarks ----


def sampled_cases():
    """Each case goes to two families, and each family's cases to its members in turn."""
    families = [["gfx90a", "gfx942", "gfx950"], [name for name in LANES if LANES[name] == 32]]
    return [(name, each[i % len(each)]) for i, name in enumerate(CASES) for each in families]


@pytest.mark.parametrize(("name", "processor"), sampled_cases())
def test_benchmark_kernels(name, processor):
    kernel = compiled(name, processor)
    found = CodeObject(kernel.asm.gpu_code())
    assert found.fields["group_segment_fixed_size"] == str(kernel.metadata.shared)

    kinds = [kind for kind in kernel.src.signature.values() if kind != "constexpr"]
    places = natural_layout(8 if kind.startswith("*") else 4 for kind in kinds)
    assert found.arguments == [
        (*place, "global_buffer" if kind.startswith("*") else "by_value")
        for place, kind in zip(places, kinds, strict=True)
    ]
    has_dot = "= dot " in kernel.asm["optimised"]
    if LANES[processor] == 32:
        is_wide = name.startswith(("matmul_tf32", "f64", "f32_ieee"))
        assert ("v_wmma" in found.code) == (has_dot and not is_wide)
    else:
        assert ("v_mfma" in found.code) == has_dot
    # A lane of 32 holds 64 rows of the inverse and of its matrix, and LLVM spills a few.
    is_crowded = name == "triangular_inverse" and LANES[processor] == 32
    assert has_dot or is_crowded or found.fields["private_segment_fixed_size"] == "0"


def test_a_matmul_loads_wide_words_and_keeps_its_sums_in_place():
    source = compiled("matmul_f16_4096", "gfx90a").asm.gpu_code()
    assembled(source)
    loop = {line.split()[0] for line in Listing(source.assembly()).main_loop()}
    assert {name for name in loop if "load" in name} == {"buffer_load_dwordx4"}
    assert "ds_read_b128" in loop
    assert not any("accvgpr" in name for name in loop)


# ---- Every feature ----


@pytest.mark.parametrize("processor", ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"])
@pytest.mark.parametrize("family", test_scalar_ops.FAMILIES)
def test_every_operation_assembles(family, processor):
    k = test_scalar_ops.kernel_for(test_scalar_ops.FAMILIES[family])
    assert "s_swappc" not in object_of(k, processor).code


@pytest.mark.parametrize("processor", ["gfx90a", "gfx1100"])
def test_the_whole_library_links(processor):
    functions = {name: types for name, types in library_functions().items() if not is_missing(name)}
    assert "s_endpgm" in object_of(library_kernel(functions), processor).code


def test_parameters_lie_at_their_natural_alignment():
    scalars = ["i1", *DTYPES, "i8", "ptr"]
    k = Kernel({f"p{i}": scalar for i, scalar in enumerate(scalars)})
    sizes = [{"i1": 1, "ptr": 8}.get(scalar) or size_of(scalar) for scalar in scalars]
    found = object_of(k, "gfx90a").arguments
    assert [argument[:2] for argument in found] == list(natural_layout(sizes))


def unary_kernel(mnemonic, scalar="f32", *more, at=()):
    k = Kernel({"x": "ptr"}, threads=64)
    k.store("%x", k.thread, k.op(mnemonic, scalar, *k.load("%x", k.thread, scalar), *more, at=at))
    return k


@pytest.mark.parametrize(
    ("kind", "amount", "instruction"),
    [
        ("xor", 1, "quad_perm:[1,0,3,2]"),
        ("xor", 7, "row_half_mirror"),
        ("xor", 8, "row_ror:8"),
        ("xor", 16, "swizzle(SWAP,16)"),
        ("xor", 32, "ds_bpermute_b32"),
        ("index", 63, "v_readlane_b32"),
    ],
)
def test_shuffles(kind, amount, instruction):
    assert (
        instruction in object_of(unary_kernel("shuffle", "f32", amount, at=[kind]), "gfx90a").code
    )


def test_approximations_are_one_instruction_and_exact_roots_are_not():
    def arithmetic(*case):
        return re.findall(r"v_[a-z]+_f(?:32|64)", object_of(unary_kernel(*case), "gfx90a").code)

    assert arithmetic("exp2") == ["v_exp_f32"]
    assert arithmetic("sqrt") == ["v_sqrt_f32"]
    assert "v_fma_f32" in arithmetic("sqrt.exact")
    assert "v_fma_f64" in arithmetic("sqrt.exact", "f64")


@pytest.mark.parametrize(("fuses", "instruction"), [(True, "v_fma"), (False, "v_mul_f32")])
def test_fusion_is_a_choice(fuses, instruction):
    k = Kernel({"x": "ptr"})
    a, b, c, _ = k.load("%x", k.thread, "f32", 4)
    k.store("%x", k.thread, k.op("fadd", "f32", k.op("fmul", "f32", a, b), c))
    assert instruction in CodeObject(amd.source(k.function(), "gfx90a", fuses)).code


@pytest.mark.parametrize("processor", LANES)
def test_every_atomic_assembles(processor):
    k = test_atomics.new_kernel()
    for case in test_atomics.SCALAR_CASES:
        test_atomics.add_atomic(k, *case)
    assert "global_atomic_xor" in object_of(k, processor).code


@pytest.mark.parametrize(
    ("scope", "instruction"), [("device", "global_atomic_add_f32"), ("system", "cmpswap")]
)
def test_floats_in_the_hosts_memory_are_added_by_swapping(scope, instruction):
    k = Kernel({"x": "ptr", "y": "f32"})
    k.op("atomic", "f32", k.element("%x", k.thread, 4), k.true, "%y", at=["fadd", "relaxed", scope])
    (found,) = re.findall(r"global_atomic\w+", object_of(k, "gfx90a").code)
    assert instruction in found


@pytest.mark.parametrize(
    ("ordering", "writes_back", "invalidates"),
    [("relaxed", 0, 0), ("release", 1, 0), ("acquire", 0, 1), ("acq_rel", 1, 1)],
)
def test_orderings_reach_the_caches(ordering, writes_back, invalidates):
    k = test_atomics.new_kernel()
    test_atomics.add_atomic(k, "add", "i32", ordering=ordering)
    code = object_of(k, "gfx942").code
    assert (code.count("buffer_wbl2"), code.count("buffer_inv")) == (writes_back, invalidates)


def test_a_barrier_waits_for_shared_memory():
    k = Kernel({"x": "ptr"}, threads=256)
    buffer, _ = k.buffer("words", 1024)
    address = k.int("mul", k.thread, 4)
    k.do("store.shared", address, k.true, k.thread, at=[buffer, 0])
    k.do("barrier")
    k.store("%x", k.thread, k.op("load.shared", "i32", k.int("xor", address, 512), at=[buffer, 0]))
    code = object_of(k, "gfx90a").code
    assert re.search(r"ds_write.*lgkmcnt\(0\).*s_barrier.*ds_read", code, re.DOTALL)


def test_printing_asks_for_the_hosts_buffer_and_keeps_text_as_text():
    k = test_module.diagnostic_kernel()
    k.do("printf", k.true, text="@llvm.sqrt.f32(")
    found = object_of(k, "gfx90a")
    assert "hidden_hostcall_buffer" in [kind for *_, kind in found.arguments]
    assert test_module.AWKWARD.encode() in found.image
    assert b"@llvm.sqrt.f32(\0" in found.image


@pytest.mark.parametrize("name", ["exp", "sqrtf", "memcpy", "größe", "3d", "__ocml_sin_f32"])
def test_any_name_gives_a_valid_entry(name):
    k = test_module.copy_kernel(name="".join(f"\\{byte:02x}" for byte in name.encode()))
    assert "global_store_dword" in object_of(k, "gfx90a").code


# ---- From Python and the command line ----


@despina.jit
def scale(x, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(x + offsets, 2 * tl.load(x + offsets))


@despina.jit
def transpose(x, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)[:, None] * BLOCK + tl.arange(0, BLOCK)
    tile = tl.load(x + offsets)
    tl.store(x + offsets, tl.dot(tile, tl.trans(tile)))


@despina.jit
def with_ptx(x, BLOCK: tl.constexpr):
    word = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [tl.load(x)], tl.float32, True, 1)
    tl.store(x, word)


def compile_for_amd(kernel=scale, block=256, target=GFX90A, **options):
    source = ASTSource(kernel, {"x": "*fp32", "BLOCK": "constexpr"}, {"BLOCK": block})
    return despina.compile(source, target=target, options=options)


def test_tritons_stages_and_options():
    kernel = compile_for_amd(waves_per_eu=3, matrix_instr_nonkdim=16, kpack=2, num_warps=2)
    assert '"amdgpu-waves-per-eu"="3"' in kernel.asm["llir"]
    metadata = kernel.metadata
    assert (metadata.name, metadata.num_warps, metadata.warp_size) == ("scale", 2, 64)
    assert assembled(kernel.asm.gpu_code()) == kernel.asm["hsaco"] == kernel.kernel
    assert '.amdgcn_target "amdgcn-amd-amdhsa--gfx90a"' in kernel.asm["amdgcn"]
    assert "test_amd_objects.py" in kernel.asm["amdgcn"]
    assert pickle.loads(pickle.dumps(kernel.asm))["llir"] == kernel.asm["llir"]


def test_waves_per_eu_limits_the_registers():
    def registers(**options):
        kernel = compile_for_amd(transpose, 64, num_warps=1, **options)
        return int(CodeObject(kernel.asm.gpu_code()).fields["vgpr_count"])

    assert registers(waves_per_eu=8) <= 64 < registers()


def test_the_command_line(tmp_path):
    assembled(compile_for_amd().asm.gpu_code())
    output = tmp_path / "my kernel.hsaco"
    arguments = [f"{__file__}:scale", "-s", "*fp32,BLOCK=64", "-t", "gfx90a", "-o", str(output)]
    assert main(["compile", *arguments]) == 0
    assert b"scale.kd" in output.read_bytes()


def test_what_the_target_lacks_is_refused():
    with pytest.raises(CompilationError, match="(?s)tl.inline_asm_elementwise.*not on gfx90a"):
        compile_for_amd(with_ptx)
    with pytest.raises(CompilationError, match="gfx90a, gfx942, .* but not gfx803"):
        compile_for_amd(target=GPUTarget("hip", "gfx803", 64))
    with pytest.raises(OutOfResources, match="at most 16 warps"):
        compile_for_amd(num_warps=32)
    with pytest.raises(OutOfResources, match="shared memory"):
        compile_for_amd(transpose, 256, num_warps=16).asm["hsaco"]


# ---- The tools ----


@pytest.fixture
def without_comgr(monkeypatch, tmp_path):
    """Gives a kernel's source, once it is known that libLLVM and ld.lld are there."""
    monkeypatch.setenv("DESPINA_COMGR", "none")
    source = amd.source(test_module.copy_kernel().function(), "gfx90a")
    assembled(source)
    monkeypatch.setenv("DESPINA_CACHE_DIR", str(tmp_path / "cache"))
    return source


@pytest.mark.usefixtures("without_comgr")
def test_an_llvm_too_old_for_the_card_is_named_with_it(monkeypatch):
    old = glob.glob(f"/usr/lib/{platform.machine()}-*/libLLVM-15.so.1")
    if not old:
        pytest.skip("LLVM 15 is not installed")
    monkeypatch.setenv("DESPINA_LLVM", old[0])
    with pytest.raises(ToolError, match=r"(?s)LLVM for gfx942.*libLLVM-15.*older than LLVM 17"):
        amd.source(test_module.copy_kernel().function(), "gfx942").object()


@pytest.mark.usefixtures("without_comgr")
def test_gfx950_needs_llvm_20(monkeypatch):
    old = glob.glob("/usr/lib/*/libLLVM-19.so") or pytest.skip("LLVM 19 is not installed")
    monkeypatch.setenv("DESPINA_LLVM", old[0])
    with pytest.raises(ToolError, match=r"(?s)LLVM for gfx950.*older than LLVM 20"):
        amd.source(test_module.copy_kernel().function(), "gfx950").object()


def test_a_missing_linker_spares_the_listing_and_the_cache(without_comgr, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("DESPINA_LLD", "none")
        with pytest.raises(ToolError, match="no usable ld.lld"):
            without_comgr.object()
        assert "s_endpgm" in without_comgr.assembly()
    image = without_comgr.object()
    monkeypatch.setenv("DESPINA_LLD", "none")
    assert without_comgr.object() == image


def test_a_missing_device_library_stops_only_its_callers(without_comgr, monkeypatch):
    monkeypatch.setenv("DESPINA_OCML", "none")
    assert without_comgr.object().startswith(b"\x7fELF")
    with pytest.raises(ToolError, match="no usable ROCm device library"):
        amd.source(library_kernel({"sin": ["f64", "f64"]}).function(), "gfx90a").object()


@pytest.mark.usefixtures("without_comgr")
def test_a_damaged_device_library_is_named(monkeypatch, tmp_path):
    for name in ("ocml.bc", "ockl.bc"):
        (tmp_path / name).write_bytes(b"BC\xc0\xde" + bytes(range(256)))
    monkeypatch.setenv("DESPINA_OCML", str(tmp_path / "ocml.bc"))
    with pytest.raises(ToolError, match="cannot read .*ocml.bc"):
        amd.source(library_kernel({"sin": ["f64", "f64"]}).function(), "gfx90a").object()


def test_a_named_comgr_has_no_stand_in(monkeypatch, tmp_path):
    monkeypatch.setenv("DESPINA_COMGR", str(tmp_path / "libamd_comgr.so"))
    with pytest.raises(ToolError, match="Point DESPINA_COMGR at a working comgr"):
        amd.source(test_module.copy_kernel().function(), "gfx90a").object()
