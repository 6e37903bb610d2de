#pragma once

#include <string>
#include <vector>

#include "despina/ir/function.h"

namespace despina::gpu {

/// Tells the user what the lowering chose for one operation, or what kept it from better.
struct Remark {
  ir::Location location;
  std::string text;

  friend bool operator==(const Remark&, const Remark&) = default;
};

using Remarks = std::vector<Remark>;

}  // namespace despina::gpu
