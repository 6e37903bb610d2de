"""A kernel's parameters, from its signature."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, cast

from despina.errors import InternalError, OutOfResources
from despina.frontend import limits
from despina.frontend.flow import Names
from despina.frontend.source import KernelSource
from despina.frontend.translation import Translation
from despina.language import dtypes
from despina.language.blocks import stride_multiple
from despina.language.core import active_translation, program, tensor
from despina.language.values import as_constant, map_tuple

Path = tuple[int, ...]


class _Parameters:
    """Declares the run-time parameters, in order, and gives the values that the body sees."""

    def __init__(self, constexprs: Mapping[Path, Any], attributes: Mapping[Path, Any]) -> None:
        self.constexprs = constexprs
        self.attributes = attributes

    def declare(self, name: str, path: Path, spelling: Any) -> Any:
        if path in self.constexprs:
            return as_constant(self.constexprs[path])
        if isinstance(spelling, tuple):
            positions = iter(range(len(spelling)))

            def declare_next(item: Any) -> Any:
                position = next(positions)
                return self.declare(f"{name}[{position}]", (*path, position), item)

            return map_tuple(declare_next, spelling)
        if spelling == "constexpr":
            return None
        declared = dtypes.str_to_ty(spelling) if isinstance(spelling, str) else spelling
        facts = dict(self.attributes.get(path, ()))
        divisibility = facts.get("tt.divisibility", 1)
        if isinstance(declared, dtypes.tensor_descriptor_type):
            return self._descriptor(name, declared, divisibility, str(spelling))
        return program().add_parameter(
            name, declared, divisibility, facts.get("despina.non_negative")
        )

    @staticmethod
    def _descriptor(
        name: str, declared: dtypes.tensor_descriptor_type, row_bytes: int, spelling: str
    ) -> Any:
        """`row_bytes` divides the size of the last axis."""
        element, rank = declared.block_type.element_ty, len(declared.block_type.shape)

        def part(label: str, dtype: Any, divisibility: int) -> tensor:
            return program().add_parameter(
                f"{name}{label}", dtype, divisibility, not dtype.is_ptr()
            )

        base = part("", dtypes.pointer_type(element), 16)
        multiples = [1] * (rank - 1) + [row_bytes // max(element.itemsize, 1)]
        shape = tuple(
            part(f".shape[{axis}]", dtypes.int32, multiples[axis]) for axis in range(rank)
        )
        strides = tuple(
            part(f".strides[{axis}]", dtypes.int64, stride_multiple(element))
            for axis in range(rank - 1)
        )
        return cast(Translation, active_translation.get()).host_descriptor(
            spelling, base, shape, strides, declared
        )


def declare_arguments(
    fn: KernelSource,
    signature: Mapping[str, Any],
    constexprs: Mapping[Path, Any],
    attributes: Mapping[Path, Any],
) -> Names:
    """Adds the parameters to the active translation, and returns the variables that they start."""
    parameters = _Parameters(constexprs, attributes)
    for parameter in getattr(fn, "params", ()):
        unspecialised = parameter.do_not_specialize or parameter.do_not_specialize_on_alignment
        if parameter.is_constexpr and unspecialised:
            raise ValueError(
                f"{parameter.name} marked as constexpr and listed in do_not_specialize; "
                "a constexpr is always specialised, so drop one of the two"
            )
    declared = fn.definition.args
    names = {}
    starred = [declared.vararg] if declared.vararg else []
    nodes = declared.posonlyargs + declared.args + starred + declared.kwonlyargs
    for position, node in enumerate(nodes):
        name = node.arg
        if name in signature or (position,) in parameters.constexprs:
            names[name] = parameters.declare(name, (position,), signature.get(name))
        elif name in fn.defaults():
            names[name] = as_constant(fn.defaults()[name])
        else:
            raise ValueError(f"the signature gives neither a type nor a value for '{name}'")
    return names


def _translate(translation: Translation, fn: KernelSource, *declarations: Any) -> Any:
    with limits.room_on_the_stack():
        translation.inline(fn, declare_arguments(fn, *declarations))
    fn.used_global_vals.update(translation.globals_read)
    fn.bindings.update(translation.bindings.lasting())
    return translation.program.finish()


def translate_kernel(
    fn: KernelSource,
    signature: Mapping[str, Any],
    constexprs: Mapping[Path, Any],
    attributes: Mapping[Path, Iterable[Any]],
    options: Any,
) -> Any:
    translation = fn.start_translation(options)
    token = active_translation.set(translation)
    try:
        return _translate(translation, fn, signature, constexprs, attributes)
    except Exception as error:
        # Tuning skips a configuration that is out of resources.
        keeps_type = isinstance(error, (InternalError, OutOfResources))
        if keeps_type or os.environ.get("TRITON_FRONT_END_DEBUGGING") == "1":
            raise
        from despina.frontend import diagnosis

        located = diagnosis.located(error, translation)
    finally:
        active_translation.reset(token)
    try:
        raise located
    finally:
        # Its traceback holds this frame. The cycle would keep the callers' arrays alive.
        del located
