"""Sixteen more faults from other projects' trackers, each rebuilt small beside a healthy twin.

Each case gives its source, and returns what a finding must name.
"""

import pytest
from stack_support import (
    EXTENSION,
    editable,
    extension,
    fat_binary,
    install_driver,
    names,
    nvidia,
    shared,
    torch,
)
from toolchain_support import audit, package, triton_files, write, write_tree

CASES = {}
LOAD_LIBRARY = "import ctypes, torch\ndef load(path):\n    ctypes.CDLL(__path__[0] + path)\n"


def report(source, needs_a_trial=False):
    """Only `doctor` can see a fault that needs a trial."""
    return lambda case: CASES.setdefault(case, needs_a_trial)


def install_torch(machine, cuda="12.6", **options):
    machine.install(torch({"libtorch.so": shared("libtorch.so")}, "2.11.0", cuda, **options))


@report("pytorch/pytorch 122494")
def torchvision_for_cuda_beside_torch_for_cpus(machine, broken, patch):
    cuda = shared("libtorch_cuda.so")
    libraries = {"libtorch.so": shared("libtorch.so", needs=[] if broken else [cuda], rpath=".")}
    libraries |= {} if broken else {"libtorch_cuda.so": cuda}
    machine.install(torch(libraries, "2.2.1", None if broken else "12.1"))
    code = LOAD_LIBRARY + "try:\n    load('/_C' + '.so')\nexcept OSError:\n    pass\n"
    files = {"torchvision/__init__.py": code, "torchvision/_C.so": shared("_C.so", needs=[cuda])}
    machine.install(package("torchvision", "0.17.1", files, requires=["torch==2.2.1"]))
    return "libtorch_cuda.so"


@report("pytorch/vision 2575", needs_a_trial=True)
def torchvision_for_cpus_beside_torch_for_cuda(machine, broken, patch):
    install_torch(machine)
    install_driver(machine)
    native = shared("_C.so", more="" if broken else fat_binary("sm_90"))
    files = {"torchvision/__init__.py": "import torch", "torchvision/_C.so": native}
    machine.install(package("torchvision", "0.7.0", files, requires=["torch"]))
    return "torchvision"


@report("pytorch/pytorch 93134")
def nvrtcs_builtins_were_renamed(machine, broken, patch):
    wanted = "libnvrtc-builtins.so.42.7"
    nvrtc = shared("libnvrtc.so.42", runpath=".", more=f'const char opens[] = "{wanted}";')
    name = wanted.replace(".so", "-7237cb5d.so") if broken else wanted
    libraries = {"libtorch.so": shared("libtorch.so", needs=[nvrtc], rpath=".")}
    machine.install(torch(libraries | {"libnvrtc.so.42": nvrtc, name: shared(name)}))
    return wanted


@report("rapidsai/cugraph 4465")
def cupy_brings_in_the_systems_older_nccl_first(machine, broken, patch):
    own = shared("libnccl.so.42", "ncclCommInit ncclCommRegister")
    older = shared("libnccl.so.42", "ncclCommInit")
    write(machine.root / "usr/lib/libnccl.so.42", older if broken else own)
    machine.install(nvidia("nccl", "42.20", {"libnccl.so.42": own}))
    cuda = shared("libtorch_cuda.so", "", "ncclCommRegister", [own], rpath="../../nvidia/nccl/lib")
    machine.install(torch({"libtorch_cuda.so": cuda}))
    # The real loader does not know the machine's root, so the import is not made.
    files = {"cupy/__init__.py": "# from . import nccl"}
    files[f"cupy/nccl{EXTENSION}"] = extension("nccl", "ncclCommInit", [older])
    machine.install(package("cupy-cuda11x", "13.1", files))
    return "ncclCommRegister"


