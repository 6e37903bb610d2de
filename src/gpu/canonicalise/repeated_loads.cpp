// Quantised products name each packed word, scale or zero point once for every weight that uses
// it, as in `words + k // 8`. Loading only the distinct elements and broadcasting them spares the
// copies, their stages in shared memory, and the work on each repeat.

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "analysis/access_rules.h"
#include "analysis/address_form.h"
#include "gpu/canonicalise/canonicalise.h"
#include "gpu/queries.h"
#include "ir/rewriter.h"
#include "ir/views.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

struct Repeat {
  uint32_t bits = 0;  ///< The flat bits on which its pointers do not depend.
  /// Its mask does, but is false throughout a run if it is at the start.
  bool is_cut_off = false;
};

using Repeats = std::map<const Op*, Repeat>;

/// That of the elements whose `dropped` flat bits are zero. One element is a scalar.
Type sampled_type(Type tile, uint32_t dropped) {
  if (std::popcount(dropped) == tile.index_bits()) return tile.scalar();
  std::vector<int64_t> shape = tile.shape();
  for (int axis = 0; axis < tile.rank(); ++axis) {
    shape[axis] >>= std::popcount(dropped & tile.axis_mask(axis));
  }
  return {tile.scalar(), shape};
}

class LoadShrinker final : public Rewriter {
 public:
  LoadShrinker(Function& function, const analysis::AccessAnalysis& facts, Repeats repeats)
      : Rewriter(function), facts_(facts), repeats_(std::move(repeats)) {}

 private:
  /// Formulas are followed recursively.
  static constexpr int kDeepest = 64;

  void rewrite(const Op& op) override {
    const auto found = repeats_.find(&op);
    if (found == repeats_.end()) return copy(op);
    const auto [dropped, is_cut_off] = found->second;
    samples_.clear();
    const Value distinct = sample_each(op, dropped, kDeepest);
    if (!distinct) return copy(op);
    const Value whole = repeated(distinct, function.type(op.result()), dropped);
    const Values in = renamed(op.operands);
    bind(op.result(), is_cut_off ? out.select(in[1], whole, in[2]) : whole);
  }

  /// The elements of an old value whose `dropped` bits are zero, or none if it is no formula.
  Value sample(Value old, uint32_t dropped, int depth) {
    if (dropped == 0) return renamed(old);
    if (const auto known = samples_.find({old, dropped}); known != samples_.end())
      return known->second;
    const Op* op = definitions[old.id];
    const bool can_follow = op != nullptr && op->results.size() == 1 && depth > 0;
    const Value fresh = can_follow ? sample_result(*op, dropped, depth - 1) : Value{};
    return samples_[{old, dropped}] = fresh;
  }

  Value sample_result(const Op& op, uint32_t dropped, int depth) {
    if (op.code == Opcode::Iota) return sample_iota(op, dropped);
    if (is_plain_view(op)) {
      return view(op, sample(op.operands[0], dropped_below(op, dropped), depth), dropped);
    }
    if (!has(op.code, Elementwise) || has_effects(op)) return {};
    if (const int shift = flooring_shift(op); shift > 0) {
      if (const Value simple = sample_quotient(op.operands[0], dropped, shift, depth))
        return simple;
    }
    return sample_each(op, dropped, depth);
  }

  /// The same operation on a sample of each operand.
  Value sample_each(const Op& op, uint32_t dropped, int depth) {
    Op fresh{.code = op.code, .attributes = op.attributes, .text = op.text};
    for (const Value operand : op.operands) {
      fresh.operands.push_back(sample(operand, dropped, depth));
      if (!fresh.operands.back()) return {};
    }
    const Type type = sampled_type(function.type(op.result()), dropped);
    return out.add(std::move(fresh), {&type, 1})[0];
  }

  Value sample_iota(const Op& iota, uint32_t dropped) {
    if (!std::has_single_bit(dropped + 1)) return {};
    const Value steps = out.binary(Opcode::Mul, count_from(0, iota, dropped), dropped + 1);
    return out.binary(Opcode::Add, steps, iota.attribute(0));
  }

