"""Downloading, auditing, locking and unpacking."""

import hashlib
import json
import os
import subprocess
from pathlib import Path

import pytest
from pins_support import COMMIT, LLVM, llvm_archive
from toolchain_support import Link, program, run, tar_bytes, write

from despina.toolchain.pins.artifacts import LLVM_STORE

UNPACKED = ".pins/llvm-5e5a22ca-ubuntu-x64"


def fetch(checkout, mirror, *options):
    return run(
        "pins", "fetch", checkout, "--mirror", mirror, "--platform=ubuntu-x64", "--json", *options
    )


def locked(checkout):
    document = json.loads((checkout / "pins.lock").read_text())
    assert document["version"] == 1
    return {url.rpartition("/")[2]: each["sha256"] for url, each in document["artifacts"].items()}


def checksums(mirror):
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in mirror.iterdir()}


def test_fetch_then_build_with_no_network(checkout, mirror, server):
    assert run("pins", "env", checkout, "--platform=ubuntu-x64").code == 1
    outcome = fetch(checkout, server.url)
    assert outcome.is_clean and "100%" in outcome.err
    assert locked(checkout) == checksums(mirror)

    variables = run("pins", "env", checkout, "--platform=ubuntu-x64")
    script = (
        variables.out + 'test -x "$LLVM_SYSPATH/bin/llc" && test "$TRITON_OFFLINE_BUILD" = 1 &&'
    )
    script += 'cat "$JSON_SYSPATH/include/nlohmann/json.hpp" && "$TRITON_PTXAS_PATH" --version'
    shown = subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout
    assert variables.code == 0 and shown.startswith("// json") and "V12.8.93" in shown

    server.requests.clear()
    assert fetch(checkout, server.url).is_clean and server.requests == []


@pytest.mark.parametrize("knows_ranges", [True, False])
def test_retries_and_resumes(checkout, mirror, server, knows_ranges):
    server.knows_ranges = knows_ranges
    server.scripts[LLVM] = [503, "cut", "cut"]
    assert fetch(checkout, server.url).is_clean and locked(checkout) == checksums(mirror)
    ranges = [asked for _, name, asked in server.requests if name == LLVM]
    assert ranges == [None, None, "bytes=100-", "bytes=200-" if knows_ranges else "bytes=100-"]


def test_a_later_run_resumes(checkout, mirror, server):
    server.scripts[LLVM], server.statuses[LLVM] = ["cut"], 503
    assert fetch(checkout, server.url).code == 2
    assert LLVM not in locked(checkout) and not (checkout / UNPACKED).exists()
    server.statuses.clear()
    assert fetch(checkout, server.url).is_clean and locked(checkout) == checksums(mirror)
    assert ("GET", LLVM, "bytes=100-") == [each for each in server.requests if each[1] == LLVM][-1]


def test_the_lock_is_enforced(checkout, mirror, tmp_path):
    fetch(checkout, mirror)
    before = (checkout / "pins.lock").read_bytes()
    write(mirror / LLVM, llvm_archive({"changed": ""}))
    outcome = fetch(checkout, mirror, "--dest", tmp_path / "elsewhere")
    assert (outcome.code, outcome.faults) == (1, ["checksum-mismatch"])
    assert (checkout / "pins.lock").read_bytes() == before
    assert not list((tmp_path / "elsewhere").rglob("changed"))


def test_a_lock_of_version_1_is_read(checkout, mirror):
    url = f"{LLVM_STORE}/{LLVM}"
    for checksum, faults in (("0" * 64, ["checksum-mismatch"]), (checksums(mirror)[LLVM], [])):
        lock = {"version": 1, "artifacts": {url: {"sha256": checksum, "size": 1}}}
        write(checkout / "pins.lock", json.dumps(lock))
        assert fetch(checkout, mirror).faults == faults


def test_the_checkouts_own_checksum_is_enforced(checkout, mirror):
    write(mirror / LLVM.replace("x64", "x64-1"), (mirror / LLVM).read_bytes())
    for checksum, faults in (("0" * 64, ["checksum-mismatch"]), (checksums(mirror)[LLVM], [])):
        pins = {"llvm_hash": COMMIT, "build_number": 1, "sha256sum": {"ubuntu-x64": checksum}}
        write(checkout / "cmake/llvm-info.json", json.dumps(pins))
        assert fetch(checkout, mirror).faults == faults


@pytest.mark.parametrize("text", ['{"version": 2}', "{", '{"version": 1, "artifacts": {"a": 1}}'])
def test_a_lock_that_cannot_be_read_is_left_alone(checkout, mirror, text):
    lock = write(checkout / "pins.lock", text)
    assert fetch(checkout, mirror).code == 2 and lock.read_text() == text


def test_an_archive_that_fails_its_audit_is_not_used(checkout, mirror):
    write(mirror / LLVM, llvm_archive({"bin/mlir-tblgen": program("aarch64")}))
    assert fetch(checkout, mirror).faults == ["wrong-architecture"]
    assert LLVM not in locked(checkout) and not (checkout / UNPACKED).exists()
    assert fetch(checkout, mirror, "--allow", "wrong-architecture").is_clean
    assert (checkout / UNPACKED / "bin/mlir-tblgen").exists()


@pytest.mark.parametrize(
    "members",
    [
        {"../../../../escaped": ""},
        {"{outside}/escaped": ""},
        {"door": Link("{outside}"), "door/escaped": ""},
        {"door": Link("../../..")},
        {"a/up": Link(".."), "door": Link("a/up/..")},
        {"copy": Link("../../../../mirror/include.zip", hard=True)},
    ],
)
def test_an_archive_never_writes_outside_its_folder(checkout, mirror, tmp_path, members):
    def placed(item):
        if isinstance(item, Link):
            return Link(placed(item.target), item.hard)
        return item.format(outside=tmp_path)

    write(
        mirror / LLVM, tar_bytes({"bin/a": ""} | {placed(k): placed(v) for k, v in members.items()})
    )
    outcome = fetch(checkout, mirror)
    assert outcome.code == 1 and "unsafe-archive" in outcome.faults
    assert not list(tmp_path.rglob("escaped")) and not (checkout / UNPACKED).exists()
    assert not list(checkout.glob(".pins/.unpacking*"))


def test_links_within_an_archive_are_kept(checkout, mirror):
    hard = Link("llvm-5e5a22ca-ubuntu-x64/bin/llc", hard=True)
    write(mirror / LLVM, llvm_archive({"bin/soft": Link("../bin/llc"), "bin/hard": hard}))
    assert fetch(checkout, mirror).is_clean
    programs = checkout / UNPACKED / "bin"
    assert (programs / "soft").samefile(programs / "llc") and (programs / "hard").samefile(
        programs / "llc"
    )


def test_a_damaged_archive_leaves_the_earlier_folder(checkout, mirror):
    fetch(checkout, mirror)
    (checkout / "pins.lock").unlink()
    write(mirror / LLVM, llvm_archive()[:-200])
    assert fetch(checkout, mirror).faults == ["bad-input"]
    assert (checkout / UNPACKED / "bin/llc").exists()


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.chmod(0o644)])
def test_a_damaged_folder_is_unpacked_again(checkout, mirror, damage):
    assert fetch(checkout, mirror).is_clean
    [ptxas] = checkout.glob(".pins/*/bin/ptxas")
    damage(ptxas)
    assert run("pins", "env", checkout, "--platform=ubuntu-x64").code == 1
    assert fetch(checkout, mirror).is_clean and os.access(ptxas, os.X_OK)
