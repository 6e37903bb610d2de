#include "analysis/offset_bounds.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "analysis/access_rules.h"
#include "analysis/exact_offsets.h"
#include "analysis/pointer_roots.h"

namespace despina::analysis {

using namespace ir;

/// Writes the steps for those indices that follow from the launch alone.
class BoundsPlanner {
 public:
  BoundsPlanner(const Function& function, OffsetBounds& bounds, bool is_checked)
      : function_(function),
        bounds_(bounds),
        is_checked_(is_checked),
        definitions_(definitions(function)),
        ranges_(function),
        exact_(function, ranges_),
        loops_(function.types.size()),
        is_planned_(function.types.size()),
        places_(function.types.size()) {
    walk(function.body, [&](const Op& op) {
      if (op.code != Opcode::For) return;
      for (const Value argument : op.regions[0].arguments) loops_[argument.id] = &op;
    });
  }

  void run() {
    walk(function_.body, [&](const Op& op) {
      if (exact_.may_overflow(op)) bounds_.depend_on_data_ |= !place_of(op.result());
      if (op.code != Opcode::DivS && op.code != Opcode::RemS) return;
      if (!is_index(op) || !function_.type(op.result()).is_tile()) return;
      // Whatever its width, neighbours share a division only if the dividend's sign is known.
      if (place_of(op.operands[0]) && is_checked_ && op.code == Opcode::RemS) {
        check_quotients_in(op.operands[0], 0);
      }
    });
    bounds_.is_bounded_.resize(places_.size());
    walk(function_.body, [&](const Op& op) {
      if (!is_sum_or_product(op) || !is_index(op)) return;
      bounds_.is_bounded_[op.result().id] = places_[op.result().id] || ranges_.fits(op.result());
    });
  }

  void bound_accesses() {
    const PointerRoots roots(function_);
    const std::vector<bool> is_complete = roots.complete_parameters();
    std::map<size_t, Values> pointers;
    // A scalar has cheaper instructions of its own.
    std::set<size_t> has_tiles;
    walk(function_.body, [&](const Op& op) {
      if (op.code != Opcode::Load && op.code != Opcode::Store) return;
      const std::optional<size_t> root = roots[op.operands[0]];
      if (!root || !is_complete[*root]) return;
      pointers[*root].push_back(op.operands[0]);
      if (function_.type(op.operands[0]).is_tile()) has_tiles.insert(*root);
    });
    for (const size_t parameter : has_tiles) {
      Place all = constant({0, 0});
      for (const Value pointer : pointers[parameter]) {
        all = join(Kind::Either, all, distance_of(roots, pointer, 0));
      }
      constexpr int64_t kSpare = (int64_t{1} << 31) - kNearBytes;
      if (apply(Opcode::Add, all, constant({-kSpare, kSpare}), 32)) {
        bounds_.near_parameters_.push_back(parameter);
      }
    }
  }

 private:
  using Step = OffsetBounds::Step;
  using Kind = Step::Kind;
  /// The step that gives a value's range, if the launch can know it.
  using Place = std::optional<int64_t>;

  /// Each step takes a launch some nanoseconds.
  static constexpr size_t kMostSteps = 2048;
  static constexpr int kDeepest = 256;

  static bool is_sum_or_product(const Op& op) {
    return op.code == Opcode::Add || op.code == Opcode::Sub || op.code == Opcode::Mul;
  }

  /// Whether it must not overflow, or is unlikely to. One of the latter still wraps in the variant.
  bool is_index(const Op& op) const {
    if (op.results.empty()) return false;
    const Value result = op.result();
    if (exact_[result]) return true;
    const bool is_plain = is_sum_or_product(op) || op.code == Opcode::DivS ||
                          op.code == Opcode::RemS || op.code == Opcode::MinS ||
                          op.code == Opcode::MaxS || op.code == Opcode::Select;
    return is_checked_ && is_plain && bit_width(function_.scalar(result)) >= 32 &&
           !exact_.looks_hashed(result);
  }

  Place add(Step step) {
    if (const auto known = known_.find(step); known != known_.end()) return known->second;
    if (bounds_.steps_.size() >= kMostSteps) return std::nullopt;
    bounds_.steps_.push_back(step);
    return known_[step] = std::ssize(bounds_.steps_) - 1;
  }

  Place constant(Range range) { return add({.a = range.low, .b = range.high}); }

  Place join(Kind kind, Place a, Place b) {
    return a && b ? add({.kind = kind, .a = *a, .b = *b}) : std::nullopt;
  }

