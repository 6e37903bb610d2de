"""Builds small stacks, sound and broken, and runs the checker's commands on them."""

import base64
import contextlib
import functools
import glob
import hashlib
import io
import json
import os
import platform
import re
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from despina.cli import main

MACHINES = {"x86_64": 62, "aarch64": 183}
OTHER_MACHINE = "aarch64" if platform.machine() == "x86_64" else "x86_64"
COMPILER = shutil.which("cc")
ORIGINAL_PATH = os.environ["PATH"]

OPTION_REGISTRY = 'const char* message(void) { return "\' registered more than once!\\n"; }\n'
LLVM_SOURCE = (
    OPTION_REGISTRY
    + "int LLVMContextCreate(void) { return 1; }\n"
    + "int _ZN4llvm2cl6Option11addArgumentEv(void) { return 2; }\n"
)


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @functools.cached_property
    def findings(self):
        document = json.loads(self.out)
        assert list(document) == ["version", "findings"] and document["version"] == 1
        for finding in document["findings"]:
            assert list(finding) == ["rule", "severity", "message", "paths", "fix"]
        return document["findings"]

    @property
    def faults(self):
        """The rules of the findings that count."""
        return sorted({each["rule"] for each in self.findings if each["severity"] != "info"})

    def only(self, rule):
        [finding] = [each for each in self.findings if each["rule"] == rule]
        return finding

    def messages(self, rule):
        return [each["message"] for each in self.findings if each["rule"] == rule]

    @property
    def is_clean(self):
        return self.code == 0 and self.faults == []


def run(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main([str(argument) for argument in arguments])
    return Outcome(code, out.getvalue(), err.getvalue())


def audit(*arguments):
    return run("audit", "--json", *arguments)


def write(path, contents="", mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    path.chmod(mode)
    return path


def write_tree(root, files):
    for name, contents in files.items():
        write(root / name, contents, 0o755 if "bin/" in name else 0o644)
    return root


@functools.cache
def compiled(source, *flags, symbol_versions=""):
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, "a.c"), source)
        if symbol_versions:
            write(Path(folder, "a.map"), symbol_versions)
            flags = (*flags, "-Wl,--version-script=a.map")
        command = [COMPILER, "a.c", "-fPIC", "-o", "a.out", *flags]
        subprocess.run(command, cwd=folder, check=True, env={"PATH": ORIGINAL_PATH})
        return Path(folder, "a.out").read_bytes()


def library(source="int f(void) { return 0; }", *flags, **options):
    return compiled(source, "-shared", *flags, **options)


def llvm_library(major=17, *, versioned=False, targets=(), extra=""):
    source = LLVM_SOURCE + extra
    source += "".join(f"void LLVMInitialize{name}Target(void) {{}}\n" for name in targets)
    versions = f"LLVM_{major} {{ global: *; }};" if versioned else ""
    return library(source, f"-Wl,-soname,libLLVM-{major}.so", symbol_versions=versions)


def library_needing(soname, version, *, source="", link=()):
    """A library that needs a symbol of that version from a library of that name."""
    provider = library(
        "int provided(void) { return 0; }",
        f"-Wl,-soname,{soname}",
        "-nostdlib",
        symbol_versions=f"{version} {{ global: *; }};",
    )
    with tempfile.TemporaryDirectory() as folder:
        path = write(Path(folder, "provider.so"), provider)
        source += "int provided(void); int f(void) { return provided(); }"
        return library(source, str(path), "-nostdlib", *link)


def for_machine(elf, machine):
    return elf[:18] + MACHINES[machine].to_bytes(2, "little") + elf[20:]


def program(machine):
    return for_machine(compiled("void _start(void) {}", "-nostdlib", "-static"), machine)


def object_file(machine):
    return for_machine(compiled("int f(void) { return 0; }", "-c"), machine)


