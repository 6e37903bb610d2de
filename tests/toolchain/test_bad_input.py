"""Bad input is named, and the scan goes on."""

import gzip
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest
from toolchain_support import (
    Link,
    audit,
    library_needing,
    llvm_files,
    llvm_library,
    object_file,
    program,
    run,
    static_library,
    tar_bytes,
    write,
    write_tree,
    zip_bytes,
)

ROOT = Path(__file__).parents[2]
LOST_RUN_BIT = {"z/ptxas": "#!/bin/sh\n"}


def test_each_bad_file_in_a_folder_is_named(tmp_path):
    bad = {
        "short.so": llvm_library()[:3],
        "half.so": llvm_library()[:5000],
        "half.a": static_library({"a.o": object_file("x86_64")})[:200],
        "half.whl": zip_bytes({"a": "b"})[:40],
        "conda-meta/a.json": "{",
        "conda-meta/b.json": "[]",
        "a.dist-info/METADATA": "Name: a\nRequires-Dist: ???\n",
    }
    write_tree(tmp_path, bad | LOST_RUN_BIT)
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "z/up").symlink_to("..")
    (tmp_path / "everything").symlink_to("/")
    os.mkfifo(tmp_path / "pipe.so")
    outcome = audit(tmp_path)
    assert (outcome.code, outcome.faults) == (1, ["bad-input", "broken-tool"])
    named = {each["paths"][0] for each in outcome.findings if each["rule"] == "bad-input"}
    assert named == {str(tmp_path / name) for name in [*bad, "loop"]}


def test_unreadable_files_and_folders():
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        assert audit(folder).is_clean
        write(folder / "secret.so", llvm_library(), 0)
        (folder / "closed").mkdir(0)
        os.seteuid(user or 65534)  # root could read them all the same.
        try:
            outcome = audit(folder)
        finally:
            os.seteuid(user)
    assert ["Permission denied" in each for each in outcome.messages("bad-input")] == [True, True]


@pytest.mark.parametrize("compression", ["gz", "xz", "bz2", "zst", "", "zip"])
@pytest.mark.parametrize("share", [0, 0.01, 0.4, 0.7])
def test_a_truncated_archive(tmp_path, compression, share):
    files = llvm_files("x86_64") | {"noise": os.urandom(50_000)}
    whole = zip_bytes(files) if compression == "zip" else tar_bytes(files, compression)
    path = write(tmp_path / "a.tar", whole[: int(len(whole) * share)])
    outcome = audit(path, write_tree(tmp_path / "next", LOST_RUN_BIT))
    assert (outcome.code, outcome.faults) == (2, ["bad-input", "broken-tool"])
    assert str(path) in outcome.err


def test_a_tar_cut_between_members_and_a_bad_checksum(tmp_path):
    assert audit(write(tmp_path / "a.tar", tar_bytes({"a": "", "b": ""}, "")[:512])).code == 2
    assert audit(write(tmp_path / "a.tgz", tar_bytes({"a": ""})[:-8] + bytes(8))).code == 2


@pytest.mark.parametrize(
    "text",
    [
        '[{"path": ',
        "[1]",
        '{"name": "a package"}',
        '{"/nix/store/a": {"narSize": -1}}',
        '{"/nix/store/a": {"references": [1]}}',
        '{"/nix/store/\\ud800": {"narSize": 1}}',
        pytest.param("[" * 100_000, id="deep"),
    ],
)
def test_malformed_json(tmp_path, text):
    outcome = audit(write(tmp_path / "closure.json", text))
    assert outcome.code == 2 and "closure.json is malformed" in outcome.findings[0]["message"]


def test_json_from_windows_with_an_unknown_path(tmp_path):
    text = '{\r\n"/nix/store/a": {"narSize": 1},\r\n"/nix/store/b": null}'
    for encoding in ("utf-8-sig", "utf-16"):
        outcome = audit(write(tmp_path / "closure.json", text.encode(encoding)))
        assert outcome.only("bad-input")["paths"] == ["/nix/store/b"]