  Value count_from(int64_t start, const Op& iota, uint32_t dropped) {
    const Type type = sampled_type(function.type(iota.result()), dropped);
    return type.is_tile() ? out.make(Opcode::Iota, type, {}, {start}) : out.i32(start);
  }

  /// How far the operation shifts right, if it divides by a power of two and rounds down.
  int flooring_shift(const Op& op) const {
    const bool shifts = op.code == Opcode::ShrS || op.code == Opcode::ShrU;
    if (!shifts && op.code != Opcode::DivS && op.code != Opcode::DivU) return 0;
    if (op.code != Opcode::ShrS && !facts_[op.operands[0]].non_negative) return 0;
    const int64_t by = analysis::constant_of(function, definitions, op.operands[1]).value_or(0);
    if (by <= 0 || (!shifts && !std::has_single_bit(static_cast<uint64_t>(by)))) return 0;
    const int64_t shift = shifts ? by : std::countr_zero(static_cast<uint64_t>(by));
    return shift <= Type::kMaxIndexBits ? static_cast<int>(shift) : 0;
  }

  /// A sample of `old >> shift` in a form that can be seen to count up by one, or none.
  Value sample_quotient(Value old, uint32_t dropped, int shift, int depth) {
    const Op* op = definitions[old.id];
    if (op == nullptr || dropped == 0 || depth == 0) return {};
    const Type type = sampled_type(function.type(old), dropped);
    if (op->code == Opcode::Iota) {
      const bool steps_by_one = dropped + 1 == mask_of(shift);
      return steps_by_one ? count_from(op->attribute(0) >> shift, *op, dropped) : Value{};
    }
    if (is_plain_view(*op)) {
      const uint32_t below = dropped_below(*op, dropped);
      return view(*op, sample_quotient(op->operands[0], below, shift, depth - 1), dropped);
    }
    if (op->code == Opcode::SExt) {
      const Value narrow = sample_quotient(op->operands[0], dropped, shift, depth - 1);
      return narrow ? out.cast(Opcode::SExt, narrow, type.scalar()) : narrow;
    }
    const bool is_exact = is_marked(*op, Arithmetic::Bounded) || facts_.ranges().fits(old);
    if (op->code != Opcode::Add || !is_exact) return {};
    // A term that is a multiple of the divisor may be divided by itself.
    for (size_t side = 0; side < 2; ++side) {
      if (facts_[op->operands[side]].divisibility() < mask_of(shift)) continue;
      const Value level = sample(op->operands[side], dropped, depth - 1);
      const Value rest = sample_quotient(op->operands[1 - side], dropped, shift, depth - 1);
      if (!level || !rest) return {};
      return out.make(Opcode::Add, type, {out.binary(Opcode::ShrS, level, shift), rest},
                      {attribute(Arithmetic::Bounded)});
    }
    return {};
  }

  /// A hint would not hold of a sample.
  static bool is_plain_view(const Op& op) {
    return op.code == Opcode::Broadcast || op.code == Opcode::Reshape || op.code == Opcode::Permute;
  }

  uint32_t dropped_below(const Op& view, uint32_t dropped) const {
    return operand_bits(function, view).apply(dropped);
  }

  Value view(const Op& op, Value operand, uint32_t dropped) {
    if (!operand) return {};
    const Type type = sampled_type(function.type(op.result()), dropped);
    if (out.type(operand) == type && op.code != Opcode::Permute) return operand;
    if (type.is_tile()) return out.make(op.code, type, {operand}, op.attributes);
    return out.type(operand).is_tile() ? out.make(Opcode::Reshape, type, {operand}) : operand;
  }

  /// The tile in which each of `distinct` fills a run along each axis.
  Value repeated(Value distinct, Type tile, uint32_t dropped) {
    if (!out.type(distinct).is_tile()) return out.broadcast(distinct, tile);
    std::vector<int64_t> once;
    std::vector<int64_t> in_runs;
    for (int axis = 0; axis < tile.rank(); ++axis) {
      const int64_t run = int64_t{1} << std::popcount(dropped & tile.axis_mask(axis));
      if (run == 1 || run < tile.dim(axis)) {
        once.push_back(tile.dim(axis) / run);
        in_runs.push_back(once.back());
      }
      if (run == 1) continue;
      once.push_back(1);
      in_runs.push_back(run);
    }
    const Value spread = out.make(Opcode::Reshape, {tile.scalar(), once}, {distinct});
    return out.make(Opcode::Reshape, tile, {out.broadcast(spread, {tile.scalar(), in_runs})});
  }

