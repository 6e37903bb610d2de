#include "gpu/distribute/combine.h"

#include <algorithm>
#include <utility>

namespace despina::gpu {

using namespace ir;

namespace {

/// For each register, its element of every tile.
using Tuples = std::vector<Values>;

/// Turns a Bundle into Tuples, and back.
std::vector<Values> transposed(const std::vector<Values>& rows) {
  std::vector<Values> columns(rows[0].size());
  for (const Values& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) columns[i].push_back(row[i]);
  }
  return columns;
}

/// The steps that reductions and scans have in common.
class CombiningSteps {
 protected:
  CombiningSteps(ThreadBuilder& out, const Combiner& combiner) : out(out), combiner(combiner) {}

  Values select(Value condition, const Values& a, const Values& b) const {
    Values chosen;
    for (size_t i = 0; i < a.size(); ++i) chosen.push_back(out.select(condition, a[i], b[i]));
    return chosen;
  }

  Values from_partner(const Values& own, int lane_bit) const {
    Values other;
    for (const Value value : own) {
      other.push_back(out.shuffle(ShuffleKind::Xor, value, out.i32(mask_of(lane_bit))));
    }
    return other;
  }

  /// Both partners put the same element on the left, so that they agree exactly.
  Values combine_partners(const Values& own, const Values& other, Value is_right) const {
    if (combiner.is_symmetric) return combiner.apply(own, other);
    return combiner.apply(select(is_right, other, own), select(is_right, own, other));
  }

  Tuples converted(const Tuples& tuples, const Layout& from, const Layout& to) const {
    return transposed(convert(out, transposed(tuples), from, to));
  }

  ThreadBuilder& out;
  const Combiner& combiner;
};

class Reduction : CombiningSteps {
 public:
  Reduction(ThreadBuilder& out, const Combiner& combiner, const Layout& goal)
      : CombiningSteps(out, combiner), goal_(goal) {}

  Tuples run(Tuples tuples, Layout layout, uint32_t axis_bits) const {
    if (combiner.fuses_products) tuples = chained(tuples, layout, axis_bits);
    for (const int bit : bits_of(layout.registers & axis_bits)) {
      const Layout halved = layout.without(mask_of(bit));
      Tuples combined(halved.register_count());
      for (uint32_t r = 0; r < combined.size(); ++r) {
        const uint32_t index = halved.index_of(r);
        combined[r] = combiner.apply(tuples[layout.register_of(index)],
                                     tuples[layout.register_of(index | mask_of(bit))]);
      }
      tuples = std::move(combined);
      layout = halved;
    }
    uint32_t unordered = 0;
    for (const int bit : bits_of(layout.selected_by(0, out.block.lane_bits) & axis_bits)) {
      const int lane_bit = layout.selector_of(bit);
      if (goal_.thread[lane_bit] != kNoBit) {
        tuples = trade_halves(tuples, layout, lane_bit);
        continue;
      }
      for (Values& own : tuples) own = combiner.apply(own, from_partner(own, lane_bit));
      if (!combiner.is_symmetric) unordered |= mask_of(lane_bit);
      layout = layout.without(mask_of(bit));
    }
    if (unordered != 0) take_from_first_lanes(tuples, unordered);
    if ((layout.selected_by() & axis_bits) == 0) return tuples;
    const Layout together = out.exchanges.gathered(layout, axis_bits);
    return run(converted(tuples, layout, together), together, axis_bits);
  }

 private:
  /// Only the lanes that have none of these bits put their operands in the right order.
  void take_from_first_lanes(Tuples& tuples, uint32_t lane_bits) const {
    const Value thread = out.make(Opcode::ThreadId, Scalar::I32, {});
    const Value first = out.binary(Opcode::And, thread, (out.block.lanes() - 1) & ~lane_bits);
    for (Values& tuple : tuples) {
      for (Value& value : tuple) value = out.shuffle(ShuffleKind::Index, value, first);
    }
  }

