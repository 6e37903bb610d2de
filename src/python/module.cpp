#include "python/bindings.h"
#include "python/gil.h"

NB_MODULE(_native, module) {
  module.doc() = "The compiled core of Despina.";
  despina::python::watch_forks_and_exit();
  despina::python::bind_ir(module.def_submodule("ir"));
  despina::python::bind_front(module.def_submodule("front"));
  despina::python::bind_runtime(module.def_submodule("runtime"));
  despina::python::bind_cpu(module.def_submodule("cpu"));
  despina::python::bind_threads(module.def_submodule("threads"));
  despina::python::bind_passes(module.def_submodule("passes"));
  despina::python::bind_opencl(module.def_submodule("opencl"));
  despina::python::bind_nvidia(module.def_submodule("nvidia"));
  despina::python::bind_amd(module.def_submodule("amd"));
  despina::python::bind_toolchain(module.def_submodule("toolchain"));
  despina::python::bind_check(module.def_submodule("check"));
  despina::python::bind_debugging(module.def_submodule("debugging"));
}
