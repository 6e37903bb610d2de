"""Which packages make up the GPU stack, and which native files each of them has."""

from __future__ import annotations

import os
import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass

from despina.toolchain.facts import Package, native
from despina.toolchain.installation import Installation
from despina.toolchain.packages import normalise
from despina.toolchain.scan import Unit

JAX_PLUGIN = re.compile(r"jax-(cuda|rocm)(\d*)-(plugin|pjrt)")
_FRAMEWORK = re.compile(r"torch|jax|jaxlib|tensorflow|cupy(-cuda\w+)?")
_GPU_PACKAGE = re.compile(
    r"(lib)?torch.*|jax-.*|nvidia.*|cuda.*|cudnn.*|libcu(blas|dnn|fft|rand|solver|sparse|file).*"
    r"|libnv.*|nccl.*|rocm.*|tensorrt.*|vllm.*|sglang|sgl-kernel|flash-?(attn|infer).*|xformers"
    r"|bitsandbytes|deepspeed|transformer-engine.*|onnxruntime-gpu|ctranslate2|numba|llvmlite"
)
GPU_LIBRARY = re.compile(
    r"lib(cu(da|blas|dnn|dss|fft|file|pti|rand|solver|sparse|tensor)|nv(?!me)|npp|nccl\.|torch|c10"
    r"|triton|amdhip|hip|rccl|roc(blas|m|tx|solver|sparse|fft|rand)|MIOpen).*"
)
# A package's plug-in for MPI or TensorRT may well go unused, but not one that needs only these.
BASIC_LIBRARY = re.compile(
    r"lib(cudart|cublas|cublasLt|cudnn\w*|cufft|curand|cusolver|cusparse|nvrtc|nvJitLink|amdhip64"
    r"|torch\w*|c10\w*|python[\d.]*|(z|stdc\+\+|gcc_s)\.so)\b"
)
_PYTHON_TAG = re.compile(r"\.cpython-3(\d+t?)-")
_NAMESPACES = ("jax_plugins", "nvidia")


def is_framework(name: str) -> bool:
    return bool(_FRAMEWORK.fullmatch(name) or JAX_PLUGIN.fullmatch(name) or native.is_triton(name))


def is_gpu_package(name: str) -> bool:
    return is_framework(name) or bool(_GPU_PACKAGE.fullmatch(name))


def python_of(path: str) -> str:
    """The release, such as "3.12", that an extension's name ties it to. Empty if none."""
    tag = _PYTHON_TAG.search(posixpath.basename(path))
    return f"3.{tag[1]}" if tag else ""


@dataclass
class NativeFile:
    path: str
    is_library: bool
    soname: str
    needed: list[str]
    # Its own search path comes before LD_LIBRARY_PATH.
    has_rpath: bool = False

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def module(self) -> str:
        return self.name.partition(".")[0]

    @property
    def is_extension(self) -> bool:
        return self.is_library and bool(native.exports(self.path, f"PyInit_{self.module}"))


