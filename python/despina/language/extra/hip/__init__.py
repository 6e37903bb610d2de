"""Functions of AMD GPUs."""

from despina.language.extra.hip import libdevice

__all__ = ["libdevice"]
