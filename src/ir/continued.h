#pragma once

#include <string_view>

#include "despina/ir/function.h"

namespace despina::ir {

/// The text of each piece of a product or a store but the last. The next such operation in the
/// region is another piece. Dropping the text is always safe.
constexpr std::string_view kContinued = "continued";

inline bool is_continued(const Op& op) {
  return (is_product(op.code) || op.code == Opcode::Store) && op.text == kContinued;
}

}  // namespace despina::ir
