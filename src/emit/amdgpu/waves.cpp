// Where a thread is, and what the lanes of a wave do together.

#include <string>

#include "emit/amdgpu/kernel.h"

namespace despina::emit::gcn {
namespace {

using ir::Op;
using ir::ShuffleKind;

/// Moves a word within each row of 16 lanes, as part of the instruction that uses it.
Operand move_in_row(Kernel& kernel, Operand word, int pattern) {
  const Operand all = Operand::i32(0xF);
  return kernel.call("i32", "llvm.amdgcn.update.dpp.i32",
                     {Operand::i32(0), word, Operand::i32(pattern), all, all, Operand::flag(true)});
}

/// Each lane reads the one whose number differs from its own in these bits, of the low five.
Operand exchange(Kernel& kernel, Operand word, int flipped) {
  constexpr int kRotateByEight = 0x128;
  constexpr int kMirrorEights = 0x141;
  if (flipped >= 16) {
    constexpr int kKeepAllBits = 0x1F;
    return kernel.call("i32", "llvm.amdgcn.ds.swizzle",
                       {word, Operand::i32(flipped << 10 | kKeepAllBits)});
  }
  if ((flipped & 8) != 0) word = move_in_row(kernel, word, kRotateByEight);
  if ((flipped & 4) != 0) {
    word = move_in_row(kernel, word, kMirrorEights);
    flipped ^= 7;
  }
  if ((flipped & 3) == 0) return word;
  int sources_of_four = 0;
  for (int lane = 0; lane < 4; ++lane) sources_of_four |= ((lane ^ flipped) & 3) << (2 * lane);
  return move_in_row(kernel, word, sources_of_four);
}

Operand source_lane(Kernel& kernel, ShuffleKind kind, Operand amount) {
  const Operand last = Operand::i32(kernel.target.lanes() - 1);
  amount = kernel.compute("i32", "and #, $", amount, last);
  if (kind == ShuffleKind::Index) return amount;
  const Operand lane = kernel.compute("i32", "and #, $", write_thread_id(kernel), last);
  if (kind == ShuffleKind::Xor) return kernel.compute("i32", "xor #, $", lane, amount);
  const Operand exists = kernel.compute("i1", "icmp uge #, $", lane, amount);
  return kernel.select(exists, kernel.compute("i32", "sub #, $", lane, amount), lane);
}

Operand shuffle(Kernel& kernel, ShuffleKind kind, Operand word, Operand amount) {
  const auto fixed = static_cast<int>(amount.number & (kernel.target.lanes() - 1));
  if (amount.is_constant() && kind == ShuffleKind::Xor && fixed < 32) {
    return exchange(kernel, word, fixed);
  }
  if (amount.is_constant() && kind == ShuffleKind::Index) {
    return kernel.call("i32", "llvm.amdgcn.readlane", {word, Operand::i32(fixed)});
  }
  const Operand byte = kernel.compute("i32", "shl #, 2", source_lane(kernel, kind, amount));
  return kernel.call("i32", "llvm.amdgcn.ds.bpermute", {byte, word});
}

}  // namespace

Operand write_thread_id(Kernel& kernel) {
  return kernel.call("i32", "llvm.amdgcn.workitem.id.x");
}

Operand write_clock(Kernel& kernel) {
  constexpr int kNanosecondsInTick = 10;
  constexpr int kAskForRealTime = 0x83;
  const Operand ticks = kernel.target.processor.starts_with("gfx9")
                            ? kernel.call("i64", "llvm.amdgcn.s.memrealtime")
                            : kernel.call("i64", "llvm.amdgcn.s.sendmsg.rtn.i64",
                                          {Operand::constant("i32", kAskForRealTime)});
  return kernel.compute("i64", "mul #, #", ticks, kNanosecondsInTick);
}

Operand write_grid_query(Kernel& kernel, const Op& op) {
  const auto axis = op.attribute<size_t>(0);
  if (op.code == ir::Opcode::ProgramId) {
    return kernel.call("i32", std::string("llvm.amdgcn.workgroup.id.") + "xyz"[axis]);
  }
  // HSA's dispatch packet has the grid's size there, in threads.
  constexpr size_t kGridSize = 12;
  constexpr Type kPointer = "ptr addrspace(4)";
  const Operand packet = kernel.call(kPointer, "llvm.amdgcn.dispatch.ptr");
  const Operand field =
      kernel.compute(kPointer, "getelementptr i8, #, i64 #", packet, kGridSize + 4 * axis);
  const Operand size = kernel.compute("i32", "load i32, #, align 4, !invariant.load !{}", field);
  return axis == 0 ? kernel.compute("i32", "udiv #, #", size, kernel.function.threads) : size;
}

Operand write_shuffle(Kernel& kernel, const Op& op) {
  const Operand word = kernel.cast("bitcast", kernel.in(op.operands[0]), "i32");
  const Operand moved =
      shuffle(kernel, op.attribute<ShuffleKind>(0), word, kernel.in(op.operands[1]));
  return kernel.cast("bitcast", moved, kernel.type(op.result()));
}

}  // namespace despina::emit::gcn
