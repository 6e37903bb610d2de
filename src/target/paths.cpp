#include "target/paths.h"

namespace despina {

std::string_view name_of(Path path) {
  constexpr std::array<std::string_view, kPaths.size()> kNames = {
      "mma.sync", "tma", "tcgen05",     "buffer_load", "matrix_core",
      "fp8",      "lds", "block_scale", "cluster",     "pair"};
  return kNames.at(static_cast<size_t>(path));
}

Paths paths_of(const Target& target) {
  const auto if_so = [](bool has_it, Path path) { return has_it ? only(path) : 0; };
  const AmdFeatures& amd = target.amd;
  return if_so(target.warp_mma && !target.wide_mma, Path::TuringMma) |
         if_so(target.tma, Path::Tma) | if_so(target.tensor_memory, Path::TensorMemory) |
         if_so(amd.loads_from_buffers, Path::BufferLoads) |
         if_so(amd.has_matrix_core(), Path::MatrixCore) |
         if_so(amd.fp8 != AmdFeatures::Fp8::None, Path::Fp8) |
         if_so(amd.copies_by_waves, Path::WaveCopies) |
         if_so(target.block_scales || amd.scales_products, Path::BlockScales) |
         if_so(target.most_cluster > 1, Path::Clusters) |
         if_so(target.block_pairs, Path::BlockPairs);
}

Target without(Target target, Paths paths) {
  const auto loses = [&](Path path) { return (paths & paths_of(target) & only(path)) != 0; };
  AmdFeatures& amd = target.amd;
  if (loses(Path::TuringMma)) target.warp_mma = target.load_matrix = false;
  if (loses(Path::Tma)) target.tma = false;
  if (loses(Path::TensorMemory)) target.tensor_memory = target.block_scales = false;
  if (loses(Path::BufferLoads)) amd.loads_from_buffers = false;
  if (loses(Path::MatrixCore)) amd.runs = {};
  if (loses(Path::Fp8)) amd.fp8 = AmdFeatures::Fp8::None;
  if (loses(Path::WaveCopies))
    target.async_copy = amd.copies_by_waves = amd.transposes_reads = false;
  if (loses(Path::BlockScales)) target.block_scales = amd.scales_products = false;
  if (loses(Path::Clusters)) target.most_cluster = 1;
  target.multicast &= target.tma && target.most_cluster > 1;
  target.block_pairs &= target.multicast && target.tensor_memory && !loses(Path::BlockPairs);
  amd.scales_products &= amd.has_matrix_core() && amd.fp8 != AmdFeatures::Fp8::None;
  return target;
}

Target up_to(const Target& target, Path path) {
  return without(target, ~(2 * only(path) - 1));
}

}  // namespace despina
