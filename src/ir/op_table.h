#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

#include "despina/ir/function.h"

namespace despina::ir {

/// Operations by their hashes. Every pass looks up each operation that it writes, so this is one
/// array with linear probing, where a standard map would allocate for each entry.
class OpTable {
 public:
  template <typename Test>
  const Op* find(uint64_t hash, Test is_wanted) const {
    if (slots_.empty()) return nullptr;
    for (size_t at = home(hash); slots_[at].op != nullptr; at = after(at)) {
      if (slots_[at].hash == hash && is_wanted(*slots_[at].op)) return slots_[at].op;
    }
    return nullptr;
  }

  void insert(uint64_t hash, const Op& op) {
    if (2 * ++count_ > slots_.size()) grow();
    put({hash, &op});
  }

 private:
  static constexpr size_t kFewestSlots = 64;

  struct Slot {
    uint64_t hash = 0;
    const Op* op = nullptr;
  };

  /// Only the upper bits of a product depend on all those of the hash.
  size_t home(uint64_t hash) const {
    return hash * 0x9E3779B97F4A7C15 >> (64 - std::countr_zero(slots_.size()));
  }
  size_t after(size_t at) const { return (at + 1) & (slots_.size() - 1); }

  void put(Slot slot) {
    size_t at = home(slot.hash);
    while (slots_[at].op != nullptr) at = after(at);
    slots_[at] = slot;
  }

  void grow() {
    std::vector<Slot> larger(std::max(4 * slots_.size(), kFewestSlots));
    for (const Slot& slot : std::exchange(slots_, std::move(larger))) {
      if (slot.op != nullptr) put(slot);
    }
  }

  std::vector<Slot> slots_;  ///< A power of two of them, at most half taken.
  size_t count_ = 0;
};

}  // namespace despina::ir
