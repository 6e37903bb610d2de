import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
def test_torch_compile(tmp_path):
    cases = [Path(__file__).with_name(f"{name}_cases.py") for name in ("inductor", "gluon")]
    variables = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    command = [sys.executable, "-m", "despina", "run", "-m", "pytest", "-q", *cases]
    # One after another, the cases outlast all other tests together.
    command += ["-n", "auto", "--maxprocesses", "4"]
    subprocess.run(command, env=os.environ | variables, check=True)
