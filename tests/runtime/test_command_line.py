import pytest
from runtime_support import python

KERNELS = """
import triton
import triton.language as tl

@triton.autotune([triton.Config({"BLOCK": 64}, num_warps=2)], key=["n"])
@triton.jit
def fill(out, n: int, BLOCK: tl.constexpr):
	offsets = tl.arange(0, BLOCK)  # déjà vu
	tl.store(out + offsets, 7, offsets < n)

if __name__ == "__main__":
	import numpy, subprocess, sys
	out = numpy.zeros(3, "i4")
	fill[(1,)](out, 2)
	print(*out, *sys.argv[1:], flush=True)
	child = "import triton, importlib.metadata as m; print(triton.__name__, m.version('triton'))"
	subprocess.run([sys.executable, "-c", child], cwd="/")
	sys.exit(3)
"""


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "my kernels" / "kernels.py"
    path.parent.mkdir()
    path.write_text(KERNELS, encoding="utf-8-sig", newline="\r\n")
    return path


def despina(*arguments, **choices):
    return python("-m", "despina", *arguments, **choices)


def test_run_replaces_triton_in_a_process_and_its_children(script):
    result = despina("run", "-X", "utf8", script, "--help", "-I", status=3)
    assert result.stdout == "7 7 0 --help -I\ndespina 3.9.0\n"


WORKER = """
import os, subprocess, sys
from despina.compat import become_triton
become_triton()
path = os.pathsep.join([sys.argv[1], *sys.path[:2], sys.argv[2], *sys.path[2:]])
program = "import sitecustomize, triton; print(sitecustomize.OWNER, triton.__name__)"
subprocess.run([sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": path}, check=True)
"""


@pytest.mark.parametrize("launcher", [["-m", "despina", "run"], []])
def test_a_worker_that_is_given_an_installed_triton_first(tmp_path, launcher):
    installed, users = tmp_path / "installed", tmp_path / "users"
    (installed / "triton").mkdir(parents=True)
    (installed / "triton/__init__.py").touch()
    users.mkdir()
    (users / "sitecustomize.py").write_text("OWNER = 'user'")
    assert python(*launcher, "-c", WORKER, installed, users).stdout == "user despina\n"


def test_both_names_give_the_same_modules():
    program = """
import importlib, triton, despina
for name in ("language.core", "language.extra.libdevice", "runtime.jit", "runtime.driver", "knobs",
             "compiler.compiler", "compiler.errors", "backends.compiler", "_C.libtriton",
             "tools.tensor_descriptor", "testing", "backends.nvidia.compiler"):
    assert importlib.import_module("triton." + name) is importlib.import_module("despina." + name)
from triton.runtime import driver
from triton.runtime.driver import driver as same
assert driver is same and driver.active.get_current_target().backend in ("cpu", "cuda")
assert sum(backend.driver.is_active() for backend in triton.backends.backends.values()) == 1
assert despina.language.core.__spec__.name == "despina.language.core"
import triton.profiler.viewer
"""
    assert "Proton" in despina("run", "-c", program, status=1).stderr


def test_a_worker_that_cannot_start_the_driver_still_compiles_for_the_gpu():
    program = """
import sys, triton, runtime_support
from types import SimpleNamespace
cuda, version = SimpleNamespace(is_available=lambda: True), SimpleNamespace(hip=None)
sys.modules["torch"] = SimpleNamespace(cuda=cuda, version=version)
assert isinstance(triton.runtime.driver.active, triton.backends.backends["nvidia"].driver)
source = triton.ASTSource(runtime_support.fresh_put(), {"out": "*i32", "value": "i32"})
print(triton.compile(source, triton.GPUTarget("cuda", 90, 32)).asm["ptx"])
"""
    assert ".entry put" in despina("run", "-c", program, DESPINA_LIBCUDA="none").stdout


def test_run_refuses_to_be_ignored():
    assert "PYTHONPATH" in despina("run", "-uI", "-c", "pass", status=1).stderr


def test_compile_prints_or_writes_a_stage(script, tmp_path):
    ptx = despina("compile", f"{script}:fill", "-s", "*i32:16", "-t", "sm_80").stdout
    assert ".entry fill" in ptx and ".target sm_80" in ptx
    despina("compile", f"{script}:fill", "-s", "out=*fp16, BLOCK=256", "-o", tmp_path / "k.tiles")
    assert "f16[256]" in (tmp_path / "k.tiles").read_text()
    assert "define" in despina("compile", f"{script}:fill", "-s", "*i8", "-t", "cpu").stdout


@pytest.mark.parametrize(
    ("kernel", "options", "message"),
    [
        (":nothing", [], "its jit functions are: fill"),
        ("x:fill", [], "there is no file"),
        (":fill", [], "out=TYPE"),
        (":fill", ["-s", "*fp33"], "`out` needs a type"),
        (":fill", ["-s", "*i8, BLOCK=0"], "line 8"),
        (":fill", ["-s", "*i8", "--stage", "sass"], "the stages are"),
        (":fill", ["-s", "*i8", "-w", "3"], "power of 2"),
    ],
)
def test_compile_explains_mistakes(script, kernel, options, message):
    errors = despina("compile", f"{script}{kernel}", *options, status=1).stderr
    assert message in errors and "Traceback" not in errors


PRODUCT = """
import triton
import triton.language as tl

@triton.jit
def square(x):
    places = x + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    tl.store(places, tl.dot(tl.load(places), tl.load(places)))
"""


@pytest.mark.parametrize(
    ("target", "instruction"), [("sm_75", "mma.sync"), ("sm_100", "tcgen05"), ("gfx950", "mfma")]
)
def test_compile_takes_untested_paths_only_when_asked(tmp_path, target, instruction):
    (tmp_path / "product.py").write_text(PRODUCT)
    command = ["compile", f"{tmp_path}/product.py:square", "-s", "*fp16:16", "-t", target]
    no_gpu = {"DESPINA_LIBCUDA": "none", "TRITON_LIBHIP_PATH": "none"}
    plain = despina(*command, **no_gpu)
    assert instruction not in plain.stdout and "--untried-paths all" in plain.stderr
    asked = despina(*command, "--untried-paths", "all", **no_gpu)
    assert instruction in asked.stdout and not asked.stderr
