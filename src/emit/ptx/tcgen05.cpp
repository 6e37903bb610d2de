// Tensor memory, and the tensor cores that sum there.

#include "emit/ptx/kernel.h"
#include "ir/cluster.h"

namespace despina::emit::nvptx {
namespace {

using ir::Op;
using ir::Opcode;
using ir::TmemKind;

/// All instructions of a kernel have the same.
int group_of(const Kernel& kernel) {
  return kernel.function.has_pairs ? 2 : 1;
}

/// Giving up the right to allocate lets the multiprocessor start another program.
void write_allocation(Kernel& kernel, const Op& op) {
  kernel.line("tcgen05.alloc.cta_group::#.sync.aligned.shared::cta.b32 #,#", group_of(kernel),
              kernel.address(op.operands[0], op.attribute(1)), op.attribute(2));
  kernel.line("tcgen05.relinquish_alloc_permit.cta_group::#.sync.aligned", group_of(kernel));
}

void write_access(Kernel& kernel, const Op& op) {
  const Address address = kernel.address(op.operands[0], op.attribute(0));
  const int64_t distance = op.attribute(1);
  const std::string_view shape = distance == 0 ? "32x32b" : "16x32bx2";
  const std::string second_half = distance == 0 ? "" : "," + std::to_string(distance);
  if (op.code == Opcode::Tcgen05Load) {
    const Operands words = kernel.outs(op);
    kernel.float_pairs.note_neighbours(words);
    return kernel.line("tcgen05.ld.sync.aligned.#.x#.b32 #,##", shape, words.size(), words, address,
                       second_half);
  }
  const Operands words = kernel.in_registers(std::span(op.operands).subspan(1));
  kernel.line("tcgen05.st.sync.aligned.#.x#.b32 ##,#", shape, words.size(), address, second_half,
              words);
}

void write_tcgen05_mma(Kernel& kernel, const Op& op) {
  constexpr std::array<std::string_view, 7> kKinds = {"f16",
                                                      "tf32",
                                                      "f8f6f4",
                                                      "i8",
                                                      "mxf8f6f4.block_scale.block32",
                                                      "mxf4.block_scale.block32",
                                                      "mxf4nvf4.block_scale.block16"};
  const Guard guard{kernel.in(op.operands[0])};
  if (is_false(guard.predicate)) return;
  const Operands in = kernel.in_registers(std::span(op.operands).subspan(1));
  const Operand instruction = kernel.in_register(Operand::integer(op.attribute(1)));
  const Piece a = op.attribute(2) >= 0 ? Piece(in[1]) : Piece(Address{in[1]});
  kernel.body.add("#tcgen05.mma.cta_group::#.kind::# #,#,#,#", guard, group_of(kernel),
                  kKinds.at(op.attribute(0)), Address{in[0]}, a, in[2], instruction);
  if (op.attribute<TmemKind>(0) >= TmemKind::MxF8) {
    kernel.dialect.use(kScaledTensorMemory);
    kernel.body.add(",#,#", Address{in[4]}, Address{in[5]});
  }
  kernel.line(",#", in[3]);
}

void write_commit(Kernel& kernel, const Op& op) {
  const Guard guard{predicate_of(kernel, op)};
  if (is_false(guard.predicate)) return;
  const Address mbarrier = kernel.address(op.operands[0], op.attribute(1));
  const bool multicasts = ir::is_multicast(kernel.function, op);
  const Operand blocks = multicasts ? kernel.in_register(op.operands[1]) : Operand{};
  kernel.body.add("#tcgen05.commit.cta_group::#.mbarrier::arrive::one.shared::cluster#.b64 #",
                  guard, group_of(kernel), multicasts ? ".multicast::cluster" : "", mbarrier);
  if (multicasts) kernel.body.add(",#", blocks);
  kernel.line("");
}

}  // namespace

void write_tcgen05_op(Kernel& kernel, const Op& op) {
  constexpr std::array<std::string_view, 4> kSyncs = {
      "fence::before_thread_sync", "fence::after_thread_sync", "wait::ld.sync.aligned",
      "wait::st.sync.aligned"};
  kernel.dialect.use(kTensorMemory);
  switch (op.code) {
    case Opcode::Tcgen05Alloc: return write_allocation(kernel, op);
    case Opcode::Tcgen05Free:
      return kernel.line("tcgen05.dealloc.cta_group::#.sync.aligned.b32 #,#", group_of(kernel),
                         kernel.in_register(op.operands[0]), op.attribute(0));
    case Opcode::Tcgen05Sync: return kernel.line("tcgen05.#", kSyncs.at(op.attribute(0)));
    case Opcode::Tcgen05Mma: return write_tcgen05_mma(kernel, op);
    case Opcode::Tcgen05Commit: return write_commit(kernel, op);
    default: return write_access(kernel, op);
  }
}

}  // namespace despina::emit::nvptx
