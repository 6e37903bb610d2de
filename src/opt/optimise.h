#pragma once

#include <span>
#include <string_view>

#include "despina/ir/function.h"

namespace despina::opt {

struct Pass {
  std::string_view name;
  void (*run)(ir::Function&);
};

/// Those that `optimise` runs, in their order.
std::span<const Pass> passes();

/// Runs the passes over Tile IR that every compiled target wants.
void optimise(ir::Function& function);

}  // namespace despina::opt
