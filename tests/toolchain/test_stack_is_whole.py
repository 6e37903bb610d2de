"""Records, owners, requirements, and what hides a package."""

import hashlib
import json

import pytest
from stack_support import names, nvidia, shared, torch
from toolchain_support import audit, distribution, package, triton_files, write, write_tree

TORCH = {"torch/__init__.py": "", "torch/nn.py": "a = 1\n", "torch/include/a.h": "int a;"}


@pytest.mark.parametrize(
    ("name", "contents", "rule", "severity"),
    [
        ("nn.py", None, "missing-file", "error"),
        ("include/a.h", None, "missing-file", "warning"),
        ("nn.py", "a = 2\n", "changed-file", "warning"),
        ("nn.py", "", "changed-file", "warning"),
    ],
)
def test_a_file_of_a_record(machine, name, contents, rule, severity):
    machine.install(package("torch", "2.5.1", TORCH))
    path = machine.site / "torch" / name
    path.unlink() if contents is None else write(path, contents)
    for outcome in (machine.doctor(), audit(machine.prefix)):
        finding = outcome.only(rule)
        assert outcome.faults == [rule] and finding["severity"] == severity
        assert finding["paths"] == [str(path)] and "torch==2.5.1" in finding["fix"]


def test_what_is_no_damage(machine):
    files = TORCH | {"torch/__pycache__/nn.pyc": "old", "../../../bin/torchrun": "#!/old/python"}
    machine.install(TORCH | distribution("torch", "2.5.1", files=files))
    machine.install(distribution("requests", "2", files={"requests/gone.py": ""}))
    with open(machine.site / "torch-2.5.1.dist-info/RECORD", "a") as record:
        digest = hashlib.sha256(b"b").hexdigest()
        record.write(f'"torch/a, b.py",sha256={digest},1\r\ntorch-2.5.1.dist-info/RECORD,,\r\n')
    write(machine.site / "torch/a, b.py", "b")
    assert audit(machine.prefix).is_clean


def test_two_wheels_own_one_file(machine):
    for suffix, function in (("cu13", "resume"), ("cu12", "start")):
        machine.install(nvidia("nccl", "2.29", {"libnccl.so.2": shared("n.so", function)}, suffix))
    outcome = audit(machine.prefix)
    assert outcome.faults == ["conflicting-packages"]
    assert "libnccl.so.2" in outcome.only("conflicting-packages")["message"]


def test_files_that_are_shared_without_harm(machine):
    for name in ("cublas", "cufft"):
        files = {"nvidia/__init__.py": "", "tests/__init__.py": name, "build_backend.py": name}
        machine.install(package(f"nvidia-{name}", "1", files))
    assert audit(machine.prefix).is_clean


def test_pip_has_overwritten_condas_torch(machine):
    site = machine.site.relative_to(machine.prefix)
    files = package("torch", "2.5.1", TORCH) | {"torch-2.5.1.dist-info/INSTALLER": "conda\n"}
    paths = [
        {
            "_path": f"{site}/{name}",
            "path_type": "hardlink",
            "sha256": hashlib.sha256(text.encode()).hexdigest(),
        }
        for name, text in files.items()
    ]
    record = {"name": "pytorch", "version": "2.5.1", "paths_data": {"paths": paths}}
    record["files"] = [each["_path"] for each in paths]
    write(machine.prefix / "conda-meta/pytorch-2.5.1-0.json", json.dumps(record))
    machine.install(files)
    assert audit(machine.prefix).is_clean
    write(machine.site / "torch/nn.py", "a = 2\n")
    assert "conda's --force-reinstall" in audit(machine.prefix).only("changed-file")["fix"]
    machine.install(package("torch", "2.6.0", TORCH | {"torch/nn.py": "a = 2\n"}))
    assert names(audit(machine.prefix), "conda's torch 2.5.1") == ["conflicting-packages"]


def test_an_extra_that_another_package_asks_for(machine):
    machine.install(torch({}, requires=["cuda-toolkit[cublas]==13.2"]))
    extras = [f"nvidia-{name}==13.2; extra == '{name}'" for name in ("cublas", "nvcc")]
    machine.install(distribution("cuda-toolkit", "13.2", requires=extras))
    machine.install(distribution("nvidia-nvcc", "13.5"))
    assert names(audit(machine.prefix), "nvidia-cublas==13.2") == ["missing-requirement"]
    machine.install(distribution("nvidia-cublas", "13.0"))
    outcome = audit(machine.prefix)
    assert "nvidia-cublas 13.0 is installed" in outcome.only("requirement-mismatch")["message"]


