#include "cpu/lower/memory.h"

#include <algorithm>
#include <bit>

namespace despina::cpu {

using ir::Op;
using ir::Opcode;
using ir::Predicate;
using ir::Value;
using Odds = Writer::Odds;

namespace {

constexpr int kFewestRunBits = 2;

ir::Scalar element_of(const Lowering& k, const Op& access) {
  return k.function.scalar(access.operands[2]);
}

int log2_of(int64_t power) {
  return std::countr_zero(static_cast<uint64_t>(power));
}

/// Whether every lane falls in one run of `length` elements along `axis`.
bool within_run(const ir::Type& type, const Index& index, int axis, int64_t length) {
  const int first = type.axis_shift(axis);
  const int end = first + std::min(log2_of(length), type.axis_bits(axis));
  for (int bit = 0; bit < std::ssize(index); ++bit) {
    if (index[bit].is_lane() && (bit < first || bit >= end)) return false;
  }
  return true;
}

/// The axis along which the lanes are neighbours, in order, if there is one.
std::optional<int> lane_axis(const ir::Type& type, const Index& index, int lane_bits) {
  const auto first = std::ranges::find_if(index, &IndexBit::is_lane);
  if (first == index.end() || index.end() - first < lane_bits) return std::nullopt;
  for (uint8_t bit = 0; bit < lane_bits; ++bit) {
    if (first[bit] != IndexBit{IndexBit::Source::Lane, bit}) return std::nullopt;
  }
  const int axis = axis_of_bit(type, static_cast<int>(first - index.begin()));
  if (!within_run(type, index, axis, int64_t{1} << lane_bits)) return std::nullopt;
  return axis;
}

/// One vector of a load or a store.
///
/// A scalar test of the mask leads to the plain access that the interior of a tensor needs; the
/// mask itself is computed at the edges only.
class Access {
 public:
  Access(Lowering& lowering, const Op& op, Elements& elements, const Index& index)
      : k_(lowering),
        w_(lowering.writer),
        op_(op),
        elements_(elements),
        index_(index),
        kind_(kind_of(element_of(lowering, op))),
        bytes_(bits_in(kind_) / 8),
        lanes_(has_lanes(index) ? elements.step().lanes() : 1) {
    const Value pointer = op.operands[0];
    const auto axis = lane_axis(k_.type(pointer), index, elements.step().lane_bits);
    contiguous_ = lanes_ == 1 || (axis && contiguous_bits(k_, op, *axis) >= log2_of(lanes_));
    address_ = contiguous_ ? elements.at(pointer, at_lane(index)) : narrowed(pointer, index);
  }

  /// Sends a contiguous store to `pointer` instead, if the condition holds.
  void divert(const Operand& condition, const Operand& pointer) {
    ensure(contiguous_, "only a contiguous store can be diverted");
    address_ = w_.select(condition, w_.cast("ptrtoint", pointer, Kind::I64), address_);
  }

  Operand load() {
    const Operand interior = all_true(op_.operands[1], index_);
    if (interior.is(1)) return load_all();
    const auto whole = [&] { return Operands{w_.splat(load_all(), lanes_)}; };
    return w_.branch(interior, Odds::Likely, whole, [&] { return Operands{load_some()}; })[0];
  }

  void store(const Operand& value) {
    const Operand vector = w_.splat(value, lanes_);
    either(
        all_true(op_.operands[1], index_), [&] { store_all(vector); }, [&] { store_some(vector); });
  }

 private:
  void either(const Operand& likely, const std::function<void()>& if_true,
              const std::function<void()>& if_false) {
    const auto arm = [](const std::function<void()>& body) {
      return [&body] { return body(), Operands{}; };
    };
    w_.branch(likely, Odds::Likely, arm(if_true), arm(if_false));
  }

  bool is_uniform(Value value, const Index& index) const {
    if (!has_lanes(index)) return true;
    const ir::Type& type = k_.type(value);
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (within_run(type, index, axis, k_.facts[value].axes[axis].constancy)) return true;
    }
    return false;
  }

  /// A scalar where the lanes are known to be alike.
  Operand narrowed(Value value, const Index& index) {
    return elements_.at(value, is_uniform(value, index) ? at_lane(index) : index);
  }

  /// For a comparison of a rising sequence with a bound, one lane speaks for all.
  std::optional<Operand> all_ordered(const Op& compare, const Index& index) {
    const auto predicate = compare.attribute<Predicate>(0);
    if (predicate == Predicate::Eq || predicate == Predicate::Ne) return std::nullopt;
    const bool bound_first = is_uniform(compare.operands[0], index);
    const Value rising = compare.operands[bound_first ? 1 : 0];
    const auto axis = lane_axis(k_.type(rising), index, elements_.step().lane_bits);
    if (!axis || !is_uniform(compare.operands[bound_first ? 0 : 1], index) ||
        !is_integer(k_.function.scalar(rising)) ||
        k_.facts[rising].axes[*axis].contiguity < lanes_) {
      return std::nullopt;
    }
    const bool less = predicate == Predicate::Lt || predicate == Predicate::Le ||
                      predicate == Predicate::LtU || predicate == Predicate::LeU;
    const Operand worst = elements_.at(compare.result(), at_lane(index, less != bound_first));
    if (k_.facts[rising].divisibility_of_runs(*axis, lanes_) >= lanes_) return worst;
    const Operand first = elements_.at(rising, at_lane(index));
    const Operand last = elements_.at(rising, at_lane(index, true));
    const char* no_wrap = predicate >= Predicate::LtU ? "icmp ult" : "icmp slt";
    return w_.binary("and", worst, w_.compare(no_wrap, first, last));
  }

