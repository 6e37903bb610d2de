"""Gluon's operations for each family of NVIDIA's GPUs."""

from despina.gluon.language.nvidia import ampere, blackwell, hopper, rubin

__all__ = ["ampere", "blackwell", "hopper", "rubin"]
