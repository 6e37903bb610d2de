#pragma once

#include <map>
#include <vector>

#include "despina/ir/function.h"

namespace despina::opt::legalise {

/// The part of an axis that one piece covers.
struct Segment {
  int64_t start = 0;
  int64_t size = 1;  ///< A power of two that divides the start.
  int64_t used = 1;  ///< The rest is padding, whose values mean nothing.

  bool is_padded() const { return used != size; }
  int64_t end() const { return start + used; }

  friend bool operator==(const Segment&, const Segment&) = default;
};

/// The segments of an axis, longest first. Only the last may be padded.
using Partition = std::vector<Segment>;

inline int64_t length_of(const Partition& partition) {
  return partition.back().end();
}

/// One segment for each set bit of `padded`, which is at least `length`.
Partition partition_of(int64_t length, int64_t padded);

/// Chooses how a function's axes are cut. All of one length are cut alike, so that the pieces of
/// any two tiles that meet line up.
class Partitions {
 public:
  explicit Partitions(const ir::Function& function);

  std::vector<Partition> of(const ir::Type& type) const;

 private:
  /// What the function does with the axes of one length.
  struct Needs {
    int64_t instruction = 0;  ///< If a product runs along it, the most that one instruction takes.
    int64_t across = 1;       ///< The most elements that a tile has for each place along it.
    int most_pieces = 4;
    bool forbids_padding = false;
  };

  void note(const ir::Function& function, const ir::Op& op);
  void limit_pieces(const ir::Type& type);
  Partition choose(int64_t length) const;

  std::map<int64_t, Needs> needs_;
};

}  // namespace despina::opt::legalise
