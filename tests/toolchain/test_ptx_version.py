"""The third incident: PTX that is too new for whatever must read it."""

import re
import subprocess
from pathlib import Path

import pytest
from toolchain_support import (
    JAX_PTXAS,
    TRITON_PTXAS,
    audit,
    jax_files,
    ptxas_script,
    real_assemblers,
    triton_files,
    write,
    write_tree,
)

from benchmarks.cases import CASES
from benchmarks.loading import load_kernel
from despina import use_device

RELEASES = [pytest.param(key, id="{}.{}".format(*key)) for key in real_assemblers()]
# Between them: random numbers, fp8, atomics, scans, tensor cores and bulk copies.
KINDS_OF_KERNEL = ["dropout", "quantise_fp8", "layer_norm_backward", "cumsum", "matmul_fp8_4096"]
KINDS_OF_KERNEL += ["matmul_persistent", "attention_d64_causal"]
KERNEL = "// Not .version 1.0\n.version {}\n.target {}\n.address_size 64\n.entry k() {{ ret; }}\n"


def assemble(ptxas, path, target="sm_80"):
    command = [ptxas, f"--gpu-name={target}", "-O0", path, "-o", path.with_suffix(".cubin")]
    return subprocess.run(command, capture_output=True, text=True)


def test_triton_writes_more_than_xla_reads(machine):
    machine.install(triton_files(ptxas_script("12.4.99")) | jax_files(ptxas_script("12.3.107")))
    for outcome in (audit(machine.prefix), machine.doctor()):
        finding = outcome.only("ptx-version")
        assert (outcome.code, finding["severity"]) == (1, "error")
        assert re.search("write PTX 8.4, but XLA's .* stops at 8.3", finding["message"])
    machine.install(jax_files(ptxas_script("12.4.131")))
    assert audit(machine.prefix).is_clean and machine.doctor().is_clean


def test_the_variable_that_the_remedy_names_mends_it(machine, monkeypatch):
    machine.install(triton_files(ptxas_script("12.4.99")) | jax_files(ptxas_script("12.3.107")))
    monkeypatch.setenv("TRITON_PTXAS_PATH", str(machine.site / JAX_PTXAS))
    assert audit(machine.prefix).is_clean and machine.doctor().is_clean


def test_the_incident_with_real_releases(machine):
    if not {(12, 3), (12, 4)} <= real_assemblers().keys():
        pytest.skip("DESPINA_TEST_PTXAS does not list ptxas 12.3 and 12.4")
    for release, faults in (((12, 3), ["ptx-version"]), ((12, 4), [])):
        tritons, jaxs = (Path(real_assemblers()[each]).read_bytes() for each in ((12, 4), release))
        machine.install(triton_files(tritons) | jax_files(jaxs))
        assert audit(machine.prefix).faults == machine.doctor().faults == faults


@pytest.mark.parametrize(
    ("driver", "severities"),
    [
        ("550.54.14", {}),
        ("12.4", {}),
        ("545.23.06", {"ptx-version": "warning"}),
        ("12030", {"ptx-version": "warning"}),
        ("470.82", {"ptx-version": "error", "driver-version": "error"}),
    ],
)
def test_triton_against_the_driver(tmp_path, driver, severities):
    outcome = audit(write_tree(tmp_path, triton_files()), "--driver", driver)
    judged = [each for each in outcome.findings if each["rule"] != "not-checked"]
    assert {each["rule"]: each["severity"] for each in judged} == severities


def test_a_ptx_file_as_people_save_it(tmp_path):
    text = "\ufeff/* .version 7.0 */" + KERNEL.format("\t8.4", "sm_80").replace("\n", "\r\n")
    path = write(tmp_path / "noyau é.PTX", text)
    outcome = audit(path, "--driver", "545.23.06")
    assert outcome.code == 1 and "driver 545.23.06" in outcome.only("ptx-version")["message"]
    assert audit(path, "--driver", "550.54.14").is_clean


