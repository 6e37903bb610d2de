#include "gpu/finalise/finalise.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "analysis/ranges.h"
#include "gpu/byte_functions.h"
#include "ir/evaluate.h"
#include "ir/rewriter.h"

namespace despina::gpu {
namespace {

using analysis::Range;
using ir::Op;
using ir::Opcode;
using ir::PairKind;
using ir::Rewriter;
using ir::Scalar;
using ir::Value;
using ir::Values;

/// How many operations back from a Pack the search goes.
constexpr int kDeepest = 48;
/// Enough for the ways in which packed weights are taken apart.
constexpr int kUnpackingDepth = 5;

constexpr int64_t kBothHalves = 0x10001;

using Pair = std::array<Value, 2>;

/// The floats from `start`, which has these `bits`, to twice that: just the whole numbers.
struct Binade {
  Scalar scalar;
  int64_t start;
  int64_t bits;
};

Binade binade_of(Scalar half) {
  return half == Scalar::F16 ? Binade{half, 1024, 0x6400} : Binade{half, 128, 0x4300};
}

/// Two floats, each of which is an integer plus `bias`.
struct Biased {
  Value word;
  int64_t bias;
};

bool is_half(Scalar scalar) {
  return scalar == Scalar::F16 || scalar == Scalar::BF16;
}

std::optional<PairKind> pair_kind(Opcode code) {
  switch (code) {
    case Opcode::FAdd: return PairKind::Add;
    case Opcode::FSub: return PairKind::Sub;
    case Opcode::FMul: return PairKind::Mul;
    case Opcode::Fma: return PairKind::Fma;
    case Opcode::FMin: return PairKind::Min;
    case Opcode::FMax: return PairKind::Max;
    default: return std::nullopt;
  }
}

class Pairing : public Rewriter {
 public:
  Pairing(ir::Function& function, const Target& target) : Rewriter(function), target_(target) {}

 protected:
  void rewrite(const Op& op) override {
    Value better;
    if (op.code == Opcode::Pack && is_half(function.scalar(op.operands[0]))) better = pack(op);
    if (op.code == Opcode::FConvert) better = widen(op);
    if (!better) return copy(op);
    bind(op.result(), better);
  }

 private:
  Value pack(const Op& op) {
    words_.clear();
    const Values halves = renamed(op.operands);
    if (halves.size() == 2) return word_of(halves[0], halves[1], kDeepest);
    const Value low = word_of(halves[0], halves[1], kDeepest);
    return out.make(Opcode::Pack, Scalar::I64, {low, word_of(halves[2], halves[3], kDeepest)});
  }

  Value word_of(Value low, Value high, int depth) {
    if (const auto known = words_.find({low, high}); known != words_.end()) return known->second;
    const Op* const first = out.definition(low);
    const Op* const second = out.definition(high);
    Value word;
    if (first != nullptr && second != nullptr && first != second && first->code == second->code) {
      word = from_e2m1(low, high);
      if (!word) word = computed_together(*first, *second, depth);
    }
    if (!word) word = out.make(Opcode::Pack, Scalar::I32, {low, high});
    return words_[{low, high}] = word;
  }

  /// The pair that this byte is, or is half of.
  Value widened_to_bf16(Value byte, ir::Microformat format) {
    const Op* const source = out.match(byte, Opcode::Unpack);
    const Value whole = source != nullptr ? source->operands[0] : byte;
    const int64_t place =
        source != nullptr ? std::ranges::find(source->results, byte) - source->results.begin() : 0;
    const Value word = out.cast(Opcode::ZExt, whole, Scalar::I32);
    const int64_t pair = format == ir::Microformat::E2M1 ? place : place / 2;
    return out.make(Opcode::WidenToBf16, Scalar::I32, {word}, {ir::attribute(format), pair});
  }

  Value from_e2m1(Value low, Value high) {
    if (out.scalar(low) != Scalar::BF16 || !target_.widens_to_bf16(true)) return {};
    const ByteFunctions decodings(function, [&](Value value) { return out.definition(value); });
    const Value byte = decodings.source_of(low, low_e2m1);
    if (!byte || out.scalar(byte) != Scalar::I8) return {};
    ByteFunctions::Tables known = ByteFunctions::every_byte(byte);
    if (!decodings.means(high, known, high_e2m1)) return {};
    return widened_to_bf16(byte, ir::Microformat::E2M1);
  }

