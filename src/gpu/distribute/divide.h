#pragma once

#include "analysis/ranges.h"
#include "ir/folder.h"

namespace despina::gpu {

/// A scalar and what is known of it.
struct Bounded {
  ir::Value value;
  analysis::Range range;
};

bool is_division(ir::Opcode code);

/// An integer quotient or remainder, by the cheapest means that the ranges allow. GPUs have no
/// instruction for either, and ptxas expands them in full even where the divisor is a constant.
ir::Value divide(ir::Folder& out, ir::Opcode code, Bounded dividend, Bounded divisor);

}  // namespace despina::gpu