  /// Sums runs of registers in turn. Each product then fuses with its addition; in a tree, half do.
  Tuples chained(const Tuples& tuples, Layout& layout, uint32_t axis_bits) const {
    const Group run = lowest_bits(layout.registers & axis_bits, out.target.tuning().chain_bits);
    const Layout whole = std::exchange(layout, layout.without(run.mask()));
    Tuples totals(layout.register_count());
    for (uint32_t r = 0; r < totals.size(); ++r) {
      const auto term = [&](size_t i) {
        return tuples[whole.register_of(layout.index_of(r) | run.index_of(i))];
      };
      totals[r] = term(0);
      for (size_t i = 1; i < run.size(); ++i) totals[r] = combiner.apply(totals[r], term(i));
    }
    return totals;
  }

  /// Each partner takes on half of the registers, and gives the other half away.
  Tuples trade_halves(const Tuples& tuples, Layout& layout, int lane_bit) const {
    const uint32_t half = mask_of(goal_.thread[lane_bit]);
    const Value is_right = out.thread_bit(lane_bit);
    const Layout whole = std::exchange(layout, layout.without(half));
    layout.thread[lane_bit] = goal_.thread[lane_bit];
    Tuples combined(layout.register_count());
    for (uint32_t r = 0; r < combined.size(); ++r) {
      const Values& first = tuples[whole.register_of(layout.index_of(r))];
      const Values& second = tuples[whole.register_of(layout.index_of(r) | half)];
      const Values other = from_partner(select(is_right, first, second), lane_bit);
      combined[r] = combiner.is_symmetric ? combiner.apply(select(is_right, second, first), other)
                                          : combiner.apply(select(is_right, other, first),
                                                           select(is_right, second, other));
    }
    return combined;
  }

  const Layout goal_;
};

/// Scans by taking the axis's bits from the lowest up. Each step leaves the totals of larger
/// blocks, whose own scan tells every block what comes before it.
class Scanner : CombiningSteps {
 public:
  Scanner(ThreadBuilder& out, const Combiner& combiner, bool reversed)
      : CombiningSteps(out, combiner), reversed_(reversed) {}

  Tuples run(Tuples tuples, const Layout& layout, uint32_t axis_bits) const {
    const Group run = leading_registers(layout, axis_bits);
    const Prefixes before = scan_runs(tuples, layout, axis_bits, run);
    const Layout of_runs = layout.without(run.mask());
    for (uint32_t r = 0; r < tuples.size(); ++r) {
      tuples[r] = after(before[of_runs.register_of(layout.index_of(r))], tuples[r]);
    }
    return tuples;
  }

 private:
  /// The combination of all that precedes an element; there may be nothing.
  struct Prefix {
    Value exists;
    Values value;
  };
  using Prefixes = std::vector<Prefix>;

  Values after(const Prefix& prefix, const Values& value) const {
    if (out.constant_of(prefix.exists) == 0) return value;
    return select(prefix.exists, combiner.apply(prefix.value, value), value);
  }

  static Group leading_registers(const Layout& layout, uint32_t axis_bits) {
    Group run;
    for (const int bit : bits_of(axis_bits)) {
      if ((layout.registers & mask_of(bit)) == 0) break;
      run.bits.push_back(bit);
    }
    return run;
  }

  uint32_t register_at(const Layout& layout, const Group& run, uint32_t start, size_t step) const {
    return layout.register_of(start | run.index_of(reversed_ ? run.size() - 1 - step : step));
  }

  /// Scans each run of registers in place, and returns what precedes each run.
  Prefixes scan_runs(Tuples& tuples, const Layout& layout, uint32_t axis_bits,
                     const Group& run) const {
    Tuples totals;
    for (const uint32_t start : run.starts(layout)) {
      Values total = tuples[register_at(layout, run, start, 0)];
      for (size_t step = 1; step < run.size(); ++step) {
        Values& element = tuples[register_at(layout, run, start, step)];
        element = combiner.apply(total, element);
        total = element;
      }
      totals.push_back(total);
    }
    return prefixes(totals, layout.without(run.mask()), axis_bits & ~run.mask());
  }