  /// A scalar that is true only if the mask is true in every lane.
  Operand all_true(Value mask, const Index& index) {
    if (is_uniform(mask, index)) return elements_.at(mask, at_lane(index));
    if (!k_.tiles[mask.id]) {
      const Op& op = k_.definition(mask);
      if (op.code == Opcode::And) {
        const Operand first = all_true(op.operands[0], index);
        return w_.binary("and", first, all_true(op.operands[1], index));
      }
      if (is_view(op.code) && op.code != Opcode::Join) {
        return all_true(op.operands[0], operand_index(k_.function, op, mask, index));
      }
      if (op.code == Opcode::Cmp) {
        if (const std::optional<Operand> all = all_ordered(op, index)) return *all;
      }
    }
    return w_.all_lanes(elements_.at(mask, index));
  }

  Operand pointer_to(const Operand& address) { return w_.cast("inttoptr", address, Kind::Ptr); }

  /// Whether addresses that could be anything happen to lie side by side.
  Operand side_by_side() {
    std::vector<int64_t> offsets(lanes_);
    for (int64_t lane = 0; lane < lanes_; ++lane) offsets[lane] = lane * bytes_;
    const Operand expected =
        w_.binary("add", w_.lane(address_, 0), Writer::integers(Kind::I64, offsets));
    return w_.all_lanes(w_.compare("icmp eq", address_, expected));
  }

  Operand load_run(const Operand& address, int lanes) {
    const bool is_volatile = op_.attribute<bool>(2);
    return w_.here(kind_, lanes,
                   std::string(is_volatile ? "load volatile " : "load ") + type_name(kind_, lanes) +
                       ", " + pointer_to(address).typed() + ", align 1");
  }

  Operand load_all() {
    if (address_.lanes == 1) return load_run(address_, contiguous_ ? lanes_ : 1);
    const auto run = [&] { return Operands{load_run(w_.lane(address_, 0), lanes_)}; };
    const auto each = [&] { return Operands{gather_all(w_, kind_, pointer_to(address_))}; };
    return w_.branch(side_by_side(), Odds::Even, run, each)[0];
  }

  /// Points the lanes that are masked off at memory that does not matter, which spares a branch
  /// for each of them.
  Operand harmless_pointers(const Operand& mask) {
    const Operand sink = w_.cast("ptrtoint", Operand{"%sink", Kind::Ptr}, Kind::I64);
    return pointer_to(w_.select(mask, address_, sink));
  }

  /// Whether an access with no lane left is worth a branch around it.
  Operand worth_trying(const Operand& mask) {
    const bool cheap = contiguous_ && k_.target.has_mask_registers;
    return cheap ? Writer::integer(Kind::I1, 1) : w_.any_lane(mask);
  }

  Operand load_some() {
    const Operand other = w_.splat(elements_.at(op_.operands[2], index_), lanes_);
    const Operand mask = narrowed(op_.operands[1], index_);
    if (mask.lanes == 1) return other;
    const auto masked = [&] {
      if (!contiguous_) {
        return Operands{w_.select(mask, gather_all(w_, kind_, harmless_pointers(mask)), other)};
      }
      const std::string function = "@llvm.masked.load." + type_suffix(kind_, lanes_) + ".p0";
      const Operands operands = {pointer_to(address_), Writer::integer(Kind::I32, 1), mask, other};
      return Operands{w_.here(kind_, lanes_, w_.call(other.type(), function, operands))};
    };
    return w_.branch(worth_trying(mask), Odds::Even, masked, [&] { return Operands{other}; })[0];
  }

  void scatter(const Operand& value, const Operand& pointers) {
    const std::string function =
        "@llvm.masked.scatter." + type_suffix(kind_, lanes_) + '.' + type_suffix(Kind::Ptr, lanes_);
    w_.effect(w_.call("void", function,
                      {value, w_.splat(pointers, lanes_), Writer::integer(Kind::I32, bytes_),
                       w_.splat(Writer::integer(Kind::I1, 1), lanes_)}));
  }

  void store_all(const Operand& value) {
    if (contiguous_) return w_.store(value, pointer_to(address_), 1);
    if (address_.lanes == 1) return w_.store(w_.lane(value, lanes_ - 1), pointer_to(address_), 1);
    either(
        side_by_side(), [&] { w_.store(value, pointer_to(w_.lane(address_, 0)), 1); },
        [&] { scatter(value, pointer_to(address_)); });
  }

