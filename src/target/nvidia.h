#pragma once

#include <span>

#include "target/paths.h"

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

/// Those that must pass a self-test on such a GPU, since Despina has run on none of its family.
Paths untried_paths(int capability);

}  // namespace despina
