"""`triton.runtime.cache`, as far as PyTorch's own caches rest on it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

from despina._native import runtime as native
from despina.compat import knobs
from despina.errors import ToolError

if TYPE_CHECKING:
    from despina.compiler import CompiledKernel

__all__ = ["knobs", "triton_key"]


@functools.cache
def triton_key() -> str:
    """Changes whenever Despina does, in its native core or in its Python."""
    digest = hashlib.sha256(native.build_id().encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return f"despina-{digest.hexdigest()}"


def _base32(key: str) -> str:
    """The name of the folder that holds a kernel's binary."""
    return key


def offer_to_inductor(kernel: CompiledKernel) -> None:
    """Leaves the cubin where Inductor's own launcher looks. Finding none, it uses ours."""
    folder = os.environ.get("TRITON_CACHE_DIR")
    if not folder or not kernel.has_plain_interface or not kernel.asm.gpu_code().has_ptxas():
        return
    with contextlib.suppress(ToolError):
        path = os.path.join(folder, _base32(kernel.hash), f"{kernel.src.name}.cubin")
        native.publish_file(os.fsencode(path), kernel.asm["cubin"])
