#pragma once

#include <optional>
#include <vector>

#include "gpu/layouts.h"
#include "target/target.h"

// How elements pass between threads. `add_scratch` sizes shared memory by these plans, and
// `distribute` follows them.

namespace despina::gpu {

/// A change of layout in which no element leaves its warp.
struct WarpExchange {
  std::vector<int> selectors;  ///< Thread bits that choose among the source's registers.
  bool crosses_lanes = false;
};

/// One through shared memory. A large tile goes in rounds, to bound the scratch.
struct SharedExchange {
  ir::Type scratch;
  SharedLayout layout;
  uint32_t round_bits = 0;  ///< The flat bits that tell the rounds apart.
};

class ExchangePlanner {
 public:
  ExchangePlanner(const ir::Function& scheduled, const Target& target);

  /// Plans for the warps of another role from now on.
  void serve(Block role);

  /// Nothing if that cannot be done, or would cost more than shared memory.
  std::optional<WarpExchange> within_warps(const Layout& from, const Layout& to) const;
  SharedExchange through_shared(const Layout& from, const Layout& to, ir::Scalar element) const;

  /// A layout in which every warp has the elements that `axis_bits` spread over warps.
  Layout gathered(const Layout& layout, uint32_t axis_bits) const;

 private:
  const Target& target_;
  Block block_;
  const int round_bytes_;
  int limit_;
  const bool indexes_;  ///< Then threads hold long runs along an axis; see indexed.h.
};

/// Shared memory has no bits, so a mask takes a byte.
constexpr ir::Scalar stored_type(ir::Scalar element) {
  return element == ir::Scalar::I1 ? ir::Scalar::I8 : element;
}

/// It holds bare bits, lest it be taken for a source of pointers.
ir::Type scratch_for(ir::Scalar element, int64_t count);

/// Where a reduction leaves its results. Lanes that would each hold copies of many share them out
/// instead, which halves the shuffles at each step.
Layout reduced_layout(Block block, const Layout& layout, uint32_t axis_bits);

/// The lowest `most` of the bits.
Group lowest_bits(uint32_t mask, int most);

}  // namespace despina::gpu
