"""Whether the files that each package of the stack installed are there, its own and unchanged."""

from __future__ import annotations

import hashlib
import itertools
import os
import posixpath
import re
import stat
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from despina.toolchain.archives import PIECE
from despina.toolchain.facts import Package, Recorded, native
from despina.toolchain.installation import folders_named_in
from despina.toolchain.packages import normalise
from despina.toolchain.report import Finding, abridge, not_checked
from despina.toolchain.stack.members import Stack

LIBRARY_NAME = re.compile(r".*\.so(\.[\d.]+)?")
_METADATA = re.compile(r"\.(dist|egg)-info(/|$)")
# Many wheels ship these at the top by mistake, and nothing imports them.
_STRAY = re.compile(r"(tests?|docs?|examples?|benchmarks?|scripts|tools|build)/|[^/]*$")
_GONE, _CHANGED = "is gone", "has changed"
_MOST_THREADS = 8


def _is_module_of(package: Package, name: str) -> bool:
    return name.endswith(".so") or normalise(name.removesuffix(".py")) == package.name


def _payload(package: Package) -> Iterator[tuple[str, Recorded]]:
    """Scripts outside the package folder are left out: moving an environment rewrites them."""
    for file in package.files:
        is_stray = _STRAY.match(file.name) and not _is_module_of(package, file.name)
        if not (is_stray or file.name.startswith(("../", "/")) or _METADATA.search(file.name)):
            yield package.path_of(file), file


def _differ(first: Recorded, second: Recorded) -> bool:
    if first.digest and first.algorithm == second.algorithm:
        return first.digest != second.digest
    return not first.size == second.size == 0


def _shared_files(stack: Stack) -> dict[tuple[Package, Package], list[str]]:
    claims: dict[str, list[tuple[Package, Recorded]]] = defaultdict(list)
    for package in stack.members:
        for path, file in _payload(package):
            claims[path].append((package, file))
    # conda keeps a record of its own beside the one that pip would have written.
    wrapped = {
        (package, posixpath.dirname(package.path_of(file)))
        for package in stack.packages
        for file in (package.files if package.is_conda else ())
        if _METADATA.search(file.name)
    }
    members = set(stack.members)
    shared: dict[tuple[Package, Package], list[str]] = defaultdict(list)
    for package in stack.packages:
        for path, file in _payload(package):
            for other, claim in claims.get(path, ()):
                is_one = (
                    package is other or {(package, other.path), (other, package.path)} & wrapped
                )
                is_counted = package in members and package.path < other.path
                is_basic = package.is_conda and other not in stack.gpu_packages
                if not is_one and not is_counted and not is_basic and _differ(file, claim):
                    shared[other, package].append(path)
    return shared


def _recorded_twice(stack: Stack) -> Iterator[tuple[Package, Package]]:
    """Even where no list of files shows an overlap, one folder cannot hold both."""
    recorded = [each for each in stack.gpu_packages if each.version and not each.is_conda]
    for first, second in itertools.combinations(recorded if stack.is_whole else (), 2):
        is_same = first.name == second.name or all(map(native.is_triton, (first.name, second.name)))
        if is_same and first.root == second.root and str(first) != str(second):
            yield first, second


def check_owners(stack: Stack) -> Iterator[Finding]:
    shared = _shared_files(stack)
    for first, second in _recorded_twice(stack):
        if (first, second) not in shared and (second, first) not in shared:
            message = f"{first.root} has the records of both {first} and {second}"
            fix = "Uninstall until neither is left, and then install one."
            yield Finding(
                "conflicting-packages", "warning", message, (first.path, second.path), fix
            )
    for (first, second), paths in shared.items():
        paths.sort(key=_least_first)
        names = [f"conda's {each}" if each.is_conda else str(each) for each in (first, second)]
        message = f"{' and '.join(names)} have overwritten each other in {abridge(paths, 1)}"
        fix = "Uninstall both, as each takes the other's files along, and then install one."
        severity = "error" if _is_code(paths[0]) else "warning"
        yield Finding("conflicting-packages", severity, message, (first.path, second.path), fix)


