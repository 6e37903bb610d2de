{
  lib,
  buildPythonPackage,
  cmake,
  ninja,
  nanobind,
  scikit-build-core,
  packaging,
  zstandard,
  # Loaded at run time to compile for the CPU. Any LLVM from 15 on will do, so pass the one that
  # the closure has already. With null there is none, and NVIDIA's GPUs need none.
  libllvm,
}:

let
  inherit (builtins.fromTOML (builtins.readFile ../pyproject.toml)) project;
in
buildPythonPackage {
  pname = project.name;
  inherit (project) version;
  pyproject = true;
  src = lib.cleanSource ../.;

  build-system = [
    nanobind
    scikit-build-core
  ];
  nativeBuildInputs = [
    cmake
    ninja
  ];
  dependencies = [
    packaging
    zstandard
  ];

  # scikit-build-core runs CMake itself.
  dontUseCmakeConfigure = true;
  env = lib.optionalAttrs (libllvm != null) {
    CMAKE_ARGS = "-DDESPINA_LLVM_FOLDER=${lib.getLib libllvm}/lib";
  };

  pythonImportsCheck = [ "despina" ];

  meta = {
    inherit (project) description;
    license = lib.licenses.mit;
    mainProgram = "despina";
    platforms = lib.platforms.linux;
  };
}
