#include "despina/ir/tensor_map.h"

#include <algorithm>
#include <bit>

#include "despina/error.h"

namespace despina::ir {
namespace {

using StepKind = LaunchValue::Kind;

bool is_leaf(StepKind kind) {
  return kind == StepKind::Constant || kind == StepKind::Parameter;
}

int64_t apply(StepKind kind, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  switch (kind) {
    case StepKind::Add: return static_cast<int64_t>(x + y);
    case StepKind::Sub: return static_cast<int64_t>(x - y);
    case StepKind::Mul: return static_cast<int64_t>(x * y);
    case StepKind::Min: return std::min(a, b);
    default: return std::max(a, b);
  }
}

}  // namespace

LaunchValue::LaunchValue(std::vector<Step> steps) : steps_(std::move(steps)) {
  int depth = 0;
  for (const Step& step : steps_) {
    depth += is_leaf(step.kind) ? 1 : -1;
    if (depth < 1) break;
  }
  if (depth != 1 || steps_.size() > kMaxSteps) {
    throw CompileError("a tensor map holds an expression that is malformed or too long");
  }
}

LaunchValue LaunchValue::parameter(size_t index) {
  return LaunchValue(std::vector<Step>{{Kind::Parameter, static_cast<int64_t>(index)}});
}

LaunchValue LaunchValue::combine(Kind kind, const LaunchValue& a, const LaunchValue& b) {
  std::vector<Step> steps = a.steps_;
  steps.insert(steps.end(), b.steps_.begin(), b.steps_.end());
  steps.push_back({kind});
  return LaunchValue(std::move(steps));
}

int64_t LaunchValue::evaluate(std::span<const int64_t> arguments) const {
  std::array<int64_t, kMaxSteps> stack;  // NOLINT(*-member-init): this runs in every launch.
  size_t depth = 0;
  for (const auto [kind, value] : steps_) {
    if (kind == Kind::Constant) {
      stack[depth++] = value;
    } else if (kind == Kind::Parameter) {
      ensure(static_cast<size_t>(value) < arguments.size(), "a tensor map names no parameter");
      stack[depth++] = arguments[value];
    } else {
      --depth;
      stack[depth - 1] = apply(kind, stack[depth - 1], stack[depth]);
    }
  }
  return stack[0];
}

void TensorMap::span_address_space() {
  constexpr int64_t kExtent = int64_t{1} << (kCoarseShift - kFineShift);
  axes.push_back({kExtent, int64_t{1} << kFineShift});
  axes.push_back({kExtent, int64_t{1} << kCoarseShift});
}

int TensorMap::box_bytes() const {
  int bytes = element_bytes;
  for (const Axis& axis : axes) bytes *= axis.box;
  return bytes;
}

bool TensorMap::is_well_formed() const {
  constexpr int64_t kLargestBox = 1 << 18;
  const bool has_element = element_bytes <= 8 && std::has_single_bit(unsigned(element_bytes));
  if (format > Format::PaddedFp4 || (pads_with_nan && format < Format::Float)) return false;
  if (!has_element || axes.empty() || axes.size() > kMaxRank) return false;
  if (format == Format::PaddedFp4 &&
      (element_bytes != 1 || axes[0].box != kPaddedRow || pads_with_nan || is_im2col)) {
    return false;
  }
  if (is_im2col && (axes.size() < 3 || is_described)) return false;
  int64_t bytes = element_bytes;
  for (const Axis& axis : axes) {
    const bool has_pixels = is_im2col && &axis == &axes[1];
    if (axis.box < 1 || axis.box > (has_pixels ? 1024 : 256)) return false;
    if (axis.step < 1 || axis.step > (is_im2col ? 8 : 1)) return false;
    bytes *= axis.box;
  }
  const int row = axes.front().box * element_bytes;
  const bool fills_swizzle = row == swizzle_bytes && (row == 32 || row == 64 || row == 128);
  return bytes <= kLargestBox && row % 16 == 0 && (swizzle_bytes == 0 || fills_swizzle);
}

TensorMap::Geometry TensorMap::evaluate(std::span<const int64_t> arguments) const {
  Geometry geometry{.base = static_cast<uint64_t>(base.evaluate(arguments))};
  geometry.is_valid = geometry.base % alignment() == 0;
  geometry.strides[0] = element_bytes;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const uint64_t extent = geometry.extents[axis] = axes[axis].extent.evaluate(arguments);
    if (extent == 0 || extent > uint64_t{1} << 32) geometry.is_valid = false;
    if (axis == 0) continue;
    const uint64_t stride = geometry.strides[axis] = axes[axis].stride.evaluate(arguments);
    if (stride % alignment() != 0 || stride >= uint64_t{1} << 40) geometry.is_valid = false;
  }
  if (format == Format::PaddedFp4 && geometry.extents[0] % kPaddedRow != 0) {
    geometry.is_valid = false;
  }
  return geometry;
}

}  // namespace despina::ir
