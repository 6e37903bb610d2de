#include "backend/amd/kernel.h"

#include <stdexcept>

#include "backend/amd/self_tests.h"

namespace despina::backend::amd {

HipKernel::HipKernel(const Code& code, LaunchFlags flags, std::string object)
    : GpuKernel(code.entry, code.processor, code.threads),
      object_(std::move(object)),
      paths_(code.paths),
      is_cooperative_(flags.cooperative) {}

Module HipKernel::load_module(int device) const {
  hip_self_tests().require_working_paths(entry(), paths_, device);
  Module module = nullptr;
  driver().check(driver().hip().load_module(&module, object_.data()), "load " + entry());
  return module;
}

void HipKernel::launch(const Launch& launch) const {
  const auto [x, y, z] = launch.grid;
  // The hardware counts a grid's threads in 32 bits.
  if (int64_t{x} * threads() > UINT32_MAX) {
    throw std::invalid_argument("an AMD GPU's grid has fewer than 2^32 threads along axis 0, but " +
                                entry() + " was given " + std::to_string(x) + " programs of " +
                                std::to_string(threads()));
  }
  const Driver& api = driver();
  const Gpu gpu{api, launch.device};
  const ContextScope scope(gpu);
  const Loaded& loaded = loaded_in(scope.context(), gpu);
  void** const parameters = addresses_of(launch.arguments).data();
  const Result result = is_cooperative_
                            ? api.hip().launch_cooperative(loaded.function, x, y, z, threads(), 1,
                                                           1, 0, launch.stream, parameters)
                            : api.hip().launch(loaded.function, x, y, z, threads(), 1, 1, 0,
                                               launch.stream, parameters, nullptr);
  if (result != kSuccess) explain_failure(result, launch.grid);
  loaded.owner->note_launch(launch.stream);
}

}  // namespace despina::backend::amd