@pytest.mark.parametrize(("cudnn", "faults"), [("9.1", ["requirement-mismatch"]), ("9.8", [])])
def test_an_extra_that_only_the_user_asked_for(machine, cudnn, faults):
    extras = [
        'nvidia-cudnn-cu12>=9.8; sys_platform == "linux" and extra == "with-cuda"',
        'nvidia-cudnn-cu12==9.1; extra == "minimum-test"',
    ]
    machine.install(distribution("jax-cuda12-plugin", "0.6.1", requires=extras))
    machine.install(distribution("nvidia-cudnn-cu12", cudnn))
    assert audit(machine.prefix).faults == faults


def test_jax_may_pair_a_plugin_with_the_jaxlib_before(machine):
    machine.install(distribution("jaxlib", "0.4.34") | distribution("jax-cuda12-plugin", "0.4.35"))
    assert audit(machine.prefix).faults == ["requirement-mismatch"]
    pair = ["jaxlib==0.4.34; extra == 'cuda'", "jax-cuda12-plugin<=0.4.35; extra == 'cuda'"]
    machine.install(distribution("jax", "0.4.35", requires=pair))
    assert audit(machine.prefix).is_clean


def test_jax_with_two_plugins(machine):
    machine.install(distribution("jax-cuda12-pjrt", "0.7") | distribution("jax-cuda13-pjrt", "0.7"))
    assert audit(machine.prefix).faults == ["conflicting-packages"]


def test_despina_stands_in_for_triton(machine):
    machine.install(torch({}, requires=["triton==3.9.0"]))
    assert audit(machine.prefix).faults == ["missing-requirement"]
    machine.install(distribution("despina", "0.1.0"))
    assert audit(machine.prefix).is_clean


EGG = "Metadata-Version: 1.1\nName: triton\nVersion: 2.1.0\n"


@pytest.mark.parametrize("name", ["triton-2.1.0.egg-info", "triton-2.1.0-py3.egg-info/PKG-INFO"])
def test_an_egg_info_gives_the_version(machine, name):
    machine.install(torch({}, requires=["triton==3.1.0"]) | {name: EGG})
    assert names(audit(machine.prefix), "triton 2.1.0") == ["requirement-mismatch"]


def test_an_egg_info_gives_requirements_and_files(machine, tmp_path):
    needs = "filelock\n\n[:python_version < '3']\ntorch<1\n\n[tests]\ntorch<1\n"
    egg = {"PKG-INFO": EGG, "requires.txt": needs, "installed-files.txt": "../triton/a.py\n"}
    write_tree(tmp_path / "python/triton.egg-info", egg)
    write_tree(tmp_path / "python/triton", {"__init__.py": "", "a.py": ""})
    machine.install(torch({}, requires=["triton"]) | distribution("filelock", "3"))
    machine.install({"easy-install.pth": f"{tmp_path}/python\n"})
    assert audit(machine.prefix).is_clean
    (tmp_path / "python/triton/a.py").unlink()
    write(tmp_path / "python/triton.egg-info/requires.txt", "torch\n")
    assert audit(machine.prefix).faults == ["dependency-cycle", "missing-file"]


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("triton/__init__.py", ["hidden-package"]),
        ("triton.py", ["hidden-package"]),
        ("triton/a", []),
    ],
)
@pytest.mark.parametrize("place", ["PYTHONPATH", "working folder"])
def test_what_hides_triton(machine, monkeypatch, tmp_path, name, faults, place):
    machine.install(triton_files())
    work = write_tree(tmp_path / "work", {name: ""})
    monkeypatch.setenv(place, str(work)) if place == "PYTHONPATH" else monkeypatch.chdir(work)
    for outcome in (machine.doctor("--no-trials"), audit(machine.prefix)):
        assert outcome.faults == names(outcome, "work/triton") == faults


