#include "analysis/exact_offsets.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <span>
#include <tuple>
#include <utility>

#include "analysis/access_rules.h"

namespace despina::analysis {

using namespace ir;

namespace {

/// How much a value looks like a hash. A sum is of the later kind of its terms.
enum class Lineage : uint8_t {
  Plain,     ///< An argument, a constant, loaded data, or a sum of such.
  Position,  ///< It counts programs, iterations or blocks, or it is exact for another reason.
  Product,   ///< Of other factors: a row times a stride, or a key times a prime.
  Mixed,     ///< Its bits have been mixed.
  Hashed,    ///< A product of mixed bits or of a large odd constant, or bits shifted out.
};

constexpr int64_t kLargestBlock = int64_t{1} << Type::kMaxIndexBits;
constexpr int64_t kLeastHashFactor = int64_t{1} << 16;
/// No program's share of the work is so long.
constexpr int64_t kLargestShare = int64_t{1} << 24;
/// Twice this overflows, so whoever multiplies by it or keeps adding it expects a wrap.
constexpr int64_t kWrappingScale = int64_t{1} << 30;
/// A shorter shift to the right finds the word of a packed element; a longer may end a hash.
constexpr int64_t kLongestPackingShift = 7;

bool may_grow(Opcode code) {
  return code == Opcode::Add || code == Opcode::Sub || code == Opcode::Mul || code == Opcode::Shl;
}

bool accesses_memory(Opcode code) {
  return code == Opcode::Load || code == Opcode::Store || code == Opcode::Atomic ||
         code == Opcode::AtomicCas || code == Opcode::CopyAsync;
}

/// Whether it is a sum, a minimum or a maximum along an axis.
bool is_plain_reduction(const Op& op) {
  const std::vector<Op>& steps = op.regions[0].ops;
  if (op.operands.size() != 1 || steps.size() != 2) return false;
  const Op& step = steps[0];
  const bool is_plain = step.code == Opcode::MinS || step.code == Opcode::MaxS ||
                        (step.code == Opcode::Add && !is_marked(step, Arithmetic::Unsigned));
  return is_plain && step.operands == op.regions[0].arguments && steps[1].operands == step.results;
}

bool is_sum(const Op* op) {
  return op != nullptr && (op->code == Opcode::Add || op->code == Opcode::Sub);
}

/// The `limit` of `min(limit, 2^31)` cut to 32 bits, against which blocks test their edges; or
/// none.
Value uncut_limit(const Function& function, const std::vector<const Op*>& definitions,
                  Value value) {
  const Op* cut = definitions[value.id];
  if (cut == nullptr || cut->code != Opcode::Trunc || function.scalar(value) != Scalar::I32)
    return {};
  const Op* least = definitions[cut->operands[0].id];
  const bool saturates = least != nullptr && least->code == Opcode::MinS &&
                         constant_of(function, definitions, least->operands[1]) == int64_t{1} << 31;
  return saturates ? least->operands[0] : Value{};
}

void connect_loop(const Op& loop, std::vector<Values>& inputs) {
  const size_t count = loop.results.size();
  if (loop.code == Opcode::For) {
    inputs[loop.regions[0].arguments[0].id].assign(loop.operands.begin(),
                                                   loop.operands.begin() + kLoopBounds);
  }
  for (size_t i = 0; i < count; ++i) {
    const Value carried = std::span(loop.regions[0].arguments).last(count)[i];
    inputs[carried.id] = {std::span(loop.operands).last(count)[i],
                          loop.regions.back().yielded()[i]};
    if (loop.code == Opcode::While) inputs[loop.regions[1].arguments[i].id] = {carried};
    inputs[loop.results[i].id] = {carried};
  }
}

/// Follows addresses and masks back through their arithmetic. What one route shows to be an index
/// opens others, so it goes on until nothing changes.
class OffsetFinder {
 public:
  OffsetFinder(const Function& function, const std::vector<const Op*>& definitions,
               const RangeAnalysis& ranges, const std::vector<Values>& inputs,
               std::vector<bool>& is_exact)
      : function_(function),
        ranges_(ranges),
        inputs_(inputs),
        definitions_(definitions),
        is_exact_(is_exact),
        is_wanted_(inputs.size()),
        is_index_(inputs.size()),
        is_counter_(inputs.size()),
        is_at_edge_(inputs.size()),
        twins_(inputs.size()) {
    for (uint32_t id = 0; id < twins_.size(); ++id) twins_[id] = {id};
    read(function.body);
    do {
      trace_lineages();
    } while (spread());
  }

