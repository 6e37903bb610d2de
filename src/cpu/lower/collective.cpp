#include "cpu/lower/collective.h"

#include <algorithm>

#include "cpu/lower/program.h"
#include "cpu/lower/sweep.h"

namespace despina::cpu {

using ir::Op;
using ir::Opcode;
using ir::Value;
using Source = IndexBit::Source;

namespace {

Operands selected(Writer& w, const Operand& condition, Operands a, const Operands& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] = w.select(condition, a[i], b[i]);
  return a;
}

/// The region of a reduction or scan.
class Combiner {
 public:
  Combiner(Lowering& lowering, const ir::Region& region) : k_(lowering), region_(region) {}

  /// Whether it holds only scalar arithmetic and branches. Any other goes one element at a time.
  bool suits_vectors() const {
    bool suits = true;
    walk(region_, [&](const Op& op) {
      const bool scalar = op.results.empty() || !k_.type(op.result()).is_tile();
      const bool branches = op.code == Opcode::If || op.code == Opcode::Yield;
      suits = suits && scalar && (branches || has(op.code, ir::Elementwise));
    });
    return suits;
  }

  Operands operator()(const Operands& left, const Operands& right) const {
    for (size_t i = 0; i < left.size(); ++i) {
      k_.scalars[region_.arguments[i].id] = left[i];
      k_.scalars[region_.arguments[left.size() + i].id] = right[i];
    }
    if (suits_vectors()) return run(region_);
    Operands results;
    k_.scratch.hold_phase([&] { results = lower_region(k_, region_); });
    return results;
  }

  /// In round zero there is no running result yet.
  Operands in_round(const Operand& round, const Operands& running, const Operands& next) const {
    Writer& w = k_.writer;
    const Operand is_first = w.compare("icmp eq", round, 0);
    if (is_first.is(1)) return next;
    if (suits_vectors()) return selected(w, is_first, next, (*this)(running, next));
    return w.branch(
        is_first, Writer::Odds::Unlikely, [&] { return next; },
        [&] { return (*this)(running, next); });
  }

  /// Set if the region is one operation on its two arguments, which has a neutral element.
  std::optional<Operand> neutral() const {
    const Op& op = region_.ops.front();
    const ir::Values& arguments = region_.arguments;
    if (region_.ops.size() != 2 || arguments.size() != 2 || region_.yielded() != op.results ||
        !std::ranges::is_permutation(op.operands, arguments)) {
      return std::nullopt;
    }
    const ir::Scalar scalar = k_.function.scalar(op.result());
    const auto bits = [&](uint64_t pattern) { return Writer::from_bits(kind_of(scalar), pattern); };
    const uint64_t sign = uint64_t{1} << (bit_width(scalar) - 1);
    switch (op.code) {
      case Opcode::Add:
      case Opcode::Or:
      case Opcode::Xor:
      case Opcode::MaxU: return bits(0);
      case Opcode::And:
      case Opcode::MinU: return bits(~uint64_t{0});
      case Opcode::FAdd:
      case Opcode::MaxS: return bits(sign);
      case Opcode::MinS:
      case Opcode::FMin:  // For a float, these bits are a quiet NaN.
      case Opcode::FMax: return bits(sign - 1);
      default: return std::nullopt;
    }
  }

  /// For a running result that began as `neutral()`.
  Operand accumulate(const Operand& running, const Operand& next) const {
    return k_.arithmetic.accumulate(ir::scalar_op(k_.function, region_.ops.front()), running, next);
  }

 private:
  Operands values_of(const ir::Values& values) const {
    Operands operands;
    for (const Value value : values) operands.push_back(k_.scalars[value.id]);
    return operands;
  }

