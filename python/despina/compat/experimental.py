"""`triton.experimental`."""

from despina import gluon

__all__ = ["gluon"]
