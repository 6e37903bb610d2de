#include <algorithm>

#include "analysis/access_rules.h"
#include "gpu/plan/tma_tile.h"

namespace despina::gpu {

using namespace ir;

namespace {

using analysis::AxisBits;
using analysis::Bound;
using analysis::Condition;

class TmaTileFinder {
 public:
  TmaTileFinder(const Function& function, const Definitions& definitions,
                const analysis::AccessAnalysis& facts)
      : function_(function),
        definitions_(definitions),
        facts_(facts),
        reader_(function, definitions) {}

  TmaSearch find(const Op& access) {
    const auto refuse = [](std::string_view why) { return TmaSearch{.refusal = why}; };
    tile_.pointer = access.operands[0];
    is_store_ = access.code == Opcode::Store;
    const Type type = function_.type(access.operands[2]);
    if (!type.is_tile()) return refuse("it is a scalar");
    const AccessShape shape = access_shape(function_, facts_, access);
    tile_.element_bytes = shape.element_bytes;
    const uint32_t columns = type.axis_mask(shape.axis);
    const AxisBits bits = {columns, static_cast<uint32_t>(type.size() - 1) & ~columns};
    for (size_t axis = 0; axis < 2; ++axis) {
      tile_.axes[axis].size = int64_t{1} << std::popcount(bits[axis]);
    }
    const int row_bytes = swizzled_row_bytes(type, shape.axis);
    if (facts_[tile_.pointer].axes[shape.axis].divisibility < kVectorBytes) {
      return refuse("a pointer, offset or stride is not known to be a multiple of 16 bytes");
    }
    if (!has_fair_panels(row_bytes)) return refuse("its rows are too short or too few");
    if (!read_strides(bits)) return refuse("its rows are not contiguous and evenly spaced");
    if (!read_mask(access.operands[1], bits))
      return refuse("its mask does more than cut off edges");
    const bool mask_is_aligned = shape.vector_bytes() == kVectorBytes;
    if (is_store_ && !can_be_stored(mask_is_aligned))
      return refuse("its rows may end within 16 bytes, or an index may be negative");
    if (!describe_map(row_bytes, mask_is_aligned)) {
      return refuse("its stride or an unaligned 32-bit bound does not follow from the arguments");
    }
    tile_.map.swizzle_bytes = is_swizzled(type, shape.axis) ? row_bytes : 0;
    return {tile_};
  }

 private:
  /// Each panel takes an instruction, so many thin ones are far slower than plain copies.
  bool has_fair_panels(int row_bytes) const {
    const int64_t panels = tile_.axes[0].size * tile_.element_bytes / row_bytes;
    const int64_t rows = tile_.axes[1].size;
    return row_bytes >= kVectorBytes && (rows >= 8 || panels == 1 || (rows == 1 && panels <= 4));
  }

  bool read_strides(AxisBits bits) {
    const auto columns = reader_.stride_of(tile_.pointer, bits[0]);
    const auto rows = reader_.stride_of(tile_.pointer, bits[1]);
    if (!columns || !columns->is(tile_.element_bytes) || !rows) return false;
    tile_.row_stride = rows->constant;
    tile_.row_factors = rows->factors;
    return true;
  }

  std::optional<int64_t> constant_of(Value value) const {
    return analysis::constant_of(function_, definitions_, value);
  }

  bool read_mask(Value mask, AxisBits bits) {
    const auto is_gate = [&](const Condition& part) {
      return constant_of(part.mask) || part.bits == AxisBits{};
    };
    return std::ranges::all_of(reader_.conditions_of(mask, bits, is_gate),
                               [&](const Condition& part) {
                                 if (!is_gate(part))
                                   return part.bound && read_bound(part, *part.bound);
                                 if (constant_of(part.mask) != -1) tile_.gates.push_back(part.mask);
                                 return true;
                               });
  }

  bool read_bound(const Condition& part, const Bound& bound) {
    if (!bound.is_unsigned) return read_order(part.mask, bound, part.bits);
    return facts_[bound.limit].non_negative && read_order(part.mask, bound, part.bits) &&
           read_sign(part.mask, bound.index, part.bits);
  }

  /// The axis along which the value counts up by one, if it is the same along the other.
  std::optional<size_t> counting_axis(Value value, AxisBits bits) {
    const auto columns = reader_.stride_of(value, bits[0]);
    const auto rows = reader_.stride_of(value, bits[1]);
    if (!columns || !rows) return std::nullopt;
    if (columns->is(1) && rows->is(0)) return 0;
    return rows->is(1) && columns->is(0) ? std::optional<size_t>(1) : std::nullopt;
  }

  bool read_order(Value mask, const Bound& order, AxisBits bits) {
    if (reader_.uniform(order.limit)) {
      const auto axis = counting_axis(order.index, bits);
      if (axis) tile_.axes[*axis].bounds.push_back(order);
      return axis.has_value();
    }
    return constant_of(order.index) == 0 && order.is_inclusive &&
           read_sign(mask, order.limit, bits);
  }

  /// For a mask that is false where the index is negative.
  bool read_sign(Value mask, Value index, AxisBits bits) {
    if (facts_[index].non_negative) return true;
    const auto axis = counting_axis(index, bits);
    if (!axis) return false;
    // An aligned run is negative as a whole or not at all, so its first element decides.
    const int64_t size = tile_.axes[*axis].size;
    const bool is_aligned =
        std::ranges::any_of(facts_[index].axes, [&](const analysis::AxisFacts& along) {
          return along.contiguity >= size && along.divisibility >= size;
        });
    if (is_store_ && is_aligned) {
      tile_.gates.push_back(mask);
    } else {
      not_negative_[*axis].push_back(index);
    }
    return true;
  }

