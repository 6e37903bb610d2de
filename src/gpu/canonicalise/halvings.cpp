#include "gpu/canonicalise/halvings.h"

#include <algorithm>
#include <utility>

#include "analysis/effects.h"
#include "analysis/memory_order.h"
#include "gpu/queries.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// The halves run in any order, so no store may meet another access, even one of its own program.
bool are_independent(const Function& function, const std::vector<const Op*>& stores) {
  const analysis::MemoryOrder order(function);
  analysis::Places taken = order.of_program().reads;
  for (const Op* store : stores) {
    if ((order.of(*store).writes & taken) != 0) return false;
    taken |= order.of(*store).writes;
  }
  return !order.of_program().acquires;
}

/// How much a half loads in loops, as a share of what the whole program does; 1 if that is little.
double loaded_share(const Function& function, const Partition& halving, const Tuning& tuning) {
  const std::vector<int> depths = loop_depths(function);
  int64_t whole = 0;
  int64_t half = 0;
  walk(function.body, [&](const Op& op) {
    if (op.code != Opcode::Load || depths[op.result().id] == 0) return;
    const auto cuts = halving.cuts.find(op.result());
    if (cuts == halving.cuts.end()) return;
    const int64_t bytes = function.type(op.result()).bytes();
    whole += bytes;
    for (const uint32_t cut : cuts->second) half += cut == Partition::kWhole ? bytes : bytes / 2;
  });
  return whole < tuning.fewest_split_bytes ? 1
                                           : static_cast<double>(half) / static_cast<double>(whole);
}

}  // namespace

std::vector<Partition> halvings_of(const Function& function, const Tuning& tuning) {
  if (!analysis::may_be_split(function)) return {};
  const std::vector<const Op*> stores = stores_of_one_shape(function);
  if (stores.empty() || !are_independent(function, stores)) return {};
  const Type stored = function.type(stores[0]->operands[0]);
  std::multimap<double, Partition> found;
  for (int axis = 0; axis < stored.rank(); ++axis) {
    if (stored.dim(axis) == 1) continue;
    if (const auto halving = partition_of(function, cut_of_axis(stored, axis, 2))) {
      found.emplace(loaded_share(function, *halving, tuning), *halving);
    }
  }
  std::vector<Partition> best;
  for (auto& [share, halving] : found) {
    if (share <= tuning.most_loaded_share) best.push_back(std::move(halving));
  }
  return best;
}

}  // namespace despina::gpu
