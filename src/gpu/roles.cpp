#include "gpu/roles.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "gpu/queries.h"

namespace despina::gpu {

using namespace ir;

std::vector<WorkerRole> roles_of(const Function& function, const Op& fork) {
  const int lane_bits = function.block.lane_bits;
  std::vector<WorkerRole> roles;
  for (size_t i = 0; i < fork.regions.size(); ++i) {
    const Block block{lane_bits, lane_bits + log2_of(fork.attribute(2 * i))};
    roles.push_back({i, 0, block, fork.attribute<int>(2 * i + 1)});
  }
  const auto larger_first = [](const WorkerRole& role) {
    return std::pair(-role.block.thread_bits, role.region);
  };
  std::ranges::sort(roles, {}, larger_first);
  int next = function.block.warps();
  for (WorkerRole& role : roles) role.first_warp = std::exchange(next, next + role.block.warps());
  return roles;
}

std::vector<const Op*> forks_of(const Function& function) {
  std::vector<const Op*> forks;
  walk(function.body, [&](const Op& op) {
    if (op.code == Opcode::Fork) forks.push_back(&op);
  });
  return forks;
}

bool forks_once(const Function& function) {
  if (forks_of(function).size() != 1) return false;
  for (const Op& op : function.body.ops) {
    if (op.code == Opcode::Fork) return true;
    const auto exits = [](const Region& region) { return contains(region, Opcode::Exit); };
    if (std::ranges::any_of(op.regions, exits)) break;
  }
  return false;
}

std::vector<int> registers_of_groups(const Function& function) {
  constexpr int kFewest = 24;
  constexpr int kMost = 256;
  constexpr int kStep = 8;
  if (!forks_once(function) || function.registers == 0) return {};
  const int own = function.block.warps() / kGroupWarps;
  const int workers = function.producer_threads / function.block.lanes() / kGroupWarps;
  std::vector<int> groups(own + workers, kFewest);
  for (const WorkerRole& role : roles_of(function, *forks_of(function).front())) {
    if (role.registers == 0) return {};
    for (int warp = role.first_warp; warp < role.end_warp(); ++warp) {
      int& registers = groups[warp / kGroupWarps];
      registers = std::clamp((role.registers + kStep - 1) / kStep * kStep, registers, kMost);
    }
  }
  const int left =
      function.registers * (own + workers) - std::accumulate(groups.begin() + own, groups.end(), 0);
  std::fill_n(groups.begin(), own, std::min(left / own / kStep * kStep, kMost));
  return groups.front() < kFewest ? std::vector<int>{} : groups;
}

void for_each_role(Function& function, const std::function<void()>& pass) {
  const auto each_role = [&](const auto& visit) {
    walk(function.body, [&](Op& op) {
      if (op.code != Opcode::Fork) return;
      for (const WorkerRole& role : roles_of(function, op)) visit(role, op.regions[role.region]);
    });
  };
  std::vector<std::pair<Block, std::vector<Op>>> apart;
  each_role([&](const WorkerRole& role, Region& region) {
    apart.emplace_back(role.block, std::exchange(region.ops, {region.ops.back()}));
  });
  pass();
  for (auto& [block, ops] : apart) {
    std::swap(function.block, block);
    std::swap(function.body.ops, ops);
    pass();
    std::swap(function.body.ops, ops);
    std::swap(function.block, block);
  }
  auto next = apart.begin();
  each_role([&](const WorkerRole&, Region& region) { region.ops = std::move(next++->second); });
}

}  // namespace despina::gpu
