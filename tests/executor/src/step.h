#pragma once

#include <cstdint>
#include <span>

#include "decode.h"
#include "machine.h"

namespace executor {

/// Some bytes of a block's shared memory.
struct SharedPlace {
  Block* block;
  uint32_t offset;
};

/// Where a generic address finds the spaces that are not global. No host memory is there.
constexpr uint64_t kSharedWindow = uint64_t{0x5a} << 56;
constexpr uint64_t kLocalWindow = uint64_t{0x4b} << 56;

/// One instruction, as some lanes of a warp run it.
class Step {
 public:
  Step(Cluster& cluster, Warp& warp, uint32_t at)
      : cluster(cluster),
        launch(cluster.launch),
        warp(warp),
        block(*warp.block),
        at(at),
        instruction(launch.module.instructions[at]),
        operands(instruction.operands) {}

  Cluster& cluster;
  Launch& launch;
  Warp& warp;
  Block& block;
  const uint32_t at;
  const Instruction& instruction;
  const std::vector<Operand>& operands;
  LaneMask active = 0;

  /// Set if the instruction must be tried again later.
  bool is_blocked = false;
  /// Set if it has had an effect all the same.
  bool has_arrived = false;
  /// The lanes that do not go on to the next instruction, and where they go unless they exit.
  LaneMask leaving = 0;
  std::vector<Warp::Path> jumps;

  Each lanes() const { return {active}; }
  int first_lane() const { return std::countr_zero(active); }
  void jump(LaneMask lanes, uint32_t place);

  const Lanes& in(const Operand& operand);
  const Lanes& in(size_t index) { return in(operands.at(index)); }
  /// Of an operand that all active lanes must agree on.
  uint32_t uniform(size_t index);
  /// The lanes in which a predicate holds.
  LaneMask truth(const Operand& operand);
  Lanes& out(const Operand& operand);
  Lanes& out(size_t index) { return out(operands.at(index)); }
  /// A vector's elements, or the operand alone.
  std::span<const Operand> elements(size_t index) const;
  std::span<const Operand> elements(size_t index, size_t count) const;

  uint64_t address(size_t index, int lane);
  /// Turns a generic address into one of the space that it lies in.
  static Space resolve(Space space, uint64_t& address);
  SharedPlace shared_place(Space space, uint64_t address);
  SharedPlace shared_place(Space space, size_t index, int lane) {
    return shared_place(space, address(index, lane));
  }
  uint8_t* local(uint64_t address, uint32_t size, int lane);

  Access access(Access::Kind kind, int lane, Queue queue = Queue::Threads);
  /// Checks and records an access that lies within a cell, or covers whole ones. Threads may write
  /// equal bytes to one place, so a write may give its `bytes`.
  uint8_t* touch(SharedPlace place, uint32_t size, Access access, const void* bytes = nullptr);
  bool is_ordered(const Access& earlier, int lane) const;
  /// Such as "'st.shared.b32' at line 9 of the PTX by thread 1 of block (0, 0, 0)".
  std::string describe(const Access& access) const;

  Mbarrier& mbarrier(SharedPlace place);
  /// Starts a copy of so many bytes, which calls `land` and then reports to the mbarrier. Returns
  /// the access by which it writes.
  Access report_to(SharedPlace signal, uint32_t bytes, std::function<void()> land);
  /// Returns false, and blocks, if it is time for other warps to run.
  bool may_poll();

 private:
  const Lanes& adjusted(const Operand& operand, const Lanes& plain);
  void check_wgmma_registers(uint32_t index, bool writes) const;
  void check_cell(SharedPlace place, const Access& access, bool is_duplicate) const;

  std::array<Lanes, 4> scratch_;
  size_t next_scratch_ = 0;
};

/// The words of one lane's source operands.
struct Sources {
  uint64_t a, b, c, d;
};

/// An instruction that computes its first operand from `count` others, in each lane alone.
template <typename Compute>
Behaviour lanewise(size_t count, Compute compute) {
  const auto run = [=](Step& step) {
    if (step.operands.size() != count + 1) fail("it takes ", count + 1, " operands");
    const Lanes& a = step.in(1);
    const Lanes& b = count > 1 ? step.in(2) : a;
    const Lanes& c = count > 2 ? step.in(3) : a;
    const Lanes& d = count > 3 ? step.in(4) : a;
    Lanes& result = step.out(0);
    for (const int lane : step.lanes())
      result[lane] = compute({a[lane], b[lane], c[lane], d[lane]});
  };
  return {run, count + 1};
}

}  // namespace executor
