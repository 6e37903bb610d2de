"""The fourth incident: binaries that do not suit the platform they are named for."""

import struct
from pathlib import Path

import pytest
from toolchain_support import (
    audit,
    distribution,
    for_machine,
    library,
    library_needing,
    llvm_files,
    llvm_library,
    object_file,
    program,
    static_library,
    store_path,
    tar_bytes,
    write,
    write_tree,
    zip_bytes,
)

ARM_NAME = "llvm-5e5a22ca-ubuntu-arm64"


def audit_llvm(tmp_path, files, *options, name=ARM_NAME, compression="gz"):
    contents = tar_bytes(files, compression, top=f"{name}/")
    return audit(write(tmp_path / f"{name}.tar.{compression}".rstrip("."), contents), *options)


@pytest.mark.parametrize("compression", ["gz", "xz", "bz2", "zst", ""])
def test_one_host_tool_among_right_files(tmp_path, compression):
    files = llvm_files("aarch64")
    assert audit_llvm(tmp_path, files, compression=compression).findings == []
    files["bin/mlir-tblgen"] = program("x86_64")
    outcome = audit_llvm(tmp_path, files, compression=compression)
    [finding] = outcome.findings
    assert (outcome.code, finding["rule"]) == (1, "wrong-architecture")
    assert finding["paths"][0].endswith(f"!/{ARM_NAME}/bin/mlir-tblgen")
    assert "x86-64" in finding["message"] and "aarch64" in finding["message"]


def test_a_renamed_archive_is_held_to_its_top_folder(tmp_path):
    for machine, faults in (("aarch64", []), ("x86_64", ["wrong-architecture"])):
        contents = tar_bytes(llvm_files(machine), top="./llvm-5e5a22ca-ubuntu-arm64/")
        outcome = audit(write(tmp_path / "download.tar.gz", contents))
        assert [rule for rule in outcome.faults if rule != "default-triple"] == faults


def test_inside_a_static_library(tmp_path):
    members = {"Right.cpp.o": object_file("aarch64"), "AVeryLongWrongName.o": object_file("x86_64")}
    files = llvm_files("aarch64") | {"lib/libMLIRIR.a": static_library(members)}
    message = audit_llvm(tmp_path, files).only("wrong-architecture")["message"]
    assert "libMLIRIR.a holds AVeryLongWrongName.o" in message


def test_the_platform_option_beats_the_name(tmp_path):
    outcome = audit_llvm(tmp_path, llvm_files("aarch64"), "--platform", "linux-x86_64")
    assert outcome.faults == ["default-triple", "wrong-architecture"]


def test_without_a_promise_the_odd_file_is_a_warning(tmp_path):
    write_tree(tmp_path, llvm_files("aarch64") | {"bin/mlir-tblgen": program("x86_64")})
    assert audit(tmp_path).only("wrong-architecture")["severity"] == "warning"


def test_many_wrong_files_make_one_finding(tmp_path):
    write_tree(tmp_path, {f"bin/tool{index}": program("x86_64") for index in range(40)})
    finding = audit(tmp_path, "--platform", "linux-aarch64").only("wrong-architecture")
    assert len(finding["paths"]) == 40


def test_mach_o(tmp_path):
    arm, intel = 0x100000C, 0x1000007
    files = {
        "bin/llc": struct.pack("<II24x", 0xFEEDFACF, arm),
        "bin/both": struct.pack(">III16xI16x", 0xCAFEBABE, 2, intel, arm),
        "bin/mlir-tblgen": struct.pack("<II24x", 0xFEEDFACF, intel),
        "bin/for-linux": program("aarch64"),
    }
    findings = audit_llvm(tmp_path, files, name="llvm-macos-arm64").findings
    assert [each["paths"][0].rpartition("/")[2] for each in findings] == [
        "mlir-tblgen",
        "for-linux",
    ]


def test_foreign_code_that_belongs(tmp_path):
    cubin = library()[:18] + (190).to_bytes(2, "little") + library()[20:]
    files = llvm_files("aarch64") | {
        "kernel.cubin": cubin,
        "lib/clang/17/libclang_rt.asan-x86_64.a": static_library({"a.o": object_file("x86_64")}),
        "attach_amd64.so": for_machine(library(), "x86_64"),
        "attach_arm64.so": for_machine(library(), "aarch64"),
    }
    assert audit_llvm(tmp_path, files).findings == []


def test_a_wheelhouse_needs_a_wheel_for_each_platform(tmp_path):
    def add_wheel(machine):
        tag = f"manylinux_2_28_{machine}"
        files = distribution("triton", "3.1.0", tag=tag) | {f"bin/{machine}-only": program(machine)}
        write(tmp_path / f"triton-3.1.0-py3-none-{tag}.whl", zip_bytes(files))

    add_wheel("x86_64")
    outcome = audit(tmp_path, "--platform", "linux-aarch64")
    assert "there is none for Linux aarch64" in outcome.findings[0]["message"]
    add_wheel("aarch64")
    assert audit(tmp_path, "--platform", "linux-aarch64").is_clean
    assert audit(tmp_path, "--glibc", "2.17").faults == ["glibc-version"]


def test_a_default_triple_for_the_build_machine(tmp_path):
    outcome = audit_llvm(tmp_path, llvm_files("aarch64", triple="x86_64-unknown-linux-gnu"))
    assert outcome.faults == ["default-triple"]


