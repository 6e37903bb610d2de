#pragma once

#include <optional>
#include <string>

namespace despina::cpu {

/// The processors' worth of time that the cgroups of this process allow, rounded up, if they set a
/// limit. `root` is put before /proc and /sys.
std::optional<int> cgroup_processors(const std::string& root = "");

}  // namespace despina::cpu
