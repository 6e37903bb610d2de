#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

namespace despina::backend::cpu {

/// Deals out the programs of a launch. The grid is cut into equal parts, as PyTorch cuts its
/// tensors, and each thread begins with its own: what one launch leaves in a processor's cache, the
/// next then finds there. A thread whose part is done goes on to the others.
class Shares {
 public:
  struct Range {
    int64_t first = 0;
    int64_t count = 0;
  };

  /// With `in_order` the programs start one at a time and in order, so one may wait for another.
  Shares(int64_t programs, int threads, bool in_order)
      : part_count_(in_order ? 1 : std::min(threads, kMostParts)), in_order_(in_order) {
    const int64_t each = programs / part_count_;
    const int64_t longer = programs % part_count_;
    int64_t first = 0;
    for (int part = 0; part < part_count_; ++part) {
      parts_[part].next = first;
      first += each + (part < longer ? 1 : 0);
      parts_[part].end = first;
    }
  }

  /// Calls `run` with ranges until none is left or it returns false.
  template <typename Run>
  void deal(int thread, Run run) {
    for (int visited = 0; visited < part_count_; ++visited) {
      Part& part = parts_[(thread + visited) % part_count_];
      for (Range range = take(part); range.count > 0; range = take(part)) {
        if (!run(range)) return;
      }
    }
  }

  /// How many programs have started, if they do so in order.
  int64_t started() { return std::atomic_ref(parts_[0].next).load(); }

 private:
  static constexpr int kMostParts = 128;
  static constexpr int kSharesOfTheRest = 3;

  /// Not an atomic, whose constructor would make every launch clear every part.
  struct alignas(64) Part {
    int64_t next;
    int64_t end;
  };

  /// Shares shrink towards the end, so that the threads finish together. They are few, since taking
  /// one waits for all of the thread's stores.
  Range take(Part& part) const {
    const std::atomic_ref next(part.next);
    const int64_t left = part.end - next.load(std::memory_order_relaxed);
    if (left <= 0) return {};
    const int64_t share = in_order_ ? 1 : std::max<int64_t>(left / kSharesOfTheRest, 1);
    const int64_t first = next.fetch_add(share, std::memory_order_relaxed);
    return {first, std::min(share, part.end - first)};
  }

  std::array<Part, kMostParts> parts_;
  const int part_count_;
  const bool in_order_;
};

}  // namespace despina::backend::cpu
