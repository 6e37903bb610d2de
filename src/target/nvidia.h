#pragma once

#include <array>
#include <span>
#include <string_view>

#include "target/target.h"

// NVIDIA's GPUs, and the parts of them that Despina has never run on.

namespace despina {

/// GPUs that have the same kinds of instruction.
enum class Family : uint8_t { Turing, Ampere, Hopper, Blackwell, BlackwellRtx };

struct NvidiaGpu {
  int capability;
  int first_ptx;   ///< The first version that names it, times ten.
  int shared_kib;  ///< The most that one program can opt in to.
  Family family;
  bool tensor_memory_i8 = false;
};

/// By rising capability. A GPU that is missing runs the text of the one before it.
std::span<const NvidiaGpu> nvidia_gpus();

/// A way to multiply or copy that has an older one behind it. Each may build on those before it.
enum class Path : uint8_t { TuringMma, Tma, TensorMemory, BlockScales };
constexpr std::array kPaths = {Path::TuringMma, Path::Tma, Path::TensorMemory, Path::BlockScales};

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

/// Those that must pass a self-test on such a GPU, since Despina has run on none of its family.
Paths untried_paths(int capability);

/// The target with the older paths in their place.
Target without(Target target, Paths paths);

}  // namespace despina