  /// Lanes may differ in the side of a branch that they take, so both are computed.
  Operands run(const ir::Region& region) const {
    for (const Op& op : region.ops) {
      const Operands x = values_of(op.operands);
      if (op.code == Opcode::Yield) return x;
      if (op.code == Opcode::If) {
        const Operands taken = run(op.regions[0]);
        const Operands other = run(op.regions[1]);
        for (size_t i = 0; i < taken.size(); ++i) {
          k_.scalars[op.results[i].id] = k_.writer.select(x[0], taken[i], other[i]);
        }
      } else {
        k_.scalars[op.result().id] = apply(k_, op, x);
      }
    }
    return {};
  }

  Lowering& k_;
  const ir::Region& region_;
};

Sweep sweep_along_axis(Lowering& k, const Op& op) {
  const bool scalar = !Combiner(k, op.regions[0]).suits_vectors();
  if (scalar) finish_pending(k);
  return {k, {.values = op.operands, .inner_axis = op.attribute<int>(0), .scalar = scalar}};
}

Operands elements_of(Elements& elements, const ir::Values& values, const Index& index) {
  Operands operands;
  for (const Value value : values) operands.push_back(elements.at(value, index));
  return operands;
}

Operands shuffled(Writer& w, Operands values, const std::vector<int64_t>& picks) {
  for (Operand& value : values) value = w.shuffle(value, picks);
  return values;
}

/// Vectors for a loop to start from whose first round ignores them.
Operands placeholders(Lowering& k, const ir::Values& values, int lanes) {
  Operands zeros;
  for (const Value value : values) {
    zeros.push_back(k.writer.splat(Writer::from_bits(kind_of(k.function.scalar(value)), 0), lanes));
  }
  return zeros;
}

/// The bits of a lane's number that run along `axis`, from the axis's lowest up.
std::vector<int> lane_bits_along(const ir::Type& type, int axis, const Index& index) {
  std::vector<int> bits;
  for (int bit = 0; bit < type.axis_bits(axis); ++bit) {
    const IndexBit source = index[type.axis_shift(axis) + bit];
    if (source.is_lane()) bits.push_back(source.bit);
  }
  return bits;
}

// ---- Reductions ----

constexpr int64_t kFewestStepsForTurns = 16;

/// Combines the vectors of the inner loop, lane by lane.
Operands reduce_steps(Lowering& k, const Op& op, Sweep& sweep, const Operand& outer) {
  Writer& w = k.writer;
  const Combiner combine(k, op.regions[0]);
  const Traversal& traversal = sweep.traversal();
  const int lanes = 1 << traversal.lane_bits;
  const auto vectors_of = [&](const Operand& inner) {
    Operands vectors;
    sweep.visit(traversal.at(outer, inner), [&](Elements& elements) {
      vectors = elements_of(elements, op.operands, sweep.index());
    });
    return vectors;
  };
  const std::optional<Operand> neutral = combine.neutral();
  if (!neutral) {
    return w.counted(traversal.inner_count, placeholders(k, op.operands, lanes),
                     [&](const Operand& inner, const Operands& running) {
                       return combine.in_round(inner, running, vectors_of(inner));
                     });
  }

  // Two running results take turns, so that a step need not wait for the one before it.
  const bool takes_turns =
      is_float(k.function.scalar(op.result())) && traversal.inner_count >= kFewestStepsForTurns;
  const Operands start(takes_turns ? 2 : 1, w.splat(*neutral, lanes));
  const Operands totals =
      w.counted(traversal.inner_count, start, [&](const Operand& inner, Operands running) {
        running.front() = combine.accumulate(running.front(), vectors_of(inner)[0]);
        std::ranges::reverse(running);
        return running;
      });
  return takes_turns ? Operands{combine.accumulate(totals[0], totals[1])} : totals;
}

/// Halves the vectors, combining the lanes that differ in one bit.
Operands reduce_lanes(Lowering& k, const Op& op, const Operands& partial, int lanes, int bit) {
  std::vector<int64_t> lows;
  std::vector<int64_t> highs;
  for (int64_t lane = 0; lane < lanes; ++lane)
    ((lane >> bit & 1) == 0 ? lows : highs).push_back(lane);
  const Operands left = shuffled(k.writer, partial, lows);
  const Operands right = shuffled(k.writer, partial, highs);
  const Combiner combine(k, op.regions[0]);
  return combine.neutral() ? Operands{combine.accumulate(left[0], right[0])} : combine(left, right);
}

// ---- Scans ----

/// Scans within each vector, doubling the reach with each lane bit along the axis.
Operands scan_lanes(Lowering& k, const Op& op, Operands values, const std::vector<int>& bits,
                    int lanes) {
  const Combiner combine(k, op.regions[0]);
  const int64_t flip = op.attribute<bool>(1) ? lanes - 1 : 0;
  int64_t below = 0;
  for (const int bit : bits) {
    // The later half of each block takes in the last lane of the earlier half.
    const int64_t flag = int64_t{1} << bit;
    std::vector<int64_t> sources;
    std::vector<int64_t> later;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      sources.push_back((((lane ^ flip) & ~flag) | below) ^ flip);
      later.push_back((lane ^ flip) >> bit & 1);
    }
    values = selected(k.writer, Writer::integers(Kind::I1, later),
                      combine(shuffled(k.writer, values, sources), values), values);
    below |= flag;
  }
  return values;
}

}  // namespace

