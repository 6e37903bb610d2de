#include "analysis/ranges.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "despina/ir/builder.h"

namespace despina::analysis {

using namespace ir;

namespace {

using Wide = __int128;

/// The range of a result before it is wrapped to its type.
struct Exact {
  Wide low;
  Wide high;

  Exact(Wide low, Wide high) : low(low), high(high) {}
  explicit Exact(Range range) : low(range.low), high(range.high) {}
};

using Rule = std::optional<Exact>;

Range either(Range a, Range b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high)};
}

Exact product(Exact a, Exact b) {
  const auto [low, high] =
      std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return {low, high};
}

/// Division by zero may give anything.
Rule quotient(Range a, Range b) {
  if (b.low <= 0) return std::nullopt;
  return Exact(a.low / (a.low < 0 ? b.low : b.high), a.high / (a.high < 0 ? b.high : b.low));
}

Rule remainder(Range a, Range b) {
  if (b.low <= 0) return std::nullopt;
  return Exact(std::clamp<int64_t>(a.low, 1 - b.high, 0),
               std::clamp<int64_t>(a.high, 0, b.high - 1));
}

Rule bitwise_and(Range a, Range b) {
  if (!a.is_non_negative()) std::swap(a, b);
  if (!a.is_non_negative()) return std::nullopt;
  return Exact(0, b.is_non_negative() ? std::min(a.high, b.high) : a.high);
}

Rule mixed_bits(Range a, Range b) {
  if (!a.is_non_negative() || !b.is_non_negative()) return std::nullopt;
  return Exact(0, (Wide{1} << std::bit_width(static_cast<uint64_t>(a.high | b.high))) - 1);
}

Exact as_unsigned(Range range, int bits) {
  const Wide modulus = Wide{1} << bits;
  if (range.is_non_negative()) return Exact(range);
  if (range.high < 0) return {range.low + modulus, range.high + modulus};
  return {0, modulus - 1};
}

std::optional<bool> is_less(Exact a, Exact b) {
  if (a.high < b.low) return true;
  return a.low >= b.high ? std::optional(false) : std::nullopt;
}

std::optional<bool> negated(std::optional<bool> truth) {
  return truth ? std::optional(!*truth) : std::nullopt;
}

std::optional<bool> outcome(Predicate predicate, Exact a, Exact b) {
  switch (predicate) {
    case Predicate::Lt:
    case Predicate::LtU: return is_less(a, b);
    case Predicate::Gt:
    case Predicate::GtU: return is_less(b, a);
    case Predicate::Ge:
    case Predicate::GeU: return negated(is_less(a, b));
    case Predicate::Le:
    case Predicate::LeU: return negated(is_less(b, a));
    case Predicate::Ne: return negated(outcome(Predicate::Eq, a, b));
    case Predicate::Eq: break;
  }
  if (a.high < b.low || b.high < a.low) return false;
  return a.low == a.high && b.low == b.high ? std::optional(true) : std::nullopt;
}

bool only_moves_elements(Opcode code) {
  return code == Opcode::Broadcast || code == Opcode::Reshape || code == Opcode::Permute ||
         code == Opcode::Split || code == Opcode::Hint || code == Opcode::SExt ||
         code == Opcode::Convert || code == Opcode::Slice || code == Opcode::Extract ||
         code == Opcode::Pin;
}

Range any(Scalar scalar) {
  return Range::of_bits(bit_width(scalar));
}

std::optional<Range> within(const Rule& exact, int bits) {
  const Range all = Range::of_bits(bits);
  if (!exact || exact->low < all.low || exact->high > all.high || exact->low > exact->high)
    return std::nullopt;
  return Range{static_cast<int64_t>(exact->low), static_cast<int64_t>(exact->high)};
}

/// A result that may wrap may be anything.
Range wrapped(const Rule& exact, Scalar scalar) {
  return within(exact, bit_width(scalar)).value_or(any(scalar));
}

Rule arithmetic(Opcode code, Range a, Range b, int bits) {
  const bool is_fixed_shift = b.is_single() && b.low >= 0 && b.low < bits;
  switch (code) {
    case Opcode::Add: return Exact(Wide{a.low} + b.low, Wide{a.high} + b.high);
    case Opcode::Sub: return Exact(Wide{a.low} - b.high, Wide{a.high} - b.low);
    case Opcode::Mul: return product(Exact(a), Exact(b));
    case Opcode::DivS: return quotient(a, b);
    case Opcode::RemS: return remainder(a, b);
    case Opcode::DivU: return a.is_non_negative() ? quotient(a, b) : std::nullopt;
    case Opcode::RemU: return remainder(a.is_non_negative() ? a : Range{0, b.high}, b);
    case Opcode::And: return bitwise_and(a, b);
    case Opcode::Or:
    case Opcode::Xor: return mixed_bits(a, b);
    case Opcode::MinS: return Exact(std::min(a.low, b.low), std::min(a.high, b.high));
    case Opcode::MaxS: return Exact(std::max(a.low, b.low), std::max(a.high, b.high));
    case Opcode::Shl:
      if (!is_fixed_shift) return std::nullopt;
      return product(Exact(a), {Wide{1} << b.low, Wide{1} << b.low});
    case Opcode::ShrS:
    case Opcode::ShrU: {
      if (!is_fixed_shift) return std::nullopt;
      const Exact read = code == Opcode::ShrU ? as_unsigned(a, bits) : Exact(a);
      return Exact(read.low >> b.low, read.high >> b.low);
    }
    default: return std::nullopt;
  }
}

Rule selection(Range condition, Range a, Range b) {
  if (condition.is_single()) return Exact(condition.low != 0 ? a : b);
  return Exact(either(a, b));
}

