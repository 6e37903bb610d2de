"""Compiles a product for fake_hip.c's GPU, which runs self-tests in the emulator.

Its arguments are the processor, and the self-tests whose kernels are to do nothing. It prints those
that ran, and then the product's LLVM IR.
"""

import ctypes
import re
import sys

from fake_hip_cases import STATE, Callback

import despina
import despina.language as tl
from despina._native import amd
from tests.emit import amd_emulator, amd_products

processor, *broken = sys.argv[1:]
STATE.first_processor = processor.encode()
sources = {source.object(): source for source in amd.trial_sources(processor)}


@Callback
def run_trial():
    source = sources.get(ctypes.string_at(STATE.image, STATE.image_size))
    if source is None or source.entry.removeprefix("despina_try_") in broken:
        return
    print("ran", source.entry.removeprefix("despina_try_"))
    kinds = re.search(rf"@{source.entry}\((.*?)\) nounwind", source.llvm)[1].split(", ")
    widths = [ctypes.c_uint64 if "ptr" in kind else ctypes.c_uint32 for kind in kinds]
    words = [width.from_address(STATE.parameters[i]).value for i, width in enumerate(widths)]
    grid = (ctypes.c_int32 * 3)(*STATE.grid)
    amd_emulator.built(source)((ctypes.c_uint64 * len(words))(*words), grid)


STATE.on_launch = run_trial
if not broken and processor != "gfx90a":
    assert not any(failure for _, failure in amd.self_tests(0, processor))
product, _ = amd_products.kernels(despina.jit, tl)
types = {"a": "*fp16", "b": "*fp16", "c": "*fp32", "K": "i32"}
source = despina.compiler.ASTSource(product, types, {"SIDE": 32, "STEP": 32})
print(despina.compile(source, despina.devices.amd_target(processor)).asm["llir"])
