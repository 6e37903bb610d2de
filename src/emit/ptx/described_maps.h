#pragma once

#include <map>
#include <vector>

#include "despina/ir/function.h"
#include "emit/ptx/code.h"

// Tensor maps that a kernel builds for itself. TMA reads a map from global memory, so the module
// has a pool of slots, each with room for all of them. A thread claims one when it first describes
// a map, and frees it as it ends. So they need nothing of the launch, whoever makes that.

namespace despina::emit::nvptx {

class Kernel;

struct DescribedMaps {
  /// The registers in which a thread remembers what its copy of a map holds.
  struct Memory {
    int place = 0;  ///< Within a slot.
    Operand is_written;
    std::vector<Operand> fields;  ///< None for those that never change.
  };

  std::map<int64_t, Memory> maps;
  int slot_count = 0;
  Operand slot;  ///< Its number, or -1.
};

void declare_described_maps(Kernel& kernel);
void write_description(Kernel& kernel, const ir::Op& op);
/// The generic address of this thread's copy.
Operand described_map_address(Kernel& kernel, int64_t map);
/// For a thread that is about to end.
void release_described_maps(Kernel& kernel);

}  // namespace despina::emit::nvptx
