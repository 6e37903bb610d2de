"""The fifth incident, a pin that one platform lacks, and the second's list of downloads."""

import json
import socket

import pytest
from pins_support import COMMIT, LLVM
from toolchain_support import run, tar_bytes, write, write_tree

BOTH = ("--platform", "ubuntu-x64", "--platform", "centos-x64")
CENTOS_LLVM = LLVM.replace("ubuntu", "centos")


def check(checkout, mirror, *options):
    options = options or ("--platform", "ubuntu-x64")
    return run("pins", "check", checkout, "--mirror", mirror, "--json", *options)


def test_the_pin_exists_for_ubuntu_only(checkout, mirror, server):
    for source in (server.url, mirror, mirror.as_uri()):
        outcome = check(checkout, source, *BOTH)
        assert outcome.code == 1
        assert outcome.only("missing-artifact")["message"].startswith(
            "LLVM for centos-x64 is missing"
        )
    matrix = run("pins", "check", checkout, "--mirror", server.url, *BOTH).out.splitlines()
    assert [line.split() for line in matrix[:3]] == [
        ["ubuntu-x64", "centos-x64"],
        ["LLVM", "ok", "missing"],
        ["ptxas", "ok", "ok"],
    ]
    write(mirror / CENTOS_LLVM, tar_bytes({"README": "LLVM"}))
    assert check(checkout, server.url, *BOTH).is_clean


@pytest.mark.parametrize(("version", "is_known"), [("3.9.1", True), ("4.0.0", False)])
def test_a_release_newer_than_any_known(checkout, mirror, version, is_known):
    write(checkout / "python/triton/__init__.py", f"__version__ = '{version}'\n")
    outcome = check(checkout, mirror)
    assert outcome.is_clean and bool(outcome.messages("unknown-release")) != is_known


@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
@pytest.mark.parametrize("ending", [".tar.gz", ".tar.xz", ".zip"])
def test_an_empty_or_cut_file_is_no_artifact(checkout, mirror, server, ending, kept):
    for path in mirror.glob(f"*{ending}"):
        write(path, path.read_bytes()[: int(path.stat().st_size * kept)])
    for source in (mirror, server.url):
        outcome = check(checkout, source)
        assert outcome.faults == ["missing-artifact"]
        assert ("truncated" if kept else "is empty") in outcome.messages("missing-artifact")[0]


@pytest.mark.parametrize(
    ("status", "verdict", "code"),
    [(404, "missing", 1), (403, "forbidden", 1), (409, "retired", 1), (503, "unreachable", 2)],
)
def test_verdicts(checkout, server, status, verdict, code):
    server.statuses[LLVM] = status
    outcome = check(checkout, server.url)
    assert (outcome.code, outcome.faults) == (code, [f"{verdict}-artifact"])
    assert str(status) in outcome.only(f"{verdict}-artifact")["message"]


@pytest.mark.parametrize("listens", [False, True], ids=["refused", "silent"])
def test_a_server_that_does_not_answer(checkout, listens):
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        if listens:
            own.listen(64)
        url = f"http://127.0.0.1:{own.getsockname()[1]}"
        outcome = check(checkout, url, "--platform=ubuntu-x64", "--timeout=0.05")
    assert (outcome.code, outcome.faults) == (2, ["unreachable-artifact"])


def test_a_server_without_head_and_a_passing_fault(checkout, server):
    server.scripts[LLVM] = [502]
    assert check(checkout, server.url).is_clean
    server.knows_head = False
    assert check(checkout, server.url).is_clean


def fetched(tmp_path, files, platform="ubuntu-x64"):
    """For each file that the tree's build fetches, whether `pins env` switches that off."""
    outcome = check(write_tree(tmp_path / "tree", files), tmp_path, "--platform", platform)
    downloads = [each for each in outcome.findings if each["rule"] == "build-downloads"]
    assert all(each["severity"] == "info" for each in downloads)
    switches = {
        each["paths"][0].split("/")[-1]: "cannot" not in each["message"] for each in downloads
    }
    return switches, outcome


def test_triton_2_0(tmp_path):
    script = """
llvm = "https://github.com/ptillet/triton-llvm-releases/releases/download/llvm-17.0.0-37b7a60cd74b"
pybind11 = "https://github.com/pybind/pybind11/archive/refs/tags/v2.10.0.tar.gz"
nvcc = "https://conda.anaconda.org/nvidia/label/cuda-12.0.0/linux-64/cuda-nvcc-12.0.76-0.tar.bz2"
overrides = ["LLVM_SYSPATH", "PYBIND11_SYSPATH"]
setup(install_requires=["filelock", "torch"], extras_require={"tests": ["numpy"]})
"""
    switches, outcome = fetched(tmp_path, {"python/setup.py": script}, "centos-x64")
    assert switches == {
        "llvm+mlir-17.0.0-x86_64-linux-gnu-centos-7-release.tar.xz": True,
        "cuda-nvcc-12.0.76-0.tar.bz2": False,
        "v2.10.0.tar.gz": True,
        "googletest.git": False,
    }
    assert "dependency-cycle" in outcome.faults


