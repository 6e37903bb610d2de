#pragma once

#include <cstdint>
#include <span>

#include "despina/ir/type.h"

namespace despina::ir {

/// Turns a launch's bit patterns into the numbers that its tensor maps are evaluated on.
///
/// An H100 touches a map's base even for a box that lies wholly outside the extents. So a null
/// pointer, which is how an empty tensor comes, is replaced with one to another argument.
void map_arguments(std::span<const Scalar> types, std::span<const uint64_t> words,
                   std::span<int64_t> numbers);

}  // namespace despina::ir
