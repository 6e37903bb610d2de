"""Notes the launches that a workload makes under Triton."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources
from triton.runtime.jit import JITFunction
from triton.tools.tensor_descriptor import TensorDescriptor

from benchmarks.real.launches import Descriptor, Launch, Memory, Recording, View
from benchmarks.real.portable import Writer

#: Of an autotuner's configurations, so many are kept, at even steps through its list.
MOST_CONFIGS = 3
_run_jit = JITFunction.run


def outline(value: Any) -> Any:
    """What tells one launch from another. Floats and the contents of tensors do not."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.stride()
    if isinstance(value, TensorDescriptor):
        return outline(value.base), *value.block_shape
    if isinstance(value, tuple | list):
        return tuple(map(outline, value))
    return None if isinstance(value, float) else str(value)


def described(value: Any, memories: dict[int, Memory]) -> Any:
    if isinstance(value, torch.Tensor):
        address = value.untyped_storage().data_ptr()
        if address not in memories:
            memories[address] = Memory.behind(value.detach())
        shape = tuple(value.shape)
        return View(memories[address], value.dtype, shape, value.stride(), value.storage_offset())
    if isinstance(value, TensorDescriptor):
        sizes = (list(value.shape), list(value.strides), list(value.block_shape))
        return Descriptor(described(value.base, memories), *sizes)
    if hasattr(value, "data_ptr"):
        # triton_kernels wraps some tensors.
        return described(value.storage.data, memories)
    if type(value) in (tuple, list):
        return type(value)(described(item, memories) for item in value)
    return value


def jit_launch(function: Any, arguments: Any, grid: Any, keywords: dict[str, Any]) -> Launch:
    names = function.arg_names
    bound = function.signature.bind(*arguments, **{k: v for k, v in keywords.items() if k in names})
    bound.apply_defaults()
    options = {name: value for name, value in keywords.items() if name not in names}
    sizes = grid(bound.arguments) if callable(grid) else grid
    return Launch(function, tuple(map(int, sizes)), list(bound.arguments.values()), options)


def inductor_launch(tuner: Any, arguments: Any) -> Launch:
    config = tuner.launchers[0].config
    meta = tuner._create_compile_meta(config)
    arguments, grid = tuner._interpret_args_grid(arguments, config)
    given = iter(arguments)
    values = [
        meta["constants"][parameter.name] if parameter.is_constexpr else next(given)
        for parameter in tuner.fn.params
    ]
    source = meta["signature"], meta["constants"], meta["configs"][0]
    return Launch(tuner.fn, grid, values, tuner._create_compile_options(config, meta), source)


class Recorder:
    def __init__(self) -> None:
        self.recordings: dict[Any, Recording] = {}
        #: While an autotuner's configurations are gone through, launches land here and do not run.
        self.alternatives: list[Launch] | None = None

    def note(self, launches: list[Launch]) -> None:
        first = launches[0]
        key = first.function.cache_key, first.grid, outline(first.arguments), str(first.options)
        if key in self.recordings:
            self.recordings[key].count += 1
            return
        memories: dict[int, Memory] = {}
        for launch in launches:
            launch.arguments = described(launch.arguments, memories)
        self.recordings[key] = Recording(launches, list(memories.values()))

    def run_jit(self, function: Any, *arguments: Any, grid: Any, warmup: bool, **keys: Any) -> Any:
        if not warmup:
            launch = jit_launch(function, arguments, grid, keys)
            if self.alternatives is not None:
                return self.alternatives.append(launch)
            self.note([launch])
        return _run_jit(function, *arguments, grid=grid, warmup=warmup, **keys)

    def run_tuned(self, tuner: Any, *arguments: Any, **keywords: Any) -> Any:
        tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
        configs = list(tuner.prune_configs(keywords))
        count = min(len(configs), MOST_CONFIGS)
        launches = self.alternatives = []
        for step in range(count):
            config = configs[(2 * step + 1) * len(configs) // (2 * count)]
            tuner.best_config = config
            if config.pre_hook is not None:
                config.pre_hook(tuner.nargs | keywords | config.all_kwargs())
            tuner.fn.run(*arguments, **keywords, **config.all_kwargs())
        self.alternatives = None
        runs = [(each.function, each.arguments, each.grid, each.options) for each in launches]
        self.note(launches)
        for function, values, grid, options in runs:
            with contextlib.suppress(OutOfResources):
                return _run_jit(function, *values, grid=grid, warmup=False, **options)
        raise RuntimeError(f"no configuration of {launches[0].function.__name__} fits")

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        from torch._inductor.runtime.triton_heuristics import CachingAutotuner

        run_generated = CachingAutotuner.run

        def generated(tuner: Any, *arguments: Any, **keywords: Any) -> Any:
            self.note([inductor_launch(tuner, arguments)])
            return run_generated(tuner, *arguments, **keywords)

        with (
            mock.patch.object(JITFunction, "run", lambda *a, **k: self.run_jit(*a, **k)),
            mock.patch.object(Autotuner, "run", lambda *a, **k: self.run_tuned(*a, **k)),
            mock.patch.object(CachingAutotuner, "run", generated),
        ):
            yield

    def save(self, folder: Path) -> int:
        folder.mkdir(parents=True)
        for number, recording in enumerate(self.recordings.values()):
            pickled = io.BytesIO()
            Writer(pickled).dump(recording)
            name = recording.launches[0].function.__name__[:60]
            (folder / f"{number:03}-{name}.pickle").write_bytes(pickled.getvalue())
        return len(self.recordings)
