"""Loads one file of kernels under either compiler, so that both can live in one process."""

import builtins
import contextlib
import importlib.util
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

COMPILERS = ("despina", "triton")


def load_kernel(name: str, compiler: str) -> Any:
    """Returns a fresh `file.kernel` of benchmarks/kernels, with `triton` meaning `compiler`."""
    file, kernel = name.split(".")

    def import_as_compiler(module: str, *arguments: Any, **keywords: Any) -> Any:
        package, dot, rest = module.partition(".")
        if package == "triton":
            module = compiler + dot + rest
        return builtins.__import__(module, *arguments, **keywords)

    path = Path(__file__).parent / "kernels" / f"{file}.py"
    spec = importlib.util.spec_from_file_location(f"{file}_under_{compiler}", path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    vars(module)["__builtins__"] = {**vars(builtins), "__import__": import_as_compiler}
    spec.loader.exec_module(module)
    return getattr(module, kernel)


@contextlib.contextmanager
def empty_caches() -> Iterator[None]:
    """Gives both compilers an empty disk cache, and the driver none if it has yet to start."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {f"{name.upper()}_CACHE_DIR": os.path.join(folder, name) for name in COMPILERS}
        with mock.patch.dict(os.environ, variables, CUDA_CACHE_DISABLE="1"):
            yield
