// Loads straight into shared memory.
//
// Hardware only counts the accesses to global memory that a wave has under way, and loads end in
// order. So a group has ended once no more are left than the later groups started.

#include <algorithm>
#include <array>
#include <map>

#include "emit/amdgpu/kernel.h"

namespace despina::emit::gcn {
namespace {

using ir::Op;
using ir::Opcode;

constexpr int64_t kHighestCount = 63;

/// Finds how many copies may still be under way after one wait, on whichever path it is reached.
class CopyCounter {
 public:
  explicit CopyCounter(const Op& wait) : wait_(wait) {}

  int64_t left_in(const ir::Region& body) {
    Counts counts;
    counts.fill(kHighestCount);
    follow(body, counts);
    return left_;
  }

 private:
  /// The fewest copies that have started since the latest commit, the one before it, and so on.
  using Counts = std::array<int64_t, 16>;

  static Counts fewer(Counts a, const Counts& b) {
    for (size_t i = 0; i < a.size(); ++i) a[i] = std::min(a[i], b[i]);
    return a;
  }

  void follow(const ir::Region& region, Counts& counts) {
    for (const Op& op : region.ops) {
      if (&op == &wait_) {
        left_ = std::min(left_, counts[std::min(op.attribute<size_t>(0), counts.size() - 1)]);
      } else if (op.code == Opcode::CpAsync) {
        for (int64_t& count : counts) count = std::min(count + 1, kHighestCount);
      } else if (op.code == Opcode::CpCommit) {
        std::shift_right(counts.begin(), counts.end(), 1);
        counts[0] = 0;
      } else if (op.code == Opcode::If) {
        Counts otherwise = counts;
        follow(op.regions[0], counts);
        follow(op.regions[1], otherwise);
        counts = fewer(counts, otherwise);
      } else if (!op.regions.empty()) {
        follow_loop(op, counts);
      }
    }
  }

  /// A loop remembers what reached its top, so that a nest takes no exponential time.
  void follow_loop(const Op& loop, Counts& counts) {
    Counts& top = at_tops_.try_emplace(&loop, counts).first->second;
    top = fewer(top, counts);
    for (Counts before{-1}; before != top;) {
      counts = before = top;
      for (const ir::Region& region : loop.regions) {
        follow(region, counts);
        top = fewer(top, counts);
      }
    }
    counts = top;
  }

  const Op& wait_;
  int64_t left_ = kHighestCount;
  std::map<const Op*, Counts> at_tops_;
};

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

/// A wait for all groups takes in the copies of none.
void wait_for_copies(Kernel& kernel, const Op& wait) {
  constexpr int64_t kOtherCounters = 0x0F70;
  const int64_t left = wait.attribute(0) == 0 ? 0 : CopyCounter(wait).left_in(kernel.function.body);
  kernel.call("void", "llvm.amdgcn.s.waitcnt",
              {Operand::i32(kOtherCounters | (left & 15) | left >> 4 << 14)});
}

}  // namespace

void write_copy(Kernel& kernel, const Op& op) {
  if (!kernel.target.amd.copies_by_waves) {
    throw CompileError(kernel.target.name() + " has no 'cp.async'");
  }
  if (op.code == Opcode::CpAsync) start_copy(kernel, op);
  if (op.code == Opcode::CpWait) wait_for_copies(kernel, op);
}

}  // namespace despina::emit::gcn