def _is_code(path: str) -> bool:
    return path.endswith(".py") or bool(LIBRARY_NAME.fullmatch(path))


def _least_first(path: str) -> tuple[bool, bool, str]:
    """Libraries come first, then Python's files."""
    return not LIBRARY_NAME.fullmatch(path), not path.endswith(".py"), path


def _fault_of(path: str, file: Recorded) -> str:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return _CHANGED if file.digest else ""
        is_resized = file.size is not None and file.size != status.st_size
        if is_resized or (file.digest and _digest_of(path, file.algorithm) != file.digest):
            return _CHANGED
        return ""
    except (FileNotFoundError, NotADirectoryError):
        return "" if os.path.islink(path) and not file.digest and file.size is None else _GONE
    except (OSError, ValueError):
        return ""  # The scan has reported what cannot be read.


def _digest_of(path: str, algorithm: str) -> bytes:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with open(path, "rb", buffering=0) as file:
        while piece := file.read(PIECE):
            digest.update(piece)
    return digest.digest()


def _faults_among(files: list[tuple[str, Recorded]], pool: ThreadPoolExecutor) -> dict[str, str]:
    """Hashing leaves Python's lock, which pays only for large files."""
    is_large = {path: LIBRARY_NAME.fullmatch(path) or (f.size or 0) > PIECE for path, f in files}
    started = {path: pool.submit(_fault_of, path, file) for path, file in files if is_large[path]}
    faults = {path: _fault_of(path, file) for path, file in files if path not in started}
    return faults | {path: future.result() for path, future in started.items()}


def check_files(stack: Stack) -> Iterator[Finding]:
    contested = {path for paths in _shared_files(stack).values() for path in paths}
    files = {
        package: [each for each in _payload(package) if each[0] not in contested]
        for package in stack.members
        if not package.is_repackaged
        # Outside an environment, a record may be apart from its files.
        and (stack.is_whole or any(os.path.lexists(path) for path, _ in _payload(package)))
    }
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        faults = _faults_among([each for listed in files.values() for each in listed], pool)
    for package, listed in files.items():
        for fault in (_GONE, _CHANGED):
            paths = sorted((path for path, _ in listed if faults[path] == fault), key=_least_first)
            if fault == _GONE:  # These have a rule of their own.
                paths = [path for path in paths if not native.is_tool_name(os.path.basename(path))]
            if paths:
                yield _damage(package, fault, paths)
    if stack.is_whole:
        yield from _lost_checkouts(stack)
    recorded = {package.name for package in stack.packages if package.files}
    unrecorded = [str(p) for p in files if p.name not in recorded and not p.is_conda]
    if unrecorded and stack.is_whole:
        yield not_checked(f"the files of {abridge(unrecorded)}, as no record lists them")


def _lost_checkouts(stack: Stack) -> Iterator[Finding]:
    """An editable install records only the files that point to its source."""
    for package in stack.gpu_packages:
        pointers = (package.path_of(file) for file in package.files if "/" not in file.name)
        folders = [folder for path in pointers for folder in folders_named_in(path)]
        if folders and not any(os.path.exists(f) or os.path.exists(f"{f}.py") for f in folders):
            message = f"{package} was installed from {folders[0]}, which is gone"
            fix = f"Put the checkout back, or reinstall {package.name}."
            yield Finding("missing-file", "error", message, (folders[0], package.path), fix)


def _damage(package: Package, fault: str, paths: list[str]) -> Finding:
    others = f"; the same goes for {len(paths) - 1:,} more" if len(paths) > 1 else ""
    message = f"{paths[0]} {fault} since {package} installed it{others}"
    if package.is_conda:
        fix = f"Reinstall {package.name} with conda's --force-reinstall."
    else:
        fix = f"Run `pip install --force-reinstall --no-deps {package.name}=={package.version}`."
    if fault == _CHANGED:
        return Finding("changed-file", "warning", message, tuple(paths), fix)
    severity = "error" if _is_code(paths[0]) else "warning"
    return Finding("missing-file", severity, message, tuple(paths), fix)
