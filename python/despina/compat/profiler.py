"""`triton.profiler`. Despina has no Proton, so a profile cannot be started; the marks that
programs leave for one do nothing, as they do in Triton when none is running."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def scope(name: str, metrics: Any = None) -> Iterator[None]:
    yield


def _refuse(*args: Any, **kwargs: Any) -> None:
    raise NotImplementedError(
        "Despina does not provide Proton; profile with Nsight or torch.profiler instead"
    )


start = activate = deactivate = finalize = profile = _refuse
