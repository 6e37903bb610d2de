"""Learning the variants to export by watching a program launch its kernels."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from despina.devices import CPU_TARGET
from despina.errors import CompilationError
from despina.export.variants import ExportError, Variant
from despina.runtime import Autotuner, Heuristics, JITFunction

_TRIAL = object()


class _WatchedArguments(dict[str, Any]):
    def __init__(self, named: dict[str, Any]) -> None:
        super().__init__(named)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default


def _variant_of(kernel: Any, named: dict[str, Any], wrappers: list[Any]) -> Variant:
    """A constant that a wrapper chose is right only for what the wrapper looked at."""
    constexprs = {parameter.name for parameter in kernel.src.fn.params if parameter.is_constexpr}
    integers = {n: int(v) for n, v in named.items() if isinstance(v, int) and n not in constexprs}
    chosen: set[str] = set()
    required: set[str] = set()
    tuned_for: set[str] = set()
    for wrapper in wrappers:
        if isinstance(wrapper, Autotuner):
            if wrapper.best_config.pre_hook:
                raise ExportError(f"{kernel.name} has a pre_hook, which cannot run from C")
            chosen |= wrapper.best_config.kwargs.keys()
            (required if wrapper.early_config_prune else tuned_for).update(wrapper.keys)
            continue
        for name, rule in wrapper.values.items():
            rule(watched := _WatchedArguments(named))
            # C cannot ask an array its shape, so the caller passes what depends on one.
            visible = {n for n in watched.read if named[n] is not None} - constexprs
            if watched.read and visible <= integers.keys() and name in constexprs:
                chosen.add(name)
                required |= visible
    return Variant(
        kernel.src,
        {
            name: v
            for name, v in vars(kernel.options).items()
            if name not in ("arch", "backend_name")
        },
        frozenset(chosen),
        {name: value for name, value in integers.items() if name in required},
        {name: value for name, value in integers.items() if name in tuned_for},
        is_recorded=True,
        trial_target=kernel.target if kernel.src.fn.is_gluon() else CPU_TARGET,
    )


class _Recorder(threading.local):
    """Each thread has its own stack of the wrappers that its launch is passing through."""

    def __init__(self, seen: dict[str, Variant]) -> None:
        self.seen = seen
        self.wrappers: list[Any] = []

    def around(self, method: Callable[..., Any], mark: Any = None) -> Callable[..., Any]:
        def call(wrapper: Any, *args: Any, **kwargs: Any) -> Any:
            self.wrappers.append(mark or wrapper)
            try:
                return method(wrapper, *args, **kwargs)
            finally:
                self.wrappers.pop()

        return call

    def after(self, run: Callable[..., Any]) -> Callable[..., Any]:
        def call(fn: JITFunction[Any], *args: Any, **kwargs: Any) -> Any:
            kernel = run(fn, *args, **kwargs)
            if kernel is not None and not kwargs["warmup"] and _TRIAL not in self.wrappers:
                named = dict(zip(fn.arg_names, args, strict=False)) | kwargs
                variant = _variant_of(kernel, named, self.wrappers)
                self.seen.setdefault(f"{kernel.hash}{variant.required}{variant.tuned_for}", variant)
            return kernel

        return call


@contextlib.contextmanager
def recording() -> Iterator[list[Variant]]:
    """On leaving, the list has a variant for each kind of launch made within, and one more for
    arguments with less alignment than were seen."""
    recorder = _Recorder({})
    variants: list[Variant] = []
    with (
        mock.patch.object(JITFunction, "run", recorder.after(JITFunction.run)),
        mock.patch.object(Autotuner, "run", recorder.around(Autotuner.run)),
        mock.patch.object(Autotuner, "_bench", recorder.around(Autotuner._bench, _TRIAL)),
        mock.patch.object(Heuristics, "run", recorder.around(Heuristics.run)),
    ):
        yield variants
    variants += recorder.seen.values()
    for variant in recorder.seen.values():
        # Some kernels compile only because an argument was the constant 1.
        with contextlib.suppress(CompilationError):
            variant.general().compile(variant.trial_target)
            variants.append(variant.general())
