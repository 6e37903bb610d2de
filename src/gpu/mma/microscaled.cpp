#include "gpu/mma/microscaled.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "gpu/byte_functions.h"
#include "ir/evaluate.h"

namespace despina::gpu {

using namespace ir;

namespace {

double e4m3(uint64_t byte) {
  return float_value(byte, Scalar::F8E4);
}

double e5m2(uint64_t byte) {
  return float_value(byte, Scalar::F8E5);
}

double e8m0(uint64_t byte) {
  return byte == 255 ? NAN : std::ldexp(1.0, static_cast<int>(byte) - 127);
}

class MicroscaleFinder : ByteFunctions {
 public:
  MicroscaleFinder(const Function& function, const Definitions& definitions)
      : ByteFunctions(function, [&](Value value) { return definitions[value.id]; }),
        function_(function),
        definitions_(definitions) {}

  /// Side 0 is the left operand.
  std::optional<MicroscaledOperand> find(Value operand, int side) const {
    MicroscaledOperand found;
    if (find_numbers(operand, side, found)) return found;
    const Op* product = defined_by(operand, Opcode::FMul);
    for (size_t i = 0; product != nullptr && i < 2; ++i) {
      if (find_numbers(product->operands[i], side, found) &&
          find_scales(product->operands[1 - i], side, found)) {
        return found;
      }
    }
    return std::nullopt;
  }

 private:
  const Op* defined_by(Value value, Opcode code) const {
    const Op* op = definitions_[value.id];
    return op != nullptr && op->code == code ? op : nullptr;
  }

  bool find_numbers(Value numbers, int side, MicroscaledOperand& found) const {
    found.numbers = numbers;
    found.format = Microformat::E4M3;
    found.bytes = source_of(numbers, e4m3);
    if (found.bytes) return true;
    found.format = Microformat::E5M2;
    found.bytes = source_of(numbers, e5m2);
    if (found.bytes) return true;
    found.format = Microformat::E2M1;
    return find_pairs(numbers, side, found);
  }

  /// The nibbles are decoded apart and interleaved, then perhaps transposed.
  bool find_pairs(Value numbers, int side, MicroscaledOperand& found) const {
    const Op* reshape = view_behind(numbers);
    const Op* turn = nullptr;
    if (reshape != nullptr && reshape->code == Opcode::Permute && reshape->attribute(0) == 1) {
      turn = std::exchange(reshape, view_behind(reshape->operands[0]));
    }
    if (reshape == nullptr || reshape->code != Opcode::Reshape) return false;
    const Op* join = defined_by(reshape->operands[0], Opcode::Join);
    if (join == nullptr) return false;
    const auto decodes = [&](Value bytes, Value half, ByteMeaning meaning) {
      Tables known = every_byte(bytes);
      const Table* table = tabulate(half, known);
      if (table == nullptr) return false;
      known = Tables{{reshape->result().id, *table}};
      if (turn != nullptr) {
        table = tabulate(turn->operands[0], known);
        if (table == nullptr) return false;
        known = Tables{{turn->result().id, *table}};
      }
      return means(numbers, known, meaning);
    };
    for (const Value bytes : bytes_behind(join->operands[0])) {
      if (!decodes(bytes, join->operands[0], low_e2m1)) continue;
      if (!decodes(bytes, join->operands[1], high_e2m1)) continue;
      const Type& pairs = function_.type(bytes);
      const bool is_along_k = (turn != nullptr) == (side == 1) && pairs.rank() == 2 &&
                              pairs.dim(0) == function_.type(numbers).dim(side);
      found.bytes = is_along_k ? bytes : Value{};
      return true;
    }
    return false;
  }

  bool find_scales(Value spread, int side, MicroscaledOperand& found) const {
    const Type operand = function_.type(spread);
    BitMap to_factors;
    to_factors.map_run(0, 0, operand.index_bits());
    const auto spreads = [](const Op* op) {
      return op != nullptr && is_view(op->code) && op->code != Opcode::Join &&
             op->code != Opcode::Split;
    };
    Value factors = spread;
    for (const Op* op = definitions_[factors.id]; spreads(op); op = definitions_[factors.id]) {
      to_factors = to_factors.then(operand_bits(function_, *op));
      factors = op->operands[0];
    }
    found.group = operand.size() / function_.type(factors).size();
    if (found.group != 16 && found.group != 32) return false;

    const int depth_bits = operand.axis_bits(1 - side) - log2_of(found.group);
    if (depth_bits < 0) return false;
    BitMap expected;
    expected.map_run(operand.axis_shift(1 - side) + log2_of(found.group), 0, depth_bits);
    expected.map_run(operand.axis_shift(side), depth_bits, operand.axis_bits(side));
    for (int bit = 0; bit < operand.index_bits(); ++bit) {
      if (to_factors[bit] != expected[bit]) return false;
    }
    found.scale_type = found.group == 16 ? Scalar::F8E4 : Scalar::I8;
    found.scales = source_of(factors, found.group == 16 ? e4m3 : e8m0);
    return static_cast<bool>(found.scales);
  }

  const Function& function_;
  const Definitions& definitions_;
};

}  // namespace

std::optional<std::array<MicroscaledOperand, 2>> find_microscaled(const Function& function,
                                                                  const Definitions& definitions,
                                                                  const Op& dot) {
  if (dot.attribute<DotPrecision>(0) != DotPrecision::Scaled ||
      function.scalar(dot.operands[0]) != Scalar::BF16 || function.type(dot.result()).rank() != 2) {
    return std::nullopt;
  }
  const MicroscaleFinder finder(function, definitions);
  std::optional<MicroscaledOperand> a = finder.find(dot.operands[0], 0);
  std::optional<MicroscaledOperand> b = finder.find(dot.operands[1], 1);
  if (!a || !b || (a->scales && b->scales && a->group != b->group)) return std::nullopt;
  const MicroscaledOperand& model = a->scales ? *a : *b;
  a->group = b->group = model.group;
  a->scale_type = b->scale_type = model.scale_type;
  return std::array{*a, *b};
}

}  // namespace despina::gpu
