"""What RDNA 3 has."""

from __future__ import annotations

from despina.gluon.language.amd.products import multiply_by_wmma
from despina.gluon.language.amd.targets import require_family
from despina.language.core import operation, tensor

__all__ = ["wmma"]


@operation
def wmma(a: tensor, b: tensor, acc: tensor) -> tensor:
    """`a @ b + acc` by each wave's matrix core, in an AMDWMMALayout of version 1."""
    require_family("rdna3.wmma", "RDNA 3")
    return multiply_by_wmma(1, a, b, acc)