  std::optional<LaunchValue> launch_value(Value value) {
    using Kind = LaunchValue::Kind;
    if (const auto constant = constant_of(value)) return LaunchValue(*constant);
    const Values& parameters = function_.body.arguments;
    if (const auto found = std::ranges::find(parameters, value); found != parameters.end()) {
      return LaunchValue::parameter(found - parameters.begin());
    }
    const Op* op = definitions_[value.id];
    if (op == nullptr || --launch_budget_ < 0) return std::nullopt;
    const auto combine = [&](Kind kind) -> std::optional<LaunchValue> {
      // The launch computes in 64 bits.
      const bool is_exact = kind == Kind::Min || kind == Kind::Max ||
                            is_marked(*op, Arithmetic::Bounded) ||
                            function_.scalar(value) == Scalar::I64;
      if (!is_exact) return std::nullopt;
      const auto a = launch_value(op->operands[0]);
      const auto b = launch_value(op->operands[1]);
      return a && b ? std::optional(LaunchValue::combine(kind, *a, *b)) : std::nullopt;
    };
    switch (op->code) {
      case Opcode::Broadcast:
      case Opcode::Hint: return launch_value(op->operands[0]);
      case Opcode::SExt:
        if (function_.scalar(op->operands[0]) == Scalar::I1) return std::nullopt;
        return launch_value(op->operands[0]);
      case Opcode::Add: return combine(Kind::Add);
      case Opcode::Sub: return combine(Kind::Sub);
      case Opcode::Mul: return combine(Kind::Mul);
      case Opcode::MinS: return combine(Kind::Min);
      case Opcode::MaxS: return combine(Kind::Max);
      default: return std::nullopt;
    }
  }

  std::optional<LaunchValue> row_stride() {
    if (tile_.row_stride < 0 || tile_.row_factors.size() > 4) return std::nullopt;
    LaunchValue stride = tile_.axes[1].size == 1 ? kVectorBytes : tile_.row_stride;
    for (const Value factor : tile_.row_factors) {
      const auto known = launch_value(factor);
      if (!known || !facts_[factor].non_negative) return std::nullopt;
      stride = LaunchValue::combine(LaunchValue::Kind::Mul, stride, *known);
    }
    return stride;
  }

  /// A store writes whole groups of 16 bytes even where its map's extent ends within one, and it
  /// cannot start at a negative coordinate.
  bool can_be_stored(bool mask_is_aligned) const {
    return (mask_is_aligned || tile_.axes[0].bounds.empty()) && not_negative_[0].empty() &&
           not_negative_[1].empty();
  }

  /// Whether a bound is known to be in reach of TMA's 32-bit coordinates.
  bool fits_a_coordinate(Value bound) const {
    if (bit_width(function_.scalar(bound)) <= 32) return true;
    if (const auto constant = constant_of(bound)) return *constant <= kMostCoordinate;
    const Op* op = definitions_[bound.id];
    return op != nullptr && (op->code == Opcode::Broadcast || op->code == Opcode::SExt) &&
           fits_a_coordinate(op->operands[0]);
  }

  std::optional<LaunchValue> extent_of(size_t which, bool mask_is_aligned) {
    using Kind = LaunchValue::Kind;
    TmaAxis& axis = tile_.axes[which];
    const Values& guarded = not_negative_[which];
    if (guarded.empty() && (which == 1 || axis.bounds.empty() || mask_is_aligned)) return axis.size;

    if (axis.bounds.size() != 1 || axis.bounds[0].is_inclusive) return std::nullopt;
    const analysis::Bound& bound = axis.bounds[0];
    const analysis::Facts& index = facts_[bound.index];
    const bool stays_positive = index.non_negative || !guarded.empty();
    const bool is_aligned = std::ranges::any_of(index.axes, [&](const analysis::AxisFacts& along) {
      return along.contiguity > 1 && along.divisibility * tile_.element_bytes >= kVectorBytes;
    });
    const auto limit = launch_value(bound.limit);
    if (!limit || !fits_a_coordinate(bound.limit) || !stays_positive ||
        (which == 0 && !is_aligned) ||
        std::ranges::count(guarded, bound.index) != std::ssize(guarded)) {
      return std::nullopt;
    }
    axis.has_true_extent = true;
    return LaunchValue::combine(Kind::Min, LaunchValue::combine(Kind::Max, *limit, 1),
                                kMostCoordinate);
  }

  bool describe_map(int row_bytes, bool mask_is_aligned) {
    constexpr int64_t kMostRows = 256;
    const auto columns = extent_of(0, mask_is_aligned);
    const auto rows = extent_of(1, true);
    const auto stride = row_stride();
    if (!columns || !rows || !stride) return false;
    TensorMap& map = tile_.map;
    map.base = LaunchValue::parameter(function_.anchor);
    map.element_bytes = tile_.element_bytes;
    map.axes = {{*columns, tile_.element_bytes, row_bytes / tile_.element_bytes},
                {*rows, *stride, static_cast<int>(std::min(tile_.axes[1].size, kMostRows))}};
    map.span_address_space();
    return true;
  }

  const Function& function_;
  const Definitions& definitions_;
  const analysis::AccessAnalysis& facts_;
  analysis::AddressReader reader_;
  TmaTile tile_;
  bool is_store_ = false;
  /// For each axis, the indices that the mask tests to be at least zero.
  std::array<Values, 2> not_negative_;
  int launch_budget_ = 24;  ///< The operations that a map's expressions may have.
};

}  // namespace

TmaSearch find_tma_tile(const Function& function, const Definitions& definitions,
                        const analysis::AccessAnalysis& facts, const Op& access) {
  return TmaTileFinder(function, definitions, facts).find(access);
}

}  // namespace despina::gpu
