"""Helpers for the host side of a launch."""

from despina.tools import tensor_descriptor

__all__ = ["tensor_descriptor"]
