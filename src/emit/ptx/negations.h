#pragma once

#include <vector>

#include "despina/ir/function.h"

namespace despina::emit::nvptx {

/// For each value, whether the assembler might simplify it to minus some other integer. It unrolls
/// loops and tracks known bits, so any difference or product may turn out to be one, and whatever
/// is computed from that.
std::vector<bool> possible_negations(const ir::Function& function);

}  // namespace despina::emit::nvptx