def test_triton_2_2_names_the_retired_store(tmp_path):
    script = """
store = "https://tritonlang.blob.core.windows.net/llvm-builds/"
overrides = ["LLVM_SYSPATH", "TRITON_PTXAS_PATH", "TRITON_CUOBJDUMP_PATH", "TRITON_NVDISASM_PATH"]
tool(version="12.3.52", url="https://anaconda.org/nvidia/")
setup(extras_require={"tests": ["torch"]})
"""
    switches, outcome = fetched(
        tmp_path, {"python/setup.py": script, "cmake/llvm-hash.txt": COMMIT}
    )
    tools = [f"cuda-{name}-12.3.52-0.tar.bz2" for name in ("nvcc", "cuobjdump", "nvdisasm")]
    assert switches == dict.fromkeys([LLVM, *tools], True) | {"googletest.git": False}
    assert "tritonlang" in outcome.only("retired-artifact")["message"]
    assert "dependency-cycle" not in outcome.faults


def test_a_commit_and_tools_that_only_the_script_names(tmp_path):
    script = """
rev = "b1115f8c"
store = "https://tritonlang.blob.core.windows.net/llvm-builds/", "LLVM_SYSPATH"
tool(src_path='bin/ptxas', version='12.1.105', url="https://anaconda.org/nvidia/")
tool(src_path='bin/cuobjdump', version='12.1.111', url="https://anaconda.org/nvidia/")
json = "https://github.com/nlohmann/json/releases/download/v3.11.3/json.tar.xz"
"""
    assert fetched(tmp_path, {"python/setup.py": script})[0] == {
        "llvm-b1115f8c-ubuntu-x64.tar.gz": True,
        "cuda-nvcc-12.1.105-0.tar.bz2": False,
        "cuda-cuobjdump-12.1.111-0.tar.bz2": False,
        "json.tar.xz": True,
        "googletest.git": False,
    }


def test_a_fork_that_publishes_its_own_llvm(tmp_path):
    releases = "https://github.com/intel/intel-xpu-backend-for-triton/releases/download"
    script = f'url = f"{releases}/llvm-{{rev}}/{{name}}.tar.gz"'
    _, outcome = fetched(tmp_path, {"python/setup.py": script, "cmake/llvm-hash.txt": COMMIT})
    assert outcome.messages("build-downloads")[0].endswith(f"{releases}/llvm-5e5a22ca/{LLVM}")


def test_main_and_the_intel_fork(tmp_path):
    llvm = {"llvm_hash": COMMIT, "build_number": 2, "sha256sum": {"ubuntu-arm64": "0" * 64}}
    nvidia = {"ptxas": "12.9.86", "ptxas-blackwell": "13.3.33", "cudacrt": "13.1.80"}
    nvidia["cuda-stdlib"] = "13.1.115"
    files = {
        "cmake/llvm-info.json": json.dumps(llvm),
        "cmake/llvm-build-info.json": json.dumps(llvm | {"llvm_hash": "f" * 40}),
        "cmake/amd-llvm-info.json": json.dumps(llvm | {"llvm_hash": "a" * 40}),
        "cmake/nvidia-toolchain-version.json": json.dumps(nvidia),
        "third_party/intel/lib/Target/SPIRV/spirv-llvm-translator.conf": "e640c567\n",
    }
    assert fetched(tmp_path, files, "ubuntu-arm64")[0] == {
        "llvm-5e5a22ca-ubuntu-arm64-2.tar.gz": True,
        "amd-codegen-aaaaaaaa-ubuntu-arm64-2.tar.gz": True,
        "cuda_nvcc-linux-sbsa-12.9.86-archive.tar.xz": True,
        "cuda_nvcc-linux-sbsa-13.3.33-archive.tar.xz": True,
        "cuda_crt-linux-sbsa-13.1.80-archive.tar.xz": True,
        "cuda_cccl-linux-sbsa-13.1.115-archive.tar.xz": True,
        "googletest.git": True,
        "SPIRV-LLVM-Translator.git@e640c567": False,
    }


def test_a_broken_tool_in_the_builds_variables(checkout, mirror, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_NVDISASM_PATH", str(tmp_path / "absent"))
    assert check(checkout, mirror).faults == ["broken-tool"]


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("llvm-hash.txt", "not a hash"),
        ("llvm-info.json", "{"),
        ("json-version.txt", "../../elsewhere"),
        ("nvidia-toolchain-version.json", '{"ptxas": "12.8; true"}'),
    ],
)
def test_a_malformed_pin(checkout, mirror, name, contents):
    write(checkout / "cmake" / name, contents)
    outcome = check(checkout, mirror)
    assert outcome.code == 2 and name in outcome.err


def test_bad_arguments(checkout, mirror, tmp_path):
    assert "not a checkout" in check(mirror, mirror).err
    assert "neither" in check(checkout, tmp_path / "absent").err
    assert "ubuntu-x64" in check(checkout, mirror, "--platform", "solaris").err


def test_a_mirrors_password_is_refused_and_not_shown(checkout, server):
    for url in (server.url.replace("//", "//me:secret@"), server.url + "?sig=secret"):
        outcome = check(checkout, url)
        assert outcome.code == 2 and "secret" not in outcome.out + outcome.err
    assert server.requests == []
