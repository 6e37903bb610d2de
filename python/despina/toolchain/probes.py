"""Questions that `doctor` asks in a child process, so that a crash or a hang is only an answer.

Run as a script by any Python from 3.8 on, it prints the answer as JSON on its last line. It needs
only the standard library, as the interpreter in question may lack Despina.
"""

from __future__ import annotations

import ctypes
import glob
import importlib.util
import json
import os
import re
import sys
import sysconfig
from typing import Any

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_NO_DEVICE = 100


def describe_python() -> dict[str, Any]:
    # Debian's own scheme puts the headers under /usr/local, where they never are.
    headers = sysconfig.get_paths(scheme="posix_prefix")["include"]
    folders = [folder for folder in sys.path if os.path.isdir(folder)]
    version = ".".join(map(str, sys.version_info[:3]))
    about = {"version": version, "prefix": sys.prefix, "folders": folders, "headers": headers}
    # What was started may be a script that runs the real one.
    return {**about, "program": os.path.realpath("/proc/self/exe")}


def describe_driver(path: str) -> dict[str, Any]:
    driver = ctypes.CDLL(path)
    number = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(number))
    cuda = f"{number.value // 1000}.{number.value % 1000 // 10}"
    status = driver.cuInit(0)
    if status != 0:
        fault = "sees no GPU" if status == _NO_DEVICE else f"does not start: error {status}"
        return {"cuda": cuda, "gpus": [], "fault": fault}
    count = ctypes.c_int()
    try:
        driver.cuDeviceGetCount(ctypes.byref(count))
        gpus = [_describe_gpu(driver, index) for index in range(count.value)]
    except AttributeError as error:
        return {"cuda": cuda, "gpus": [], "fault": f"is not a whole driver: {error}"}
    return {"cuda": cuda, "gpus": gpus}


def _describe_gpu(driver: ctypes.CDLL, index: int) -> dict[str, str]:
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    driver.cuDeviceGet(ctypes.byref(device), index)
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    return {"name": name.value.decode(errors="replace"), "target": f"sm_{major.value}{minor.value}"}


def _use_torch(torch: Any, has_gpu: bool) -> None:
    """These compare what it was built against with what it has met."""
    if hasattr(torch, "backends"):
        torch.backends.cudnn.version()
    if hasattr(torch, "ones") and importlib.util.find_spec("numpy"):
        torch.ones(1).numpy()
    if hasattr(torch, "ones") and has_gpu and torch.version.cuda:
        square = torch.ones(8, 8, device="cuda")
        (square @ square).sum().item()


def _use_jax(jax: Any, has_gpu: bool) -> None:
    """Its plug-in starts, and checks NVIDIA's libraries, only when a device is asked for."""
    plugins = (glob.glob(f"{glob.escape(folder)}/jax_plugins/xla_cuda*") for folder in sys.path)
    if has_gpu and hasattr(jax, "devices") and any(plugins):
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        jax.devices("cuda")


def import_module(name: str, gpu: str) -> dict[str, Any]:
    try:
        module = importlib.import_module(name)
    except ImportError as error:
        # PyTorch's extensions count on their user to have imported it.
        if name == "torch" or not re.match(r"lib(torch|c10)\w*\.so: cannot open", str(error)):
            raise
        importlib.import_module("torch")
        module = importlib.import_module(name)
    if name in ("torch", "jax"):
        (_use_torch if name == "torch" else _use_jax)(module, bool(gpu))
    with open("/proc/self/maps", encoding="utf-8", errors="surrogateescape") as maps:
        paths = {line.rstrip("\n").split(None, 5)[-1] for line in maps if ".so" in line}
    return {"libraries": sorted(paths)}


def import_in_order(first: str, second: str, symbol: str) -> dict[str, Any]:
    importlib.import_module(first)
    is_global = bool(symbol) and hasattr(ctypes.CDLL(None), symbol)
    importlib.import_module(second)
    return {"global": is_global}


if __name__ == "__main__":
    # This file's neighbours must not shadow the packages in question.
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != here]
    print("\n" + json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
