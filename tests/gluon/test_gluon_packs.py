"""A pack of `map_elementwise` is of one thread's registers, in their order."""

import numpy as np
import pytest
from gluon_support import counting, places
from test_gluon_assembly import LAYOUTS

from despina.errors import CompilationError
from despina.experimental import gluon
from despina.experimental.gluon import language as gl
from despina.gluon.linear import combined


@gluon.jit
def rotated(a, b, c, d, w, x, y, z):
    return b + w, c + x, d + y, a + z


@gluon.jit
def rotate_packs(x, N: gl.constexpr, layout: gl.constexpr):
    at = x + places(N, N, layout)
    gl.store(at, gl.map_elementwise(rotated, gl.load(at), 7, pack=4)[0])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_pack_follows_the_layout(ampere, layout):
    spread = layout.spread([32, 32]).without_spare_registers()
    bases = spread.registers + spread.threads
    packs = np.array([combined(n, bases) for n in range(1 << len(bases))]).reshape(-1, 4)
    x = counting(1024)
    rotate_packs[(1,)](x, 32, layout)
    assert (x[packs] == np.roll(packs, -1, axis=1) + 7).all()


def test_a_pack_cannot_span_threads(ampere):
    with pytest.raises(CompilationError, match="each thread has 2 elements"):
        rotate_packs[(1,)](counting(256), 16, gl.BlockedLayout([1, 1], [4, 8], [4, 1], [1, 0]))
