#include "backend/opencl/kernel.h"

#include <array>
#include <mutex>
#include <stdexcept>

#include "backend/opencl/device.h"
#include "backend/resources.h"
#include "backend/staging.h"
#include "emit/spirv.h"

namespace despina::backend::opencl {
namespace {

using Owned = std::unique_ptr<void, Status (*)(Handle)>;

class DeviceMemory final : public OtherMemory {
 public:
  explicit DeviceMemory(const Device& device) : device_(device) {}
  ~DeviceMemory() override {
    for (const uintptr_t block : blocks_) device_.api.release(device_.context, block);
  }

  uintptr_t allocate(size_t size) override {
    constexpr uint64_t kReadWrite = 1;
    const uintptr_t block = device_.api.allocate(device_.context, kReadWrite, size, 0);
    if (block == 0) {
      throw ToolError("OpenCL could not allocate " + std::to_string(size) + " bytes on " +
                      device_.name);
    }
    return blocks_.emplace_back(block);
  }

  void copy(uintptr_t to, uintptr_t from, size_t size) override {
    if (size != 0)
      check(device_.api.copy(device_.queue, 1, to, from, size, 0, nullptr, nullptr), "copy");
  }

 private:
  const Device& device_;
  std::vector<uintptr_t> blocks_;
};

Owned build(const Device& device, const emit::Spirv& spirv, const std::string& name) {
  constexpr uint32_t kBuildLog = 0x1183;
  const Api& api = device.api;
  Status status = 0;
  const Owned program(api.create_program(device.context, spirv.words.data(),
                                         spirv.words.size() * sizeof(uint32_t), &status),
                      api.release_program);
  check(status, "read the SPIR-V of " + name);
  const char* const flags = device.divides_exactly ? "-cl-fp32-correctly-rounded-divide-sqrt" : "";
  if (api.build(program.get(), 1, &device.id, flags, nullptr, nullptr) != 0) {
    size_t size = 0;
    api.build_info(program.get(), device.id, kBuildLog, 0, nullptr, &size);
    std::string log(size, '\0');
    api.build_info(program.get(), device.id, kBuildLog, size, log.data(), nullptr);
    throw ToolError(device.name + " could not build " + name + ":\n" + log);
  }
  Owned kernel(api.create_kernel(program.get(), emit::kSpirvEntry, &status), api.release_kernel);
  check(status, "find the kernel " + name);
  return kernel;
}

class OpenClKernel final : public Kernel {
 public:
  OpenClKernel(const ir::Function& threads, emit::Spirv spirv, std::vector<bool> writes)
      : device_(opencl::device()),
        kernel_(build(device_, spirv, threads.name)),
        name_(threads.name),
        threads_(threads.threads),
        parameters_(threads.parameters),
        writes_(std::move(writes)),
        faults_(std::move(spirv.faults)) {
    for (const ir::Value argument : threads.body.arguments)
      types_.push_back(threads.scalar(argument));
  }

  void launch(const Launch& launch) const override {
    std::vector<StagedArgument> staged;
    for (size_t i = 0; i < types_.size(); ++i) {
      if (types_[i] != ir::Scalar::Ptr || launch.arguments[i] == 0) continue;
      if (launch.storage[i].begin == 0) {
        throw std::invalid_argument("argument `" + parameters_[i].name + "` of " + name_ +
                                    " cannot be copied: its size is unknown");
      }
      staged.push_back({i, writes_[i]});
    }
    DeviceMemory memory(device_);
    run_on_copies(launch, memory, staged, [&](const Launch& moved) { run(moved, memory); });
  }

  bool checks_accesses() const override { return true; }

 private:
  void run(const Launch& launch, DeviceMemory& memory) const {
    uint32_t fault = 0;
    const auto on_host = reinterpret_cast<uintptr_t>(&fault);
    const uintptr_t on_device = faults_.empty() ? 0 : memory.allocate(sizeof fault);
    if (on_device != 0) memory.copy(on_device, on_host, sizeof fault);
    enqueue(launch, on_device);
    check(device_.api.finish(device_.queue), "run " + name_);
    if (on_device != 0) memory.copy(on_host, on_device, sizeof fault);
    if (fault != 0) throw KernelFault(faults_.at(fault - 1));
  }

  void enqueue(const Launch& launch, uintptr_t status) const {
    const Api& api = device_.api;
    // The arguments are part of the kernel object until the launch is in the queue.
    const std::scoped_lock lock(mutex_);
    uint32_t index = 0;
    for (const ir::Scalar type : types_) {
      const uint64_t& word = launch.arguments[index];
      check(type == ir::Scalar::Ptr
                ? api.set_pointer(kernel_.get(), index, word)
                : api.set_value(kernel_.get(), index, ir::byte_width(type), &word),
            "pass an argument");
      ++index;
    }
    if (status != 0) check(api.set_pointer(kernel_.get(), index, status), "pass an argument");

    const std::array<size_t, 3> local = {threads_, 1, 1};
    std::array<size_t, 3> global{};
    for (size_t axis = 0; axis < global.size(); ++axis)
      global[axis] = local[axis] * launch.grid[axis];
    check(api.launch(device_.queue, kernel_.get(), 3, nullptr, global.data(), local.data(), 0,
                     nullptr, nullptr),
          "launch " + name_);
  }

  const Device& device_;
  Owned kernel_;
  std::string name_;
  size_t threads_;
  std::vector<ir::Parameter> parameters_;
  std::vector<ir::Scalar> types_;
  std::vector<bool> writes_;
  std::vector<KernelFault> faults_;
  mutable std::mutex mutex_;
};

}  // namespace

std::unique_ptr<Kernel> kernel_of(const ir::Function& threads, const Options& options,
                                  std::vector<bool> writes) {
  const Device& device = opencl::device();
  require_shared_memory(threads.shared_bytes(), device.local_bytes,
                        describe_shared_memory(threads));
  if (threads.threads > device.most_threads) {
    throw OutOfResources("threads", threads.threads, device.most_threads, "Use fewer num_warps.");
  }
  emit::Spirv spirv = emit::spirv(threads, options, device.divides_exactly);
  if (spirv.uses_f64 && !device.has_f64) {
    throw CompileError(threads.name + " needs f64, which " + device.name + " lacks");
  }
  return std::make_unique<OpenClKernel>(threads, std::move(spirv), std::move(writes));
}

}  // namespace despina::backend::opencl
