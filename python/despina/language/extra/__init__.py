"""Functions of particular platforms."""

from despina.language.extra import cuda, libdevice

__all__ = ["cuda", "libdevice"]
