"""The kernel language."""

from despina.language.values import const, constexpr

__all__ = ["const", "constexpr"]
