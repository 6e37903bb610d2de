"""Whether each package of the stack has what it requires."""

from __future__ import annotations

from collections.abc import Iterator

from despina.toolchain.facts import Package, Requirement, native, numbers_in
from despina.toolchain.report import Finding
from despina.toolchain.stack.members import JAX_PLUGIN, Stack, is_framework, is_gpu_package

_RULE = "requirement-mismatch"
_FOR_DEVELOPERS = ("bench", "build", "ci", "dev", "doc", "example", "lint", "min", "test", "tutor")


def check(stack: Stack) -> Iterator[Finding]:
    # conda has solved for its own records, whose names and versions are not pip's.
    packages = [each for each in stack.members if not each.is_conda and not stack.is_hidden(each)]
    optional = {package: stack.index.optional_requirements(package) for package in packages}
    asked = _extras_asked_for(packages, optional)
    for package in packages:
        needs = list(package.requirements)
        for extra in sorted(asked.get(package.name, ())):
            needs += optional[package].get(extra, [])
        yield from _unmet(stack, package, needs)
        yield from _outside_every_extra(stack, package, needs, optional[package])
    yield from _jax_plugins(stack, optional)


def _extras_asked_for(
    packages: list[Package], optional: dict[Package, dict[str, list[Requirement]]]
) -> dict[str, set[str]]:
    asked: dict[str, set[str]] = {}
    by_name = {package.name: package for package in packages}
    waiting = [requirement for package in packages for requirement in package.requirements]
    while waiting:
        requirement = waiting.pop()
        for extra in requirement.extras - asked.setdefault(requirement.name, set()):
            asked[requirement.name].add(extra)
            if requirement.name in by_name:
                waiting += optional[by_name[requirement.name]].get(extra, [])
    return asked


def _installed(stack: Stack, name: str) -> list[Package]:
    """All that might be imported: wheels that lie together may offer several releases."""
    found = stack.named(name)
    return [
        each for each in found if each.version and not each.is_conda and not stack.is_hidden(each)
    ]


def _allows(requirement: Requirement, packages: list[Package]) -> bool:
    from packaging.specifiers import SpecifierSet
    from packaging.version import InvalidVersion

    allowed = SpecifierSet(requirement.specifier)
    try:
        return not allowed or any(allowed.contains(p.version, prereleases=True) for p in packages)
    except InvalidVersion:
        return False


def _unmet(stack: Stack, package: Package, needs: list[Requirement]) -> Iterator[Finding]:
    missing = []
    for requirement in needs:
        installed = _installed(stack, requirement.name)
        if installed:
            if not _allows(requirement, installed) and _matters(stack, package, installed[0]):
                yield _mismatch(stack, package, requirement, installed[0], "")
        elif other := _unfit_stand_in(stack, requirement):
            yield _mismatch(stack, package, requirement, other, "")
        elif not stack.named(requirement.name) and _is_missed(stack, package, requirement.name):
            missing.append(str(requirement))
    if missing:
        message = f"{package} requires {', '.join(missing)}, which is not installed"
        fix = f"Install that, or reinstall {package.name} with its dependencies."
        yield Finding("missing-requirement", "warning", message, (package.path,), fix)


def _matters(stack: Stack, package: Package, required: Package) -> bool:
    if package.is_repackaged:
        return required in stack.gpu_packages
    return required in stack.members or is_gpu_package(package.name)


def _unfit_stand_in(stack: Stack, requirement: Requirement) -> Package | None:
    """Triton goes by several names, whose builds of one release serve alike."""
    if not native.is_triton(requirement.name):
        return None
    names = sorted({each.name for each in stack.gpu_packages if native.is_triton(each.name)})
    others = [each for name in names for each in _installed(stack, name)]
    is_pinned = requirement.specifier.startswith("==")
    releases = [numbers_in(each.version) for each in others]
    if _allows(requirement, others) or (
        is_pinned and numbers_in(requirement.specifier) in releases
    ):
        return None
    return next(iter(others), None)