class Stack:
    def __init__(self, unit: Unit, installation: Installation | None) -> None:
        self.installation = installation
        self.index = unit.packages
        self.packages = self._importable(unit.packages.finish())
        self.native_files = [NativeFile(*row) for row in unit.inventory.linked_files()]
        self._by_name: dict[str, list[Package]] = defaultdict(list)
        self._files: dict[Package, list[NativeFile]] = defaultdict(list)
        self._owners: dict[str, Package] = {}
        self._sites = list(installation.folders) if installation else []
        if installation and self.is_whole:
            self._sites += map(os.path.dirname, installation.editable_packages())
        self._assign_files()
        for package in self.packages:
            self._by_name[package.name].append(package)
        # Those that use a GPU. The members are these, and all that the frameworks require.
        self.gpu_packages = [each for each in self.packages if self._uses_a_gpu(each)]
        self.members = self._with_requirements(self.gpu_packages)

    @property
    def is_whole(self) -> bool:
        """Whether what is not here is missing, and not just shipped apart."""
        return bool(self.installation and self.installation.interpreter)

    def named(self, name: str) -> list[Package]:
        """The one that Python would import comes first, and conda's records last."""
        return self._by_name.get(name, [])

    def files_of(self, package: Package) -> list[NativeFile]:
        return self._files.get(package, [])

    def owner_of(self, path: str) -> Package | None:
        return self._owners.get(os.path.normpath(path))

    def is_hidden(self, package: Package) -> bool:
        """By one of its name in an earlier folder."""
        first = self.named(package.name)[0]
        is_recorded = bool(package.version) and not package.is_conda
        return self.is_whole and is_recorded and first.root != package.root

    def _importable(self, packages: list[Package]) -> list[Package]:
        if not self.installation:
            return sorted(packages, key=lambda package: package.is_conda)
        folders = [os.path.realpath(folder) for folder in self.installation.folders]
        roots = {package.root: os.path.realpath(package.root) for package in packages}
        on_path = [each for each in packages if not each.is_conda and roots[each.root] in folders]
        on_path.sort(key=lambda package: folders.index(roots[package.root]))
        return on_path + [each for each in packages if each.is_conda]

    def _assign_files(self) -> None:
        paths = {file.path for file in self.native_files}
        by_folder: dict[str, Package] = {}
        for package in self.packages:
            for recorded in package.files:
                if (path := package.path_of(recorded)) in paths:
                    self._owners.setdefault(path, package)
            for name in importable_names(package):
                by_folder.setdefault(f"{package.root}/{name.replace('.', '/')}", package)
        for file in self.native_files:
            if file.path not in self._owners and (folder := self._package_folder(file.path)):
                self._owners[file.path] = by_folder.get(folder) or self._unrecorded(folder)
                by_folder[folder] = self._owners[file.path]
            if owner := self._owners.get(file.path):
                self._files[owner].append(file)

    def _package_folder(self, path: str) -> str:
        site = max(
            (each for each in self._sites if path.startswith(each + "/")), key=len, default=""
        )
        if not site or site.endswith("/lib-dynload") or os.path.exists(f"{site}/os.py"):
            return ""
        name = _top_level(path[len(site) + 1 :])
        return f"{site}/{name.replace('.', '/')}" if name else ""

    def _unrecorded(self, folder: str) -> Package:
        """Stands for a package that was copied in, or whose metadata lies elsewhere."""
        root, name = posixpath.split(folder)
        if posixpath.basename(root) in _NAMESPACES:
            root, namespace = posixpath.split(root)
            name = f"{namespace}.{name}"
        self.packages.append(Package(folder, normalise(name), root=root, top_levels={name}))
        return self.packages[-1]

    def _uses_a_gpu(self, package: Package) -> bool:
        needed = (name for file in self.files_of(package) for name in file.needed)
        return (
            is_gpu_package(package.name)
            or any(map(is_framework, package.required_names))
            or any(map(GPU_LIBRARY.fullmatch, needed))
        )

    def _with_requirements(self, packages: list[Package]) -> list[Package]:
        members = dict.fromkeys(packages)
        frameworks = [each for each in packages if is_framework(each.name) and not each.is_conda]
        # PyTorch uses NumPy without requiring it.
        wanted = ["numpy", *(name for each in frameworks for name in each.required_names)]
        while wanted and frameworks:
            for package in self.named(wanted.pop()):
                if package not in members and not package.is_conda:
                    members[package] = None
                    wanted += package.required_names
        return list(members)


def _top_level(path: str) -> str:
    first, _, rest = path.partition("/")
    if first in _NAMESPACES:
        return f"{first}.{rest.partition('/')[0]}" if "/" in rest else ""
    name = first if rest else first.partition(".")[0]
    is_code = bool(rest) or first.endswith((".py", ".so"))
    return name if name.isidentifier() and is_code and name != "__pycache__" else ""


def importable_names(package: Package) -> set[str]:
    """Its top-level packages and modules. Those in a shared namespace have a dot."""
    if package.is_conda:
        return set()
    names = {_top_level(file.name) for file in package.files}
    names = {name for name in names if name and not name.startswith("__editable__")}
    guess = "triton" if native.is_triton(package.name) else package.name.replace("-", "_")
    return names or package.top_levels or {guess}
