"""Each framework's choice of tools, and the faults that only a live machine shows."""

import functools
import json
import os
import re
import subprocess
import sys

import pytest
from stack_support import driver, install_driver
from toolchain_support import (
    LLVM_SOURCE,
    OTHER_MACHINE,
    TRITON_PTXAS,
    for_machine,
    library,
    library_needing,
    llvm_library,
    ptxas_script,
    run,
    triton_files,
    write,
    write_tree,
)

import despina
from despina.devices import why_unavailable
from despina.toolchain import caches, children


def choices(outcome, tool):
    [line] = [each for each in outcome.messages("tool-choice") if each.startswith(f"{tool}")]
    return line


def test_this_machine_runs_a_kernel_on_each_device():
    outcome = run("doctor", "--json")
    trials = outcome.only("trial-kernel")["message"]
    assert "interpreter: right" in trials and "failed" not in trials
    assert ("cpu: right" in trials) == (not despina.runtime.available_devices()["cpu"])
    assert bool(re.search(r"opencl:\d+: right", trials)) == (not why_unavailable("opencl"))


def test_a_failed_trial_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setenv("DESPINA_LIBCUDA", str(write(tmp_path / "d.so", driver(13000))))
    outcome = run("doctor", "--json")
    assert "trial-kernel" in outcome.faults
    assert outcome.messages("trial-kernel")[1].startswith("a kernel on cuda:0")


def test_the_command_line_loads_the_checker_only_when_asked():
    script = "import sys, despina.cli; despina.cli._parser(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "despina.toolchain.commands" in loaded
    assert not {"despina.toolchain.report", "tqdm", "zstandard", "tarfile"} & set(loaded.split())


def test_each_framework_has_its_own_rule(machine):
    torch = {"torch/__init__.py": "", "torch/bin/ptxas": ptxas_script("12.6.85")}
    machine.install(triton_files() | torch)
    write_tree(machine.root / "usr/local/cuda", {"bin/ptxas": ptxas_script("12.2.140")})
    line = choices(machine.doctor(), "ptxas")
    assert line.startswith("ptxas: the choices differ")
    assert f"Despina: {machine.root}/usr/local/cuda/bin/ptxas (12.2.140, usual toolkit" in line
    assert f"Triton:  {machine.site / TRITON_PTXAS} (12.4.99, bundled with Triton)" in line
    assert f"PyTorch: {machine.site}/torch/bin/ptxas (12.6.85, bundled with PyTorch)" in line


def test_a_variable_makes_them_agree(machine, monkeypatch, tmp_path):
    machine.install(triton_files())
    monkeypatch.setenv(
        "TRITON_PTXAS_PATH", str(write(tmp_path / "p", ptxas_script("12.5.82"), 0o755))
    )
    assert choices(machine.doctor(), "ptxas").startswith("ptxas: the choices agree")


def test_why_each_llvm_lost(machine):
    files = {
        "libLLVM-14.so": llvm_library(14),
        "libLLVM-16.so": llvm_library(16),
        "libLLVM-17.so": for_machine(llvm_library(17), OTHER_MACHINE),
        "libLLVM-18.so": llvm_library(18)[:3000],
    }
    write_tree(machine.root / "usr/lib", files)
    reasons = choices(machine.doctor(), "LLVM").split("; lost: ")[1:]
    expected = [
        "is truncated",
        "is built for",
        "does not export LLVMInitialize",
        "older than LLVM 15",
    ]
    assert [words in reason for words, reason in zip(expected, reasons, strict=True)] == [True] * 4


def test_an_override_that_is_unfit(machine, monkeypatch, tmp_path):
    monkeypatch.setenv("DESPINA_LLVM", "none")
    assert machine.doctor().is_clean
    monkeypatch.setenv("DESPINA_LLVM", str(write(tmp_path / "a.so", library())))
    assert "DESPINA_LLVM names" in machine.doctor().only("broken-tool")["message"]


