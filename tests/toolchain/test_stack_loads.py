"""Every native file of the stack must load. Each verdict is held against a real import."""

import os
import subprocess

import pytest
from stack_support import (
    EXTENSION,
    extension,
    names,
    nvidia,
    opening,
    shared,
    torch,
    write_loader_cache,
)
from toolchain_support import audit, distribution, library, package, triton_files, write, write_tree

LINK = "libnvJitLink.so.42"


def imports(machine, module):
    command = [machine.prefix / "bin/python", "-c", f"import {module}"]
    return subprocess.run(command, capture_output=True).returncode == 0


def agreed(machine):
    """What both commands find, with no trial to lean on."""
    doctor, other = machine.doctor("--no-trials"), audit(machine.prefix)
    faults = [[f for f in each.findings if f["severity"] != "info"] for each in (doctor, other)]
    assert faults[0] == faults[1]
    return doctor


def jitlink(newest):
    return shared(LINK, " ".join(f"complete_{n}" for n in range(newest + 1)), version=LINK)


def install_sparse(machine, code="", **search):
    """torch needs cuSPARSE, which needs nvJitLink and looks for it as `search` says."""
    sparse = shared("libcusparse.so.42", "sparse", "complete_4", [jitlink(4)], **search)
    machine.install(nvidia("nvjitlink", "42.4.127", {LINK: jitlink(4)}))
    machine.install(nvidia("cusparse", "42.3", {"libcusparse.so.42": sparse}))
    cuda = shared("libtorch_cuda.so", "", "sparse", [sparse], runpath="../../nvidia/cusparse/lib")
    init = {"torch/__init__.py": code + opening("lib/libtorch_cuda.so")}
    machine.install(package("torch", "2.5.1", init | {"torch/lib/libtorch_cuda.so": cuda}))


def test_it_names_the_winner_the_loser_and_the_reason(machine, monkeypatch):
    install_sparse(machine, runpath="../../nvjitlink/lib")
    older = write(machine.root / "toolkit" / LINK, jitlink(1))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(older.parent))
    assert not imports(machine, "torch")
    finding = agreed(machine).only("missing-symbol")
    assert finding["message"] == (
        f"{machine.site}/nvidia/cusparse/lib/libcusparse.so.42 needs complete_4, and the loader "
        f"takes {older} (LD_LIBRARY_PATH), which lacks it; {machine.site}/nvidia/nvjitlink/lib/"
        f"{LINK} of nvidia-nvjitlink-cu12 42.4.127 would serve, but RUNPATH of libcusparse.so.42 "
        "comes later. That stops libtorch_cuda.so"
    )
    assert finding["fix"].startswith(f"Take {older.parent} out of LD_LIBRARY_PATH")
    assert machine.doctor().faults == ["failed-import", "missing-symbol"]


def test_rpath_comes_before_the_variable(machine, monkeypatch):
    install_sparse(machine, rpath="../../nvjitlink/lib")
    older = write(machine.root / "toolkit" / LINK, jitlink(1))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(older.parent))
    assert imports(machine, "torch") and agreed(machine).is_clean


def test_runpath_is_not_inherited(machine):
    install_sparse(machine)
    assert not imports(machine, "torch")
    assert "nothing leads it to" in agreed(machine).only("missing-library")["message"]


def test_the_loaders_cache(machine):
    install_sparse(machine)
    write(machine.root / "opt" / LINK, jitlink(1))
    write_loader_cache(machine, f"/opt/{LINK}")
    assert "(loader cache)" in agreed(machine).only("missing-symbol")["message"]


@pytest.mark.parametrize(
    "code",
    [
        opening(f"../nvidia/nvjitlink/lib/{LINK}"),
        "import ctypes, glob\nctypes.CDLL(*glob.glob(__path__[0] + '/../nvidia/nvj*/*/*'))\n",
    ],
)
def test_what_a_package_preloads(machine, code):
    install_sparse(machine, code)
    assert imports(machine, "torch") and agreed(machine).is_clean


def test_ld_preload_wins_over_all(machine, monkeypatch):
    install_sparse(machine, rpath="../../nvjitlink/lib")
    monkeypatch.setenv("LD_PRELOAD", str(write(machine.root / LINK, jitlink(1))))
    assert not imports(machine, "torch")
    assert "out of LD_PRELOAD" in agreed(machine).only("missing-symbol")["fix"]


@pytest.mark.parametrize(("release", "faults"), [("42.3.9", ["shadowed-library"]), ("42.6.1", [])])
def test_an_older_library_with_every_symbol(machine, monkeypatch, release, faults):
    install_sparse(machine, runpath="../../nvjitlink/lib")
    other = write(machine.root / f"toolkit/libnvJitLink.so.{release}", jitlink(4))
    other.with_name(LINK).symlink_to(other.name)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(other.parent))
    assert imports(machine, "torch") and agreed(machine).faults == faults


