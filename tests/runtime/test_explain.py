from pathlib import Path

import numpy as np
import pytest
from runtime_support import fresh_add, python

import despina

TOUR = Path(__file__).parents[2] / "examples/tour.py"


def notes_under(source, explanation):
    return next(part for part in explanation.split("\n\n") if source in part.splitlines()[0])


def test_the_command_explains_each_line():
    signature = "*fp32:16, *fp16:16, *fp16:16, i32:16, i32:16, i32:16, 128, 64"
    text = python("-m", "despina", "explain", f"{TOUR}:matmul", "-s", signature, "-tsm_90").stdout
    assert "wgmma" in notes_under("tl.dot(", text)
    assert "6 stages" in notes_under("for start in", text)
    assert "bytes of shared memory" in notes_under("left = tl.load(", text)
    assert "Registers: " in text


def test_a_launched_kernel_says_what_held_it_back():
    add, x = fresh_add(), np.zeros(1028, "f4")
    x = x[-x.ctypes.data % 16 // 4 :][:1025]
    with despina.use_device("sm_80"):
        aligned, shifted = (add[(1,)](out, x, x, 1024, 1024).explain() for out in (x, x[1:]))
    assert "not known" not in aligned and "16 bytes at a time" in aligned
    assert "not known to be a multiple of 16" in notes_under("tl.store(", shifted)


def test_only_gpu_code_is_explained():
    x = np.zeros(4, "f4")
    with pytest.raises(despina.DespinaError, match="sm_90"):
        fresh_add()[(1,)](x, x, x, 4).explain()