def test_despinas_triton_hides_the_other_on_purpose(machine, monkeypatch, tmp_path):
    machine.install(triton_files())
    write(tmp_path / "shim/triton/__init__.py", "import despina\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "shim"))
    assert machine.doctor().is_clean


def test_an_uninstall_has_left_a_folder(machine):
    machine.install(torch({}) | {"triton/__pycache__/a.pyc": ""})
    assert "`import triton` succeeds" in audit(machine.prefix).only("hidden-package")["message"]


def both(machine):
    return machine.doctor("--no-trials"), audit(machine.prefix)


def test_a_record_with_sizes_but_no_checksums(machine):
    machine.install(TORCH | distribution("torch", "2.5.1"))
    write(machine.site / "torch-2.5.1.dist-info/RECORD", "torch/nn.py,,6\ntorch/include/a.h,,\n")
    assert audit(machine.prefix).is_clean
    write(machine.site / "torch/nn.py", "a")
    assert names(audit(machine.prefix), "nn.py") == ["changed-file"]


def test_two_records_of_one_package(machine):
    machine.install(package("torch", "2.5.1", TORCH) | distribution("torch", "2.4.0"))
    assert names(audit(machine.prefix), "torch 2.4.0") == ["conflicting-packages"]


def test_what_an_interrupted_pip_has_renamed_does_no_harm(machine):
    older = package("torch", "2.4.0", TORCH | {"torch/nn.py": "older"})
    machine.install({f"~{name[1:]}": text for name, text in older.items()})
    machine.install(package("torch", "2.5.1", TORCH))
    assert all(each.is_clean for each in both(machine))


def test_a_folder_of_an_earlier_release_hides_a_module(machine):
    machine.install(package("torch", "2.5.1", TORCH) | {"torch/nn/__init__.py": ""})
    assert all(names(each, "torch/nn") == ["hidden-package"] for each in both(machine))


@pytest.mark.parametrize("pointer", ["__editable__.vllm.pth", "__editable___vllm_finder.py"])
def test_the_checkout_of_an_editable_install_has_moved(machine, tmp_path, pointer):
    checkout = write_tree(tmp_path / "src", {"vllm/__init__.py": ""})
    text = str(checkout) if pointer.endswith(".pth") else f"MAPPING = {{'vllm': '{checkout}/vllm'}}"
    machine.install(package("vllm", "0.9", {pointer: text}))
    assert all(each.is_clean for each in both(machine))
    checkout.rename(tmp_path / "moved")
    assert all(names(each, str(checkout)) == ["missing-file"] for each in both(machine))


def test_python_was_upgraded_under_the_environment(machine):
    write_tree(machine.prefix / "lib/python3.8/site-packages", package("torch", "2.4.1", TORCH))
    assert all(names(each, "python3.8") == ["hidden-package"] for each in both(machine))


def test_the_environments_python_is_gone(machine):
    machine.install(package("torch", "2.5.1", TORCH))
    (machine.prefix / "bin/python").unlink()
    (machine.prefix / "bin/python").symlink_to("/gone/python3")
    assert machine.doctor().code == 2
    assert names(audit(machine.prefix), "/gone/python3") == ["broken-tool"]
    elsewhere = audit(machine.prefix, "--glibc", "2.28")
    assert elsewhere.is_clean and "from outside" in elsewhere.messages("not-checked")[0]


@pytest.mark.parametrize(
    ("name", "is_harmful"),
    [
        ("jax_plugins.py", True),
        ("jax_plugins/mine/__init__.py", False),
        ("jaxlib.abi3.so", True),
        ("jaxlib/__init__.pyi", False),
        ("dataclasses.py", True),
        ("calendar.py", False),
    ],
)
def test_other_things_on_the_path(machine, monkeypatch, tmp_path, name, is_harmful):
    machine.install(package("jaxlib", "0.7", {"jaxlib/__init__.py": "import dataclasses"}))
    machine.install(package("jax-rocm7-pjrt", "0.7", {"jax_plugins/xla_rocm7/__init__.py": ""}))
    monkeypatch.setenv("PYTHONPATH", str(write_tree(tmp_path / "work", {name: ""})))
    outcome = audit(machine.prefix)
    assert outcome.faults == names(outcome, f"work/{name}") == ["hidden-package"] * is_harmful


@pytest.mark.parametrize(
    ("installed", "faults"),
    [("4.9", []), ("5.0", ["requirement-mismatch"]), (None, ["missing-requirement"])],
)
def test_what_a_server_requires(machine, installed, faults):
    machine.install(distribution("vllm", "0.9", requires=["transformers<5"]))
    machine.install(distribution("transformers", installed) if installed else {})
    assert audit(machine.prefix).faults == faults


def test_conda_may_relax_the_pins_of_a_package(machine):
    machine.install(torch({}, requires=["sympy==1.13.1"]) | distribution("sympy", "1.14"))
    assert audit(machine.prefix).faults == ["requirement-mismatch"]
    machine.install({"torch-2.5.1.dist-info/INSTALLER": "conda"})
    assert audit(machine.prefix).is_clean


def test_an_egg_of_triton_beside_a_wheel_of_another_name(machine):
    machine.install(triton_files(name="pytorch-triton") | {"triton-2.1.0.egg-info": EGG})
    assert names(audit(machine.prefix), "triton 2.1.0") == ["conflicting-packages"]
