// What despina.jax needs to put a launch into one of XLA's programs.

#include "python/runtime_launcher.h"
#include "runtime/xla.h"

namespace despina::python {
namespace {

/// `buffers` has (index, bytes, zeroed) for each array among `values`, in order.
void register_call(int64_t id, const Launcher& launcher, nb::handle grid, const nb::tuple& values,
                   const nb::list& buffers, bool on_gpu) {
  const std::optional<Arguments> arguments = launcher.pack_all(values);
  ensure(arguments && arguments->arrays.size() == buffers.size(), "a call does not fit its kernel");
  runtime::xla::Call call{launcher.kernel(), read_grid(grid), arguments->words, {}, on_gpu};
  for (const nb::handle buffer : buffers) {
    call.buffers.push_back({.index = nb::cast<size_t>(buffer[0]),
                            .bytes = nb::cast<size_t>(buffer[1]),
                            .word = arguments->arrays[call.buffers.size()].word,
                            .zeroed = nb::cast<bool>(buffer[2])});
  }
  runtime::xla::register_call(id, std::move(call));
}

}  // namespace

void bind_xla(nb::module_& module) {
  module.def("register_xla_call", register_call);
  module.def("xla_handler",
             [] { return checked(PyCapsule_New(runtime::xla::handler(), nullptr, nullptr)); });
}

}  // namespace despina::python
