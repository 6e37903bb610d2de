#include "gpu/plan/masked_tails.h"

#include <algorithm>

namespace despina::gpu {

using namespace ir;

namespace {

constexpr int kMostMaskOperations = 32;

class MaskReader {
 public:
  MaskReader(const Function& function, const Definitions& definitions,
             const analysis::AccessAnalysis& facts, int64_t vector)
      : function_(function), definitions_(definitions), facts_(facts), vector_(vector) {}

  /// Whether in each vector along the axis no true element follows a false one.
  bool keeps_prefixes(Value mask, int axis) {
    if (facts_[mask].axes[axis].constancy >= vector_) return true;
    const Op* op = definitions_[mask.id];
    if (op == nullptr || --budget_ < 0) return false;
    const Values& in = op->operands;
    switch (op->code) {
      case Opcode::And: return keeps_prefixes(in[0], axis) && keeps_prefixes(in[1], axis);
      case Opcode::Cmp: return is_upper_bound(*op, axis);
      case Opcode::Broadcast:
      case Opcode::Reshape:
      case Opcode::Permute: {
        const std::optional<int> inner = operand_axis(*op, axis);
        return inner && keeps_prefixes(in[0], *inner);
      }
      default: return false;
    }
  }

 private:
  /// The axis of a view's operand that is the same as this one of its result.
  std::optional<int> operand_axis(const Op& view, int axis) const {
    const Type from = function_.type(view.operands[0]);
    const uint32_t bits =
        operand_bits(function_, view).apply(function_.type(view.result()).axis_mask(axis));
    for (int inner = 0; inner < from.rank(); ++inner) {
      if (bits != 0 && from.axis_mask(inner) == bits) return inner;
    }
    return std::nullopt;
  }

  bool is_upper_bound(const Op& comparison, int axis) const {
    const auto predicate = comparison.attribute<Predicate>(0);
    const bool is_transposed = predicate == Predicate::Gt || predicate == Predicate::Ge;
    if (!is_transposed && predicate != Predicate::Lt && predicate != Predicate::Le &&
        predicate != Predicate::LtU) {
      return false;
    }
    const analysis::Facts& index = facts_[comparison.operands[is_transposed ? 1 : 0]];
    const analysis::Facts& bound = facts_[comparison.operands[is_transposed ? 0 : 1]];
    // An aligned run cannot wrap around, whether it is signed or not.
    return is_integer(function_.scalar(comparison.operands[0])) &&
           index.axes[axis].contiguity >= vector_ && index.axes[axis].divisibility >= vector_ &&
           bound.axes[axis].constancy >= vector_;
  }

  const Function& function_;
  const Definitions& definitions_;
  const analysis::AccessAnalysis& facts_;
  const int64_t vector_;
  int budget_ = kMostMaskOperations;
};

int64_t share_of(const Function& function, const Op& access) {
  return function.type(access.operands[0]).size() / function.block.threads();
}

TailedAccesses find_stores(const Function& function, const Definitions& definitions,
                           const analysis::AccessAnalysis& facts) {
  TailedAccesses found;
  walk(function.body, [&](const Op& op) {
    if (op.code != Opcode::Store || share_of(function, op) <= 1) return;
    if (const auto wide = shape_with_tail(function, definitions, facts, op)) found.emplace(&op, *wide);
  });
  return found;
}

TailedAccesses find_all_or_none(const Function& function, const Definitions& definitions,
                                const analysis::AccessAnalysis& facts, const Tuning& tuning) {
  TailedAccesses found;
  bool are_all_wide = true;
  walk(function.body, [&](const Op& op) {
    if (!are_all_wide || !is_access(op.code)) return;
    const int64_t share = share_of(function, op);
    if (share <= 1 || access_shape(function, facts, op).vector_bytes() == kVectorBytes) return;
    const std::optional<AccessShape> wide = shape_with_tail(function, definitions, facts, op);
    if (wide) found.emplace(&op, *wide);
    are_all_wide = wide && wide->contiguous >= tuning.shortest_tailed_row &&
                   share <= tuning.largest_tailed_share;
  });
  return are_all_wide ? found : TailedAccesses{};
}

}  // namespace

std::optional<AccessShape> shape_with_tail(const Function& function,
                                           const Definitions& definitions,
                                           const analysis::AccessAnalysis& facts,
                                           const Op& access) {
  const bool is_plain =
      access.code == Opcode::Store || (access.code == Opcode::Load && !has_effects(access));
  AccessShape shape = access_shape(function, facts, access);
  const int64_t vector = kVectorBytes / shape.element_bytes;
  if (!is_plain || shape.vector == vector || shape.contiguous < vector) return std::nullopt;
  if (facts[access.operands[0]].axes[shape.axis].divisibility < kVectorBytes) return std::nullopt;
  MaskReader reader(function, definitions, facts, vector);
  if (!reader.keeps_prefixes(access.operands[1], shape.axis)) return std::nullopt;
  shape.vector = vector;
  shape.masking = Masking::Tail;
  return shape;
}

TailedAccesses find_masked_tails(const Function& function, const Definitions& definitions,
                                 const analysis::AccessAnalysis& facts, const Tuning& tuning) {
  if (contains_products(function.body) || contains(function.body, Opcode::CopyAsync)) {
    return find_stores(function, definitions, facts);
  }
  return find_all_or_none(function, definitions, facts, tuning);
}

}  // namespace despina::gpu