  Value computed_together(const Op& first, const Op& second, int depth) {
    if (first.code == Opcode::SToF || first.code == Opcode::UToF)
      return from_integers(first, second);
    const std::optional<PairKind> kind = pair_kind(first.code);
    if (!kind || depth == 0) return {};
    Values operands;
    for (size_t i = 0; i < first.operands.size(); ++i) {
      operands.push_back(word_of(first.operands[i], second.operands[i], depth - 1));
    }
    return on_pairs(*kind, out.scalar(first.result()), std::move(operands));
  }

  Value on_pairs(PairKind kind, Scalar scalar, Values operands) {
    return out.make(Opcode::OnPairs, Scalar::I32, std::move(operands),
                    {ir::attribute(kind), ir::attribute(scalar)});
  }

  /// Converting is several times slower than adding. In the binade where a float's last place is
  /// one, adding a small integer to its bits adds to its value.
  Value from_integers(const Op& first, const Op& second) {
    const Binade binade = binade_of(out.scalar(first.result()));
    const bool is_signed = first.code == Opcode::SToF;
    const Range allowed{is_signed ? -binade.start / 2 : 0, binade.start / 2 - 1};
    Pair integers = {first.operands[0], second.operands[0]};
    for (Value& integer : integers) {
      if (out.scalar(integer) == Scalar::I64) return {};
      integer = out.cast(is_signed ? Opcode::SExt : Opcode::ZExt, integer, Scalar::I32);
      if (!lies_in(integer, allowed)) return {};
    }
    if (const auto zeros = operands_of(Opcode::Sub, integers, 1);
        zeros && are_small(*zeros, binade)) {
      if (const auto weights = as_fields(*operands_of(Opcode::Sub, integers, 0), binade)) {
        // Zero points are shared by many weights, so they take on the weights' bias.
        const Value biased_zeros = with_bias(biased(*zeros, binade), weights->bias, binade);
        return on_pairs(PairKind::Sub, binade.scalar, {weights->word, biased_zeros});
      }
    }
    return with_bias(biased(integers, binade), 0, binade);
  }

  bool lies_in(Value integer, Range allowed) const {
    return analysis::range_of(out, integer, function.threads, kUnpackingDepth).lies_in(allowed);
  }

  bool are_small(const Pair& integers, const Binade& binade) const {
    const Range small{-binade.start / 4, binade.start / 4};
    return lies_in(integers[0], small) && lies_in(integers[1], small);
  }

  /// One operand of each, if both come from such an operation.
  std::optional<Pair> operands_of(Opcode code, const Pair& values, size_t index) const {
    const Op* const low = out.match(values[0], code);
    const Op* const high = out.match(values[1], code);
    if (low == nullptr || high == nullptr) return std::nullopt;
    return Pair{low->operands[index], high->operands[index]};
  }

  /// The second operand of both, if they come from such an operation with one constant.
  std::optional<int64_t> shared_constant(Opcode code, const Pair& values) const {
    const std::optional<Pair> operands = operands_of(code, values, 1);
    if (!operands || (*operands)[0] != (*operands)[1]) return std::nullopt;
    return out.constant_of((*operands)[0]);
  }

  Value pack_low_halves(const Pair& integers) {
    return out.make(Opcode::Pack, Scalar::I32,
                    {out.resize(integers[0], Scalar::I16), out.resize(integers[1], Scalar::I16)});
  }