BIG_TLS = '__thread char b[4096] __attribute__((tls_model("initial-exec"))); char* f() {return b;}'


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (lambda: b"version https://git-lfs\n" * 9, "is not an ELF file"),
        (lambda: b"", "is empty"),
        (lambda: library("int f;", "-Wl,-z,nodlopen"), "nodlopen"),
        (lambda: library(BIG_TLS), "static TLS"),
    ],
)
def test_files_that_the_loader_refuses(machine, contents, words):
    machine.install(torch({"libtorch.so": contents()}))
    assert not imports(machine, "torch")
    assert words in agreed(machine).only("refused-library")["message"]


@pytest.mark.parametrize(("glibc", "faults"), [("2.40", []), ("2.41", ["executable-stack"])])
def test_an_executable_stack(machine, glibc, faults):
    machine.install(torch({"libtorch.so": library("int f;", "-Wl,-z,execstack")}))
    assert audit(machine.prefix, "--glibc", glibc).faults == faults


def test_a_library_that_is_opened_only_later(machine):
    linalg = shared("libtorch_cuda_linalg.so", "", "solve")
    machine.install(torch({"libtorch.so": shared("libtorch.so"), "liblinalg.so": linalg}))
    assert imports(machine, "torch") and names(machine.doctor(), "solve") == ["missing-symbol"]


@pytest.mark.parametrize(
    ("is_whole", "search", "faults"),
    [(True, "runpath", []), (False, "runpath", ["missing-symbol"]), (False, "rpath", [])],
)
def test_the_parts_of_cudnn_beside_another_cudnn(machine, monkeypatch, is_whole, search, faults):
    def parts(function):
        graph = shared("libcudnn_graph.so.42", function)
        cnn = shared("libcudnn_cnn.so.42", "", function, [graph], runpath=".")
        return {"libcudnn_graph.so.42": graph, "libcudnn_cnn.so.42": cnn}

    front = {"libcudnn.so.42": shared("libcudnn.so.42", **{search: "."})}
    machine.install(nvidia("cudnn", "42.8", front | parts("new")))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(write_tree(machine.root / "cuda", parts("old"))))
    if not is_whole:
        (machine.root / "cuda/libcudnn_cnn.so.42").unlink()
    assert agreed(machine).faults == faults


def test_a_library_that_counts_on_an_inherited_rpath(machine):
    quad = shared("libquadmath.so.42")
    fortran = shared("libgfortran.so.42", needs=[quad])
    libraries = {"libtorch.so": shared("libtorch.so", needs=[fortran], rpath="../libs")}
    machine.install(torch(libraries | {"../libs/libgfortran.so.42": fortran}))
    write(machine.site / "torch/libs/libquadmath.so.42", quad)
    assert imports(machine, "torch") and agreed(machine).is_clean


@pytest.mark.parametrize(("name", "faults"), [("nvinfer", []), ("cudnn", ["missing-library"])])
def test_a_provider_that_lacks_a_library(machine, name, faults):
    provider = shared("provider.so", needs=[shared(f"lib{name}.so.42")])
    files = {"onnxruntime/__init__.py": "a = 1", "onnxruntime/capi/provider.so": provider}
    machine.install(package("onnxruntime-gpu", "1.20", files))
    assert agreed(machine).faults == faults


def test_plugins_for_what_this_machine_lacks_are_no_fault(machine):
    host = shared("libnvshmem_host.so.3", "host")
    plugins = {
        "libnvshmem_host.so.3": host,
        "bootstrap_mpi.so.3": shared("m.so", "", "MPI_Init", [shared("libmpi.so.99", "MPI_Init")]),
        "bootstrap_uid.so.3": shared("u.so", "", "host"),
    }
    machine.install(nvidia("nvshmem", "3.3", plugins))
    outcome = agreed(machine)
    assert outcome.is_clean and "libmpi.so.99" in " ".join(outcome.messages("not-checked"))


def test_the_driver_is_taken_on_trust_only_where_there_is_none(machine, monkeypatch):
    new = shared("libcuda.so.1", "cuInit cuTensorMapEncodeTiled")
    files = {"vllm/_C.so": shared("_C.so", "PyInit__C", "cuTensorMapEncodeTiled", [new])}
    machine.install(package("vllm", "0.9", files | {"vllm/__init__.py": "# _C"}))
    assert audit(machine.prefix).is_clean
    write(machine.root / "usr/lib/libcuda.so.1", shared("libcuda.so.1", "cuInit"))
    assert names(audit(machine.prefix), "libcuda.so.1") == ["missing-symbol"]
    assert audit(machine.prefix, "--driver", "580").is_clean


