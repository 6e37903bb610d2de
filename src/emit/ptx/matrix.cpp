// Tensor cores, and the loads and stores of their fragments.

#include "emit/ptx/kernel.h"

namespace despina::emit::nvptx {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Scalar;

/// Every instruction that we use, but for f64, sums over this many bytes.
constexpr int kBytesOfK = 32;

std::string_view factor_type(Scalar scalar) {
  if (scalar == Scalar::F32) return "tf32";
  return scalar == Scalar::I8 ? "s8" : float_type(scalar);
}

std::string_view sum_type(Scalar factor) {
  return factor == Scalar::I8 ? "s32" : "f32";
}

void write_load_matrix(Kernel& kernel, const Op& op) {
  const Address address = kernel.address(op.operands[0], op.attribute(1));
  kernel.line("ldmatrix.sync.aligned.m8n8.x##.shared.b16 #,#", op.results.size(),
              op.attribute<bool>(2) ? ".trans" : "", kernel.outs(op), address);
}

void write_store_matrix(Kernel& kernel, const Op& op) {
  kernel.dialect.use(kStoreMatrix);
  const Address address = kernel.address(op.operands[0], op.attribute(1));
  const Operands words = kernel.in_registers(std::span(op.operands).subspan(1));
  kernel.line("stmatrix.sync.aligned.m8n8.x##.shared.b16 #,#", words.size(),
              op.attribute<bool>(2) ? ".trans" : "", address, words);
}

/// Before sm_90 the only shape is m8n8k4, which takes a quarter of the product.
void write_double_mma(Kernel& kernel, const Op& op) {
  const std::span operands(op.operands);
  const Operands a = kernel.in_registers(operands.subspan(0, 4));
  const Operands b = kernel.in_registers(operands.subspan(4, 2));
  const Operands c = kernel.in_registers(operands.subspan(6));
  const Operands d = kernel.outs(op);
  if (kernel.dialect.try_use(kWideDoubleMma)) {
    return kernel.line("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 #,#,#,#", d, a, b, c);
  }
  for (size_t k = 0; k < 2; ++k) {
    const Operands& before = k == 0 ? c : d;
    for (size_t rows = 0; rows < 2; ++rows) {
      kernel.line("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {#,#},{#},{#},{#,#}",
                  d[2 * rows], d[2 * rows + 1], a[2 * k + rows], b[k], before[2 * rows],
                  before[2 * rows + 1]);
    }
  }
}

/// sm_75 takes 16 bytes of K at a time, and of integers only 8 rows.
void write_narrow_mma(Kernel& kernel, const Op& op) {
  const auto scalar = op.attribute<Scalar>(0);
  if (scalar != Scalar::F16 && scalar != Scalar::I8) kernel.dialect.use(kWideMma);
  const std::span operands(op.operands);
  const Operands a = kernel.in_registers(operands.subspan(0, 4));
  const Operands b = kernel.in_registers(operands.subspan(4, 2));
  const Operands c = kernel.in_registers(operands.subspan(6));
  const Operands d = kernel.outs(op);
  for (size_t k = 0; k < 2; ++k) {
    const Operands& before = k == 0 ? c : d;
    if (scalar == Scalar::F16) {
      kernel.line("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 #,{#,#},{#},#", d, a[2 * k],
                  a[2 * k + 1], b[k], before);
      continue;
    }
    for (size_t rows = 0; rows < 2; ++rows) {
      kernel.line("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {#,#},{#},{#},{#,#}", d[2 * rows],
                  d[2 * rows + 1], a[2 * k + rows], b[k], before[2 * rows], before[2 * rows + 1]);
    }
  }
}

Operands sums_written_last(Kernel& kernel, const Op& op) {
  Operands sums;
  for (const ir::Value result : op.results) {
    sums.push_back(kernel.registers.define(result, Registers::Writes::Last));
  }
  return sums;
}

void write_scaled_mma(Kernel& kernel, const Op& op) {
  constexpr std::array<std::string_view, 4> kFormats = {"", "e4m3", "e5m2", "e2m1"};
  kernel.dialect.use(kScaledMma);
  const std::span operands(op.operands);
  const Operands a = kernel.in_registers(operands.subspan(0, 4));
  const Operands b = kernel.in_registers(operands.subspan(4, 2));
  const Operands c = kernel.in(operands.subspan(6, 4));
  const Operands scales = kernel.in_registers(operands.subspan(10));
  const bool takes_pairs =
      op.attribute<ir::Microformat>(ir::kScaledFormatA) == ir::Microformat::E2M1;
  const bool is_nvfp4 = op.attribute<Scalar>(ir::kScaledScalar) == Scalar::F8E4;
  const int64_t byte = op.attribute(ir::kScaledByte);
  kernel.line(
      "mma.sync.aligned.m16n8k#.row.col.kind::#.block_scale.scale_vec::#X.f32.#.#.f32.# "
      "#,#,#,#,#,{#,#},#,{#,#}",
      takes_pairs ? 64 : 32, takes_pairs ? "mxf4nvf4" : "mxf8f6f4",
      is_nvfp4      ? 4
      : takes_pairs ? 2
                    : 1,
      kFormats.at(op.attribute(ir::kScaledFormatA)), kFormats.at(op.attribute(ir::kScaledFormatB)),
      is_nvfp4 ? "ue4m3" : "ue8m0", sums_written_last(kernel, op), a, b, c, scales[0], byte,
      op.attribute(ir::kScaledLanesA), scales[1], byte, op.attribute(ir::kScaledLaneB));
}

void write_mma(Kernel& kernel, const Op& op) {
  const auto a_scalar = op.attribute<Scalar>(0);
  const auto b_scalar = op.attribute<Scalar>(1);
  if (!kernel.dialect.try_use(kWideMma)) return write_narrow_mma(kernel, op);
  if (a_scalar == Scalar::F64) return write_double_mma(kernel, op);
  if (a_scalar == Scalar::F8E4 || a_scalar == Scalar::F8E5) kernel.dialect.use(kFp8Mma);
  const std::span operands(op.operands);
  const Operands a = kernel.in_registers(operands.subspan(0, 4));
  const Operands b = kernel.in_registers(operands.subspan(4, 2));
  const Operands c = kernel.in(operands.subspan(6));
  const Operands d = sums_written_last(kernel, op);
  const std::string_view sum = sum_type(a_scalar);
  kernel.line("mma.sync.aligned.m16n8k#.row.col.#.#.#.# #,#,#,#",
              kBytesOfK / ir::byte_width(a_scalar), sum, factor_type(a_scalar),
              factor_type(b_scalar), sum, d, a, b, c);
}

/// Leaves each result in the register of the matching one of the last operands, or else in a copy.
/// Returns whether there was any copy.
bool keep_in_place(Kernel& kernel, const Op& op, bool reads_sources = true) {
  const auto sources = std::span(op.operands).last(op.results.size());
  bool copied = false;
  for (size_t i = 0; i < sources.size(); ++i) {
    const Operand home = kernel.registers.inherit(op.results[i], sources[i]);
    if (!reads_sources) continue;
    copied = copied || home != kernel.in(sources[i]);
    kernel.move(home, kernel.in(sources[i]));
  }
  return copied;
}

void write_group_mma(Kernel& kernel, const Op& op) {
  const auto a_scalar = op.attribute<Scalar>(ir::kMmaScalarA);
  const bool a_is_shared = op.attribute(ir::kMmaBufferA) >= 0;
  const size_t a_count = a_is_shared ? 1 : 4;
  const auto a_values = std::span(op.operands).first(a_count);
  const Operands a = kernel.in_registers(a_values);
  const Operand b = kernel.in_register(op.operands[a_count]);
  const Operand accumulates = kernel.in(op.operands[a_count + 1]);
  if (!a_is_shared) {
    for (const Operand word : a) kernel.registers.pin(word);
  }
  const bool copied_c = keep_in_place(kernel, op, !is_false(accumulates));
  const bool copied_a = !a_is_shared && a != kernel.in(a_values);
  if (copied_a || copied_c) kernel.line("wgmma.fence.sync.aligned");

  Code& code = kernel.body;
  code.add("wgmma.mma_async.sync.aligned.m64n#k#.#.#.# #,#,#,#", op.attribute(ir::kMmaN),
           kBytesOfK / ir::byte_width(a_scalar), sum_type(a_scalar), factor_type(a_scalar),
           factor_type(op.attribute<Scalar>(ir::kMmaScalarB)), kernel.in(op.results),
           a_is_shared ? Piece(a.front()) : Piece(a), b,
           accumulates.is_register() ? accumulates : Operand::integer(accumulates.value & 1));
  if (a_scalar != Scalar::I8) code.add(",1,1");
  if (ir::bit_width(a_scalar) == 16) {
    if (a_is_shared) code.add(",#", op.attribute(ir::kMmaTransposedA));
    code.add(",#", op.attribute(ir::kMmaTransposedB));
  }
  kernel.line("");
}

void write_group_op(Kernel& kernel, const Op& op) {
  kernel.dialect.use(kGroupMma);
  switch (op.code) {
    case Opcode::Wgmma: return write_group_mma(kernel, op);
    case Opcode::WgmmaFence:
      keep_in_place(kernel, op);
      return kernel.line("wgmma.fence.sync.aligned");
    case Opcode::WgmmaCommit: return kernel.line("wgmma.commit_group.sync.aligned");
    case Opcode::WgmmaWait:
      kernel.line("wgmma.wait_group.sync.aligned #", op.attribute(0));
      keep_in_place(kernel, op);
      return;
    default: internal_error("this operation does not use tensor cores");
  }
}

}  // namespace

void write_matrix_op(Kernel& kernel, const Op& op) {
  switch (op.code) {
    case Opcode::LoadMatrix: return write_load_matrix(kernel, op);
    case Opcode::StoreMatrix: return write_store_matrix(kernel, op);
    case Opcode::MmaSync: return write_mma(kernel, op);
    case Opcode::MmaScaled: return write_scaled_mma(kernel, op);
    default: return write_group_op(kernel, op);
  }
}

}  // namespace despina::emit::nvptx
