#pragma once

#include "despina/ir/function.h"

namespace despina::ir {

/// Whether the operation only renumbers or repeats its operands' elements.
bool is_view(Opcode code);
/// For a view or a Reduce: from the flat index of a result to that of an operand.
BitMap operand_bits(const Function& function, const Op& op);

/// The layout in which a view needs its operands, to give its result in `layout`.
Layout operand_layout(const Function& function, const Op& view, const Layout& layout);

}  // namespace despina::ir
