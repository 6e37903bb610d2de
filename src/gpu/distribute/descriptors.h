#pragma once

#include "gpu/distribute/multiply.h"

namespace despina::gpu {

/// Makes the descriptors of the pieces of one operand that wgmma or tcgen05 reads.
class Descriptors {
 public:
  /// `own` has the thread bits that move a warp group across the operand; `one_deeper` is the flat
  /// index of the second element along K.
  Descriptors(ThreadBuilder& out, const SharedMatrix& matrix, const Layout& own,
              uint32_t one_deeper);

  bool is_transposed() const { return is_transposed_; }
  ir::Value at(uint32_t index) const;

 private:
  ThreadBuilder& out_;
  const SharedMatrix& matrix_;
  bool is_transposed_;
  ir::Value start_;
};

}  // namespace despina::gpu