Rule comparison(Predicate predicate, Range a, Range b, int bits) {
  const auto read = [&](Range range) {
    return predicate >= Predicate::LtU ? as_unsigned(range, bits) : Exact(range);
  };
  const std::optional<bool> holds = outcome(predicate, read(a), read(b));
  if (!holds) return std::nullopt;
  return *holds ? Exact(-1, -1) : Exact(0, 0);
}

/// For an operation that gives an integer. `in` gives the range of the operand at a position.
Rule apply_rule(const Function& function, const Op& op, const auto& in) {
  constexpr int64_t kMostPrograms = INT32_MAX;
  if (only_moves_elements(op.code)) return Exact(in(0));
  const int bits = op.operands.empty() ? 0 : bit_width(function.scalar(op.operands[0]));
  switch (op.code) {
    case Opcode::Constant: {
      const int64_t value = sign_extended(op.attribute<uint64_t>(0), function.scalar(op.result()));
      return Exact(value, value);
    }
    case Opcode::Iota:
      return Exact(op.attribute(0), op.attribute(0) + function.type(op.result()).size() - 1);
    case Opcode::ProgramId: return Exact(0, kMostPrograms - 1);
    case Opcode::NumPrograms: return Exact(1, kMostPrograms);
    case Opcode::Position:
      return in(0).lies_in({0, op.attribute(0) - 1}) ? Exact(in(0)) : Exact(0, op.attribute(0));
    case Opcode::Trunc: return Exact(in(0));
    case Opcode::ZExt: return as_unsigned(in(0), bits);
    case Opcode::Select: return selection(in(0), in(1), in(2));
    case Opcode::Cmp: return comparison(op.attribute<Predicate>(0), in(0), in(1), bits);
    default: break;
  }
  if (op.operands.size() != 2 || !has(op.code, Elementwise)) return std::nullopt;
  return arithmetic(op.code, in(0), in(1), bits);
}

class RangeSolver {
 public:
  RangeSolver(const Function& function, std::vector<Range>& ranges, std::vector<bool>& fits)
      : function_(function), ranges_(ranges), fits_(fits) {
    for (const Type& type : function.types) ranges.push_back(any(type.scalar()));
    for (size_t i = 0; i < function.parameters.size(); ++i) {
      if (function.parameters[i].non_negative) ranges[function.body.arguments[i].id].low = 0;
    }
    solve(function.body);
  }

 private:
  Range in(const Op& op, size_t index) const { return ranges_[op.operands[index].id]; }

  /// Values that a loop carries keep the whole range of their type.
  void solve(const Region& region) {
    for (const Op& op : region.ops) {
      if (op.code == Opcode::For) bound_index(op);
      for (const Region& inner : op.regions) solve(inner);
      for (size_t i = 0; i < op.results.size(); ++i) {
        const Value result = op.results[i];
        if (op.code == Opcode::If) {
          ranges_[result.id] = either(ranges_[op.regions[0].yielded()[i].id],
                                      ranges_[op.regions[1].yielded()[i].id]);
        } else if (!is_float(function_.scalar(result)) && function_.scalar(result) != Scalar::Ptr) {
          bound_result(op, result);
        }
      }
    }
  }

  void bound_index(const Op& loop) {
    const Range start = in(loop, 0);
    const Range stop = in(loop, 1);
    const Range step = in(loop, 2);
    const bool counts_down = loop.attribute<bool>(kLoopCountsDown);
    if (counts_down ? step.high >= 0 : step.low <= 0) return;
    Exact index =
        counts_down ? Exact(Wide{stop.low} + 1, start.high) : Exact(start.low, Wide{stop.high} - 1);
    if (index.low > index.high) return;
    if (start.is_single() && step.is_single()) {
      const Wide unreached = (index.high - index.low) % step.low;
      counts_down ? index.low += unreached : index.high -= unreached;
    }
    set(loop.regions[0].arguments[0], index);
  }

  void bound_result(const Op& op, Value result) {
    Rule exact = apply_rule(function_, op, [&](size_t index) { return in(op, index); });
    if (!exact) return;
    const Scalar scalar = function_.scalar(result);
    if (is_marked(op, Arithmetic::Bounded) && in(op, 0).is_non_negative() &&
        in(op, 1).is_non_negative()) {
      const int64_t most = any(scalar).high;
      const bool is_scaled = op.code == Opcode::Mul && in(op, 1).is_single() && in(op, 1).low > 0;
      exact->high = std::min<Wide>(exact->high, is_scaled ? most - most % in(op, 1).low : most);
    }
    fits_[result.id] = within(exact, bit_width(scalar)).has_value();
    set(result, *exact);
  }

  void set(Value value, Exact exact) {
    ranges_[value.id] = wrapped(exact, function_.scalar(value));
  }

  const Function& function_;
  std::vector<Range>& ranges_;
  std::vector<bool>& fits_;
};

}  // namespace

RangeAnalysis::RangeAnalysis(const Function& function) : fits_(function.types.size()) {
  ranges_.reserve(function.types.size());
  const RangeSolver solver(function, ranges_, fits_);
}

std::optional<Range> result_range(Opcode code, Range a, Range b, int bits) {
  return within(arithmetic(code, a, b, bits), bits);
}

Range range_of(const Folder& built, Value value, int threads, int depth) {
  const Scalar scalar = built.scalar(value);
  const Op* const op = built.definition(value);
  if (op == nullptr || !is_integer(scalar)) return any(scalar);
  if (op->code == Opcode::ThreadId) return {0, threads - 1};
  if (depth == 0 && op->code != Opcode::Constant) return any(scalar);
  const auto in = [&](size_t index) {
    return range_of(built, op->operands[index], threads, depth - 1);
  };
  return wrapped(apply_rule(built.function(), *op, in), scalar);
}

}  // namespace despina::analysis
