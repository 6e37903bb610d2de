// Code for NVIDIA's GPUs.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "backend/nvidia/assembler.h"
#include "backend/nvidia/kernel.h"
#include "backend/nvidia/self_tests.h"
#include "python/bindings.h"
#include "python/bytes.h"
#include "toolchain/find.h"

namespace despina::python {
namespace {

namespace nb = nanobind;
namespace nvidia = backend::nvidia;

void translate_assembly_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const nvidia::AssemblyError& error) {
    const nb::object type = nb::module_::import_("despina.errors").attr("PTXASError");
    PyErr_Format(type.ptr(), "%s", error.what());
  }
}

std::shared_ptr<backend::GpuKernel> nvidia_kernel(const nvidia::Code& code, bool cooperative,
                                                  bool dependent, const nb::bytes& image) {
  return std::make_shared<nvidia::CudaKernel>(code, backend::LaunchFlags{cooperative, dependent},
                                              std::string(view_of(image)));
}

/// Each path's name, and why it fails or else nothing.
std::vector<std::pair<std::string, std::string>> self_tests(int device, int capability) {
  std::vector<std::pair<std::string, std::string>> named;
  for (const auto& [path, failure] : nvidia::run_self_tests(device, capability)) {
    named.emplace_back(name_of(path), failure);
  }
  return named;
}

std::vector<int> known_capabilities() {
  std::vector<int> capabilities;
  for (const NvidiaGpu& gpu : nvidia_gpus()) capabilities.push_back(gpu.capability);
  return capabilities;
}

}  // namespace

void bind_nvidia(nb::module_ module) {
  using nvidia::Code;
  nb::register_exception_translator(translate_assembly_error);
  bind_tensor_maps(module);
  nb::class_<Code>(module, "Code")
      .def(nb::init<const Code&>())
      .def_rw("ptx", &Code::ptx)
      .def_rw("entry", &Code::entry)
      .def_rw("is_persistent", &Code::is_persistent)
      .def_ro("architecture", &Code::architecture)
      .def_ro("has_anchor", &Code::has_anchor)
      .def_prop_ro("tensor_map_count", [](const Code& self) { return self.tensor_maps.size(); })
      .def_ro("tensor_columns", &Code::tensor_columns)
      .def_ro("blocks", &Code::blocks)
      .def_ro("joined", &Code::joined)
      .def_ro("threads", &Code::threads)
      .def_rw("shared_bytes", &Code::shared_bytes)
      .def_prop_ro("ptx_bytes", [](const Code& self) { return self.ptx.size(); })
      .def("ptxas_report", nvidia::ptxas_report, CompilingCall())
      .def("has_ptxas", nvidia::has_ptxas_for, CompilingCall())
      .def("cubin",
           [](const Code& self) { return unlocked_bytes([&] { return nvidia::cubin(self); }); })
      .def("kernel", nvidia_kernel)
      .def("__getstate__",
           [](const Code& self) { return unlocked_bytes([&] { return self.serialise(); }); })
      .def("__setstate__", [](Code* self, const nb::bytes& state) {
        new (self) Code(Code::deserialise(view_of(state)));
      });
  module.def("ptx_limit", nvidia::ptx_limit, CompilingCall());
  module.def(
      "find_ptxas",
      [](const std::string& architecture) {
        const toolchain::Search search = toolchain::find_ptxas(architecture);
        return search.winner() != nullptr ? search.winner()->path : "";
      },
      CompilingCall());
  module.def("code", nvidia::code_of, CompilingCall());
  module.def("self_tests", self_tests, CompilingCall());
  module.def("is_untried", [](int capability) { return untried_paths(capability) != 0; });
  module.def("can_test",
             [](int capability) { return nvidia::device_to_test(capability).has_value(); });
  module.def("capabilities", known_capabilities);
}

}  // namespace despina::python