  Prefixes prefixes(const Tuples& tuples, const Layout& layout, uint32_t axis_bits) const {
    if (axis_bits == 0) {
      Prefixes none;
      for (const Values& tuple : tuples) none.push_back({out.boolean(false), tuple});
      return none;
    }
    const int selector = layout.selector_of(std::countr_zero(axis_bits));
    if (selector == kNoBit) return across_registers(tuples, layout, axis_bits);
    if (selector < out.block.lane_bits) return across_lanes(tuples, layout, axis_bits, selector);
    return across_warps(tuples, layout, axis_bits);
  }

  Prefixes across_registers(Tuples tuples, const Layout& layout, uint32_t axis_bits) const {
    const Group run = leading_registers(layout, axis_bits);
    const Prefixes before = scan_runs(tuples, layout, axis_bits, run);
    const std::vector<uint32_t> starts = run.starts(layout);
    Prefixes result(tuples.size());
    for (size_t i = 0; i < starts.size(); ++i) {
      result[register_at(layout, run, starts[i], 0)] = before[i];
      for (size_t step = 1; step < run.size(); ++step) {
        const Values& previous = tuples[register_at(layout, run, starts[i], step - 1)];
        result[register_at(layout, run, starts[i], step)] = {out.boolean(true),
                                                             after(before[i], previous)};
      }
    }
    return result;
  }

  Prefixes across_lanes(const Tuples& tuples, const Layout& layout, uint32_t axis_bits,
                        int lane_bit) const {
    const uint32_t bit = mask_of(layout.thread[lane_bit]);
    const Value is_second = out.binary(Opcode::Xor, out.thread_bit(lane_bit), reversed_ ? 1 : 0);
    Tuples others;
    Tuples totals;
    for (const Values& own : tuples) {
      others.push_back(from_partner(own, lane_bit));
      totals.push_back(combine_partners(own, others.back(), is_second));
    }
    Prefixes result = prefixes(totals, layout.without(bit), axis_bits & ~bit);
    for (size_t r = 0; r < result.size(); ++r) {
      Prefix& prefix = result[r];
      const bool is_void = out.constant_of(prefix.exists) == 0;
      prefix.value =
          is_void ? others[r] : select(is_second, after(prefix, others[r]), prefix.value);
      prefix.exists = out.binary(Opcode::Or, is_second, prefix.exists);
    }
    return result;
  }

  Prefixes across_warps(const Tuples& tuples, const Layout& layout, uint32_t axis_bits) const {
    const Layout together = out.exchanges.gathered(layout, axis_bits);
    Tuples values;
    for (Prefix& prefix : prefixes(converted(tuples, layout, together), together, axis_bits)) {
      values.push_back(std::move(prefix.value));
    }
    values = converted(values, together, layout);
    // Only the first block has nothing before it.
    const uint32_t first = reversed_ ? axis_bits : 0;
    const uint32_t by_thread = layout.selected_by() & axis_bits;
    const Value position = out.binary(Opcode::And, out.first_index(layout), by_thread);
    const Value is_later_thread = out.compare(Predicate::Ne, position, first & by_thread);
    Prefixes result;
    for (uint32_t r = 0; r < values.size(); ++r) {
      const bool is_later = ((layout.index_of(r) ^ first) & axis_bits & layout.registers) != 0;
      result.push_back({is_later ? out.boolean(true) : is_later_thread, values[r]});
    }
    return result;
  }

  const bool reversed_;
};

}  // namespace

Bundle reduce(ThreadBuilder& out, const Combiner& combiner, const Bundle& tiles,
              const Layout& layout, uint32_t axis_bits) {
  const Reduction reduction(out, combiner, reduced_layout(out.block, layout, axis_bits));
  return transposed(reduction.run(transposed(tiles), layout, axis_bits));
}

Bundle scan(ThreadBuilder& out, const Combiner& combiner, const Bundle& tiles, const Layout& layout,
            uint32_t axis_bits, bool reversed) {
  return transposed(Scanner(out, combiner, reversed).run(transposed(tiles), layout, axis_bits));
}

}  // namespace despina::gpu
