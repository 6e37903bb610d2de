// Products on AMD's matrix cores.

#include <algorithm>

#include "despina/error.h"
#include "despina/ir/builder.h"
#include "gpu/distribute/multiply.h"
#include "gpu/distribute/value_table.h"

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
        right_shape_(shape_) {
    right_shape_.k = shape_.k * in_element(0) / in_element(1);
  }

  Values run() {
    const Layout& layout = product_.layouts.c;
    const Group patch{bits_of(shape_.c_index(0, 0, instruction_.size - 1) & layout.registers)};
    Values sums = product_.c;
    for (uint32_t step = 0; step < shape_.k / instruction_.sharers_of_k / run_of(0); ++step) {
      for (const uint32_t start : patch.starts(layout)) add(sums, shape_.position_of(start), step);
    }
    return sums;
  }

 private:
  /// With its operands swapped, the instruction gives the transposed product.
  void add(Values& sums, MmaShape::Position at, uint32_t step) {
    const auto of_a = [&](uint32_t k) { return shape_.a_index(at.batch, at.row, k); };
    const auto of_b = [&](uint32_t k) { return right_shape_.b_index(at.batch, k, at.column); };
    Op mma{.code = Opcode::WaveMma,
           .operands = words(1, step, of_b),
           .attributes = {attribute(element_of(1)), attribute(element_of(0)),
                          is_scaled() ? kScaledRun : instruction_.run}};
    append(mma.operands, words(0, step, of_a));
    const std::vector<uint32_t> registers = accumulators(at);
    for (const uint32_t r : registers) mma.operands.push_back(sums[r]);
    if (is_scaled())
      append(mma.operands, {scale(1, at.batch * shape_.n + at.column, step),
                            scale(0, at.batch * shape_.m + at.row, step)});
    const Values results =
        out_.add(std::move(mma), std::vector<Type>(registers.size(), out_.type(sums[0])));
    for (size_t i = 0; i < registers.size(); ++i) sums[registers[i]] = results[i];
  }

  bool is_scaled() const { return product_.groups != 0; }

  /// How many numbers one element of a, or of b, holds.
  uint32_t in_element(size_t side) const {
    return is_scaled() && product_.formats[side] == attribute(Microformat::E2M1) ? 2 : 1;
  }

  uint32_t run_of(size_t side) const {
    return is_scaled() ? kScaledRun / in_element(side) : instruction_.run;
  }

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
    const uint32_t group = step * instruction_.sharers_of_k;
    const uint32_t index = line * product_.groups + group;
    return product_.scales.at(side)[product_.layouts.scales.at(side).register_of(index)];
  }

  /// A lane's `step`th run along K. Any order gives the same sum, if both factors have it.
  template <typename IndexOf>
  Values words(size_t side, uint32_t step, IndexOf index_of) {
    const Values& tile = side == 0 ? product_.a : product_.b;
    const Layout& layout = side == 0 ? product_.layouts.a : product_.layouts.b;
    const uint32_t own_depths = side == 0 ? layout.registers & (shape_.k - 1)
                                          : layout.registers / shape_.n & (right_shape_.k - 1);
    Values elements;
    for (uint32_t i = step * run_of(side); i < (step + 1) * run_of(side); ++i) {
      const Value given = tile[layout.register_of(index_of(deposit(i, own_depths)))];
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
  MmaShape right_shape_;  ///< Its K counts b's elements.
};

/// The longest run up to the author's own, or else the shortest that there is; or zero.
uint32_t nearest_run(const AmdFeatures& features, Scalar element, uint32_t wanted, uint32_t most) {
  while (wanted < most && features.longest_run(element, wanted) == 0) wanted *= 2;
  return static_cast<uint32_t>(features.longest_run(element, std::min(wanted, most)));
}

}  // namespace

Values multiply_by_waves(ThreadBuilder& out, const Product& product,
                         const WaveInstruction& instruction) {
  return WaveMultiplier(out, product, instruction).run();
}

Values multiply_as_authored(ThreadBuilder& out, const ValueTable& values, const Op& op,
                            Product product) {
  const Function& scheduled = values.scheduled;
  const AmdFeatures& features = out.target.amd;
  const auto size = op.attribute<uint32_t>(kMultiplySize);
  WaveInstruction instruction{size, op.attribute<uint32_t>(kMultiplySums),
                              static_cast<uint32_t>(out.target.wave_groups(static_cast<int>(size))),
                              0, false};
  const auto run_of = [&](Scalar element) {
    return nearest_run(features, element, std::max(op.attribute<uint32_t>(kMultiplyRun), 1U),
                       product.shape.k / instruction.sharers_of_k);
  };
  if (op.operands.size() > kMultiplyOperands) {
    for (size_t side = 0; side < 2; ++side) {
      const Value scales = op.operands[kMultiplyOperands + side];
      product.scales.at(side) = values.registers(scales);
      product.layouts.scales.at(side) = scheduled.layout(scales);
      product.formats.push_back(op.attribute(kMultiplyFormats + side));
    }
    const Type& scales = scheduled.type(op.operands.back());
    product.groups = static_cast<uint32_t>(scales.dim(scales.rank() - 1));
    instruction.run = features.scales_products ? kScaledRun : 0;
  } else {
    const Scalar left = out.scalar(product.a[0]);
    instruction.run = std::min(run_of(left), run_of(out.scalar(product.b[0])));
    instruction.widens = instruction.run == 0 && is_float(left) && bit_width(left) == 8;
    if (instruction.widens) instruction.run = run_of(Scalar::F16);
  }
  if (instruction.run != 0) return multiply_by_waves(out, product, instruction);
  throw CompileError(out.target.name() + " has no matrix instruction for this product, or its " +
                         "self-test has failed, or DESPINA_DISABLE names it",
                     scheduled.frames(op.location));
}

}  // namespace despina::gpu
