#include "despina/compiler.h"

#include <algorithm>
#include <charconv>
#include <future>

#include "cpu/kernel.h"
#include "despina/ir/builder.h"
#include "despina/ir/verify.h"
#include "ir/evaluate.h"
#include "runtime/assembler.h"
#include "runtime/cuda_device.h"
#include "runtime/cuda_kernel.h"

namespace despina {
namespace {

namespace cuda = runtime::cuda;

struct Device {
  enum class Kind : uint8_t { Cpu, Interpreter, Gpu, Simulator };

  Kind kind;
  int number = 0;  ///< A GPU's ordinal, or the capability of a simulated one of NVIDIA's.
};

Device device_named(std::string_view name) {
  if (name == "cpu") return {Device::Kind::Cpu};
  if (name == "interpreter") return {Device::Kind::Interpreter};
  if (name == "cuda") return {Device::Kind::Gpu};
  if (name.starts_with("gfx")) return {Device::Kind::Simulator};
  const bool is_gpu = name.starts_with("cuda:");
  if (is_gpu || name.starts_with("sm_")) {
    Device device{is_gpu ? Device::Kind::Gpu : Device::Kind::Simulator};
    const std::string_view digits = name.substr(is_gpu ? 5 : 3);
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), device.number);
    if (error == std::errc() && end == digits.end() && device.number >= 0) return device;
  }
  throw Error("there is no device '" + std::string(name) +
              "'; choose cpu, interpreter, cuda, cuda:N or one such as sm_90 or gfx90a");
}

runtime::Program checked_program(const ir::Function& function, const Options& options) {
  if (function.threads != 0) throw CompileError("only Tile IR can be compiled");
  if (options.num_warps < 1 || options.num_warps > 32 ||
      (options.num_warps & (options.num_warps - 1)) != 0) {
    throw CompileError("num_warps must be a power of 2, and at most 32");
  }
  ir::verify(function);
  return {function, options};
}

std::unique_ptr<runtime::CudaKernel> gpu_kernel(const runtime::Program& program, int device) {
  if (const std::string processor = cuda::amd_processor(device); !processor.empty()) {
    return std::make_unique<runtime::CudaKernel>(runtime::amd_code(program, processor));
  }
  const int capability = cuda::capability(device);
  return std::make_unique<runtime::CudaKernel>(
      program.gpu_code(capability, runtime::ptx_limit(capability)));
}

std::unique_ptr<runtime::Kernel> load(const runtime::Program& program, std::string_view name) {
  const Device device = device_named(name);
  switch (device.kind) {
    case Device::Kind::Cpu: return runtime::cpu_kernel(program.cpu_object());
    case Device::Kind::Interpreter: return runtime::interpreted_kernel(program, false);
    case Device::Kind::Simulator: return runtime::simulated_kernel(program, target_named(name));
    case Device::Kind::Gpu: break;
  }
  auto kernel = gpu_kernel(program, device.number);
  kernel->load(device.number, runtime::cuda::ContextScope(device.number).context());
  return kernel;
}

uintptr_t address_of(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

}  // namespace

Ptx compile_to_ptx(const ir::Function& function, int capability, Options options) {
  options.tensor_maps = false;
  runtime::GpuCode code = checked_program(function, options).gpu_code(capability, 0);
  return {std::move(code.ptx), std::move(code.entry), code.threads, code.shared_bytes};
}

std::string unavailable_reason(std::string_view device) {
  const Device named = device_named(device);
  if (named.kind == Device::Kind::Cpu) return cpu::unavailable_reason();
  if (named.kind != Device::Kind::Gpu) return "";
  if (!cuda::unavailable_reason().empty()) return cuda::unavailable_reason();
  return named.number < cuda::device_count() ? "" : "there is no " + std::string(device);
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
  std::unique_ptr<runtime::Kernel> kernel;
  int device = runtime::kHost;
  /// Compiles the kernel without tensor maps when a launch first needs that.
  std::shared_future<std::unique_ptr<runtime::Kernel>> plain;
};

CompiledKernel::CompiledKernel(const ir::Function& function, std::string_view device,
                               const Options& options) {
  const Device named = device_named(device);
  State state{function.name, function.parameters};
  state.kernel = load(checked_program(function, options), device);
  Options plain = options;
  plain.tensor_maps = false;
  state.plain = std::async(std::launch::deferred, [function, plain, name = std::string(device)] {
    return load({function, plain}, name);
  });
  if (named.kind == Device::Kind::Gpu) state.device = named.number;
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
  const runtime::Launch launch{
      {.grid = grid, .arguments = words}, state_->device, static_cast<cuda::Stream>(stream)};
  try {
    state_->kernel->launch(launch);
  } catch (const NeedsPlainKernel&) {
    state_->plain.get()->launch(launch);
  }
}

struct DeviceBuffer::State : cuda::Memory {
  using Memory::Memory;
};

DeviceBuffer::DeviceBuffer(size_t bytes, int device)
    : state_(std::make_shared<State>(device, bytes)), size_(bytes), device_(device) {}

void* DeviceBuffer::data() const {
  return reinterpret_cast<void*>(state_->address());  // NOLINT(performance-no-int-to-ptr)
}

void DeviceBuffer::copy_from(const void* source) const {
  cuda::copy_now(device_, state_->address(), address_of(source), size_);
}

void DeviceBuffer::copy_to(void* target) const {
  cuda::copy_now(device_, address_of(target), state_->address(), size_);
}

}  // namespace despina
