#pragma once

#include <string_view>
#include <vector>

#include "gpu/context.h"

namespace despina::gpu {

/// Turns optimised Tile IR into Scheduled IR, with its layouts and its shared memory laid out. That
/// may exceed the target's limit if no strategy fits; a device says so, on loading.
ir::Function schedule(ir::Function tiles, const Target& target, const Options& options,
                      Remarks* remarks = nullptr);

/// The same, and on to Thread IR with every barrier placed. Both fill `remarks`, if given.
ir::Function lower(ir::Function tiles, const Target& target, const Options& options,
                   Remarks* remarks = nullptr);

/// In the order in which they run.
std::vector<std::string_view> pass_names();

/// Runs one pass alone. Throws CompileError if there is none of that name, or if the function is
/// not in the form that it takes.
void run_pass(std::string_view name, ir::Function& function, const Target& target,
              const Options& options);

}  // namespace despina::gpu
