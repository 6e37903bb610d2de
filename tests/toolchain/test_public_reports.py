"""Twenty faults from other projects' trackers, each rebuilt small beside a healthy twin.

Each case returns what a finding must name.
"""

import os
import sys

import pytest
from stack_support import (
    EXTENSION,
    driver,
    editable,
    install_driver,
    names,
    nvidia,
    opening,
    shared,
    torch,
    write_loader_cache,
)
from toolchain_support import (
    audit,
    compiled,
    distribution,
    jax_files,
    package,
    ptxas_script,
    triton_files,
    write,
    write_tree,
)

CASES = {}
PYTHON = "python{}.{}".format(*sys.version_info)


def report(needs_a_trial=False):
    """Only `doctor` can see a fault that needs a trial."""
    return lambda case: CASES.setdefault(case, needs_a_trial)


@report()
def mkl_has_dropped_a_function_that_torch_uses(machine, broken, patch):
    mkl = shared("libmkl_core.so.2", "mkl_gemm" if broken else "mkl_gemm iJIT_NotifyEvent")
    write(machine.prefix / "lib/libmkl_core.so.2", mkl)
    cpu = shared("libtorch_cpu.so", "", "mkl_gemm iJIT_NotifyEvent", [mkl], rpath="../../../..")
    machine.install(torch({"libtorch_cpu.so": cpu}))
    return "iJIT_NotifyEvent"


@report()
def another_install_has_deleted_one_of_torchs_libraries(machine, broken, patch):
    shm = shared("libshm.so", "shm_init")
    python = shared("libtorch_python.so", "", "shm_init", [shm], rpath=".")
    machine.install(torch({"libtorch_python.so": python, "libshm.so": shm}))
    if broken:
        (machine.site / "torch/lib/libshm.so").unlink()
    return "libshm.so"


@report()
def torch_was_built_against_python_2(machine, broken, patch):
    symbol = "_Py_ZeroStruct" if broken else "_Py_FalseStruct"
    machine.install(torch({"libtorch_python.so": shared("libtorch_python.so", "", symbol)}))
    return "_Py_ZeroStruct"


@report()
def vllm_was_built_against_another_torch(machine, broken, patch):
    symbol = "_ZN3c104cuda9SetDeviceEi"
    c10 = shared("libc10_cuda.so", symbol.replace("Ei", "Ea") if broken else symbol)
    machine.install(torch({"libc10_cuda.so": c10}))
    files = {
        "vllm/__init__.py": "import torch\n",
        "vllm/_custom_ops.py": "import vllm._C\n",
        f"vllm/_C{EXTENSION}": shared("_C.so", "PyInit__C", symbol, [c10]),
    }
    machine.install(package("vllm", "0.3.3", files, requires=["torch"]))
    return "SetDevice"


@report()
def a_checkout_in_the_working_folder_hides_its_editable_install(machine, broken, patch):
    work = machine.prefix.parent / "work"
    write(work / "vllm/vllm/__init__.py", "LLM = 1\n")
    machine.install(editable("vllm", "0.4.1", work / "vllm"))
    patch.chdir(work if broken else machine.prefix)
    return "work/vllm"


def jax_with_plugin(machine, plugin_version, code=""):
    machine.install(jax_files(ptxas_script("12.4.99")))
    files = {"jax_plugins/xla_cuda12/__init__.py": f"def initialize():\n    {code or 'pass'}\n"}
    machine.install(package("jax-cuda12-pjrt", plugin_version, files))


@report()
def jax_was_downgraded_under_its_plugin(machine, broken, patch):
    jax_with_plugin(machine, "0.4.35" if broken else "0.4.30")
    return "jax-cuda12-pjrt"


@report(needs_a_trial=True)
def jax_meets_an_older_cudnn_than_it_was_built_with(machine, broken, patch):
    refusal = "raise RuntimeError('Outdated cuDNN installation found')"
    jax_with_plugin(machine, "0.4.30", refusal if broken else "")
    code = "def devices(kind):\n    from jax_plugins import xla_cuda12\n    xla_cuda12.initialize()"
    machine.install(package("jax", "0.4.30", {"jax/__init__.py": code}))
    install_driver(machine)
    return "cuDNN"


@report(needs_a_trial=True)
def an_older_cudnn_with_the_same_functions_comes_first(machine, broken, patch):
    def cudnn(version):
        return shared("libcudnn.so.8", more=f"long cudnnGetVersion(void) {{ return {version}; }}")

    code = """class backends:
    class cudnn:
        def version():
            if ctypes.CDLL("libcudnn.so.8").cudnnGetVersion() < 8300:
                raise RuntimeError("cuDNN version incompatibility")
"""
    cuda = shared("libtorch_cuda.so", "", "cudnnGetVersion", [cudnn(8302)], runpath=".")
    machine.install(torch({"libtorch_cuda.so": cuda, "libcudnn.so.8": cudnn(8302)}, code=code))
    name, number = ("8.0.3", 8003) if broken else ("8.4.0", 8400)
    other = write(machine.root / f"apps/cudnn/libcudnn.so.{name}", cudnn(number))
    other.with_name("libcudnn.so.8").symlink_to(other.name)
    patch.setenv("LD_LIBRARY_PATH", str(other.parent))
    return "cuDNN"