  Lineage lineage(Value value) const { return lineages_[value.id]; }

 private:
  /// Returns whether the region accesses memory or ends the program.
  bool read(const Region& region) {
    bool has_access = false;
    list(region.arguments);
    for (const Op& op : region.ops) {
      bool guards_access = false;
      for (const Region& inner : op.regions) guards_access |= read(inner);
      if (guards_access) want_controls(op);
      if (op.code == Opcode::For) is_counter_[op.regions[0].arguments[0].id] = true;
      if (op.code == Opcode::AddPtr || accesses_memory(op.code)) want({op.operands[1]});
      if (makes_a_pointer(function_, op)) want(op.operands);
      if (tests_an_edge(op)) is_at_edge_[op.operands[0].id] = true;
      if (op.code == Opcode::Iota) block_sizes_.insert(function_.type(op.result()).size());
      if (op.code == Opcode::Assume) want(op.operands);
      has_access |= guards_access || accesses_memory(op.code) || op.code == Opcode::Exit;
      list(op.results);
      find_twin(op);
    }
    return has_access;
  }

  void list(const Values& values) {
    for (const Value value : values) {
      if (is_integer(function_.scalar(value))) integers_.push_back(value);
    }
  }

  void want(const Values& values) {
    for (const Value value : values) is_wanted_[value.id] = true;
  }

  /// Wants what decides whether, and how often, the regions of a loop or a branch run.
  void want_controls(const Op& op) {
    if (op.code == Opcode::For) want({op.regions[0].arguments[0]});
    if (op.code == Opcode::While) want(op.regions[0].yielded());
    if (op.code == Opcode::If) want(op.operands);
  }

  /// An expression that is written twice must be judged as one.
  void find_twin(const Op& op) {
    if (!has(op.code, Pure) || !op.regions.empty() || op.results.size() != 1) return;
    const Type type = function_.type(op.result());
    if (!is_integer(type.scalar()) || type.scalar() == Scalar::I1) return;
    Attributes key = op.attributes;
    for (const Value operand : op.operands) key.push_back(twins_[operand.id].id);
    for (int axis = 0; axis < type.rank(); ++axis) key.push_back(-type.dim(axis));
    const auto entry = expressions_.try_emplace({op.code, type.scalar(), key}, op.result());
    twins_[op.result().id] = entry.first->second;
  }

  bool spread() {
    bool changed = false;
    for (auto at = integers_.rbegin(); at != integers_.rend(); ++at) {
      const Value value = *at;
      const Op* op = definitions_[value.id];
      if (is_exact_[value.id] || !(is_wanted_[value.id] || compares_an_index(op))) continue;
      if (op != nullptr ? !passes_on(*op) : inputs_[value.id].empty()) continue;
      is_exact_[value.id] = changed = true;
      if (op != nullptr && may_grow(op->code)) is_index_[twins_[value.id].id] = true;
      want(inputs_[value.id]);
      if (op != nullptr) want_controls(*op);
    }
    return changed;
  }

  Value source_of(Value value) const {
    while (definitions_[value.id] != nullptr && rearranges(definitions_[value.id]->code))
      value = definitions_[value.id]->operands[0];
    return value;
  }

  /// The one unsigned comparison that is no hash's.
  bool tests_an_edge(const Op& op) const {
    return op.code == Opcode::Cmp && op.attribute<Predicate>(0) == Predicate::LtU &&
           uncut_limit(function_, definitions_, source_of(op.operands[1]));
  }

  /// As `where(offsets < n, x, 0)` does, which must agree with the mask that `x` was loaded under.
  bool compares_an_index(const Op* op) const {
    if (op == nullptr || op->code != Opcode::Cmp) return false;
    const auto is_index = [&](Value value) {
      value = source_of(value);
      return is_index_[twins_[value.id].id] || is_counter_[value.id];
    };
    const auto is_constant = [&](Value value) { return ranges_[value].is_single(); };
    return std::ranges::any_of(op->operands, is_index) &&
           std::ranges::none_of(op->operands, is_constant) &&
           latest(op->operands) <= Lineage::Product;
  }