@pytest.mark.parametrize(
    ("traits", "faults"),
    [
        ({}, []),
        ({"cuda": 12030}, ["ptx-version"]),
        ({"cuda": 11040}, ["driver-version", "ptx-version"]),
        ({"capability": (12, 1)}, ["unsupported-gpu"]),
    ],
)
def test_triton_against_the_driver_and_the_gpu(machine, traits, faults):
    machine.install(triton_files())
    install_driver(machine, **traits)
    outcome = machine.doctor()
    assert outcome.faults == faults and "GPU 0: G (sm_" in outcome.only("machine")["message"]


@pytest.mark.parametrize(
    ("source", "variable"),
    [("", "TRITON_PTXAS_BLACKWELL_PATH"), ("{binary.upper()}_PATH", "TRITON_PTXAS-BLACKWELL_PATH")],
)
def test_only_blackwell_needs_the_second_ptxas(machine, monkeypatch, tmp_path, source, variable):
    compiler = {"triton/backends/nvidia/compiler.py": f"ptxas-blackwell {source}"}
    machine.install(triton_files(ptxas_script("12.8.93"), more=compiler))
    install_driver(machine, cuda=12080)
    assert machine.doctor().is_clean
    install_driver(machine, cuda=12080, capability=(10, 0))
    assert variable in machine.doctor().only("broken-tool")["fix"]
    monkeypatch.setenv(variable, str(write(tmp_path / "ptxas", ptxas_script("12.8.93"), 0o755)))
    assert machine.doctor().is_clean


def test_nixos_has_no_ldconfig(machine, monkeypatch):
    machine.install(triton_files())
    found = install_driver(machine, "run/opengl-driver/lib", cached=False)
    (machine.root / "sbin/ldconfig").unlink()
    assert "/sbin/ldconfig" in machine.doctor().only("missing-driver")["fix"]
    monkeypatch.setenv("TRITON_LIBCUDA_PATH", str(found.parent))
    assert machine.doctor().is_clean


def test_a_mounted_driver_that_the_cache_does_not_list(machine):
    machine.install(triton_files())
    install_driver(machine, "usr/lib64", cached=False)
    assert "refresh" in machine.doctor().only("missing-driver")["fix"]
    install_driver(machine, "usr/lib64")
    assert machine.doctor().is_clean


def test_a_gpu_without_a_library(machine):
    write(machine.root / "dev/nvidiactl")
    assert machine.doctor().faults == ["missing-driver"]


def test_a_stub_ahead_of_the_driver(machine, monkeypatch, tmp_path):
    found = install_driver(machine)
    stub = write(
        tmp_path / "copied/libcuda.so.1", library("int cuInit(void) { return 34; }", "-O2")
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stub.parent))
    outcome = machine.doctor()
    assert outcome.faults == ["stub-driver"] and f"Despina: {found}" in choices(outcome, "libcuda")


def test_a_driver_that_crashes(machine):
    source = "int cuInit(void) { __builtin_trap(); } int cuDriverGetVersion(void) { return 0; }"
    write(install_driver(machine), library(source))
    assert "crashes" in machine.doctor().only("missing-driver")["message"]


def test_no_c_compiler(machine, monkeypatch, tmp_path):
    (machine.root / "usr/bin/gcc").unlink()
    assert machine.doctor().is_clean
    machine.install(triton_files())
    assert machine.doctor().faults == ["missing-compiler"]
    script = "#!/bin/sh\necho 'fatal error: stdlib.h' >&2; exit 1"
    monkeypatch.setenv("CC", str(write(tmp_path / "cc", script, 0o755)))
    assert "stdlib.h" in machine.doctor().only("missing-compiler")["message"]


def test_no_python_headers(machine, monkeypatch, tmp_path):
    machine.install(triton_files())
    ask = children.ask
    elsewhere = {"headers": str(tmp_path)}
    monkeypatch.setattr(children, "ask", lambda *words, **more: ask(*words, **more) | elsewhere)
    assert machine.doctor().faults == ["missing-headers"]


