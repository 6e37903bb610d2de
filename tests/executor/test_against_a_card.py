import subprocess
import sys
from pathlib import Path

import pytest

from despina import devices


def test_the_executor_gives_what_an_sm_90_card_does():
    if reason := devices.why_unavailable("cuda"):
        pytest.skip(reason.splitlines()[0])
    if devices.gpu_target(0).arch != 90:
        pytest.skip("needs a card of sm_90")
    command = [sys.executable, "-m", "tests.executor.on_card"]
    root = Path(__file__).parents[2]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
