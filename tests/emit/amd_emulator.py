"""Runs the LLVM IR that was written for an AMD GPU on this processor.

clang optimises it as for the GPU, with ROCm's math library if it calls that. Then it is built for
the host, where amd_emulator.c stands in for the functions that only the GPU has.
"""

import ctypes
import functools
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from despina._native import amd
from despina.compiler import CompiledKernel
from despina.devices import amd_target
from despina.errors import KernelFault, ToolError
from tests.emit.thread_ir import on_host

TYPE = r"<\d+ x \w+>|ptr(?: addrspace\(\d\))?|i\d+|half|bfloat|float|double|void"
# The host would round a fused f16 sum twice, and answer a signalling NaN in a minimum with a NaN.
REPLACED = r"llvm\.(?:amdgcn\.[\w.]+|trap|fma\.(?:v2)?f16|m(?:in|ax)num\.\w+)"
ASSEMBLY = {
    "v_perm_b32 $0, $1, $2, $3": ("perm", 3),
    "v_cvt_scalef32_pk_bf16_fp4 $0, $1, $2": ("pair.from.fp4", 2),
    "v_cvt_scalef32_pk_fp4_f32 $0, $1, $2, $3": ("pair.to.fp4", 3),
    "v_readfirstlane_b32 $0, $1": ("readfirstlane.i32", 1),
}
FOLDER = tempfile.TemporaryDirectory()


@functools.cache
def newest(program):
    """The path of one of LLVM's programs, of release 17 or later, which knows every processor."""
    for name in (*(f"{program}-{release}" for release in range(30, 16, -1)), program):
        if path := shutil.which(name):
            banner = subprocess.check_output([path, "--version"], text=True)
            if int(re.search(r"version (\d+)", banner)[1]) >= 17:
                return path
    return pytest.skip(f"no {program} of LLVM 17 or later is installed")


