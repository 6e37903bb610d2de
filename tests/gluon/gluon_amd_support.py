"""Small pieces that the tests of Gluon for AMD's GPUs share."""

import pytest

from despina import devices
from despina.experimental.gluon import language as gl

ROWS = gl.constexpr(gl.BlockedLayout([1, 8], [8, 8], [2, 1], [1, 0]))
COLUMNS = gl.constexpr(gl.BlockedLayout([4, 1], [8, 8], [1, 2], [0, 1]))
LINE = gl.constexpr(gl.BlockedLayout([4], [64], [2], [0]))


def on(*processors):
    return pytest.mark.parametrize("device", processors, indirect=True)


def lanes():
    return devices.target_of(devices.HOST).warp_size


def mfma_layout(size, depth, transposed, warps=(1, 2), **choices):
    version = 4 if devices.target_of(devices.HOST).arch == "gfx950" else 3
    sizes = size if isinstance(size, list) else [size, size]
    return gl.amd.AMDMFMALayout(version, [*sizes, depth], transposed, list(warps), **choices)