def test_limits_on_nesting_and_expansion(tmp_path):
    nested = tar_bytes({"a": ""})
    for _ in range(6):
        nested = tar_bytes({"inner.tar.gz": nested})
    assert "nested deeper" in audit(write(tmp_path / "a.tgz", nested)).findings[0]["message"]
    for kind, evidence in ((tarfile.REGTYPE, "expands to more"), (tarfile.XHDTYPE, "a header of")):
        header = tarfile.TarInfo("huge")
        header.size, header.type = 7 << 30, kind
        outcome = audit(write(tmp_path / "b.tgz", gzip.compress(header.tobuf())))
        assert outcome.code == 2 and evidence in outcome.findings[0]["message"]


def test_members_that_escape_or_loop(tmp_path):
    files = {"../out": "", "a": Link("b"), "b": Link("a")}
    messages = audit(write(tmp_path / "in/a.tgz", tar_bytes(files))).messages("bad-input")
    assert ["outside" in each for each in messages] == [True, False, False]
    assert [path.name for path in tmp_path.rglob("*")] == ["in", "a.tgz"]


def test_odd_names_stay_on_one_line(tmp_path):
    name = os.fsdecode(b"caf\xc3\xa9 \xff\n\x1b[2J")
    write(tmp_path / name, program("x86_64"))
    _, line, _ = run("audit", tmp_path, "--platform", "linux-aarch64").out.splitlines()
    assert "café \\udcff\\n\\x1b[2J" in line
    outcome = audit(tmp_path, "--platform", "linux-aarch64")
    assert outcome.findings[0]["paths"] == [str(tmp_path / name)]


@pytest.mark.parametrize(
    "option", ["--platform=beos", "--glibc=new", "--driver=1.2", "--gpu=h100", "--ptxas=/absent"]
)
def test_bad_options(tmp_path, option):
    outcome = run("audit", tmp_path, option)
    assert outcome.code == 2 and option.partition("=")[2] in outcome.err


def test_a_missing_target_file(tmp_path):
    assert audit(tmp_path / "absent").code == 2


def test_fuzzing_the_readers_under_sanitizers(tmp_path):
    toolchain = ROOT / "src/toolchain"
    sources = [toolchain / f"{name}.cpp" for name in ("elf", "file_range", "machine", "paths")]
    sources += [toolchain / f"{name}.cpp" for name in ("text", "version", "llvm_library")]
    sources += [toolchain / f"inspect/{name}.cpp" for name in ("binary", "llvm_traces", "platform")]
    sources += [toolchain / f"{name}.cpp" for name in ("inspect/gpu_code", "load/image")]
    sources += [Path(__file__).with_name("fuzz_binaries.cpp")]
    whole = write(tmp_path / "all.cpp", "".join(f'#include "{path}"\n' for path in sources))
    command = [shutil.which("c++"), "-std=c++20", f"-I{ROOT}/src", f"-I{ROOT}/include", whole]
    command += [
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover=all",
        "-D_GLIBCXX_ASSERTIONS",
    ]
    subprocess.run([*command, "-o", tmp_path / "fuzz"], check=True)

    versioned = llvm_library(versioned=True, targets=("X86",))
    seeds = {
        "versioned": versioned,
        "without sections": versioned[:40] + bytes(8) + versioned[48:],
        "needing": library_needing("libc.so.6", "GLIBC_2.34", link=("-Wl,--hash-style=sysv",)),
        "static": static_library({"a.o": object_file("x86_64"), "b.o": object_file("aarch64")}),
    }
    write_tree(tmp_path, seeds)
    command = [tmp_path / "fuzz", "1500", *(tmp_path / name for name in seeds)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    accepted, refused = map(int, result.stdout.split())
    assert accepted > 500 and refused > 500


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"7z\xbc\xaf\x27\x1c", "7z format"),
        (b"!<arch>\ndebian-binary   ", "deb format"),
        ('warning: Git tree is dirty\n[{"path": "/a", "narSize": 1}]', "is malformed"),
        ("[]", "lists no store paths"),
    ],
)
def test_a_target_that_cannot_be_checked_is_not_called_clean(tmp_path, contents, words):
    outcome = audit(write(tmp_path / "download", contents))
    assert outcome.code == 2 and words in outcome.only("bad-input")["message"]


def test_a_file_of_no_known_kind_is_named(tmp_path):
    outcome = audit(write(tmp_path / "requirements.txt", "triton==3.1.0\n"))
    assert outcome.is_clean and "was not checked" in outcome.only("bad-input")["message"]