  const analysis::AccessAnalysis& facts_;
  const Repeats repeats_;
  /// Found for the current load, so all in sight.
  std::map<std::pair<Value, uint32_t>, Value> samples_;
};

uint32_t repeated_bits(Type tile, const analysis::Facts& facts) {
  uint32_t bits = 0;
  for (int axis = 0; axis < tile.rank(); ++axis) {
    bits |= static_cast<uint32_t>(facts.axes[axis].constancy - 1) << tile.axis_shift(axis);
  }
  return bits;
}

/// Whether each part of the mask is the same throughout those runs, or bounds an index that rises.
bool only_cuts_off(const Function& function, const Definitions& defined,
                   const analysis::AccessAnalysis& facts, Value mask, uint32_t runs) {
  const auto is_level = [&](Value value, uint32_t bits) {
    return (bits & ~repeated_bits(function.type(value), facts[value])) == 0;
  };
  const auto is_settled = [&](const analysis::Condition& part) {
    return is_level(part.mask, part.bits[0]);
  };
  const auto rises = [&](Value index, uint32_t bits) {
    const Type type = function.type(index);
    for (int axis = 0; axis < type.rank(); ++axis) {
      const int64_t run = int64_t{1} << std::popcount(bits);
      if (bits != static_cast<uint32_t>(run - 1) << type.axis_shift(axis)) continue;
      // A run that is aligned cannot wrap.
      if (facts[index].axes[axis].contiguity >= run &&
          facts[index].divisibility_of_runs(axis, run) >= run)
        return true;
    }
    return false;
  };
  analysis::AddressReader reader(function, defined);
  return std::ranges::all_of(
      reader.conditions_of(mask, {runs, 0}, is_settled), [&](const analysis::Condition& part) {
        return is_settled(part) || (part.bound && is_level(part.bound->limit, part.bits[0]) &&
                                    rises(part.bound->index, part.bits[0]));
      });
}

/// The loads beside products. One that a product takes as it is stays whole, since it is best
/// copied straight to where the tensor cores read it.
std::set<const Op*> loads_to_consider(const Function& function) {
  const Definitions defined = definitions(function);
  std::set<const Op*> loads;
  walk(function.body, [&](const Op& loop) {
    if (loop.code != Opcode::For || !contains_products(loop.regions[0])) return;
    for (const Op& op : loop.regions[0].ops) {
      if (op.code == Opcode::Load && !has_effects(op)) loads.insert(&op);
    }
  });
  walk(function.body, [&](const Op& op) {
    if (op.code != Opcode::Dot) return;
    for (const Value operand : std::span(op.operands).first(2)) {
      loads.erase(defined[matrix_source(function, defined, operand).value.id]);
    }
  });
  return loads;
}

}  // namespace

void shrink_repeated_loads(Function& function, const Context& /*context*/) {
  const std::set<const Op*> loads = loads_to_consider(function);
  if (loads.empty()) return;
  const analysis::AccessAnalysis facts(function);
  const Definitions defined = definitions(function);
  const std::vector<bool> in_address = analysis::parts_of_addresses(
      function, [](Opcode code) { return has(code, Elementwise) || is_view(code); });
  Repeats repeats;
  for (const Op* load : loads) {
    const Type tile = function.type(load->result());
    const uint32_t bits = repeated_bits(tile, facts[load->result()]);
    if (!tile.is_tile() || 2 * tile.rank() > Type::kMaxRank) continue;
    if (bits != 0) repeats[load] = {bits};
    const uint32_t runs = repeated_bits(tile, facts[load->operands[0]]);
    if (bits == 0 && runs != 0 && in_address[load->result().id] &&
        only_cuts_off(function, defined, facts, load->operands[1], runs)) {
      repeats[load] = {runs, true};
    }
  }
  if (repeats.empty()) return;
  LoadShrinker(function, facts, std::move(repeats)).run();
  opt::remove_dead_code(function);
}

}  // namespace despina::gpu
