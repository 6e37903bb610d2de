#pragma once

#include <array>
#include <string_view>

#include "target/target.h"

namespace despina {

/// A way to multiply or copy that has an older one behind it. Each may build on those before it.
enum class Path : uint8_t {
  TuringMma,
  Tma,
  TensorMemory,
  // AMD's, and then one that both vendors have.
  BufferLoads,
  MatrixCore,
  Fp8,
  WaveCopies,  ///< With the reads that transpose.
  BlockScales,
  // NVIDIA's again.
  Clusters,
  BlockPairs,
};
constexpr std::array kPaths = {
    Path::TuringMma, Path::Tma,        Path::TensorMemory, Path::BufferLoads, Path::MatrixCore,
    Path::Fp8,       Path::WaveCopies, Path::BlockScales,  Path::Clusters,    Path::BlockPairs};

/// A set of them.
using Paths = unsigned;
constexpr Paths kAllPaths = (1U << kPaths.size()) - 1;

constexpr Paths only(Path path) {
  return 1U << static_cast<unsigned>(path);
}

/// Such as "tma".
std::string_view name_of(Path path);

/// Those that the target has.
Paths paths_of(const Target& target);

/// The target with the older paths in their place.
Target without(Target target, Paths paths);

/// Without the later paths, which must not take this one down with them in its self-test.
Target up_to(const Target& target, Path path);

}  // namespace despina
