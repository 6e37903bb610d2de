"""What `doctor` says of AMD's and Intel's stacks, here stand-ins for them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from toolchain_support import library, llvm_library, write, write_tree

from despina.toolchain import children, trials
from despina.toolchain import doctor as doctor_module

BACKENDS = Path(__file__).parents[2] / "src/backend"

HIP = """
#include <string.h>
static const char* processors[] = {%s};
int hipInit(unsigned flags) { return %d; }
int hipGetDeviceCount(int* count) { *count = sizeof processors / sizeof *processors; return 0; }
int hipDeviceGetName(char* name, int size, int device) { strcpy(name, "Instinct"); return 0; }
int hipGetDevicePropertiesR0600(char* all, int device) {
  strcpy(all + 1160, processors[device]);
  return 0;
}
"""

OPENCL = """
#include <stdint.h>
#include <string.h>
#define TEXT(text) return answer(text, strlen(text) + 1, room, out, size)
#define NUMBER(number) return answer(&(uint64_t){number}, 8, room, out, size)
static int answer(const void* value, size_t length, size_t room, void* out, size_t* size) {
  if (size) *size = length;
  if (out) memcpy(out, value, length < room ? length : room);
  return 0;
}
int clGetPlatformIDs(int room, intptr_t* ids, int* count) { ids[0] = 1, ids[1] = 2; return 0; }
int clGetPlatformInfo(intptr_t id, int which, size_t room, void* out, size_t* size) {
  TEXT(id == 1 ? "Portable" : "Graphics");
}
int clGetDeviceIDs(intptr_t platform, uint64_t types, int room, intptr_t* ids, int* count) {
  for (int index = 0; index < platform; ++index) ids[index] = platform + index;
  return 0;
}
int clGetDeviceInfo(intptr_t id, int which, size_t room, void* out, size_t* size) {
  switch (which) {
    case 0x1000: NUMBER(id == 1 ? 2 : 4);
    case 0x100d: NUMBER(64);
    case 0x102b: TEXT(id == 1 ? "Xeon" : id == 2 ? "UHD" : "Arc");
    case 0x1030: TEXT("cl_khr_subgroup_shuffle");
    case 0x105b: TEXT(id == 2 ? "SPIR-V_1.2" : "SPIR-V_1.2 SPIR-V_1.3");
    default: NUMBER(32);
  }
}
void* clCreateContext(void) { return 0; }
"""


def stand_in(source, prefix, caller):
    """Every other function that the back end's file `caller` names does nothing."""
    names = set(re.findall(rf"\b{prefix}[A-Z]\w+", (BACKENDS / caller).read_text()))
    lacking = sorted(name for name in names if f" {name}(" not in source)
    return library(source + "".join(f"int {name}(void) {{ return 0; }}\n" for name in lacking))


def hip_library(*processors, status=0):
    listed = ", ".join(f'"{processor}:xnack-"' for processor in processors)
    return stand_in(HIP % (listed, status), "hip", "amd/driver.cpp")


def install_gpus(machine, *versions):
    nodes = machine.root / "sys/class/kfd/kfd/topology/nodes"
    for index, version in enumerate((0, *versions)):
        write(nodes / f"{index}/properties", f"simd_count 4\ngfx_target_version {version}\n")


def install_hip(machine, *processors, status=0):
    contents = hip_library(*processors, status=status)
    return write(machine.root / "opt/rocm/lib/libamdhip64.so.6.2.60204", contents)


def install_comgr(machine):
    contents = library("int amd_comgr_do_action;", "-Wl,-soname,libamd_comgr.so.3")
    return write(machine.root / "opt/rocm/lib/libamd_comgr.so.3", contents)


def listing(outcome, tool):
    [line] = [each for each in outcome.messages("tool-choice") if each.startswith(f"{tool};")]
    return line