  Place apply(Opcode code, Place a, Place b, int bits = 64) {
    return a && b ? add({Kind::Arithmetic, code, bits, *a, *b}) : std::nullopt;
  }

  /// A value that is met again while it is being planned has no bounds.
  Place place_of(Value value) {
    if (is_planned_[value.id] || depth_ == kDeepest) return places_[value.id];
    is_planned_[value.id] = true;
    ++depth_;
    Place place = ranges_[value].is_single() ? constant(ranges_[value]) : plan(value);
    --depth_;
    if (!place && ranges_[value].lies_in(Range::of_bits(kLowBits)))
      place = constant(ranges_[value]);
    return places_[value.id] = place;
  }

  Place plan(Value value) {
    const int bits = bit_width(function_.scalar(value));
    const Values& parameters = function_.body.arguments;
    const Op* op = definitions_[value.id];
    if (bits == 1) return std::nullopt;
    if (op != nullptr && !has(op->code, Control)) return plan_operation(*op, value, bits);
    if (const auto found = std::ranges::find(parameters, value); found != parameters.end()) {
      return add({.kind = Kind::Parameter, .bits = bits, .a = found - parameters.begin()});
    }
    if (const Op* loop = loops_[value.id]) return plan_in_loop(*loop, value, bits);
    return any_of(exact_.inputs(value));
  }

  Place any_of(std::span<const Value> values) {
    if (values.empty()) return std::nullopt;
    Place all = place_of(values[0]);
    for (const Value value : values.subspan(1)) all = join(Kind::Either, all, place_of(value));
    return all;
  }

  Place plan_operation(const Op& op, Value result, int bits) {
    const auto in = [&](size_t index) { return place_of(op.operands[index]); };
    if (rearranges(op.code) || op.code == Opcode::SExt) return any_of(op.operands);
    if (op.code == Opcode::Iota) return constant(ranges_[result]);
    if (op.code == Opcode::NumPrograms || op.code == Opcode::ProgramId) {
      const Place count = add({.kind = Kind::Programs, .a = op.attribute(0)});
      if (op.code == Opcode::NumPrograms) return count;
      return apply(Opcode::Sub, count, join(Kind::Between, constant({1, 1}), count));
    }
    if (!is_index(op)) return std::nullopt;
    if (const Value divisor = op.code == Opcode::Sub ? spelt_divisor(definitions_, op) : Value{})
      return remainder(op.operands[0], divisor, bits);
    switch (op.code) {
      case Opcode::Extract:
      case Opcode::Gather: return in(0);
      case Opcode::Select: return any_of(std::span(op.operands).subspan(1));
      case Opcode::DivS: return apply(op.code, in(0), place_or_range(op.operands[1]), bits);
      case Opcode::RemS: return remainder(op.operands[0], op.operands[1], bits);
      case Opcode::Abs:
        return apply(Opcode::MaxS, in(0), apply(Opcode::Sub, constant({0, 0}), in(0), bits), bits);
      case Opcode::And:
      case Opcode::Or:
      case Opcode::Xor: {
        // The other operand's high bits are kept, inverted or lost.
        const Place inverse = apply(Opcode::Sub, constant({0, 0}), any_of(op.operands));
        const Place high_bits = join(Kind::Either, any_of(op.operands), inverse);
        return apply(Opcode::Add, high_bits, constant(Range::of_bits(kLowBits + 1)), bits);
      }
      case Opcode::Reduce:
      case Opcode::Scan: {
        if (op.regions[0].ops[0].code != Opcode::Add) return in(0);
        const int64_t terms = function_.type(op.operands[0]).dim(op.attribute<int>(0));
        return apply(Opcode::Mul, in(0), constant({1, terms}), bits);
      }
      default: return op.operands.size() == 2 ? apply(op.code, in(0), in(1), bits) : std::nullopt;
    }
  }

  Place place_or_range(Value value) {
    return place_of(value) ? place_of(value) : constant(ranges_[value]);
  }

  /// Either operand bounds it.
  Place remainder(Value dividend, Value divisor, int bits) {
    if (!place_of(dividend) && !place_of(divisor)) return std::nullopt;
    const Place whole = place_or_range(dividend);
    return apply(Opcode::RemS, whole, place_or_range(divisor), bits);
  }

