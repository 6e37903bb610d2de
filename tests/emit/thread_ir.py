"""Writes Thread IR by hand, and runs or assembles it."""

import contextlib
import glob
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import despina
from despina import devices
from despina._native import threads

DTYPES = {
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "f8e4": ml_dtypes.float8_e4m3fn,
    "f8e5": ml_dtypes.float8_e5m2,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
}


def size_of(scalar):
    return np.dtype(DTYPES[scalar]).itemsize


class Kernel:
    """The text of one kernel. Values are their names, and parameters are `%name`."""

    def __init__(self, parameters, threads=32, name="k"):
        declared = ", ".join(f'%{key}: {scalar} "{key}"' for key, scalar in parameters.items())
        self.tables = []
        self.lines = [f'kernel "{name}" threads {threads} ({declared}) {{']
        self.types = {f"%{key}": scalar for key, scalar in parameters.items()}
        self.buffers = 0
        self.shared_bytes = 0
        self.location = ""
        self.true = self.const("i1", 1)
        self.thread = self.op("thread_id", "i32")

    def new(self, scalar):
        name = f"%{len(self.types)}"
        self.types[name] = scalar
        return name

    def declared(self, values):
        return ", ".join(f"{value}: {self.types[value]}" for value in values)

    def head(self, mnemonic, results, operands, attributes=(), text=None):
        operands = [self.const("i32", x) if isinstance(x, int) else x for x in operands]
        line = f"{self.declared(results)} = " if results else ""
        line += f"{mnemonic} {', '.join(operands)}"
        if attributes:
            line += f" [{', '.join(map(str, attributes))}]"
        if text is not None:
            line += f" {quoted(text)}"
        return line + self.location

    def many(self, mnemonic, scalars, *operands, at=(), text=None):
        results = [self.new(scalar) for scalar in scalars]
        line = self.head(mnemonic, results, operands, at, text)
        self.lines.append(line)
        return results

    def op(self, mnemonic, scalar, *operands, at=(), text=None):
        return self.many(mnemonic, [scalar], *operands, at=at, text=text)[0]

    def do(self, mnemonic, *operands, at=(), text=None):
        self.many(mnemonic, [], *operands, at=at, text=text)

    def const(self, scalar, value):
        return self.op("const", scalar, at=[value])

    def int(self, mnemonic, a, b):
        return self.op(mnemonic, "i32", a, b)

    def compare(self, predicate, a, b):
        return self.op("cmp", "i1", a, b, at=[predicate])

    def at_line(self, file, line):
        """Gives the operations that follow a source position."""
        count = sum(row.startswith("position") for row in self.tables)
        self.tables.append(f"name {quoted(file)}")
        self.location = f" @{count + 1}"
        self.tables.append(
            f"position{self.location} file {count} function {count} line {line} column 0"
        )

    def buffer(self, purpose, size, offset=None):
        """Returns the buffer's number and its address."""
        if offset is None:
            offset = -(-self.shared_bytes // 1024) * 1024
        self.shared_bytes = max(self.shared_bytes, offset + size)
        self.tables.append(f'buffer "{purpose}" bytes {size} alignment 16 offset {offset}')
        self.buffers += 1
        return self.buffers - 1, self.op("shared.base", "i32", at=[self.buffers - 1])

    def element(self, pointer, index, stride):
        return self.op("addptr", "ptr", pointer, index, at=[stride])

    def load(self, pointer, index, scalar, count=1, offset=0):
        """The `count` words from word `index * count` on."""
        address = self.element(pointer, index, size_of(scalar) * count)
        others = [self.const(scalar, 0)] * count
        attributes = [offset, "none", "normal", "plain"]
        return self.many(
            "load.global", [scalar] * count, address, self.true, *others, at=attributes
        )

    def store(self, pointer, index, *words, offset=0):
        address = self.element(pointer, index, size_of(self.types[words[0]]) * len(words))
        self.do("store.global", address, self.true, *words, at=[offset, "none", "normal"])

    def structured(self, mnemonic, scalars, operands, regions, at=()):
        """Each region is its arguments' types and a function from those to what it yields."""
        results = [self.new(scalar) for scalar in scalars]
        line = self.head(mnemonic, results, operands, at)
        for argument_types, fill in regions:
            arguments = [self.new(scalar) for scalar in argument_types]
            self.lines.append(line + (f" ({self.declared(arguments)}) {{" if arguments else " {"))
            self.do("yield", *(fill(*arguments) or ()))
            line = "}"
        self.lines.append("}")
        return results

    def loop(self, start, stop, step, initial, body, direction="up", scalar="i32"):
        types = [self.types[value] for value in initial]
        operands = [start, stop, step, *initial]
        regions = [([scalar, *types], body)]
        return self.structured("for", types, operands, regions, at=[direction, 0, 0])

    def loop_while(self, initial, test, body):
        types = [self.types[value] for value in initial]
        return self.structured("while", types, initial, [(types, test), (types, body)])

    def branch(self, condition, first, second=tuple, scalars=()):
        return self.structured("if", scalars, [condition], [([], first), ([], second)])

    def function(self):
        return threads.parse("\n".join([*self.tables, *self.lines, "yield", "}"]))

    def ptx(self, capability=90, **options):
        return threads.ptx(self.function(), capability, **options)


def quoted(text):
    return '"' + "".join(f"\\{byte:02x}" for byte in text.encode()) + '"'


def aligned(array):
    """A copy that starts at a multiple of 256, as a GPU's allocations do."""
    array = np.ascontiguousarray(array)
    room = np.empty(array.nbytes + 256, np.uint8)
    start = -room.ctypes.data % 256
    copy = room[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def on_host(arguments):
    values = [aligned(x) if isinstance(x, np.ndarray) else x for x in arguments]
    words = [(x.ctypes.data, x.nbytes) if isinstance(x, np.ndarray) else (x, 0) for x in values]
    return values, words


def simulate(function, *arguments, capability=90, programs=1):
    """Returns the arguments, with the arrays as the kernel leaves copies of them."""
    values, words = on_host(arguments)
    threads.simulate(function, f"sm_{capability}", (programs, 1, 1), words)
    return values


def run_on_opencl(function, *arguments, capability=None, programs=1):
    """As `simulate`, on the OpenCL device."""
    values, words = on_host(arguments)
    threads.run_on_opencl(function, (programs, 1, 1), words)
    return values


def run_on_gpu(function, *arguments, capability=90, programs=1):
    """As `simulate`. The code for `capability` runs on that GPU or a later one."""
    gpu = devices.current_gpu()
    present = devices.gpu_target(gpu).arch
    is_specific = threads.ptx(function, capability).architecture.endswith("a")
    if present < capability or (is_specific and present != capability):
        pytest.skip(f"the GPU is sm_{present}")
    values = [despina.to_device(x) if isinstance(x, np.ndarray) else x for x in arguments]
    words = [x if isinstance(x, int) else x.data_ptr() for x in values]
    threads.launch(function, capability, gpu, (programs, 1, 1), words)
    return [x if isinstance(x, int) else x.numpy() for x in values]


def assemblers():
    """Every ptxas at hand. DESPINA_TEST_PTXAS lists more, such as old ones, as PATH does."""
    paths = os.environ.get("DESPINA_TEST_PTXAS", "").split(os.pathsep)
    paths += [os.environ.get("TRITON_PTXAS_PATH"), shutil.which("ptxas")]
    paths += glob.glob("/usr/local/cuda/bin/ptxas")
    with contextlib.suppress(ImportError):
        import nvidia

        for folder in nvidia.__path__:
            paths += glob.glob(f"{folder}/*/bin/ptxas")
    return sorted({os.path.realpath(path) for path in paths if path})


def assemble(ptx, ptxas):
    """Returns all that the assembler says, which must not be a warning or a note on wgmma."""
    if ptxas is None:
        pytest.skip("no ptxas is installed")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "kernel.ptx")
        source.write_text(ptx.text)
        command = [ptxas, f"-arch={ptx.architecture}", "-v", "-lineinfo", source]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode != 0 and too_new(done.stderr):
        pytest.skip("a ptxas is older than the version of PTX that the kernel needs")
    assert done.returncode == 0, done.stderr[:3000]
    assert "warning" not in done.stderr, done.stderr[:3000]
    assert "(C75" not in done.stderr, done.stderr[:3000]
    return done.stderr


def too_new(message):
    return "Unsupported .version" in message or "is not defined for option 'gpu-name'" in message
