// A GPU's exponential and reciprocal give no subnormals, but `exp` and division must. Keeping them
// takes three more instructions in general, and fewer where the uses are known.

#include <cmath>
#include <ranges>

#include "gpu/canonicalise/canonicalise.h"
#include "gpu/queries.h"
#include "ir/evaluate.h"
#include "ir/rewriter.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// What the uses of an f32 can see of it.
struct Visible {
  bool subnormals = false;  ///< As different from zero.
  bool last_bits = false;   ///< An error of a few ulp, above what they round off themselves.
};

class ExponentialCheapener final : public Rewriter {
 public:
  ExponentialCheapener(Function& function, const Target& target)
      : Rewriter(function), has_reciprocal_(target.capability != 0), seen_(function.types.size()) {
    std::vector<const Op*> ops;
    walk(function.body, [&](const Op& op) { ops.push_back(&op); });
    for (const Op* op : ops | std::views::reverse) {
      for (size_t i = 0; i < op->operands.size(); ++i) {
        const Visible more = visible_through(*op, i);
        seen_[op->operands[i].id].subnormals |= more.subnormals;
        seen_[op->operands[i].id].last_bits |= more.last_bits;
      }
    }
  }

 private:
  /// NaN for a value that is not constant, so that every comparison fails.
  double number(Value old) const {
    const Op* constant = defined_by(old, Opcode::Constant);
    if (constant == nullptr) return NAN;
    return float_value(constant->attribute<uint64_t>(0), function.scalar(old));
  }

  /// Whether adding a subnormal, even 2^24 times over, leaves this term as it is.
  bool absorbs(Value term) const { return std::abs(number(term)) >= 0x1p-64; }

  bool is_long_sum(const Op& reduce) const {
    constexpr int64_t kFewestTerms = 16;
    const Region& combiner = reduce.regions[0];
    return combiner.ops.size() == 2 && combiner.ops[0].code == Opcode::FAdd &&
           function.type(reduce.operands[0]).dim(reduce.attribute<int>(0)) >= kFewestTerms;
  }

  Visible visible_through(const Op& op, size_t place) const {
    constexpr Visible kAll{true, true};
    if (op.results.empty() || function.scalar(op.operands[place]) != Scalar::F32) return kAll;
    const Visible beyond = seen_[op.results[0].id];
    const Scalar result = function.scalar(op.results[0]);
    switch (op.code) {
      case Opcode::Broadcast:
      case Opcode::Reshape:
      case Opcode::Permute:
      case Opcode::Join:
      case Opcode::Select:
      case Opcode::FNeg: return beyond;
      case Opcode::FConvert: return bit_width(result) > 16 ? kAll : Visible{result == Scalar::BF16};
      case Opcode::FMul:
      case Opcode::FDiv: return {true, beyond.last_bits};
      case Opcode::FAdd:
      case Opcode::FSub: return {!absorbs(op.operands[1 - place]), true};
      case Opcode::Fma: {
        const bool stays_small = place < 2 && std::abs(number(op.operands[1 - place])) <= 0x1p24;
        return {!stays_small || !absorbs(op.operands[2]), true};
      }
      case Opcode::Reduce: return {true, !is_long_sum(op)};
      default: return kAll;
    }
  }

  void rewrite(const Op& op) override {
    if (op.code == Opcode::Exp2Gradual) return bind(op.result(), power(op));
    const Value growth = op.code == Opcode::FDiv ? logistic_power(op) : Value{};
    if (growth && has_reciprocal_) return bind(op.result(), logistic(op, renamed(growth)));
    if (has_reciprocal_ && inverts_root(op)) {
      return bind(op.result(), apply(Opcode::Reciprocal, renamed(op.operands[1])));
    }
    copy(op);
  }

  /// No root is subnormal, nor has a reciprocal that is.
  bool inverts_root(const Op& op) const {
    if (op.code != Opcode::FDiv || function.scalar(op.result()) != Scalar::F32) return false;
    const Value divisor = op.operands[1];
    return number(op.operands[0]) == 1 && (defined_by(divisor, Opcode::Sqrt) != nullptr ||
                                           defined_by(divisor, Opcode::SqrtExact) != nullptr);
  }

  Value constant_like(Value tile, double value) {
    return out.constant(out.type(tile), static_cast<int64_t>(float_bits(value, Scalar::F32)));
  }
  Value times(Value tile, double factor) {
    return out.binary(Opcode::FMul, tile, constant_like(tile, factor));
  }
  Value apply(Opcode code, Value tile) { return out.make(code, out.type(tile), {tile}); }

  Value power(const Op& op) {
    const Visible seen = seen_[op.result().id];
    const Value exponent = renamed(op.operands[0]);
    if (!seen.subnormals) return apply(Opcode::Exp2, exponent);
    if (seen.last_bits) return apply(Opcode::Exp2Gradual, exponent);
    // The root of a subnormal is normal. Squaring it doubles the instruction's error.
    const Value root = apply(Opcode::Exp2, half_of(op.operands[0]));
    return out.binary(Opcode::FMul, root, root);
  }

  Value half_of(Value old) {
    const Op* product = defined_by(old, Opcode::FMul);
    const double factor = product != nullptr ? number(product->operands[1]) : NAN;
    if (std::abs(factor) >= 1) return times(renamed(product->operands[0]), factor / 2);
    return times(renamed(old), 0.5);
  }

  /// The power in 1 / (1 + 2^x), or none.
  Value logistic_power(const Op& division) const {
    const Op* sum = defined_by(division.operands[1], Opcode::FAdd);
    if (sum == nullptr || function.scalar(division.result()) != Scalar::F32) return {};
    for (size_t side = 0; side < 2 && number(division.operands[0]) == 1; ++side) {
      const Value term = sum->operands[side];
      const bool is_power = defined_by(term, Opcode::Exp2Gradual) != nullptr ||
                            defined_by(term, Opcode::Exp2) != nullptr;
      if (is_power && number(sum->operands[1 - side]) == 1) return term;
    }
    return {};
  }

  /// The divisor is at least one, and a quarter of any finite one has a normal reciprocal.
  Value logistic(const Op& division, Value growth) {
    if (!seen_[division.result().id].subnormals) {
      return apply(Opcode::Reciprocal, renamed(division.operands[1]));
    }
    const Value quarter = constant_like(growth, 0.25);
    const Value divisor = out.make(Opcode::Fma, out.type(growth), {growth, quarter, quarter});
    return times(apply(Opcode::Reciprocal, divisor), 0.25);
  }

  const bool has_reciprocal_;
  std::vector<Visible> seen_;
};

}  // namespace

void cheapen_exponentials(Function& function, const Context& context) {
  if (!contains(function.body, Opcode::Exp2Gradual) && !contains(function.body, Opcode::FDiv))
    return;
  ExponentialCheapener(function, context.target).run();
  opt::remove_dead_code(function);
}

}  // namespace despina::gpu
