"""What the hooks and listeners of compilation are told, and `preload`, which reads it back."""

from __future__ import annotations

import gc
import json
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from despina import devices, language
from despina._native import runtime as native
from despina.compiler import ASTSource, CompiledKernel, KernelOptions
from despina.devices import Engine, GPUTarget
from despina.errors import OutOfResources
from despina.frontend.signatures import Path
from despina.runtime import JITFunction
from despina.runtime.specialisation import ATTRIBUTES, Specialisation
from despina.settings import hooks


@dataclass
class JitFunctionInfo:
    module: str
    name: str
    jit_function: Any


@dataclass(frozen=True)
class CompileTimes:
    """In microseconds."""

    ir_initialization: int
    lowering_stages: list[tuple[str, int]]
    store_results: int
    """Gathering the metadata. Writing to the cache is part of its stage."""

    @property
    def total_lowering(self) -> int:
        return sum(duration for _, duration in self.lowering_stages)

    @property
    def total(self) -> int:
        return self.ir_initialization + self.total_lowering + self.store_results


def get_full_name(fn: Any) -> str:
    return f"{fn.__module__}.{fn.__qualname__}"


def _encode(value: Any) -> Any:
    if isinstance(value, language.constexpr):
        return {"constexpr": _encode(value.value)}
    if isinstance(value, language.dtype):
        return {"dtype": value.name}
    if isinstance(value, JITFunction):
        return {"jit_function": get_full_name(value)}
    if isinstance(value, (tuple, list)):
        items = list(map(_encode, value))
        if fields := getattr(value, "_fields", None):
            return {"class": type(value).__name__, "fields": fields, "items": items}
        return items
    is_plain = value is None or isinstance(value, (int, float, str))
    return value if is_plain else {"unknown": repr(value)}


def _jit_function_named(name: str) -> Any:
    """Preloading is rare, so no launch or definition pays to keep a register."""
    for value in gc.get_objects():
        if issubclass(type(value), JITFunction) and get_full_name(value) == name:
            return value
    raise RuntimeError(f"Unable to resolve JITFunction {name}: this process has not defined it")


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decode, value))
    if not isinstance(value, dict):
        return value
    if "unknown" in value:
        raise ValueError(f"the constant {value['unknown']} cannot be preloaded")
    if "dtype" in value:
        return language.dtype(value["dtype"])
    if "jit_function" in value:
        return _jit_function_named(value["jit_function"])
    if "fields" in value:
        from collections import namedtuple

        return namedtuple(value["class"], value["fields"])(*_decode(value["items"]))
    return language.constexpr(_decode(value["constexpr"]))


def serialize_specialization_data(
    name: str,
    signature: Mapping[str, Any],
    constants: Mapping[Path, Any],
    attrs: Mapping[Path, Any],
    options: KernelOptions,
    key: str,
    target: GPUTarget,
) -> str:
    record = {
        "name": name,
        "signature": {name: _encode(kind) for name, kind in signature.items()},
        "constant_keys": list(constants),
        "constant_vals": _encode(list(constants.values())),
        "attrs_keys": list(attrs),
        "attrs_vals": list(attrs.values()),
        "options": vars(options),
        "key": key,
        "target": target._asdict(),
    }
    return json.dumps(record)


def preload(fn: Any, specialization_data: str) -> CompiledKernel | None:
    record = json.loads(specialization_data)
    if record["name"] != get_full_name(fn):
        raise RuntimeError(
            f"Specialization data is for {record['name']}, not for {get_full_name(fn)}"
        )
    places = (devices.default_device(), devices.HOST)
    targets = [devices.target_of(place)._asdict() for place in places]
    if record["target"] not in targets:
        raise RuntimeError(f"Specialization data is for {record['target']}, not for {targets[0]}")
    device = places[targets.index(record["target"])]
    constants = dict(
        zip(*map(_decode, (record["constant_keys"], record["constant_vals"])), strict=True)
    )
    promises = dict(zip(_decode(record["attrs_keys"]), record["attrs_vals"], strict=True))

    def described(path: Path, kind: Any) -> tuple[Any, Any]:
        if path in constants:
            return constants[path], ("constexpr", 0)
        if isinstance(kind, str):
            made = promises.get(path, ())
            return None, (kind, sum(fact for fact, pair in ATTRIBUTES.items() if pair in made))
        parts = [described((*path, index), item) for index, item in enumerate(kind)]
        make = getattr(kind, "_make", tuple)
        return make(part[0] for part in parts), [part[1] for part in parts]

    kinds = map(_decode, record["signature"].values())
    parts = [described((position,), kind) for position, kind in enumerate(kinds)]
    values, found = [part[0] for part in parts], [part[1] for part in parts]
    kernel = fn._kernel_for(values, found, record["options"], device, is_warmup=True)
    if kernel is not None:
        kernel._warm_up()
    return kernel


def call_compile_hook(
    hook: Callable[..., Any],
    source: ASTSource,
    wanted: Specialisation,
    device: int,
    is_warmup: bool,
) -> bool:
    """Returns whether the hook asks that the kernel not be compiled."""
    fn, options = source.fn, wanted.options
    # vLLM replaces this function in the module.
    serialise = sys.modules["despina.runtime.jit"].serialize_specialization_data
    described = source.signature, source.constants, source.attrs, options, wanted.key, wanted.target
    details = {
        "key": wanted.key,
        "signature": source.signature,
        "device": max(device, 0),
        "constants": source.constants,
        "configs": [source.attrs],
        "specialization_data": serialise(get_full_name(fn), *described),
        "is_warmup": is_warmup,
    }
    shown = ("num_warps", "num_ctas", "num_stages", "enable_fp_fusion", "launch_cooperative_grid")
    chosen = ", ".join(f"{name}={getattr(options, name)}" for name in shown)
    types = ", ".join(f"{name}: {kind}" for name, kind in source.signature.items())
    return bool(
        hook(
            key=wanted.key,
            repr=f"{fn.__qualname__}[{chosen}]({types})",
            fn=JitFunctionInfo(fn.fn.__module__, fn.fn.__qualname__, fn),
            compile=vars(options) | details,
            is_manual_warmup=is_warmup,
            already_compiled=False,
        )
    )


def report_compilation(kernel: CompiledKernel, seconds_to_read: float) -> None:
    """Finishes the compilation, so as to time it. A miss on another thread counts as its own."""
    misses, began = native.cache_misses(), time.perf_counter()
    try:
        kernel._generate()
        generated = time.perf_counter()
        metadata = kernel.metadata._asdict()
    except OutOfResources:
        return
    last = {Engine.GPU: "ptx", Engine.CPU: "object"}.get(kernel.engine)
    is_hit = last is not None and native.cache_misses() == misses
    stages = [] if is_hit else [(last or "tiles", round((generated - began) * 1e6))]
    storing = 0 if is_hit else round((time.perf_counter() - generated) * 1e6)
    hooks.compilation_listener(
        src=kernel.src,
        metadata=vars(kernel.options) | metadata,
        metadata_group=kernel.metadata_group,
        times=CompileTimes(round(seconds_to_read * 1e6), stages, storing),
        cache_hit=is_hit,
    )
