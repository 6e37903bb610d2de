// The instructions of the matrix cores.

#include <string>

#include "emit/amdgpu/kernel.h"
#include "ir/wave_mma.h"

namespace despina::emit::gcn {
namespace {

using ir::Scalar;
using ir::WaveProduct;
using Factor = WaveProduct::Factor;

class MatrixWriter {
 public:
  MatrixWriter(Kernel& kernel, const WaveProduct& product)
      : kernel_(kernel), product_(product), element_(product.a.element) {
    const int depth = product.run * kernel.target.wave_groups(product.size);
    shape_.add("#x#x#", product.size, product.size, depth);
  }

  Operand write() {
    if (!kernel_.target.has_instruction(product_)) {
      throw CompileError(kernel_.target.name() + " has no " + shape_.take() +
                         " matrix instruction on " + std::string(ir::name_of(element_)) +
                         " that gives each lane " + std::to_string(product_.sums.size()) + " sums");
    }
    const Operands in = {factor(product_.a), factor(product_.b), kernel_.joined(product_.sums)};
    if (kernel_.target.lanes() == 32) return call_wmma(in);
    return product_.run == 32 ? call_scaled_mfma(in) : call_mfma(in);
  }

 private:
  /// In the type that LLVM wants.
  Operand factor(const Factor& given) {
    const Operand words = kernel_.joined(given.words);
    const bool is_cdna = kernel_.target.lanes() == 64;
    if (given.bits <= 8) {
      return is_cdna && given.words.size() == 2 ? kernel_.cast("bitcast", words, "i64") : words;
    }
    const bool is_bfloat = is_cdna && given.element == Scalar::BF16 && product_.run == 8;
    return kernel_.cast("bitcast", words,
                        is_bfloat ? "<8 x bfloat>" : vector_of(given.element, product_.run));
  }

  std::string_view name_of_sums() const { return ir::name_of(kernel_.scalar(product_.sums[0])); }

  std::string name_of_factors() const {
    if (!ir::is_float(element_) || product_.a.bits != 8) return std::string(ir::name_of(element_));
    return std::string(name_of_fp8(element_)) + "." + std::string(name_of_fp8(product_.b.element));
  }

  /// The names of CDNA 2's instructions have no dot before their type.
  Operand call_mfma(const Operands& in) {
    const bool is_old = product_.run <= 4;
    Text name;
    name.add("llvm.amdgcn.mfma.#.####", name_of_sums(), shape_.view(), is_old ? "" : ".",
             name_of_factors(), is_old && element_ == Scalar::BF16 ? ".1k" : "");
    const Operand no_broadcast = Operand::i32(0);
    return kernel_.call(in[2].type, name.view(),
                        {in[0], in[1], in[2], no_broadcast, no_broadcast, no_broadcast});
  }

  Operand call_scaled_mfma(const Operands& in) {
    const auto format = [](const Factor& factor) {
      constexpr int kE2m1 = 4;
      return Operand::i32(factor.bits == 4 ? kE2m1 : factor.element == Scalar::F8E5 ? 1 : 0);
    };
    Text name;
    name.add("llvm.amdgcn.mfma.scale.f32.#.f8f6f4.v#i32.v#i32", shape_.view(),
             product_.a.words.size(), product_.b.words.size());
    const Operand low_byte = Operand::i32(0);
    return kernel_.call(in[2].type, name.view(),
                        {in[0], in[1], in[2], format(product_.a), format(product_.b), low_byte,
                         scale(product_.a), low_byte, scale(product_.b)});
  }

  /// LLVM takes constant zeros to mean no scales, so it must not see what a real one is.
  Operand scale(const Factor& factor) {
    if (!factor.scale) return Operand::i32(0);
    const Operand word = kernel_.cast("zext", kernel_.in(factor.scale), "i32");
    return kernel_.compute("i32", R"(call i32 asm "", "=v,0"(#) memory(none) nounwind)", word);
  }

  /// Releases of LLVM differ in the types that they append to the name, and each adds its own.
  Operand call_wmma(const Operands& in) {
    Text name;
    name.add("llvm.amdgcn.wmma.#.#.#", name_of_sums(), shape_.view(),
             element_ == Scalar::I8 ? "iu8" : name_of_factors());
    if (element_ != Scalar::I8) return kernel_.call(in[2].type, name.view(), in);
    const Operand is_signed = Operand::flag(true);
    const Operand saturates = Operand::flag(false);
    return kernel_.call(in[2].type, name.view(),
                        {is_signed, in[0], is_signed, in[1], in[2], saturates});
  }

  Kernel& kernel_;
  const WaveProduct& product_;
  const Scalar element_;
  Text shape_;
};

}  // namespace

void write_wave_mma(Kernel& kernel, const ir::Op& op) {
  const WaveProduct product(kernel.function, op);
  kernel.bind_elements(op.results, MatrixWriter(kernel, product).write());
}

}  // namespace despina::emit::gcn
