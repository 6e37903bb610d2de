#include "runtime/cuda_kernel.h"

#include <array>
#include <stdexcept>
#include <vector>

#include "ir/hidden_arguments.h"
#include "runtime/assembler.h"
#include "runtime/cuda_device.h"
#include "runtime/map_anchor.h"
#include "runtime/tensor_maps.h"

namespace despina::runtime {
namespace {

/// A kernel that wants more dynamic shared memory than this must ask first.
constexpr int kDefaultSharedLimit = 48 * 1024;
constexpr int kMaxGridHeight = 65535;

int function_attribute(cuda::Function function, cuda::FunctionAttribute which) {
  int value = 0;
  cuda::check(cuda::driver().function_attribute(&value, which, function), "inspect a kernel");
  return value;
}

/// PTX may suit a later GPU, which its driver decides. A code object suits one processor.
void require_same_kind(const GpuCode& code, int device) {
  const std::string processor = cuda::amd_processor(device);
  if (processor.empty() ? code.architecture.starts_with("sm_") : processor == code.architecture)
    return;
  throw ToolError(code.entry + " was compiled for " + code.architecture + ", but GPU " +
                  std::to_string(device) + " is " +
                  (processor.empty() ? "NVIDIA's" : "a " + processor));
}

int occupancy(cuda::Function function, const GpuCode& code, int device) {
  int on_each = 0;
  cuda::check(cuda::driver().occupancy(&on_each, function, code.threads, code.shared_bytes),
              "count the programs that fit at once");
  return std::max(on_each, 1) * cuda::attribute(device, cuda::DeviceAttribute::Multiprocessors);
}

}  // namespace

CudaKernel::CudaKernel(GpuCode code, LaunchFlags flags, std::string image)
    : code_(std::move(code)), flags_(flags), image_(std::move(image)) {}

CudaKernel::CudaKernel(const AmdCode& code, LaunchFlags flags)
    : CudaKernel({.entry = code.entry,
                  .architecture = code.processor,
                  .threads = code.threads,
                  .parameter_types = code.parameter_types},
                 flags, code.object) {}

CudaKernel::~CudaKernel() {
  for (const Loaded* loaded = loaded_; loaded != nullptr;) {
    delete std::exchange(loaded, loaded->next);
  }
}

const CudaKernel::Loaded& CudaKernel::load(int device, cuda::Context context) const {
  const cuda::ContextScope scope(context);
  return loaded_in(context, device);
}

const CudaKernel::Loaded& CudaKernel::loaded_in(cuda::Context context, int device) const {
  const Loaded* head = loaded_;
  for (const Loaded* loaded = head; loaded != nullptr; loaded = loaded->next) {
    if (loaded->context == context) return *loaded;
  }
  auto* fresh = new Loaded(load_module(context, device));
  do {
    fresh->next = head;
  } while (!loaded_.compare_exchange_weak(head, fresh));
  return *fresh;
}

CudaKernel::Loaded CudaKernel::load_module(cuda::Context context, int device) const {
  using cuda::FunctionAttribute;
  const cuda::Driver& api = cuda::driver();
  require_same_kind(code_, device);
  require_shared_memory(code_.shared_bytes,
                        cuda::attribute(device, cuda::DeviceAttribute::SharedMemoryOptIn),
                        code_.shared_uses);
  Loaded loaded{.context = context};
  const std::string image = image_.empty() ? loadable_image(code_) : image_;
  JitOptions options(code_);
  options.check(api.load_module(&loaded.module, image.c_str(), JitOptions::kCount, options.names(),
                                options.values()));
  loaded.owner = std::make_unique<cuda::OwnedModule>(context, loaded.module);
  cuda::unload_retired_modules(context);
  cuda::check(api.find_function(&loaded.function, loaded.module, code_.entry.c_str()),
              "find the kernel " + code_.entry);
  if (code_.shared_bytes > kDefaultSharedLimit) {
    cuda::check(api.configure_function(loaded.function, FunctionAttribute::MaxDynamicShared,
                                       code_.shared_bytes),
                "reserve shared memory for " + code_.entry);
  }
  loaded.registers = function_attribute(loaded.function, FunctionAttribute::Registers);
  loaded.spilled_words = function_attribute(loaded.function, FunctionAttribute::LocalBytes) / 4;
  loaded.max_threads = function_attribute(loaded.function, FunctionAttribute::MaxThreads);
  if (code_.threads > loaded.max_threads) {
    throw OutOfResources("threads", code_.threads, loaded.max_threads,
                         "Each needs " + std::to_string(loaded.registers) +
                             " registers. Use fewer num_warps, or a lower maxnreg.");
  }
  if (code_.is_persistent) loaded.occupancy = occupancy(loaded.function, code_, device);
  if (code_.has_anchor) loaded.anchor = map_anchor(context, device);
  return loaded;
}

std::vector<void*>& CudaKernel::complete(Launch& launch, const Loaded& loaded) const {
  if (code_.has_anchor || code_.is_persistent) {
    if (code_.has_anchor && loaded.anchor == 0) throw NeedsPlainKernel("tensor maps do not work");
    thread_local std::vector<uint64_t> words;
    ir::add_hidden_arguments(launch, loaded.anchor, loaded.occupancy, words);
  }

  // The driver reads as many bytes as each parameter has: the low ones of its word.
  thread_local std::vector<void*> addresses;
  std::vector<void*>& parameters = addresses;
  parameters.clear();
  for (const uint64_t& word : launch.arguments) parameters.push_back(const_cast<uint64_t*>(&word));
  if (!code_.tensor_maps.empty()) append_tensor_maps(code_, launch.arguments, parameters);
  return parameters;
}

void CudaKernel::rehearse(const Launch& given) const {
  const cuda::ContextScope scope(given.device);
  Launch launch = given;
  complete(launch, loaded_in(scope.context(), given.device));
}

void CudaKernel::launch(const Launch& given) const {
  const cuda::ContextScope scope(given.device);
  const Loaded& loaded = loaded_in(scope.context(), given.device);
  const cuda::Function function = loaded.function;
  Launch launch = given;
  std::vector<void*>& parameters = complete(launch, loaded);
  // PTX that Triton wrote, given as an override, takes two more pointers and may leave them null.
  uint64_t null = 0;
  parameters.insert(parameters.end(), 2, &null);

  const auto [x, y, z] = launch.grid;
  const cuda::Result result =
      flags_.cooperative || flags_.dependent
          ? launch_with_flags(function, launch, parameters.data())
          : cuda::driver().launch(function, x, y, z, code_.threads, 1, 1, code_.shared_bytes,
                                  launch.stream, parameters.data(), nullptr);
  if (result != cuda::kSuccess) explain_failure(result, launch);
  loaded.owner->note_launch(launch.stream);
}

cuda::Result CudaKernel::launch_with_flags(cuda::Function function, const Launch& launch,
                                           void** parameters) const {
  if (cuda::driver().launch_with == nullptr) {
    throw ToolError("launch_cooperative_grid and launch_pdl need a driver for CUDA 11.8 or later");
  }
  std::array<cuda::LaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (flags_.cooperative) attributes[count++] = {cuda::LaunchAttributeId::Cooperative, {1}};
  if (flags_.dependent) {
    attributes[count++] = {cuda::LaunchAttributeId::ProgrammaticSerialization, {1}};
  }
  const auto size = [](int count) { return static_cast<unsigned>(count); };
  const cuda::LaunchConfig config{
      .grid = {size(launch.grid[0]), size(launch.grid[1]), size(launch.grid[2])},
      .block = {size(code_.threads), 1, 1},
      .shared_bytes = size(code_.shared_bytes),
      .stream = launch.stream,
      .attributes = attributes.data(),
      .attribute_count = count,
  };
  return cuda::driver().launch_with(&config, function, parameters, nullptr);
}

void CudaKernel::explain_failure(cuda::Result result, const Launch& launch) const {
  if (cuda::driver().is_amd() && int64_t{launch.grid[0]} * code_.threads > UINT32_MAX) {
    throw std::invalid_argument("an AMD GPU's grid has fewer than 2^32 threads along axis 0, but " +
                                code_.entry + " was given " + std::to_string(launch.grid[0]) +
                                " programs of " + std::to_string(code_.threads));
  }
  const int tallest = std::max(launch.grid[1], launch.grid[2]);
  if (tallest > kMaxGridHeight) {
    throw std::invalid_argument("a GPU's grid has at most 65535 programs along axes 1 and 2, but " +
                                code_.entry + " was given " + std::to_string(tallest) +
                                "; put the long axis first");
  }
  cuda::fail(result, "launch " + code_.entry);
}

}  // namespace despina::runtime
