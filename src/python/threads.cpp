// Thread IR by itself, so that its consumers can be tried on hand-written text.

#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "backend/nvidia/kernel.h"
#include "backend/nvidia/lift.h"
#include "backend/opencl/kernel.h"
#include "check/simulate.h"
#include "despina/ir/text.h"
#include "emit/portable/expand.h"
#include "emit/ptx.h"
#include "python/bindings.h"

namespace despina::python {
namespace {

namespace nb = nanobind;
namespace nvidia = backend::nvidia;
using namespace nb::literals;

emit::Ptx write_ptx(const ir::Function& threads, int capability, int ptx_limit, bool fp_fusion,
                    int max_registers) {
  return emit::ptx(threads, nvidia_target(capability, ptx_limit),
                   {.max_registers = max_registers, .fp_fusion = fp_fusion}, nvidia::lift);
}

/// Each argument is its bits and, for a pointer, the size of its storage.
using SizedArguments = std::vector<std::pair<uint64_t, uint64_t>>;

struct HostArguments {
  explicit HostArguments(const SizedArguments& arguments) {
    for (const auto& [bits, size] : arguments) {
      words.push_back(bits);
      storage.push_back(size == 0 ? Storage{} : Storage{bits, bits + size});
    }
  }

  std::vector<uint64_t> words;
  std::vector<Storage> storage;
};

void simulate(const ir::Function& threads, const std::string& gpu, Grid grid,
              const SizedArguments& given) {
  const HostArguments arguments(given);
  check::simulate(threads, target_named(gpu), {grid, arguments.words, arguments.storage});
}

void run_on_opencl(const ir::Function& threads, Grid grid, const SizedArguments& given) {
  const HostArguments arguments(given);
  const auto kernel =
      backend::opencl::kernel_of(threads, {}, std::vector<bool>(given.size(), true));
  kernel->launch({{grid, arguments.words, arguments.storage}});
}

/// Starts the kernel on a GPU's default stream, by way of the form in which it would be cached.
void launch(const ir::Function& threads, int capability, int device, Grid grid,
            const std::vector<uint64_t>& arguments) {
  const auto code = nvidia::code_of_threads(threads, nvidia_target(capability), {});
  nvidia::CudaKernel(nvidia::Code::deserialise(code.serialise()))
      .launch({{grid, arguments}, device});
}

}  // namespace

void bind_threads(nb::module_ module) {
  nb::class_<emit::Ptx>(module, "Ptx")
      .def_ro("text", &emit::Ptx::text)
      .def_ro("entry", &emit::Ptx::entry)
      .def_ro("architecture", &emit::Ptx::architecture)
      .def_ro("version", &emit::Ptx::version);
  module.def("parse", [](const std::string& text) { return ir::parse(text); });
  module.def("expand_to_portable", [](ir::Function& threads, int lanes) {
    emit::expand_to_portable(threads, {.lanes = lanes});
  });
  module.def("ptx", write_ptx, "threads"_a, "capability"_a, "ptx_limit"_a = 0, "fp_fusion"_a = true,
             "max_registers"_a = 0);
  module.def("simulate", simulate);
  module.def("launch", launch);
  module.def("run_on_opencl", run_on_opencl);
}

}  // namespace despina::python
