#pragma once

#include <cmath>
#include <string_view>

#include "decode.h"

namespace executor {

/// How an atomic, or a copy that reduces, changes an element.
struct Update {
  std::string_view name;
  Type type;
  bool flushes = false;

  static std::string_view take_name(Mnemonic& mnemonic) {
    const std::string_view name =
        mnemonic.take_any({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"});
    if (name.empty()) mnemonic.refuse();
    return name;
  }

  /// Only `cas` has a `replacement`.
  uint64_t operator()(uint64_t old, uint64_t given, uint64_t replacement = 0) const {
    if (name == "exch") return given;
    if (type.is_float()) return on_floats(old, given);
    old = type.extend(old);
    given = type.extend(given);
    if (name == "cas") return old == given ? replacement : old;
    if (name == "add") return old + given;
    if (name == "and") return old & given;
    if (name == "or") return old | given;
    if (name == "xor") return old ^ given;
    if (name == "inc") return old >= given ? 0 : old + 1;
    if (name == "dec") return old == 0 || old > given ? given : old - 1;
    const bool is_less =
        type.is_signed() ? static_cast<int64_t>(old) < static_cast<int64_t>(given) : old < given;
    return is_less == (name == "min") ? old : given;
  }

 private:
  uint64_t on_floats(uint64_t old, uint64_t given) const {
    const auto tidy = [&](double value) { return flushes ? type.flushed(value) : value; };
    uint64_t result = 0;
    for (int shift = 0; shift < type.count * type.bits; shift += type.bits) {
      const double a = tidy(type.value_of(old >> shift));
      const double b = tidy(type.value_of(given >> shift));
      const double value = name == "add"   ? a + b
                           : name == "min" ? std::fmin(a, b)
                                           : std::fmax(a, b);
      result |= type.bits_of(tidy(value)) << shift;
    }
    return result;
  }
};

}  // namespace executor
