#pragma once

#include <deque>
#include <span>
#include <vector>

#include "gpu/layout/exchange.h"
#include "ir/folder.h"

namespace despina::gpu {

/// Builds Thread IR.
class ThreadBuilder : public ir::Folder {
 public:
  ThreadBuilder(ir::Function& threads, const ir::Function& scheduled, const Target& target)
      : Folder(threads), target(target), block(scheduled.block), exchanges(scheduled, target) {}

  const Target& target;
  Block block;  ///< Of the role whose code is being written.
  ExchangePlanner exchanges;
  /// The buffers that the current operation has yet to take.
  std::deque<int> scratch;

  /// From now on code is for these warps, whose threads are numbered from `first_thread`.
  void serve(Block role, int first_thread);
  /// This thread's number within its role.
  ir::Value thread_id();

  /// The exclusive or of `terms[t]` over the set bits t of this thread's number.
  ir::Value thread_sum(std::span<const uint32_t> terms);
  /// The same, for terms of warp bits alone, in a form that the assembler sees to be uniform.
  ir::Value warp_sum(std::span<const uint32_t> terms);
  /// The same, over the bits of any number below `limit`, which is a power of two.
  ir::Value sum_of_bits(ir::Value number, int limit, std::span<const uint32_t> terms);
  /// The flat index of this thread's first element.
  ir::Value first_index(const Layout& layout);
  /// Whether a bit of this thread's number is set.
  ir::Value thread_bit(int bit);
  /// True in exactly one of each set of threads that hold copies.
  ir::Value is_owner(const Layout& layout);

  /// Exchanges a value of any type between lanes.
  ir::Value shuffle(ir::ShuffleKind kind, ir::Value value, ir::Value lane);

  /// Neighbouring elements as the fewest words that an access can move, and back again.
  ir::Values to_words(std::span<const ir::Value> elements);
  ir::Values from_words(std::span<const ir::Value> words, ir::Scalar element);
  static std::vector<ir::Type> word_types(ir::Scalar element, size_t count);

  /// The next of them, which must be as large as this.
  int take_scratch(const ir::Type& type);
  ir::Value buffer_base(int buffer);

 private:
  int first_thread_ = 0;

  ir::Value uniform_thread_id_;
};

template <typename T>
void append(std::vector<T>& list, const std::vector<T>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

}  // namespace despina::gpu
