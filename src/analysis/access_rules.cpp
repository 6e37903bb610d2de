#include "analysis/access_rules.h"

#include <algorithm>
#include <bit>

#include "despina/ir/builder.h"

namespace despina::analysis {

using namespace ir;

namespace {

constexpr int64_t kMostDivisible = int64_t{1} << 30;

int axis_count(const Facts& facts) {
  return static_cast<int>(facts.axes.size());
}

int64_t product(int64_t a, int64_t b) {
  return std::min(a * b, kMostDivisible);
}

/// The same value, described with no contiguity.
Facts scattered(Facts facts) {
  for (int axis = 0; axis < axis_count(facts); ++axis) {
    facts.axes[axis].divisibility = facts.divisibility_of_runs(axis, 1);
    facts.axes[axis].contiguity = 1;
  }
  return facts;
}

bool has_contiguity(const Facts& facts) {
  return std::ranges::any_of(facts.axes, [](const AxisFacts& f) { return f.contiguity > 1; });
}

/// The longest runs in which `rising` counts up by one without passing a multiple of `level`,
/// which is the same throughout the run.
int64_t runs_between_multiples(const Facts& rising, const Facts& level, int axis) {
  const AxisFacts& along = rising.axes[axis];
  return std::min({along.contiguity, along.divisibility, level.axes[axis].constancy,
                   level.divisibility_of_runs(axis, 1)});
}

class Rules {
 public:
  Rules(const KnownSoFar& known, const Op& op, Type type)
      : known_(known), op_(op), type_(type), result_(unknown_facts(type)) {}

  Facts apply() {
    if (has(op_.code, Elementwise) || (op_.code == Opcode::Load && !has_effects(op_))) {
      inherit_constancy();
    }
    switch (op_.code) {
      case Opcode::ProgramId:
      case Opcode::NumPrograms: result_.non_negative = true; break;
      case Opcode::Iota: iota(); break;
      case Opcode::Broadcast: broadcast(); break;
      case Opcode::Reshape: reshape(); break;
      case Opcode::Permute: permute(); break;
      case Opcode::Hint: hint(); break;
      case Opcode::Pin:
      case Opcode::Convert: result_ = in(0); break;
      case Opcode::Cmp: compare(); break;
      case Opcode::InBuffer: in_buffer(); break;
      case Opcode::Select: select(); break;
      default:
        if (!is_float(type_.scalar()) && type_.scalar() != Scalar::I1) arithmetic();
    }
    return result_;
  }

 private:
  const Facts& in(size_t index) const { return known_.facts[op_.operands[index].id]; }
  Type type_in(size_t index) const { return known_.function.type(op_.operands[index]); }
  std::optional<int64_t> constant_in(size_t index) const {
    return constant_of(known_.function, known_.definitions, op_.operands[index]);
  }
  int axes() const { return axis_count(result_); }

  bool is_wide() const { return bit_width(type_.scalar()) >= 32; }
  bool both_non_negative() const { return in(0).non_negative && in(1).non_negative; }

  /// Where its operands are not negative.
  bool cannot_overflow() const {
    return is_marked(op_, Arithmetic::Bounded) || known_.ranges.fits(op_.result());
  }

  /// Whether one operand only fills low bits that are zero in the other, so that nothing carries.
  bool fills_low_bits(size_t filler) const {
    return known_.ranges[op_.operands[filler]].high < in(1 - filler).divisibility();
  }

  void inherit_constancy() {
    for (int axis = 0; axis < type_.rank(); ++axis) {
      int64_t& constancy = result_.axes[axis].constancy;
      constancy = type_.dim(axis);
      for (size_t i = 0; i < op_.operands.size(); ++i) {
        constancy = std::min(constancy, in(i).axes[axis].constancy);
      }
    }
  }

