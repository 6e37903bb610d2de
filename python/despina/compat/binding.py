"""The steps of a launch, for tuners and warm-ups that take them one at a time.

Triton keeps them in `fn.device_caches[device]`. What is compiled through them, under the key that
they give, is what a launch then finds.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from despina import devices
from despina.compat.backends import BaseBackend, make_backend
from despina.compiler import ASTSource, CompiledKernel, KernelOptions
from despina.devices import HOST, GPUTarget
from despina.runtime.specialisation import LETTERS, Specialisation, pair_of

Pair = tuple[Any, Any]


class _KernelTable(dict[Any, Any]):
    """The kernels of one device. A launch compiles again any that is taken out."""

    def __init__(self, forget: Callable[[], None]) -> None:
        self._forget = forget

    def clear(self) -> None:
        super().clear()
        self._forget()

    def __delitem__(self, key: Any) -> None:
        super().__delitem__(key)
        self._forget()

    def pop(self, key: Any, *default: Any) -> Any:
        self._forget()
        return super().pop(key, *default)


class _Keys(dict[Any, Any]):
    """Triton's memo of keys. Here it tells `compute_cache_key` whose keys they are."""

    def __init__(self, fn: Any, device: int) -> None:
        self.fn = fn
        self.device = device


def _device_named(device: Any) -> int:
    """Libraries give a torch.device, or a number, which is 0 too where there is no GPU."""
    if getattr(device, "type", None) == "cpu" or devices.default_device() == HOST:
        return HOST
    index = getattr(device, "index", device)
    return devices.current_gpu() if index is None else int(index)


def _entry(fn: Any, kernels: dict[Any, Any], device: int) -> tuple[Any, ...]:
    def binder(*args: Any, **kwargs: Any) -> tuple[dict[str, Any], list[Pair], dict[str, Any]]:
        values, found, options, _, _ = fn._dispatcher.describe(*args, **kwargs)
        pairs = list(map(pair_of, values, found))
        for parameter, (kind, facts) in zip(fn.params, pairs, strict=True):
            pairs[parameter.num] = parameter.spelling_of(kind), facts
        return dict(zip(fn.arg_names, values, strict=True)), pairs, options

    target = devices.target_of(device)
    return kernels, _Keys(fn, device), target, make_backend(target), binder


class DeviceCaches(dict[int, tuple[Any, ...]]):
    """For each device: its kernels, a memo of keys, the target, the back end and the binder."""

    def __init__(self, fn: Any) -> None:
        self._fn = fn

    def __getitem__(self, device: Any) -> tuple[Any, ...]:
        return self.entry(_device_named(device))

    def entry(self, device: int) -> tuple[Any, ...]:
        """The host shares the first GPU's table, and `use_device` may have changed its target."""
        index = max(device, 0)
        if index not in self:
            kernels = _KernelTable(self._fn._dispatcher.forget)
            self.setdefault(index, _entry(self._fn, kernels, device))
        entry = super().__getitem__(index)
        if (entry[1].device, entry[2]) != (device, devices.target_of(device)):
            entry = self[index] = _entry(self._fn, entry[0], device)
        return entry

    def clear(self) -> None:
        super().clear()
        self._fn._dispatcher.forget()

    def __delitem__(self, device: int) -> None:
        super().__delitem__(device)
        self._fn._dispatcher.forget()


def kernels_of(fn: Any, device: int) -> dict[Any, CompiledKernel]:
    """Tests replace `device_caches` by a defaultdict, to count compilations."""
    caches = fn.device_caches
    entry = caches.entry(device) if isinstance(caches, DeviceCaches) else caches[max(device, 0)]
    return entry[0]


def create_binder(fn: Any) -> tuple[Any, ...]:
    return _entry(fn, _KernelTable(fn._dispatcher.forget), devices.default_device())


def _unpaired(kind: Any, facts: Any) -> tuple[Any, Any]:
    """The inverse of `pair_of`: a value, which matters only for constants, and a finding."""
    if not isinstance(kind, str):
        parts = list(map(_unpaired, kind, facts))
        make = getattr(kind, "_make", tuple)
        return make(part[0] for part in parts), [part[1] for part in parts]
    if kind == "constexpr":
        return facts, (kind, 0)
    return None, (kind, sum(fact for fact, letter in LETTERS.items() if letter in (facts or "")))


def specialisation_of(
    fn: Any, pairs: Sequence[Pair], options: Mapping[str, Any], device: int
) -> Specialisation:
    parts = [_unpaired(*pair) for pair in pairs[: len(fn.params)]]
    values, found = [part[0] for part in parts], [part[1] for part in parts]
    return fn._specialise(values, found, dict(options), device)


def compute_cache_key(
    kernel_key_cache: Any, specialization: Sequence[Pair], options: Mapping[str, Any]
) -> str:
    if not isinstance(kernel_key_cache, _Keys):
        return f"{specialization}{options}"
    fn, device = kernel_key_cache.fn, kernel_key_cache.device
    return specialisation_of(fn, specialization, options, device).key


def pack_args(
    fn: Any,
    backend: BaseBackend,
    kwargs: Mapping[str, Any],
    bound_args: Mapping[str, Any],
    specialization: Sequence[Pair],
    options: Mapping[str, Any],
) -> tuple[KernelOptions, dict[str, Any], dict[Any, Any], dict[Any, Any]]:
    """A launch's options, and the signature, constants and attributes of its ASTSource."""
    wanted = specialisation_of(fn, specialization, options, _device_of(backend.target))
    return wanted.options, wanted.signature, wanted.constants, wanted.attributes


def _device_of(target: GPUTarget) -> int:
    if target == devices.target_of(HOST):
        return HOST
    return devices.current_gpu()


def compile(
    fn: Any,
    src: ASTSource,
    target: GPUTarget | None = None,
    options: Mapping[str, Any] | None = None,
    _env_vars: Any = None,
) -> CompiledKernel:
    """Given the options of `_pack_args`, the kernel that a launch would compile."""
    from despina import compiler

    if not (options and options.get("tensor_maps")):
        return compiler.compile(src, target, options)
    target = target or devices.current_target()
    parsed = compiler.parse_options(options, target)
    engine = devices.engine_for(target)
    kernel = CompiledKernel(src, target, parsed, engine, arguments_lie_apart=True)
    fn._watch_globals()
    kernel._generate()
    return kernel