  /// Whether a result that is wanted exact wants its operands so too.
  bool passes_on(const Op& op) const {
    if (rearranges(op.code) || has(op.code, Control) || op.code == Opcode::Select) return true;
    if (op.operands.empty() || !is_integer(function_.scalar(op.operands[0]))) return false;
    const Value first = op.operands[0];
    const int bits = bit_width(function_.scalar(first));
    if (bits == 1) return has(op.code, Elementwise);
    if (bits < 32) return false;
    const bool is_hashed = latest(op.operands) == Lineage::Hashed;
    const bool is_position = lineage(first) == Lineage::Position;
    switch (op.code) {
      case Opcode::Sub:
        if (spelt_divisor(definitions_, op) && !is_position) return false;
        [[fallthrough]];
      case Opcode::Add:
      case Opcode::Mul:
        return bits == 64 || !is_marked(op, Arithmetic::Unsigned) || is_at_edge_[op.result().id];
      case Opcode::Trunc:
        return static_cast<bool>(uncut_limit(function_, definitions_, op.result()));
      case Opcode::Gather:
      case Opcode::Extract:
      case Opcode::SExt: return true;
      case Opcode::Shl: return shift_of(op) && lineage(first) < Lineage::Mixed;
      case Opcode::Cmp:
        if (tests_an_edge(op)) return true;
        return !is_hashed && (bits == 64 || op.attribute<Predicate>(0) < Predicate::LtU);
      case Opcode::MinS:
      case Opcode::MaxS: return !is_hashed;
      case Opcode::DivS:
        // A large constant keeps the high bits, as a long shift does.
        return !is_hashed && (is_position || size_of_constant(op.operands[1]) < kLeastHashFactor);
      case Opcode::Reduce:
      case Opcode::Scan: return !is_hashed && is_plain_reduction(op);
      case Opcode::ShrS:
        return shift_of(op) &&
               (is_position || (!is_hashed && shift_of(op) <= kLongestPackingShift));
      case Opcode::RemS: return is_position && !is_hashed;
      case Opcode::Abs: return is_position && !mends_a_sign(op);
      case Opcode::And:
      case Opcode::Or:
      case Opcode::Xor: return of_bitwise(op) == Lineage::Position;
      default: return false;
    }
  }

  /// The `abs` of a difference is a distance. That of a sum which may overflow expects it to.
  bool mends_a_sign(const Op& abs) const {
    const Value operand = source_of(abs.operands[0]);
    const Op* sum = definitions_[operand.id];
    if (sum == nullptr || sum->code != Opcode::Add || is_index_[twins_[operand.id].id])
      return false;
    const auto is_negative = [&](Value term) { return ranges_[term].high < 0; };
    return !ranges_.fits(operand) && std::ranges::none_of(sum->operands, is_negative);
  }

  /// Up to kWrappingScale. It is 0 for what is not a constant.
  int64_t size_of_constant(Value value) const {
    const Range range = ranges_[value];
    return range.is_single() ? std::abs(std::clamp(range.low, -kWrappingScale, kWrappingScale)) : 0;
  }

  std::optional<int64_t> shift_of(const Op& op) const {
    const Range amount = ranges_[op.operands[1]];
    if (!amount.is_single() || !amount.lies_in({0, 31})) return std::nullopt;
    return amount.low;
  }

  Lineage latest(const Values& values) const {
    Lineage found = Lineage::Plain;
    for (const Value value : values) found = std::max(found, lineage(value));
    return found;
  }

  void trace_lineages() {
    lineages_.assign(inputs_.size(), Lineage::Plain);
    scales_.assign(inputs_.size(), 1);
    for (bool changed = true; changed;) {
      changed = false;
      for (const Value value : integers_) {
        const int64_t scale = std::min(scale_of(value), kWrappingScale);
        changed |= std::exchange(scales_[value.id], scale) != scale;
        const Lineage found = lineage_of(value);
        if (found <= lineage(value)) continue;
        lineages_[value.id] = found;
        changed = true;
      }
    }
  }

