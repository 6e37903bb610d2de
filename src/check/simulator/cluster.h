#pragma once

#include <memory>
#include <vector>

#include "check/simulator/program.h"

namespace despina::check::simulator {

/// Blocks that run together, on one timeline. Without clusters there is just one.
class Cluster {
 public:
  Cluster(Launch& launch, int size);

  /// The id is that of its first block's program.
  void start(Grid id);
  Program::Outcome run();
  [[noreturn]] void fail_with_deadlock() const;

  int size() const { return static_cast<int>(blocks_.size()); }

  /// The block of that rank, which the warp is about to reach. Throws KernelFault if there is none,
  /// or if it may not have started or has ended.
  Program& visit(const Program& own, uint32_t rank, const Access& access);

  void arrive(Warp& warp, bool is_relaxed);
  void wait(Warp& warp);

  Timeline timeline;

 private:
  bool have_all_arrived() const;
  void publish_mbarriers(const Warp& warp);

  Launch& launch_;
  std::vector<std::unique_ptr<Program>> blocks_;
  // The cluster's barrier, as in an Mbarrier.
  uint32_t phase_ = 0;
  Knowledge gathering_;
  Knowledge completed_;
};

/// A place in the shared memory of some block.
struct SharedPlace {
  Program& block;
  uint32_t address;
};

/// Of an address that may come from MapShared.
SharedPlace place_of(Program& program, uint32_t address, const Access& access);

/// The blocks in which an operation acts: those in the set that stands for its predicate, or else
/// the one that runs it.
std::vector<Program*> receivers_of(Program& program, const Warp& warp, const Access& access);

void run_cluster_op(Program& program, Warp& warp, const ir::Op& op);

}  // namespace despina::check::simulator
