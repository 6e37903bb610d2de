"""`triton.runtime.cache`: folders of files by key, which libraries use and PyTorch bundles.

Despina's own compiled code is not kept through these, but for the binaries that Inductor loads.
"""

from __future__ import annotations

import base64
import contextlib
import functools
import hashlib
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from despina._native import runtime as native
from despina.compat import knobs
from despina.errors import ToolError

if TYPE_CHECKING:
    from despina.compiler import ASTSource, CompiledKernel

__all__ = ["knobs", "triton_key"]

_GROUP = "__grp__"


class CacheManager(ABC):
    """The files of one key. A group is a list of them, which is found whole or not at all."""

    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        self.key = key

    @abstractmethod
    def get_file(self, filename: str) -> str | None: ...

    @abstractmethod
    def put(self, data: Any, filename: str, binary: bool = True) -> str: ...

    @abstractmethod
    def get_group(self, filename: str) -> dict[str, str] | None: ...

    @abstractmethod
    def put_group(self, filename: str, group: Mapping[str, str]) -> str: ...


def _as_bytes(data: Any) -> bytes:
    return data if isinstance(data, bytes) else str(data).encode()


def _members(path: str | None) -> Any:
    """What a group's file lists, or None if it is absent or damaged."""
    try:
        return json.loads(Path(path).read_bytes())["child_paths"] if path else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


class FileCacheManager(CacheManager):
    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        super().__init__(key)
        folders = knobs.cache
        root = folders.dump_dir if dump else folders.override_dir if override else folders.dir
        if not root:
            raise RuntimeError("there is no cache folder; set TRITON_CACHE_DIR")
        self.cache_dir = os.path.join(root, key)
        self.lock_path = os.path.join(self.cache_dir, "lock")
        if dump or not override:
            os.makedirs(self.cache_dir, exist_ok=True)

    def _make_path(self, filename: str) -> str:
        return os.path.join(self.cache_dir, filename)

    def has_file(self, filename: str) -> bool:
        return os.path.exists(self._make_path(filename))

    def get_file(self, filename: str) -> str | None:
        return self._make_path(filename) if self.has_file(filename) else None

    def put(self, data: Any, filename: str, binary: bool = True) -> str:
        path = self._make_path(filename)
        if not native.publish_file(os.fsencode(path), _as_bytes(data)):
            raise OSError(f"cannot write {path}")
        return path

    def get_group(self, filename: str) -> dict[str, str] | None:
        paths = _members(self.get_file(_GROUP + filename))
        is_whole = isinstance(paths, dict) and all(map(os.path.exists, paths.values()))
        return paths if is_whole else None

    def put_group(self, filename: str, group: Mapping[str, str]) -> str:
        return self.put(json.dumps({"child_paths": dict(group)}), _GROUP + filename)


class RemoteCacheBackend(ABC):
    def __init__(self, key: str) -> None:
        self._key = key

    @abstractmethod
    def get(self, filenames: list[str]) -> dict[str, bytes]: ...

    @abstractmethod
    def put(self, filename: str, data: bytes) -> None: ...


class RedisRemoteCacheBackend(RemoteCacheBackend):
    def __init__(self, key: str) -> None:
        import redis

        super().__init__(key)
        self._server = redis.Redis(host=knobs.redis.host, port=knobs.redis.port)

    def _name(self, filename: str) -> str:
        return str(knobs.redis.key_format.format(key=self._key, filename=filename))

    def get(self, filenames: list[str]) -> dict[str, bytes]:
        found = zip(filenames, self._server.mget(list(map(self._name, filenames))), strict=True)
        return {filename: data for filename, data in found if data is not None}

    def put(self, filename: str, data: bytes) -> None:
        self._server.set(self._name(filename), data)


