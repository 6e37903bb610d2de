#include "target/nvidia.h"

#include <string>

#include "despina/error.h"

namespace despina {
namespace {

constexpr NvidiaGpu kGpus[] = {
    {75, 70, 64, Family::Turing},
    {80, 70, 163, Family::Ampere},
    {86, 71, 99, Family::Ampere},
    {87, 74, 163, Family::Ampere},
    {88, 90, 99, Family::Ampere},
    {89, 78, 99, Family::Ampere},
    {90, 78, 227, Family::Hopper},
    {100, 86, 227, Family::Blackwell, true},
    {103, 88, 227, Family::Blackwell},
    {107, 94, 227, Family::Blackwell},
    {110, 90, 227, Family::Blackwell, true},
    {120, 87, 99, Family::BlackwellRtx},
    {121, 88, 99, Family::BlackwellRtx},
};

const NvidiaGpu& nearest_gpu(int capability) {
  const NvidiaGpu* nearest = nullptr;
  for (const NvidiaGpu& gpu : kGpus) {
    if (gpu.capability <= capability) nearest = &gpu;
  }
  if (nearest == nullptr) {
    throw CompileError("Despina needs an NVIDIA GPU of sm_75 (Turing) or later, not sm_" +
                       std::to_string(capability));
  }
  return *nearest;
}

}  // namespace

std::span<const NvidiaGpu> nvidia_gpus() {
  return kGpus;
}

Target nvidia_target(int capability, int ptx_limit) {
  const NvidiaGpu& gpu = nearest_gpu(capability);
  const auto accepts = [&](int version) { return ptx_limit == 0 || ptx_limit >= version; };
  // These instructions exist only under the GPU's own name, as in sm_100a.
  const auto is_named = [&](Family family) {
    return gpu.family == family && gpu.capability == capability && accepts(gpu.first_ptx);
  };
  Target target;
  target.capability = capability;
  target.ptx_limit = ptx_limit;
  target.shared_limit = gpu.shared_kib * 1024;
  target.wide_mma = target.async_copy = gpu.family != Family::Turing;
  if (gpu.family == Family::Turing) target.resident_threads = 1024;
  target.wgmma = is_named(Family::Hopper) && accepts(80);
  target.tensor_memory = is_named(Family::Blackwell);
  target.tensor_memory_i8 = gpu.tensor_memory_i8;
  target.reduces_in_loads = target.tensor_memory && capability > 100;
  target.tma = target.wgmma || target.tensor_memory || is_named(Family::BlackwellRtx);
  target.block_scales = (target.tensor_memory && accepts(88)) || is_named(Family::BlackwellRtx);
  if (target.tma) target.most_cluster = gpu.family == Family::BlackwellRtx ? 8 : 16;
  target.multicast = target.wgmma || target.tensor_memory;
  target.block_pairs = target.tensor_memory;
  target.store_matrix = capability >= 90;
  target.fp8_mma = capability >= 89 && accepts(84);
  return target;
}

Paths untried_paths(int capability) {
  const Family family = nearest_gpu(capability).family;
  if (family == Family::Ampere || family == Family::Hopper) return 0;
  return paths_of(nvidia_target(capability));
}

}  // namespace despina
