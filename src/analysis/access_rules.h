#pragma once

#include <optional>
#include <vector>

#include "analysis/access.h"
#include "analysis/ranges.h"

// What each operation does to the facts of the access analysis.

namespace despina::analysis {

/// The largest power of two that divides `value`, up to a limit at which products cannot overflow.
int64_t lowest_bit(int64_t value);

/// The sign-extended bits of a value that is a Constant.
std::optional<int64_t> constant_of(const ir::Function& function,
                                   const std::vector<const ir::Op*>& definitions, ir::Value value);

/// The `d` of a difference that is `x - x / d * d`, and so a remainder; or none.
ir::Value spelt_divisor(const std::vector<const ir::Op*>& definitions, const ir::Op& difference);

/// Facts that hold for any value of the type.
Facts unknown_facts(ir::Type type);

/// Facts that hold for a value that may be either of two.
Facts either(const Facts& a, const Facts& b);

struct KnownSoFar {
  const ir::Function& function;
  const std::vector<const ir::Op*>& definitions;
  const std::vector<Facts>& facts;
  const RangeAnalysis& ranges;
};

/// For any operation but a loop or a branch.
Facts result_facts(const KnownSoFar& known, const ir::Op& op, ir::Type type);

}  // namespace despina::analysis