def test_what_ptxas_says_beats_the_table(tmp_path):
    ptxas = write(tmp_path / "ptxas", ptxas_script("12.4.99", limit="8.3"), 0o755)
    path = write(tmp_path / "k.ptx", KERNEL.format("8.4", "sm_80"))
    assert audit(path, "--ptxas", ptxas).faults == ["ptx-version"]
    ptxas.chmod(0o644)
    assert audit(path, "--ptxas", ptxas).faults == ["broken-tool"]


def test_the_assembler_by_name_by_a_dangling_link_or_not_at_all(tmp_path, monkeypatch):
    ptxas = write(tmp_path / "bin/ptxas", ptxas_script("12.3.107"), 0o755)
    path = write(tmp_path / "k.ptx", KERNEL.format("8.4", "sm_80"))
    monkeypatch.setenv("PATH", str(ptxas.parent))
    assert audit(path, "--ptxas", "ptxas").faults == ["ptx-version"]
    (tmp_path / "link").symlink_to("gone")
    dangling = audit(path, "--ptxas", tmp_path / "link")
    assert (dangling.code, dangling.faults) == (1, ["broken-tool"])
    assert "--ptxas" in audit(path).only("ptx-version")["fix"] and audit(path).is_clean


def test_versions_that_cannot_be_read_are_not_passed_over(tmp_path):
    write_tree(tmp_path, {"bin/ptxas": "#!/bin/sh\n", "k.ptx": ".entry k() { ret; }"})
    findings = audit(tmp_path, "--driver", "550").findings
    assert [each["severity"] for each in findings] == ["info", "warning"]


@pytest.mark.parametrize("release", RELEASES)
def test_verdicts_agree_with_the_real_assembler(tmp_path, release):
    ptxas = real_assemblers()[release]
    cases = [(version, "sm_80") for version in ("8.0", "8.3", "8.4", "8.5", "8.7", "9.0", "9.2")]
    for version, target in [*cases, ("8.8", "sm_121a")]:
        path = write(tmp_path / "k.ptx", KERNEL.format(version, target))
        assembles = assemble(ptxas, path, target).returncode == 0
        assert audit(path, "--ptxas", ptxas).is_clean == assembles, (version, target)
        # A ptxas among the targets is judged by its bytes and the tables.
        assert audit(path, ptxas, "--ptxas", ptxas).is_clean == assembles, (version, target)


def test_an_assembler_that_predates_the_gpu(tmp_path):
    write_tree(tmp_path, triton_files(ptxas_script("12.8.93")))
    assert "sm_121a" in audit(tmp_path, "--gpu", "sm_121").only("unsupported-gpu")["message"]
    write_tree(tmp_path, {TRITON_PTXAS + "-blackwell": ptxas_script("12.9.86")})
    assert audit(tmp_path, "--gpu", "sm_121", "--gpu", "sm_90").is_clean


@pytest.mark.parametrize(("triton", "faults"), [("3.2.0", ["ptxas-too-new"]), ("3.3.0", [])])
def test_an_assembler_that_triton_does_not_know(tmp_path, triton, faults):
    assert (
        audit(write_tree(tmp_path, triton_files(ptxas_script("12.8.61"), triton))).faults == faults
    )


def test_a_system_ptxas_shadows_the_wheel(machine, monkeypatch):
    machine.install(jax_files(ptxas_script("12.6.85")))
    toolkit = write_tree(machine.root / "usr/local/cuda", {"bin/ptxas": ptxas_script("12.1.105")})
    assert machine.doctor().is_clean
    monkeypatch.setenv("CUDA_ROOT", str(toolkit))
    assert "stops at PTX 8.1" in machine.doctor().only("shadowed-ptxas")["message"]


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", KINDS_OF_KERNEL)
def test_despinas_own_output_assembles_on_every_release(tmp_path, name, target):
    if not real_assemblers():
        pytest.skip("there is no ptxas")
    case = CASES[name]
    problem, config = case.problem(*case.small), case.configs[0]
    with use_device(target):
        kernel = load_kernel(case.kernel, "despina")
        ptx = kernel.warmup(**problem.on_host(), **config, grid=(1,)).asm["ptx"]
    path = write(tmp_path / "k.ptx", ptx)
    for release, ptxas in real_assemblers().items():
        result = assemble(ptxas, path, re.search(r"\.target (\w+)", ptx)[1])
        assert result.returncode == 0, (release, result.stderr)