def test_an_extension_for_another_python(machine):
    files = {"flash_attn_2_cuda.cpython-37-x86_64-linux-gnu.so": shared("f.so")}
    machine.install(package("flash-attn", "2.8", files))
    assert "is for Python 3.7" in agreed(machine).only("refused-library")["message"]


@pytest.mark.parametrize("through", ["finder", "path"])
def test_an_editable_install_is_followed(machine, tmp_path, through):
    machine.install(torch({"libc10.so": shared("libc10.so")}))
    stale = shared("_C.so", "PyInit__C", "gone", [shared("libc10.so", "gone")])
    checkout = write_tree(tmp_path / "src", {"vllm/__init__.py": "", f"vllm/_C{EXTENSION}": stale})
    if through == "finder":
        files = {"__editable___vllm_finder.py": f"MAPPING = {{'vllm': '{checkout}/vllm'}}\n"}
    else:
        files = {"__editable__.vllm.pth": f"{checkout}\n"}
    files["vllm-0.9.dist-info/direct_url.json"] = '{"dir_info": {"editable": true}}'
    machine.install(package("vllm", "0.9", files | {"vllm-0.9.dist-info/top_level.txt": "vllm"}))
    assert names(agreed(machine), "gone") == ["missing-symbol"]


def test_a_cached_helper_from_a_newer_glibc(machine):
    machine.install(triton_files())
    newer = shared("libc.so.6", "strtol", version="GLIBC_2.99")
    cache = machine.root / os.environ["TRITON_HOME"] / ".triton/cache"
    write(cache / "OLD/cuda_utils.cpython-37-x86_64-linux-gnu.so", shared("u.so", "", "absent"))
    assert agreed(machine).is_clean
    helper = write(cache / f"KEY/cuda_utils{EXTENSION}", shared("u.so", "", "strtol", [newer]))
    finding = agreed(machine).only("glibc-version")
    assert str(helper) in finding["paths"] and finding["fix"].startswith(f"Empty {cache}")


def test_a_library_from_outside_that_needs_a_newer_glibc(machine):
    newer = shared("libc.so.6", "strtol", version="GLIBC_2.99")
    blas = write(
        machine.root / "usr/lib/libblas.so.42", shared("libblas.so.42", "", "strtol", [newer])
    )
    machine.install(torch({"libtorch.so": shared("libtorch.so", needs=[blas.read_bytes()])}))
    assert names(agreed(machine), "libblas.so.42") == ["glibc-version"]


def test_a_folder_of_packages_need_not_hold_all_that_they_load(tmp_path):
    cuda = shared("libtorch_cuda.so", "", "f PyFuture", [shared("libcudart.so.42", "f")])
    outcome = audit(write_tree(tmp_path, torch({"libtorch_cuda.so": cuda})))
    assert outcome.is_clean and "libcudart.so.42" in " ".join(outcome.messages("not-checked"))


def test_a_real_import_overrules_the_replay(machine):
    hidden = "import ctypes\nctypes.CDLL(__path__[0] + '/../nvidia/nvjitlink/lib/' + %r[::-1])\n"
    install_sparse(machine, hidden % LINK[::-1])
    assert machine.doctor("--no-trials").faults == ["missing-library"]
    assert machine.doctor().is_clean


@pytest.mark.parametrize(
    ("code", "words"), [("import absent", "No module named"), ("import os; os.abort()", "crashes")]
)
def test_an_import_that_fails_for_any_reason(machine, code, words):
    machine.install(package("jax", "0.6", {"jax/__init__.py": code}))
    assert words in machine.doctor().only("failed-import")["message"]


