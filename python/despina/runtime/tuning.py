"""The trials of one autotuning run: compiling the candidates, timing them and remembering it."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from despina import devices
from despina._native import runtime as native
from despina.devices import HOST, Engine
from despina.errors import AutotunerError
from despina.extensions import extensions
from despina.frontend import FunctionSource
from despina.progress import Progress
from despina.runtime import arguments, arrays
from despina.runtime.arguments import Kind
from despina.runtime.background import TuningCompilers
from despina.runtime.timing import as_offered, do_bench, do_bench_cudagraph, do_bench_on_host
from despina.runtime.wrappers import TensorWrapper

if TYPE_CHECKING:
    from despina.runtime.autotuner import Autotuner, Config

one_at_a_time = threading.RLock()
"""Two threads that tuned together would spoil each other's timings."""


def _unlock_in_child() -> None:
    """The thread that was tuning is not there."""
    global one_at_a_time  # noqa: PLW0603
    one_at_a_time = threading.RLock()


os.register_at_fork(after_in_child=_unlock_in_child)


def _bare(array: Any) -> Any:
    is_descriptor = arguments.kind_of(type(array)) == Kind.DESCRIPTOR
    return _bare(array.base) if is_descriptor or isinstance(array, TensorWrapper) else array


def set_to_zero(array: Any) -> None:
    array = _bare(array)
    if hasattr(array, "zero_"):
        array.zero_()
    elif array is not None:
        array[...] = 0


def copy_of(array: Any) -> Any:
    array = _bare(array)
    if array is None:
        return None
    return array.clone() if hasattr(array, "clone") else array.copy()


def assign(array: Any, copy: Any) -> None:
    array = _bare(array)
    if hasattr(array, "copy_"):
        array.copy_(copy)
    elif array is not None:
        array[...] = copy


def timer(
    engine: Engine | None, warmup: float | None, rep: float | None, use_cuda_graph: bool
) -> Callable[..., Any]:
    """A function like `do_bench` for kernels that run on `engine`."""
    if engine not in (None, Engine.GPU, Engine.CPU):
        return _run_once
    warmup, rep = 25 if warmup is None else warmup, 100 if rep is None else rep
    if use_cuda_graph and engine is not Engine.CPU:
        return functools.partial(as_offered(do_bench_cudagraph), rep=rep)
    bench = do_bench_on_host if engine is Engine.CPU else do_bench
    return functools.partial(as_offered(bench), warmup=warmup, rep=rep)


def _run_once(call: Callable[[], Any], quantiles: Sequence[float]) -> list[float]:
    """An interpreter's time says nothing of a device's, so the first candidate that runs wins."""
    call()
    return [0.0] * len(quantiles)


def source_of(tuner: Autotuner) -> FunctionSource:
    source = tuner.fn
    while not isinstance(source, FunctionSource):
        source = source.fn
    return source


class Records:
    """The timings of one kernel, device and tuning key: an entry of the disk cache for each
    candidate. Every later release must go on finding and reading these."""

    FORMAT = 1

    def __init__(self, tuner: Autotuner, key: tuple[Any, ...], device: int) -> None:
        source = source_of(tuner)
        hardware = processor_name() if device == HOST else native.cuda.device_name(device)
        self._subject = ["tuning", self.FORMAT, source.text_key, hardware, _spelt(key)]
        self._shared = extensions.shared_timings(source.__name__, json.dumps(self._subject))

    def _name(self, config: Config) -> str:
        return json.dumps([*self._subject, _spelt(sorted(config.all_kwargs().items()))])

    def load(self, config: Config) -> Any:
        entry = native.cache_load(self._name(config))
        if entry is None:
            return self._shared.load(self._name(config))
        timing = json.loads(entry)["milliseconds"]
        self._shared.store(self._name(config), timing)
        return timing

    def store(self, config: Config, timing: Any) -> None:
        # A candidate that did not fit may fit in a later release.
        if _ran(timing):
            entry = json.dumps({"format": self.FORMAT, "milliseconds": timing}, default=float)
            native.cache_store(self._name(config), entry.encode())
            self._shared.store(self._name(config), timing)


def processor_name() -> str:
    with open("/proc/cpuinfo", encoding="utf-8") as description:
        model = next(
            (line for line in description if line.startswith(("model name", "CPU part"))), ""
        )
    return f"{model.partition(':')[2].strip()}, {native.cpu_threads()} threads"


