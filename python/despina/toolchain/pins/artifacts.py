"""What each generation of Triton's build fetches, from where, and what switches that off."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from despina.toolchain.facts import Trouble
from despina.toolchain.pins.checkout import Checkout
from despina.toolchain.pins.platforms import Platform

LLVM_STORE = "https://oaitriton.blob.core.windows.net/public/llvm-builds"
RETIRED_LLVM_STORE = "https://tritonlang.blob.core.windows.net/llvm-builds"
NVIDIA_REDIST = "https://developer.download.nvidia.com/compute/cuda/redist"

_COMMIT = re.compile(r"[0-9a-f]{8,40}")
_SHA256 = re.compile(r"[0-9a-fA-F]{64}")
_CUDA_VERSION = re.compile(r"\d{1,3}\.\d{1,3}\.\d{1,4}")


@dataclass
class Artifact:
    name: str
    url: str
    # Each variable that keeps the build from fetching it, and what it names within the archive.
    variables: dict[str, str] = field(default_factory=dict)
    # What its binaries must run on. Empty for sources.
    platform: str = ""
    sha256: str = ""
    is_git: bool = False
    # Set if the pins themselves show that it was never published.
    never_published: str = ""
    workaround: str = ""
    switched_off_by: str = ""

    @property
    def file_name(self) -> str:
        return unquote(self.url.rpartition("/")[2])

    @property
    def store_is_retired(self) -> bool:
        return self.url.startswith(RETIRED_LLVM_STORE)

    @property
    def folder_name(self) -> str:
        """Unlike `file_name`, which may be just include.zip, this tells any two apart."""
        stem = re.sub(r"\.(zip|tar\.\w+)$", "", self.file_name)
        if not self.platform:
            return f"{self.name.replace('/', '-')}-{self.url.split('/')[-2]}-{stem}"
        if self.url.endswith(".tar.bz2"):  # conda's names leave the platform out.
            return f"{stem}-{self.url.split('/')[-2]}"
        return stem


def artifacts_of(checkout: Checkout, platform: Platform) -> list[Artifact]:
    artifacts = [*_llvm(checkout, platform), *_nvidia(checkout, platform)]
    return artifacts + _headers(checkout) + _clones(checkout)


def offline_variables(checkout: Checkout) -> dict[str, str]:
    """The settings that name no artefact."""
    has_json_pins = any(checkout.root.glob("cmake/*.json"))
    if checkout.honours("TRITON_OFFLINE_BUILD", usually=has_json_pins):
        return {"TRITON_OFFLINE_BUILD": "1"}
    if "TRITON_APPEND_CMAKE_ARGS" in checkout.scripts and "TRITON_BUILD_UT" in checkout.scripts:
        return {"TRITON_APPEND_CMAKE_ARGS": "-DTRITON_BUILD_UT=OFF"}
    return {}


def _llvm(checkout: Checkout, platform: Platform) -> list[Artifact]:
    if checkout.has("cmake/llvm-info.json"):
        llvm = _numbered_build(checkout, "cmake/llvm-info.json", "LLVM", "llvm", platform)
    elif commit := _llvm_commit(checkout):
        url = f"{_llvm_store(checkout, commit)}/llvm-{commit}-{platform}.tar.gz"
        llvm = Artifact("LLVM", url, platform=str(platform))
    else:
        llvm = _github_llvm(checkout, platform)
    llvm.variables = {"LLVM_SYSPATH": ""}
    source = "cmake/amd-llvm-info.json"
    if not checkout.has(source):
        return [llvm]
    amd = _numbered_build(checkout, source, "AMD code generator", "amd-codegen", platform)
    library = {"macos": "libtriton_amd_codegen.dylib", "windows": "triton_amd_codegen.dll"}
    name = library.get(platform.system, "libtriton_amd_codegen.so")
    amd.variables = {"TRITON_AMD_CODEGEN_PATH": f"lib/{name}"}
    return [llvm, amd]


def _llvm_commit(checkout: Checkout) -> str:
    """The eight digits that name the build. Empty before Triton took LLVM from a store."""
    source = "cmake/llvm-hash.txt"
    if checkout.has(source):
        return checkout.pin(checkout.text(source), source, _COMMIT)[:8]
    return checkout.search(r"""\brev\s*=\s*["']([0-9a-f]{8})["']""")


def _llvm_store(checkout: Checkout, commit: str) -> str:
    # Until late 2024 Intel's fork published its own builds, as a release for each commit.
    if releases := checkout.search(r"""(https?://[^\s"'{}]+/releases/download)/llvm-\{rev\}/"""):
        return f"{releases}/llvm-{commit}"
    if named := checkout.search(r"""(https?://[^\s"'{}]+/llvm-builds)\b"""):
        return named
    is_recent = any(checkout.root.glob("cmake/nvidia-toolchain-version.*"))
    is_old = checkout.version < (3,) if checkout.version else False
    return RETIRED_LLVM_STORE if is_old and not is_recent else LLVM_STORE


def _numbered_build(
    checkout: Checkout, source: str, name: str, prefix: str, platform: Platform
) -> Artifact:
    pins = checkout.json(source)
    commit = checkout.pin(pins.get("llvm_hash"), source, _COMMIT)[:8]
    number = checkout.pin(pins.get("build_number"), source)
    url = f"{_llvm_store(checkout, commit)}/{prefix}-{commit}-{platform}-{number}.tar.gz"
    artifact = Artifact(name, url, platform=str(platform))
    checksums = pins.get("sha256sum") or {}
    if not isinstance(checksums, dict):
        raise Trouble(f"{checkout.root / source} does not give its sha256sum by platform")
    if str(platform) in checksums:
        artifact.sha256 = checkout.pin(checksums[str(platform)], source, _SHA256).lower()
    elif checksums:
        artifact.never_published = f"has no checksum in {source}, so the build stops"
    return artifact


def _github_llvm(checkout: Checkout, platform: Platform) -> Artifact:
    """Triton 2.0 and 2.1 took LLVM from releases on personal GitHub accounts."""
    tag = checkout.search(r"\b(llvm-\d+\.\d+\.\d+-[0-9a-f]{6,})")
    if not tag:
        raise Trouble(
            f"{checkout.root} is not a checkout of Triton 2.0 or later: it pins no LLVM in "
            "cmake/llvm-info.json, cmake/llvm-hash.txt or python/setup.py"
        )
    owners = re.findall(r"github\.com/([\w-]+)/triton-llvm-releases/", checkout.scripts)
    owners = owners or ["ptillet"]
    owner = owners[-1] if platform.is_arm and platform.system != "macos" else owners[0]
    systems = {"macos": "apple-darwin", "centos": "linux-gnu-centos-7", "windows": "windows"}
    system = systems.get(platform.system, "linux-gnu-ubuntu-18.04")
    processor = "arm64" if platform.is_arm else "x86_64"
    name = f"llvm+mlir-{tag.split('-')[1]}-{processor}-{system}-release.tar.xz"
    url = f"https://github.com/{owner}/triton-llvm-releases/releases/download/{tag}/{name}"
    return Artifact("LLVM", url, platform=str(platform))


def _nvidia_versions(checkout: Checkout) -> dict[str, str]:
    source = "cmake/nvidia-toolchain-version.json"
    if checkout.has(source):
        pins = checkout.json(source).items()
        return {name: checkout.pin(version, source, _CUDA_VERSION) for name, version in pins}
    source = "cmake/nvidia-toolchain-version.txt"
    if checkout.has(source):
        version = checkout.pin(checkout.text(source), source, _CUDA_VERSION)
    else:
        version = checkout.search(r"""(?:cuda-nvcc[-/]|(?i:version)\s*=\s*["'])(1\d\.\d+\.\d+)""")
    if not version:
        return {}
    usual = {"cuobjdump": checkout.has("cmake/llvm-hash.txt"), "cudacrt": checkout.has(source)}
    usual |= {"nvdisasm": usual["cuobjdump"], "cudart": usual["cudacrt"], "cupti": usual["cudacrt"]}
    others = [name for name in usual if checkout.honours(f"TRITON_{name.upper()}_", usual[name])]
    versions = dict.fromkeys(["ptxas", *others], version)
    # Before any variable named them, each program had a line and a version of its own.
    own_line = r"""src_path=["']bin/(\w+)["'], version=["'](\d+\.\d+\.\d+)"""
    return versions | dict(re.findall(own_line, checkout.scripts))


def _uses_redist(checkout: Checkout, versions: dict[str, str]) -> bool:
    if "/cuda/redist" in checkout.scripts or "anaconda.org" in checkout.scripts:
        return "/cuda/redist" in checkout.scripts
    if not checkout.has("cmake/nvidia-toolchain-version.json"):
        return False
    if checkout.version:
        return checkout.version >= (3, 3)
    return "ptxas-blackwell" in versions or not checkout.has("python/setup.py")


def _nvidia_variables(checkout: Checkout, component: str, top: str) -> dict[str, str]:
    """`top` is the folder within the archive that holds include/ and lib/."""
    if component == "cupti-blackwell":
        variables = {"TRITON_CUPTI_LIB_BLACKWELL_PATH": f"{top}lib"}
    elif component == "cuda-stdlib":
        variables = {"TRITON_CUDA_STDLIB_PATH": f"{top}include/cccl"}
    elif component == "cupti":
        is_split = checkout.has("cmake/nvidia-toolchain-version.json")
        if not checkout.honours("TRITON_CUPTI_INCLUDE_PATH", usually=is_split):
            return {"TRITON_CUPTI_PATH": f"{top}include"}
        return {"TRITON_CUPTI_INCLUDE_PATH": f"{top}include", "TRITON_CUPTI_LIB_PATH": f"{top}lib"}
    else:
        variable = f"TRITON_{component.upper().replace('-', '_')}_PATH"
        is_headers = component in ("cudacrt", "cudart")
        program = component.removesuffix("-blackwell")
        variables = {variable: f"{top}include" if is_headers else f"bin/{program}"}
    usually = checkout.has("cmake/llvm-hash.txt") or checkout.has("cmake/llvm-info.json")
    return {name: path for name, path in variables.items() if checkout.honours(name, usually)}


def _redist_url(component: str, version: str, platform: Platform) -> str:
    package = component.removesuffix("-blackwell")
    if package == "ptxas" or (package == "cudacrt" and int(version.split(".")[0]) < 13):
        package = "nvcc"
    package = {"cudacrt": "cuda_crt", "cuda-stdlib": "cuda_cccl"}.get(package, f"cuda_{package}")
    system, ending = ("windows", "zip") if platform.system == "windows" else ("linux", "tar.xz")
    target = f"{system}-{'sbsa' if platform.is_arm else 'x86_64'}"
    return f"{NVIDIA_REDIST}/{package}/{target}/{package}-{target}-{version}-archive.{ending}"


def _conda_location(
    checkout: Checkout, component: str, version: str, platform: Platform
) -> tuple[str, str]:
    """Return the package's URL, and its folder that holds include/ and lib/."""
    subdir = "linux-aarch64" if platform.is_arm else "linux-64"
    packages = {"ptxas": "cuda-nvcc", "cudacrt": "cuda-nvcc", "cudart": "cuda-cudart-dev"}
    top = ""
    if tuple(map(int, version.split(".")[:2])) >= (12, 5):  # NVIDIA split its packages then.
        top = f"targets/{'sbsa' if platform.is_arm else 'x86_64'}-linux/"
        packages = {"ptxas": "cuda-nvcc-tools", "cupti": "cuda-cupti-dev"}
        packages |= {"cudacrt": f"cuda-crt-dev_{subdir}", "cudart": f"cuda-cudart-dev_{subdir}"}
        subdir = "noarch" if component in ("cudacrt", "cudart") else subdir
    package = packages.get(component, f"cuda-{component}")
    channel = checkout.search(r"(https://conda\.anaconda\.org/nvidia/label/[\w.-]+)")
    channel = channel or f"https://anaconda.org/nvidia/{package}/{version}/download"
    return f"{channel}/{subdir}/{package}-{version}-0.tar.bz2", top


def _nvidia(checkout: Checkout, platform: Platform) -> list[Artifact]:
    versions = _nvidia_versions(checkout)
    is_redist = _uses_redist(checkout, versions)
    offline = "TRITON_OFFLINE_BUILD" in offline_variables(checkout)
    artifacts = []
    for component, version in versions.items():
        checkout.pin(component, "cmake/nvidia-toolchain-version.json")
        if is_redist:
            url, top = _redist_url(component, version, platform), ""
        else:
            url, top = _conda_location(checkout, component, version, platform)
        variables = _nvidia_variables(checkout, component, top)
        artifact = Artifact(component, url, variables, platform.for_nvidia_tools)
        if not variables and offline:
            artifact.switched_off_by = "TRITON_OFFLINE_BUILD"
        elif not variables:
            artifact.workaround = "Copy it from `pins fetch` to python/triton/third_party/cuda/bin."
        artifacts.append(artifact)
    return artifacts


def _headers(checkout: Checkout) -> list[Artifact]:
    artifacts = []
    version = checkout.pin_in("cmake/json-version.txt")
    if version := version or checkout.search(r"nlohmann/json/releases/download/(v[\d.]+)/"):
        name = "json.tar.xz" if "/json.tar.xz" in checkout.scripts else "include.zip"
        url = f"https://github.com/nlohmann/json/releases/download/{version}/{name}"
        artifacts.append(Artifact("nlohmann/json", url, {"JSON_SYSPATH": ""}))
    version = checkout.pin_in("cmake/pybind11-version.txt")
    if version := version or checkout.search(r"pybind11/archive/refs/tags/v([\d.]+)\.tar"):
        url = f"https://github.com/pybind/pybind11/archive/refs/tags/v{version}.tar.gz"
        artifacts.append(Artifact("pybind11", url, {"PYBIND11_SYSPATH": ""}))
    return artifacts


def _clones(checkout: Checkout) -> list[Artifact]:
    """The repositories that CMake clones. They are listed, but neither probed nor fetched."""
    googletest = Artifact("googletest", "https://github.com/google/googletest.git", is_git=True)
    googletest.switched_off_by = next(iter(offline_variables(checkout)), "")
    googletest.workaround = "Take add_subdirectory(unittest) out of CMakeLists.txt."
    if tag := re.search(r"GIT_TAG\s+([\w.-]+)", checkout.text("unittest/googletest.cmake")):
        googletest.url += f"@{tag[1]}"
    clones = [googletest]
    name = "spirv-llvm-translator.conf"
    patterns = (name, f"cmake/{name}", f"lib/**/{name}", f"third_party/intel/**/{name}")
    for path in [path for pattern in patterns for path in checkout.root.glob(pattern)][:1]:
        commit = checkout.pin_in(str(path.relative_to(checkout.root)))
        url = f"https://github.com/KhronosGroup/SPIRV-LLVM-Translator.git@{commit}"
        workaround = (
            "Clone it, and add -DFETCHCONTENT_SOURCE_DIR_SPIRV-LLVM-TRANSLATOR=FOLDER to "
            "TRITON_APPEND_CMAKE_ARGS."
        )
        clones.append(Artifact("SPIRV-LLVM-Translator", url, is_git=True, workaround=workaround))
    return clones