def test_audit_imports_nothing(machine, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    machine.install(torch({}, code=code) | {"start.pth": f"import os; {code}"})
    assert audit(machine.prefix).is_clean and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("absent", ["libnccl.so.42", "libnuma.so.42"])
def test_a_framework_needs_its_own_libraries_however_it_opens_them(machine, absent):
    files = {"torch/__init__.py": "", "torch/lib/libtorch_cpu.so": shared("libtorch_cpu.so")}
    files["torch/lib/libtorch_cuda.so"] = shared("libtorch_cuda.so", needs=[shared(absent)])
    machine.install(package("torch", "2.5.1", files))
    assert names(agreed(machine), absent) == ["missing-library"]


def test_a_part_of_cudnn_needs_zlib(machine):
    part = shared("libcudnn_cnn.so.42", needs=[shared("libz.so.42")])
    machine.install(nvidia("cudnn", "42.1", {"libcudnn_cnn.so.42": part}))
    assert names(agreed(machine), "libz.so.42") == ["missing-library"]


def test_a_library_that_was_cut_short_under_no_record(machine):
    whole = shared("libtorch.so", more="char data[1 << 16] = {1};")
    machine.install(distribution("torch", "2.5.1") | {"torch/lib/libtorch.so": whole[:5000]})
    machine.install({"torch/__init__.py": opening("lib/libtorch.so")})
    assert not imports(machine, "torch") and not agreed(machine).is_clean


def test_a_link_that_leads_nowhere(machine):
    blas = shared("libblas.so.42")
    machine.install(torch({"libtorch.so": shared("libtorch.so", needs=[blas], rpath=".")}))
    (machine.site / "torch/lib/libblas.so.42").symlink_to("libblas.so.42.1")
    assert not imports(machine, "torch") and names(agreed(machine), "libblas.so.42")


def test_a_build_for_the_processors_level_comes_first(machine, monkeypatch):
    install_sparse(machine, runpath="../../nvjitlink/lib")
    write(machine.root / "toolkit" / LINK, jitlink(4))
    write(machine.root / "toolkit/glibc-hwcaps/x86-64-v2" / LINK, jitlink(1))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(machine.root / "toolkit"))
    assert agreed(machine).is_clean == imports(machine, "torch")


def test_the_order_of_imports(machine):
    older, newer = shared("libomp.so.42", "start"), shared("libomp.so.42", "start cancel")
    cpu = shared("libtorch_cpu.so", "", "cancel", [newer], rpath=".")
    machine.install(torch({"libtorch_cpu.so": cpu, "libomp.so.42": newer}))
    files = {"numpy/__init__.py": "from . import core", "numpy/libomp.so.42": older}
    files[f"numpy/core{EXTENSION}"] = extension("core", "start", [older], rpath=".")
    machine.install(package("numpy", "2.1", files))
    assert imports(machine, "torch, numpy") and not imports(machine, "numpy, torch")
    finding = agreed(machine).only("missing-symbol")
    assert finding["message"].startswith("if numpy is imported before torch")
    assert finding["fix"].endswith("Or import torch first.")


def test_an_extension_may_count_on_torch_being_imported(machine):
    c10 = shared("libc10.so", "check")
    machine.install(torch({"libc10.so": c10}))
    machine.install(
        package("fused", "1", {f"fused{EXTENSION}": extension("fused", "check", [c10])})
    )
    outcome = machine.doctor()
    assert outcome.is_clean and "fused: imports" in outcome.messages("imports")[0]


def test_a_back_end_that_only_another_package_asked_for_is_not_imported(machine):
    machine.install(package("torchcodec", "1", {"torchcodec/__init__.py": "import ffmpeg"}))
    assert machine.doctor().faults == ["failed-import"]
    machine.install(package("vllm", "1", {"vllm/__init__.py": ""}, requires=["torchcodec"]))
    assert machine.doctor().is_clean


def test_an_import_that_takes_a_gpu_is_not_checked_without_one(machine):
    code = "raise RuntimeError('Found no NVIDIA driver on your system')"
    machine.install(package("deepspeed", "1", {"deepspeed/__init__.py": code}))
    outcome = machine.doctor()
    assert outcome.is_clean and "deepspeed" in outcome.messages("not-checked")[0]


@pytest.mark.parametrize(
    ("module", "absent", "faults"),
    [("_cutensor", "cutensor", []), ("cudnn", "cudnn", []), ("core", "nvrtc", ["missing-library"])],
)
def test_cupy_binds_libraries_that_its_user_may_lack(machine, module, absent, faults):
    binding = extension(module, needs=[shared(f"lib{absent}.so.42")])
    files = {"cupy/__init__.py": f"# {module}", f"cupy/cuda/libs/{module}{EXTENSION}": binding}
    machine.install(package("cupy-cuda12x", "13.3", files))
    assert agreed(machine).faults == faults


@pytest.mark.parametrize("loads_it", [True, False])
def test_a_package_that_opens_its_own_library_by_a_computed_name(machine, loads_it):
    core = shared("libaudio.so", "decode")
    opener = "import ctypes\nctypes.CDLL(__path__[0] + '/' + 'libaudio' + '.so')\n"
    files = {"torchaudio/__init__.py": opener * loads_it + "from . import _audio"}
    files["torchaudio/libaudio.so"] = core
    files[f"torchaudio/_audio{EXTENSION}"] = extension("_audio", "decode", [core])
    machine.install(package("torchaudio", "2.5.1", files))
    assert imports(machine, "torchaudio") == agreed(machine).is_clean == loads_it