  /// The places of the least and the greatest value of its index.
  std::pair<Place, Place> ends_of(const Op& loop) {
    const bool counts_down = loop.attribute<bool>(kLoopCountsDown);
    const Place start = place_of(loop.operands[0]);
    const Place last = apply(counts_down ? Opcode::Add : Opcode::Sub, place_of(loop.operands[1]),
                             constant({1, 1}));
    return counts_down ? std::pair(last, start) : std::pair(start, last);
  }

  /// From none to all of them.
  Place iterations_of(const Op& loop) {
    const auto [lowest, highest] = ends_of(loop);
    const Place zero = constant({0, 0});
    Place step = place_of(loop.operands[2]);
    if (loop.attribute<bool>(kLoopCountsDown)) step = apply(Opcode::Sub, zero, step);
    const Place last_trip = apply(Opcode::DivS, apply(Opcode::Sub, highest, lowest), step);
    return join(Kind::Between, zero, apply(Opcode::Add, last_trip, constant({1, 1})));
  }

  Place plan_in_loop(const Op& loop, Value argument, int bits) {
    const auto [lowest, highest] = ends_of(loop);
    if (argument == loop.regions[0].arguments[0]) return join(Kind::Between, lowest, highest);

    const Values& inputs = exact_.inputs(argument);
    const Op* next = definitions_[inputs[1].id];
    const bool advances = next != nullptr && is_index(*next) && next->operands.size() == 2 &&
                          (next->code == Opcode::Add || next->code == Opcode::Sub) &&
                          next->operands[0] == argument;
    if (!advances) return any_of(inputs);
    const Place trips = iterations_of(loop);
    const Place total = apply(Opcode::Mul, trips, place_of(next->operands[1]), bits);
    return apply(next->code, place_of(inputs[0]), total, bits);
  }

  /// The bytes from its parameter to a pointer.
  Place distance_of(const PointerRoots& roots, Value pointer, int depth) {
    if (depth == kDeepest) return std::nullopt;
    if (std::ranges::count(function_.body.arguments, pointer) != 0) return constant({0, 0});
    const auto bytes_of = [&](const Op& add) {
      return apply(Opcode::Mul, place_of(add.operands[1]),
                   constant({add.attribute(0), add.attribute(0)}));
    };
    const Op* op = roots.definition(pointer);
    if (op != nullptr && op->code != Opcode::For) {
      const Place base = distance_of(roots, op->operands[0], depth + 1);
      return op->code == Opcode::AddPtr ? apply(Opcode::Add, base, bytes_of(*op)) : base;
    }
    const PointerRoots::Advance& advance = roots.advance(pointer);
    Place distance = distance_of(roots, advance.initial, depth + 1);
    for (const Op* step : advance.steps) {
      const Place total = apply(Opcode::Mul, iterations_of(*advance.loop), bytes_of(*step));
      distance = apply(Opcode::Add, distance, total);
    }
    return distance;
  }

  /// Finds the quotients that an index is a sum of products of, and whose sign is in doubt.
  void check_quotients_in(Value index, int depth) {
    constexpr int kDeepestTerm = 8;
    const Op* op = definitions_[index.id];
    if (op == nullptr || depth > kDeepestTerm) return;
    if (op->code == Opcode::DivS && !function_.type(index).is_tile()) {
      const Place quotient = places_[index.id];
      const bool is_known = quotient && places_[op->operands[1].id];
      if (is_known && is_natural(op->operands[0], 0) && !is_natural(op->operands[1], 0) &&
          add({.kind = Kind::NonNegative, .a = *quotient})) {
        bounds_.quotients_.push_back(index);
      }
    } else if (rearranges(op->code) || op->code == Opcode::SExt || op->code == Opcode::Add ||
               op->code == Opcode::Mul) {
      for (const Value operand : op->operands) check_quotients_in(operand, depth + 1);
    }
  }

  /// Whether the analyses will know that the value is not negative, once the function is marked.
  bool is_natural(Value value, int depth) const {
    constexpr int kDeepestFactor = 8;
    if (ranges_[value].is_non_negative()) return true;
    const auto is_so = [&](Value input) { return is_natural(input, depth + 1); };
    const Op* op = definitions_[value.id];
    const Op* loop = loops_[value.id];
    if (depth > kDeepestFactor) return false;
    if (op == nullptr) return loop != nullptr && is_so(exact_.inputs(value)[0]);
    if (op->code == Opcode::RemS) return is_so(op->operands[0]);
    if (op->code == Opcode::Sub) return spelt_divisor(definitions_, *op) && is_so(op->operands[0]);
    const bool keeps_sign = op->code == Opcode::Add || op->code == Opcode::Mul ||
                            op->code == Opcode::DivS || op->code == Opcode::SExt;
    return keeps_sign && std::ranges::all_of(op->operands, is_so);
  }