def static_library(members):
    """In GNU's dialect, with every name in the table of long names."""

    def member(name, body):
        header = f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(body):<10}`\n"
        return header.encode() + body + b"\n" * (len(body) % 2)

    names = "".join(f"{name}/\n" for name in members)
    bodies = (member(f"/{names.index(name)}", body) for name, body in members.items())
    return b"!<arch>\n" + member("//", names.encode()) + b"".join(bodies)


def ptxas_script(release, limit="", targets=""):
    """Answers as ptxas does. What it leaves unanswered comes from the tables."""
    short = release.rpartition(".")[0]
    refusal = f"Unsupported .version 99.9; current version is '{limit}'" if limit else ""
    return f"""#!/bin/sh
case "$1" in
  --version) echo "Cuda compilation tools, release {short}, V{release}";;
  --help) echo "--gpu-name Allowed values: {targets}";;
  *) echo "{refusal}"; exit 255;;
esac
"""


@functools.cache
def real_assemblers():
    """By release. DESPINA_TEST_PTXAS lists more of them, as PATH does."""
    paths = os.environ.get("DESPINA_TEST_PTXAS", "").split(os.pathsep)
    paths += [shutil.which("ptxas"), *glob.glob("/usr/local/cuda/bin/ptxas")]
    found = {}
    for path in filter(None, paths):
        banner = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
        major, minor = re.search(r"release (\d+)\.(\d+)", banner).groups()
        found[int(major), int(minor)] = path
    return dict(sorted(found.items()))


def distribution(name, version, *, requires=(), files=(), tag="any"):
    """The files of a .dist-info folder."""
    folder = f"{name.replace('-', '_')}-{version}.dist-info"
    lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    return {
        f"{folder}/METADATA": "\n".join(lines) + "\n\nA description.\n",
        f"{folder}/WHEEL": f"Tag: py3-none-{tag}\n",
        f"{folder}/RECORD": "".join(record_row(*each) for each in dict(files).items()),
    }


def record_row(name, contents):
    contents = contents.encode() if isinstance(contents, str) else contents
    digest = base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).rstrip(b"=")
    return f"{name},sha256={digest.decode()},{len(contents)}\n"


def package(name, version, files, **metadata):
    """The files, and a .dist-info folder that records them."""
    return files | distribution(name, version, files=files, **metadata)


TRITON_PTXAS = "triton/backends/nvidia/bin/ptxas"
JAX_PTXAS = "nvidia/cuda_nvcc/bin/ptxas"


def triton_files(ptxas=None, version="3.6.0", requires=(), name="triton", more=()):
    files = {
        "triton/__init__.py": f"__version__ = '{version}'  # {name}\n",
        "triton/language/__init__.py": "",
        "triton/backends/nvidia/compiler.py": "",
        TRITON_PTXAS: ptxas or ptxas_script("12.4.99"),
    }
    return package(name, version, files | dict(more), requires=requires)


def jax_files(ptxas):
    return distribution("jaxlib", "0.4.30") | {
        "jaxlib/__init__.py": "",
        "jax_plugins/xla_cuda12/__init__.py": "",
        JAX_PTXAS: ptxas,
        "nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc": b"BC\xc0\xde",
    }


def llvm_files(machine, *, triple=None, targets=("NVPTX", "AMDGPU")):
    triple = triple or f"{machine}-unknown-linux-gnu"
    return {
        "bin/llc": program(machine),
        "bin/mlir-opt": program(machine),
        "bin/mlir-tblgen": program(machine),
        "lib/libLLVMSupport.a": static_library({"Host.cpp.o": object_file(machine)}),
        "include/llvm/Config/llvm-config.h": f'#define LLVM_DEFAULT_TARGET_TRIPLE "{triple}"\n',
        "include/llvm/Config/Targets.def": "/* Define LLVM_TARGET(TargetName) first. */\n"
        + "".join(f"LLVM_TARGET({target})\n" for target in targets),
    }


@dataclass
class Link:
    target: str
    hard: bool = False


def tar_bytes(files, compression="gz", top="", modes=None):
    buffer = io.BytesIO()
    mode = "w" if compression in ("", "zst") else f"w:{compression}"
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, contents in files.items():
            entry = tarfile.TarInfo(top + name)
            entry.mode = (modes or {}).get(name, 0o755 if "bin/" in name else 0o644)
            if isinstance(contents, Link):
                entry.type = tarfile.LNKTYPE if contents.hard else tarfile.SYMTYPE
                entry.linkname, contents = contents.target, b""
            contents = contents.encode() if isinstance(contents, str) else contents
            entry.size = len(contents)
            archive.addfile(entry, io.BytesIO(contents))
    if compression == "zst":
        return pytest.importorskip("zstandard").compress(buffer.getvalue())
    return buffer.getvalue()


def zip_bytes(files, mode=0o755):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, contents in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100000 | mode) << 16
            archive.writestr(entry, contents, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def store_path(label, store="/nix/store"):
    """A label may end in `#2` to tell apart paths of one name."""
    digest = hashlib.md5(label.encode()).hexdigest().replace("e", "z")
    return f"{store}/{digest}-{label.partition('#')[0]}"


def path_info(graph, shape="list", derivers=None):
    """`graph` maps a label to its size and references."""
    records = {
        store_path(label): {
            "narSize": size,
            "references": [store_path(each) for each in (label, *references)],
            "deriver": store_path(derivers[label]) if label in (derivers or {}) else None,
        }
        for label, (size, references) in graph.items()
    }
    if shape == "list":
        return json.dumps([{"path": path, **record} for path, record in records.items()])
    if shape == "keyed":
        return json.dumps(records)
    info = json.loads(json.dumps(records).replace("/nix/store/", ""))
    return json.dumps({"version": 2, "storeDir": "/nix/store", "info": info})
