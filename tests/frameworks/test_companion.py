"""The `triton` wheel that stands for Despina."""

import os
import subprocess
import sys


def distribution(folder, name, version, requires=""):
    about = folder / f"{name}-{version}.dist-info"
    about.mkdir(parents=True)
    header = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    (about / "METADATA").write_text(header + requires)


def test_it_meets_the_requirement_of_the_torch_that_is_installed(tmp_path):
    site = tmp_path / "site"
    distribution(site, "torch", "2.12.0", 'Requires-Dist: triton==3.7.1; os_name == "posix"\n')
    distribution(site, "despina", "0.1.0")
    path = os.pathsep.join([str(site), *filter(None, [os.environ.get("PYTHONPATH")])])

    def python(*arguments):
        command, variables = [sys.executable, *arguments], os.environ | {"PYTHONPATH": path}
        return subprocess.run(command, env=variables, capture_output=True, text=True).stdout.strip()

    def complaints_of_torch():
        lines = python("-m", "pip", "check").splitlines()
        return [line for line in lines if line.startswith("torch ")]

    assert "triton" in complaints_of_torch()[0]
    wheel = python("-m", "despina", "companion", "-o", tmp_path)
    assert wheel.endswith("triton-3.7.1+despina-py3-none-any.whl")
    python("-m", "pip", "install", "--no-index", "--no-deps", "--target", site, wheel)
    assert not complaints_of_torch()
    assert python("-c", "import triton.language as tl; print(tl.__name__)") == "despina.language"
