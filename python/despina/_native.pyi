"""The compiled core. Its submodules are private to Despina, and so left untyped."""

from typing import Any

def __getattr__(name: str) -> Any: ...