class RemoteCacheManager(CacheManager):
    """Keeps files in `knobs.cache.remote_manager_class`, and hands out local copies."""

    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        super().__init__(key)
        if knobs.cache.remote_manager_class is None:
            raise RuntimeError("a RemoteCacheManager needs TRITON_REMOTE_CACHE_BACKEND")
        self._remote = None if override or dump else knobs.cache.remote_manager_class(key)
        self._local = FileCacheManager(key, override, dump)

    def _fetch(self, filenames: list[str]) -> dict[str, str]:
        if self._remote is None:
            return {name: path for name in filenames if (path := self._local.get_file(name))}
        fetched = self._remote.get(filenames)
        return {name: self._local.put(fetched[name], name) for name in filenames if name in fetched}

    def get_file(self, filename: str) -> str | None:
        return self._fetch([filename]).get(filename)

    def put(self, data: Any, filename: str, binary: bool = True) -> str:
        if self._remote is not None:
            self._remote.put(filename, _as_bytes(data))
        return self._local.put(data, filename)

    def get_group(self, filename: str) -> dict[str, str] | None:
        names = _members(self.get_file(_GROUP + filename))
        if names is None:
            return None
        paths = self._fetch(list(names))
        return paths if len(paths) == len(names) else None

    def put_group(self, filename: str, group: Mapping[str, str]) -> str:
        return self.put(json.dumps({"child_paths": sorted(group)}), _GROUP + filename)


def _base32(key: str) -> str:
    """The name of a key's folder. The key is hexadecimal."""
    return base64.b32encode(bytes.fromhex(key)).decode().rstrip("=")


def get_cache_manager(key: str, **purpose: bool) -> CacheManager:
    return (knobs.cache.manager_class or FileCacheManager)(_base32(key), **purpose)


get_override_manager = functools.partial(get_cache_manager, override=True)
get_dump_manager = functools.partial(get_cache_manager, dump=True)


@functools.cache
def triton_key() -> str:
    """Changes whenever Despina does, in its native core or in its Python."""
    digest = hashlib.sha256(native.build_id().encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return f"despina-{digest.hexdigest()}"


def get_cache_key(
    src: ASTSource, backend: Any, backend_options: Any, env_vars: Mapping[str, str]
) -> str:
    parts = triton_key(), src.hash(), backend.hash(), backend_options.hash()
    return f"{'-'.join(parts)}-{sorted(env_vars.items())}"


class SharedTimings:
    """A copy of one tuning's timings where Triton's cache is bundled or kept on a server.

    That may be out of reach or damaged, which costs only the time to tune again.
    """

    def __init__(self, kernel: str, subject: str) -> None:
        self._filename = f"{kernel[:150]}.autotune.json"
        self._manager: CacheManager | None = None
        self._timings: dict[str, Any] = {}
        if not (os.environ.get("TRITON_CACHE_DIR") or knobs.cache.manager_class):
            return
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            self._manager = get_cache_manager(native.digest(subject))
            if path := self._manager.get_file(self._filename):
                self._timings = dict(json.loads(Path(path).read_bytes())["configs_timings"])

    def load(self, candidate: str) -> Any:
        return self._timings.get(candidate)

    def store(self, candidate: str, timing: Any) -> None:
        if self._manager is None or self._timings.get(candidate) == timing:
            return
        self._timings[candidate] = timing
        text = json.dumps({"configs_timings": list(self._timings.items())}, default=float)
        with contextlib.suppress(OSError):
            self._manager.put(text, self._filename, binary=False)


def offer_to_inductor(kernel: CompiledKernel) -> None:
    """Leaves the cubin where Inductor's own launcher looks. Finding none, it uses ours."""
    if not os.environ.get("TRITON_CACHE_DIR") or not kernel.asm.gpu_code().has_ptxas():
        return
    name = kernel.src.name[:150]
    with contextlib.suppress(ToolError, OSError):
        # Either way the assembling is done here, in one of Inductor's many workers.
        files = {f"{name}.cubin": kernel.asm["cubin"]}
        if not kernel.has_plain_interface:
            return
        metadata = kernel.metadata._asdict() | {"target": kernel.target._asdict()}
        files[f"{name}.json"] = json.dumps(metadata)
        manager = FileCacheManager(_base32(kernel.hash))
        group = {filename: manager.put(data, filename) for filename, data in files.items()}
        manager.put_group(f"{name}.json", group)
        kernel.metadata_group = group


def overriding_file(kernel: CompiledKernel) -> str | None:
    """The PTX in the kernel's folder of TRITON_OVERRIDE_DIR, which is named as its dump's is."""
    folder = Path(knobs.cache.override_dir, kernel.hash)
    if (path := folder / f"{kernel.src.name}.ptx").exists():
        print(f"Overriding kernel with file {path}")
        return str(path)
    if other := next(folder.glob(f"{kernel.src.name}.*"), None):
        raise NotImplementedError(f"only PTX can override a kernel, not {other}")
    return None
