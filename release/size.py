"""How much room Despina takes once it is installed."""

import subprocess
import sys
from pathlib import Path

MOST_INSTALLED_BYTES = 8_000_000


def installed_bytes(folder: Path, python: str | Path = sys.executable) -> int:
    """Of a folder that holds nothing else, with the bytecode that pip would write there."""
    subprocess.run([python, "-I", "-m", "compileall", "-q", folder], check=True)
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
