#include "backend/nvidia/kernel.h"

#include <algorithm>
#include <array>

#include "backend/nvidia/assembler.h"
#include "backend/nvidia/map_anchor.h"
#include "backend/nvidia/self_tests.h"
#include "backend/nvidia/tensor_maps.h"
#include "backend/resources.h"
#include "gpu/tensor_memory.h"
#include "ir/cluster.h"
#include "ir/hidden_arguments.h"

namespace despina::backend::nvidia {
namespace {

/// A kernel that wants more dynamic shared memory than this must ask first.
constexpr int kDefaultSharedLimit = 48 * 1024;

int resident_programs(Function function, const Code& code, int device) {
  int occupancy = 0;
  driver().check(driver().cuda().occupancy(&occupancy, function, code.threads, code.shared_bytes),
                 "count the programs that fit at once");
  // The driver does not count tensor memory.
  if (code.tensor_columns != 0)
    occupancy = std::min(occupancy, gpu::kTmemColumns / code.tensor_columns);
  return std::max(occupancy, 1) * driver().property(device, DeviceProperty::Multiprocessors);
}

/// Larger clusters must be asked for too.
constexpr int kPortableCluster = 8;

LaunchConfig config_of(const Code& code, const Grid& blocks, Stream stream,
                       std::span<LaunchAttribute> attributes) {
  const auto size = [](auto count) { return static_cast<unsigned>(count); };
  return {
      .grid = {size(blocks[0]), size(blocks[1]), size(blocks[2])},
      .block = {size(code.threads), 1, 1},
      .shared_bytes = size(code.shared_bytes),
      .stream = stream,
      .attributes = attributes.data(),
      .attribute_count = size(attributes.size()),
  };
}

/// A cluster lies within one group of multiprocessors, so some of those may stay idle.
int resident_clusters(Function function, const Code& code) {
  const CudaCalls& cuda = driver().cuda();
  if (cuda.cluster_occupancy == nullptr) throw ToolError("clusters need CUDA 11.8 or later");
  LaunchAttribute size{LaunchAttributeId::Cluster, {code.blocks, 1, 1}};
  const LaunchConfig config = config_of(code, {code.blocks, 1, 1}, nullptr, {&size, 1});
  int clusters = 0;
  driver().check(cuda.cluster_occupancy(&clusters, function, &config),
                 "count the clusters that fit at once");
  if (clusters != 0) return clusters;
  throw OutOfResources("blocks in a cluster", code.blocks, code.blocks / 2,
                       "This GPU cannot hold them at once. Use fewer num_ctas.");
}

}  // namespace

CudaKernel::CudaKernel(Code code, LaunchFlags flags, std::string image)
    : GpuKernel(code.entry, code.architecture, code.threads),
      code_(std::move(code)),
      flags_(flags),
      image_(std::move(image)) {}

bool CudaKernel::suits(const std::string& target) const {
  // PTX may suit a later GPU, which its driver decides.
  return target.starts_with("sm_");
}

Module CudaKernel::load_module(int device) const {
  require_shared_memory(code_.shared_bytes,
                        driver().property(device, DeviceProperty::SharedMemoryPerBlock),
                        code_.shared_uses);
  require_working_paths(code_, device);
  const std::string image = image_.empty() ? loadable_image(code_) : image_;
  JitOptions options(code_);
  Module module = nullptr;
  options.check(driver().cuda().load_module(&module, image.c_str(), JitOptions::kCount,
                                            options.names(), options.values()));
  return module;
}

void CudaKernel::prepare(Loaded& loaded, int device) const {
  if (code_.shared_bytes > kDefaultSharedLimit) {
    const Result result = driver().cuda().configure_function(
        loaded.function, FunctionAttribute::MaxDynamicShared, code_.shared_bytes);
    driver().check(result, "reserve shared memory for " + code_.entry);
  }
  if (code_.is_persistent) {
    loaded.resident_programs = resident_programs(loaded.function, code_, device);
  }
  if (code_.blocks > kPortableCluster) {
    const Result result = driver().cuda().configure_function(
        loaded.function, FunctionAttribute::AllowsLargeClusters, 1);
    driver().check(result, "allow large clusters for " + code_.entry);
  }
  if (code_.blocks > 1) {
    loaded.resident_programs =
        std::min(resident_clusters(loaded.function, code_),
                 (loaded.resident_programs + code_.blocks - 1) / code_.blocks);
  }
  if (code_.has_anchor) loaded.anchor = map_anchor(loaded.context, device);
}

std::vector<void*>& CudaKernel::complete(Launch& launch, const Loaded& loaded) const {
  if (code_.is_split) ir::double_grid(launch);
  if (code_.has_anchor || code_.is_persistent) {
    if (code_.has_anchor && loaded.anchor == 0) throw NeedsPlainKernel("tensor maps do not work");
    thread_local std::vector<uint64_t> words;
    ir::add_hidden_arguments(launch, loaded.anchor, loaded.resident_programs, words);
  }
  if (code_.blocks > 1) ir::count_blocks(launch, code_.blocks);
  std::vector<void*>& parameters = addresses_of(launch.arguments);
  if (!code_.tensor_maps.empty()) append_tensor_maps(code_, launch.arguments, parameters);
  return parameters;
}

void CudaKernel::rehearse(const Launch& given) const {
  const Gpu gpu{driver(), given.device};
  const ContextScope scope(gpu);
  Launch launch = given;
  complete(launch, loaded_in(scope.context(), gpu));
}

void CudaKernel::launch(const Launch& given) const {
  const Driver& api = driver();
  const Gpu gpu{api, given.device};
  const ContextScope scope(gpu);
  const Loaded& loaded = loaded_in(scope.context(), gpu);
  Launch launch = given;
  std::vector<void*>& parameters = complete(launch, loaded);
  // PTX that Triton wrote, given as an override, takes two more pointers and may leave them null.
  uint64_t null = 0;
  parameters.insert(parameters.end(), 2, &null);

  const auto [x, y, z] = launch.grid;
  const Result result =
      flags_.cooperative || flags_.dependent || code_.joined > 1
          ? launch_with_flags(loaded.function, launch, parameters.data())
          : api.cuda().launch(loaded.function, x, y, z, code_.threads, 1, 1, code_.shared_bytes,
                              launch.stream, parameters.data(), nullptr);
  if (result != kSuccess) explain_failure(result, launch.grid);
  loaded.owner->note_launch(launch.stream);
}

Result CudaKernel::launch_with_flags(Function function, const Launch& launch,
                                     void** parameters) const {
  const CudaCalls& cuda = driver().cuda();
  if (cuda.launch_with == nullptr) {
    throw ToolError("launch_cooperative_grid and launch_pdl need a driver for CUDA 11.8 or later");
  }
  std::array<LaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (flags_.cooperative) attributes[count++] = {LaunchAttributeId::Cooperative, {1}};
  if (flags_.dependent) attributes[count++] = {LaunchAttributeId::ProgrammaticSerialization, {1}};
  // Fewer blocks fit at once in clusters, and a cooperative grid counts on all of them.
  if (code_.joined > 1 && !flags_.cooperative) {
    const int size = ir::cluster_for(code_.joined, launch.grid[0]);
    attributes[count++] = {LaunchAttributeId::Cluster, {size, 1, 1}};
  }
  const LaunchConfig config =
      config_of(code_, launch.grid, launch.stream, {attributes.data(), count});
  return cuda.launch_with(&config, function, parameters, nullptr);
}

}  // namespace despina::backend::nvidia
