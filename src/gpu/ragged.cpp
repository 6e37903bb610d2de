#include "gpu/ragged.h"

#include <algorithm>

namespace despina::gpu {

using namespace ir;

namespace {

/// In a shorter row, too many warps would hold an edge.
constexpr int64_t kShortestRow = 256;

/// A thread that holds more elements of a tile has no registers left for their indices.
constexpr int64_t kLargestShare = 32;

class RaggedFinder {
 public:
  RaggedFinder(const Function& function, const opt::AccessAnalysis& facts)
      : function_(function), facts_(facts), definitions_(definitions(function)) {}

  std::optional<AccessShape> widened(const Op& access, AccessShape shape) {
    const Value pointer = access.operands[0];
    const bool is_plain =
        access.code == Opcode::Store || (access.code == Opcode::Load && !has_effects(access));
    const bool is_aligned = facts_[pointer].axes[shape.axis].divisibility >= kVectorBytes;
    if (!is_plain || !is_aligned || shape.contiguous < kShortestRow) return std::nullopt;
    vector_ = shape.vector = kVectorBytes / shape.element_bytes;
    budget_ = kMostMaskOperations;
    return keeps_prefixes(access.operands[1], shape.axis) ? std::optional(shape) : std::nullopt;
  }

 private:
  static constexpr int kMostMaskOperations = 32;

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
    const bool is_turned = predicate == Predicate::Gt || predicate == Predicate::Ge;
    if (!is_turned && predicate != Predicate::Lt && predicate != Predicate::Le &&
        predicate != Predicate::LtU) {
      return false;
    }
    const opt::Facts& index = facts_[comparison.operands[is_turned ? 1 : 0]];
    const opt::Facts& bound = facts_[comparison.operands[is_turned ? 0 : 1]];
    // An aligned run cannot wrap around, whether it is signed or not.
    return is_integer(function_.scalar(comparison.operands[0])) &&
           index.axes[axis].contiguity >= vector_ && index.axes[axis].divisibility >= vector_ &&
           bound.axes[axis].constancy >= vector_;
  }

  const Function& function_;
  const opt::AccessAnalysis& facts_;
  const std::vector<const Op*> definitions_;
  int64_t vector_ = 1;
  int budget_ = 0;
};

}  // namespace

RaggedAccesses find_ragged_accesses(const Function& function, const opt::AccessAnalysis& facts,
                                    Block block) {
  RaggedFinder finder(function, facts);
  RaggedAccesses found;
  bool are_all_wide = true;
  walk(function.body, [&](const Op& op) {
    are_all_wide &= op.code != Opcode::Dot && op.code != Opcode::StageAsync;
    const bool is_access = op.code == Opcode::Load || op.code == Opcode::Store ||
                           op.code == Opcode::Atomic || op.code == Opcode::AtomicCas;
    if (!are_all_wide || !is_access) return;
    const int64_t share = function.type(op.operands[0]).size() / block.threads();
    if (share <= 1) return;
    const AccessShape shape = access_shape(function, facts, op);
    if (shape.vector_bytes() == kVectorBytes) return;
    const std::optional<AccessShape> wide = finder.widened(op, shape);
    if (wide) found.emplace(&op, *wide);
    are_all_wide = wide && share <= kLargestShare;
  });
  return are_all_wide ? found : RaggedAccesses{};
}

}  // namespace despina::gpu
