"""`jit`: a Python function that is compiled for its arguments when it is launched."""

from __future__ import annotations

import functools
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable
from types import MethodType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from despina import devices, log, settings
from despina._native import runtime as native
from despina.concurrency import made_late
from despina.devices import HOST
from despina.extensions import extensions
from despina.frontend import ConstexprFunction, FunctionSource, KernelSource, constexpr_function
from despina.language.values import constexpr
from despina.runtime import arguments, arrays, background
from despina.runtime.parameters import KernelParam
from despina.runtime.specialisation import KernelKey, Specialisation, comparable
from despina.runtime.wrappers import MockTensor, TensorWrapper, reinterpret
from despina.settings import hooks

if TYPE_CHECKING:
    from despina import compiler

__all__ = [
    "ConstexprFunction",
    "JITCallable",
    "JITFunction",
    "KernelInterface",
    "KernelParam",
    "MockTensor",
    "TensorWrapper",
    "constexpr_function",
    "jit",
    "reinterpret",
]

T = TypeVar("T")
JITCallable = FunctionSource

_REMEMBERED_COMPILATIONS = 64
_edits = itertools.count()


class KernelInterface(Generic[T]):
    """Whatever is launched as `kernel[grid](...)`. A subclass defines `run`."""

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define `run`")

    def warmup(self, *args: Any, grid: Any, **kwargs: Any) -> Any:
        """Compiles without launching. A dtype may stand for an array."""
        return self.run(*map(MockTensor.wrap_dtype, args), grid=grid, warmup=True, **kwargs)

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return functools.partial(self.run, grid=grid, warmup=False)


