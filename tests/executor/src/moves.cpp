// Moves, choices and conversions between types and between address spaces.

#include <algorithm>
#include <cmath>

#include "step.h"

namespace executor {
namespace {

void move_register(Step& step) {
  const Operand& from = step.operands[1];
  const Lanes& source = step.in(from);
  Lanes& target = step.out(0);
  for (const int lane : step.lanes()) target[lane] = source[lane];
  if (step.operands[0].kind != Operand::Kind::Register) return;
  std::vector<Warp::RegisterState>& states = step.warp.states;
  const bool is_renaming = from.kind == Operand::Kind::Register;
  states[step.operands[0].index] = is_renaming ? states[from.index] : Warp::RegisterState{};
}

Behaviour move(const Type& type) {
  const int bits = type.bits * type.count;
  const auto run = [=](Step& step) {
    if (!step.operands[0].is_list() && !step.operands[1].is_list()) return move_register(step);
    const std::span<const Operand> targets = step.elements(0);
    const std::span<const Operand> sources = step.elements(1);
    Lanes whole{};
    int shift = 0;
    for (const int width = bits / static_cast<int>(sources.size()); const Operand& part : sources) {
      const Lanes& source = step.in(part);
      for (const int lane : step.lanes()) whole[lane] |= (source[lane] & low_bits(width)) << shift;
      shift += width;
    }
    shift = 0;
    for (const Operand& part : targets) {
      Lanes& target = step.out(part);
      for (const int lane : step.lanes()) target[lane] = whole[lane] >> shift;
      if (part.kind == Operand::Kind::Register) step.warp.states[part.index] = {};
      shift += bits / static_cast<int>(targets.size());
    }
  };
  return {.run = run, .least_operands = 2, .role = Behaviour::Role::Move};
}

void move_wide(Step& step) {
  const auto half = [&](size_t operand, uint32_t which) {
    const Operand& whole = step.operands[operand];
    return whole.is_list() ? step.elements(operand, 2)[which] : whole.half(which);
  };
  for (const uint32_t which : {0, 1}) {
    for (const int lane : step.lanes())
      step.out(half(0, which))[lane] = step.in(half(1, which))[lane];
  }
}

struct Conversion {
  explicit Conversion(Mnemonic& mnemonic)
      : to_integer(mnemonic.take_rounding("i")),
        rounding(mnemonic.take_rounding().value_or(Rounding::Nearest)),
        flushes(mnemonic.take("ftz")),
        saturates(mnemonic.take("sat")),
        stays_finite(mnemonic.take("satfinite")),
        rectifies(mnemonic.take("relu")),
        to(mnemonic.take_type()),
        from(mnemonic.take_type()) {}

  /// A long double holds every 64-bit integer.
  long double integer_in(uint64_t word) const {
    const uint64_t extended = from.extend(word);
    if (from.is_signed()) return static_cast<int64_t>(extended);
    return extended;
  }

  uint64_t clamped(long double value) const {
    const uint64_t most = low_bits(to.is_signed() ? to.bits - 1 : to.bits);
    const int64_t least = to.is_signed() ? static_cast<int64_t>(~most) : 0;
    if (value >= most) return most;
    if (value <= least) return least;
    return value < 0 ? static_cast<int64_t>(value) : static_cast<uint64_t>(value);
  }

  /// Exact, or rounded so that a second rounding to the result's type does no harm.
  double float_of_integer(uint64_t word) const {
    const long double exact = integer_in(word);
    const auto near = static_cast<double>(exact);
    const auto error = static_cast<double>(exact - near);
    if (to.format != kF64) return sum_rounded_to_odd(near, error);
    const bool goes_up = rounding == Rounding::Up || (rounding == Rounding::Zero && near < 0);
    const bool is_right = error == 0 || rounding == Rounding::Nearest || (error < 0) == goes_up;
    return is_right ? near : std::nextafter(near, goes_up ? INFINITY : -INFINITY);
  }

  uint64_t operator()(uint64_t word) const {
    if (!from.is_float() && !to.is_float()) {
      return saturates ? clamped(integer_in(word)) : to.extend(from.extend(word));
    }
    double value = from.is_float() ? from.value_of(word) : float_of_integer(word);
    if (flushes && from.format == kF32) value = from.flushed(value);
    if (to_integer) value = round_to_integer(value, *to_integer);
    if (!to.is_float()) {
      if (!std::isnan(value)) return clamped(value);
      return from.bits == 64 || to.bits == 64 ? to.extend(uint64_t{1} << (to.bits - 1)) : 0;
    }
    if (saturates) value = value > 0 ? std::min(value, 1.0) : 0;
    if (rectifies && value <= 0) value = 0;
    const uint64_t result = to.bits_of(value, rounding, stays_finite);
    return flushes && to.format == kF32 ? to.bits_of(to.flushed(to.value_of(result))) : result;
  }

  std::optional<Rounding> to_integer;
  Rounding rounding;
  bool flushes;
  bool saturates;
  bool stays_finite;
  bool rectifies;
  Type to;
  Type from;
};

Behaviour conversion(Mnemonic& mnemonic) {
  const Conversion convert(mnemonic);
  if (convert.to.count == 1) return lanewise(1, [=](Sources x) { return convert(x.a); });
  const bool takes_pair = convert.from.count == 2;
  return lanewise(takes_pair ? 1 : 2, [=](Sources x) {
    const uint64_t low = takes_pair ? x.a : x.b;
    const uint64_t high = takes_pair ? x.a >> convert.from.bits : x.a;
    return convert(high) << convert.to.bits | convert(low);
  });
}

Behaviour address_conversion(Mnemonic& mnemonic) {
  const bool is_from_generic = mnemonic.take("to");
  const Space space = mnemonic.take_space();
  mnemonic.require({"u64"});
  const bool is_shared = space == Space::Shared || space == Space::Cluster;
  const uint64_t window = is_shared ? kSharedWindow : space == Space::Local ? kLocalWindow : 0;
  return lanewise(1, [=](Sources x) { return is_from_generic ? x.a - window : x.a + window; });
}

}  // namespace

Decoded decode_move(Mnemonic& mnemonic) {
  const std::string_view name = mnemonic.name();
  if (name == "mov" && mnemonic.take("b128")) return Behaviour{move_wide, 2};
  if (name == "mov") return move(mnemonic.take_type());
  if (name == "cvt") return conversion(mnemonic);
  if (name == "cvta") return address_conversion(mnemonic);
  if (name == "selp") {
    mnemonic.take_type();
    return lanewise(3, [](Sources x) { return (x.c & 1) != 0 ? x.a : x.b; });
  }
  if (name != "mapa") return std::nullopt;
  mnemonic.take("shared::cluster");
  mnemonic.take_type();
  return lanewise(2, [](Sources x) {
    constexpr uint64_t kRankBits = low_bits(32) & ~low_bits(kRankShift);
    return (x.a & ~kRankBits) | (x.b << kRankShift & kRankBits);
  });
}

}  // namespace executor
