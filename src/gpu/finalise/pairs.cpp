#include "gpu/finalise/finalise.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "analysis/ranges.h"
#include "ir/rewriter.h"

namespace despina::gpu {
namespace {

using analysis::Range;
using ir::Op;
using ir::Opcode;
using ir::PairKind;
using ir::Scalar;
using ir::Value;
using ir::Values;

/// How many operations back from a Pack the search goes.
constexpr int kDeepest = 48;
/// Enough for the ways in which packed weights are taken apart.
constexpr int kUnpackingDepth = 4;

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
  using Rewriter::Rewriter;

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
      word = computed_together(*first, *second, depth);
    }
    if (!word) word = out.make(Opcode::Pack, Scalar::I32, {low, high});
    return words_[{low, high}] = word;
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
    const Scalar scalar = out.scalar(first.result());
    const int64_t middle = scalar == Scalar::F16 ? 0x6600 : 0x4340;
    const Range allowed = Range::of_bits(scalar == Scalar::F16 ? 10 : 7);
    const bool is_signed = first.code == Opcode::SToF;
    Values halves;
    for (Value integer : {first.operands[0], second.operands[0]}) {
      if (out.scalar(integer) == Scalar::I64) return {};
      integer = out.cast(is_signed ? Opcode::SExt : Opcode::ZExt, integer, Scalar::I32);
      const Range range = analysis::range_of(out, integer, function.threads, kUnpackingDepth);
      if (!range.lies_in({is_signed ? allowed.low : 0, allowed.high})) return {};
      halves.push_back(out.resize(out.binary(Opcode::Add, integer, middle), Scalar::I16));
    }
    const Value shifted = out.make(Opcode::Pack, Scalar::I32, halves);
    return on_pairs(PairKind::Sub, scalar, {shifted, out.i32(middle * 0x10001)});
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
    if (ir::bit_width(from) != 8 || source == nullptr) return {};

    const size_t index = std::ranges::find(source->results, byte) - source->results.begin();
    Value pair = source->operands[0];
    if (source->results.size() == 4) pair = unpack(pair, Scalar::I16)[index / 2];
    const Value word = out.make(Opcode::WidenPair, Scalar::I32, {pair}, {ir::attribute(from)});
    const Value half = unpack(word, Scalar::F16)[index % 2];
    const Scalar to = function.scalar(op.result());
    if (to == Scalar::F16) return half;
    if (to != Scalar::BF16) return out.make(Opcode::FConvert, to, {half}, op.attributes);
    // Hardware goes through f32 in any case, and from there two are rounded at once.
    const Value single = out.make(Opcode::FConvert, Scalar::F32, {half}, op.attributes);
    return out.make(Opcode::FConvert, to, {single}, op.attributes);
  }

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

void pair_halves(ir::Function& threads, const Context& /*context*/) {
  if (has_narrow_float_work(threads)) Pairing(threads).run();
}

}  // namespace despina::gpu
