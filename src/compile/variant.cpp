#include "compile/variant.h"

#include <algorithm>

namespace despina::compile {
namespace {

/// Half of what 32 bits count. The rest is for padding past the end, and for indices of packed
/// values, which are halved on their way to an address.
constexpr uint64_t kMostNarrowSteps = uint64_t{1} << 30;

bool meet(const Storage& a, const Storage& b) {
  return std::max(a.begin, b.begin) < std::min(a.end, b.end);
}

}  // namespace

Extent extent_of(uintptr_t address, std::span<const int64_t> shape, const int64_t* strides,
                 int64_t stride_bytes, int64_t element_bytes) {
  auto dense = static_cast<uint64_t>(element_bytes);
  Storage reach{address, address + dense};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    // An empty view still reaches its base.
    if (shape[axis] == 0) return {{address, address == 0 ? 0 : address + 1}};
    dense *= shape[axis];
    if (strides == nullptr) continue;
    const uint64_t span = static_cast<uint64_t>(shape[axis] - 1) * strides[axis] * stride_bytes;
    (strides[axis] < 0 ? reach.begin : reach.end) += span;
  }
  if (strides == nullptr) reach.end = address + dense;
  return {reach, std::max<uint64_t>(reach.end - reach.begin, dense)};
}

Variant variant_for(const analysis::Effects& effects, std::span<const PlacedArgument> arguments) {
  // What a loaded pointer leads to may be of any size.
  Variant variant{.wide_offsets = effects.reaches_elsewhere};
  const auto is_used = [&](uint32_t word) { return effects.reads[word] || effects.writes[word]; };
  for (const PlacedArgument& one : arguments) {
    if (!is_used(one.word)) continue;
    variant.wide_offsets |= one.extent.bytes > kMostNarrowSteps * effects.steps[one.word];
    const auto conflicts = [&](const PlacedArgument& other) {
      return &other != &one && meet(one.extent.reach, other.extent.reach) && is_used(other.word) &&
             (effects.writes[one.word] || effects.writes[other.word]);
    };
    if (std::ranges::any_of(arguments, conflicts)) variant.overlapping.push_back(one.word);
  }
  std::ranges::sort(variant.overlapping);
  return variant;
}

}  // namespace despina::compile
