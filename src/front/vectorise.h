#pragma once

#include "front/program.h"

namespace despina::front {

/// Adds the work of `region`, which is written for scalars, for every element of `arguments` at
/// once, and returns what it yields. Both sides of a branch run, a loop runs until its last element
/// is done, and memory is touched only for the elements that would have got there.
ir::Values vectorise(Program& program, const ir::Region& region, const ir::Values& arguments);

}  // namespace despina::front
