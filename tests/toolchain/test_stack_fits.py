"""The stack against the driver and the GPU, and each Triton by its own release's rules."""

import shutil
import subprocess

import pytest
from stack_support import fat_binary, install_driver, names, shared, torch
from toolchain_support import (
    ORIGINAL_PATH,
    OTHER_MACHINE,
    audit,
    distribution,
    for_machine,
    library,
    package,
    ptxas_script,
    triton_files,
    write,
    zip_bytes,
)

from despina.toolchain.facts import native

NVCC = shutil.which("nvcc")
NVIDIA = "triton/backends/nvidia"


@pytest.mark.parametrize(("cuda", "faults"), [(12090, ["driver-version"]), (13000, [])])
def test_torchs_cuda_against_the_driver(machine, cuda, faults):
    machine.install(torch({}, "2.16.0", "13.2"))
    install_driver(machine, cuda=cuda)
    assert machine.doctor().faults == audit(machine.prefix, "--driver", cuda).faults == faults


def test_jaxs_cuda_against_the_driver_in_a_wheel(tmp_path):
    wheel = write(tmp_path / "a.whl", zip_bytes(distribution("jax-cuda13-plugin", "0.7.2")))
    assert audit(wheel, "--driver", "575.57.08").faults == ["driver-version"]
    assert audit(wheel, "--driver", "580").is_clean


@pytest.mark.parametrize(
    ("targets", "gpu", "driver", "fits"),
    [
        ("sm_80 sm_90", "sm_89", "12.4", True),
        ("sm_86 sm_90", "sm_80", "12.4", False),
        ("sm_80 sm_90", "sm_120", "12.8", False),
        ("sm_80 compute_90", "sm_120", "12.8", True),
        ("sm_80 compute_90", "sm_120", "12.3", False),
        ("sm_80 compute_90a", "sm_120", "12.8", False),
        ("sm_100a", "sm_103", "12.9", False),
        ("sm_100f", "sm_103", "12.9", True),
        ("sm_75 compute_75", "sm_70", "12.8", False),
    ],
)
def test_compiled_code_against_the_gpu(machine, targets, gpu, driver, fits):
    machine.install(torch({"libtorch_cuda.so": shared("t.so", more=fat_binary(*targets.split()))}))
    outcome = audit(machine.prefix, "--gpu", gpu, "--driver", driver)
    assert outcome.faults == names(outcome, gpu) == ([] if fits else ["unsupported-gpu"])


def test_a_few_special_kernels_do_not_make_torch_fit(machine):
    code = fat_binary("sm_80") + fat_binary("sm_80", "sm_86") + fat_binary("sm_80", "sm_120a")
    machine.install(torch({"libtorch_cuda.so": shared("t.so", more=code)}))
    install_driver(machine, capability=(12, 0))
    assert machine.doctor().faults == ["unsupported-gpu"]


def test_an_extension_that_was_built_for_another_gpu(machine):
    machine.install(package("flash-attn", "2", {"f.so": shared("f.so", more=fat_binary("sm_80"))}))
    assert audit(machine.prefix, "--gpu", "sm_90").only("unsupported-gpu")["severity"] == "warning"


def test_torchs_own_list_of_gpus(machine):
    flags = 'const char flags[] = "\\0sm_50 sm_80 sm_90";'
    machine.install(torch({"libtorch_python.so": shared("t.so", more=flags)}))
    assert audit(machine.prefix, "--gpu", "sm_86").is_clean
    assert audit(machine.prefix, "--gpu", "sm_120").faults == ["unsupported-gpu"]


@pytest.mark.skipif(not NVCC, reason="there is no nvcc")
def test_what_nvcc_really_writes(tmp_path):
    source = write(tmp_path / "k.cu", "__global__ void k() {}")
    command = [NVCC, "-c", source, "-o", tmp_path / "k.o", "-gencode=arch=compute_80,code=sm_86"]
    command += ["-gencode=arch=compute_90a,code=[sm_90a,compute_90a]"]
    subprocess.run(command, check=True, env={"PATH": ORIGINAL_PATH})
    [(count, codes)] = native.gpu_code(str(tmp_path / "k.o"))
    found = [(capability, suffix, bool(reader)) for capability, suffix, reader in codes]
    assert count == 1 and found == [(86, "", False), (90, "a", False), (90, "a", True)]


def test_torch_without_cuda_beside_a_gpu(machine):
    machine.install(torch({}, "2.5.1+cpu", None))
    assert machine.doctor().is_clean
    install_driver(machine)
    assert machine.doctor().faults == ["cpu-only-build"]


def install_two_assemblers(machine, version, source=""):
    files = {f"{NVIDIA}/bin/ptxas-blackwell": ptxas_script("13.4.59")}
    files[f"{NVIDIA}/compiler.py"] = source
    machine.install(triton_files(ptxas_script("12.9.86"), version, more=files))


