#pragma once

#include <string_view>

#include "ir/folder.h"

namespace despina::emit {

/// A function of libdevice as a few of the IR's own operations. Gives nothing for one that takes a
/// math library, or a rounding that the IR lacks.
ir::Value spell_out_library_call(ir::Folder& out, std::string_view name, const ir::Values& in,
                                 ir::Scalar result);

}  // namespace despina::emit
