"""Whether each package's own CUDA release and compiled kernels suit the driver and the GPUs."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from despina.toolchain.archives import PIECE
from despina.toolchain.facts import Destination, Package, native, numbers_in
from despina.toolchain.report import Finding, not_checked
from despina.toolchain.stack.members import JAX_PLUGIN, Stack, is_framework
from despina.toolchain.stack.strings import matches_in

_TORCH_SETTING = r"""(?m)^{}\b[^=\n]*=\s*["']([\d.]+)"""
# PyTorch keeps the flags that it was compiled with, for `get_arch_list` and `__config__.show`.
_ARCH_FLAG = re.compile(rb"(?:code=|[\0 ])(sm|compute)_(\d{2,3})([af]?)(?=[\0 ;])")
_COMPANIONS = ("torchvision", "torchaudio")


class Code(NamedTuple):
    capability: int
    suffix: str
    # For PTX, the first CUDA release whose driver can compile it. Empty for machine code.
    reader: str

    def __str__(self) -> str:
        return f"{'compute' if self.reader else 'sm'}_{self.capability}{self.suffix}"

    def runs_on(self, gpu: int, cuda: str) -> bool:
        if self.reader and cuda and numbers_in(self.reader) > numbers_in(cuda):
            return False
        if self.suffix == "a":
            return gpu == self.capability
        is_portable = bool(self.reader) and not self.suffix
        return gpu >= self.capability and (is_portable or gpu // 10 == self.capability // 10)


def check(stack: Stack, destination: Destination, knows_the_machine: bool) -> Iterator[Finding]:
    driver, cuda = native.describe_driver(destination)
    packages = [each for each in stack.gpu_packages if not stack.is_hidden(each)]
    releases = {each: release for each in packages if (release := cuda_release(stack, each))}
    for package, release in releases.items():
        if cuda and numbers_in(release)[0] > numbers_in(cuda)[0]:
            yield _needs_a_newer_driver(package, release, driver, cuda)
    yield from _unlike_torch(stack, releases)
    if destination.gpus and stack.installation:
        for gpu in destination.gpus:
            yield from _check_gpu(stack, packages, gpu, cuda)
        if not any(is_framework(each.name) for each in releases):
            yield from _built_for_cpus(stack, destination.gpus[0])
        elif any(each.name == "torch" for each in releases):
            yield from _companions_for_cpus(stack, releases, destination.gpus[0])
    elif destination.gpus and releases:
        for package, gpu in itertools.product(filter(_is_general, releases), destination.gpus):
            yield from filter(None, [_beyond_its_release(package, releases[package], gpu)])
        yield not_checked("the GPUs that kernels in an archive were compiled for", "Unpack it.")
    unknown = [
        what for what, is_known in (("driver", cuda), ("GPU", destination.gpus)) if not is_known
    ]
    if unknown and (releases or any(native.is_triton(each.name) for each in packages)):
        message = f"whether the stack suits the {' and the '.join(unknown)}"
        if knows_the_machine:
            yield not_checked(f"{message}, as there is none of NVIDIA's here")
        else:
            yield not_checked(message, "Give --driver and --gpu, or run `despina doctor` there.")


def _torch_setting(package: Package, name: str) -> str | None:
    """None if the file cannot be read."""
    try:
        with open(f"{package.root}/torch/version.py", encoding="utf-8", errors="replace") as file:
            match = re.search(_TORCH_SETTING.format(name), file.read(PIECE))
    except OSError:
        return None
    return match[1] if match else ""


def cuda_release(stack: Stack, package: Package) -> str:
    """The one that it was built with, such as "13.2" or "13". Empty if it does not say."""
    if package.name == "torch" and (release := _torch_setting(package, "cuda")):
        return release
    if package.name.startswith("nvidia") or package.is_conda:
        return ""  # These serve whichever package loads them.
    if match := re.search(r"\+cu(?:da)?(\d\d)\.?(\d)?", package.version):
        return ".".join(filter(None, match.groups()))
    if match := re.fullmatch(r"(?:jax|cupy)-cuda(\d\d)(?:x|-plugin|-pjrt)", package.name):
        return match[1]
    # A package may hold a build for each of several releases.
    needed = (name for file in stack.files_of(package) for name in file.needed)
    majors = (re.fullmatch(r"libcudart\b.*\.so\.(\d\d)\b.*", name) for name in needed)
    return min((match[1] for match in majors if match), default="")


def _needs_a_newer_driver(package: Package, release: str, driver: str, cuda: str) -> Finding:
    message = f"{package} is built for CUDA {release}, which {driver} cannot run"
    fix = (
        f"Upgrade the driver to {native.driver_branch_of(numbers_in(release)[0])} or later, "
        f"or install a build of {package.name} for CUDA {numbers_in(cuda)[0]}."
    )
    return Finding("driver-version", "error", message, (package.path,), fix)


def _unlike_torch(stack: Stack, releases: dict[Package, str]) -> Iterator[Finding]:
    """Its companions then refuse to start, and a requirement cannot name a build."""
    torch = next(iter(stack.named("torch")), None)
    if torch is None or torch not in releases or not stack.installation:
        return
    for package, release in releases.items():
        is_companion = package.name in _COMPANIONS
        if is_companion and numbers_in(release)[0] != numbers_in(releases[torch])[0]:
            message = f"{package} is built for CUDA {release}, but {torch} for {releases[torch]}"
            fix = "Install both from the same index."
            yield Finding("requirement-mismatch", "error", message, (package.path, torch.path), fix)


def _flags_in(path: str) -> set[Code]:
    flags = (match.groups() for match in matches_in(path, b"sm_", _ARCH_FLAG))
    return {Code(int(n), s.decode(), "10.0" if kind == b"compute" else "") for kind, n, s in flags}


def _compiled_code(stack: Stack, package: Package) -> Counter[frozenset[Code]]:
    """How many of its source files were compiled to each set of code."""
    counts: Counter[frozenset[Code]] = Counter()
    files = stack.files_of(package)
    for file in files:
        for count, codes in native.gpu_code(file.path):
            counts[frozenset(Code(*code) for code in codes)] += count
    if not counts and package.name == "torch" and _torch_setting(package, "cuda"):
        if flags := frozenset().union(*(_flags_in(file.path) for file in files)):
            counts[flags] = 1
    return counts


def _is_general(package: Package) -> bool:
    return is_framework(package.name) or package.name == "libtorch"


def _check_gpu(stack: Stack, packages: list[Package], gpu: str, cuda: str) -> list[Finding]:
    """Where a framework does not run, the rest does not matter."""
    # A server pulls in back ends for particular GPUs, and uses each only where it fits.
    backends = {name for p in packages if not _is_general(p) for name in p.required_names}
    others = [each for each in packages if not _is_general(each) and each.name not in backends]
    findings: list[Finding] = []
    for group in (filter(_is_general, packages), others):
        if all(each.is_gap for each in findings):
            findings += filter(None, (_lack_of_kernels(stack, each, gpu, cuda) for each in group))
    return findings


def _capability_of(gpu: str) -> int:
    return int(gpu[3:].rstrip("af"))


def _beyond_its_release(package: Package, release: str, gpu: str) -> Finding | None:
    """What follows from its CUDA release alone, where its kernels cannot be read."""
    major, minor = (*numbers_in(release), 99)[:2]
    known = [Code(_capability_of(each), "", "") for each in native.targets_of(major, minor)]
    capability = _capability_of(gpu)
    if not known or any(code.runs_on(capability, "") for code in known):
        return None
    # PTX may yet carry it to a later GPU.
    is_dropped = capability < min(known).capability
    reason = f"has dropped {gpu}" if is_dropped else f"came before {gpu}"
    message = f"{package} is built for CUDA {release}, which {reason}"
    fix = f"Install a build of {package.name} for {gpu}."
    severity = "error" if is_dropped else "warning"
    return Finding("unsupported-gpu", severity, message, (package.path,), fix)


def _lack_of_kernels(stack: Stack, package: Package, gpu: str, cuda: str) -> Finding | None:
    counts = _compiled_code(stack, package)
    if not counts and _is_general(package) and (release := cuda_release(stack, package)):
        unknown = not_checked(f"the GPUs that {package} is compiled for, as its files do not say")
        is_expected = package.name == "torch" and not stack.named("libtorch")
        return _beyond_its_release(package, release, gpu) or (unknown if is_expected else None)
    capability = _capability_of(gpu)
    fitting = (codes for codes in counts if any(code.runs_on(capability, cuda) for code in codes))
    # A framework has a few kernels for special GPUs, which do not make it run on those.
    is_general = _is_general(package)
    if not counts or sum(counts[codes] for codes in fitting) > is_general * counts.total() / 2:
        return None
    oldest = min(code.capability for codes in counts for code in codes)
    # NVIDIA's libraries keep most kernels in containers of their own, so only their floor shows.
    if package.name.startswith(("nvidia", "libcu", "cudnn")) and capability >= oldest:
        return None
    usual = sorted(counts.most_common(1)[0][0] if is_general else frozenset().union(*counts))
    message = f"{package} has no kernels for {gpu}: it is compiled for {' '.join(map(str, usual))}"
    fix = f"Install a build of {package.name} for {gpu}."
    if readers := [code.reader for code in usual if code.runs_on(capability, "")]:
        message += f", and its PTX needs the driver of CUDA {min(readers, key=numbers_in)}"
        fix = f"Upgrade the driver, or install a build of {package.name} for {gpu}."
    severity = "error" if is_general else "warning"
    return Finding("unsupported-gpu", severity, message, (package.path,), fix)


def _built_for_cpus(stack: Stack, gpu: str) -> Iterator[Finding]:
    for package in stack.named("torch")[:1]:
        if _torch_setting(package, "cuda") == "":
            message = f"{package} is built without CUDA, so it will not use the {gpu}"
            fix = "Install PyTorch's build for CUDA."
            yield Finding("cpu-only-build", "warning", message, (package.path,), fix)
    for package in stack.named("jaxlib")[:1]:
        has_plugin = any(JAX_PLUGIN.fullmatch(each.name) for each in stack.packages)
        if stack.is_whole and not has_plugin and not os.path.isdir(f"{package.root}/jax_plugins"):
            message = f"{package} has no CUDA plug-in beside it, so JAX will not use the {gpu}"
            fix = "Install jax[cuda13], or jax[cuda12] for a driver before 580."
            yield Finding("cpu-only-build", "warning", message, (package.path,), fix)


def _companions_for_cpus(stack: Stack, releases: dict[Package, str], gpu: str) -> Iterator[Finding]:
    for package in (each for name in _COMPANIONS for each in stack.named(name)[:1]):
        # torchaudio has few kernels of its own, and may have none.
        has_operators = package.name == "torchvision" and stack.files_of(package)
        lacks_kernels = package not in releases and not _compiled_code(stack, package)
        if package.version.endswith("+cpu") or (has_operators and lacks_kernels):
            message = f"{package} is built without CUDA, so its operators fail on the {gpu}"
            fix = "Install it from the same index as torch."
            yield Finding("cpu-only-build", "warning", message, (package.path,), fix)