@pytest.mark.parametrize(
    ("version", "test", "major", "uses_second"),
    [
        ("3.8.0", "", 9, False),
        ("3.8.0", "", 10, True),
        ("3.9.0", "", 8, False),
        ("3.9.0", "", 9, True),
        ("3.8.0+git1", "arch < 90", 9, True),
        ("3.9.0", "arch >= 100", 9, False),
    ],
)
def test_which_assembler_a_release_uses(machine, version, test, major, uses_second):
    source = f"def get_ptxas(arch):\n    return ({test}), 'ptxas_blackwell'\n" if test else ""
    install_two_assemblers(machine, version, source)
    install_driver(machine, cuda=12090, capability=(major, 0))
    options = ("--driver", "575", "--gpu", f"sm_{major}0")
    for more in ((), ("--glibc", "2.36")):
        outcome = audit(machine.prefix, *options, *more)
        assert ("driver-version" in names(outcome, "ptxas-blackwell")) == uses_second
        assert outcome.faults == machine.doctor().faults


def test_a_driver_of_the_second_assemblers_major_release_will_do(machine):
    install_two_assemblers(machine, "3.9.0")
    assert audit(machine.prefix, "--driver", "580", "--gpu", "sm_90").is_clean


def test_triton_3_9_without_its_second_assembler(machine):
    machine.install(
        triton_files(version="3.9.0", more={f"{NVIDIA}/compiler.py": "ptxas-blackwell"})
    )
    install_driver(machine)
    assert machine.doctor().faults == audit(machine.prefix, "--gpu", "sm_90").faults
    assert machine.doctor().faults == ["broken-tool"]


def test_a_release_newer_than_any_known(machine):
    install_two_assemblers(machine, "3.12.0")
    for outcome in (machine.doctor(), audit(machine.prefix)):
        assert outcome.is_clean and "3.12 is newer" in outcome.only("unknown-release")["message"]


def test_the_trial_build_uses_tritons_source_and_headers(machine):
    files = {f"{NVIDIA}/driver.c": '#include "cuda_own.h"\n#include <Python.h>\nown_type a;'}
    machine.install(triton_files(more=files))
    assert names(machine.doctor(), "cuda_own.h") == ["missing-headers"]
    header = write(machine.site / NVIDIA / "include/cuda_own.h", "")
    assert names(machine.doctor(), "own_type") == ["missing-compiler"]
    write(header, "typedef int own_type;")
    assert machine.doctor().is_clean


def test_what_the_trial_builds_must_load(machine):
    source = "int cuLaunchEx(void); int launch(void) { return cuLaunchEx(); }"
    machine.install(triton_files(more={f"{NVIDIA}/driver.c": source}))
    install_driver(machine)
    assert names(machine.doctor(), "cuLaunchEx") == ["missing-symbol"]


def test_a_compiler_for_another_processor_shows_with_no_driver(machine, monkeypatch):
    machine.install(triton_files())
    foreign = write(machine.root / "foreign.so", for_machine(library(), OTHER_MACHINE))
    script = f'#!/bin/sh\nwhile [ "$1" != -o ]; do shift; done\n/bin/cp "{foreign}" "$2"\n'
    monkeypatch.setenv("CC", str(write(machine.root / "cc", script, 0o755)))
    assert names(machine.doctor(), "Triton builds") == ["refused-library"]


@pytest.mark.parametrize(
    ("cuda", "gpu", "severities"),
    [
        ("13.0", "sm_70", ["error"]),
        ("12.6", "sm_120", ["warning"]),
        ("12.8", "sm_121", []),
        ("12.6", "sm_70", []),
    ],
)
def test_a_release_of_cuda_bounds_the_gpus(machine, cuda, gpu, severities):
    machine.install(torch({}, "2.9.0", cuda))
    outcome = audit(machine.prefix, "--gpu", gpu)
    found = [each for each in outcome.findings if each["rule"] == "unsupported-gpu"]
    assert [each["severity"] for each in found] == severities
    assert found or "is compiled for" in " ".join(outcome.messages("not-checked"))


def test_a_wheel_for_a_cuda_that_has_dropped_the_gpu(tmp_path):
    wheel = write(tmp_path / "a.whl", zip_bytes(distribution("jax-cuda13-plugin", "0.7.2")))
    assert audit(wheel, "--gpu", "sm_61").faults == ["unsupported-gpu"]
    assert audit(wheel, "--gpu", "sm_121").is_clean


def test_a_jaxlib_from_before_plugins_has_its_cuda_in_its_version(machine):
    machine.install(distribution("jaxlib", "0.4.23+cuda12.cudnn89"))
    assert audit(machine.prefix, "--driver", "535", "--gpu", "sm_80").is_clean
    assert audit(machine.prefix, "--driver", "470").faults == ["driver-version"]
