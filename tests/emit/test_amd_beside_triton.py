"""The emulator gives right results for the LLVM IR that Triton writes, which has run on the cards.

So it lays out each instruction's operands as they do, whatever was made of the manuals.
"""

import ctypes
import re

import pytest
from amd_emulator import for_the_host, linked
from amd_products import INSTRUCTIONS, factors, kernels, scaled_factors

from despina.devices import amd_target

triton = pytest.importorskip("triton", "3.9")
if not hasattr(triton, "_C") or "despina" in triton.jit.__module__:
    pytest.skip("Triton itself is not installed", allow_module_level=True)

tl = triton.language
product, scaled = kernels(triton.jit, tl)
NEWER_THAN_CLANG = r" (captures\([^)]*\)|samesign|nocreateundeforpoison|nuw(?= i8, ptr)|nusw)"


@pytest.fixture(autouse=True)
def plain_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_DISABLE_LINE_INFO", "1")
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    monkeypatch.setenv("AMDGCN_USE_BUFFER_OPS", "0")


def llvm_ir(kernel, processor, types, constants, **options):
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
    aligned = {(i,): [["tt.divisibility", 16]] for i in range(len(types))}
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    target = triton.backends.compiler.GPUTarget(*amd_target(processor))
    return triton.compile(source, target, options).asm["llir"]


def run(text, entry, processor, warps, *arguments):
    text = re.sub(NEWER_THAN_CLANG, "", text)
    text = re.sub(r"^(attributes #\d+) = .*", r"\1 = { nounwind }", text, flags=re.MULTILINE)
    room = "internal addrspace(3) global [163840 x i8] undef"
    text = re.sub(r"external .*global \[0 x i8\]", room, text)
    threads = warps * amd_target(processor).warp_size
    launch = linked(for_the_host(text, entry, threads, processor))
    words = [each if isinstance(each, int) else each.ctypes.data for each in arguments]
    # Two more point to scratch memory, which these kernels do not use.
    assert not launch((ctypes.c_uint64 * (len(words) + 2))(*words), (ctypes.c_int32 * 3)(1, 1, 1))


@pytest.mark.parametrize(("processor", "a_type", "b_type", "side", "depth"), INSTRUCTIONS)
def test_products(processor, a_type, b_type, side, depth):
    step = max(depth, 16)
    a, b, c, expected = factors(a_type, b_type, side, 2 * step + 16)
    types = [
        f"*{a_type}",
        f"*{b_type}",
        {"i8": "*i32", "fp64": "*fp64"}.get(a_type, "*fp32"),
        "i32",
    ]
    text = llvm_ir(product, processor, types, {"SIDE": side, "STEP": step}, num_warps=1)
    assert f"{side}x{side}x{depth}" in text
    run(text, "product", processor, 1, a, b, c, a.shape[1])
    assert (c == expected).all()


@pytest.mark.parametrize("side", [16, 32])
@pytest.mark.parametrize("formats", [("e4m3", "e2m1"), ("e2m1", "e2m1"), ("e5m2", "e4m3")])
def test_scaled_products(formats, side):
    *arrays, expected = scaled_factors(*formats, 64, 256)
    constants = {"SIDE": 64, "K": 256, "A": formats[0], "B": formats[1]}
    types = ["*u8"] * 4 + ["*fp32"]
    text = llvm_ir(scaled, "gfx950", types, constants, num_warps=4, matrix_instr_nonkdim=side)
    assert f"mfma.scale.f32.{side}x{side}" in text
    run(text, "scaled", "gfx950", 4, *arrays)
    assert (arrays[-1] == expected).all()
