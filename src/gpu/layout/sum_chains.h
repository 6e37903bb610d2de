#pragma once

#include <set>
#include <vector>

#include "despina/ir/function.h"

namespace despina::gpu {

/// Groups the sums that one product hands to the next, through waits and loops, with nothing else
/// looking at them. Such a chain can stay in one place in tensor memory.
class SumChains {
 public:
  explicit SumChains(const ir::Function& function);

  /// A value that stands for the chain.
  ir::Value chain_of(ir::Value sums) const;
  /// Whether a loop's argument stays in tensor memory between iterations.
  bool stays(ir::Value argument) const { return staying_.contains(argument); }
  /// Whether the chain's products are of several types. Hardware keeps no order among those.
  bool is_mixed(ir::Value sums) const { return mixed_.contains(chain_of(sums)); }
  /// The value's only user, if that is in its own region and takes it as sums; else null.
  const ir::Op* product_after(ir::Value sums) const;

 private:
  struct Use {
    const ir::Op* op = nullptr;
    size_t position = 0;
  };

  void visit(const ir::Region& region);
  void find_staying(const ir::Op& loop);
  ir::Value next(ir::Value sums) const;
  void unite(ir::Value a, ir::Value b);
  void find_mixed();

  const ir::Function& function_;
  const std::vector<int> counts_;
  std::vector<Use> only_uses_;
  std::vector<ir::Value> parents_;
  std::set<ir::Value> staying_;
  std::set<ir::Value> mixed_;
};

}  // namespace despina::gpu