def clang(*arguments, text=None):
    command = [newest("clang"), "-Wno-override-module", "-fno-discard-value-names", *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[:3000]
    return done.stdout


def assembled(source):
    try:
        return source.object()
    except ToolError as error:
        if str(error).startswith("no usable") or "which needs ROCm" in str(error):
            pytest.skip(str(error).splitlines()[0])
        raise


def optimised(source):
    # Few clangs know gfx950. They leave alone the functions that only it has.
    text = re.sub(r"^declare .*(mfma|ds\.read).*", r"\g<0> convergent", source.llvm, flags=re.M)
    text = text.replace('"gfx950"', '"gfx942"')
    flags = ["--target=amdgcn-amd-amdhsa", "-nogpulib", "-O3"]
    flags.append(f"-mcpu={source.processor.replace('gfx950', 'gfx942')}")
    if "@__ocml_" in source.llvm:
        if not (library := amd.device_library()):
            pytest.skip("ROCm's device library is not installed")
        flags += ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", library]
    return clang(*flags, "-S", "-emit-llvm", "-o", "-", "-x", "ir", "-", text=text)


def types_in(parameters):
    return [re.match(TYPE, each)[0] for each in parameters.split(", ") if each]


def forwarder(declaration):
    """Defines the function as a call of C's, which takes the result's and operands' addresses."""
    result, name, parameters = declaration.groups()
    types = types_in(parameters)
    listed = ", ".join(f"{kind} %a{i}" for i, kind in enumerate(types))
    lines = [
        f"define internal {result} @{name}({listed}) alwaysinline {{",
        "%result = alloca [64 x i8], align 64",
    ]
    for i, kind in enumerate(types):
        lines += [f"%p{i} = alloca {kind}", f"store {kind} %a{i}, ptr %p{i}"]
    # One function stands for all the types that a name may end in.
    plain = re.sub(r"\.v\d.*", "", name) if re.search(r"wmma|f8f6f4|ds\.read", name) else name
    stand_in = "@" + plain.removeprefix("llvm.").replace(".", "_") + "_"
    addresses = "".join(f", ptr %p{i}" for i in range(len(types)))
    lines.append(f"call void {stand_in}(ptr %result{addresses})")
    if result != "void":
        lines.append(f"%value = load {result}, ptr %result")
    lines += ["ret void" if result == "void" else f"ret {result} %value", "}"]
    return "\n".join([*lines, f"declare void {stand_in}(ptr{', ptr' * len(types)})"])


def entry_point(types, threads, processor):
    """`run_thread` takes the arguments as one word each."""
    lines = ["define void @run_thread(ptr %words) {"]
    for i, kind in enumerate(types):
        lines += [f"%p{i} = getelementptr i64, ptr %words, i32 {i}"]
        lines += [f"%a{i} = load {kind}, ptr %p{i}"]
    arguments = ", ".join(f"{kind} %a{i}" for i, kind in enumerate(types))
    lines += [f"call void @despina.kernel({arguments})", "ret void", "}"]
    lines += [
        f"@thread_count = constant i32 {threads}",
        f"@lane_count = constant i32 {amd_target(processor).warp_size}",
        f"@processor = constant i32 {int(processor[3:], 16)}",
    ]
    return "\n".join(lines)


def name_unscaled_products(text):
    """LLVM reads scales that are both the constant zero as none at all."""
    scaled = r"llvm\.amdgcn\.mfma\.scale"
    text = re.sub(rf"{scaled}(?=.*(, i32 0){{4}}\))", "llvm.amdgcn.mfma.plain", text)
    declarations = re.findall(rf"^declare .*{scaled}.*\n", text, flags=re.MULTILINE)
    return text + "".join(declarations).replace("mfma.scale", "mfma.plain")


def without_assembly(text):
    """An instruction becomes a call of its stand-in; empty assembly runs anywhere."""
    for code, (name, count) in ASSEMBLY.items():
        call = rf'asm (?:sideeffect )?"{re.escape(code)}", "[^"]*"'
        text, found = re.subn(call, f"@llvm.amdgcn.{name}", text)
        if found and f"declare i32 @llvm.amdgcn.{name}(" not in text:
            text += f"declare i32 @llvm.amdgcn.{name}({', '.join(['i32'] * count)})\n"
    return re.sub(r'(?<="", )"[=v,\d]*"', lambda found: found[0].replace("v", "r"), text)


def for_the_host(text, entry, threads, processor):
    parameters = re.search(rf"@{entry}\((.*)\) ", text)[1]
    text = name_unscaled_products(text.replace(f"@{entry}(", "@despina.kernel("))
    text = re.sub(r'^target .*|amdgpu_kernel |"target-\w+"="[^"]*"', "", text, flags=re.MULTILINE)
    text = re.sub(r'syncscope\("\w+"\) |, !dbg !\d+', "", without_assembly(text))
    declaration = rf"^declare .*?({TYPE}) @({REPLACED})\((.*)\).*"
    text = re.sub(declaration, forwarder, text, flags=re.MULTILINE)
    text = re.sub(f"@({REPLACED})", r"@host.\1", text)
    return text + entry_point(types_in(parameters), threads, processor)


@functools.cache
def stand_ins():
    path = f"{FOLDER.name}/stand_ins.o"
    clang("-O2", "-fPIC", "-c", str(Path(__file__).with_suffix(".c")), "-o", path)
    return path


def linked(text):
    """A C function of the arguments and the grid, which returns whether a thread trapped."""
    with tempfile.NamedTemporaryFile(dir=FOLDER.name, suffix=".so", delete=False) as library:
        flags = ["-shared", "-fPIC", "-Wl,--no-undefined", "-o", library.name, stand_ins(), "-lm"]
        clang("-x", "ir", "-", "-x", "none", *flags, text=text)
    return ctypes.CDLL(library.name).launch


def built(source):
    return linked(for_the_host(optimised(source), source.entry, source.threads, source.processor))


def emulate(function, *arguments, processor, programs=1, capability=None):
    """As `thread_ir.simulate`."""
    values, words = on_host(arguments)
    bits = (ctypes.c_uint64 * len(words))(*(word for word, _ in words))
    if built(amd.source(function, processor))(bits, (ctypes.c_int32 * 3)(programs, 1, 1)):
        raise KernelFault("the launch was stopped by a trap")
    return values


def emulate_when_loading(monkeypatch):
    """Puts the emulator in the simulator's place, for kernels that are compiled for AMD's GPUs."""
    load = CompiledKernel._load

    def load_emulated(kernel):
        simulated = load(kernel)
        if kernel.target.backend != "hip":
            return simulated
        return amd.foreign_kernel(ctypes.cast(built(kernel.asm.gpu_code()), ctypes.c_void_p).value)

    monkeypatch.setattr(CompiledKernel, "_load", load_emulated)
