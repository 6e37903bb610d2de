"""The second incident's cycle and broken tools, and packages that do not fit together."""

import json

import pytest
from toolchain_support import (
    JAX_PTXAS,
    TRITON_PTXAS,
    Link,
    audit,
    distribution,
    jax_files,
    path_info,
    program,
    ptxas_script,
    run,
    tar_bytes,
    triton_files,
    write,
    write_tree,
    zip_bytes,
)

TORCH = distribution("torch", "2.11.0", requires=['triton==3.6.0; platform_system == "Linux"'])


def test_triton_and_torch_require_each_other(tmp_path):
    outcome = audit(write_tree(tmp_path, TORCH | triton_files(requires=["Torch (>=2)"])))
    assert outcome.faults == ["dependency-cycle"]
    assert "triton-3.6.0 -> torch-2.11.0 -> triton-3.6.0" in outcome.findings[0]["message"]


def test_an_extra_makes_no_cycle(tmp_path):
    requires = ["torch; extra == 'tests'", 'torch; sys_platform == "never"']
    assert audit(write_tree(tmp_path, TORCH | triton_files(requires=requires))).is_clean


def test_a_cycle_in_nix_shows_as_a_second_build(tmp_path):
    graph = {
        "python3.11-torch-2.1": (1, ["python3.11-openai-triton-2.1"]),
        "python3.11-openai-triton-2.1": (1, ["python3.11-torch-2.1#bootstrap"]),
        "python3.11-torch-2.1#bootstrap": (1, []),
    }
    assert audit(write(tmp_path / "a.json", path_info(graph))).faults == ["dependency-cycle"]


def test_a_conda_prefix(tmp_path):
    def record(name, depends):
        paths = [{"path_type": kind, "size_in_bytes": 700} for kind in ("hardlink", "softlink")]
        fields = {"name": name, "version": "1", "depends": depends, "paths_data": {"paths": paths}}
        write(tmp_path / f"conda-meta/{name}-1-0.json", json.dumps(fields | {"subdir": "linux-64"}))

    record("pytorch", ["triton >=1"])
    record("triton", ["python"])
    assert run("audit", tmp_path, "--tree").out.startswith("torch-1  700 B, adds 1.4 KiB\n")
    assert audit(tmp_path, "--platform", "linux-x86_64").is_clean
    assert audit(tmp_path, "--platform", "linux-aarch64").faults == ["wrong-architecture"]
    record("triton", ["pytorch"])
    assert audit(tmp_path).faults == ["dependency-cycle"]


@pytest.mark.parametrize(
    ("damage", "evidence"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.chmod(0o644), "lost its run bit"),
        (lambda path: (path.unlink(), path.symlink_to("gone")), "dangling"),
        (lambda path: (path.unlink(), path.symlink_to("ptxas")), "loop"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_bytes(program("x86_64")[:200]), "truncated"),
    ],
)
def test_a_broken_ptxas(machine, damage, evidence):
    machine.install(triton_files())
    assert audit(machine.prefix).is_clean and machine.doctor().is_clean
    damage(machine.site / TRITON_PTXAS)
    for outcome in (audit(machine.prefix), machine.doctor()):
        finding = outcome.only("broken-tool")
        assert outcome.code == 1 and evidence in finding["message"]
        assert finding["paths"] == [str(machine.site / TRITON_PTXAS)]


@pytest.mark.parametrize("tool", ["PTXAS", "CUOBJDUMP", "NVDISASM"])
def test_a_variable_that_names_a_broken_tool(machine, monkeypatch, tmp_path, tool):
    machine.install(triton_files())
    named = write(tmp_path / "a tool", ptxas_script("12.4.99"), 0o755)
    monkeypatch.setenv(f"TRITON_{tool}_PATH", str(named))
    assert machine.doctor().is_clean
    named.chmod(0o644)
    for outcome in (machine.doctor(), audit(machine.prefix)):
        assert f"TRITON_{tool}_PATH names {named}" in outcome.only("broken-tool")["message"]


