#include "check/simulator/tensor_memory.h"

#include <algorithm>
#include <bit>

namespace despina::check::simulator {
namespace {

constexpr uint32_t kAllColumns = 512;
constexpr uint32_t kAllLanes = 128;
constexpr uint32_t kCellsInColumn = kAllLanes / TensorMemory::kLanesAtOnce;

bool are_queued(const Access& earlier, const Access& later) {
  const auto is_queued = [](const Access& access) {
    return access.op->code == ir::Opcode::Tcgen05Mma || access.op->code == ir::Opcode::Tcgen05Copy;
  };
  return earlier.warp == later.warp && is_queued(earlier) && is_queued(later);
}

/// One thread's products and copies follow what its earlier ones read, and what its copies write.
bool follows_copy(const Access& write, const Access& access) {
  return write.op != nullptr && are_queued(write, access) &&
         write.op->code == ir::Opcode::Tcgen05Copy;
}

/// Its products into the same sums keep their order too, if they have one kind and shape.
bool are_pipelined(const Access& write, const Access& access) {
  constexpr int64_t kShapeBits = 0x1f7e0000;
  return write.op != nullptr && are_queued(write, access) && write.op->code == access.op->code &&
         write.op->attribute(0) == access.op->attribute(0) &&
         ((write.op->attribute(1) ^ access.op->attribute(1)) & kShapeBits) == 0;
}

}  // namespace

uint32_t TensorMemory::allocate(uint32_t columns) {
  if (!cells_.empty() || !std::has_single_bit(columns) || columns < 32 || columns > kAllColumns) {
    throw KernelFault("bad allocation: a program takes 32 to 512 columns of tensor memory, once");
  }
  cells_.resize(size_t{columns} * kCellsInColumn);
  // Not the first, as another program may have those.
  first_column_ = kAllColumns - columns;
  return first_column_;
}

void TensorMemory::free(uint32_t address, uint32_t columns, const Access& access) {
  if (address != first_column_ || size_t{columns} * kCellsInColumn != cells_.size()) {
    throw KernelFault("bad allocation: this is not the tensor memory that the program took");
  }
  for (const Cell& cell : cells_) {
    require_order(cell.write, address, access);
    for (const Access& read : cell.reads) require_order(read, address, access);
  }
  cells_.clear();
}

void TensorMemory::require_freed() const {
  if (!cells_.empty()) throw KernelFault("missing 'tcgen05.free': it ends with tensor memory");
}

void TensorMemory::fail(const std::string& what, uint32_t address, const Access& access,
                        const std::string& why) {
  throw KernelFault(what + ": warp " + std::to_string(access.warp) + " reaches column " +
                    std::to_string(address % kLane) + " of lane " +
                    std::to_string(address / kLane) + " of tensor memory, " + why);
}

TensorMemory::Cell& TensorMemory::cell_at(uint32_t address, const Access& access) {
  const uint32_t lane = address / kLane;
  const size_t index =
      size_t{address % kLane - first_column_} * kCellsInColumn + lane / kLanesAtOnce;
  if (lane % kLanesAtOnce != 0 || lane >= kAllLanes || index >= cells_.size()) {
    fail("out of bounds", address, access, "which the program has not taken");
  }
  return cells_[index];
}

void TensorMemory::require_order(const Access& earlier, uint32_t address,
                                 const Access& access) const {
  if (earlier.op == nullptr || timeline_.is_seen(earlier.event, access.warp) ||
      timeline_.is_own(earlier.event, access.warp)) {
    return;
  }
  fail("race in tensor memory", address, access,
       "with no barrier or wait after " + describe(function_, *earlier.op) + " by warp " +
           std::to_string(earlier.warp));
}

void TensorMemory::require_written(const Cell& cell, uint32_t address, const Access& access) const {
  if (cell.write.op != nullptr) return;
  fail("read of unwritten tensor memory", address, access, "which nothing has written");
}

TensorMemory::Words TensorMemory::read(uint32_t address, const Access& access) {
  Cell& cell = cell_at(address, access);
  require_written(cell, address, access);
  if (!follows_copy(cell.write, access)) require_order(cell.write, address, access);
  std::erase_if(cell.reads, [&](const Access& earlier) {
    return earlier.warp == access.warp && earlier.op->code == access.op->code;
  });
  cell.reads.push_back(access);
  return cell.words;
}

TensorMemory::Words TensorMemory::write(uint32_t address, const Access& access, bool reads_too) {
  Cell& cell = cell_at(address, access);
  if (reads_too) require_written(cell, address, access);
  if (!follows_copy(cell.write, access) && !are_pipelined(cell.write, access)) {
    require_order(cell.write, address, access);
  }
  for (const Access& read : cell.reads) {
    if (!are_queued(read, access)) require_order(read, address, access);
  }
  cell.reads.clear();
  cell.write = access;
  return cell.words;
}

}  // namespace despina::check::simulator
