#pragma once

#include "opt/folder.h"
#include "opt/ranges.h"

namespace despina::gpu {

/// A scalar and what is known of it.
struct Bounded {
  ir::Value value;
  opt::Range range;
};

bool is_division(ir::Opcode code);

/// An integer quotient or remainder, by the cheapest means that the ranges allow. GPUs have no
/// instruction for either, and ptxas expands them in full even where the divisor is a constant.
ir::Value divide(opt::Folder& out, ir::Opcode code, Bounded dividend, Bounded divisor);

}  // namespace despina::gpu
