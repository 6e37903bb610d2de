"""Python functions whose source the compiler reads, and those that it runs while compiling."""

from __future__ import annotations

import os
from _thread import RLock
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import WeakValueDictionary, finalize

from despina.errors import SourceFrame
from despina.language import values
from despina.language.values import constexpr, plain

if TYPE_CHECKING:
    import ast

interpreter_lock = RLock()
"""Guards state that all of Python shares: its recursion limit, and in 3.11 that of `ast.parse`."""

os.register_at_fork(
    before=interpreter_lock.acquire,
    after_in_parent=interpreter_lock.release,
    after_in_child=interpreter_lock.release,
)


class _Closure(dict[str, Any]):
    """A function's free variables, as a namespace that follows their cells."""

    def __init__(self, fn: Any) -> None:
        self.cells = dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self.cells[name].cell_contents
        except (KeyError, ValueError):
            return default


class _CachedLines:
    """Python keeps the text of each file that `inspect` has read. This drops it along with the last
    function from that file, for programs that go on generating kernels."""

    _of_file: ClassVar[WeakValueDictionary[str, _CachedLines]] = WeakValueDictionary()

    @classmethod
    def claim(cls, file: str) -> _CachedLines | None:
        """What is cached already is somebody else's, such as a notebook's cell."""
        import linecache

        claim = cls._of_file.get(file)
        if claim is None and file not in linecache.cache:
            claim = cls._of_file[file] = cls()
            finalize(claim, linecache.cache.pop, file, None).atexit = False
        return claim


def _digest(parts: Iterable[str]) -> str:
    import hashlib

    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


