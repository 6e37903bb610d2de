// Products on AMD's matrix cores.

#include "gpu/distribute/multiply.h"

namespace despina::gpu {

using namespace ir;

namespace {

class WaveMultiplier {
 public:
  WaveMultiplier(ThreadBuilder& out, const Product& product, const WaveInstruction& instruction)
      : out_(out),
        product_(product),
        shape_(product.shape),
        instruction_(instruction),
        own_depths_(product.layouts.a.registers & (shape_.k - 1)) {}

  Values run() {
    const Layout& layout = product_.layouts.c;
    const Group patch{bits_of(shape_.c_index(0, 0, instruction_.size - 1) & layout.registers)};
    Values sums = product_.c;
    for (uint32_t step = 0; step < shape_.k / instruction_.sharers_of_k; step += instruction_.run) {
      for (const uint32_t start : patch.starts(layout)) add(sums, shape_.position_of(start), step);
    }
    return sums;
  }

 private:
  /// With its operands swapped, the instruction gives the transposed product.
  void add(Values& sums, MmaShape::Position at, uint32_t step) {
    const auto of_a = [&](uint32_t k) { return shape_.a_index(at.batch, at.row, k); };
    const auto of_b = [&](uint32_t k) { return shape_.b_index(at.batch, k, at.column); };
    Op mma{.code = Opcode::WaveMma,
           .operands = words(product_.b, product_.layouts.b, step, of_b),
           .attributes = {attribute(element_of(1)), attribute(element_of(0)),
                          is_scaled() ? kScaledRun : instruction_.run}};
    append(mma.operands, words(product_.a, product_.layouts.a, step, of_a));
    const std::vector<uint32_t> registers = accumulators(at);
    for (const uint32_t r : registers) mma.operands.push_back(sums[r]);
    if (is_scaled()) append(mma.operands, {scale(1, at.column, step), scale(0, at.row, step)});
    const Values results =
        out_.add(std::move(mma), std::vector<Type>(registers.size(), out_.type(sums[0])));
    for (size_t i = 0; i < registers.size(); ++i) sums[registers[i]] = results[i];
  }

  bool is_scaled() const { return product_.groups != 0; }

  /// Of a, or of b.
  Scalar element_of(size_t side) const {
    if (instruction_.widens) return Scalar::F16;
    if (!is_scaled()) return out_.scalar((side == 0 ? product_.a : product_.b)[0]);
    switch (static_cast<Microformat>(product_.formats[side])) {
      case Microformat::E4M3: return Scalar::F8E4;
      case Microformat::E5M2: return Scalar::F8E5;
      default: return Scalar::I8;
    }
  }

  Value scale(size_t side, uint32_t line, uint32_t step) const {
    const uint32_t group = step / instruction_.run * instruction_.sharers_of_k;
    const uint32_t index = line * product_.groups + group;
    return product_.scales.at(side)[product_.layouts.scales.at(side).register_of(index)];
  }

  /// A lane's elements from the `step`th along K. Any order gives the same sum, if both have it.
  template <typename IndexOf>
  Values words(const Values& tile, const Layout& layout, uint32_t step, IndexOf index_of) {
    Values elements;
    for (uint32_t i = step; i < step + instruction_.run; ++i) {
      const Value given = tile[layout.register_of(index_of(deposit(i, own_depths_)))];
      elements.push_back(
          instruction_.widens ? out_.make(Opcode::FConvert, Scalar::F16, {given}, {0}) : given);
    }
    if (out_.scalar(elements[0]) == Scalar::F64) {
      return out_.from_words(Values{out_.cast(Opcode::Bitcast, elements[0], Scalar::I64)},
                             Scalar::I32);
    }
    Values packed = out_.to_words(elements);
    for (Value& word : packed) word = out_.cast(Opcode::Bitcast, word, Scalar::I32);
    return packed;
  }

  std::vector<uint32_t> accumulators(MmaShape::Position at) const {
    const uint32_t groups = out_.target.lanes() / instruction_.size;
    const uint32_t sums = instruction_.sums;
    std::vector<uint32_t> registers;
    for (uint32_t i = 0; i < instruction_.size / groups; ++i) {
      const uint32_t column = at.column + i / sums * sums * groups + i % sums;
      registers.push_back(product_.layouts.c.register_of(shape_.c_index(at.batch, at.row, column)));
    }
    return registers;
  }

  ThreadBuilder& out_;
  const Product& product_;
  const MmaShape& shape_;
  const WaveInstruction& instruction_;
  const uint32_t own_depths_;  ///< The bits of K that tell a lane's elements apart.
};

}  // namespace

Values multiply_by_waves(ThreadBuilder& out, const Product& product,
                         const WaveInstruction& instruction) {
  return WaveMultiplier(out, product, instruction).run();
}

}  // namespace despina::gpu
