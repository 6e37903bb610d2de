"""Loads others' files of kernels under either compiler, without the rest of their packages."""

import builtins
import importlib
import importlib.util
import itertools
import math
import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

LIBRARIES = ("fla", "sglang", "vllm")

_numbers = itertools.count()


@dataclass
class Sources:
    compiler: str
    checkout: Path
    libraries: Path
    """The folder that holds their packages."""
    _loaded: dict[Path, Any] = field(default_factory=dict)

    @property
    def gl(self) -> Any:
        return importlib.import_module(f"{self.compiler}.experimental.gluon.language")

    def tutorial(self, name: str) -> Any:
        return self._load(self.checkout / f"python/tutorials/gluon/{name}.py")

    def library(self, module: str) -> Any:
        return self._load(self.libraries / f"{module.replace('.', '/')}.py")

    def _load(self, path: Path) -> Any:
        if path not in self._loaded:
            spec = importlib.util.spec_from_file_location(f"gluon_source_{next(_numbers)}", path)
            assert spec is not None and spec.loader is not None
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._import}
            spec.loader.exec_module(module)
            self._loaded[path] = module
        return self._loaded[path]

    def _import(self, module: str, *arguments: Any, **keywords: Any) -> Any:
        package, dot, rest = module.partition(".")
        if package in LIBRARIES:
            return self._rest_of_library()
        if module == "importlib":
            return SimpleNamespace(import_module=self.tutorial)
        if package == "triton":
            module = self.compiler + dot + rest
        return builtins.__import__(module, *arguments, **keywords)

    def _rest_of_library(self) -> Any:
        """Its dispatch does nothing, and both compilers get its first configuration."""

        def unchanged(function: Any = None, **choices: Any) -> Any:
            return function or unchanged

        def first_only(configs: Any, key: Any, **choices: Any) -> Any:
            return importlib.import_module(self.compiler).autotune(configs[:1], key)

        return mock.MagicMock(
            register=lambda *arguments, **choices: unchanged,
            input_guard=unchanged,
            fla_cache_autotune=first_only,
            autotune_cache_kwargs={},
            barrier=self.gl.barrier,
            RCP_LN2=1 / math.log(2),
            NULL_BLOCK_ID=0,
        )
