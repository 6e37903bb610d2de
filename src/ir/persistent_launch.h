#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "despina/error.h"
#include "despina/launch.h"

namespace despina::ir {

/// Turns a launch into that of a persistent function on at most `resident` programs. The new
/// arguments live in `words`.
inline void make_persistent(HostLaunch& launch, int resident, std::vector<uint64_t>& words) {
  const double programs = 1.0 * launch.grid[0] * launch.grid[1] * launch.grid[2];
  if (programs > INT32_MAX - resident) {
    throw Error("this kernel counts its programs in 32 bits; launch it with persistent=False");
  }
  words.assign(launch.arguments.begin(), launch.arguments.end());
  words.insert(words.end(), launch.grid.begin(), launch.grid.end());
  launch.arguments = words;
  // More programs than the longest one's rounds call for would only compete for memory and power.
  const double rounds = std::max(std::ceil(programs / resident), 1.0);
  launch.grid = {static_cast<int32_t>(std::ceil(programs / rounds)), 1, 1};
}

}  // namespace despina::ir