class JITFunction(KernelSource, KernelInterface[T]):
    def __init__(
        self,
        fn: Callable[..., Any],
        version: Any = None,
        do_not_specialize: Iterable[int | str] | None = None,
        do_not_specialize_on_alignment: Iterable[int | str] | None = None,
        debug: bool | None = None,
        noinline: bool | None = None,
        repr: Callable[[Any], str] | None = None,
        launch_metadata: Callable[..., Any] | None = None,
    ) -> None:
        import inspect

        super().__init__(fn)
        self.module = fn.__module__
        self._fn_name = f"{fn.__module__}.{fn.__qualname__}"
        self.version = version
        self.debug = debug
        self.noinline = noinline
        self.launch_metadata = launch_metadata
        self._repr = repr
        self.pre_run_hooks: list[Callable[..., Any]] = []
        self.do_not_specialize = list(do_not_specialize or ())
        self.do_not_specialize_on_alignment = list(do_not_specialize_on_alignment or ())
        self.signature = inspect.signature(fn)
        if fn.__code__.co_flags & inspect.CO_VARKEYWORDS:
            name = list(self.signature.parameters)[-1]
            raise TypeError(f"JIT functions do not support **{name}: those keywords are options")
        self.params = [
            KernelParam(
                position,
                parameter,
                not {position, name}.isdisjoint(self.do_not_specialize),
                not {position, name}.isdisjoint(self.do_not_specialize_on_alignment),
            )
            for position, (name, parameter) in enumerate(self.signature.parameters.items())
        ]
        self.arg_names = [parameter.name for parameter in self.params]
        self.constexprs = [parameter.num for parameter in self.params if parameter.is_constexpr]

    # Most jit functions are only ever called by others, so what launching needs is made late.

    @made_late
    def _dispatcher(self) -> Any:
        starred = next((parameter.num for parameter in self.params if parameter.is_starred), -1)
        return native.Dispatcher(self, [parameter.rule() for parameter in self.params], starred)

    @made_late
    def _launch(self) -> Any:
        return self._dispatcher.launch

    @made_late
    def _device_caches(self) -> Any:
        return extensions.device_caches(self)

    @property
    def device_caches(self) -> Any:
        """For each device, a tuple that begins with its compiled kernels."""
        return self._device_caches

    @device_caches.setter
    def device_caches(self, caches: Any) -> None:
        vars(self)["_device_caches"] = caches
        self._dispatcher.forget()

    @made_late
    def _history(self) -> deque[Specialisation]:
        return deque(maxlen=_REMEMBERED_COMPILATIONS)

    def __getstate__(self) -> dict[str, Any]:
        dropped = ("_dispatcher", "_launch", "_device_caches", "_history")
        state = {name: value for name, value in vars(self).items() if name not in dropped}
        return state | {"_definition": None, "bindings": {}}

    def __copy__(self) -> JITFunction[T]:
        """A copy has hooks and compiled kernels of its own."""
        twin = object.__new__(type(self))
        vars(twin).update(self.__getstate__())
        twin.pre_run_hooks, twin.used_global_vals = list(self.pre_run_hooks), {}
        return twin

    def __repr__(self) -> str:
        return f"JITFunction({self.module}:{self.__qualname__})"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(
            f"{self.__name__} is a jit function, so only a kernel can call it; "
            f"launch it as {self.__name__}[grid](...)"
        )

    def repr(self, specialisation: Any) -> str:
        """The name that profilers show."""
        return self._repr(specialisation) if self._repr else self.__name__

    def add_pre_run_hook(self, hook: Callable[..., Any]) -> None:
        """`hook` is called with the arguments before each launch."""
        self.pre_run_hooks.append(hook)

    def preload(self, specialization_data: str) -> Any:
        """Compiles for what a `jit_cache_hook` was once told."""
        return extensions.preload(self, specialization_data)

    # The steps of a launch, for libraries that take them one at a time.

    @made_late
    def ASTSource(self) -> Any:
        return _compiler().ASTSource

    @made_late
    def CompiledKernel(self) -> Any:
        return _compiler().CompiledKernel

    def create_binder(self) -> Any:
        return extensions.create_binder(self)

    def _pack_args(self, *args: Any, **kwargs: Any) -> Any:
        return extensions.pack_args(self, *args, **kwargs)

    def compile(self, *args: Any, **kwargs: Any) -> Any:
        return extensions.compile(self, *args, **kwargs)

    def _unsafe_update_src(self, new_src: str) -> None:
        if vars(self).get("_definition") is not None:
            # Other kernels may have taken this one as an argument.
            settings.announce("edits", next(_edits))
        super()._unsafe_update_src(new_src)
        if "_device_caches" in vars(self):
            self.device_caches.clear()
            self._dispatcher.forget()

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        # Unless somebody has replaced `run` or hooked it, no Python need run in a launch.
        is_plain = type(self).run is _PLAIN_RUN and "run" not in self.__dict__
        if is_plain and not self.pre_run_hooks and grid is not None:
            return MethodType(self._launch, grid)
        return super().__getitem__(grid)

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        for hook in self.pre_run_hooks:
            hook(*args, **kwargs)
        if not warmup:
            return self._launch(grid, *args, **kwargs)
        values, found, options, device, _ = self._dispatcher.describe(*args, **kwargs)
        kernel = self._kernel_for(values, found, options, device, is_warmup=True)
        if not isinstance(kernel, _compiler().CompiledKernel):
            return kernel  # A hook declined, or a library's own `compile` put the work off.
        mode = background.active_mode.get()
        if isinstance(mode, background.TuningCompilers):
            sizes = grid(dict(zip(self.arg_names, values, strict=True))) if callable(grid) else grid
            variants = [kernel._variant(*kernel._launcher.variant_for(values, sizes))]
        else:
            variants = self._foreseen_variants(kernel, values, grid, device)
        for variant in variants:
            if mode:
                mode.submit(variant)
            else:
                variant._warm_up()
        return variants[0]

    def _foreseen_variants(self, kernel: Any, values: Any, grid: Any, device: int) -> list[Any]:
        # A warm-up's grid may be a mere placeholder, and Triton never calls it.
        is_plain = isinstance(grid, (tuple, list)) and all(type(size) is int for size in grid)
        needs = [kernel._launcher.variant_for(values, grid if is_plain and grid else (1,))[:2]]
        if any(map(arrays.is_stand_in, values)):
            # Stand-ins cannot show overlap, so expect what real arguments have shown so far.
            needs += kernel._needs_of(list(extensions.kernels_of(self, device).values()))
        return [variant for need in needs for variant in kernel._variants_for_any_grid(*need)]

    def _prepare_launch(
        self, values: Any, found: Any, options: dict[str, Any], device: int, framework: int
    ) -> tuple[Any, Any, Any]:
        """Gives the dispatcher a kernel, its launcher and a way to the current stream."""
        if device != HOST:
            for value in values:
                if arrays.is_instance(value, "torch", "Tensor"):
                    arrays.require_known_torch_device(value)
        kernel = self._kernel_for(values, found, options, device, is_warmup=False)
        if kernel is None:
            return None, None, None
        launcher = None if hooks.watch_launches else kernel._launcher
        return kernel, launcher, None if device == HOST else arguments.stream_reader(framework)

    def _specialise(
        self, values: Any, found: Any, given: dict[str, Any], device: int
    ) -> Specialisation:
        from despina import compiler

        target = devices.target_of(device)
        engine = devices.engine_for(target, device)
        if self.is_gluon():
            target, engine = devices.with_warps(target, engine)
        compiler.require_known_options(given, self.__name__)
        options = compiler.parse_options({"debug": self.debug} | given, target)
        return Specialisation(self.params, values, found, options, target, engine, device)

    def _kernel_for(
        self, values: Any, found: Any, given: dict[str, Any], device: int, is_warmup: bool
    ) -> compiler.CompiledKernel | None:
        wanted = self._specialise(values, found, given, device)
        kernels = extensions.kernels_of(self, device)
        if wanted.key in kernels:
            return kernels[wanted.key]
        described = wanted.constants, wanted.options, wanted.attributes
        return self._do_compile(wanted.key, wanted.signature, max(device, 0), *described, is_warmup)

    def _do_compile(
        self,
        key: Any,
        signature: Any,
        device: int,
        constexprs: Any,
        options: Any,
        attrs: Any,
        warmup: bool,
    ) -> compiler.CompiledKernel | None:
        """Libraries wrap this to hear of a miss. The key says which device is meant."""
        from despina import compiler

        if not isinstance(key, KernelKey):
            raise TypeError(f"_do_compile takes a key that compute_cache_key made, not {key!r}")
        wanted = key.specialisation
        source = compiler.ASTSource(self, signature, constexprs, attrs)
        # Monitors take a hook's call for a launch that their warm-up should have foreseen, and
        # they foresee what Triton tells apart.
        is_heard = hooks.jit_cache_hook or hooks.jit_post_compile_hook
        is_news = is_heard and not any(map(wanted.differs_only_in_signs, list(self._history)))
        if is_news and _tell_hook(hooks.jit_cache_hook, source, wanted, wanted.device, warmup):
            return None
        if self.compile == MethodType(_PLAIN_COMPILE, self):
            kernel = self._compile_for_launch(source, options, wanted)
        else:
            kernel = self.compile(source, target=wanted.target, options=vars(options))
        self._history.append(wanted)
        kernel = extensions.kernels_of(self, wanted.device).setdefault(key, kernel)
        if is_news:
            _tell_hook(hooks.jit_post_compile_hook, source, wanted, wanted.device, warmup)
        return kernel

    def _compile_for_launch(
        self, source: compiler.ASTSource, options: compiler.KernelOptions, wanted: Specialisation
    ) -> compiler.CompiledKernel:
        from despina import compiler

        started = time.perf_counter()
        kernel = compiler.CompiledKernel(
            source, wanted.target, options, wanted.engine, wanted.device, arguments_lie_apart=True
        )
        self._watch_globals()
        if log.enabled("compile"):
            kernel._generate()
            elapsed = (time.perf_counter() - started) * 1000
            reason = wanted.reason(list(self._history))
            log.say(f"compiled {self.__name__} for {options.arch} in {elapsed:.1f} ms: {reason}")
        return kernel

    def _watch_globals(self) -> None:
        watched = {}
        for (name, _), (value, scope) in list(self.used_global_vals.items()):
            holder = scope.cells[name] if hasattr(scope, "cells") else scope
            watched[id(holder), name] = holder, name, value
            if isinstance(value, constexpr):
                inside = vars(value)
                self.bindings.setdefault((id(inside), "value"), (inside, "value", value.value))
        self._dispatcher.watch(list((self.bindings | watched).values()))

    def _review_globals(self) -> None:
        """A name that the kernel read now means another object, as when a notebook's cell is run
        again. A new helper is compiled in, but a new value for a constant is refused."""
        for key, (old, scope) in list(self.used_global_vals.items()):
            new = scope.get(key[0])
            if new is old or comparable(new) == comparable(old):
                self.used_global_vals[key] = new, scope
            elif isinstance(old, (constexpr, int, float, str)):
                raise RuntimeError(
                    f"Global variable {key[0]} has changed from {old} to {new} since "
                    f"{self.__name__} was compiled; pass it as a tl.constexpr argument instead"
                )
            else:
                self._forget_compilations()
                break
        self._review_bindings()
        self._watch_globals()

    def _review_bindings(self) -> None:
        """Whatever has changed behind a module, an object or a Python function is compiled in."""
        from despina.frontend.bindings import current

        for place, (holder, key, old) in list(self.bindings.items()):
            new = current(holder, key)
            if new is not old and not _is_same_constant(new, old):
                self._forget_compilations()
                return
            self.bindings[place] = holder, key, new

    def _forget_compilations(self) -> None:
        self.used_global_vals.clear()
        self.bindings.clear()
        self.device_caches.clear()
        self.hash = None


_PLAIN_RUN = JITFunction.run
_PLAIN_COMPILE = JITFunction.compile


def _compiler() -> Any:
    """A process that only defines kernels never imports it."""
    from despina import compiler

    return compiler


def _is_same_constant(new: Any, old: Any) -> bool:
    is_simple = isinstance(getattr(old, "value", old), (int, float, str))
    return is_simple and type(new) is type(old) and comparable(new) == comparable(old)


def _tell_hook(hook: Any, *details: Any) -> bool:
    return bool(hook) and extensions.call_compile_hook(hook, *details)


def jit(fn: Callable[..., Any] | None = None, **choices: Any) -> Any:
    """Marks a function as written in the kernel language.

    The choices are those of JITFunction. `do_not_specialize` lists the parameters, by name or
    position, whose values never cause a new compilation; for those in
    `do_not_specialize_on_alignment` only the value 1 does. `debug` turns on assertions.
    """
    return functools.partial(jit, **choices) if fn is None else JITFunction(fn, **choices)


def __getattr__(name: str) -> Any:
    return extensions.attribute_of(__name__, name)