@report()
def the_wheels_cublas_gets_the_systems_cublaslt(machine, broken, patch):
    def lt(functions):
        return shared("libcublasLt.so.11", functions, version="libcublasLt.so.11")

    function = "cublasLtHSHMatmulAlgoInit"
    cublas = shared("libcublas.so.11", "gemm", function, [lt(function)], runpath=".")
    libraries = {"libcublas.so.11": cublas, "libcublasLt.so.11": lt(function)}
    machine.install(nvidia("cublas", "11.10", libraries, "cu11"))
    cuda = shared("libtorch_cuda.so", "", "gemm", [cublas], rpath="../../nvidia/cublas/lib")
    machine.install(torch({"libtorch_cuda.so": cuda}, "1.13.1", "11.7"))
    other = write(machine.root / "cuda/libcublasLt.so.11", lt("older" if broken else function))
    patch.setenv("LD_LIBRARY_PATH", str(other.parent))
    return "libcublasLt.so.11"


@report()
def torch_preloads_the_runtime_of_another_cuda(machine, broken, patch):
    runtime = shared("libcudart.so.42", "cudaFree")
    first = shared("libtorch_global_deps.so", "", "", [runtime])
    code = """import ctypes, glob, sys
try:
    ctypes.CDLL(__path__[0] + "/lib/" + "libtorch_global_deps" + ".so", ctypes.RTLD_GLOBAL)
except OSError:
    pattern = "libcudart.so.*[0-9]"
    found = (glob.glob(f"{each}/nvidia/cuda_runtime/lib/{pattern}") for each in sys.path)
    ctypes.CDLL(next(filter(None, found))[0])
    ctypes.CDLL(__path__[0] + "/lib/" + "libtorch_global_deps" + ".so", ctypes.RTLD_GLOBAL)
"""
    files = {"torch/__init__.py": code, "torch/lib/libtorch_global_deps.so": first}
    machine.install(package("torch", "2.4.1", files))
    older = {"libcudart.so.41": shared("libcudart.so.41", "cudaFree")}
    folders = [
        write_tree(machine.root / "a", nvidia("cuda_runtime", "41", older, "cu11")),
        write_tree(machine.root / "b", nvidia("cuda_runtime", "42", {"libcudart.so.42": runtime})),
    ]
    patch.setenv("PYTHONPATH", os.pathsep.join(map(str, folders if broken else folders[1:])))
    return "libcudart.so.42"


@report()
def the_build_of_bitsandbytes_for_torchs_cuda_lacks_a_library(machine, broken, patch):
    sparse = shared("libcusparse.so.11", "spmm")
    libraries = {"libtorch_cuda.so": shared("libtorch_cuda.so")}
    machine.install(torch(libraries, "2.0.1", "11.8"))
    if not broken:
        patch.setenv("LD_LIBRARY_PATH", str(machine.root / "cuda"))
        write(machine.root / "cuda/libcusparse.so.11", sparse)
    files = {"bitsandbytes/__init__.py": "import torch\n"}
    files["bitsandbytes/libbitsandbytes_cpu.so"] = shared("cpu.so")
    for cuda, needs in (("117", sparse), ("118", sparse), ("121", shared("libcusparse.so.42"))):
        files[f"bitsandbytes/libbitsandbytes_cuda{cuda}.so"] = shared("b.so", needs=[needs])
    machine.install(package("bitsandbytes", "0.41.1", files))
    return "libcusparse.so.11"


@report()
def torchvision_is_for_another_cuda_than_torch(machine, broken, patch):
    machine.install(torch({"libtorch.so": shared("libtorch.so")}, "2.1.0+cu121", "12.1"))
    refusal = "raise RuntimeError('PyTorch and torchvision were compiled with different CUDAs')"
    files = {"torchvision/__init__.py": refusal if broken else ""}
    version = "0.16.0+cu118" if broken else "0.16.0+cu121"
    machine.install(package("torchvision", version, files, requires=["torch==2.1.0"]))
    return "torchvision"


@report(needs_a_trial=True)
def torch_was_built_for_numpy_1(machine, broken, patch):
    machine.install(package("numpy", "2.1.2" if broken else "1.26.4", {"numpy/__init__.py": ""}))
    code = """import types, warnings
warnings.warn("Failed to initialize NumPy: _ARRAY_API not found")
def refuse():
    raise RuntimeError("Numpy is not available")
def ones(size):
    return types.SimpleNamespace(numpy=refuse)
"""
    code = code if broken else ""
    machine.install(torch({"libtorch.so": shared("libtorch.so")}, "2.2.2", code=code))
    return "Numpy"


