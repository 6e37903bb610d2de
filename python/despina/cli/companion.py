"""`despina companion`: a wheel called `triton` that stands for Despina."""

from __future__ import annotations

import argparse
import base64
import hashlib
import re
import zipfile
from importlib import metadata
from pathlib import Path
from typing import Any

import despina
from despina import compat
from despina.compat.command_line import UsageError


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "companion",
        help="write a tiny `triton` wheel, so that Triton itself can be uninstalled",
        description="Writes a wheel that provides `import triton` through Despina and meets "
        "PyTorch's requirement. Install it with `pip install --force-reinstall --no-deps`.",
    )
    parser.add_argument("-o", "--output", type=Path, default=Path(), metavar="FOLDER")
    parser.add_argument(
        "--as-version", help="the version to claim (default: the one that PyTorch here requires)"
    )
    parser.set_defaults(run=run)


def _version_for_torch() -> str:
    from packaging.requirements import Requirement

    try:
        required = map(Requirement, metadata.requires("torch") or ())
    except metadata.PackageNotFoundError:
        return despina.__version__
    pins = [
        specifier.version.replace("*", "0")
        for requirement in required
        for specifier in requirement.specifier
        if requirement.name == "triton" and specifier.operator in ("==", "~=", ">=")
    ]
    return pins[0] if pins else despina.__version__


def _record_line(name: str, content: str) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content.encode()).digest()).rstrip(b"=")
    return f"{name},sha256={digest.decode()},{len(content.encode())}\n"


def run(arguments: argparse.Namespace) -> int:
    version = arguments.as_version or _version_for_torch()
    if not re.fullmatch(r"\d+(\.\d+)*(\+[a-z0-9.]+)?", version):
        raise UsageError(f"a version is such as 3.9.0, not {version!r}")
    # Pip ignores a local part when it matches a pin that has none.
    version += "" if "+" in version else "+despina"
    about = f"triton-{version}.dist-info"
    files = {
        "triton/__init__.py": Path(compat.SITE, "triton/__init__.py").read_text(),
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: triton\nVersion: {version}\n"
        "Summary: Despina, under the name that programs look for\nRequires-Dist: despina\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nGenerator: despina\n"
        "Root-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = "".join(_record_line(*file) for file in files.items())
    files[f"{about}/RECORD"] = f"{record}{about}/RECORD,,\n"
    arguments.output.mkdir(parents=True, exist_ok=True)
    path = arguments.output / f"triton-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, content)
    print(path)
    return 0
