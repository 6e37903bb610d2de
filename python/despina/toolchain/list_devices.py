"""Starts HIP or OpenCL and prints its devices as JSON. `doctor` runs this in a child process."""

from __future__ import annotations

import json
import sys
from typing import Any

from despina._native import opencl, runtime
from despina.errors import ToolError


def _list_hip() -> dict[str, Any]:
    gpus = runtime.cuda
    if reason := gpus.unavailable_reason():
        return {"fault": reason}
    indices = range(gpus.device_count())
    return {"gpus": [(gpus.target(index), gpus.device_name(index)) for index in indices]}


def _list_opencl() -> dict[str, Any]:
    try:
        loader, platforms, devices = opencl.listing()
    except ToolError as error:
        return {"fault": str(error)}
    return {"loader": loader, "platforms": platforms, "devices": devices}


if __name__ == "__main__":
    print("\n" + json.dumps({"hip": _list_hip, "opencl": _list_opencl}[sys.argv[1]]()))
