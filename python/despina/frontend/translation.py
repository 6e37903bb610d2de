"""The state of one compilation: its stack of inlined calls, its limits and its errors."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from types import MethodType, SimpleNamespace
from typing import Any

from despina import _native
from despina.errors import SourceFrame
from despina.frontend import limits
from despina.frontend.bindings import Bindings
from despina.frontend.flow import Names
from despina.frontend.namespace import GlobalsRead
from despina.frontend.source import ConstexprFunction, FunctionSource, KernelSource
from despina.frontend.statements import FunctionWalker
from despina.frontend.trees import describe
from despina.language import control
from despina.language.blocks import tensor_descriptor
from despina.language.core import Operation, is_builtin, tensor, to_tensor
from despina.language.dtypes import block_type, int1, int64
from despina.language.values import as_constant, boxed, plain

Keywords = dict[str, Any]


def bind_arguments(source: FunctionSource, args: Sequence[Any], kwargs: Keywords) -> Names:
    """The function's parameters, by Python's rules."""
    declared = source.definition.args
    positional = [parameter.arg for parameter in declared.posonlyargs + declared.args]
    parameters = positional + [parameter.arg for parameter in declared.kwonlyargs]
    names = dict(zip(positional, args, strict=False))
    if declared.vararg:
        names[declared.vararg.arg] = tuple(args[len(positional) :])
    elif len(args) > len(positional):
        raise TypeError(f"{source.__name__} takes {len(positional)} arguments, not {len(args)}")
    for name, value in kwargs.items():
        if name in names or name not in parameters:
            problem = "was given twice" if name in names else "is not one of its parameters"
            raise TypeError(f"in this call of {source.__name__}, '{name}' {problem}")
        names[name] = value
    missing = [name for name in parameters if name not in names]
    defaults = source.defaults() if missing else {}
    for name in missing:
        if name not in defaults:
            raise TypeError(f"this call of {source.__name__} lacks the argument '{name}'")
        names[name] = plain(defaults[name])
    return names


class Translation:
    """Users' builtins receive this object as `_semantic` and as `_generator`."""

    def __init__(self, kernel: FunctionSource, options: Any) -> None:
        self.options = options
        self.debug = bool(getattr(options, "debug", False))
        checks_overflow = self.debug and bool(getattr(options, "sanitize_overflow", True))
        self.program = _native.front.Program(kernel.__name__, checks_overflow)
        self.builder = SimpleNamespace(options=options, create_assert=self._assert_always)
        self.globals_read: GlobalsRead = {}
        self.bindings = Bindings(kernel.__module__)
        self.walkers: list[FunctionWalker] = []
        """The calls in progress, outermost first. An exception leaves them in place."""
        self.block_depth = 0
        self._statements = 0
        self._copies = 1

    def to_tensor(self, value: Any) -> Any:
        return to_tensor(value)

    def type_of_tile(self, tile: tensor) -> Any:
        return block_type(tile.dtype, tile.shape)

    def host_descriptor(
        self, spelling: str, base: tensor, shape: Any, strides: Any, declared: Any
    ) -> Any:
        """What the kernel sees of a descriptor's parameters."""
        limits = tuple(extent.to(int64) for extent in shape)
        treatment = ",nan" in spelling, ",tf32" in spelling
        return tensor_descriptor(base, shape, limits, strides, declared, *treatment)

    def _assert_always(self, handle: int, message: str) -> None:
        self.program.assert_that(tensor(handle, int1.native_code), message)

    def call(self, function: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
        if type(function) is MethodType:
            return self.call(function.__func__, (function.__self__, *args), kwargs)
        if type(function) is Operation:
            return function.implementation(*args, **kwargs)
        if isinstance(function, KernelSource):
            return self.inline(function, bind_arguments(function, args, kwargs))
        if (function is getattr or function is hasattr) and len(args) > 1:
            self.bindings.note_attribute(args[0], args[1])
        self.bindings.note_call(function, [*args, *kwargs.values()])
        if isinstance(function, ConstexprFunction):
            return as_constant(function.run_in_kernel(args, kwargs))
        if is_builtin(function):
            return plain(self.call_builtin(function, args, kwargs))
        if isinstance(getattr(function, "fn", None), KernelSource):
            raise TypeError("a kernel cannot call an autotuned function; call its `.fn` instead")
        return plain(function(*args, **kwargs))

    def call_builtin(self, function: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
        """Calls Python code that expects its constants as `constexpr`."""
        import inspect

        if isinstance(function, ConstexprFunction):
            return function.run_in_kernel(args, kwargs)
        keywords = {name: boxed(value) for name, value in kwargs.items()}
        declared = inspect.signature(function).parameters
        keywords |= {name: self for name in ("_semantic", "_generator") if name in declared}
        return function(*map(boxed, args), **keywords)

    def inline(self, source: FunctionSource, names: Names) -> Any:
        if len(self.walkers) > limits.CALL_DEPTH:
            raise ValueError(
                f"jit calls nest at most {limits.CALL_DEPTH} deep; every call is inlined, "
                "so recursion must end on a constexpr condition"
            )
        walker = FunctionWalker(self, source, names)
        self.walkers.append(walker)
        self.program.enter_function(os.fsencode(source.file_name), source.__name__)
        result = walker.run()
        self.program.leave_function()
        self.walkers.pop()
        return result

    def count_statement(self) -> None:
        self.require_room_for(1)
        self._statements += 1

    def require_room_for(self, statements: int) -> None:
        if self._statements + statements > limits.STATEMENTS:
            raise ValueError(
                f"a kernel has at most {limits.STATEMENTS} statements after unrolling and "
                "inlining; use range in place of tl.static_range"
            )

    @contextlib.contextmanager
    def unrolling(self, sequence: Any) -> Iterator[Sequence[Any]]:
        """The items of a loop that runs during compilation, if they are not too many."""
        if isinstance(sequence, (control.range, control.static_range)):
            sequence = sequence.constants()
        if not isinstance(sequence, (tuple, range)):
            raise TypeError(
                f"a loop runs over range, tl.range, tl.static_range or a tuple, "
                f"not over {describe(sequence)}"
            )
        around = self._copies
        self._copies *= len(sequence[: limits.UNROLLED_ITERATIONS + 1])
        if self._copies > limits.UNROLLED_ITERATIONS:
            raise ValueError(
                f"loops unroll at most {limits.UNROLLED_ITERATIONS} times, nested ones together; "
                "use range in place of tl.static_range"
            )
        yield sequence
        self._copies = around

    def warn(self, message: str) -> None:
        frame = self.frames()[0]
        warnings.warn_explicit(message, UserWarning, frame.file, frame.line)

    def frames(self) -> list[SourceFrame]:
        """Where the walk is, innermost call first."""
        return [walker.source.frame_at(walker.node) for walker in reversed(self.walkers)]