def test_a_variable_that_names_another_program(machine, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_PTXAS_PATH", str(write(tmp_path / "x", "#!/bin/sh\n", 0o755)))
    assert "does not answer --version" in machine.doctor().only("broken-tool")["message"]


def test_a_missing_ptxas_that_no_record_lists(tmp_path):
    write_tree(
        tmp_path, {"triton/backends/nvidia/compiler.py": "", JAX_PTXAS: ptxas_script("12.4.99")}
    )
    assert audit(tmp_path).faults == ["broken-tool"]
    write_tree(tmp_path, {"bin/ptxas": ptxas_script("12.4.99")})
    assert audit(tmp_path).is_clean


def test_tools_in_archives(tmp_path):
    assert audit(write(tmp_path / "a.whl", zip_bytes(triton_files()))).is_clean
    assert audit(write(tmp_path / "b.whl", zip_bytes(triton_files(), 0o644))).code == 1
    files = {"bin/ptxas": Link("../lib64/bin/ptxas-12"), "lib64": Link("lib")}
    assert audit(write(tmp_path / "a.tgz", tar_bytes(files))).faults == ["broken-tool"]
    files["lib/bin/ptxas-12"] = ptxas_script("12.4.99")
    assert audit(write(tmp_path / "b.tgz", tar_bytes(files))).is_clean


def test_audit_runs_nothing_that_it_inspects(tmp_path):
    script = ptxas_script("12.4.99").replace("case", f"touch '{tmp_path}/ran'\ncase", 1)
    stack = write_tree(tmp_path / "stack", triton_files(script) | jax_files(script))
    assert audit(stack, "--ptxas", stack / JAX_PTXAS).is_clean
    assert not (tmp_path / "ran").exists()


def test_torch_and_another_release_of_triton(tmp_path):
    outcome = audit(write_tree(tmp_path, TORCH | triton_files(version="3.1.0")))
    assert (
        "requires triton==3.6.0, but triton 3.1.0"
        in outcome.only("requirement-mismatch")["message"]
    )


def test_two_distributions_own_triton(tmp_path):
    files = triton_files() | triton_files(name="pytorch-triton")
    assert audit(write_tree(tmp_path, files)).faults == ["conflicting-packages"]


def test_jax_without_libdevice(machine):
    machine.install(jax_files(ptxas_script("12.4.99")))
    assert machine.doctor().is_clean and audit(machine.prefix).is_clean
    (machine.site / "nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc").unlink()
    assert machine.doctor().faults == audit(machine.prefix).faults == ["missing-libdevice"]


def test_allow_accepts_a_finding(tmp_path):
    write_tree(tmp_path, TORCH | triton_files(requires=["torch"]))
    outcome = audit(tmp_path, "--allow", "dependency-cycle")
    assert outcome.is_clean and outcome.findings[0]["message"].startswith("(allowed)")
    assert audit(tmp_path, "--allow", "broken-tool").code == 1
    assert audit(tmp_path, "--allow", "dependency-cylce").code == 2


@pytest.mark.parametrize(("python", "faults"), [("3.12", ["requirement-mismatch"]), ("3.13", [])])
def test_markers_go_by_the_targets_python(tmp_path, python, faults):
    torch = distribution("torch", "2.5.1", requires=['triton==3.1.0; python_version < "3.13"'])
    write_tree(tmp_path / f"lib/python{python}/site-packages", triton_files() | torch)
    assert audit(tmp_path).faults == faults


def test_requirements_that_only_older_pips_take(tmp_path):
    old = distribution("old", "1", requires=["pytz>dev", "numpy (>=1.1.*) ; os_name == 'posix'"])
    write_tree(tmp_path, old | distribution("numpy", "2"))
    outcome = audit(tmp_path, "--why", "numpy")
    assert outcome.is_clean and "old-1 -> numpy-2" in outcome.only("why")["message"]
