"""The names of Gluon's modules for gfx1250, none of which can be used."""

from __future__ import annotations

from despina.gluon.absent import Absent, absent_member


def __getattr__(name: str) -> Absent:
    return absent_member(name, "Gluon for gfx1250 (CDNA 5)")
