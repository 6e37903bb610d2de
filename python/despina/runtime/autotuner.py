"""Choosing constants and options: by rule with `heuristics`, by trial with `autotune`."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FunctionType
from typing import Any

from despina import devices, settings
from despina.concurrency import made_late
from despina.errors import AutotunerError, CompileTimeAssertionFailure, OutOfResources, PTXASError
from despina.runtime.jit import KernelInterface
from despina.runtime.wrappers import MockTensor

_OPTIONS = ("num_warps", "num_ctas", "num_stages", "maxnreg", "ir_override")
_NAMING = ("key", "reset_to_zero", "restore_value")
_QUANTILES = (0.5, 0.2, 0.8)
_UNFIT = (OutOfResources, CompileTimeAssertionFailure, PTXASError)


class Config:
    """One candidate: values for constexprs, and launch options.

    `pre_hook` is called with the named arguments before each launch that uses it.
    """

    def __init__(
        self,
        kwargs: dict[str, Any],
        num_warps: int = 4,
        num_stages: int = 3,
        num_ctas: int = 1,
        maxnreg: int | None = None,
        pre_hook: Callable[[dict[str, Any]], Any] | None = None,
        ir_override: str | None = None,
    ) -> None:
        self.kwargs = kwargs
        self.num_warps = num_warps
        self.num_ctas = num_ctas
        self.num_stages = num_stages
        self.maxnreg = maxnreg
        self.pre_hook = pre_hook
        self.ir_override = ir_override

    def all_kwargs(self) -> dict[str, Any]:
        chosen = dict(self.kwargs)
        for name in _OPTIONS:
            value = getattr(self, name)
            if value is not None:
                chosen[name] = value
        return chosen

    def __str__(self) -> str:
        shown = self.kwargs | {name: getattr(self, name) for name in _OPTIONS}
        return ", ".join(f"{name}: {value}" for name, value in shown.items())

    def __repr__(self) -> str:
        return f"Config({self})"

    def __hash__(self) -> int:
        return hash((frozenset(self.kwargs), self.num_warps, self.num_stages))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Config):
            return NotImplemented
        return (self.all_kwargs(), self.pre_hook) == (other.all_kwargs(), other.pre_hook)


class Autotuner(KernelInterface[Any]):
    """What `autotune` makes of a kernel. Libraries subclass it, so its fields are public."""

    def __init__(
        self,
        fn: Any,
        arg_names: Sequence[str],
        configs: Sequence[Config],
        key: Iterable[str],
        reset_to_zero: Iterable[str] | None,
        restore_value: Iterable[str] | None,
        pre_hook: Callable[..., Any] | None = None,
        post_hook: Callable[..., Any] | None = None,
        prune_configs_by: Mapping[str, Any] | None = None,
        warmup: float | None = None,
        rep: float | None = None,
        use_cuda_graph: bool = False,
        do_bench: Callable[..., Any] | None = None,
        cache_results: bool = False,
    ) -> None:
        self.fn = fn
        self.base_fn: Any = fn
        while not isinstance(self.base_fn, FunctionType):
            self.base_fn = self.base_fn.fn
        self.arg_names = arg_names
        self.configs = configs or [Config({})]
        self.keys = key
        self.cache: dict[tuple[Any, ...], Config] = {}
        self.cache_results = cache_results or settings.flag("TRITON_CACHE_AUTOTUNING")
        self.nargs: Any = None

        self.reset_to_zero = list(reset_to_zero or ())
        self.restore_value = list(restore_value or ())
        for option, names in zip(
            _NAMING, (key, self.reset_to_zero, self.restore_value), strict=True
        ):
            if unknown := [name for name in names if name not in arg_names]:
                raise ValueError(
                    f"{option} contains names that are not kernel arguments: {', '.join(unknown)}. "
                    f"Those of {self.base_fn.__name__} are {', '.join(arg_names)}."
                )
        self.restore_copies: dict[str, Any] = {}
        self.user_defined_pre_hook = pre_hook is not None
        self.user_defined_post_hook = post_hook is not None
        self.pre_hook = pre_hook or self._reset_and_save
        self.post_hook = post_hook or self._restore

        pruning = prune_configs_by or {}
        self.early_config_prune = pruning.get("early_config_prune")
        self.perf_model = pruning.get("perf_model")
        self.configs_top_k = pruning.get("top_k", 1.0)

        self._do_bench = do_bench
        self.num_warmups = warmup
        self.num_reps = rep
        self.use_cuda_graph = use_cuda_graph
        self._engine: Any = None

    def _reset_and_save(self, kwargs: dict[str, Any], reset_only: bool = False) -> None:
        from despina.runtime import tuning

        for name in self.reset_to_zero:
            tuning.set_to_zero(kwargs[name])
        if not reset_only:
            self.restore_copies = {
                name: tuning.copy_of(kwargs[name]) for name in self.restore_value
            }

    def _restore(self, kwargs: dict[str, Any], exception: BaseException | None) -> None:
        from despina.runtime import tuning

        for name, copy in self.restore_copies.items():
            tuning.assign(kwargs[name], copy)
        self.restore_copies = {}

    @made_late
    def do_bench(self) -> Callable[..., Any]:
        return self._do_bench or self._time

    def _time(self, call: Callable[[], Any], quantiles: Sequence[float]) -> Any:
        from despina.runtime import tuning

        timer = tuning.timer(self._engine, self.num_warmups, self.num_reps, self.use_cuda_graph)
        return timer(call, quantiles=quantiles)

    def _bench(self, *args: Any, config: Config, **meta: Any) -> Any:
        """The median time of one candidate in milliseconds, then two more quantiles."""
        if conflicts := meta.keys() & config.kwargs.keys():
            raise ValueError(
                f"Conflicting meta-parameters: {', '.join(sorted(conflicts))}. "
                "The autotuner chooses them, so the launch must not."
            )
        chosen = meta | config.all_kwargs()
        named = dict(zip(self.arg_names, args, strict=False)) | chosen

        def trial() -> None:
            if config.pre_hook:
                config.pre_hook(named)
            self.pre_hook(named)
            try:
                self.fn.run(*args, **chosen)
            except BaseException as error:
                self.post_hook(named, exception=error)
                raise
            self.post_hook(named, exception=None)

        self._report(f"Autotuning kernel {self.base_fn.__name__} with config {config}")
        try:
            return self.do_bench(trial, quantiles=_QUANTILES)
        except _UNFIT as error:
            self._report(f"Autotuning failed with {error}")
            return [math.inf] * len(_QUANTILES)

    @staticmethod
    def _report(message: str) -> None:
        if settings.flag("TRITON_PRINT_AUTOTUNING"):
            print(message)

    def prune_configs(self, kwargs: dict[str, Any]) -> list[Config]:
        configs = list(self.configs)
        if self.early_config_prune:
            configs = list(self.early_config_prune(self.configs, self.nargs, **kwargs) or ())
            if not configs:
                raise AutotunerError(
                    f"`early_config_prune` left no configuration of {self.base_fn.__name__} to try"
                )
        if not self.perf_model:
            return configs
        kept = self.configs_top_k
        if isinstance(kept, float) and kept <= 1:
            kept = max(int(len(configs) * kept), 1)
        if not isinstance(kept, int):
            raise TypeError(f"top_k is a count or a fraction of at most 1.0, not {kept!r}")
        if len(configs) > kept:
            model, named = self.perf_model, self.nargs | kwargs
            configs.sort(key=lambda config: model(**named | config.all_kwargs()))
        return configs[:kept]

    def _key_of(self, named: dict[str, Any]) -> tuple[Any, ...]:
        key = [named[name] for name in self.keys if name in named and name in self.arg_names]
        arrays: list[Any] = [
            value for value in map(named.get, self.arg_names) if hasattr(value, "dtype")
        ]
        key += [_dtype_name(array.dtype) for array in arrays]
        # What is best on a GPU is not on the CPU, and what runs on the CPU may not fit a GPU.
        if arrays and _is_on_host(arrays[0]):
            key.append(devices.current_device_name())
        return tuple(key)

    def _tune(self, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Config:
        from despina.runtime import tuning

        started = time.perf_counter()
        named = dict(zip(self.arg_names, args, strict=False))
        with tuning.one_at_a_time:
            if key in self.cache:
                return self.cache[key]
            self.nargs = named
            try:
                configs = self.prune_configs(kwargs)
                if len(configs) == 1:
                    return self.cache.setdefault(key, configs[0])
                trials = tuning.Trials(self, key, args, kwargs)
                timings = self.configs_timings = trials.run(configs)
                best = min(timings, key=timings.__getitem__)
                if trials.count:
                    self.pre_hook(named | kwargs | best.all_kwargs(), reset_only=True)
                self.cache[key] = best
            finally:
                self.nargs, self.restore_copies = None, {}
        self.bench_time = time.perf_counter() - started
        self._report(
            f"Autotuning for function {self.base_fn.__name__}, with key {key}, "
            f"finished after {self.bench_time:.2f}s; best config selected: {best};"
        )
        if listener := settings.hooks.autotuning_listener:
            listener(
                fn=tuning.source_of(self),
                key=key,
                best_config=best,
                configs_timings=timings,
                duration=self.bench_time if trials.count else None,
                cache_hit=not trials.count,
            )
        return best

    def check_disk_cache(
        self, tuning_key: tuple[Any, ...], configs: Sequence[Config], bench_fn: Callable[[], Any]
    ) -> bool:
        """For subclasses: takes every timing from disk, or else runs `bench_fn` and stores its."""
        from despina.runtime import tuning

        records = tuning.Records(self, tuning_key, devices.default_device())
        timings = {config: records.load(config) for config in configs}
        if None not in timings.values():
            self.configs_timings = timings
            self.cache[tuning_key] = min(timings, key=timings.__getitem__)
            return True
        bench_fn()
        for config, timing in self.configs_timings.items():
            records.store(config, timing)
        return False

    def run(self, *args: Any, **kwargs: Any) -> Any:
        named = dict(zip(self.arg_names, args, strict=False), **kwargs)
        if len(self.configs) == 1:
            config = self.configs[0]
        else:
            key = self._key_of(named)
            config = self.cache.get(key) or self._tune(key, args, kwargs)
        self.best_config = config
        chosen = config.all_kwargs()
        if config.pre_hook is not None:
            config.pre_hook(named | chosen)
        return self.fn.run(*args, **kwargs, **chosen)

    def warmup(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Compiles every candidate."""
        self.nargs = dict(zip(self.arg_names, map(MockTensor.wrap_dtype, args), strict=False))
        configs, self.nargs = self.prune_configs(kwargs), None
        return [self.fn.warmup(*args, **kwargs, **config.all_kwargs()) for config in configs]