@pytest.mark.parametrize("mode", ["RTLD_GLOBAL", "RTLD_LOCAL"])
def test_clashing_packages_are_imported_both_ways(machine, mode):
    # Like LLVM, it ends the process if it finds its option registered already.
    source = LLVM_SOURCE + "int registered; __attribute__((constructor)) static void start(void) {"
    source += "if (registered++) __builtin_trap(); }"
    loader = "import ctypes; ctypes.CDLL(__path__[0] + '/_C.so', ctypes.%s)"
    machine.install({"flow/_C.so": library(source), "flow/__init__.py": loader % mode})
    machine.install({"tile/_C.so": library(source), "tile/__init__.py": loader % "RTLD_LOCAL"})
    _, forwards, backwards = machine.doctor().messages("duplicate-llvm")
    assert ("flow and then tile crashes" in forwards) == (mode == "RTLD_GLOBAL")
    assert "tile and then flow works; tile loads its LLVM privately" in backwards


def test_an_llvm_that_only_the_loader_would_find(machine):
    system = write(machine.root / "usr/lib/libLLVM-17.so", llvm_library())
    machine.install({"tile/_C.so": library(LLVM_SOURCE)})
    assert machine.doctor().is_clean
    machine.install({"mesa/_C.so": library_needing("libLLVM-17.so", "LLVM_17")})
    assert str(system) in machine.doctor().only("duplicate-llvm")["paths"]


def test_a_downloaded_tool_that_will_not_start(machine):
    tool = os.environ["TRITON_HOME"] + "/.triton/llvm/llvm-ubuntu/bin/mlir-tblgen"
    write(machine.root / tool, library_needing("libc.so.6", "GLIBC_2.99"), 0o755)
    assert machine.doctor().only("glibc-version")["paths"] == [tool]


def test_a_cache_that_cannot_be_written(machine, monkeypatch, tmp_path):
    machine.install(triton_files())
    monkeypatch.setenv("TRITON_HOME", str(write(tmp_path / "a file")))
    assert machine.doctor().faults == ["unusable-cache"]


def test_a_cache_on_a_noexec_mount(machine, monkeypatch):
    machine.install(triton_files())
    status = os.statvfs_result((0,) * 8 + (os.ST_NOEXEC, 0))
    monkeypatch.setattr(os, "statvfs", lambda path: status)
    assert "noexec" in machine.doctor().only("unusable-cache")["message"]


def test_a_cache_on_the_network(machine, monkeypatch, tmp_path):
    machine.install(triton_files())
    (tmp_path / "my cache").mkdir()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "my cache"))
    mounts = write(
        tmp_path / "mounts", f"disk / ext4 rw\nserver:/ {tmp_path}/my\\040cache nfs4 rw\n"
    )
    monkeypatch.setattr(
        caches, "_file_system_of", functools.partial(caches._file_system_of, mounts=mounts)
    )
    assert machine.doctor().faults == ["network-cache"]


def test_debris_in_the_cache(machine, monkeypatch, tmp_path):
    machine.install(triton_files())
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    cubin = write(tmp_path / "cache/KEY/k.cubin", "code")
    group = write(cubin.with_name("__grp__k.json"), json.dumps({"child_paths": {"k": str(cubin)}}))
    assert machine.doctor().is_clean
    cubin.unlink()
    leftover = write(cubin.with_name("tmp.pid_7_abc"))
    assert machine.doctor().only("damaged-cache")["paths"] == [str(group), str(leftover)]


def test_an_interpreter_that_is_none(tmp_path):
    assert run("doctor", "--python", tmp_path / "absent").code == 2
    assert run("doctor", "--python", write(tmp_path / "true", "#!/bin/sh\n", 0o755)).code == 2
