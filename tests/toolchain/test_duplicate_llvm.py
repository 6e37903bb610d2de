"""The first incident: two LLVMs where one would do."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from toolchain_support import (
    LLVM_SOURCE,
    OPTION_REGISTRY,
    Link,
    audit,
    for_machine,
    library,
    library_needing,
    llvm_library,
    path_info,
    run,
    store_path,
    tar_bytes,
    write,
    write_tree,
    zip_bytes,
)

MIB = 1 << 20
LLVM = "rocm-llvm-llvm-5.7.1"


def environment(second_llvm):
    return {
        "python3-3.11.6-env": (MIB, ["python3.11-torch-2.1.1"]),
        "python3.11-torch-2.1.1": (MIB, ["python3.11-triton-2.1.0", "rocm-runtime-5.7.1"]),
        "python3.11-triton-2.1.0": (MIB, [LLVM]),
        "rocm-runtime-5.7.1": (MIB, [second_llvm]),
        LLVM: (1400 * MIB, ["zlib-1.3", "libedit-3.1"]),
        second_llvm: (1400 * MIB, ["zlib-1.3", "libxml2-2.11"]),
        "zlib-1.3": (100 * MIB, []),
        "libedit-3.1": (0, []),
        "libxml2-2.11": (136 * MIB, []),
    }


def audit_graph(tmp_path, graph, *options, **details):
    return audit(write(tmp_path / "closure.json", path_info(graph, **details)), *options)


@pytest.mark.parametrize("shape", ["list", "keyed", "format 2"])
def test_two_builds_under_one_name(tmp_path, shape):
    outcome = audit_graph(tmp_path, environment(LLVM + "#2"), shape=shape)
    finding = outcome.only("duplicate-llvm")
    assert (outcome.code, finding["severity"]) == (1, "error")
    assert set(finding["paths"]) == {store_path(LLVM), store_path(LLVM + "#2")}
    start = "through python3-3.11.6-env -> python3.11-torch-2.1.1"
    assert f"adds 1.4 GiB, {start} -> python3.11-triton-2.1.0 -> {LLVM}" in finding["message"]
    assert f"adds 1.5 GiB, {start} -> rocm-runtime-5.7.1 -> {LLVM}" in finding["message"]


def test_one_shared_build_is_clean(tmp_path):
    assert audit_graph(tmp_path, environment(LLVM)).is_clean


def test_split_outputs_and_lookalikes_are_no_second_build(tmp_path):
    others = ["python3.11-llvmlite-0.41", "llvm-binutils-17.0.6", "llvm-17.0.6-src"]
    others += ["spirv-llvm-translator-17", "rocm-llvm-clang-5.7.1", "llvm-17.0.6-man"]
    others += ["rocm-llvm-mlir-5.7.1", "ocaml4.14-llvm-17.0.6"]
    graph = {
        "env": (1, ["llvm-17.0.6-dev", "llvm-17.0.6", *others]),
        "llvm-17.0.6-dev": (1, []),
        "llvm-17.0.6": (1, ["llvm-17.0.6-lib"]),
        "llvm-17.0.6-lib": (1, []),
    }
    assert audit_graph(tmp_path, graph | dict.fromkeys(others, (1, []))).is_clean


@pytest.mark.parametrize(
    "other",
    [
        "llvm-c5dede880d17",
        "llvm-rocm-5.7",
        "llvm-for-triton-19",
        "llvm-project-17",
        "LLVM17",
        "llvm+mlir-17.0.0-x86_64-linux-gnu-centos-7-release",
        "clang+llvm-17.0.1",
        "llvm-with-mlir-17",
        "llvm-assertions-17",
        "llvm",
    ],
)
def test_the_names_that_builds_go_by(tmp_path, other):
    outputs = {other: (1, []), f"{other}-lib": (1, []), f"{other}-dev": (1, [])}
    assert audit_graph(tmp_path, {"env": (1, list(outputs))} | outputs).is_clean
    outputs["llvm-16.0.6-lib"] = (1, [])
    finding = audit_graph(tmp_path, {"env": (1, list(outputs))} | outputs).only("duplicate-llvm")
    assert "holds 2 builds" in finding["message"]


def test_a_listing_made_without_recursive_does_not_pass(tmp_path):
    outcome = audit_graph(tmp_path, {"env": (1, ["llvm-16", "llvm-17"])})
    assert outcome.code == 1 and "--recursive" in outcome.only("bad-input")["fix"]
    filtered = audit_graph(tmp_path, {"env": (1, ["llvm-16", "zlib"]), "llvm-16": (1, [])})
    assert filtered.is_clean and "1 of its references" in filtered.only("bad-input")["message"]


def test_derivers_tell_outputs_of_different_builds_apart(tmp_path):
    graph = {"env": (1, ["llvm-17", "llvm-17-lib"]), "llvm-17": (1, []), "llvm-17-lib": (1, [])}
    same = {"llvm-17": "llvm-17.drv", "llvm-17-lib": "llvm-17.drv"}
    assert audit_graph(tmp_path, graph, derivers=same).is_clean
    different = same | {"llvm-17-lib": "llvm-17.drv#2"}
    assert audit_graph(tmp_path, graph, derivers=different).faults == ["duplicate-llvm"]


def test_why_tree_and_dot(tmp_path):
    listing = write(tmp_path / "closure.json", path_info(environment(LLVM + "#2")))
    chains = run("audit", listing, "--why", "libxml2").out
    assert f"torch-2.1.1 -> rocm-runtime-5.7.1 -> {LLVM} -> libxml2-2.11" in chains
    assert (
        "\n    rocm-runtime-5.7.1  1.0 MiB, adds 1.5 GiB\n" in run("audit", listing, "--tree").out
    )
    drawing = run("audit", listing, "--dot")
    assert drawing.out.startswith("digraph") and drawing.out.endswith("}\n")
    assert drawing.out.count(" -> ") == 9 and "duplicate-llvm" in drawing.err
    assert run("audit", listing, "--why", "nothing").code == 2


@pytest.mark.parametrize("seed", range(25))
def test_added_size_is_what_leaves_with_a_path(tmp_path, seed):
    chooser = random.Random(seed)
    names = [f"p{index}" for index in range(30)]
    edges = {name: set(chooser.sample(names[1:], chooser.randrange(3))) for name in names}
    for index, name in enumerate(names[1:], 1):
        edges[chooser.choice(names[max(0, index - 4) : index])].add(name)
    graph = {name: (chooser.randrange(30), sorted(edges[name])) for name in names}

    def size_without(absent):
        reached, pending = set(), ["p0"]
        while pending:
            if (name := pending.pop()) not in reached and name != absent:
                reached.add(name)
                pending += edges[name]
        return sum(graph[name][0] for name in reached)

    tree = run("audit", write(tmp_path / "closure.json", path_info(graph)), "--tree").out
    added = {line.split()[0]: int(line.split()[-2]) for line in tree.splitlines()[:-1]}
    assert added == {name: size_without(None) - size_without(name) for name in names}


def test_a_chain_of_fifty_thousand_paths(tmp_path):
    count = 50_000
    graph = {f"p{index}": (1, [f"p{index + 1}"]) for index in range(count)}
    graph[f"p{count}"] = (1, ["llvm-15", "llvm-16"])
    outcome = audit_graph(tmp_path, graph | {"llvm-15": (1, []), "llvm-16": (1, [])})
    assert f"p{count} -> llvm-16" in outcome.only("duplicate-llvm")["message"]


EXPRESSION = """
let make = name: script: derivation {
  inherit name; system = builtins.currentSystem; builder = "/bin/sh"; args = [ "-c" script ];
};
mkdir = "%(mkdir)s -p";
llvm = flavour: make "llvm-17.0.6" "${mkdir} $out; echo ${flavour} > $out/library";
triton = make "python3.11-triton-2.1.0" "${mkdir} $out/nix-support; cd $out/nix-support
  echo ${llvm "%(flavour)s"} > propagated-build-inputs";
