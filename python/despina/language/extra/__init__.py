"""Functions of particular platforms."""

from despina.language.extra import cuda, hip, libdevice

__all__ = ["cuda", "hip", "libdevice"]
