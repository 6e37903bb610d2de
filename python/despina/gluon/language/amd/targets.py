"""Which processors have an operation."""

from __future__ import annotations

from despina.gluon.builder import builder

_NAMES = {"GPUs": "gfx", "CDNA": "gfx9", "CDNA 4": "gfx950", "RDNA 3": "gfx11", "RDNA 4": "gfx120"}
"""How the names of each family's processors start."""


def require_family(name: str, family: str = "GPUs") -> None:
    arch = str(builder().options.arch)
    if not arch.startswith(_NAMES[family]):
        raise ValueError(f"{name} needs AMD's {family}, and the target is {arch}")