  void store_some(const Operand& value) {
    const Operand mask = narrowed(op_.operands[1], index_);
    if (mask.lanes == 1) return;
    w_.when(worth_trying(mask), Odds::Even, [&] {
      if (!contiguous_) return scatter(value, harmless_pointers(mask));
      const std::string function = "@llvm.masked.store." + type_suffix(kind_, lanes_) + ".p0";
      w_.effect(w_.call("void", function,
                        {value, pointer_to(address_), Writer::integer(Kind::I32, 1), mask}));
    });
  }

  Lowering& k_;
  Writer& w_;
  const Op& op_;
  Elements& elements_;
  const Index& index_;
  Kind kind_;
  int bytes_;
  int lanes_;
  bool contiguous_;
  Operand address_;  ///< Of the first lane if the access is contiguous.
};

/// The lowest address that a contiguous access may touch, and the one after the highest.
Operands extent(Lowering& k, const Op& access) {
  Writer& w = k.writer;
  const Value pointer = access.operands[0];
  const int axis = contiguous_axis(k, access).value_or(0);
  const int run_bits = contiguous_bits(k, access, axis);
  const Traversal runs(axis_first(k.type(pointer), axis), run_bits, 0);
  const Operands none = {Writer::integer(Kind::I64, -1), Writer::integer(Kind::I64, 0)};
  const auto widen = [&](const Operand& run, const Operands& so_far) -> Operands {
    const Operand start = Elements(k, runs.at(run, {})).at(pointer, at_lane(runs.index));
    if (runs.outer_count == 1) return {start, start};
    return {w.intrinsic("umin", {so_far[0], start}), w.intrinsic("umax", {so_far[1], start})};
  };
  const Operands starts = w.counted(runs.outer_count, none, widen);
  const int64_t run_bytes = int64_t{byte_width(element_of(k, access))} << run_bits;
  return {starts[0], w.intrinsic("uadd.sat", {starts[1], Writer::integer(Kind::I64, run_bytes)})};
}

Operand may_overwrite(Lowering& k, const Op& store, const ir::Values& loads) {
  Writer& w = k.writer;
  const Operands written = extent(k, store);
  Operand any = Writer::integer(Kind::I1, 0);
  for (const Value load : loads) {
    const Operands read = extent(k, k.definition(load));
    const Operand starts_before = w.compare("icmp ult", read[0], written[1]);
    const Operand ends_after = w.compare("icmp ult", written[0], read[1]);
    any = w.binary("or", any, w.binary("and", starts_before, ends_after));
  }
  return any;
}

}  // namespace

int contiguous_bits(const Lowering& k, const Op& access, int axis) {
  const Value pointer = access.operands[0];
  const int64_t length =
      k.facts.contiguous_elements(pointer, axis, byte_width(element_of(k, access)));
  return std::min(log2_of(length), k.type(pointer).axis_bits(axis));
}

std::optional<int> contiguous_axis(const Lowering& k, const Op& access) {
  for (int axis = k.type(access.operands[0]).rank() - 1; axis >= 0; --axis) {
    if (contiguous_bits(k, access, axis) >= kFewestRunBits) return axis;
  }
  return std::nullopt;
}

Operand load_elements(Lowering& k, const Op& load, Elements& elements, const Index& index) {
  return Access(k, load, elements, index).load();
}

void lower_store(Lowering& k, const Op& store) {
  const Value value = store.operands[2];
  const ir::Type& type = k.type(value);
  const std::optional<int> axis = contiguous_axis(k, store);
  Sweep sweep(k, {.values = {value},
                  .store = &store,
                  .order = axis ? axis_first(type, *axis) : row_major(type)});
  const Index& index = sweep.index();
  if (sweep.loads().empty()) {
    return sweep.run([&](Elements& elements) {
      const Operand result = elements.at(value, index);
      Access(k, store, elements, index).store(result);
    });
  }

  // The loads come before the store in the program, but are interleaved with it here. If their
  // memory overlaps, the loop stores to scratch memory, and a second one passes the results on.
  const Operand overlaps = may_overwrite(k, store, sweep.loads());
  const Tile held = k.scratch.allocate(type, sweep.order());
  k.scratch.begin_phase();
  sweep.run([&](Elements& elements) {
    const Operand result = elements.at(value, index);
    Access access(k, store, elements, index);
    access.divert(overlaps, k.scratch.address(held, index, elements.step()));
    access.store(result);
  });
  k.scratch.begin_phase();
  k.writer.when(overlaps, Odds::Unlikely, [&] {
    sweep.traversal().run(k.writer, [&](const Step& step) {
      Elements elements(k, step);
      Access(k, store, elements, index).store(k.scratch.read(held, index, step));
    });
  });
}

}  // namespace despina::cpu
