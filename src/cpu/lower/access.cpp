#include "cpu/lower/access.h"

#include <algorithm>
#include <bit>

namespace despina::cpu {

using ir::Op;
using Odds = Writer::Odds;

namespace {

constexpr int kFewestRunBits = 2;
constexpr size_t kPointer = 0;
constexpr size_t kMask = 1;
constexpr size_t kData = 2;

/// AVX2's own masked load, which gives zero in the lanes whose sign bit is clear. From the portable
/// one, LLVM 19 makes a full load if it finds that a whole register's lanes are off.
Operand load_by_signs(Writer& w, const Operand& address, const Operand& signs) {
  const int bytes = signs.lanes * bits_in(signs.kind) / 8;
  if (bytes > 32) {
    const Operand low = load_by_signs(w, address, w.half(signs, 0));
    const Operand high = load_by_signs(w, w.binary("add", address, bytes / 2), w.half(signs, 1));
    return w.concatenate(low, high);
  }
  if (bytes < 16) {
    const Operand off = w.splat(Writer::integer(signs.kind, 0), signs.lanes);
    return w.half(load_by_signs(w, address, w.concatenate(signs, off)), 0);
  }
  std::string function = "@llvm.x86.avx2.maskload.";
  function += signs.kind == Kind::I32 ? "d" : "q";
  function += bytes == 32 ? ".256" : "";
  const Operands operands = {w.cast("inttoptr", address, Kind::Ptr), signs};
  return w.here(signs.kind, signs.lanes, w.call(signs.type(), function, operands));
}

}  // namespace

int element_bytes(const Lowering& k, const Op& access) {
  return byte_width(k.function.scalar(access.operands[kData]));
}

int contiguous_bits(const Lowering& k, const Op& access, int axis) {
  const ir::Value pointer = access.operands[kPointer];
  const int64_t length = k.facts.contiguous_elements(pointer, axis, element_bytes(k, access));
  return std::min(std::countr_zero(static_cast<uint64_t>(length)), k.type(pointer).axis_bits(axis));
}

std::optional<int> contiguous_axis(const Lowering& k, const Op& access) {
  for (int axis = k.type(access.operands[kPointer]).rank() - 1; axis >= 0; --axis) {
    if (contiguous_bits(k, access, axis) >= kFewestRunBits) return axis;
  }
  return std::nullopt;
}

Access::Access(Lowering& lowering, const Op& op, Elements& elements, const Index& index)
    : k_(lowering),
      w_(lowering.writer),
      op_(op),
      elements_(elements),
      facts_(lowering, elements),
      index_(index),
      kind_(kind_of(lowering.function.scalar(op.operands[kData]))),
      lanes_(elements.step().lanes()),
      dense_(facts_.rises(op.operands[kPointer], index, element_bytes(lowering, op))),
      address_(elements.at(op.operands[kPointer], at_lane(index))) {}

void Access::divert(const Operand& condition, const Operand& pointer) {
  ensure(dense_.is(1), "only a contiguous store can be diverted");
  address_ = w_.select(condition, w_.cast("ptrtoint", pointer, Kind::I64), address_);
}

void Access::stream(const Operand& condition, int least_alignment) {
  streams_ = condition;
  least_alignment_ = least_alignment;
}

/// A branch on a value, which may stay a scalar if the condition is known.
Operand Access::choose(const Operand& condition, Odds odds, const Arm& if_true,
                       const Arm& if_false) {
  if (condition.constant) return condition.is(0) ? if_false() : if_true();
  return w_.branch(
      condition, odds, [&] { return Operands{w_.splat(if_true(), lanes_)}; },
      [&] { return Operands{w_.splat(if_false(), lanes_)}; })[0];
}

Operand Access::is_plain() {
  if (dense_.is(0)) return dense_;
  return w_.binary("and", facts_.all_true(op_.operands[kMask], index_), dense_);
}

/// Whether the part that is not a plain access has anything to do.
Operand Access::worth_trying() {
  const ir::Value mask = op_.operands[kMask];
  if (!dense_.is(1)) return w_.any_lane(facts_.narrowed(mask, index_));
  if (facts_.is_uniform(mask, index_)) return Writer::integer(Kind::I1, 0);
  return facts_.may_be_true(mask, index_);
}

Operand Access::pointer_to(const Operand& address) {
  return w_.cast("inttoptr", address, Kind::Ptr);
}

/// Points the lanes that are masked off at memory that does not matter, which spares a branch for
/// each of them. At least one lane is on.
Operand Access::harmless_pointers(const Operand& mask, const Operand& addresses) {
  if (mask.lanes == 1) return pointer_to(addresses);
  const Operand sink = w_.cast("ptrtoint", Operand{"%sink", Kind::Ptr}, Kind::I64);
  return pointer_to(w_.select(mask, addresses, sink));
}

// ---- Loads ----

Operand Access::load() {
  for (const int stride : {-1, 2, 4}) {
    const int64_t step = int64_t{stride} * element_bytes(k_, op_);
    if (!dense_.is(0) || !facts_.rises(op_.operands[kPointer], index_, step).is(1)) continue;
    return choose(
        facts_.all_true(op_.operands[kMask], index_), Odds::Likely,
        [&] { return load_strided(stride); }, [&] { return load_part(); });
  }
  return choose(
      is_plain(), Odds::Likely, [&] { return load_run(address_, lanes_); },
      [&] { return load_part(); });
}

Operand Access::load_run(const Operand& address, int lanes) {
  const std::string name = op_.attribute<bool>(2) ? "load volatile " : "load ";
  return w_.here(kind_, lanes,
                 name + type_name(kind_, lanes) + ", " + pointer_to(address).typed() + ", align 1");
}

/// Loads all that lies from the lowest lane to the highest, and nothing beyond, and picks from it.
Operand Access::load_strided(int stride) {
  const int64_t reach = int64_t{stride} * (lanes_ - 1);
  const int64_t last_start = std::max<int64_t>(reach, 0) - (lanes_ - 1);
  const int64_t count = std::abs(stride);
  Operands pieces;
  for (int64_t piece = 0; piece < count; ++piece) {
    const int64_t start = piece + 1 == count ? last_start : piece * lanes_;
    pieces.push_back(load_run(w_.binary("add", address_, start * element_bytes(k_, op_)), lanes_));
  }
  for (; pieces.size() > 1; pieces.erase(pieces.begin(), pieces.begin() + 2)) {
    pieces.push_back(w_.concatenate(pieces[0], pieces[1]));
  }
  const int64_t before_last = (count - 1) * lanes_;
  std::vector<int64_t> picks;
  for (int64_t lane = 0; lane < lanes_; ++lane) {
    const int64_t element = lane * stride;
    picks.push_back(element >= last_start ? before_last + element - last_start : element);
  }
  return w_.shuffle(pieces[0], picks);
}

Operand Access::load_part() {
  const Operand other = elements_.at(op_.operands[kData], index_);
  const Arm some = [&] {
    const Operand mask = facts_.narrowed(op_.operands[kMask], index_);
    if (mask.lanes == 1 && !dense_.is(1)) return gather(mask, other);
    return choose(
        dense_, Odds::Even, [&] { return load_masked(mask, w_.splat(other, lanes_)); },
        [&] { return gather(mask, other); });
  };
  return choose(worth_trying(), Odds::Even, some, [&] { return other; });
}

Operand Access::load_masked(const Operand& mask, const Operand& other) {
  if (k_.target.name == "avx2" && bits_in(kind_) >= 32) {
    const Operand signs = w_.cast("sext", w_.splat(mask, lanes_), integer_kind(bits_in(kind_)));
    const Operand loaded = w_.bitcast(load_by_signs(w_, address_, signs), kind_);
    return other.is(0) ? loaded : w_.select(mask, loaded, other);
  }
  const std::string function = "@llvm.masked.load." + type_suffix(kind_, lanes_) + ".p0";
  const Operands operands = {pointer_to(address_), Writer::integer(Kind::I32, 1),
                             w_.splat(mask, lanes_), other};
  return w_.here(kind_, lanes_, w_.call(other.type(), function, operands));
}

Operand Access::gather(const Operand& mask, const Operand& other) {
  const Operand addresses = facts_.narrowed(op_.operands[kPointer], index_);
  // An index that was divided is mostly the same in every lane.
  const Operand alike = addresses.lanes == 1 ? Writer::integer(Kind::I1, 1)
                                             : facts_.rises(op_.operands[kPointer], index_, 0);
  const Operand loaded = choose(
      alike, Odds::Even, [&] { return load_run(address_, 1); },
      [&] { return gather_all(w_, kind_, harmless_pointers(mask, addresses)); });
  return mask.lanes == 1 ? loaded : w_.select(mask, loaded, other);
}

// ---- Stores ----

void Access::store(const Operand& value) {
  const Operand vector = w_.splat(value, lanes_);
  const int widest = std::min(k_.target.vector_bytes, lanes_ * bits_in(kind_) / 8);
  const auto streamed = [&] { store_streamed(vector, widest); };
  const auto cached = [&] { w_.store(vector, pointer_to(address_), 1); };
  const auto plain = [&] { w_.when(streams_, Odds::Unlikely, streamed, cached); };
  w_.when(is_plain(), Odds::Likely, plain, [&] { store_part(vector); });
}

/// Bypasses the caches with the widest stores that the address is aligned for.
void Access::store_streamed(const Operand& value, int alignment) {
  const Operand pointer = pointer_to(address_);
  if (alignment < least_alignment_) return w_.store(value, pointer, 1);
  const auto streamed = [&] {
    w_.effect("store " + value.typed() + ", " + pointer.typed() + ", align " +
              std::to_string(alignment) + ", !nontemporal !{i32 1}");
  };
  const int narrower = alignment > least_alignment_ ? least_alignment_ : 0;
  const Operand aligned = w_.compare("icmp eq", w_.binary("and", address_, alignment - 1), 0);
  w_.when(aligned, Odds::Even, streamed, [&] { store_streamed(value, narrower); });
}

void Access::store_part(const Operand& value) {
  w_.when(worth_trying(), Odds::Even, [&] {
    const Operand mask = facts_.narrowed(op_.operands[kMask], index_);
    if (mask.lanes == 1 && !dense_.is(1)) return scatter(value, mask);
    w_.when(
        dense_, Odds::Even, [&] { store_masked(value, mask); }, [&] { scatter(value, mask); });
  });
}

void Access::store_masked(const Operand& value, const Operand& mask) {
  const std::string function = "@llvm.masked.store." + type_suffix(kind_, lanes_) + ".p0";
  w_.effect(w_.call(
      "void", function,
      {value, pointer_to(address_), Writer::integer(Kind::I32, 1), w_.splat(mask, lanes_)}));
}

void Access::scatter(const Operand& value, const Operand& mask) {
  const Operand pointers = harmless_pointers(mask, facts_.narrowed(op_.operands[kPointer], index_));
  if (pointers.lanes == 1) return w_.store(w_.lane(value, lanes_ - 1), pointers, 1);
  const std::string function =
      "@llvm.masked.scatter." + type_suffix(kind_, lanes_) + '.' + type_suffix(Kind::Ptr, lanes_);
  w_.effect(w_.call("void", function,
                    {value, pointers, Writer::integer(Kind::I32, bits_in(kind_) / 8),
                     w_.splat(Writer::integer(Kind::I1, 1), lanes_)}));
}

}  // namespace despina::cpu
