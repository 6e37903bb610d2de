// What the lanes of a warp compute together. None of these orders memory.

#include <algorithm>
#include <cmath>

#include "step.h"

namespace executor {
namespace {

constexpr auto kNamedLanes = Behaviour::Meeting::MaskInLastOperand;

LaneMask members(Step& step, int lane) {
  return static_cast<LaneMask>(step.in(step.operands.back())[lane]) & step.active;
}

/// Writes `d` or `d|p`, once all lanes have read their operands.
void give(Step& step, const Lanes& values, LaneMask predicate) {
  const std::span<const Operand> targets = step.elements(0);
  Lanes& first = step.out(targets[0]);
  Lanes& second = step.out(targets.size() > 1 ? targets[1] : Operand{});
  for (const int lane : step.lanes()) {
    first[lane] = values[lane];
    second[lane] = predicate >> lane & 1;
  }
}

Behaviour shuffle(Mnemonic& mnemonic) {
  const std::string_view mode = mnemonic.take_any({"up", "down", "bfly", "idx"});
  if (mode.empty()) mnemonic.refuse();
  mnemonic.require({"b32"});
  const auto run = [kind = mode[0]](Step& step) {
    const Lanes& values = step.in(1);
    const Lanes& choices = step.in(2);
    const Lanes& bounds = step.in(3);
    Lanes results{};
    LaneMask in_range = 0;
    for (const int lane : step.lanes()) {
      const auto choice = static_cast<int>(choices[lane] % kLanes);
      const auto segment = static_cast<int>(field(bounds[lane], 8, 5));
      const int bound = (lane & segment) | (static_cast<int>(bounds[lane] % kLanes) & ~segment);
      const int source = kind == 'u'   ? lane - choice
                         : kind == 'd' ? lane + choice
                         : kind == 'b' ? lane ^ choice
                                       : (lane & segment) | (choice & ~segment);
      const bool is_in_range = kind == 'u' ? source >= bound : source <= bound;
      if (is_in_range && (step.active >> source & 1) == 0) {
        fail("divergent warp: lane ", source, " is read but takes no part");
      }
      results[lane] = values[is_in_range ? source : lane];
      in_range |= LaneMask{is_in_range} << lane;
    }
    give(step, results, in_range);
  };
  return {run, 5, kNamedLanes};
}

Behaviour vote(Mnemonic& mnemonic) {
  const std::string_view mode = mnemonic.take_any({"all", "any", "uni", "ballot"});
  mnemonic.require({mode == "ballot" ? "b32" : "pred"});
  const auto run = [=](Step& step) {
    const LaneMask truth = step.truth(step.operands[1]);
    Lanes results{};
    for (const int lane : step.lanes()) {
      const LaneMask ayes = truth & members(step, lane);
      const bool all = ayes == members(step, lane);
      results[lane] = mode == "ballot" ? ayes
                      : mode == "any"  ? ayes != 0
                                       : all || (mode == "uni" && ayes == 0);
    }
    give(step, results, 0);
  };
  return {run, 3, kNamedLanes};
}

Behaviour reduction(Mnemonic& mnemonic) {
  const std::string_view how = mnemonic.take_any({"add", "min", "max", "and", "or", "xor"});
  if (how.empty()) mnemonic.refuse();
  const bool keeps_nan = mnemonic.take("NaN");
  const bool is_of_magnitudes = mnemonic.take("abs");
  const Type type = mnemonic.take_type();
  const auto combine = [=](uint64_t a, uint64_t b) {
    if (how == "add") return a + b;
    if (how == "and") return a & b;
    if (how == "or") return a | b;
    if (how == "xor") return a ^ b;
    const double x = type.value_of(a);
    const double y = type.value_of(b);
    if (std::isnan(x) || std::isnan(y)) return std::isnan(x) == keeps_nan ? a : b;
    return (x < y || (x == y && std::signbit(x))) == (how == "min") ? a : b;
  };
  const auto run = [=](Step& step) {
    Lanes values = step.in(1);
    for (uint64_t& value : values) value &= is_of_magnitudes ? kF32.sign() - 1 : ~uint64_t{0};
    Lanes results{};
    for (const int lane : step.lanes()) {
      const LaneMask group = members(step, lane);
      const int first = std::countr_zero(group | LaneMask{1} << lane);
      results[lane] = lane == first ? values[lane] : results[first];
      if (lane != first) continue;
      for (const int other : Each{group & (group - 1)}) {
        results[lane] = combine(results[lane], values[other]);
      }
    }
    give(step, results, 0);
  };
  return {run, 3, kNamedLanes};
}

Behaviour match(Mnemonic& mnemonic) {
  mnemonic.require({"any"});
  const Type type = mnemonic.take_type();
  const auto run = [=](Step& step) {
    const Lanes& values = step.in(1);
    Lanes results{};
    for (const int lane : step.lanes()) {
      for (const int other : Each{members(step, lane)}) {
        results[lane] |= uint64_t{type.extend(values[lane] ^ values[other]) == 0} << other;
      }
    }
    give(step, results, 0);
  };
  return {run, 3, kNamedLanes};
}

void elect(Step& step) {
  Lanes leaders{};
  LaneMask elected = 0;
  for (const int lane : step.lanes()) {
    leaders[lane] = std::countr_zero(members(step, lane));
    elected |= LaneMask{1} << leaders[lane];
  }
  give(step, leaders, elected);
}

void give_active_lanes(Step& step) {
  for (const int lane : step.lanes()) step.out(0)[lane] = step.active;
}

}  // namespace

Decoded decode_collective(Mnemonic& mnemonic) {
  const std::string_view name = mnemonic.name();
  if (name == "activemask" && mnemonic.take("b32")) return Behaviour{give_active_lanes, 1};
  if (name == "shfl" && mnemonic.take("sync")) return shuffle(mnemonic);
  if (name == "vote" && mnemonic.take("sync")) return vote(mnemonic);
  if (name == "redux" && mnemonic.take("sync")) return reduction(mnemonic);
  if (name == "match" && mnemonic.take("sync")) return match(mnemonic);
  if (name == "elect" && mnemonic.take("sync")) return Behaviour{elect, 2, kNamedLanes};
  return std::nullopt;
}

}  // namespace executor