  /// For a field of bits plus a small constant, one instruction masks both and makes them floats.
  std::optional<Biased> as_fields(Pair integers, const Binade& binade) {
    const int64_t added = shared_constant(Opcode::Add, integers).value_or(0);
    if (std::abs(added) > binade.start / 4) return std::nullopt;
    if (added != 0) integers = *operands_of(Opcode::Add, integers, 0);
    for (const Opcode extension : {Opcode::ZExt, Opcode::SExt}) {
      integers = operands_of(extension, integers, 0).value_or(integers);
    }
    const int64_t mask = shared_constant(Opcode::And, integers).value_or(-1);
    if (mask < 0 || mask >= binade.start) return std::nullopt;
    const Value word = pack_low_halves(*operands_of(Opcode::And, integers, 0));
    const Value fields = out.binary(Opcode::And, word, mask * kBothHalves);
    return Biased{out.binary(Opcode::Or, fields, binade.bits * kBothHalves), binade.start - added};
  }

  /// For integers that lie within half the binade's width of zero.
  Biased biased(const Pair& integers, const Binade& binade) {
    if (const std::optional<Biased> fields = as_fields(integers, binade)) return *fields;
    const int64_t middle = binade.bits + binade.start / 2;
    const Value word = pack_low_halves({out.binary(Opcode::Add, integers[0], middle),
                                        out.binary(Opcode::Add, integers[1], middle)});
    return {word, binade.start + binade.start / 2};
  }

  /// Exact, as long as the biases and the results stay below the binade's end.
  Value with_bias(const Biased& pair, int64_t bias, const Binade& binade) {
    if (pair.bias == bias) return pair.word;
    const uint64_t excess = ir::float_bits(static_cast<double>(pair.bias - bias), binade.scalar);
    const Value both = out.i32(static_cast<int64_t>(excess) * kBothHalves);
    return on_pairs(PairKind::Sub, binade.scalar, {pair.word, both});
  }

  Values unpack(Value whole, Scalar part) {
    const std::array<ir::Type, 2> types = {part, part};
    return out.add({.code = Opcode::Unpack, .operands = {whole}}, types);
  }

  /// Every 8-bit float is an f16, so any conversion from one may start there.
  Value widen(const Op& op) {
    const Value byte = renamed(op.operands[0]);
    const Scalar from = out.scalar(byte);
    const Op* const source = out.match(byte, Opcode::Unpack);
    const Scalar to = function.scalar(op.result());
    if (ir::bit_width(from) != 8 || source == nullptr) return {};
    // These become f32 first.
    if (to != Scalar::F16 && (ir::is_fnuz(from) || target_.amd.has_fp8(from))) return {};

    const size_t index = std::ranges::find(source->results, byte) - source->results.begin();
    if (to == Scalar::BF16 && target_.widens_to_bf16(false)) {
      const auto format = from == Scalar::F8E4 ? ir::Microformat::E4M3 : ir::Microformat::E5M2;
      return unpack(widened_to_bf16(byte, format), to)[index % 2];
    }
    Value pair = source->operands[0];
    if (source->results.size() == 4) pair = unpack(pair, Scalar::I16)[index / 2];
    const Value word = out.make(Opcode::WidenPair, Scalar::I32, {pair}, {ir::attribute(from)});
    const Value half = unpack(word, Scalar::F16)[index % 2];
    if (to == Scalar::F16) return half;
    if (to != Scalar::BF16) return out.make(Opcode::FConvert, to, {half}, op.attributes);
    // Hardware goes through f32 in any case, and from there two are rounded at once.
    const Value single = out.make(Opcode::FConvert, Scalar::F32, {half}, op.attributes);
    return out.make(Opcode::FConvert, to, {single}, op.attributes);
  }

  const Target& target_;
  /// Found for the current Pack, so all in sight.
  std::map<std::pair<Value, Value>, Value> words_;
};

bool has_narrow_float_work(const ir::Function& function) {
  bool found = false;
  ir::walk(function.body, [&](const Op& op) {
    if (op.code == Opcode::FConvert) {
      found = found || ir::bit_width(function.scalar(op.operands[0])) == 8;
    } else if (pair_kind(op.code) || op.code == Opcode::SToF || op.code == Opcode::UToF) {
      found = found || is_half(function.scalar(op.result()));
    }
  });
  return found;
}

}  // namespace

void pair_halves(ir::Function& threads, const Context& context) {
  if (has_narrow_float_work(threads)) Pairing(threads, context.target).run();
}

}  // namespace despina::gpu