@report("pyg-team/pytorch_geometric 6152")
def the_cuda_half_of_an_extension_lacks_a_library(machine, broken, patch):
    sparse = shared("libcusparse.so.41")
    libraries = {"libtorch.so": shared("libtorch.so", needs=[] if broken else [sparse], rpath=".")}
    machine.install(torch(libraries | ({} if broken else {"libcusparse.so.41": sparse})))
    files = {"torch_sparse/__init__.py": LOAD_LIBRARY + "load('/_spmm_%s.so' % 'cuda')"}
    files["torch_sparse/_spmm_cpu.so"] = shared("cpu.so")
    files["torch_sparse/_spmm_cuda.so"] = shared("cuda.so", needs=[sparse])
    machine.install(package("torch-sparse", "0.6.15", files))
    return "libcusparse.so.41"


def install_runtime(machine, major):
    runtime = shared(f"libcudart.so.{major}")
    machine.install(nvidia("runtime", str(major), {f"libcudart.so.{major}": runtime}))
    cuda = shared("libtorch.so", needs=[runtime], rpath="../../nvidia/runtime/lib")
    machine.install(torch({"libtorch.so": cuda}))


@report("vllm-project/vllm 52300")
def vllm_is_for_another_cuda_than_torch(machine, broken, patch):
    install_runtime(machine, 8 if broken else 9)
    files = {"vllm/__init__.py": "import torch", "vllm/platforms/cuda.py": "import vllm._C"}
    files["vllm/_C.abi3.so"] = extension("_C", needs=[shared("libcudart.so.9")])
    machine.install(package("vllm", "0.21.0", files, requires=["torch"]))
    return "libcudart.so.9"


@report("vllm-project/vllm 48592")
def every_build_of_torchcodec_is_for_another_cuda(machine, broken, patch):
    install_runtime(machine, 8 if broken else 9)
    files = {"torchcodec/__init__.py": LOAD_LIBRARY + "load('/libtorchcodec_core%d.so' % 6)"}
    for ffmpeg in range(4, 9):
        needs = [shared("libcudart.so.9")] + [shared(f"libavutil.so.{ffmpeg}")] * (ffmpeg != 6)
        files[f"torchcodec/libtorchcodec_core{ffmpeg}.so"] = shared("core.so", needs=needs)
    machine.install(package("torchcodec", "0.14", files))
    return "libcudart.so.9"


@report("AI4Finance-Foundation/FinGPT 269", needs_a_trial=True)
def bitsandbytes_imports_a_name_that_triton_lacks(machine, broken, patch):
    install_torch(machine)
    machine.install(triton_files(more={"triton/runtime.py": "" if broken else "driver = 1"}))
    files = {"bitsandbytes/__init__.py": "from triton.runtime import driver"}
    machine.install(package("bitsandbytes", "0.42.0", files))
    return "driver"


@report("leomaxwell973/Triton-3.3.0-UPDATE_FROM_3.2.0_and_FIXED-Windows-Nvidia-Prebuilt 6")
def a_triton_under_another_name_is_newer_than_torch_allows(machine, broken, patch):
    install_torch(machine, requires=["triton==3.2.0"])
    machine.install(triton_files(version="3.3.0" if broken else "3.2.0", name="pytorch-triton"))
    return "3.3.0"


@report("niuchuangnn/SPICE 4")
def a_library_of_condas_is_no_elf_file(machine, broken, patch):
    fft = shared("libcufft.so.42")
    write(machine.prefix / "lib/libcufft.so.42", bytes(len(fft)) if broken else fft)
    machine.install(torch({"libtorch.so": shared("libtorch.so", needs=[fft], rpath="../../../..")}))
    return "libcufft.so.42"


@report("triton-lang/triton 5773", needs_a_trial=True)
def an_editable_triton_cannot_import_its_back_ends(machine, broken, patch):
    files = {"triton/__init__.py": "", "triton/language.py": "from .backends import backends"}
    files["triton/backends/nvidia/a.py" if broken else "triton/backends.py"] = "backends = 1"
    machine.install(editable("triton", "3.2.0", write_tree(machine.root / "src/python", files)))
    return "backends"


@report("pytorch/pytorch 144433")
def torch_lies_in_lib64_and_nvidias_wheels_in_lib(machine, broken, patch):
    sparse = shared("libcusparseLt.so.42")
    cuda = shared("libtorch.so", needs=[sparse], rpath="../../nvidia/cusparselt/lib")
    machine.install(nvidia("cusparselt", "42.6", {"libcusparseLt.so.42": sparse}))
    folder = machine.root / "lib64" if broken else machine.site
    write_tree(folder, torch({"libtorch.so": cuda}))
    machine.install({"platlib.pth": str(folder)})
    return "libcusparseLt.so.42"