  void arithmetic() {
    switch (op_.code) {
      case Opcode::Constant: return constant();
      case Opcode::Add:
        sum(in(0), in(1), true);
        result_.non_negative =
            both_non_negative() && (cannot_overflow() || fills_low_bits(0) || fills_low_bits(1));
        return;
      case Opcode::Sub:
        sum(in(0), in(1), false);
        result_.non_negative = in(0).non_negative && spelt_divisor(known_.definitions, op_);
        return;
      case Opcode::Abs: result_.axes = scattered(in(0)).axes; return;
      case Opcode::BufferPtr:
      case Opcode::AddPtr: return address();
      case Opcode::Mul: return multiply();
      case Opcode::Shl: return shift_left();
      case Opcode::DivS:
      case Opcode::DivU: return divide();
      case Opcode::ShrS:
      case Opcode::ShrU: return shift_right();
      case Opcode::RemS: return remainder(in(1), in(0).non_negative);
      case Opcode::RemU:
        remainder(in(1), true);
        result_.non_negative |= in(1).non_negative;
        return;
      case Opcode::And: return bitwise_and();
      case Opcode::Or:
      case Opcode::Xor:
      case Opcode::MinS:
      case Opcode::MinU:
      case Opcode::MaxU: return common_bits(both_non_negative());
      case Opcode::MaxS:
        if (constant_in(1) == INT32_MIN && type_.scalar() == Scalar::I32) return wrapped_term();
        return common_bits(in(0).non_negative || in(1).non_negative);
      case Opcode::SExt:
      case Opcode::ZExt:
      case Opcode::Trunc: return resize();
      case Opcode::Bitcast: return bitcast();
      default: return;
    }
  }

  void constant() {
    const int64_t value = sign_extended(op_.attribute<uint64_t>(0), type_.scalar());
    for (AxisFacts& along : result_.axes) along.divisibility = lowest_bit(value);
    result_.non_negative = value >= 0;
  }

  void iota() {
    result_.axes[0] = {.contiguity = type_.dim(0), .divisibility = lowest_bit(op_.attribute(0))};
    result_.non_negative = op_.attribute(0) >= 0;
  }

  void sum(const Facts& a, const Facts& b, bool commutes) {
    for (int axis = 0; axis < axes(); ++axis) {
      const AxisFacts& x = a.axes[axis];
      const AxisFacts& y = b.axes[axis];
      AxisFacts& along = result_.axes[axis];
      along.contiguity = std::max(std::min(x.contiguity, y.constancy),
                                  commutes ? std::min(x.constancy, y.contiguity) : 1);
      along.divisibility = std::min(a.divisibility_of_runs(axis, along.contiguity),
                                    b.divisibility_of_runs(axis, along.contiguity));
    }
  }

  void address() {
    Facts bytes = in(1);
    bytes.step = op_.attribute(0);
    for (AxisFacts& along : bytes.axes) {
      along.divisibility = product(along.divisibility, lowest_bit(bytes.step));
    }
    const bool keeps_step = has_contiguity(in(0)) && !has_contiguity(bytes);
    result_.step = keeps_step ? in(0).step : bytes.step;
    sum(in(0).step == result_.step ? in(0) : scattered(in(0)), bytes, true);
  }

  void multiply() {
    for (int axis = 0; axis < axes(); ++axis) {
      result_.axes[axis].divisibility =
          product(in(0).divisibility_of_runs(axis, 1), in(1).divisibility_of_runs(axis, 1));
    }
    result_.non_negative = both_non_negative() && cannot_overflow();
  }

  /// The power of two that a shift by a constant multiplies or divides by.
  std::optional<int64_t> shift_factor() const {
    const auto amount = constant_in(1);
    const int limit =
        std::min(bit_width(type_.scalar()), std::countr_zero<uint64_t>(kMostDivisible));
    if (!amount || *amount < 0 || *amount >= limit) return std::nullopt;
    return int64_t{1} << *amount;
  }

