#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "gpu/layouts.h"
#include "ir/folder.h"
#include "target/target.h"

namespace despina::gpu {

constexpr int kExchangeBytesPerThread = 128;

/// Builds Thread IR.
class ThreadBuilder : public ir::Folder {
 public:
  ThreadBuilder(ir::Function& function, const Target& target, Block block)
      : Folder(function), target(target), block(block) {}

  const Target& target;
  const Block block;
  /// A tile that would take more shared memory than this to change its layout goes in pieces.
  int exchange_bytes =
      std::min(block.threads() * kExchangeBytesPerThread, target.shared_budget() / 2);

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
  /// The thread bits in which threads that hold copies differ.
  uint32_t copy_bits(const Layout& layout) const;
  /// True in exactly one of each set of threads that hold copies.
  ir::Value is_owner(const Layout& layout);

  /// Exchanges a value of any type between lanes.
  ir::Value shuffle(ir::ShuffleKind kind, ir::Value value, ir::Value lane);

  /// Neighbouring elements as the fewest words that an access can move, and back again.
  ir::Values to_words(std::span<const ir::Value> elements);
  ir::Values from_words(std::span<const ir::Value> words, ir::Scalar element);
  static std::vector<ir::Type> word_types(ir::Scalar element, size_t count);

  /// Declares a buffer of shared memory for the operation at the current location.
  int new_buffer(std::string purpose, int64_t bytes, int alignment);
  ir::Value buffer_base(int buffer);

 private:
  ir::Value thread_id();

  ir::Value uniform_thread_id_;
};

/// The elements that one instruction moves in each thread: `bits` are flat bits among the layout's
/// registers, in the order of the instruction's operands.
struct Group {
  std::vector<int> bits;

  uint32_t mask() const;
  size_t size() const { return size_t{1} << bits.size(); }
  /// The flat index of a member, relative to the first.
  uint32_t index_of(size_t member) const;
  /// The flat index of the first member of every such group in a thread.
  std::vector<uint32_t> starts(const Layout& layout) const;

  ir::Values gather(const Layout& layout, const ir::Values& registers, uint32_t start) const;
  void scatter(const Layout& layout, ir::Values& registers, uint32_t start,
               const ir::Values& members) const;
};

template <typename T>
void append(std::vector<T>& list, const std::vector<T>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

}  // namespace despina::gpu