  const Function& function_;
  OffsetBounds& bounds_;
  const bool is_checked_;
  const std::vector<const Op*> definitions_;
  const RangeAnalysis ranges_;
  const ExactOffsets exact_;
  std::vector<const Op*> loops_;  ///< For each argument of a For.
  std::vector<bool> is_planned_;
  std::vector<Place> places_;
  std::map<Step, int64_t> known_;
  int depth_ = 0;
};

namespace {

/// Division by zero is left out, since nothing may depend on its result.
std::optional<Range> launch_result(Opcode code, Range a, Range b, int bits) {
  if ((code != Opcode::DivS && code != Opcode::RemS) || b.low > 0)
    return result_range(code, a, b, bits);
  const int64_t largest_divisor = std::max({b.high, -std::max(b.low, -INT64_MAX), int64_t{1}});
  const std::optional<Range> result = result_range(code, a, {1, largest_divisor}, bits);
  if (code == Opcode::RemS || b.low == 0 || !result) return result;
  return result_range(Opcode::Mul, *result, {-1, 1}, bits);
}

}  // namespace

OffsetBounds::OffsetBounds(const Function& function, bool is_checked, bool near_loads) {
  BoundsPlanner planner(function, *this, is_checked);
  planner.run();
  if (is_checked && near_loads) planner.bound_accesses();
  ranges_.resize(steps_.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (steps_[i].kind == Step::Kind::Parameter) parameter_steps_.push_back(i);
  }
}

bool OffsetBounds::hold(std::span<const uint64_t> words, Grid grid) {
  if (std::ranges::min(grid) <= 0) return true;
  bool is_new = std::exchange(last_grid_, grid) != grid;
  for (const size_t i : parameter_steps_) {
    const int64_t value = sign_extended(words[steps_[i].a], integer_of_width(steps_[i].bits));
    is_new |= std::exchange(ranges_[i], {value, value}).low != value;
  }
  if (is_new) last_answer_ = evaluate(grid);
  return last_answer_;
}

bool OffsetBounds::evaluate(Grid grid) {
  for (size_t i = 0; i < steps_.size(); ++i) {
    const auto& [kind, code, bits, a, b] = steps_[i];
    Range& range = ranges_[i];
    switch (kind) {
      case Step::Kind::Constant: range = {a, b}; break;
      case Step::Kind::Parameter: break;
      case Step::Kind::Programs: range = {grid[a], grid[a]}; break;
      case Step::Kind::Either:
        range = {std::min(ranges_[a].low, ranges_[b].low),
                 std::max(ranges_[a].high, ranges_[b].high)};
        break;
      case Step::Kind::Between:
        range = {ranges_[a].low, std::max(ranges_[a].low, ranges_[b].high)};
        break;
      case Step::Kind::Arithmetic: {
        const std::optional<Range> result = launch_result(code, ranges_[a], ranges_[b], bits);
        if (!result) return false;
        range = *result;
        break;
      }
      case Step::Kind::NonNegative:
        if (!ranges_[a].is_non_negative()) return false;
    }
  }
  return true;
}

void OffsetBounds::mark(Function& function) const {
  for (const size_t i : near_parameters_) function.parameters[i].is_near = true;
  if (!is_bounded_.empty()) mark(function, function.body);
}

void OffsetBounds::mark(Function& function, Region& region) const {
  std::vector<Op> ops;
  ops.reserve(region.ops.size());
  for (Op& op : region.ops) {
    for (Region& inner : op.regions) mark(function, inner);
    const Value result = op.results.size() == 1 ? op.result() : Value{};
    if (result && is_bounded_[result.id]) op.attributes = {attribute(Arithmetic::Bounded)};
    ops.push_back(std::move(op));
    if (std::ranges::count(quotients_, result) == 0) continue;
    // A maximum that changes nothing tells the analyses its sign.
    const Type type = function.type(result);
    const Location location = ops.back().location;
    const Values operands = {function.new_value(type), function.new_value(type)};
    ops.back().results = {operands[0]};
    ops.push_back({Opcode::Constant, location, {}, {operands[1]}, {0}});
    ops.push_back({Opcode::MaxS, location, operands, {result}});
  }
  region.ops = std::move(ops);
}

}  // namespace despina::analysis
