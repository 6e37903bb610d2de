#pragma once

#include <string>
#include <vector>

#include "despina/ir/function.h"
#include "despina/options.h"
#include "target/target.h"

namespace despina::gpu {

/// Tells the user what the lowering chose for one operation, or what kept it from better.
struct Remark {
  ir::Location location;
  std::string text;

  friend bool operator==(const Remark&, const Remark&) = default;
};

using Remarks = std::vector<Remark>;

/// All that a pass is given beside its function. What one pass tells another is in the IR.
struct Context {
  Target target;
  Options options;
  Remarks* remarks = nullptr;  ///< Null if nobody asked.

  const Tuning& tuning() const { return target.tuning(); }
  void remark(ir::Location location, std::string text) const {
    if (remarks != nullptr) remarks->push_back({location, std::move(text)});
  }
};

}  // namespace despina::gpu
