"""Calling kernels from JAX, on a GPU or on the CPU, through XLA's foreign function interface."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy

from despina import devices
from despina._native import runtime as native
from despina.runtime import Autotuner, DeviceArray, Heuristics, JITFunction, MockTensor

if not hasattr(jax, "ffi"):
    raise ImportError(f"despina.jax needs JAX 0.5 or later, not {jax.__version__}")

from jax.extend.core import Primitive
from jax.interpreters import mlir

__all__ = ["triton_call"]

_TARGET = "despina_kernel"


class _Buffer(MockTensor):
    """An operand or a result of the call, as heuristics and the compiler see it."""

    def __init__(self, index: int, like: Any) -> None:
        super().__init__(numpy.dtype(like.dtype), tuple(like.shape))
        self.index = index
        self.ndim = len(self.shape)
        self.size = math.prod(self.shape)

    def scratch(self, on_gpu: bool) -> Any:
        if on_gpu:
            return DeviceArray(self.shape, self.dtype).zero_()
        return numpy.zeros(self.shape, self.dtype)


def _mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    return jax.tree.map(function, tree, is_leaf=lambda leaf: leaf is None)


def _as_tuples(value: Any) -> Any:
    """Kernels take no lists."""
    return tuple(map(_as_tuples, value)) if type(value) in (list, tuple) else value


@dataclass(eq=False)
class _Request:
    """All of a `triton_call` but the values of its arrays."""

    kernel: Any
    arguments: dict[str, Any]
    """With a _Buffer in the place of each array."""
    outputs: list[_Buffer]
    grid: Any
    aliases: dict[int, int]
    zeroed: Any
    keywords: dict[str, Any]
    """Constants and options."""
    has_side_effect: bool

    def grid_for(self, named: Mapping[str, Any]) -> Any:
        sizes = self.grid(named) if callable(self.grid) else self.grid
        return sizes if isinstance(sizes, Sequence) else (sizes,)

    def tuned(self, tuner: Autotuner, keywords: dict[str, Any], on_gpu: bool) -> dict[str, Any]:
        """Times the candidates that agree with the caller, on arrays of zeros."""
        if any(config.pre_hook for config in tuner.configs):
            raise NotImplementedError("a configuration's pre_hook cannot run inside a JAX program")
        agreeing = [
            config
            for config in tuner.configs
            if all(keywords.get(name, value) == value for name, value in config.kwargs.items())
        ]
        if not agreeing:
            raise ValueError(f"no configuration of {tuner.base_fn.__name__} agrees with {keywords}")
        if len(agreeing) == 1:
            return agreeing[0].all_kwargs()
        if len(agreeing) < len(tuner.configs):
            tuner = copy.copy(tuner)
            tuner.configs, tuner.cache = agreeing, {}
        scratch = _mapped(
            lambda v: v.scratch(on_gpu) if isinstance(v, _Buffer) else v, self.arguments
        )
        rest = {name: v for name, v in keywords.items() if name not in agreeing[0].all_kwargs()}
        tuner[self.grid_for](**scratch, **rest)
        return tuner.best_config.all_kwargs()

    def resolved(self, on_gpu: bool) -> tuple[JITFunction[Any], dict[str, Any]]:
        """The kernel within its wrappers, and the keywords that they would launch it with."""
        kernel, keywords = self.kernel, dict(self.keywords)
        while not isinstance(kernel, JITFunction):
            if isinstance(kernel, Autotuner):
                keywords |= self.tuned(kernel, keywords, on_gpu)
            else:
                for name, rule in kernel.values.items():
                    keywords[name] = rule(self.arguments | keywords)
            kernel = kernel.fn
        return kernel, keywords


def _run(*operands: Any, request: _Request, on_gpu: bool) -> Sequence[Any]:
    fn, keywords = request.resolved(on_gpu)
    values, found, options, _, _ = fn._dispatcher.describe(**request.arguments, **keywords)
    device = devices.current_gpu() if on_gpu else devices.HOST
    kernel = fn._kernel_for(values, found, options, device, is_warmup=True)
    assert kernel is not None
    named = keywords | dict(zip(fn.arg_names, values, strict=True))
    grid = tuple(request.grid_for(named))
    zeroed = set(request.zeroed(named) if callable(request.zeroed) else request.zeroed)
    if not zeroed <= set(range(len(request.outputs))):
        raise ValueError(
            f"zeroed_outputs is {sorted(zeroed)}, but there are {len(request.outputs)}"
        )

    # JAX's arrays never change, so a kernel that stores to an input gets a copy of it.
    results, aliases, accesses = list(request.outputs), dict(request.aliases), kernel.accesses()
    buffers = []
    leaves = [(name, leaf) for name in fn.arg_names for leaf in jax.tree.leaves(named[name])]
    for name, value in leaves:
        if not isinstance(value, _Buffer):
            continue
        if value.index < len(operands) and value.index not in aliases and accesses[name].writes:
            aliases[value.index] = len(results)
            results.append(value)
        index = len(operands) + aliases[value.index] if value.index in aliases else value.index
        buffers.append((index, value.size * value.dtype.itemsize, index - len(operands) in zeroed))

    scalars = [value for _, value in leaves if isinstance(value, (int, float))]
    identity = [kernel.hash, kernel.engine, grid, scalars, buffers, on_gpu]
    number = int(native.digest(repr(identity))[:15], 16)
    native.register_xla_call(number, kernel, grid, values, buffers, device)
    shapes = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]
    call = jax.ffi.ffi_call(
        _TARGET, shapes, input_output_aliases=aliases, has_side_effect=request.has_side_effect
    )
    return call(*operands, call=numpy.int64(number))[: len(request.outputs)]


def _abstract_results(*operands: Any, request: _Request) -> tuple[list[Any], Any]:
    results = [jax.core.ShapedArray(out.shape, out.dtype) for out in request.outputs]
    # JAX does not name the effect of a foreign call, so a trace of one must give it.
    call = jax.ffi.ffi_call(_TARGET, [], has_side_effect=request.has_side_effect)
    return results, jax.make_jaxpr(call)().effects


@functools.cache
def _primitive() -> Any:
    """The kernel is compiled when a program is lowered, since only then is its platform known."""
    primitive = Primitive("despina_call")
    primitive.multiple_results = True
    primitive.def_effectful_abstract_eval(_abstract_results)
    primitive.def_impl(
        lambda *operands, request: jax.jit(functools.partial(primitive.bind, request=request))(
            *operands
        )
    )
    for platform, xla_name in (("cpu", "cpu"), ("cuda", "CUDA")):
        jax.ffi.register_ffi_target(_TARGET, native.xla_handler(), platform=xla_name)
        run = functools.partial(_run, on_gpu=platform == "cuda")
        mlir.register_lowering(primitive, mlir.lower_fun(run, multiple_results=True), platform)
    return primitive


def _unwrapped(kernel: Any) -> tuple[JITFunction[Any], set[str]]:
    """The jit function, and the names of the arguments that its wrappers supply."""
    inner, supplied = kernel, set[str]()
    while isinstance(inner, (Autotuner, Heuristics)):
        supplied |= set(inner.configs[0].kwargs if isinstance(inner, Autotuner) else inner.values)
        inner = inner.fn
    if not isinstance(inner, JITFunction):
        raise TypeError(
            f"`kernel` must come from Despina's jit, autotune or heuristics: {kernel!r}"
        )
    return inner, supplied


def _places(
    fn: JITFunction[Any], args: Sequence[Any], supplied: set[str], outputs: int, aliased: set[int]
) -> tuple[dict[str, Any], dict[str, int]]:
    """The parameter of each input, and of each output by its number. A kernel may take a tree as
    one tuple or leaf by leaf, and an aliased buffer once or twice."""
    own = [number for number in range(outputs) if number not in aliased]
    for inputs in (args, jax.tree.leaves(args, is_leaf=lambda leaf: leaf is None)):
        free = [p for p in fn.params[len(inputs) :] if p.name not in supplied]
        needed = sum(not p.has_default and not p.is_constexpr for p in free)
        taken = own if needed <= len(own) else range(outputs)
        has_dict = any(isinstance(value, dict) for value in inputs)
        if needed <= len(taken) <= len(free) and len(inputs) <= len(fn.params) and not has_dict:
            places = {p.name: number for p, number in zip(free, taken, strict=False)}
            return dict(zip(fn.arg_names, inputs, strict=False)), places
    raise TypeError(
        f"{len(args)} inputs and {outputs} outputs do not fit "
        f"the parameters of {fn.__name__}: {', '.join(fn.arg_names)}"
    )


class _Operands:
    """The arrays among a call's arguments, in order."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self.references: dict[int, Any] = {}

    def stand_in(self, value: Any) -> Any:
        if isinstance(value, numpy.generic):
            return value.item()
        if not hasattr(value, "shape"):
            return value
        if isinstance(value, getattr(jax, "Ref", ())):
            for index, earlier in self.references.items():
                if earlier is value:
                    return _Buffer(index, self.arrays[index])
            self.references[len(self.arrays)] = value
            value = self.references[len(self.arrays)][...]
        self.arrays.append(jax.numpy.asarray(value))
        return _Buffer(len(self.arrays) - 1, self.arrays[-1])


