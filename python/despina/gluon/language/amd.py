"""The names of Gluon's modules for AMD's GPUs, none of which can be used."""

from __future__ import annotations

import os

from despina.gluon.absent import Absent, absent_member

# A library that can import these on such a GPU takes its Gluon kernels over ones that would work.
if os.path.exists("/dev/kfd"):
    raise ModuleNotFoundError("Despina does not support Gluon for AMD's GPUs", name=__name__)


def __getattr__(name: str) -> Absent:
    return absent_member(name, "Gluon for AMD's GPUs")