def _is_missed(stack: Stack, package: Package, name: str) -> bool:
    if not stack.is_whole or package.is_repackaged:
        return False
    if native.is_triton(name):
        return not any(native.is_triton(p.name) or p.name == "despina" for p in stack.packages)
    return is_gpu_package(package.name) or is_gpu_package(name) or package not in stack.gpu_packages


def _outside_every_extra(
    stack: Stack, package: Package, needs: list[Requirement], optional: dict[str, list[Requirement]]
) -> Iterator[Finding]:
    """Nothing records the extras that the user asked for, so only what suits none is a fault."""
    choices: dict[str, list[tuple[str, Requirement]]] = {}
    for extra, requirements in optional.items():
        if any(word.startswith(_FOR_DEVELOPERS) for word in extra.split("-")):
            continue
        for requirement in requirements:
            choices.setdefault(requirement.name, []).append((extra, requirement))
    for name in sorted(choices.keys() - {each.name for each in needs if each.specifier}):
        installed = _installed(stack, name)
        matters = is_framework(name) or (is_framework(package.name) and is_gpu_package(name))
        if installed and matters and not any(_allows(r, installed) for _, r in choices[name]):
            extra, requirement = choices[name][0]
            yield _mismatch(stack, package, requirement, installed[0], extra)


def _mismatch(
    stack: Stack, package: Package, requirement: Requirement, installed: Package, extra: str
) -> Finding:
    name = requirement.name
    is_linked = is_framework(package.name) or bool(stack.files_of(package))
    shares_internals = (
        native.is_triton(name) or name == "jaxlib" or (is_framework(name) and is_linked)
    )
    subject = f"{package.name}[{extra}] {package.version}" if extra else package
    message = f"{subject} requires {requirement}, but {installed} is installed"
    fix = f"Install {requirement}, or a {package.name} that was made for {installed}."
    severity = "error" if shares_internals else "warning"
    return Finding(_RULE, severity, message, (package.path, installed.path), fix)


def _release(package: Package) -> list[str]:
    return package.version.partition("+")[0].split(".")[:3]


def _is_a_set_of_jaxs(stack: Stack, extra: list[Requirement]) -> bool:
    """Whether the extra asks for a jaxlib and a plug-in, and for the ones that are here."""
    parts = [each for each in extra if each.name == "jaxlib" or JAX_PLUGIN.fullmatch(each.name)]
    pins = [each for each in parts if each.specifier.startswith("==") and each.name == "jaxlib"]
    are_here = all(_allows(each, _installed(stack, each.name)) for each in parts)
    return bool(pins) and len(parts) > 1 and are_here


def _jax_plugins(
    stack: Stack, optional: dict[Package, dict[str, list[Requirement]]]
) -> Iterator[Finding]:
    """No metadata ties a plug-in to jaxlib, but JAX refuses one of another release."""
    names = sorted({each.name for each in stack.packages if JAX_PLUGIN.fullmatch(each.name)})
    plugins = [found[0] for name in names if len(found := _installed(stack, name)) == 1]
    jaxlibs = _installed(stack, "jaxlib")
    extras = (each for jax in _installed(stack, "jax") for each in optional[jax].values())
    is_meant = any(_is_a_set_of_jaxs(stack, extra) for extra in extras)
    for plugin in () if is_meant else plugins:
        if len(jaxlibs) == 1 and _release(plugin) != _release(jaxlibs[0]):
            message = f"{plugin} works only with its own release of jaxlib, not {jaxlibs[0]}"
            fix = f"Install {plugin.name}=={jaxlibs[0].version}."
            yield Finding(_RULE, "error", message, (plugin.path, jaxlibs[0].path), fix)
    for_cuda = [each for each in plugins if "cuda" in each.name and each.name.endswith("-pjrt")]
    if len(for_cuda) > 1 and stack.installation:
        message = f"{' and '.join(map(str, for_cuda))} both register JAX's CUDA platform"
        fix = "Uninstall the plug-in and the pjrt package of the CUDA release that is not wanted."
        paths = tuple(each.path for each in for_cuda)
        yield Finding("conflicting-packages", "error", message, paths, fix)