def test_settings_in_cmake_files(tmp_path):
    def config(triple, targets):
        text = f'set(LLVM_TARGETS_TO_BUILD {targets})\r\nset(LLVM_TARGET_TRIPLE "{triple}")\r\n'
        return {"lib/cmake/llvm/LLVMConfig.cmake": text}

    assert audit_llvm(tmp_path, config("aarch64-linux-gnu", "AArch64;NVPTX;AMDGPU")).is_clean
    outcome = audit_llvm(tmp_path, config("x86_64-linux-gnu", "AArch64;AMDGPU"))
    assert outcome.faults == ["default-triple", "missing-target"]


def test_settings_in_a_shared_library(tmp_path):
    def files(triple, targets):
        extra = f'const char* triple(void) {{ return "{triple}"; }}'
        built = llvm_library(targets=targets, extra=extra)
        return {"lib/libLLVM-17.so": for_machine(built, "aarch64")}

    assert audit_llvm(tmp_path, files("aarch64-unknown-linux-gnu", ("NVPTX", "AMDGPU"))).is_clean
    outcome = audit_llvm(tmp_path, files("x86_64-unknown-linux-gnu", ("NVPTX",)))
    assert outcome.faults == ["default-triple", "missing-target"]


def test_a_missing_target(tmp_path):
    outcome = audit_llvm(tmp_path, llvm_files("aarch64", targets=("AArch64", "AMDGPU")))
    assert "without NVPTX" in outcome.only("missing-target")["message"]


@pytest.mark.parametrize(
    ("name", "options", "faults"),
    [
        ("llvm-ubuntu-x64", (), []),
        ("llvm-ubuntu-x64", ("--glibc", "2.34"), []),
        ("llvm-ubuntu-x64", ("--glibc", "2.28"), ["glibc-version"]),
        ("llvm-ubuntu-x64", ("--glibc", "2.5"), ["glibc-version"]),
        ("llvm-centos-x64", (), ["glibc-version"]),
        ("llvm-manylinux_2_28_x86_64", (), ["glibc-version"]),
    ],
)
def test_glibc(tmp_path, name, options, faults):
    files = {"bin/mlir-tblgen": for_machine(library_needing("libc.so.6", "GLIBC_2.34"), "x86_64")}
    assert audit_llvm(tmp_path, files, *options, name=name).faults == faults


def test_libstdcxx(tmp_path):
    write(tmp_path / "tool", library_needing("libstdc++.so.6", "GLIBCXX_3.4.29"))
    assert "GLIBCXX_3.4.29" in audit(tmp_path, "--glibc", "2.28").only("glibc-version")["message"]
    write(tmp_path / "libstdc++.so.6", library("int f;", "-nostdlib", "-Wl,-soname,libstdc++.so.6"))
    assert audit(tmp_path, "--glibc", "2.28").is_clean


def test_a_wheel_is_not_excused_by_the_one_beside_it(tmp_path):
    def wheel(machine, contents):
        name = f"tool-1-py3-none-manylinux_2_28_{machine}.whl"
        return write(tmp_path / name, zip_bytes({"tool/bin/tool": program(contents)}))

    assert audit(wheel("x86_64", "x86_64"), wheel("aarch64", "aarch64")).is_clean
    wrong = wheel("aarch64", "x86_64")
    assert audit(tmp_path).only("wrong-architecture")["paths"] == [f"{wrong}!/tool/bin/tool"]


def test_each_installation_in_a_folder_answers_to_its_own_name(tmp_path):
    write_tree(tmp_path / "llvm/llvm-5e5a22ca-ubuntu-x64", llvm_files("x86_64"))
    arm = write_tree(tmp_path / "llvm" / ARM_NAME, llvm_files("aarch64"))
    write(tmp_path / "aarch64-conda-linux-gnu/bin/ld", program("x86_64"))
    write(tmp_path / "bin/gcc", program("x86_64"))
    assert audit(tmp_path).is_clean
    wrong = write(arm / "bin/mlir-tblgen", program("x86_64"))
    assert audit(tmp_path).only("wrong-architecture")["paths"] == [str(wrong)]


@pytest.mark.parametrize(
    ("name", "faults"),
    [("tool-linux-arm64", ["wrong-architecture"]), ("aarch64-linux-gnu-gcc", [])],
)
def test_a_single_file_answers_to_its_name(tmp_path, name, faults):
    assert audit(write(tmp_path / name, program("x86_64"))).faults == faults


def test_a_cross_compiler_in_a_store_runs_on_the_host(tmp_path):
    path = store_path("aarch64-unknown-linux-gnu-gcc-13", store=f"{tmp_path}/store")
    write(Path(path, "bin/gcc"), program("x86_64"))
    assert audit(path).is_clean


@pytest.mark.parametrize("name", ["LLVM.TAR.GZ", "llvm.tbz", "blobs/sha256/0f3a"])
def test_inner_archives_by_other_names(tmp_path, name):
    files = {name: tar_bytes({"bin/llc": program("x86_64")}), "blobs/sha256/77": "{}"}
    for target in (write_tree(tmp_path / "a", files), write(tmp_path / "a.tar", tar_bytes(files))):
        assert audit(target, "--platform", "linux-aarch64").faults == ["wrong-architecture"]


@pytest.mark.parametrize(
    ("need", "faults"), [("CXXABI_1.3.11", []), ("CXXABI_1.3.13", ["glibc-version"])]
)
def test_the_other_series_of_libstdcxx(tmp_path, need, faults):
    path = write(tmp_path / "a.so", library_needing("libstdc++.so.6", need))
    outcome = audit(path, "--glibc", "2.28")
    assert outcome.faults == faults
    assert all(need in message for message in outcome.messages("glibc-version"))
