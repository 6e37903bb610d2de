#pragma once

#include <functional>
#include <vector>

#include "gpu/distribute/value_table.h"
#include "gpu/roles.h"

namespace despina::gpu {

/// Worker warps leave the kernel's own at its start. They meet them again at each Fork, run their
/// regions, and meet them at the Rejoin.
class WorkerWriter {
 public:
  using RegionWriter = std::function<void(const ir::Region&)>;

  WorkerWriter(ThreadBuilder& out, ValueTable& values);

  /// Writes all that the workers do, if there are any.
  void start(const RegionWriter& write_region);
  /// Tells workers that wait for another Fork that none will come.
  void dismiss();
  /// Returns false for an operation that the caller is still to write.
  bool write(const ir::Op& op);

 private:
  void meet();
  void join_cluster();
  void set_registers(int warp);
  ir::Value is_among(int first_warp, int end_warp);
  void run_role(const ir::Op& fork, const WorkerRole& role, const RegionWriter& write_region);
  void run_once(const RegionWriter& write_region);
  void run_when_told(const RegionWriter& write_region);

  void post(size_t word, ir::Value scalar);
  ir::Value fetch(size_t word, ir::Scalar scalar);

  ThreadBuilder& out_;
  ValueTable& values_;
  const ir::Function& scheduled_;
  const std::vector<const ir::Op*> forks_;
  const bool is_told_;
  const std::vector<int> group_registers_;
  ir::Value warp_;
};

}  // namespace despina::gpu
