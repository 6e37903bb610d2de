"""Tensors, and the link from the language's functions to the kernel that is being compiled.

Libraries look for the rest of the language in this module too, so it forwards every other name.
"""

from __future__ import annotations

import sys
import typing
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from math import prod
from types import MethodType
from typing import Any, Protocol, TypeVar

from despina import _native
from despina.language.dtypes import from_native_code
from despina.language.values import base_value, plain

Function = TypeVar("Function", bound=Callable[..., Any])


class Translation(Protocol):
    """What operations ask of the front end, while it translates a kernel."""

    options: Any
    debug: bool
    program: Any
    block_depth: int

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any: ...

    def call_builtin(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any: ...

    def type_of_tile(self, tile: tensor) -> Any: ...

    def warn(self, message: str) -> None: ...


active_translation: ContextVar[Translation] = ContextVar("active_translation")


def translation() -> Translation:
    """The compilation that this thread is in."""
    try:
        return active_translation.get()
    except LookupError:
        raise ValueError(
            "the language's functions work only inside a kernel. Did you forget to add @triton.jit?"
        ) from None


def program() -> Any:
    """The native builder of the kernel that is being compiled."""
    return translation().program


class Operation:
    """A function of the language. Its implementation sees constants as bare Python values."""

    __triton_builtin__ = True

    def __init__(self, implementation: Callable[..., Any]) -> None:
        self.implementation = implementation
        self.__name__ = implementation.__name__
        self.__qualname__ = implementation.__qualname__
        self.__module__ = implementation.__module__
        self.__doc__ = implementation.__doc__

    def __call__(
        self, *args: Any, _semantic: Any = None, _generator: Any = None, **kwargs: Any
    ) -> Any:
        keywords = {key: plain(value) for key, value in kwargs.items()}
        return self.implementation(*map(plain, args), **keywords)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    @property
    def __signature__(self) -> Any:
        import inspect

        signature = inspect.signature(self.implementation)
        semantic = inspect.Parameter("_semantic", inspect.Parameter.KEYWORD_ONLY, default=None)
        return signature.replace(parameters=[*signature.parameters.values(), semantic])

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<{self.__name__} of the kernel language>"


def operation(implementation: Function) -> Function:
    """Makes a function part of the language."""
    return typing.cast(Function, Operation(implementation))


def method(implementation: Function) -> Function:
    """Makes a function part of the language, and a method of tensors."""
    function = operation(implementation)
    setattr(tensor, implementation.__name__, function)
    return function


def builtin(function: Function) -> Function:
    """Marks a Python function that kernels call while they are compiled. It receives constants as
    `constexpr`, and the keywords `_semantic` and `_generator` if it declares them."""
    function.__triton_builtin__ = True  # type: ignore[attr-defined]
    return function


extern = builtin


def is_builtin(function: Any) -> bool:
    return bool(getattr(function, "__triton_builtin__", False))


def must_use_result(x: Any, s: Any = True) -> Any:
    """Makes it an error to discard a function's result. Given a string, which is added to that
    error, it returns such a decorator."""
    if isinstance(x, str):
        return lambda function: must_use_result(function, x)
    x._must_use_result = s
    return x


def _operator(symbol: str, reflected: bool = False) -> Callable[..., tensor]:
    def apply(self: tensor, other: Any, _semantic: Any = None) -> tensor:
        left, right = (plain(other), self) if reflected else (self, plain(other))
        return program().binary(symbol, left, right)

    return apply


def _comparison(symbol: str) -> Callable[..., Any]:
    def apply(self: tensor, other: Any, _semantic: Any = None) -> tensor:
        return program().compare(symbol, self, plain(other))

    return apply


class tensor(base_value):
    """A scalar or a tile whose value is known at run time."""

    __slots__ = ("code", "handle")

    def __init__(self, handle: int, code: int) -> None:
        self.handle = handle
        self.code = code

    @property
    def dtype(self) -> Any:
        return from_native_code(self.code)

    @property
    def shape(self) -> tuple[int, ...]:
        return program().shape_of(self)

    @property
    def numel(self) -> int:
        return prod(self.shape)

    @property
    def type(self) -> Any:
        return translation().type_of_tile(self) if self.shape else self.dtype

    @property
    def T(self) -> tensor:
        return self.trans()

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", reflected=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", reflected=True)
    __and__, __rand__ = _operator("&"), _operator("&", reflected=True)
    __or__, __ror__ = _operator("|"), _operator("|", reflected=True)
    __xor__, __rxor__ = _operator("^"), _operator("^", reflected=True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", reflected=True)
    __rshift__, __rrshift__ = _operator(">>"), _operator(">>", reflected=True)
    __lt__, __le__, __eq__ = _comparison("<"), _comparison("<="), _comparison("==")
    __gt__, __ge__, __ne__ = _comparison(">"), _comparison(">="), _comparison("!=")

    def __neg__(self, _semantic: Any = None) -> tensor:
        return program().unary("-", self)

    def __invert__(self, _semantic: Any = None) -> tensor:
        return program().unary("~", self)

    def __pos__(self) -> tensor:
        return self

    def __getitem__(self, index: Any, _semantic: Any = None) -> tensor:
        from despina.language.indexing import subscripted

        return subscripted(self, index)

    @property
    def is_known(self) -> bool:
        """Whether it holds its value, as in a kernel that is being debugged."""
        return type(self.handle) is not int

    def _python_value(self) -> Any:
        if self.is_known:
            return typing.cast(Any, self.handle).value
        raise TypeError(
            f"{self!r} is known only at run time, so it has no Python value; convert it with "
            ".to(), or annotate the parameter or variable that it comes from with tl.constexpr"
        )

    def __bool__(self) -> bool:
        return bool(self._python_value())

    def __index__(self) -> int:
        return int(self._python_value().item())

    def __float__(self) -> float:
        return float(self._python_value().item())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._python_value())

    def __format__(self, specification: str) -> str:
        return format(self._python_value(), specification) if specification else str(self)

    def __hash__(self) -> int:
        return id(self)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a tensor has no attribute '{name}'")

    def __str__(self) -> str:
        return str(self._python_value() if self.is_known else self.type)

    def __repr__(self) -> str:
        if self.is_known:
            return f"tensor({self}, dtype={self.dtype})"
        return f"a tensor of type {self}" if active_translation.get(None) else "a tensor"


_native.front.set_tensor_class(tensor)


@operation
def to_tensor(x: Any) -> tensor:
    """A number as a run-time scalar of its natural type; a tensor as it is."""
    return x if type(x) is tensor else program().to_tensor(x)


def _unwrap_if_constexpr(value: Any) -> Any:
    return plain(value)


_constexpr_to_value = _unwrap_if_constexpr


def _unwrap_iterable(values: Any) -> Any:
    """For libraries' builtins that take a shape either whole or spread over their arguments."""
    values = plain(values)
    is_whole = len(values) == 1 and hasattr(plain(values[0]), "__iter__")
    return values[0] if is_whole else values


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(sys.modules["despina.language"], name)
