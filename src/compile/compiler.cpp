#include "despina/compiler.h"

#include <algorithm>
#include <future>

#include "backend/nvidia/code.h"
#include "compile/devices.h"
#include "despina/ir/builder.h"
#include "despina/ir/verify.h"
#include "ir/evaluate.h"

namespace despina {
namespace {

compile::Device usable_device(std::string_view name) {
  if (name == "opencl") {
    throw Error("there is no device 'opencl' in C++: a launch there must know each array's size");
  }
  return compile::device_named(name);
}

backend::Program checked_program(const ir::Function& function, const Options& options) {
  if (function.threads != 0) throw CompileError("only Tile IR can be compiled");
  if (options.num_warps < 1 || options.num_warps > 32 ||
      (options.num_warps & (options.num_warps - 1)) != 0) {
    throw CompileError("num_warps must be a power of 2, and at most 32");
  }
  ir::verify(function);
  return {function, options};
}

uintptr_t address_of(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

}  // namespace

Ptx compile_to_ptx(const ir::Function& function, int capability, Options options) {
  options.tensor_maps = false;
  backend::nvidia::Code code =
      backend::nvidia::code_of(checked_program(function, options), capability, 0, false);
  return {std::move(code.ptx), std::move(code.entry), code.threads, code.shared_bytes};
}

std::string unavailable_reason(std::string_view device) {
  return usable_device(device).unavailable_reason();
}

uint64_t Argument::word_for(const ir::Parameter& parameter, ir::Scalar scalar) const {
  const auto refuse = [&](const std::string& problem) {
    return Error("argument `" + parameter.name + "` " + problem);
  };
  const Kind wanted = scalar == ir::Scalar::Ptr ? Kind::Pointer
                      : ir::is_float(scalar)    ? Kind::Float
                                                : Kind::Integer;
  if (wanted == Kind::Float && kind_ != Kind::Pointer) {
    return ir::float_bits(kind_ == Kind::Float ? number_ : static_cast<double>(bits_), scalar);
  }
  if (wanted != kind_) throw refuse("must be of type " + std::string(ir::name_of(scalar)));
  const uint64_t word = ir::truncated(static_cast<uint64_t>(bits_), scalar);
  const int64_t as_signed = ir::sign_extended(word, scalar);
  if (word != static_cast<uint64_t>(bits_) && as_signed != bits_) {
    throw refuse("does not fit in " + std::string(ir::name_of(scalar)));
  }
  if (word % static_cast<uint64_t>(parameter.divisibility) != 0) {
    throw refuse("must be divisible by " + std::to_string(parameter.divisibility));
  }
  if (parameter.non_negative && as_signed < 0) throw refuse("must not be negative");
  return word;
}

struct CompiledKernel::State {
  std::string name;
  std::vector<ir::Parameter> parameters;
  std::vector<ir::Scalar> scalars;
  std::unique_ptr<backend::Kernel> kernel;
  int device = backend::kHost;
  /// Compiles the kernel without tensor maps when a launch first needs that.
  std::shared_future<std::unique_ptr<backend::Kernel>> plain;
};

CompiledKernel::CompiledKernel(const ir::Function& function, std::string_view device,
                               const Options& options) {
  const compile::Device named = usable_device(device);
  State state{function.name, function.parameters};
  state.kernel = named.kernel_of(checked_program(function, options));
  Options plain = options;
  plain.tensor_maps = false;
  state.plain = std::async(std::launch::deferred, [function, plain, named] {
    return named.kernel_of({function, plain});
  });
  state.device = named.ordinal;
  for (const ir::Value value : function.body.arguments) {
    state.scalars.push_back(function.scalar(value));
  }
  state_ = std::make_shared<State>(std::move(state));
}

void CompiledKernel::launch(Grid grid, const std::vector<Argument>& arguments, void* stream) const {
  if (arguments.size() != state_->parameters.size()) {
    throw Error(state_->name + " takes " + std::to_string(state_->parameters.size()) +
                " arguments, not " + std::to_string(arguments.size()));
  }
  std::vector<uint64_t> words;
  for (size_t i = 0; i < arguments.size(); ++i) {
    words.push_back(arguments[i].word_for(state_->parameters[i], state_->scalars[i]));
  }
  if (std::ranges::min(grid) < 0) throw Error("a grid's sizes cannot be negative");
  if (std::ranges::min(grid) == 0) return;
  const backend::Launch launch{
      {.grid = grid, .arguments = words}, state_->device, static_cast<backend::Stream>(stream)};
  try {
    state_->kernel->launch(launch);
  } catch (const NeedsPlainKernel&) {
    state_->plain.get()->launch(launch);
  }
}

struct DeviceBuffer::State : backend::GpuMemory {
  using GpuMemory::GpuMemory;
};

DeviceBuffer::DeviceBuffer(size_t bytes, int device)
    : state_(std::make_shared<State>(compile::gpu_at(device), bytes)),
      size_(bytes),
      device_(device) {}

void* DeviceBuffer::data() const {
  return reinterpret_cast<void*>(state_->address());  // NOLINT(performance-no-int-to-ptr)
}

void DeviceBuffer::copy_from(const void* source) const {
  compile::gpu_at(device_).copy_now(state_->address(), address_of(source), size_);
}

void DeviceBuffer::copy_to(void* target) const {
  compile::gpu_at(device_).copy_now(address_of(target), state_->address(), size_);
}

}  // namespace despina