  void shift_left() {
    const auto factor = shift_factor();
    for (int axis = 0; axis < axes(); ++axis) {
      result_.axes[axis].divisibility =
          product(in(0).divisibility_of_runs(axis, 1), factor.value_or(1));
    }
    result_.non_negative = in(0).non_negative && cannot_overflow();
  }

  void shift_right() {
    result_.non_negative = in(0).non_negative;
    const auto factor = shift_factor();
    if (!factor) return;
    quotient(uniform(*factor), true);
    divide_exactly(*factor);
  }

  void divide() {
    // Truncation rounds negative runs the other way: -64 / 32 is -2, but -63 / 32 is -1.
    quotient(in(1), op_.code == Opcode::DivU || in(0).non_negative);
    const int64_t divisor = constant_in(1).value_or(0);
    if (divisor > 0 && std::has_single_bit(static_cast<uint64_t>(divisor))) divide_exactly(divisor);
    result_.non_negative = both_non_negative();
  }

  void quotient(const Facts& divisor, bool rounds_down) {
    if (!rounds_down) return;
    for (int axis = 0; axis < axes(); ++axis) {
      int64_t& constancy = result_.axes[axis].constancy;
      constancy = std::max(constancy, runs_between_multiples(in(0), divisor, axis));
    }
  }

  void divide_exactly(int64_t power_of_two) {
    for (int axis = 0; axis < axes(); ++axis) {
      const int64_t divisibility = std::min(in(0).divisibility_of_runs(axis, 1), type_range());
      result_.axes[axis].divisibility = std::max<int64_t>(divisibility / power_of_two, 1);
    }
  }

  void remainder(const Facts& divisor, bool rounds_down) {
    for (int axis = 0; axis < axes(); ++axis) {
      AxisFacts& along = result_.axes[axis];
      along.contiguity = rounds_down ? runs_between_multiples(in(0), divisor, axis) : 1;
      along.divisibility = std::min(in(0).divisibility_of_runs(axis, along.contiguity),
                                    divisor.divisibility_of_runs(axis, 1));
    }
    result_.non_negative = in(0).non_negative;
  }

  void bitwise_and() {
    const int64_t mask = constant_in(1).value_or(0);
    if (mask > 0 && (mask & 1) != 0 && mask < kMostDivisible) {
      remainder(uniform(lowest_bit(mask + 1)), true);
    } else {
      for (int axis = 0; axis < axes(); ++axis) {
        result_.axes[axis].divisibility =
            std::max(in(0).divisibility_of_runs(axis, 1), in(1).divisibility_of_runs(axis, 1));
      }
    }
    result_.non_negative = in(0).non_negative || in(1).non_negative;
  }

  void common_bits(bool non_negative) {
    for (int axis = 0; axis < axes(); ++axis) {
      result_.axes[axis].divisibility =
          std::min(in(0).divisibility_of_runs(axis, 1), in(1).divisibility_of_runs(axis, 1));
    }
    result_.non_negative = non_negative;
  }

  void resize() {
    const int from = bit_width(type_in(0).scalar());
    const bool zero_extends = op_.code == Opcode::ZExt;
    if (from == 1) {
      result_.non_negative = zero_extends;
      return;
    }
    result_ = in(0);
    result_.non_negative = zero_extends || (in(0).non_negative && cannot_overflow());
    const bool may_wrap = from < 32 || !is_wide() || (zero_extends && !in(0).non_negative);
    if (may_wrap) keep_aligned_runs(std::min(from, bit_width(type_.scalar())));
  }

  /// As `keep_wraps` writes it.
  void wrapped_term() {
    result_ = in(0);
    keep_aligned_runs(32);
  }

  /// A run that starts at a multiple of its length never straddles the point of wrapping.
  void keep_aligned_runs(int bits) {
    const int64_t half_range = int64_t{1} << (std::min(bits, 31) - 1);
    for (int axis = 0; axis < axes(); ++axis) {
      AxisFacts& along = result_.axes[axis];
      along.contiguity = std::min({along.contiguity, along.divisibility, half_range});
      along.divisibility = std::min(in(0).divisibility_of_runs(axis, along.contiguity), half_range);
    }
  }

