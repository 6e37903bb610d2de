#pragma once

#include <string_view>

#include "despina/ir/function.h"

// Lets whoever works on the compiler watch its passes.

namespace despina::ir {

/// Whether DESPINA_PRINT_AFTER is "all", or names this pass in a list with commas.
bool is_traced(std::string_view pass);

/// Writes the text to the standard error, under a comment that names the pass.
void print_trace(std::string_view pass, std::string_view text);

/// Prints what a pass has made if it is traced, and verifies that if DESPINA_VERIFY is set.
void after_pass(std::string_view pass, const Function& function);

}  // namespace despina::ir
