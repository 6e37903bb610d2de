// Narrow elements come several to a word. Taking one out and then converting it costs two or three
// instructions, where one often does both.

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "gpu/finalise/finalise.h"
#include "gpu/queries.h"
#include "ir/evaluate.h"
#include "ir/rewriter.h"

namespace despina::gpu {

using namespace ir;

namespace {

constexpr int kFractionBits = 23;

bool widens_half(const Function& function, const Op& op) {
  return op.code == Opcode::FConvert && function.scalar(op.result()) == Scalar::F32 &&
         bit_width(function.scalar(op.operands[0])) == 16;
}

bool converts_integer(const Function& function, const Op& op) {
  return (op.code == Opcode::SToF || op.code == Opcode::UToF) &&
         function.scalar(op.result()) == Scalar::F32;
}

/// One of the two halves of a 32-bit word.
struct Half {
  Value word;
  Scalar scalar;
  size_t index;
};

/// `word >> shift & mask`
struct Field {
  Value word;
  int64_t shift;
  int64_t mask;
};

class Widener final : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  void rewrite(const Op& op) override {
    Value better;
    if (widens_half(function, op)) {
      if (const auto half = half_of(renamed(op.operands[0]))) better = widened(*half);
    } else if (op.code == Opcode::Select) {
      better = selected_as_words(renamed(op.operands));
    } else if (op.code == Opcode::FAdd || op.code == Opcode::FSub) {
      better = field_plus_constant(op);
    }
    if (!better) return copy(op);
    bind(op.result(), better);
  }

  std::optional<Half> half_of(Value value) const {
    const Op* const unpack = out.match(value, Opcode::Unpack);
    if (unpack == nullptr || unpack->results.size() != 2) return std::nullopt;
    return Half{unpack->operands[0], out.scalar(value), unpack->results[0] == value ? 0U : 1U};
  }

  /// A bf16 is the high half of its f32.
  Value widened(const Half& half) {
    Value single;
    if (half.scalar == Scalar::BF16) {
      const Value bits = half.index == 0 ? out.binary(Opcode::Shl, half.word, 16)
                                         : out.binary(Opcode::And, half.word, 0xffff0000);
      single = out.cast(Opcode::Bitcast, bits, Scalar::F32);
    } else {
      const std::array<Type, 2> types = {half.scalar, half.scalar};
      const Values parts = out.add({.code = Opcode::Unpack, .operands = {half.word}}, types);
      single = out.make(Opcode::FConvert, Scalar::F32, {parts[half.index]},
                        {attribute(Rounding::NearestEven)});
    }
    halves_.insert_or_assign(single.id, half);
    return single;
  }

  /// Neighbours mostly share their condition, and then one choice and one widening serve each.
  Value selected_as_words(const Values& operands) {
    const auto first = halves_.find(operands[1].id);
    const auto second = halves_.find(operands[2].id);
    if (first == halves_.end() || second == halves_.end()) return {};
    const Half a = first->second;
    const Half b = second->second;
    if (a.scalar != b.scalar || a.index != b.index) return {};
    return widened({out.select(operands[0], a.word, b.word), a.scalar, a.index});
  }

  std::optional<Field> field_of(Value integer) {
    for (const Opcode extension : {Opcode::ZExt, Opcode::SExt}) {
      if (const Op* wide = out.match(integer, extension)) integer = wide->operands[0];
    }
    const Op* const masked = out.match(integer, Opcode::And);
    const int64_t mask = masked != nullptr ? out.constant_of(masked->operands[1]).value_or(0) : 0;
    const int width = bit_width(out.scalar(integer));
    if (mask <= 0 || mask >> kFractionBits != 0 || width > 32) return std::nullopt;
    const Field plain{masked->operands[0], 0, mask};
    const Op* const shifted = out.definition(plain.word);
    if (shifted == nullptr || (shifted->code != Opcode::ShrS && shifted->code != Opcode::ShrU)) {
      return plain;
    }
    const int64_t shift = out.constant_of(shifted->operands[1]).value_or(-1);
    const int room = std::min(width, kFractionBits);
    const bool stays = shift >= 0 && shift < room && mask << shift >> room == 0;
    return stays ? Field{shifted->operands[0], shift, mask} : plain;
  }

  /// Under the right exponent, a field's bits are already a float: itself plus a power of two. The
  /// addition of a whole number, such as a zero point, takes that away exactly.
  Value field_plus_constant(const Op& op) {
    const Op* const conversion = out.definition(renamed(op.operands[0]));
    const std::optional<int64_t> bits = out.constant_of(renamed(op.operands[1]));
    if (conversion == nullptr || !bits || !converts_integer(function, *conversion)) return {};
    const double term = float_value(truncated(*bits, Scalar::F32), Scalar::F32);
    const std::optional<Field> field = field_of(conversion->operands[0]);
    if (!field || term != std::trunc(term) || std::abs(term) > 0x1p22) return {};

    const double bias = std::ldexp(1.0, kFractionBits - static_cast<int>(field->shift));
    const auto single = [](double number) {
      return static_cast<int64_t>(float_bits(number, Scalar::F32));
    };
    const Value word = out.cast(Opcode::ZExt, field->word, Scalar::I32);
    const Value fraction = out.binary(Opcode::And, word, field->mask << field->shift);
    const Value biased = out.binary(Opcode::Or, fraction, single(bias));
    const double rest = (op.code == Opcode::FAdd ? term : -term) - bias;
    const Value addend = out.constant(Scalar::F32, single(rest));
    return out.binary(Opcode::FAdd, out.cast(Opcode::Bitcast, biased, Scalar::F32), addend);
  }

  /// Where each f32 that was widened here came from.
  std::unordered_map<uint32_t, Half> halves_;
};

}  // namespace

void widen_from_words(Function& threads, const Context& context) {
  const auto widens = [&](const Op& op) {
    return widens_half(threads, op) || converts_integer(threads, op);
  };
  if (context.target.capability != 0 && contains(threads.body, widens)) Widener(threads).run();
}

}  // namespace despina::gpu
