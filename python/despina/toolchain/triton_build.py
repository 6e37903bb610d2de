"""Compiles the C library that Triton would compile at its first kernel, as that release would."""

from __future__ import annotations

import ast
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from despina.toolchain import children
from despina.toolchain.children import ChildFailed
from despina.toolchain.report import Finding
from despina.toolchain.survey import Candidate

_LIMIT = 120
_NEED = "Triton builds a C library at its first kernel"
_OR_DESPINA = "Despina needs none."
_LOST_HEADER = re.compile(r"error: '?([\w/.-]+\.h)(?:: No such file|' file not found)")
_LOST_LIBRARY = re.compile(r"(?:cannot find|unable to find library) -l:?([\w.+-]*\w)")


@dataclass
class TritonBuild:
    triton: str
    version: tuple[int, ...]
    compiler: Candidate
    python_headers: str
    prefix: str
    # Where Triton finds the driver. With none, linking to it cannot be tried.
    driver_folders: list[str]
    for_amd: bool

    def check(self, load: Callable[[str, bool], Iterable[Finding]]) -> Iterator[Finding]:
        """`load` judges the library that was built, given whether it links to the driver."""
        with tempfile.TemporaryDirectory() as folder:
            library = f"{folder}/utils.so"
            command = [self.compiler.path, self._source(folder), "-O3", "-shared", "-fPIC"]
            command += ["-o", library, *self._link_flags()]
            command += [f"-I{each}" for each in self._include_folders()]
            try:
                children.run(command, _LIMIT, {"LC_ALL": "C"})
            except ChildFailed as error:
                yield self._explain(error)
                return
            for finding in load(library, bool(self.driver_folders)):
                message = f"{_NEED}, and {finding.message.replace(library, 'that')}"
                fix = f"Set CC to a compiler for this system's libraries. {finding.fix}"
                yield Finding(finding.rule, "error", message, finding.paths[1:], fix)

    @property
    def _backend(self) -> str:
        if self.for_amd:
            return f"{self.triton}/backends/amd"
        is_old = os.path.isdir(f"{self.triton}/third_party/cuda")
        return f"{self.triton}/{'third_party/cuda' if is_old else 'backends/nvidia'}"

    def _source(self, folder: str) -> str:
        for path in (f"{self._backend}/driver.c", f"{self.triton}/runtime/backends/cuda.c"):
            if os.path.isfile(path):
                return path
        # Triton 2.0 generates its source. Those of all releases start with these headers.
        headers = ["cuda.h"] if self._backend.endswith("third_party/cuda") else []
        lines = [f"#include <{header}>\n" for header in (*headers, "Python.h")]
        Path(folder, "main.c").write_text("".join(lines), encoding="ascii")
        return f"{folder}/main.c"

    def _driver_source(self) -> str:
        paths = (f"{self._backend}/driver.py", f"{self.triton}/runtime/build.py")
        return "".join(Path(p).read_text("utf-8", "replace") for p in paths if os.path.isfile(p))

    @property
    def _is_condas(self) -> bool:
        return bool(re.search(r"CONDA_PREFIX|sys\.prefix", self._driver_source()))

    def _include_folders(self) -> list[str]:
        folders = [f"{self._backend}/include", self.python_headers]
        source = self._driver_source()
        # Nix writes its toolkit's headers into the source, and conda has it look in the prefix.
        for line in re.findall(r"(?m)^\s*include_dirs?\b.*", source):
            folders += re.findall(r"""["'](/[^"']+)["']""", line)
        if self._is_condas:
            folders += map(
                str, (*Path(self.prefix).glob("targets/*/include"), f"{self.prefix}/include")
            )
        if self.version >= (3, 2):
            names = ("TRITON_CUDACRT_PATH", "TRITON_CUDART_PATH")
            folders += filter(None, map(os.environ.get, names))
        return folders

    def _link_flags(self) -> list[str]:
        if self.for_amd or not self.driver_folders:
            return []
        names = ["libcuda.so.1" if self.version >= (3, 6) else "cuda"]
        if listed := re.search(r"""(?m)^libraries = (\[[\w"'., ]*\])""", self._driver_source()):
            names = ast.literal_eval(listed[1])
        flags = [f"-l:{name}" if ".so" in name else f"-l{name}" for name in names]
        return flags + [f"-L{each}" for each in (f"{self._backend}/lib", *self.driver_folders)]

    def _explain(self, error: ChildFailed) -> Finding:
        compiler = f"{self.compiler.path} ({self.compiler.origin})"
        header = _LOST_HEADER.search(error.output)
        if header and (fix := self._remedy_for_header(header[1])):
            message = f"{_NEED}, but {compiler} does not find {header[1]}"
            return Finding("missing-headers", "error", message, (self.compiler.path,), fix)
        if (library := _LOST_LIBRARY.search(error.output)) and library[1] == "cuda":
            folder = self.driver_folders[0]
            message = f"{_NEED} with -lcuda, but there is no libcuda.so in {folder}"
            fix = "Make that a link to libcuda.so.1, or add the toolkit's stubs to LIBRARY_PATH."
            return Finding("missing-driver", "error", message, (folder,), fix)
        fix = f"Install a working compiler with the C library's headers, or set CC. {_OR_DESPINA}"
        message = f"{_NEED}, but its C compiler {compiler} {error}"
        return Finding("missing-compiler", "error", message, (self.compiler.path,), fix)

    def _remedy_for_header(self, header: str) -> str:
        if os.path.basename(header) in ("Python.h", "pyconfig.h"):
            where = self.python_headers
            return f"Install this Python's headers (python3-dev) in {where}. {_OR_DESPINA}"
        if header == "cuda.h" and self._is_condas:
            return "Install conda's cuda-cudart-dev."
        if header.startswith(("cuda", "hip", "crt/")):
            return f"Reinstall Triton, which keeps it in {self._backend}/include, or set CPATH."
        return ""
