"""What the replay of the loader reports, and how to say it."""

from __future__ import annotations

import enum
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from despina.toolchain.facts import native
from despina.toolchain.report import Finding, abridge
from despina.toolchain.stack.members import GPU_LIBRARY, Stack


class Kind(enum.IntEnum):
    NO_LIBRARY = 0
    REFUSED = 1
    NO_VERSION = 2
    NO_SYMBOL = 3
    NO_ROOM = 4


class Place(NamedTuple):
    path: str
    origin: str


@dataclass
class Failure:
    """src/toolchain/load/link_map.h explains the fields."""

    kind: Kind
    requester: str
    name: str
    winner: Place
    rival: Place
    detail: str
    symbols: list[str]
    dependencies: list[str]


def tidy(path: str) -> str:
    """Without the `..` that search paths are full of."""
    folder, name = os.path.split(path)
    has_detour = "/../" in path or "/./" in path or path.startswith(".")
    return os.path.join(os.path.realpath(folder), name) if has_detour else os.path.normpath(path)


def failures_in(rows: Sequence[Any]) -> list[Failure]:
    def place(path: str, origin: str) -> Place:
        return Place(path and tidy(path), origin)

    return [
        Failure(Kind(kind), by and tidy(by), name, place(*winner), place(*rival), *rest)
        for kind, by, name, winner, rival, *rest in rows
    ]


def cause_of(failure: Failure, stack: Stack) -> object:
    """Failures with one cause make one finding."""
    if failure.winner.path:
        return os.path.realpath(failure.winner.path)
    return failure.name or stack.owner_of(failure.requester) or failure.requester


def describe(failure: Failure, roots: list[str], stack: Stack) -> Finding:
    """`roots` are the files that will not load because of it."""
    rule, problem, fix = _DESCRIBERS[failure.kind](failure, stack)
    others = [os.path.basename(root) for root in roots if root != failure.requester]
    if others and failure.requester:
        problem += f". That stops {abridge(others, 2)}"
    paths = (failure.requester, failure.winner.path, failure.rival.path, *roots)
    return Finding(rule, "error", problem, tuple(dict.fromkeys(filter(None, paths))), fix)


def _with_owner(path: str, stack: Stack) -> str:
    owner = stack.owner_of(path)
    return f"{path} of {owner}".rstrip() if owner else path


def _contest(failure: Failure, stack: Stack, lack: str) -> str:
    winner = _with_owner(failure.winner.path, stack)
    text = f"the loader takes {winner} ({failure.winner.origin}), which {lack}"
    if not failure.rival.path:
        return text
    why = f"{failure.rival.origin} comes later" if failure.rival.origin else "it is not searched"
    if failure.winner.origin.startswith("loaded earlier"):
        why = "a name is loaded only once"
    return f"{text}; {_with_owner(failure.rival.path, stack)} would serve, but {why}"


def _remedy_for_contest(failure: Failure, stack: Stack) -> str:
    winner, rival = failure.winner, failure.rival
    folder = os.path.dirname(winner.path)
    if rival.path and "LD_PRELOAD" in winner.origin:
        return f"Take {winner.path} out of LD_PRELOAD."
    if rival.path and "LD_LIBRARY_PATH" in winner.origin:
        return (
            f"Take {folder} out of LD_LIBRARY_PATH, or put {os.path.dirname(rival.path)} before it."
        )
    if rival.path:
        return f"Upgrade or remove the copy in {folder}, or set LD_PRELOAD to {rival.path}."
    user = stack.owner_of(failure.requester)
    provider = stack.owner_of(winner.path)
    wanted = f"the {provider.name if provider else failure.name} that {user.name if user else 'it'}"
    return f"Install {wanted} was built against, or a newer one."


def _no_library(failure: Failure, stack: Stack) -> tuple[str, str, str]:
    problem = f"{failure.requester} needs {failure.name}, which the loader does not find"
    if failure.rival.path:
        problem += f"; nothing leads it to {_with_owner(failure.rival.path, stack)}"
        fix = f"Add {os.path.dirname(failure.rival.path)} to LD_LIBRARY_PATH."
        return "missing-library", problem, fix
    stem = failure.name.partition(".so")[0] + ".so"
    others = [file for file in stack.native_files if file.name.startswith(stem)]
    user = stack.owner_of(failure.requester)
    fix = f"Install the package that provides {failure.name}"
    if others:
        problem += f"; there is only {_with_owner(others[0].path, stack)}"
    if user and (others or GPU_LIBRARY.fullmatch(failure.name)):
        fix += f", or a build of {user.name} for the libraries that are here"
    return "missing-library", problem, fix + "."


def _refused(failure: Failure, stack: Stack) -> tuple[str, str, str]:
    if not failure.requester:
        problem = f"{failure.winner.path} {failure.detail}"
    else:
        contest = _contest(failure, stack, failure.detail)
        problem = f"{failure.requester} needs {failure.name}, and {contest}"
    fix = _remedy_for_contest(failure, stack) if failure.rival.path else "Reinstall its package."
    return "refused-library", problem, fix


def _no_version(failure: Failure, stack: Stack) -> tuple[str, str, str]:
    contest = _contest(failure, stack, "lacks it")
    problem = f"{failure.requester} needs version {failure.detail} of {failure.name}, and {contest}"
    is_runtime = failure.detail.startswith(("GLIBC_", "GLIBCXX_", "CXXABI_"))
    rule = "glibc-version" if is_runtime else "missing-symbol"
    return rule, problem, _remedy_for_contest(failure, stack)


def _no_symbol(failure: Failure, stack: Stack) -> tuple[str, str, str]:
    symbol = failure.symbols[0]
    plain = native.demangle(symbol).partition("(")[0]
    if plain != symbol and len(plain) < 80:
        symbol += f" ({plain})"
    problem = f"{failure.requester} needs {abridge([symbol, *failure.symbols[1:]], 1)}"
    if failure.winner.path:
        problem += f", and {_contest(failure, stack, 'lacks it')}"
        return "missing-symbol", problem, _remedy_for_contest(failure, stack)
    user = stack.owner_of(failure.requester)
    name = user.name if user else "it"
    if failure.symbols[0].lstrip("_").startswith("Py"):
        fix = f"Reinstall {name} with this Python: it was built for another."
        return "missing-symbol", f"{problem}, which this Python lacks", fix
    suspects = [
        path
        for path in map(tidy, failure.dependencies)
        if stack.owner_of(path) or GPU_LIBRARY.fullmatch(os.path.basename(path))
    ]
    # The likeliest is the one whose name the symbol starts with, as in libnccl and ncclCommInit.
    suspects.sort(key=lambda path: os.path.basename(path)[3:6].lower() not in plain[:12].lower())
    problem += ", which no loaded library defines"
    if suspects:
        problem += f"; it loads {abridge([_with_owner(path, stack) for path in suspects], 1)}"
    fix = (
        f"Install a build of {name} for the libraries that are here, or the ones it was built for."
    )
    return "missing-symbol", problem, fix


def _no_room(failure: Failure, stack: Stack) -> tuple[str, str, str]:
    path = failure.winner.path
    problem = (
        f"{path} needs {int(failure.detail):,} bytes of static TLS, "
        "for which a running program has no room"
    )
    return "refused-library", problem, f"Set LD_PRELOAD to {path}, so that it loads at the start."


_DESCRIBERS = {
    Kind.NO_LIBRARY: _no_library,
    Kind.REFUSED: _refused,
    Kind.NO_VERSION: _no_version,
    Kind.NO_SYMBOL: _no_symbol,
    Kind.NO_ROOM: _no_room,
}
