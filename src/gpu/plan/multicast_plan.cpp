#include "gpu/plan/multicast_plan.h"

#include <algorithm>

namespace despina::gpu {

int programs_to_join(const ir::Function& function, const Target& target, const Options& options) {
  if (!target.multicast || function.cluster > 1) return 1;
  return std::max(options.multicast, 1);
}

bool wants_multicast(const ir::Function& function, const Target& target, const Options& options) {
  return target.multicast &&
         (function.cluster > 1 || programs_to_join(function, target, options) > 1);
}

}  // namespace despina::gpu
