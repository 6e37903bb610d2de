"""LLVM's failures are errors, and a kernel that is cached does without it."""

import subprocess
import sys

import pytest
from processors import native, skip_unless_runnable

from despina.errors import ToolError

pytestmark = pytest.mark.usefixtures("compiled")

SCRIPT = """
import numpy as np

import despina as triton
import despina.language as tl


@triton.jit
def fill(X):
    tl.store(X + tl.arange(0, 64), 3)


x = np.zeros(64, np.int32)
fill[(1,)](x)
print(x.sum(), "libLLVM" in open("/proc/self/maps").read())
"""

NEEDS_AVX2 = """
declare <8 x float> @llvm.x86.avx2.permps(<8 x float>, <8 x i32>)
define <8 x float> @f(<8 x float> %x, <8 x i32> %i) {
  %y = call <8 x float> @llvm.x86.avx2.permps(<8 x float> %x, <8 x i32> %i)
  ret <8 x float> %y
}
"""


def test_a_cached_kernel_does_not_load_llvm(tmp_path, monkeypatch):
    monkeypatch.setenv("DESPINA_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py"]
    outputs = [subprocess.check_output(command, text=True) for _ in range(2)]
    assert outputs == ["192 True\n", "192 False\n"]


def test_each_kind_of_processor_has_its_own_entry_in_the_cache(tmp_path, monkeypatch):
    skip_unless_runnable("avx2")
    monkeypatch.setenv("DESPINA_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "script.py").write_text(SCRIPT)
    for name in ["avx2", "sse2"]:
        monkeypatch.setenv("DESPINA_CPU_TARGET", name)
        output = subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True)
        assert output == "192 True\n"


@pytest.mark.parametrize("text", ["nonsense", "define i32 @f() {\n ret i32 %x\n}", NEEDS_AVX2])
def test_what_llvm_cannot_compile_is_an_error(text):
    with pytest.raises(ToolError, match="could not compile"):
        native.assemble(text, "sse2")
    assert native.assemble(NEEDS_AVX2, "avx2").startswith(b"\x7fELF")


def test_a_damaged_or_foreign_object_is_refused():
    other = "sse2" if native.runs_here("neon") else "neon"
    foreign = native.assemble("define void @f() {\n ret void\n}", other)
    for code in [b"", foreign, foreign[:100]]:
        with pytest.raises(ToolError, match="cannot load a compiled kernel"):
            native.launch(code, (1, 1, 1), [])