_dtype_name = functools.lru_cache(maxsize=256, typed=True)(str)


def _is_on_host(array: Any) -> bool:
    return getattr(array, "is_cpu", False) or hasattr(type(array), "__array_interface__")


def autotune(
    configs: Sequence[Config],
    key: Iterable[str],
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Iterable[str] | None = None,
    restore_value: Iterable[str] | None = None,
    pre_hook: Callable[..., Any] | None = None,
    post_hook: Callable[..., Any] | None = None,
    warmup: float | None = None,
    rep: float | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = False,
) -> Callable[[Any], Autotuner]:
    """Times `configs` whenever the arguments named in `key`, or any array's type, are new, and
    launches the fastest. With `cache_results` each timing is kept on disk."""

    def decorate(fn: Any) -> Autotuner:
        return Autotuner(
            fn,
            _parameter_names(fn, "autotune"),
            configs,
            key,
            reset_to_zero,
            restore_value,
            pre_hook=pre_hook,
            post_hook=post_hook,
            prune_configs_by=prune_configs_by,
            warmup=warmup,
            rep=rep,
            use_cuda_graph=use_cuda_graph,
            do_bench=do_bench,
            cache_results=cache_results,
        )

    return decorate


class Heuristics(KernelInterface[Any]):
    def __init__(self, fn: Any, arg_names: Sequence[str], values: Mapping[str, Any]) -> None:
        self.fn = fn
        self.arg_names = arg_names
        self.values = values

    def run(self, *args: Any, **kwargs: Any) -> Any:
        named = dict(zip(self.arg_names, args, strict=False), **kwargs)
        for name, rule in self.values.items():
            named[name] = kwargs[name] = rule(named)
        return self.fn.run(*args, **kwargs)


def heuristics(values: Mapping[str, Callable[[dict[str, Any]], Any]]) -> Callable[..., Heuristics]:
    """Supplies each of these arguments or options as a function of the named arguments."""
    return lambda fn: Heuristics(fn, _parameter_names(fn, "heuristics"), values)


def _parameter_names(fn: Any, decorator: str) -> Sequence[str]:
    if not hasattr(fn, "arg_names"):
        raise TypeError(f"@{decorator} goes above @jit, but was given {fn!r}")
    return fn.arg_names