  /// The least that the most multiplied term of a 32-bit sum has been multiplied by. It grows
  /// without end in a loop that multiplies and adds, as rolling hashes and generators do.
  int64_t scale_of(Value value) const {
    if (function_.scalar(value) != Scalar::I32 || is_index_[twins_[value.id].id] ||
        is_counter_[value.id]) {
      return 1;
    }
    const Op* op = definitions_[value.id];
    const bool is_carried = op == nullptr || has(op->code, Control);
    int64_t largest = 1;
    for (const Value input : inputs_[value.id]) {
      if (!is_carried || !is_bare_product(input)) largest = std::max(largest, scales_[input.id]);
    }
    if (is_carried || rearranges(op->code) || op->code == Opcode::Select) return largest;
    if (!may_grow(op->code)) return 1;
    if (op->code == Opcode::Shl) return largest << shift_of(*op).value_or(1);
    const int64_t constant =
        std::max(size_of_constant(op->operands[0]), size_of_constant(op->operands[1]));
    if (op->code == Opcode::Mul) return largest * (constant != 0 ? constant : 2);
    return constant == kWrappingScale ? constant : largest;
  }

  /// As in `size *= 2`, which a loop uses to step through the levels of a tree or a shape's axes.
  bool is_bare_product(Value value) const {
    const Op* op = definitions_[value.id];
    const auto is_a_sum = [&](Value factor) { return is_sum(definitions_[factor.id]); };
    return op != nullptr && (op->code == Opcode::Mul || op->code == Opcode::Shl) &&
           std::ranges::none_of(op->operands, is_a_sum);
  }

  Lineage lineage_of(Value value) const {
    if (function_.scalar(value) == Scalar::I1) return Lineage::Plain;
    if (is_index_[twins_[value.id].id] || is_counter_[value.id]) return Lineage::Position;
    const Op* op = definitions_[value.id];
    const Lineage inherited = latest(inputs_[value.id]);
    if (op == nullptr) return inherited;
    const Lineage mixed = std::max(inherited, Lineage::Mixed);
    if (is_marked(*op, Arithmetic::Unsigned)) return mixed;
    if (may_grow(op->code) && scales_[value.id] == kWrappingScale && !ranges_.fits(value))
      return Lineage::Hashed;
    switch (op->code) {
      case Opcode::Abs: return mends_a_sign(*op) ? mixed : inherited;
      case Opcode::ProgramId:
      case Opcode::NumPrograms: return Lineage::Position;
      case Opcode::Sub:
        return spelt_divisor(definitions_, *op) ? lineage(op->operands[0]) : inherited;
      case Opcode::Mul: return ranges_.fits(value) ? inherited : of_product(*op);
      case Opcode::Shl: return ranges_.fits(value) ? inherited : Lineage::Hashed;
      case Opcode::RemS:
      case Opcode::RemU:
        return lineage(op->operands[0]) == Lineage::Position ? Lineage::Position : Lineage::Plain;
      case Opcode::DivS: return lineage(op->operands[0]);
      case Opcode::And:
      case Opcode::Or:
      case Opcode::Xor: return of_bitwise(*op);
      case Opcode::ShrU:
      case Opcode::MulHiU: return mixed;
      default: return has(op->code, Reads) ? Lineage::Plain : inherited;
    }
  }

  Lineage of_product(const Op& op) const {
    const Lineage inherited = latest(op.operands);
    const auto is_hash_factor = [&](Value value) {
      const Range range = ranges_[value];
      return range.is_single() && range.low % 2 != 0 &&
             !range.lies_in({-kLeastHashFactor, kLeastHashFactor});
    };
    const auto is_block = [&](Value value) {
      const Op* source = definitions_[value.id];
      const Range range = ranges_[value];
      return (source != nullptr && source->code == Opcode::NumPrograms) ||
             (range.is_single() && range.lies_in({1, kLargestBlock}) &&
              (std::has_single_bit(static_cast<uint64_t>(range.low)) ||
               block_sizes_.contains(range.low)));
    };
    if (inherited >= Lineage::Mixed || std::ranges::any_of(op.operands, is_hash_factor))
      return Lineage::Hashed;
    const bool counts_blocks = inherited == Lineage::Position &&
                               scales_[op.result().id] <= kLargestShare &&
                               std::ranges::any_of(op.operands, is_block);
    return counts_blocks ? Lineage::Position : Lineage::Product;
  }

