// Code for AMD's GPUs.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "backend/amd/kernel.h"
#include "backend/amd/self_tests.h"
#include "despina/ir/text.h"
#include "python/bindings.h"
#include "python/bytes.h"
#include "python/gil.h"
#include "toolchain/find_rocm.h"

namespace despina::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using AmdCode = backend::amd::Code;

nb::bytes amd_object(const AmdCode& source) {
  return unlocked_bytes([&] { return backend::amd::object_of(source); });
}

std::shared_ptr<backend::GpuKernel> amd_kernel(const AmdCode& code, bool cooperative,
                                               bool dependent, const nb::bytes& object) {
  return std::make_shared<backend::amd::HipKernel>(
      code, backend::LaunchFlags{cooperative, dependent}, std::string(view_of(object)));
}

AmdCode source_of_threads(const ir::Function& threads, std::string_view processor, bool fp_fusion) {
  return backend::amd::code_of_threads(threads, amd_target(processor), {.fp_fusion = fp_fusion});
}

/// Each path's name, and why it fails or else nothing.
std::vector<std::pair<std::string, std::string>> amd_self_tests(int device,
                                                                std::string_view processor) {
  std::vector<std::pair<std::string, std::string>> named;
  for (const auto& [path, failure] :
       backend::amd::hip_self_tests().test_anew(device, amd_target(processor))) {
    named.emplace_back(name_of(path), failure);
  }
  return named;
}

/// The code of those self-tests, in their order, by which tests run them in a GPU's place.
std::vector<AmdCode> sources_of_trials(std::string_view processor) {
  const Target target = amd_target(processor);
  std::vector<AmdCode> sources;
  for (const Path path : kPaths) {
    if ((paths_of(target) & only(path)) == 0) continue;
    for (const backend::Trial& trial : backend::trials_of(path, target)) {
      sources.push_back(backend::amd::code_of_trial(trial, path, up_to(target, path)));
    }
  }
  return sources;
}

/// A C function in a GPU's place, by which tests launch emitted code that was built for the host.
class ForeignKernel final : public backend::Kernel {
 public:
  using Function = int (*)(const uint64_t* arguments, const void* grid);

  explicit ForeignKernel(uintptr_t address)
      : function_(reinterpret_cast<Function>(address)) {}  // NOLINT(performance-no-int-to-ptr)

  void launch(const backend::Launch& launch) const override {
    if (function_(launch.arguments.data(), launch.grid.data()) != 0) {
      throw KernelFault("the launch was stopped by a trap");
    }
  }

 private:
  Function function_;
};

}  // namespace

void bind_amd(nb::module_ module) {
  nb::class_<AmdCode>(module, "Source")
      .def_ro("processor", &AmdCode::processor)
      .def_ro("llvm", &AmdCode::llvm)
      .def_ro("entry", &AmdCode::entry)
      .def_ro("threads", &AmdCode::threads)
      .def_ro("shared_bytes", &AmdCode::shared_bytes)
      .def("assembly", backend::amd::assembly_of, CompilingCall())
      .def("object", amd_object)
      .def("kernel", amd_kernel);
  module.def("threads", [](const backend::Program& program, std::string_view processor) {
    return ir::print(program.threads(backend::amd::usable_target(processor)));
  });
  module.def("source", backend::amd::code_of, CompilingCall());
  module.def("source", source_of_threads, "threads"_a, "processor"_a, "fp_fusion"_a = true);
  module.def("self_tests", amd_self_tests, CompilingCall());
  module.def("can_test", [](std::string_view processor) {
    return backend::amd::device_to_test(processor).has_value();
  });
  module.def("trial_sources", sources_of_trials);
  module.def("register_file",
             [](std::string_view processor) { return amd_processor(processor).register_file; });
  nb::list names;
  for (const AmdProcessor& each : amd_processors()) names.append(each.name);
  module.attr("PROCESSORS") = nb::tuple(names);
  module.def("device_library", [] {
    const toolchain::Search search = toolchain::find_ocml();
    return search.winner() == nullptr ? "" : search.winner()->path;
  });
  module.def("foreign_kernel", [](uintptr_t address) -> std::shared_ptr<backend::Kernel> {
    return std::make_shared<ForeignKernel>(address);
  });
}

}  // namespace despina::python
