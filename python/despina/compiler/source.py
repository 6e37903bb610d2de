"""A jit function together with the types to compile it for."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any

from despina._native import runtime as native
from despina.compiler.options import AMD_FP8_TYPES, FP8_TYPES
from despina.errors import CompilationError
from despina.extensions import extensions
from despina.frontend import KernelSource, build_ir
from despina.frontend.signatures import DIVISIBLE, NON_NEGATIVE, Path


def _require_supported_fp8(function: Any, signature: Any, supported: Collection[str]) -> None:
    # The IR holds fp8e4b15 as bytes, so only the signature shows it.
    in_ir = {"f8e4": "fp8e4nv", "f8e5": "fp8e5", "f8e4b8": "fp8e4b8", "f8e5b16": "fp8e5b16"}
    used = {in_ir[name] for name in re.findall(r"\bf8e(?:4|5|4b8|5b16)\b", str(function))}
    used.update(re.findall(r"\bfp8e\w+", repr(list(signature.values()))))
    if refused := sorted(used.difference(supported)):
        raise CompilationError(
            error_message=f"type {refused[0]} not supported: "
            f"the option supported_fp8_dtypes is {tuple(supported)}"
        )


class ASTSource:
    """`signature` maps each parameter's name to a type: "*fp32", "i32", "constexpr" and so on.

    `constexprs` gives the constants, by name or by path. A path is a parameter's position and then
    positions within tuples, such as (2,). `attrs` maps a path to promises about its value, such as
    [["tt.divisibility", 16]].
    """

    ext = "ttir"

    def __init__(
        self,
        fn: Any,
        signature: Mapping[str, Any],
        constexprs: Mapping[Any, Any] | None = None,
        attrs: Mapping[Path, Any] | None = None,
    ) -> None:
        if not isinstance(fn, KernelSource):
            hint = "; pass its `.fn`" if hasattr(fn, "fn") else "; decorate it with @jit"
            raise TypeError(f"an ASTSource needs a jit function, not {fn!r}{hint}")
        self.fn: Any = fn
        self.name: str = fn.__name__
        self.signature = signature
        self.attrs = attrs or {}
        for name in signature:
            self._path_of(name, by_name_only=True)
        self.constants = {self._path_of(key): value for key, value in (constexprs or {}).items()}

    def _path_of(self, key: Any, by_name_only: bool = False) -> Path:
        if isinstance(key, tuple) and not by_name_only:
            return key
        if not isinstance(key, str):
            raise TypeError(f"parameters are given by name, not as {key!r}")
        if key not in self.fn.arg_names:
            raise ValueError(f"{self.name} has no parameter `{key}`")
        return (self.fn.arg_names.index(key),)

    def hash(self) -> str:
        constants = [(path, getattr(v, "cache_key", v)) for path, v in self.constants.items()]
        parts = [self.fn.cache_key, self.signature, constants, self.attrs]
        return str(native.digest(repr(parts)))

    def parse_options(self) -> dict[str, Any]:
        return {}

    def complete(self) -> tuple[dict[str, Any], dict[Path, Any]]:
        """The signature in the order of the parameters, and the constants, defaults included."""
        signature, constants = {}, dict(self.constants)
        for parameter in self.fn.params:
            name, path = parameter.name, (parameter.num,)
            kind = "constexpr" if path in constants else self.signature.get(name)
            if kind in (None, "constexpr") and path not in constants:
                if not parameter.has_default or not (kind or parameter.is_constexpr):
                    wanted = "value in constexprs" if kind or parameter.is_constexpr else "type"
                    raise ValueError(f"parameter `{name}` of {self.name} has no {wanted}")
                kind, constants[path] = "constexpr", parameter.default
            signature[name] = kind
        return signature, constants

    def build(self, options: Any) -> Any:
        """The kernel in Tile IR."""
        signature, constants = self.complete()
        function = build_ir(self.fn, signature, constants, self.attrs, options)
        # For NVIDIA's GPUs, the lowering itself refuses AMD's types.
        usual = FP8_TYPES if options.backend_name == "cuda" else FP8_TYPES + AMD_FP8_TYPES
        if options.supported_fp8_dtypes != usual:
            _require_supported_fp8(function, signature, options.supported_fp8_dtypes)
        named = {self.fn.arg_names[path[0]]: v for path, v in constants.items() if len(path) == 1}
        function.name = self.fn.repr(SimpleNamespace(signature=signature, constants=named))
        return function

    def plan(self) -> list[Any]:
        """How a launcher reads each argument."""
        signature, constants = self.complete()

        def entry(path: Path, kind: Any) -> Any:
            if path in constants:
                value = constants[path]
                is_one = type(value) is int and value == 1 and path[0] not in self.fn.constexprs
                return "1" if is_one else "constexpr", 0
            if not isinstance(kind, str):
                return [entry((*path, index), item) for index, item in enumerate(kind)]
            promised = dict(map(tuple, self.attrs.get(path, ())))
            facts = DIVISIBLE if promised.get("tt.divisibility", 1) >= 16 else 0
            facts |= NON_NEGATIVE if "despina.non_negative" in promised else 0
            return kind.replace(" ", ""), facts

        return [entry((position,), kind) for position, kind in enumerate(signature.values())]

    def make_ir(
        self, target: Any, options: Any, codegen_fns: Any, module_map: Any, context: Any
    ) -> Any:
        """What PyTorch walks to learn which arguments the kernel writes."""
        return extensions.summarise_accesses(self, options)
