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
from despina.errors import KernelFault
from tests.emit.thread_ir import on_host

TYPE = r"<\d+ x \w+>|ptr(?: addrspace\(\d\))?|i\d+|half|float|double|void"
# The host would round a fused f16 sum twice, and answer a signalling NaN in a minimum with a NaN.
REPLACED = r"llvm\.(?:amdgcn\.[\w.]+|trap|fma\.(?:v2)?f16|m(?:in|ax)num\.\w+)"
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


def optimised(source):
    flags = ["--target=amdgcn-amd-amdhsa", f"-mcpu={source.processor}", "-nogpulib", "-O3"]
    if "@__ocml_" in source.llvm:
        if not (library := amd.device_library()):
            pytest.skip("ROCm's device library is not installed")
        flags += ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", library]
    return clang(*flags, "-S", "-emit-llvm", "-o", "-", "-x", "ir", "-", text=source.llvm)


def types_in(parameters):
    return [re.match(TYPE, each)[0] for each in parameters.split(", ") if each]


def forwarder(declaration):
    """Defines the function as a call of C's, which takes the result's and operands' addresses."""
    result, name, parameters = declaration.groups()
    types = types_in(parameters)
    listed = ", ".join(f"{kind} %a{i}" for i, kind in enumerate(types))
    lines = [
        f"define internal {result} @{name}({listed}) {{",
        "%result = alloca [64 x i8], align 64",
    ]
    for i, kind in enumerate(types):
        lines += [f"%p{i} = alloca {kind}", f"store {kind} %a{i}, ptr %p{i}"]
    # Releases differ in the types that they append to v_wmma's name.
    plain = re.sub(r"\.v8.*", "", name) if ".wmma." in name else name
    stand_in = "@" + plain.removeprefix("llvm.").replace(".", "_") + "_"
    addresses = "".join(f", ptr %p{i}" for i in range(len(types)))
    lines.append(f"call void {stand_in}(ptr %result{addresses})")
    if result != "void":
        lines.append(f"%value = load {result}, ptr %result")
    lines += ["ret void" if result == "void" else f"ret {result} %value", "}"]
    return "\n".join([*lines, f"declare void {stand_in}(ptr{', ptr' * len(types)})"])


def entry_point(source):
    """`run_thread` takes the arguments as one word each."""
    parameters = re.search(rf"@{source.entry}\((.*?)\) nounwind", source.llvm)[1]
    types = types_in(parameters)
    lines = ["define void @run_thread(ptr %words) {"]
    for i, kind in enumerate(types):
        lines += [f"%p{i} = getelementptr i64, ptr %words, i32 {i}"]
        lines += [f"%a{i} = load {kind}, ptr %p{i}"]
    arguments = ", ".join(f"{kind} %a{i}" for i, kind in enumerate(types))
    lines += [f"call void @despina.kernel({arguments})", "ret void", "}"]
    lanes = re.search(r"wavefrontsize(\d+)\"", source.llvm)[1]
    lines += [
        f"@thread_count = constant i32 {source.threads}",
        f"@lane_count = constant i32 {lanes}",
    ]
    return "\n".join(lines)


def for_the_host(source):
    text = optimised(source).replace(f"@{source.entry}(", "@despina.kernel(")
    text = re.sub(r'^target .*|amdgpu_kernel |"target-\w+"="[^"]*"', "", text, flags=re.MULTILINE)
    text = re.sub(r'syncscope\("\w+"\) |, !dbg !\d+', "", text)
    declaration = rf"^declare .*?({TYPE}) @({REPLACED})\((.*)\).*"
    text = re.sub(declaration, forwarder, text, flags=re.MULTILINE)
    return re.sub(f"@({REPLACED})", r"@host.\1", text) + entry_point(source)


@functools.cache
def stand_ins():
    path = f"{FOLDER.name}/stand_ins.o"
    clang("-O2", "-fPIC", "-c", str(Path(__file__).with_suffix(".c")), "-o", path)
    return path


def built(source):
    """A C function of the arguments and the grid, which returns whether a thread trapped."""
    with tempfile.NamedTemporaryFile(dir=FOLDER.name, suffix=".so", delete=False) as library:
        flags = ["-shared", "-fPIC", "-Wl,--no-undefined", "-o", library.name, stand_ins(), "-lm"]
        clang("-x", "ir", "-", "-x", "none", *flags, text=for_the_host(source))
    return ctypes.CDLL(library.name).launch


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