def _spelt(value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return [_spelt(item) for item in value]
    return value.text_key if isinstance(value, FunctionSource) else repr(value)


def _ran(timing: Any) -> bool:
    return math.isfinite(timing[0] if isinstance(timing, Sequence) else timing)


def _arrays_in(value: Any) -> Iterator[arrays.Array]:
    if isinstance(value, tuple):
        for item in value:
            yield from _arrays_in(item)
    elif hasattr(_bare(value), "dtype") or hasattr(value, "__dlpack__"):
        with contextlib.suppress(TypeError):  # A NumPy scalar has a dtype too.
            yield arrays.inspect_array(value if isinstance(value, TensorWrapper) else _bare(value))


class Trials:
    def __init__(
        self, tuner: Autotuner, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._tuner, self._key, self._args, self._kwargs = tuner, key, args, kwargs
        self._named = dict(zip(tuner.arg_names, args, strict=False)) | kwargs
        self._arrays = {name: list(_arrays_in(value)) for name, value in self._named.items()}
        self.count = 0
        """How many candidates were run, and not found on disk."""

    def run(self, configs: list[Config]) -> dict[Config, Any]:
        records = self._records()
        timings = {config: records.load(config) if records else None for config in configs}
        untimed = [config for config, timing in timings.items() if timing is None]
        self.count = len(untimed)
        in_place = self._changed_in_place(self._compile(untimed))
        snapshots = [native.Snapshot(a.device, a.address, a.axes) for a in in_place]
        for config in self._with_progress(untimed):
            try:
                timings[config] = self._tuner._bench(*self._args, config=config, **self._kwargs)
            finally:
                for snapshot in snapshots:
                    snapshot.restore()
            if records:
                records.store(config, timings[config])
        if not timings:
            raise AutotunerError(f"{self._tuner.base_fn.__name__} has no configuration to try")
        return timings

    def _device(self) -> int:
        places = [array.device for found in self._arrays.values() for array in found]
        return max(places) if any(place >= HOST for place in places) else devices.default_device()

    def _records(self) -> Records | None:
        device = self._device()
        engine = self._tuner._engine = devices.engine_for(devices.target_of(device), device)
        if not self._tuner.cache_results or engine not in (Engine.GPU, Engine.CPU):
            return None
        if engine is Engine.GPU and device == HOST:
            return None  # Such timings are mostly of the copies.
        return Records(self._tuner, self._key, device)

    def _compile(self, configs: list[Config]) -> list[Any]:
        """Compiles the candidates side by side. An error waits for its candidate's trial."""
        kernels = []
        with TuningCompilers():
            for config in configs:
                chosen = self._kwargs | config.all_kwargs() | {"warmup": True}
                with contextlib.suppress(Exception):
                    if config.pre_hook:
                        config.pre_hook(self._named | chosen)
                    kernels.append(self._tuner.fn.run(*self._args, **chosen))
        return [kernel for kernel in kernels if hasattr(kernel, "accesses")]

    def _changed_in_place(self, kernels: list[Any]) -> list[arrays.Array]:
        """The arrays that a trial both reads and writes, and that the user has not provided for."""
        read: set[str] = set()
        written: set[str] = set()
        for kernel in kernels:
            for name, access in kernel.accesses().items():
                read |= {name} if access.reads else set()
                written |= {name} if access.writes else set()
        tuner = self._tuner
        # A hook of the user's takes the place of the one that would see to these.
        if not tuner.user_defined_pre_hook:
            written -= {*tuner.reset_to_zero}
            written -= set() if tuner.user_defined_post_hook else {*tuner.restore_value}
        inputs = [array.elements for name in read for array in self._arrays.get(name, ())]
        return [
            array
            for name in written
            for array in self._arrays.get(name, ())
            if array.address and not array.read_only and any(map(array.elements.overlaps, inputs))
        ]

    def _with_progress(self, configs: list[Config]) -> Iterator[Config]:
        if not configs or not (sys.stderr and sys.stderr.isatty()):
            yield from configs
            return
        with Progress(f"tuning {self._tuner.base_fn.__name__}", len(configs)) as progress:
            for config in configs:
                yield config
                progress.advance()