  void bitcast() {
    if (!is_float(type_in(0).scalar())) result_.axes = scattered(in(0)).axes;
  }

  void compare() {
    if (type_in(0).scalar() == Scalar::Ptr || bit_width(type_in(0).scalar()) < 32) return;
    size_t rising = 0;
    switch (op_.attribute<Predicate>(0)) {
      case Predicate::Eq:
      case Predicate::Ne: return;
      case Predicate::Gt:
      case Predicate::Le:
      case Predicate::GtU:
      case Predicate::LeU: rising = 1; break;
      default: break;
    }
    for (int axis = 0; axis < axes(); ++axis) {
      int64_t& constancy = result_.axes[axis].constancy;
      constancy = std::max(constancy, runs_between_multiples(in(rising), in(1 - rising), axis));
    }
  }

  /// Only the vector that holds a buffer's last two bytes is cut, and no tensor may reach that far.
  void in_buffer() {
    const Facts vectors = uniform(kMostHintedAlignment);
    for (int axis = 0; axis < axes(); ++axis) {
      int64_t& constancy = result_.axes[axis].constancy;
      constancy = std::max(constancy, runs_between_multiples(in(0), vectors, axis));
    }
  }

  void select() {
    const Facts chosen = either(in(1), in(2));
    result_ = chosen;
    for (int axis = 0; axis < axes(); ++axis) {
      AxisFacts& along = result_.axes[axis];
      along.constancy = std::min(along.constancy, in(0).axes[axis].constancy);
      along.contiguity = std::min(along.contiguity, in(0).axes[axis].constancy);
      along.divisibility = chosen.divisibility_of_runs(axis, along.contiguity);
    }
  }

  void keep_all_but_axes() {
    result_.step = in(0).step;
    result_.non_negative = in(0).non_negative;
  }

  void broadcast() {
    keep_all_but_axes();
    const Type source = type_in(0);
    for (int axis = 0; axis < type_.rank(); ++axis) {
      const bool grows = !source.is_tile() || source.dim(axis) == 1;
      result_.axes[axis] =
          grows ? AxisFacts{1, type_.dim(axis), in(0).divisibility()} : in(0).axes[axis];
    }
  }

  void reshape() {
    keep_all_but_axes();
    const Type source = type_in(0);
    uint32_t constant_bits = 0;
    for (int axis = 0; axis < source.rank(); ++axis) {
      const auto run = static_cast<uint32_t>(in(0).axes[axis].constancy);
      constant_bits |= (run - 1) << source.axis_shift(axis);
    }
    for (AxisFacts& along : result_.axes) along.divisibility = in(0).divisibility();
    for (int axis = 0; axis < type_.rank(); ++axis) {
      const int shift = type_.axis_shift(axis);
      AxisFacts& along = result_.axes[axis];
      along.constancy =
          std::min(int64_t{1} << std::countr_one(constant_bits >> shift), type_.dim(axis));
      for (int from = 0; from < source.rank(); ++from) {
        if (source.axis_shift(from) != shift || source.dim(from) == 1) continue;
        along.contiguity = std::min(in(0).axes[from].contiguity, type_.dim(axis));
        along.divisibility = in(0).divisibility_of_runs(from, along.contiguity);
      }
    }
  }

  void permute() {
    keep_all_but_axes();
    for (int axis = 0; axis < axes(); ++axis) result_.axes[axis] = in(0).axes[op_.attribute(axis)];
  }

