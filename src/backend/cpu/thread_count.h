#pragma once

#include <optional>
#include <string>

namespace despina::backend::cpu {

/// The most threads that a launch uses: DESPINA_NUM_THREADS, or else what the affinity mask and
/// the cgroup allow.
int thread_count();

/// Overrides that; zero goes back to it.
void set_thread_count(int count);

/// The processors' worth of time that the cgroups of this process allow, rounded up, if they set a
/// limit. `root` is put before /proc and /sys.
std::optional<int> cgroup_processors(const std::string& root = "");

}  // namespace despina::backend::cpu
