// SPIR-V, and the OpenCL device that runs it.

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "backend/opencl/device.h"
#include "backend/program.h"
#include "despina/ir/text.h"
#include "emit/spirv.h"
#include "python/bindings.h"
#include "python/gil.h"

namespace despina::python {
namespace {

namespace nb = nanobind;
using backend::Program;

ir::Function threads_of(const Program& program) {
  return program.threads(emit::spirv_target());
}

nb::bytes module_of(const ir::Function& threads, const Options& options) {
  const std::vector<uint32_t> words = emit::spirv(threads, options).words;
  return nb::bytes(words.data(), words.size() * sizeof(uint32_t));
}

/// The loader, the platforms, and the fields of each device.
nb::tuple listing() {
  const backend::opencl::Listing listed = backend::opencl::list_devices();
  nb::list devices;
  for (const auto& device : listed.devices) {
    devices.append(nb::make_tuple(device.name, device.platform, device.is_gpu, device.lack));
  }
  return nb::make_tuple(listed.loader, listed.platforms, devices);
}

}  // namespace

void bind_opencl(nb::module_ module) {
  module.def(
      "device_name", [] { return backend::opencl::device().name; }, CompilingCall());
  module.def("listing", listing);
  module.def("threads", [](const Program& program) { return ir::print(threads_of(program)); });
  module.def("spirv", [](const Program& program) {
    return module_of(threads_of(program), program.options());
  });
  module.def("spirv", [](const ir::Function& threads) { return module_of(threads, {}); });
}

}  // namespace despina::python
