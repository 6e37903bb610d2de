#pragma once

#include <functional>
#include <vector>

#include "despina/ir/function.h"

// The worker warps of a Fork. They follow the kernel's own warps, the largest role first.

namespace despina::gpu {

constexpr int kGroupWarps = 4;

struct WorkerRole {
  size_t region = 0;
  int first_warp = 0;
  ir::Block block;
  int registers = 0;  ///< As its author asked; zero if not at all.

  int end_warp() const { return first_warp + block.warps(); }
};

/// In the order of their warps.
std::vector<WorkerRole> roles_of(const ir::Function& function, const ir::Op& fork);

std::vector<const ir::Op*> forks_of(const ir::Function& function);

/// Whether the workers run one Fork, once, in every program. Otherwise they wait to be told.
bool forks_once(const ir::Function& function);

/// For a kernel that forks once: the registers of each thread in each warp group, which starts with
/// `function.registers`. Empty if the author has asked for none, or too many.
std::vector<int> registers_of_groups(const ir::Function& function);

/// Runs a pass on the kernel without its workers' regions, and then on each of those as if it were
/// the kernel. They must be isolated.
void for_each_role(ir::Function& function, const std::function<void()>& pass);

}  // namespace despina::gpu