void lower_reduce(Lowering& k, const Op& op) {
  const int axis = op.attribute<int>(0);
  const ir::Type& type = k.type(op.operands[0]);
  Sweep sweep = sweep_along_axis(k, op);

  // The results keep the order of the sweep, and the lanes that are left.
  const int shift = type.axis_shift(axis);
  Order order;
  for (const int bit : sweep.order()) {
    if (axis_of_bit(type, bit) != axis)
      order.push_back(bit < shift ? bit : bit - type.axis_bits(axis));
  }
  Index index = sweep.index();
  index.erase(index.begin() + shift, index.begin() + shift + type.axis_bits(axis));
  for (const Value result : op.results) {
    if (type.rank() > 1) k.tiles[result.id] = k.scratch.allocate(k.type(result), order);
  }

  const Traversal& traversal = sweep.traversal();
  k.writer.counted(traversal.outer_count, [&](const Operand& outer) {
    Operands partial = reduce_steps(k, op, sweep, outer);
    std::vector<int> bits = lane_bits_along(type, axis, sweep.index());
    for (int lanes = 1 << traversal.lane_bits; !bits.empty(); lanes /= 2, bits.pop_back()) {
      partial = reduce_lanes(k, op, partial, lanes, bits.back());
    }
    for (size_t i = 0; i < partial.size(); ++i) {
      const uint32_t id = op.results[i].id;
      if (k.tiles[id]) {
        k.scratch.write(k.tiles[id], index, traversal.at(outer, {}), partial[i]);
      } else {
        k.scalars[id] = partial[i];
      }
    }
  });
  sweep.finish();
}

void lower_scan(Lowering& k, const Op& op) {
  Writer& w = k.writer;
  const int axis = op.attribute<int>(0);
  const bool reversed = op.attribute<bool>(1);
  Sweep sweep = sweep_along_axis(k, op);
  for (const Value result : op.results) {
    k.tiles[result.id] = k.scratch.allocate(k.type(result), sweep.order());
  }

  const Traversal& traversal = sweep.traversal();
  const int lanes = 1 << traversal.lane_bits;
  const std::vector<int> bits = lane_bits_along(k.type(op.operands[0]), axis, sweep.index());
  int64_t along = 0;
  for (const int bit : bits) along |= int64_t{1} << bit;
  std::vector<int64_t> ends;
  for (int64_t lane = 0; lane < lanes; ++lane)
    ends.push_back(reversed ? lane & ~along : lane | along);

  const auto round = [&](const Operand& outer, const Operand& done, const Operands& carried) {
    const Step step =
        traversal.at(outer, w.binary("xor", done, reversed ? traversal.inner_count - 1 : 0));
    Operands scanned;
    sweep.visit(step, [&](Elements& elements) {
      scanned = scan_lanes(k, op, elements_of(elements, op.operands, sweep.index()), bits, lanes);
    });
    scanned = Combiner(k, op.regions[0]).in_round(done, carried, scanned);
    for (size_t i = 0; i < scanned.size(); ++i) {
      k.scratch.write(k.tiles[op.results[i].id], sweep.index(), step, scanned[i]);
    }
    return shuffled(w, scanned, ends);
  };
  w.counted(traversal.outer_count, [&](const Operand& outer) {
    w.counted(
        traversal.inner_count, placeholders(k, op.operands, lanes),
        [&](const Operand& done, const Operands& carried) { return round(outer, done, carried); });
  });
  sweep.finish();
}

