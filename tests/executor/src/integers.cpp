// Arithmetic and logic on integers, bits and predicates.

#include <algorithm>

#include "comparison.h"

namespace executor {
namespace {

__extension__ using Wide = __int128;
__extension__ using UnsignedWide = unsigned __int128;

Wide integer(const Type& type, uint64_t word) {
  const uint64_t extended = type.extend(word);
  return type.is_signed() ? Wide{static_cast<int64_t>(extended)} : Wide{extended};
}

Behaviour multiplication(Mnemonic& mnemonic, bool adds) {
  const std::string_view part = mnemonic.take_any({"lo", "hi", "wide"});
  if (part.empty()) mnemonic.refuse();
  const Type type = mnemonic.take_type();
  const int shift = part == "hi" ? type.bits : 0;
  return lanewise(adds ? 3 : 2, [=](Sources x) {
    const UnsignedWide product = static_cast<UnsignedWide>(integer(type, x.a)) * integer(type, x.b);
    return static_cast<uint64_t>(product >> shift) + (adds ? x.c : 0);
  });
}

/// Hardware gives all ones for a divisor of zero, where the manual leaves the result open.
Behaviour division(const Type& type, bool gives_remainder) {
  return lanewise(2, [=](Sources x) {
    const Wide a = integer(type, x.a);
    const Wide b = integer(type, x.b);
    return static_cast<uint64_t>(b == 0 ? -1 : gives_remainder ? a % b : a / b);
  });
}

uint64_t extract_field(const Type& type, Sources x) {
  const int first = static_cast<int>(x.b & 0xff);
  const int length = static_cast<int>(x.c & 0xff);
  if (length == 0) return 0;
  const uint64_t sign = x.a >> std::min(first + length - 1, type.bits - 1) & 1;
  const int kept = std::clamp(type.bits - first, 0, length);
  const uint64_t found = kept == 0 ? 0 : x.a >> first & low_bits(kept);
  return type.is_signed() && sign != 0 ? found | ~low_bits(kept) : found;
}

uint64_t insert_field(Sources x) {
  const uint64_t first = x.c & 0xff;
  if (first >= 64) return x.b;
  const uint64_t mask = low_bits(static_cast<int>(x.d & 0xff)) << first;
  return (x.b & ~mask) | (x.a << first & mask);
}

uint64_t permute_bytes(Sources x) {
  const uint64_t bytes = x.b << 32 | static_cast<uint32_t>(x.a);
  uint64_t result = 0;
  for (int i = 0; i < 4; ++i) {
    const uint32_t choice = field(x.c, 4 * i, 4);
    const uint32_t byte = field(bytes, static_cast<int>(choice % 8) * 8, 8);
    result |= uint64_t{choice < 8 ? byte : byte / 128 * 255} << 8 * i;
  }
  return result;
}

uint64_t look_up_bits(Sources x) {
  uint64_t result = 0;
  for (int row = 0; row < 8; ++row) {
    if ((x.d >> row & 1) == 0) continue;
    result |= (row & 4 ? x.a : ~x.a) & (row & 2 ? x.b : ~x.b) & (row & 1 ? x.c : ~x.c);
  }
  return result;
}

Behaviour funnel_shift(Mnemonic& mnemonic) {
  const bool is_left = mnemonic.take_any({"l", "r"}) == "l";
  const bool clamps = mnemonic.take_any({"clamp", "wrap"}) == "clamp";
  mnemonic.require({"b32"});
  return lanewise(3, [=](Sources x) {
    const uint64_t both = x.b << 32 | static_cast<uint32_t>(x.a);
    const uint32_t count = clamps ? std::min(static_cast<uint32_t>(x.c), 32U) : x.c % 32;
    return is_left ? both << count >> 32 : both >> count;
  });
}

Behaviour dot_product_of_bytes(Mnemonic& mnemonic) {
  const Type left{mnemonic.take_type().kind, 8};
  const Type right{mnemonic.take_type().kind, 8};
  return lanewise(3, [=](Sources x) {
    for (int bit = 0; bit < 32; bit += 8) x.c += left.extend(x.a >> bit) * right.extend(x.b >> bit);
    return x.c;
  });
}

Behaviour find_top_bit(const Type& type, bool gives_shift) {
  return lanewise(1, [=](Sources x) {
    const Wide value = integer(type, x.a);
    const int64_t top = 63 - std::countl_zero(static_cast<uint64_t>(value < 0 ? ~value : value));
    return static_cast<uint64_t>(gives_shift && top >= 0 ? type.bits - 1 - top : top);
  });
}

Decoded logic(std::string_view name, const Type& type) {
  if (name == "and") return lanewise(2, [](Sources x) { return x.a & x.b; });
  if (name == "or") return lanewise(2, [](Sources x) { return x.a | x.b; });
  if (name == "xor") return lanewise(2, [](Sources x) { return x.a ^ x.b; });
  if (name == "not") return lanewise(1, [](Sources x) { return ~x.a; });
  if (name == "lop3") return lanewise(4, look_up_bits);
  if (name == "prmt") return lanewise(3, permute_bytes);
  if (name == "bfi") return lanewise(4, insert_field);
  if (name == "bfe") return lanewise(3, [=](Sources x) { return extract_field(type, x); });
  if (name == "popc")
    return lanewise(1, [=](Sources x) { return std::popcount(type.extend(x.a)); });
  if (name == "clz") {
    return lanewise(1, [=](Sources x) { return type.bits - std::bit_width(type.extend(x.a)); });
  }
  if (name == "brev") {
    return lanewise(1, [=](Sources x) {
      uint64_t result = 0;
      for (int bit = 0; bit < type.bits; ++bit) result = result << 1 | (x.a >> bit & 1);
      return result;
    });
  }
  if (name == "shl") {
    return lanewise(
        2, [](Sources x) { return static_cast<uint32_t>(x.b) < 64 ? x.a << x.b % 64 : 0; });
  }
  if (name != "shr") return std::nullopt;
  return lanewise(2, [=](Sources x) {
    return static_cast<uint64_t>(integer(type, x.a) >> std::min(static_cast<uint32_t>(x.b), 64U));
  });
}

Decoded arithmetic(std::string_view name, const Type& type) {
  const auto is_less = [=](uint64_t a, uint64_t b) { return integer(type, a) < integer(type, b); };
  if (name == "add") return lanewise(2, [](Sources x) { return x.a + x.b; });
  if (name == "sub") return lanewise(2, [](Sources x) { return x.a - x.b; });
  if (name == "neg") return lanewise(1, [](Sources x) { return -x.a; });
  if (name == "abs") return lanewise(1, [=](Sources x) { return is_less(x.a, 0) ? -x.a : x.a; });
  if (name == "min") return lanewise(2, [=](Sources x) { return is_less(x.a, x.b) ? x.a : x.b; });
  if (name == "max") return lanewise(2, [=](Sources x) { return is_less(x.a, x.b) ? x.b : x.a; });
  if (name == "div" || name == "rem") return division(type, name == "rem");
  if (name != "sad") return logic(name, type);
  return lanewise(3, [=](Sources x) { return x.c + (is_less(x.a, x.b) ? x.b - x.a : x.a - x.b); });
}

/// Such as `min.s16x2`.
Behaviour on_halves(const Type& type, std::string_view name) {
  const bool adds = name == "add";
  const bool is_min = name == "min";
  return lanewise(2, [=](Sources x) {
    uint64_t result = 0;
    for (const int shift : {0, 16}) {
      const Wide a = integer(type, x.a >> shift);
      const Wide b = integer(type, x.b >> shift);
      const Wide half = adds ? a + b : is_min ? std::min(a, b) : std::max(a, b);
      result |= uint64_t{static_cast<uint16_t>(half)} << shift;
    }
    return result;
  });
}

/// `add.cc`, `addc` and their kin.
Behaviour with_carry(Mnemonic& mnemonic) {
  const std::string_view name = mnemonic.name();
  const bool multiplies = name.starts_with("mad");
  const bool subtracts = name.starts_with("sub");
  const bool takes_carry = name.ends_with('c');
  const bool gives_carry = mnemonic.take("cc");
  const bool is_high = multiplies && mnemonic.take_any({"lo", "hi"}) == "hi";
  const Type type = mnemonic.take_type();
  const Type plain{Type::Kind::Unsigned, type.bits};
  const auto run = [=](Step& step) {
    for (const int lane : step.lanes()) {
      uint64_t a = step.in(1)[lane];
      if (multiplies) {
        const auto product =
            static_cast<UnsignedWide>(integer(type, a)) * integer(type, step.in(2)[lane]);
        a = static_cast<uint64_t>(product >> (is_high ? type.bits : 0));
      }
      const LaneMask own = LaneMask{1} << lane;
      const Wide b = integer(plain, step.in(multiplies ? 3 : 2)[lane]) +
                     (takes_carry && (step.warp.carries & own) != 0);
      const Wide result = integer(plain, a) + (subtracts ? -b : b);
      step.out(0)[lane] = static_cast<uint64_t>(result);
      if (!gives_carry) continue;
      step.warp.carries = (step.warp.carries & ~own) | (result >> type.bits != 0 ? own : 0);
    }
  };
  return {run, 3};
}

}  // namespace

Decoded decode_integer(Mnemonic& mnemonic) {
  const std::string_view name = mnemonic.name();
  if (mnemonic.has("cc") || name == "addc" || name == "subc" || name == "madc") {
    return with_carry(mnemonic);
  }
  if (name == "mul" || name == "mad") return multiplication(mnemonic, name == "mad");
  if (name == "shf") return funnel_shift(mnemonic);
  if (name == "dp4a") return dot_product_of_bytes(mnemonic);
  if (name == "setp" || name == "set") {
    return comparison(mnemonic, [](const Type& type, uint64_t a, uint64_t b) {
      return integer(type, a) <=> integer(type, b);
    });
  }
  const Type type = mnemonic.take_type();
  if (name == "bfind") return find_top_bit(type, mnemonic.take("shiftamt"));
  if (type.count == 1) return arithmetic(name, type);
  if (name != "add" && name != "min" && name != "max") mnemonic.refuse();
  return on_halves(type, name);
}

}  // namespace executor
