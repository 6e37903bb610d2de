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

/// Such as "16x256b.x4".
std::string shape_of_words(const Op& op, size_t words) {
  constexpr std::array<std::string_view, 5> kShapes = {"32x32b", "16x32bx2", "16x64b", "16x128b",
                                                       "16x256b"};
  constexpr std::array<size_t, 5> kWordsInEach = {1, 1, 1, 2, 4};
  const auto shape = op.attribute<size_t>(ir::kWordsShape);
  return std::string(kShapes.at(shape)) + ".x" + std::to_string(words / kWordsInEach.at(shape));
}

std::string second_half_of(const Op& op) {
  const bool has_halves = op.attribute<ir::TmemShape>(ir::kWordsShape) == ir::TmemShape::Halves;
  return has_halves ? "," + std::to_string(op.attribute(ir::kWordsDistance)) : "";
}

void write_tmem_load(Kernel& kernel, const Op& op) {
  const Address address = kernel.address(op.operands[0], op.attribute(ir::kWordsOffset));
  const int64_t reduction = op.attribute(ir::kWordsReduction);
  const Operands results = kernel.outs(op);
  const auto words = std::span(results).first(results.size() - (reduction != 0 ? 1 : 0));
  kernel.float_pairs.note_neighbours(words);
  const std::string shape = shape_of_words(op, words.size());
  const auto if_so = [](bool holds, std::string_view text) { return holds ? text : ""; };
  if (reduction == 0) {
    return kernel.line("tcgen05.ld.sync.aligned.##.b32 #,##", shape,
                       if_so(op.attribute<bool>(ir::kWordsArePacked), ".pack::16b"), words, address,
                       second_half_of(op));
  }
  kernel.dialect.use(kReducingLoads);
  kernel.line("tcgen05.ld.red.sync.aligned.#.###.f32 #,#,##", shape,
              std::string_view((reduction & ir::kTmemMin) != 0 ? "min" : "max"),
              if_so((reduction & ir::kTmemAbs) != 0, ".abs"),
              if_so((reduction & ir::kTmemNan) != 0, ".NaN"), words, results.back(), address,
              second_half_of(op));
}

void write_tmem_store(Kernel& kernel, const Op& op) {
  const Address address = kernel.address(op.operands[0], op.attribute(ir::kWordsOffset));
  const Operands words = kernel.in_registers(std::span(op.operands).subspan(1));
  const std::string_view packing = op.attribute<bool>(ir::kWordsArePacked) ? ".unpack::16b" : "";
  kernel.line("tcgen05.st.sync.aligned.##.b32 ##,#", shape_of_words(op, words.size()), packing,
              address, second_half_of(op), words);
}

void write_tmem_copy(Kernel& kernel, const Op& op) {
  const Guard guard{kernel.in(op.operands[0])};
  if (is_false(guard.predicate)) return;
  const Operands in = kernel.in_registers(std::span(op.operands).subspan(1));
  const std::string_view copies = op.attribute(1) == 32 ? ".warpx4" : "";
  kernel.line("#tcgen05.cp.cta_group::#.#x#b# #,#", guard, group_of(kernel), op.attribute(1),
              8 * op.attribute(2), copies, Address{in[0]}, in[1]);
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
    case Opcode::Tcgen05Copy: return write_tmem_copy(kernel, op);
    case Opcode::Tcgen05Load: return write_tmem_load(kernel, op);
    default: return write_tmem_store(kernel, op);
  }
}

}  // namespace despina::emit::nvptx
