"""Helpers for the host side of a launch."""

import importlib
from typing import Any

from despina.extensions import extensions
from despina.tools import tensor_descriptor

__all__ = ["tensor_descriptor"]


def __getattr__(name: str) -> Any:
    if name != "ragged_tma":
        return extensions.attribute_of(__name__, name)
    return importlib.import_module(f"{__name__}.{name}")
