#pragma once

#include <cstdint>
#include <vector>

#include "despina/ir/function.h"

namespace despina::cpu {

/// What becomes of a tile that can be computed element by element.
enum class Fate : uint8_t {
  Unused,
  Fused,       ///< Computed inside each loop that needs it: there is only one, or it is cheap.
  Kept,        ///< Written to scratch memory by the first loop that needs it.
  KeptAtOnce,  ///< Written to scratch memory where it is defined.
};

/// Whether the results are tiles that can be computed element by element: loads included.
bool is_deferrable(const ir::Function& function, const ir::Op& op);

/// The fate of each result of a deferrable operation, by its id.
std::vector<Fate> plan_fates(const ir::Function& function);

}  // namespace despina::cpu