@report(needs_a_trial=True)
def an_image_has_libcuda_only_under_its_soname(machine, broken, patch):
    sources = {"triton/backends/nvidia/driver.py": "libraries = ['cuda']\n"}
    machine.install(triton_files(version="3.5.0", more=sources))
    path = install_driver(machine)
    # The machine's own libcuda.so, if it has one, must not be found.
    script = '#!/bin/sh\nexec gcc -nostdlib -Wl,-nostdlib -Wl,--sysroot=/none "$@"\n'
    patch.setenv("CC", str(write(machine.root / "cc", script, 0o755)))
    patch.delenv("LIBRARY_PATH", raising=False)
    if not broken:
        path.with_name("libcuda.so").symlink_to(path.name)
    return "libcuda.so"


@report()
def condas_libstdcxx_is_older_than_tritons_compiler(machine, broken, patch):
    def runtime(version):
        return shared("libstdc++.so.6", "wait", version=f"GLIBCXX_3.4.{version}")

    write(machine.prefix / "lib/libstdc++.so.6", runtime(29 if broken else 30))
    native = shared("libtriton.so", "", "wait", [runtime(30)], rpath="../../../..")
    files = {"triton/_C/libtriton.so": native, "triton/__init__.py": opening("_C/libtriton.so")}
    machine.install(triton_files(more=files))
    return "GLIBCXX_3.4.30"


@report()
def the_llvm_that_triton_fetched_needs_a_newer_libstdcxx(machine, broken, patch):
    def runtime(version):
        return shared("libstdc++.so.6", "wait", version=f"GLIBCXX_3.4.{version}")

    write(machine.root / "usr/lib/libstdc++.so.6", runtime(25 if broken else 26))
    newer = write(machine.root / "builder/libstdc++.so.6", runtime(26))
    tool = compiled("void wait(void); int main(void) { wait(); }", str(newer))
    folder = os.environ["TRITON_HOME"] + "/.triton/llvm/llvm-4017f04e-ubuntu-x64"
    write(machine.root / folder / "bin/mlir-tblgen", tool, 0o755)
    return "GLIBCXX_3.4.26"


@report(needs_a_trial=True)
def the_images_compatibility_driver_comes_before_the_hosts(machine, broken, patch):
    install_driver(machine, cuda=13000)
    write(machine.root / "usr/local/cuda/compat/libcuda.so.1", driver(12090, status=803))
    paths = ["/usr/local/cuda/compat/libcuda.so.1", "/drivers/libcuda.so.1"]
    write_loader_cache(machine, *(paths if broken else paths[::-1]))
    return "compat/libcuda.so.1"


@report()
def a_part_of_cudnn_needs_nvrtc_by_a_name_that_the_wheel_lacks(machine, broken, patch):
    nvrtc = shared("libnvrtc.so.0", "nvrtcVersion")
    infer = shared("libcudnn_cnn_infer.so.8", "", "nvrtcVersion", [nvrtc], rpath=".")
    libraries = {"libtorch.so": shared("libtorch.so"), "libcudnn_cnn_infer.so.8": infer}
    libraries["libnvrtc-672ee683.so.11.2"] = shared("libnvrtc-672ee683.so.11.2", "nvrtcVersion")
    libraries |= {} if broken else {"libnvrtc.so.0": nvrtc}
    machine.install(torch(libraries, "2.0.0+cu118", "11.8"))
    return "libnvrtc.so.0"


@report()
def an_older_torch_in_the_users_folder_hides_the_environments(machine, broken, patch):
    machine.install(torch({"libtorch.so": shared("libtorch.so")}, "2.8.0"))
    machine.install(distribution("torchvision", "0.23.0", requires=["torch==2.8.0"]))
    home = machine.root / "home"
    if broken:
        older = torch({"libtorch.so": shared("libtorch.so")}, "2.6.0")
        patch.setenv("PYTHONPATH", str(write_tree(home / f"lib/{PYTHON}/site-packages", older)))
    return "2.6.0"


@report()
def tritons_cache_holds_a_helper_for_an_earlier_runtime(machine, broken, patch):
    machine.install(triton_files(name="pytorch-triton-xpu"))
    write(machine.root / "usr/lib/libsycl.so.8", shared("libsycl.so.8"))
    helper = shared("spirv_utils.so", needs=[shared(f"libsycl.so.{7 if broken else 8}")])
    write(machine.root / os.environ["TRITON_HOME"] / ".triton/cache/KEY/spirv_utils.so", helper)
    return "libsycl.so.7"


RUNS = [(case, "doctor") for case in CASES] + [(c, "audit") for c in CASES if not CASES[c]]


@pytest.mark.parametrize(("case", "command"), RUNS, ids=lambda x: getattr(x, "__name__", x))
@pytest.mark.parametrize("broken", [False, True], ids=["healthy", "broken"])
def test_report(machine, monkeypatch, case, command, broken):
    culprit = case(machine, broken, monkeypatch)
    outcome = machine.doctor() if command == "doctor" else audit(machine.prefix)
    assert names(outcome, culprit) if broken else outcome.is_clean, outcome.out
