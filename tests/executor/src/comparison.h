#pragma once

#include <compare>

#include "step.h"

namespace executor {

/// For which orders of its operands a comparison holds.
struct Relation {
  bool if_less;
  bool if_equal;
  bool if_greater;
  bool if_unordered;

  explicit Relation(Mnemonic& mnemonic) {
    const std::string_view word =
        mnemonic.take_any({"eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs", "equ", "neu",
                           "ltu", "leu", "gtu", "geu", "num", "nan"});
    if (word.empty()) mnemonic.refuse();
    const std::string_view stem = word.substr(0, 2);
    const bool is_both = stem == "ne" || word == "num";
    if_less = is_both || stem[0] == 'l';
    if_greater = is_both || stem[0] == 'g' || stem[0] == 'h';
    if_equal = stem == "eq" || stem == "le" || stem == "ge" || stem[1] == 's' || word == "num";
    if_unordered = word.ends_with('u') || word == "nan";
  }

  bool holds(std::partial_ordering order) const {
    return order < 0 ? if_less : order > 0 ? if_greater : order == 0 ? if_equal : if_unordered;
  }
};

/// `setp` or `set`, given how to order two elements.
template <typename Order>
Behaviour comparison(Mnemonic& mnemonic, Order order) {
  const Relation relation(mnemonic);
  const std::string_view joint = mnemonic.take_any({"and", "or", "xor"});
  const bool gives_numbers = mnemonic.name() == "set";
  const Type result = gives_numbers ? mnemonic.take_type() : Type{};
  const Type type = mnemonic.take_type();
  const auto join = [joint](bool a, bool b) {
    return joint.empty() ? a : joint == "and" ? a && b : joint == "or" ? a || b : a != b;
  };
  const auto run = [=](Step& step) {
    const Lanes& a = step.in(1);
    const Lanes& b = step.in(2);
    const Lanes& c = joint.empty() ? a : step.in(3);
    const std::span<const Operand> targets = step.elements(0);
    Lanes& first = step.out(targets[0]);
    Lanes& second = step.out(targets.size() > 1 ? targets[1] : Operand{});
    for (const int lane : step.lanes()) {
      const auto holds = [&](int shift) {
        return relation.holds(order(type, a[lane] >> shift, b[lane] >> shift));
      };
      const bool low = holds(0);
      const bool p = join(low, c[lane] & 1);
      const bool q = join(type.count == 2 ? holds(type.bits) : !low, c[lane] & 1);
      second[lane] = q;
      first[lane] = p;
      if (!gives_numbers) continue;
      const int width = type.count == 2 ? type.bits : result.bits;
      const uint64_t yes = result.is_float() ? result.bits_of(1) : low_bits(width);
      first[lane] = (p ? yes : 0) | (q && type.count == 2 ? yes << width : 0);
    }
  };
  return {run, 3};
}

}  // namespace executor