@pytest.fixture
def trial_runs(machine, monkeypatch):
    """The device and the variables of each trial kernel, none of which is really run."""
    runs, run = [], children.run

    def record(command, limit, variables=None):
        if "despina.toolchain.trial_kernel" not in command:
            return run(command, limit, variables)
        runs.append((command[-1], variables))
        return "right"

    monkeypatch.setattr(doctor_module, "try_kernels", trials.try_kernels)
    monkeypatch.setattr(children, "run", record)
    return runs


def test_a_machine_without_them_hears_nothing_of_them(machine, monkeypatch):
    monkeypatch.setenv("TRITON_LIBHIP_PATH", "none")
    outcome = machine.doctor()
    assert outcome.is_clean and not re.search("AMD|amdhip|comgr|OpenCL", outcome.out)


def test_a_whole_rocm(machine, trial_runs, monkeypatch):
    install_gpus(machine, 100306, 90010)
    hip, comgr = install_hip(machine, "gfx1036", "gfx90a"), install_comgr(machine)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "3,5")
    outcome = machine.doctor()
    assert outcome.is_clean
    assert "AMD GPU 1: Instinct (gfx90a)" in outcome.only("machine")["message"]
    assert outcome.only("unsupported-gpu")["message"].endswith("not gfx1036")
    assert "hip:1: right" in outcome.only("trial-kernel")["message"]
    [variables] = [variables for device, variables in trial_runs if device == "cuda"]
    assert variables["HIP_VISIBLE_DEVICES"] == "5"
    assert (variables["TRITON_LIBHIP_PATH"], variables["DESPINA_COMGR"]) == (str(hip), str(comgr))


def test_why_each_hip_lost(machine, monkeypatch, tmp_path):
    good = hip_library("gfx90a")
    write_tree(tmp_path / "rocm/lib", {"libamdhip64.so.5": good, "libamdhip64.so.7": library()})
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    chosen = install_hip(machine, "gfx90a")
    machine.install({"torch/lib/libamdhip64.so": good})
    winner, *losers = listing(machine.doctor(), "libamdhip64").split("; lost: ")
    assert f"{chosen} (6.2.60204, usual ROCm folder)" in winner
    reasons = ["does not export hipInit", "is HIP 5", "PyTorch's wheel) comes after"]
    assert [words in loser for words, loser in zip(reasons, losers, strict=True)] == [True] * 3


def test_a_wrong_override_has_no_stand_in(machine, monkeypatch, tmp_path):
    install_hip(machine, "gfx90a")
    monkeypatch.setenv("TRITON_LIBHIP_PATH", str(tmp_path / "absent.so"))
    outcome = machine.doctor()
    assert outcome.faults == ["broken-tool"] and "Despina: none" in listing(outcome, "libamdhip64")


def test_a_hip_that_is_loaded_already_comes_first(tmp_path):
    loaded = write(tmp_path / "torch/libamdhip64.so", hip_library("gfx942"))
    write(tmp_path / "rocm/lib/libamdhip64.so.6", hip_library("gfx90a"))
    script = "from despina._native import runtime; print(runtime.cuda.target(0))"
    variables = os.environ | {"ROCM_PATH": str(tmp_path / "rocm"), "DESPINA_LIBCUDA": "none"}
    for before, processor in (
        ("", "gfx90a"),
        (f"import ctypes; ctypes.CDLL('{loaded}');", "gfx942"),
    ):
        command = [sys.executable, "-c", before + script]
        assert subprocess.check_output(command, env=variables, text=True).strip() == processor


def test_a_gpu_without_a_runtime_or_without_access(machine):
    install_gpus(machine, 100306)
    assert machine.doctor().is_clean
    install_gpus(machine, 90402)
    finding = machine.doctor().only("missing-driver")
    assert finding["severity"] == "warning" and "gfx942" in finding["message"]
    install_hip(machine, "gfx942", status=100)
    finding = machine.doctor().only("missing-driver")
    assert finding["severity"] == "error" and "dev/kfd is missing" in finding["message"]