  void hint() {
    result_ = in(0);
    const bool is_pointer = type_.scalar() == Scalar::Ptr;
    const int64_t most = is_pointer ? kMostHintedAlignment : kMostDivisible;
    for (int axis = 0; axis < axes(); ++axis) {
      AxisFacts& along = result_.axes[axis];
      const int64_t figure = op_.attribute(axis + 1);
      const int64_t run = std::min(figure, type_.is_tile() ? type_.dim(axis) : 1);
      switch (op_.attribute<HintKind>(0)) {
        case HintKind::MultipleOf:
          // People give every axis the figure that is true of the contiguous one alone.
          if (along.contiguity == 1 && has_contiguity(in(0))) break;
          along.divisibility = std::max(along.divisibility, std::min(figure, most));
          break;
        case HintKind::MaxContiguous:
          if (!is_pointer || in(0).step != 1) along.contiguity = std::max(along.contiguity, run);
          break;
        case HintKind::MaxConstancy: along.constancy = std::max(along.constancy, run); break;
      }
    }
    if (!has_contiguity(result_)) return;
    for (AxisFacts& along : result_.axes) {
      if (along.contiguity == 1) along.divisibility = std::min(along.divisibility, result_.step);
    }
  }

  /// The facts of a constant tile.
  Facts uniform(int64_t value) const {
    Facts facts = unknown_facts(type_);
    for (int axis = 0; axis < axes(); ++axis) {
      facts.axes[axis] = {1, type_.is_tile() ? type_.dim(axis) : 1, lowest_bit(value)};
    }
    return facts;
  }

  int64_t type_range() const { return int64_t{1} << std::min(bit_width(type_.scalar()), 31); }

  const KnownSoFar& known_;
  const Op& op_;
  const Type type_;
  Facts result_;
};

}  // namespace

int64_t lowest_bit(int64_t value) {
  return int64_t{1} << std::countr_zero(static_cast<uint64_t>(value | kMostDivisible));
}

std::optional<int64_t> constant_of(const Function& function,
                                   const std::vector<const Op*>& definitions, Value value) {
  const Op* op = definitions[value.id];
  if (op == nullptr || op->code != Opcode::Constant) return std::nullopt;
  return sign_extended(op->attribute<uint64_t>(0), function.scalar(value));
}

Value spelt_divisor(const std::vector<const Op*>& definitions, const Op& difference) {
  const auto match = [&](Value value, Opcode code) {
    const Op* op = definitions[value.id];
    return op != nullptr && op->code == code ? op : nullptr;
  };
  const Op* multiple = match(difference.operands[1], Opcode::Mul);
  for (size_t side = 0; multiple != nullptr && side < 2; ++side) {
    const Op* quotient = match(multiple->operands[side], Opcode::DivS);
    if (quotient == nullptr || quotient->operands[0] != difference.operands[0]) continue;
    const Value divisor = multiple->operands[1 - side];
    // The front end makes a constant, or a broadcast, anew for each use.
    const Op* a = definitions[divisor.id];
    const Op* b = definitions[quotient->operands[1].id];
    const bool are_alike = a != nullptr && b != nullptr && a->code == b->code &&
                           (a->code == Opcode::Constant || a->code == Opcode::Broadcast) &&
                           a->operands == b->operands && a->attributes == b->attributes;
    if (are_alike || divisor == quotient->operands[1]) return divisor;
  }
  return {};
}

Facts unknown_facts(Type type) {
  return {.axes = std::vector<AxisFacts>(std::max(type.rank(), 1))};
}

Facts either(const Facts& a, const Facts& b) {
  if (a.step != b.step) {
    Facts other = scattered(b);
    other.step = a.step;
    return either(a, other);
  }
  Facts result = a;
  for (int axis = 0; axis < axis_count(a); ++axis) {
    AxisFacts& along = result.axes[axis];
    along.contiguity = std::min(along.contiguity, b.axes[axis].contiguity);
    along.constancy = std::min(along.constancy, b.axes[axis].constancy);
    along.divisibility = std::min(a.divisibility_of_runs(axis, along.contiguity),
                                  b.divisibility_of_runs(axis, along.contiguity));
  }
  result.non_negative &= b.non_negative;
  return result;
}

Facts result_facts(const KnownSoFar& known, const Op& op, Type type) {
  return Rules(known, op, type).apply();
}

}  // namespace despina::analysis