rocm = make "rocm-runtime-5.7.1" "${mkdir} $out; echo ${llvm "rocm"} > $out/rpath";
in make "python3-env" "${mkdir} $out; echo ${triton} ${rocm} > $out/paths"
"""


@pytest.fixture
def nix_build(tmp_path, monkeypatch):
    if not shutil.which("nix-build"):
        pytest.skip("Nix is not installed")
    for name in ("STORE", "STATE", "LOG", "CONF"):
        monkeypatch.setenv(f"NIX_{name}_DIR", str(tmp_path / name.lower()))
    settings = "sandbox = false\nbuild-users-group =\nsubstituters =\nfsync-metadata = false\n"
    write(tmp_path / "conf/nix.conf", settings + "gc-reserved-space = 0\n")

    def build(flavour):
        expression = EXPRESSION % {"mkdir": shutil.which("mkdir"), "flavour": flavour}
        command = ["nix-build", "--expr", expression, "--out-link", tmp_path / "result"]
        subprocess.run(command, check=True, capture_output=True)
        return tmp_path / "result"

    return build


@pytest.mark.parametrize("has_database", [True, False])
def test_a_closure_that_nix_built(nix_build, monkeypatch, has_database):
    def audit_build(flavour):
        result = nix_build(flavour)
        with monkeypatch.context() as patch:
            if not has_database:
                patch.setenv("PATH", "")
            return audit(result)

    message = audit_build("pinned").only("duplicate-llvm")["message"]
    assert "python3-env -> python3.11-triton-2.1.0 -(propagated)-> llvm-17.0.6" in message
    assert "python3-env -> rocm-runtime-5.7.1 -> llvm-17.0.6" in message
    assert audit_build("rocm").is_clean


def test_a_statically_linked_copy_that_exports_its_symbols(tmp_path):
    files = {"lib/libLLVM-17.so": llvm_library(), "triton/libtriton.so": library(LLVM_SOURCE)}
    finding = audit(write_tree(tmp_path, files)).only("duplicate-llvm")
    assert finding["severity"] == "error"
    assert finding["paths"] == [str(tmp_path / name) for name in files]


def test_a_hidden_copy_is_information(tmp_path):
    hidden = library(LLVM_SOURCE, "-fvisibility=hidden", "-s")
    outcome = audit(write_tree(tmp_path, {"libLLVM-17.so": llvm_library(), "libnvrtc.so": hidden}))
    assert outcome.is_clean
    assert "libnvrtc.so" in outcome.only("duplicate-llvm")["message"]


def test_symbol_versions_make_it_a_warning(tmp_path):
    files = {f"libLLVM-{major}.so": llvm_library(major, versioned=True) for major in (15, 19)}
    assert audit(write_tree(tmp_path, files)).only("duplicate-llvm")["severity"] == "warning"


def test_a_library_without_section_headers(tmp_path):
    whole = llvm_library()
    bare = whole[:40] + bytes(8) + whole[48:60] + bytes(4) + whole[64:]
    assert audit(write_tree(tmp_path, {"a.so": whole, "b.so": bare})).faults == ["duplicate-llvm"]


def test_links_are_one_copy(tmp_path):
    original = write(tmp_path / "prefix/lib/libLLVM-17.so", llvm_library())
    original.with_name("libLLVM.so").symlink_to(original.name)
    os.link(original, original.with_name("libLLVM-17.so.1"))
    (tmp_path / "prefix/lib64").symlink_to("lib")
    assert audit(tmp_path / "prefix").findings == []
    files = {"a.so": llvm_library(), "b.so": Link("a.so"), "c.so": Link("a.so", hard=True)}
    assert audit(write(tmp_path / "prefix.tar.gz", tar_bytes(files))).findings == []


def test_libraries_that_extend_llvm_are_no_copies(tmp_path):
    shared = "int _ZN4llvm2cl6Option11addArgumentEv(void) { return 2; }"
    files = {
        "libLLVM-17.so": llvm_library(),
        "libMLIR.so": library_needing("libLLVM-17.so", "LLVM_17", source=shared),
        "pass.so": library(OPTION_REGISTRY + shared + "void llvmGetPassPluginInfo(void) {}"),
    }
    assert audit(write_tree(tmp_path, files)).findings == []


def test_a_packages_modules_share_the_llvm_of_its_main_library(tmp_path):
    files = {
        "flow/libflow.so": library(LLVM_SOURCE, "-Wl,-soname,libflow.so"),
        "flow/ops/_ops.so": library_needing("libflow.so", "flow", source=LLVM_SOURCE),
        "libRemarks.so": library("int LLVMRemarkVersion(void) { return 1; }"),
    }
    assert audit(write_tree(tmp_path, files)).findings == []
    write(tmp_path / "tile/_C.so", files["flow/ops/_ops.so"])
    assert audit(tmp_path).faults == ["duplicate-llvm"]


def test_a_linked_library_goes_by_its_name_in_the_store(tmp_path):
    store = str(tmp_path / "store")
    labels = ("env", "step", "user", "llvm-17", "llvm-17#2")
    env, step, user, first, second = (Path(store_path(label, store)) for label in labels)
    for build in (first, second):
        write(build / "libLLVM.so", llvm_library())
    write(env / "references", f"{first} {second} {step}")
    write(step / "references", str(user))
    user.mkdir()
    (user / "libLLVM.so").symlink_to(first / "libLLVM.so")
    assert "holds 2 builds" in audit(env).only("duplicate-llvm")["message"]


def test_copies_that_never_meet(tmp_path):
    for name in ("one", "two"):
        write_tree(tmp_path / "envs" / name, {"pyvenv.cfg": "", "libLLVM.so": llvm_library()})
    for tag in ("cp310", "cp311"):
        wheel = zip_bytes({"libLLVM.so": llvm_library()})
        write(tmp_path / f"wheels/a-1-{tag}-none-any.whl", wheel)
    files = {
        f"{each}/libLLVM.so": for_machine(llvm_library(), each) for each in ("x86_64", "aarch64")
    }
    write_tree(tmp_path / "both", files)
    assert audit(tmp_path / "envs", tmp_path / "wheels", tmp_path / "both").is_clean


def test_wheels_of_different_projects_meet(tmp_path):
    wheel = zip_bytes({"libLLVM.so": llvm_library()})
    wheels = [write(tmp_path / f"{name}-1-py3-none-any.whl", wheel) for name in "ab"]
    assert audit(*wheels).faults == ["duplicate-llvm"]


def test_links_that_a_wheel_made_into_files_are_one_copy(tmp_path):
    files = dict.fromkeys(["a/libLLVM-17.so", "a/libLLVM-17.so.1"], llvm_library(17))
    assert audit(write_tree(tmp_path, files)).findings == []
    write(tmp_path / "b/libLLVM-17.so", llvm_library(17))
    assert len(audit(tmp_path).only("duplicate-llvm")["paths"]) == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_listing_through_a_pipe(encoding):
    graph = {"env": (1, ["llvm-16", "llvm-17"]), "llvm-16": (1, []), "llvm-17": (1, [])}
    command = [sys.executable, "-m", "despina", "audit", "-"]
    listing = path_info(graph).encode(encoding)
    result = subprocess.run(command, input=listing, capture_output=True, check=False)
    assert result.returncode == 1 and b"2 builds of LLVM" in result.stdout
