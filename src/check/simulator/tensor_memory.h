#pragma once

#include <span>
#include <string>
#include <vector>

#include "check/simulator/shared_memory.h"

namespace despina::check::simulator {

/// What one warp has started in tensor memory.
struct TmemWork {
  // Its loads and its stores since it last waited for each.
  Event loads = Event::None;
  Event stores = Event::None;
  /// Its products and copies are the epochs of an agent, of which others learn only through
  /// commits.
  int agent = 0;
  uint32_t products = 0;
  uint32_t committed = 0;
  int lane = 0;  ///< The one that started them.
  Access last;
};

/// One program's tensor memory. Every access is checked, as in SharedMemory, for a column of 16
/// lanes at a time.
class TensorMemory {
 public:
  static constexpr uint32_t kLanesAtOnce = 16;
  static constexpr uint32_t kLane = 1 << 16;
  using Words = std::span<uint32_t, kLanesAtOnce>;

  TensorMemory(const ir::Function& function, const Timeline& timeline)
      : function_(function), timeline_(timeline) {}

  void reset() { cells_.clear(); }
  /// Returns their address.
  uint32_t allocate(uint32_t columns);
  void free(uint32_t address, uint32_t columns, const Access& access);
  void require_freed() const;

  Words read(uint32_t address, const Access& access);
  Words write(uint32_t address, const Access& access, bool reads_too);

 private:
  struct Cell {
    std::array<uint32_t, kLanesAtOnce> words{};
    Access write;
    std::vector<Access> reads;  ///< Since then, the last of each operation in each warp.
  };

  Cell& cell_at(uint32_t address, const Access& access);
  void require_written(const Cell& cell, uint32_t address, const Access& access) const;
  void require_order(const Access& earlier, uint32_t address, const Access& access) const;
  [[noreturn]] static void fail(const std::string& what, uint32_t address, const Access& access,
                                const std::string& why);

  const ir::Function& function_;
  const Timeline& timeline_;
  uint32_t first_column_ = 0;
  std::vector<Cell> cells_;
};

}  // namespace despina::check::simulator