@report("jax-ml/jax 28929")
def jaxs_cusparse_gets_a_toolkits_older_nvjitlink(machine, broken, patch):
    def jitlink(function):
        return shared("libnvJitLink.so.42", function, version="libnvJitLink.so.42")

    own = jitlink("log_12_9")
    sparse = shared("libcusparse.so.42", "", "log_12_9", [own], runpath="../../nvjitlink/lib")
    machine.install(nvidia("nvjitlink", "42.9", {"libnvJitLink.so.42": own}))
    machine.install(nvidia("cusparse", "42.5", {"libcusparse.so.42": sparse}))
    code = "import ctypes\ndef initialize():\n    ctypes.CDLL('nvidia/libcusparse.so.42')"
    files = {"jax_cuda12_plugin/__init__.py": code}
    machine.install(package("jax-cuda12-plugin", "0.6.1", files))
    other = write(machine.root / "cuda/libnvJitLink.so.42", jitlink("older") if broken else own)
    patch.setenv("LD_LIBRARY_PATH", str(other.parent))
    return "libnvJitLink.so.42"


@report("NVIDIA/nv-wavenet 92")
def an_egg_was_built_against_another_torch(machine, broken, patch):
    symbol = "_ZN2at19UndefinedTensorImpl10_singletonE"
    library = shared("libtorch.so", "other" if broken else symbol)
    machine.install(torch({"libtorch.so": library}))
    egg = {"EGG-INFO/PKG-INFO": "Name: nv-wavenet-ext\nVersion: 0.0.0\n"}
    egg["EGG-INFO/top_level.txt"] = "nv_wavenet_ext\n"
    egg[f"nv_wavenet_ext{EXTENSION}"] = extension("nv_wavenet_ext", symbol, [library])
    write_tree(machine.site / "nv_wavenet_ext-0.0.0.egg", egg)
    machine.install({"easy-install.pth": "./nv_wavenet_ext-0.0.0.egg\n"})
    return "UndefinedTensorImpl"


@report("facebookresearch/xformers 1057")
def xformers_goes_on_without_the_extension_that_fails(machine, broken, patch):
    library = shared("libtorch.so", "other" if broken else "flash_forward")
    machine.install(torch({"libtorch.so": library}))
    code = LOAD_LIBRARY + "try:\n    load('/_C' + '.so')\nexcept OSError:\n    pass\n"
    native = shared("_C.so", "", "flash_forward", [library])
    files = {"xformers/__init__.py": code, "xformers/_C.so": native}
    machine.install(package("xformers", "0.0.27", files, requires=["torch"]))
    return "flash_forward"


@report("rwth-i6/returnn 1802")
def nccl_for_cuda_11_was_installed_over_that_for_12(machine, broken, patch):
    own = shared("libnccl.so.42", "ncclMemFree")
    cuda = shared("libtorch_cuda.so", "", "ncclMemFree", [own], rpath="../../nvidia/nccl/lib")
    machine.install(torch({"libtorch_cuda.so": cuda}))
    machine.install(nvidia("nccl", "2.27.3", {"libnccl.so.42": own}))
    if broken:
        machine.install(nvidia("nccl", "2.14", {"libnccl.so.42": shared("libnccl.so.42")}, "cu11"))
    return "nvidia-nccl-cu11"


RUNS = [(case, "doctor") for case in CASES] + [(c, "audit") for c in CASES if not CASES[c]]


@pytest.mark.parametrize(("case", "command"), RUNS, ids=lambda x: getattr(x, "__name__", x))
@pytest.mark.parametrize("broken", [False, True], ids=["healthy", "broken"])
def test_report(machine, monkeypatch, case, command, broken):
    culprit = case(machine, broken, monkeypatch)
    outcome = machine.doctor() if command == "doctor" else audit(machine.prefix)
    assert names(outcome, culprit) if broken else outcome.is_clean, outcome.out