def test_without_comgr_it_takes_an_llvm_that_knows_the_gpu_and_a_linker(machine):
    def llvm(major):
        needed = "void LLVMLinkModules2(void) {} void LLVMRunPasses(void) {}"
        contents = llvm_library(major, targets=["AMDGPU"], extra=needed)
        return write(machine.root / f"usr/lib/libLLVM-{major}.so", contents)

    install_hip(machine, "gfx942")
    old = llvm(16)
    outcome = machine.doctor()
    assert outcome.faults == ["missing-compiler", "missing-libdevice", "unsupported-gpu"]
    assert f"knows gfx942: {old} is older" in outcome.only("unsupported-gpu")["message"]
    llvm(19)
    rocm = {
        "llvm/bin/ld.lld": "#!/bin/sh\necho LLD 19.1.0\n",
        "amdgcn/bitcode/ocml.bc": b"BC\xc0\xde",
        "amdgcn/bitcode/ockl.bc": b"BC\xc0\xde",
    }
    write_tree(machine.root / "opt/rocm", rocm)
    assert machine.doctor().is_clean


@pytest.fixture
def opencl(machine, monkeypatch, tmp_path):
    def install(source=OPENCL):
        loader = write(tmp_path / "libOpenCL.so.1", stand_in(source, "cl", "opencl/device.h"))
        monkeypatch.setenv("DESPINA_OPENCL", str(loader))
        return loader

    return install


def test_opencls_devices_and_a_trial_on_each_fit_one(machine, opencl, trial_runs):
    loader = opencl()
    write(machine.root / "sys/class/drm/renderD128/device/vendor", "0x8086\n")
    outcome = machine.doctor()
    assert outcome.is_clean
    assert outcome.only("opencl")["message"].split("; ")[1:] == [
        "Intel GPU: /dev/dri/renderD128",
        f"Loader: {loader}",
        "Platform: Portable",
        "Platform: Graphics",
        "Device 0: UHD (Graphics, GPU) lacks SPIR-V 1.3",
        "Device 1: Arc (Graphics, GPU) is fit",
        "Device 2: Xeon (Portable, not a GPU) is fit",
    ]
    chosen = [variables for device, variables in trial_runs if device == "opencl"]
    assert chosen == [{"DESPINA_OPENCL_DEVICE": "1"}, {"DESPINA_OPENCL_DEVICE": "2"}]


@pytest.mark.parametrize(
    ("index", "answer"),
    [("", "Arc"), ("2", "Xeon"), ("0", "UHD lacks SPIR-V 1.3"), ("7", "devices are 0 to 2")],
)
def test_choosing_an_opencl_device(tmp_path, index, answer):
    loader = write(tmp_path / "libOpenCL.so.1", stand_in(OPENCL, "cl", "opencl/device.h"))
    script = "from despina._native import opencl, runtime; "
    script += "print(runtime.unavailable_reason('opencl') or opencl.device_name())"
    variables = os.environ | {"DESPINA_OPENCL": str(loader), "DESPINA_OPENCL_DEVICE": index}
    output = subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)
    assert output.strip().endswith(answer)


def test_an_opencl_driver_that_crashes_and_a_loader_that_is_none(machine, opencl):
    loader = opencl(OPENCL.replace("ids[0] = 1,", "__builtin_trap();"))
    assert "crashes" in machine.doctor().only("missing-driver")["message"]
    write(loader, library())
    assert "lacks clGetPlatformIDs" in machine.doctor().only("broken-tool")["message"]


def test_a_conda_prefixs_own_loader(machine, trial_runs, monkeypatch):
    monkeypatch.delenv("DESPINA_OPENCL")
    (machine.prefix / "conda-meta").mkdir()
    loader = write(machine.prefix / "lib/libOpenCL.so.1", stand_in(OPENCL, "cl", "opencl/device.h"))
    assert f"Loader: {loader}" in machine.doctor().only("opencl")["message"]
    assert trial_runs[-1][1]["DESPINA_OPENCL"] == str(loader)