def _options(explicit: dict[str, Any], backend_options: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in explicit.items() if value is not None}
    if both := given.keys() & backend_options.keys():
        raise ValueError(f"give {both.pop()} as an argument or in backend_options, not as both")
    return given | dict(backend_options)


def triton_call(
    *args: Any,
    kernel: Any,
    grid: int | Sequence[int] | Callable[[Mapping[str, Any]], Any],
    out_type: Any = None,
    out_shape: Any = None,
    name: str = "",
    num_warps: int | None = None,
    num_stages: int | None = None,
    num_ctas: int | None = None,
    compute_capability: int | None = None,
    enable_fp_fusion: bool | None = None,
    backend_options: Mapping[str, Any] | None = None,
    input_output_aliases: Mapping[int, int] | None = None,
    zeroed_outputs: Sequence[int] | Callable[[Mapping[str, Any]], Sequence[int]] = (),
    debug: bool = False,
    serialized_metadata: bytes = b"",
    cost_estimate: Mapping[str, Any] | None = None,
    has_side_effect: bool = False,
    **keywords: Any,
) -> Any:
    """Launches `kernel` on its arguments, with a new array for each leaf of `out_type` in the
    parameters that are left. `out_shape` is the older name of `out_type`.

    A `jax.Ref` is updated in place. `input_output_aliases` maps an input, counted among the arrays
    alone, to the output that starts as it. `zeroed_outputs` lists those that start as zeros; it and
    `grid` may be functions of the named arguments. `debug` keeps the kernel's assertions.
    """
    if (out_type is None) == (out_shape is None):
        raise TypeError("give either out_type or out_shape")
    fn, supplied = _unwrapped(kernel)
    shapes, structure = jax.tree.flatten(out_shape if out_type is None else out_type)
    aliases = dict(input_output_aliases or {})
    named, places = _places(fn, args, supplied | set(keywords), len(shapes), set(aliases.values()))
    if twice := named.keys() & keywords.keys():
        raise TypeError(f"{fn.__name__}() got multiple values for argument {twice.pop()!r}")
    keywords |= named
    operands = _Operands()
    arguments = {
        p.name: _mapped(operands.stand_in, _as_tuples(keywords.pop(p.name)))
        for p in fn.params
        if p.name in keywords and not p.is_constexpr and p.name not in supplied
    }
    aliases |= {index: len(shapes) + n for n, index in enumerate(operands.references)}
    updated = [operands.arrays[index] for index in operands.references]
    outputs = [
        _Buffer(index, jax.ShapeDtypeStruct(like.shape, jax.dtypes.canonicalize_dtype(like.dtype)))
        for index, like in enumerate(shapes + updated, len(operands.arrays))
    ]
    arguments |= {parameter: outputs[number] for parameter, number in places.items()}
    explicit = {
        "num_warps": num_warps,
        "num_stages": num_stages,
        "num_ctas": num_ctas,
        "enable_fp_fusion": enable_fp_fusion,
        "arch": compute_capability and f"sm{compute_capability}",
        "debug": debug or None,
    }
    keywords = _options(explicit, backend_options or {}) | keywords
    request = _Request(
        kernel, arguments, outputs, grid, aliases, zeroed_outputs, keywords, has_side_effect
    )
    with jax.named_scope(name or fn.__name__):
        results = _primitive().bind(*operands.arrays, request=request)
    for reference, result in zip(operands.references.values(), results[len(shapes) :], strict=True):
        reference[...] = result
    return jax.tree.unflatten(structure, results[: len(shapes)])
