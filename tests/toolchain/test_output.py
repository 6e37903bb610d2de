"""What is printed by default, and what only on request."""

from stack_support import torch
from toolchain_support import audit, llvm_library, package, run, triton_files, write

from despina import _native
from despina.toolchain.report import Finding, Report, not_checked


def doctor(machine, *options):
    return run("doctor", "--python", machine.prefix / "bin/python", *options).out.splitlines()


def test_a_healthy_stack_gets_a_verdict_and_its_gaps(machine):
    machine.install(torch({}) | triton_files())
    assert doctor(machine) == [
        "No faults found.",
        "Not checked:",
        "  whether the stack suits the driver and the GPU, as there is none of NVIDIA's here.",
    ]
    verbose = doctor(machine, "--verbose")
    assert "Machine" in verbose and "  torch: imports" in verbose
    assert machine.doctor().messages("machine")


def test_many_faults_still_fit_a_screen(machine):
    for index in range(30):
        machine.install(package(f"nvidia-part{index}", "1", {f"part{index}/a.py": ""}))
        (machine.site / f"part{index}/a.py").unlink()
    lines = doctor(machine)
    assert lines[0] == "Found 30 errors." and len(lines) <= 24
    assert lines[1].startswith("error: missing-file: ") and lines[2].startswith("  Fix: Run `pip")
    assert "--verbose shows 22 more of missing-file." in lines
    assert sum("missing-file" in line for line in doctor(machine, "-v")) == 30
    assert len(machine.doctor().messages("missing-file")) == 30


def test_despina_is_no_copy_of_llvm(tmp_path):
    with open(_native.__file__, "rb") as file:
        write(tmp_path / "_native.so", file.read())
    write(tmp_path / "libLLVM-17.so", llvm_library())
    assert audit(tmp_path).messages("duplicate-llvm") == []


def test_each_rule_gets_a_place_on_the_screen(capsys):
    report = Report(verbose=False)
    report.add(Finding("missing-file", "error", str(index), (), "Mend it.") for index in range(30))
    report.add([Finding("hidden-package", "warning", "last", (), "Rename it.")])
    report.add(not_checked(str(index)) for index in range(30))
    assert report.finish() == 1
    lines = capsys.readouterr().out.splitlines()
    assert "warning: hidden-package: last." in lines and len(lines) <= 24
    assert lines[-1] == "  --verbose shows 26 more."
