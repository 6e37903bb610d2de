// What despina.jax needs to put a launch into one of XLA's programs.

#include "compile/xla.h"
#include "python/runtime_launcher.h"

namespace despina::python {
namespace {

/// XLA's buffers lie apart, so each is given a place of its own to stand for its address.
compile::Variant variant_of(const Launcher& launcher, const compile::xla::Call& call) {
  constexpr int kPlaceBits = 48;
  std::vector<compile::PlacedArgument> placed;
  for (const compile::xla::Buffer& buffer : call.buffers) {
    const uintptr_t place = buffer.index << kPlaceBits;
    placed.push_back(
        {static_cast<uint32_t>(buffer.word), {{place, place + buffer.bytes}, buffer.bytes}});
  }
  return launcher.variant_for(placed);
}

/// `buffers` has (index, bytes, zeroed) for each array among `values`, in order.
void register_call(int64_t id, nb::handle kernel, nb::handle grid, const nb::tuple& values,
                   const nb::list& buffers, int device) {
  auto& launcher = nb::cast<Launcher&>(kernel.attr("_launcher"));
  const std::optional<Arguments> arguments = launcher.pack_all(values);
  ensure(arguments && arguments->arrays.size() == buffers.size(), "a call does not fit its kernel");
  compile::xla::Call call{nullptr, read_grid(grid), arguments->words, {}, device != backend::kHost};
  for (const nb::handle buffer : buffers) {
    call.buffers.push_back({.index = nb::cast<size_t>(buffer[0]),
                            .bytes = nb::cast<size_t>(buffer[1]),
                            .word = arguments->arrays[call.buffers.size()].word,
                            .zeroed = nb::cast<bool>(buffer[2])});
  }
  // Nothing can be compiled once XLA runs the call.
  compile::Variant variant = variant_of(launcher, call);
  launcher.settle_for_grid(variant, call.words, call.grid);
  call.kernel = launcher.load(kernel, variant).kernel;
  try {
    call.kernel->rehearse({{call.grid, call.words}, device});
  } catch (const NeedsPlainKernel&) {
    variant.without_tensor_maps = true;
    call.kernel = launcher.load(kernel, variant).kernel;
  }
  compile::xla::register_call(id, std::move(call));
}

}  // namespace

void bind_xla(nb::module_& module) {
  module.def("register_xla_call", register_call);
  module.def("xla_handler",
             [] { return checked(PyCapsule_New(compile::xla::handler(), nullptr, nullptr)); });
}

}  // namespace despina::python