  /// A position may have its low bits changed, as in `offsets ^ 1` or `offsets & -8`.
  Lineage of_bitwise(const Op& op) const {
    const auto has_operand_in = [&](Range range) {
      return std::ranges::any_of(op.operands, [&](Value v) { return ranges_[v].lies_in(range); });
    };
    if (op.code == Opcode::And && has_operand_in({0, INT32_MAX})) return Lineage::Plain;
    const Lineage inherited = latest(op.operands);
    const bool is_slight = has_operand_in(Range::of_bits(kLowBits));
    return is_slight && inherited <= Lineage::Position ? inherited
                                                       : std::max(inherited, Lineage::Mixed);
  }

  const Function& function_;
  const RangeAnalysis& ranges_;
  const std::vector<Values>& inputs_;
  const std::vector<const Op*>& definitions_;
  std::vector<bool>& is_exact_;
  std::vector<bool> is_wanted_;
  std::vector<bool> is_index_;  ///< By twin: it is an exact sum or product.
  std::vector<bool> is_counter_;
  std::vector<bool> is_at_edge_;
  std::vector<Lineage> lineages_;
  std::vector<int64_t> scales_;
  std::set<int64_t> block_sizes_;
  Values integers_;  ///< In the order of the text.
  Values twins_;     ///< The first value that is written the same way.
  std::map<std::tuple<Opcode, Scalar, Attributes>, Value> expressions_;
};

}  // namespace

bool rearranges(Opcode code) {
  return code == Opcode::Broadcast || code == Opcode::Reshape || code == Opcode::Permute ||
         code == Opcode::Hint || code == Opcode::Join || code == Opcode::Split ||
         code == Opcode::Slice || code == Opcode::Concat || code == Opcode::Pin;
}

bool picks(Opcode code) {
  return code == Opcode::Gather || code == Opcode::Extract;
}

bool makes_a_pointer(const Function& function, const Op& op) {
  return op.code == Opcode::Bitcast && function.scalar(op.result()) == Scalar::Ptr &&
         function.scalar(op.operands[0]) == Scalar::I64;
}

ExactOffsets::ExactOffsets(const Function& function, const RangeAnalysis& ranges)
    : function_(function),
      ranges_(ranges),
      inputs_(function.types.size()),
      is_exact_(function.types.size()),
      looks_hashed_(function.types.size()) {
  const std::vector<const Op*> defined = definitions(function);
  walk(function.body, [&](const Op& op) {
    if (op.code == Opcode::For || op.code == Opcode::While) return connect_loop(op, inputs_);
    for (size_t i = 0; i < op.results.size(); ++i) {
      if (!is_integer(function.scalar(op.results[i]))) continue;
      Values& inputs = inputs_[op.results[i].id];
      inputs = op.operands;
      if (const Value limit = uncut_limit(function, defined, op.results[i])) inputs = {limit};
      if (picks(op.code)) inputs.resize(1);
      if (op.code == Opcode::If) inputs = {op.regions[0].yielded()[i], op.regions[1].yielded()[i]};
    }
  });
  const OffsetFinder finder(function, defined, ranges, inputs_, is_exact_);
  for (uint32_t id = 0; id < looks_hashed_.size(); ++id)
    looks_hashed_[id] = finder.lineage({id}) >= Lineage::Mixed;
}

bool ExactOffsets::may_overflow(const Op& op) const {
  const bool is_total = (op.code == Opcode::Reduce || op.code == Opcode::Scan) &&
                        is_plain_reduction(op) && op.regions[0].ops[0].code == Opcode::Add;
  return (may_grow(op.code) || is_total) && is_exact_[op.result().id] &&
         function_.scalar(op.result()) == Scalar::I32 && !ranges_.fits(op.result());
}

}  // namespace despina::analysis
