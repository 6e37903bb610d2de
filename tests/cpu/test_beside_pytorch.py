"""With PyTorch in the process, launches run on its OpenMP threads."""

import importlib.util
import subprocess
import sys

import pytest

SCRIPT = """
import os
import signal

import torch

import despina as triton
import despina.language as tl

signal.alarm(60)


@triton.jit
def count(X):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(X + at, tl.load(X + at) + 1)


def work():
    x = torch.zeros(2**22)
    for _ in range(10):
        count[(2**12,)](x)
        x += 1
    assert (x == 20).all()


def own_threads():
    names = [open(f"/proc/self/task/{task}/comm").read() for task in os.listdir("/proc/self/task")]
    return names.count("despina\\n")


torch.set_num_threads(3)
work()
assert own_threads() == 0
if (child := os.fork()) == 0:
    signal.alarm(60)
    work()
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
work()
torch.set_num_threads(1)
work()
assert own_threads() > 0
"""


@pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="PyTorch is not installed")
def test_threads_are_borrowed_and_survive_a_fork(compiled, tmp_path, monkeypatch):
    monkeypatch.setenv("DESPINA_NUM_THREADS", "3")
    (tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, tmp_path / "script.py"], check=True)