void lower_gather(Lowering& k, const Op& op) {
  Writer& w = k.writer;
  const int axis = op.attribute<int>(0);
  const ir::Type& from = k.type(op.operands[0]);
  const ir::Type& to = k.type(op.result());
  const Tile source = tile_of(k, op.operands[0], row_major(from));
  Sweep sweep(k, {.values = {op.operands[1]}});
  const Tile result = k.scratch.allocate(to, sweep.order());

  Index others(from.index_bits());
  for (int other = 0; other < from.rank(); ++other) {
    if (other == axis) continue;
    std::copy_n(sweep.index().begin() + to.axis_shift(other),
                std::min(from.axis_bits(other), to.axis_bits(other)),
                others.begin() + from.axis_shift(other));
  }
  const int shift = size_shift(from.scalar());
  const Kind kind = stored_kind(from.scalar());
  sweep.run([&](Elements& elements) {
    const Step& step = elements.step();
    Operand chosen = elements.at(op.operands[1], sweep.index());
    chosen = w.cast(bits_in(chosen.kind) < 32 ? "zext" : "trunc", chosen, Kind::I32);
    // An index out of range has no meaning, but must not reach outside the tile.
    chosen =
        w.binary("shl", w.binary("and", chosen, from.dim(axis) - 1), from.axis_shift(axis) + shift);
    const Operand spread = Writer::integers(Kind::I32, lane_offsets(others, step.lane_bits, shift));
    const Operand row = w.offset(k.scratch.base(source), index_value(w, others, step, shift));
    const Operand pointers = w.offset(row, w.binary("add", chosen, spread));
    k.scratch.write(
        result, sweep.index(), step,
        pointers.lanes == 1 ? w.load(kind, 1, pointers, 1) : gather_all(w, kind, pointers));
  });
  k.tiles[op.result().id] = result;
}

void lower_histogram(Lowering& k, const Op& op) {
  Writer& w = k.writer;
  const Tile counts = k.scratch.allocate(k.type(op.result()));
  const int64_t bins = counts.type.size();
  const auto bin = [&](const Operand& number) {
    return w.offset(k.scratch.base(counts), w.binary("shl", number, 2));
  };
  const Tile values = tile_of(k, op.operands[0]);
  Sweep sweep(k, {.values = {op.operands[1]}, .scalar = true});
  w.counted(bins, [&](const Operand& i) { w.store(Writer::integer(Kind::I32, 0), bin(i), 4); });
  sweep.run([&](Elements& elements) {
    const Operand value = k.scratch.read(values, sweep.index(), elements.step());
    const Operand counted = w.binary("and", elements.at(op.operands[1], sweep.index()),
                                     w.compare("icmp ult", value, bins));
    const Operand pointer = bin(w.cast("zext", w.binary("and", value, bins - 1), Kind::I64));
    const Operand count = w.load(Kind::I32, 1, pointer, 4);
    w.store(w.binary("add", count, w.cast("zext", counted, Kind::I32)), pointer, 4);
  });
  k.tiles[op.result().id] = counts;
}

}  // namespace despina::cpu
