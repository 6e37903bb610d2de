#pragma once

#include <string>
#include <string_view>

#include "despina/ir/function.h"

// The text form of the IR. Values are numbered in order of appearance, so equal functions print
// alike; with locations the text holds all there is to a function.
//
//     kernel "scale" (%0: ptr "x" divisibility 16, %1: i32 "n") {
//       %2: i32[128] = iota [0]
//       %3: i32[128] = broadcast %1
//       %4: i1[128] = cmp %2, %3 [lt]
//       ...
//       yield
//     }

namespace despina::ir {

enum class Locations : bool { Omit, Print };

std::string print(const Function& function, Locations locations = Locations::Omit);

/// One operation without its regions, numbered as `print` numbers it. For messages.
std::string print(const Function& function, const Op& op);

/// Reads what `print` wrote, and verifies it. Throws CompileError with the line at fault.
Function parse(std::string_view text);

}  // namespace despina::ir
