#include "gpu/layout/describe.h"

#include "gpu/mma/mma.h"

namespace despina::gpu {

using namespace ir;

namespace {

std::string_view access_name(Opcode code, Block block) {
  switch (code) {
    case Opcode::Load: return "load";
    case Opcode::Store: return "store";
    case Opcode::CopyAsync:
      return block.lanes() == 64 ? "load straight into shared memory" : "cp.async";
    default: return "atomic";
  }
}

std::string_view why_narrow(const Op& access, const AccessShape& shape,
                            const analysis::AccessAnalysis& facts, int64_t moved) {
  if (moved < shape.vector) return "that is the run which a thread holds";
  if (shape.contiguous == 1) return "the addresses are not known to be contiguous";
  if (shape.contiguous == shape.vector)
    return "only runs of that length are known to be contiguous";
  if (facts[access.operands[0]].axes[shape.axis].divisibility <= shape.vector_bytes()) {
    return "a pointer, offset or stride is not known to be a multiple of 16 bytes";
  }
  return "the mask's bound is not known to be a multiple of 16 bytes";
}

std::string describe_matrix_core(const Function& function, const Op& mma, const Target& target) {
  const WaveInstruction chosen = wave_instruction(function, mma, target);
  const std::string size = std::to_string(chosen.size);
  std::string text =
      (target.lanes() == 64 ? "v_mfma " : "v_wmma ") + size + "x" + size + "x" +
      std::to_string((has_scales(mma) ? kScaledRun : chosen.run) * chosen.sharers_of_k);
  return chosen.widens ? text + ", after widening to f16" : text;
}

/// The last two attributes of a product with block scales are its formats.
std::string describe_product(const Function& function, const Op& mma, bool is_scaled) {
  const Type a = function.type(mma.operands[0]);
  const Type b = function.type(mma.operands[1]);
  const bool holds_pairs =
      is_scaled && static_cast<Microformat>(mma.attributes.back()) == Microformat::E2M1;
  std::string element(name_of(a.scalar()));
  if (is_scaled) element = holds_pairs ? "fp4 with block scales" : "fp8 with block scales";
  return "dot of " + element + ", " + std::to_string(a.dim(a.rank() - 2)) + "x" +
         std::to_string(b.dim(b.rank() - 1)) + "x" +
         std::to_string(a.dim(a.rank() - 1) * (holds_pairs ? 2 : 1)) + ": ";
}

constexpr std::string_view kInTf32 = " in tf32, which drops 13 bits of each operand";

}  // namespace

std::string describe_tmem_mma(const Function& function, const Op& mma) {
  const Type a = function.type(mma.operands[kTmemA]);
  std::string text =
      describe_product(function, mma, mma.operands.size() > kTmemScalesA) + "tcgen05";
  if (a.scalar() == Scalar::F32) text += kInTf32;
  return text + (a.kind() == Kind::Tmem ? ", left operand from tensor memory" : "");
}

std::string describe_access(const Function& function, const analysis::AccessAnalysis& facts,
                            const Op& access, const AccessShape& shape, int64_t moved) {
  const int64_t bytes = moved * shape.element_bytes;
  const Type tile = function.type(access.operands[2]).as(Kind::Plain);
  std::string text = std::string(access_name(access.code, function.block)) + " of " + tile.text() +
                     ": " + std::to_string(bytes) + (bytes == 1 ? " byte" : " bytes") +
                     " at a time";
  if (bytes < kVectorBytes) text.append(", as ").append(why_narrow(access, shape, facts, moved));
  if (shape.masking == Masking::Tail && moved > 1 && access.code != Opcode::CopyAsync) {
    text += "; masked tails singly";
  }
  return text;
}

std::string describe_mma(const Function& function, const Op& mma, const Target& target) {
  const Scalar element = function.scalar(mma.operands[0]);
  std::string text = describe_product(function, mma, has_scales(mma));
  switch (instruction_of(mma)) {
    case Instruction::Fma:
      if (target.amd.has_matrix_core())
        return text + "multiply-adds, as no matrix instruction takes this type and K";
      return text +
             "no tensor cores, which need 32 bytes of K, 64 of f64, and take f32 only as tf32; "
             "on sm_75 they take only f16 and 8 bits";
    case Instruction::MmaSync: text += "mma.sync"; break;
    case Instruction::Wgmma: text += "wgmma"; break;
    case Instruction::Tcgen05: text += "tcgen05"; break;
    case Instruction::MatrixCore:
    case Instruction::Wmma3: text += describe_matrix_core(function, mma, target); break;
  }
  if (element == Scalar::F32 && !uses_matrix_core(mma)) {
    text += kInTf32;
  }
  if (mma.attribute<bool>(kMmaKeepsA)) text += ", left operand from registers";
  if (mma.attribute<bool>(kMmaCrosses)) text += ", in flight into the next iteration";
  return text;
}

}  // namespace despina::gpu
