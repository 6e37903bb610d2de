"""Evaluates the flake against a stand-in for nixpkgs, which records what it is asked to build."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import despina

ROOT = Path(__file__).parents[2]

EXPRESSION = """
{ root, withLlvm }:
let
  lib = {
    cleanSource = toString;
    getLib = package: "${package}-lib";
    optionalAttrs = wanted: attributes: if wanted then attributes else { };
    genAttrs = names: make:
      builtins.listToAttrs (map (name: { inherit name; value = make name; }) names);
    licenses.mit = { };
    platforms.linux = [ ];
  };
  given = { inherit lib; buildPythonPackage = attributes: attributes; }
    // (if withLlvm then { } else { libllvm = null; });
  callPackage = file: _: let package = import file; in
    package (builtins.mapAttrs (name: _: name) (builtins.functionArgs package) // given);
  flake = (import (/. + root + "/flake.nix")).outputs {
    self = { };
    nixpkgs = {
      inherit lib;
      legacyPackages.aarch64-linux.python3Packages = { inherit callPackage; };
    };
  };
  overlay = flake.overlays.default { } { pythonPackagesExtensions = [ ]; };
  package = flake.packages.aarch64-linux.default;
in
assert (builtins.head overlay.pythonPackagesExtensions { inherit callPackage; } { }).despina
  == package;
package
"""


def evaluate(with_llvm):
    if not shutil.which("nix-instantiate"):
        pytest.skip("Nix is not installed")
    command = ["nix-instantiate", "--store", "dummy://", "--eval", "--strict", "--json"]
    command += ["--expr", EXPRESSION, "--argstr", "root", ROOT, "--arg", "withLlvm", with_llvm]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def listed_in_pyproject(key):
    line = re.search(rf"^{key} = (\[.*\])$", (ROOT / "pyproject.toml").read_text(), re.MULTILINE)
    return sorted(re.split("[<>=]", requirement)[0] for requirement in json.loads(line[1]))


def test_the_derivation_follows_pyproject_and_patches_nothing():
    package = evaluate("true")
    assert (package["pname"], package["version"]) == ("despina", despina.release)
    assert sorted(package["dependencies"]) == listed_in_pyproject(
        "dependencies"
    ) + listed_in_pyproject("zstd")
    assert sorted(package["build-system"]) == listed_in_pyproject("requires")
    assert not [name for name in package if "patch" in name.lower()]


def test_llvm_is_named_and_optional():
    assert evaluate("true")["env"] == {"CMAKE_ARGS": "-DDESPINA_LLVM_FOLDER=libllvm-lib/lib"}
    assert evaluate("false")["env"] == {}