class FunctionSource:
    """A function's text, its place in its file and the names that it can see."""

    _edits: ClassVar[int] = 0
    """How often the text of any has been replaced. That changes its callers' keys too."""
    _edits_when_hashed = 0

    def __init__(self, fn: Callable[..., Any]) -> None:
        import inspect

        if not isinstance(fn, FunctionType) or fn.__name__ == "<lambda>":
            raise TypeError(f"only a function written with `def` can be compiled, not {fn!r}")
        written: Any = inspect.unwrap(fn)
        self.file_name: str = written.__code__.co_filename
        self._lines = _CachedLines.claim(self.file_name)
        try:
            self.raw_src, self.starting_line_number = inspect.getsourcelines(fn)
        except OSError as error:
            raise ValueError(
                f"the source of {fn.__name__} cannot be read; "
                "define it in a file or a notebook cell, not in a string or on standard input"
            ) from error
        self.fn: Any = fn
        self.__name__ = fn.__name__
        self.__qualname__ = fn.__qualname__
        self.__module__ = fn.__module__
        self.__doc__ = fn.__doc__
        self.__globals__ = fn.__globals__
        self.used_global_vals: dict[tuple[str, int], tuple[Any, dict[str, Any]]] = {}
        """The constants that were read: (name, id of namespace) -> (value, namespace)."""
        self.bindings: dict[tuple[int, Any], tuple[Any, Any, Any]] = {}
        """All else that they have reached; see despina.frontend.bindings."""
        self._cut_definition()

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """The function and the module that it sees are shared, as for any Python function."""
        import copy

        return copy.copy(self)

    def _cut_definition(self) -> None:
        """Drops the decorators and the indentation."""
        starts = (n for n, line in enumerate(self.raw_src) if line.split()[:1] == ["def"])
        start = next(starts, None)
        if start is None:
            raise TypeError(f"{self.__name__} must be a plain `def` function to be compiled")
        lines = self.raw_src[start:]
        self.def_file_line_number: int = self.starting_line_number + start
        self.indentation: str = lines[0][: lines[0].index("def")]
        self.def_file_col_number: int = len(self.indentation) + 1
        self._unsafe_update_src("".join(line.removeprefix(self.indentation) for line in lines))

    @property
    def src(self) -> str:
        return self._src

    def _unsafe_update_src(self, new_src: str) -> None:
        """Replaces the text. Kernels that were compiled from the old text are not told."""
        FunctionSource._edits += hasattr(self, "_src")
        self._src = new_src
        self._definition: ast.FunctionDef | None = None
        self.hash: str | None = None

    def parse(self) -> ast.Module:
        """A fresh syntax tree, which the caller may change."""
        import ast

        with interpreter_lock:
            return ast.parse(self._src)

    @property
    def definition(self) -> ast.FunctionDef:
        """The syntax tree that all compilations share."""
        if self._definition is None:
            self._definition = self.parse().body[0]  # type: ignore[assignment]
        assert self._definition is not None
        return self._definition

    def frame_at(self, node: Any) -> SourceFrame:
        """Where a node of `definition` stands in the file."""
        line, column = node.lineno, node.col_offset
        return SourceFrame(
            self.file_name,
            self.__name__,
            self.def_file_line_number + line - 1,
            column + len(self.indentation),
            self.indentation + self._src.split("\n")[line - 1],
            (line, column),
        )

    def code_between(self, first: Any, second: Any) -> bytes:
        """What separates two neighbouring nodes of `definition`, without comments."""
        lines = self._src.encode().split(b"\n")[first.end_lineno - 1 : second.lineno]
        lines[-1] = lines[-1][: second.col_offset]
        lines[0] = lines[0][first.end_col_offset :]
        return b" ".join(line.partition(b"#")[0] for line in lines)

    def defaults(self) -> dict[str, Any]:
        """The default values of the parameters that have one."""
        code, given = self.fn.__code__, self.fn.__defaults__ or ()
        names = code.co_varnames[code.co_argcount - len(given) : code.co_argcount]
        return dict(zip(names, given, strict=True)) | (self.fn.__kwdefaults__ or {})

    def namespace_of(self, name: str) -> dict[str, Any]:
        """Where a name that is not local would be found."""
        if name not in self.fn.__code__.co_freevars:
            return self.__globals__
        return _Closure(self.fn)

    def get_capture_scope(self) -> dict[str, Any]:
        closure = _Closure(self.fn)
        return self.__globals__ | {name: closure.get(name) for name in closure.cells}

    @property
    def cache_key(self) -> str:
        """Others keep binaries under it, and those hold line numbers."""
        return _digest([self.text_key, str(self.def_file_line_number)])

    @property
    def text_key(self) -> str:
        """A digest of the text, and of the functions and constants that it names at any depth."""
        if self.hash is None or self._edits_when_hashed != self._edits:
            self._edits_when_hashed = self._edits
            self.hash = _digest(self._describe(set()))
        return self.hash

    def _describe(self, seen: set[int]) -> Iterator[str]:
        seen.add(id(self))
        yield self._src
        for value in self.named_values():
            for part in (plain(value), *getattr(value, "hash_attrs", ())):
                if isinstance(part, FunctionSource):
                    yield from () if id(part) in seen else part._describe(seen)
                elif isinstance(value, constexpr) or hasattr(part, "primitive_bitwidth"):
                    yield repr(part)

    def named_values(self) -> Iterator[Any]:
        import ast

        def resolve(node: ast.AST) -> Any:
            if isinstance(node, ast.Name):
                return self.namespace_of(node.id).get(node.id)
            if isinstance(node, ast.Attribute):
                owner = resolve(node.value)
                return getattr(owner, node.attr, None) if isinstance(owner, ModuleType) else None
            return None

        return (value for value in map(resolve, ast.walk(self.definition)) if value is not None)


class KernelSource(FunctionSource):
    """A function written in the language: a kernel, or a function that kernels inline."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"{self.__name__} is a jit function, so only a kernel can call it")

    def is_gluon(self) -> bool:
        return False

    def start_translation(self, options: Any) -> Any:
        from despina.frontend.translation import Translation

        return Translation(self, options)


class ConstexprFunction(FunctionSource):
    """A Python function that kernels may call; it runs during compilation."""

    def __call__(self, *args: Any, _semantic: Any = None, **kwargs: Any) -> Any:
        def unwrapped(value: Any) -> Any:
            return value.value if isinstance(value, constexpr) else value

        keywords = {key: unwrapped(value) for key, value in kwargs.items()}
        result = self.fn(*map(unwrapped, args), **keywords)
        return result if _semantic is None else constexpr(result)

    def run_in_kernel(self, args: Iterable[Any], kwargs: dict[str, Any]) -> Any:
        """A kernel does not tell lists from tuples, so its sequences must pass for both."""

        def adapted(value: Any) -> Any:
            unnamed = isinstance(value, tuple) and not hasattr(value, "_fields")
            return values.tuple(map(adapted, value)) if unnamed else value

        return self.fn(*map(adapted, args), **{key: adapted(kwargs[key]) for key in kwargs})

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)


def constexpr_function(fn: Callable[..., Any]) -> ConstexprFunction:
    """Lets kernels call `fn` on constants. Its result is a constant too."""
    return ConstexprFunction(fn)
