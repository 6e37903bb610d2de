#pragma once

#include <vector>

#include "gpu/distribute/convert.h"
#include "gpu/distribute/multiply.h"
#include "gpu/queries.h"

namespace despina::gpu {

/// What stands in Thread IR for each value of Scheduled IR.
class ValueTable {
 public:
  ValueTable(const ir::Function& scheduled, ThreadBuilder& out);

  /// A thread's share of a tile; one for a scalar; and for a cursor, a Cursor's.
  const ir::Values& registers(ir::Value value) const { return registers_[value.id]; }
  ir::Value scalar(ir::Value value) const { return registers_[value.id][0]; }
  Bundle bundle(std::span<const ir::Value> values) const;

  void define(ir::Value value, ir::Values registers) {
    registers_[value.id] = std::move(registers);
  }
  void define(const ir::Values& values, Bundle tiles);

  // Operations that pass values on take and give all their registers in one list.

  ir::Values flattened(std::span<const ir::Value> values) const;
  std::vector<ir::Type> flattened_types(const ir::Values& values) const;
  void define_flattened(const ir::Values& values, const ir::Values& flat);

  /// Declares the buffer of an Alloc, and gives its number afterwards.
  void declare(const ir::Op& alloc);
  int buffer(ir::Value allocated) const { return buffers_[allocated.id]; }
  /// A wait's own attributes, and then the buffers among its operands.
  ir::Attributes with_buffers(const ir::Op& wait) const;

  /// The stage that the operation names, in the buffer that it names.
  SharedTile stage_of(const ir::Op& op);
  SharedMatrix matrix_of(ir::Value view);

  const ir::Function& scheduled;
  const Definitions definitions;
  ir::Value tmem_address;  ///< What the latest TmemOpen read.

 private:
  size_t register_count(ir::Value value) const;
  SharedTile window_at(const ir::Op& window, ir::Value offset);

  ThreadBuilder& out_;
  std::vector<ir::Values> registers_;
  std::vector<int> buffers_;
  const bool only_threads_share_;  ///< Neither TMA nor a tensor core reaches shared memory.
};

/// The registers of a cursor. The phase flips in each lap.
struct Cursor {
  static constexpr size_t kRegisters = 3;

  ir::Value stage;
  ir::Value previous_stage;
  ir::Value phase;
};

}  // namespace despina::gpu
