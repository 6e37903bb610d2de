// Loads straight into shared memory.
//
// Hardware only counts the accesses to global memory that a wave has under way, and loads end in
// order. So a group has ended once no more are left than the later groups started.

#include <algorithm>
#include <utility>

#include "emit/amdgpu/kernel.h"

namespace despina::emit::gcn {
namespace {

using ir::Op;
using ir::Opcode;

constexpr int64_t kHighestCount = 63;

/// The fewest copies that are sure to be in any group that the region closes.
int64_t smallest_group(const ir::Region& region) {
  int64_t smallest = kHighestCount;
  int64_t started = 0;
  for (const Op& op : region.ops) {
    if (op.code == Opcode::CpAsync) ++started;
    if (op.code == Opcode::CpCommit) smallest = std::min(smallest, std::exchange(started, 0));
    for (const ir::Region& inner : op.regions) {
      const int64_t within = smallest_group(inner);
      smallest = std::min(smallest, within);
      ir::walk(inner, [&](const Op& each) { started *= each.code == Opcode::CpCommit ? 0 : 1; });
    }
  }
  return smallest;
}

/// Lanes that are masked off read zeros from elsewhere, so every copy is always counted.
void start_copy(Kernel& kernel, const Op& op) {
  const int64_t bytes = op.attribute(3);
  if (bytes == 8 || kernel.scalar(op.operands[2]) != ir::Scalar::I1) {
    throw CompileError(kernel.target.name() + " copies 4 or 16 bytes for each lane, or none");
  }
  const Operand lane =
      kernel.compute("i32", "and #, #", write_thread_id(kernel), kernel.target.lanes() - 1);
  const Operand first = kernel.compute("i32", "sub #, $", kernel.in(op.operands[0]),
                                       kernel.compute("i32", "mul #, #", lane, bytes));
  const Operand to = shared_pointer(kernel, first, op.attribute(1));
  const Operand predicate = kernel.in(op.operands[2]);
  const Operand none = Operand::i32(0);
  if (const auto buffer = buffer_address(kernel, op.operands[1], op.attribute(2), op.operands[2])) {
    kernel.call("void", "llvm.amdgcn.raw.buffer.load.lds",
                {buffer->descriptor, to, Operand::i32(bytes), buffer->offset, none, none, none},
                kernel.metadata.scope_of_copies());
    return;
  }
  Operand from = kernel.compute(kGlobalPointer, "getelementptr i8, #, i64 #",
                                kernel.in(op.operands[1]), op.attribute(2));
  if (predicate != Operand::flag(true)) from = kernel.select(predicate, from, kernel.zeros());
  kernel.call("void", "llvm.amdgcn.global.load.lds", {from, to, Operand::i32(bytes), none, none},
              kernel.metadata.scope_of_copies());
}

void wait_for_copies(Kernel& kernel, int64_t groups) {
  constexpr int64_t kOtherCounters = 0x0F70;
  const int64_t left = std::min(groups * smallest_group(kernel.function.body), kHighestCount);
  kernel.call("void", "llvm.amdgcn.s.waitcnt",
              {Operand::i32(kOtherCounters | (left & 15) | left >> 4 << 14)});
}

}  // namespace

void write_copy(Kernel& kernel, const Op& op) {
  if (!kernel.target.amd.copies_by_waves) {
    throw CompileError(kernel.target.name() + " has no 'cp.async'");
  }
  if (op.code == Opcode::CpAsync) start_copy(kernel, op);
  if (op.code == Opcode::CpWait) wait_for_copies(kernel, op.attribute(0));
}

}  // namespace despina::emit::gcn
