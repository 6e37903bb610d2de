#include "ir/hidden_arguments.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string>

#include "despina/error.h"
#include "despina/ir/builder.h"

namespace despina::ir {

void double_grid(HostLaunch& launch) {
  if (launch.grid[0] > INT32_MAX / 2) throw NeedsPlainKernel("the grid is too long to be split");
  launch.grid[0] *= 2;
}

void add_hidden_arguments(HostLaunch& launch, uint64_t anchor, int resident,
                          std::vector<uint64_t>& words) {
  words.assign(launch.arguments.begin(), launch.arguments.end());
  if (anchor != 0) words.push_back(anchor);
  if (resident != 0) {
    const double programs = 1.0 * launch.grid[0] * launch.grid[1] * launch.grid[2];
    if (programs > INT32_MAX - resident) {
      throw NeedsPlainKernel("a persistent kernel counts its programs in 32 bits");
    }
    words.insert(words.end(), launch.grid.begin(), launch.grid.end());
    // More programs than the longest one's rounds call for would only compete for memory and power.
    const double rounds = std::max(std::ceil(programs / resident), 1.0);
    launch.grid = {static_cast<int32_t>(std::ceil(programs / rounds)), 1, 1};
  }
  launch.arguments = words;
}

void count_blocks(HostLaunch& launch, int blocks) {
  if (launch.grid[0] > INT32_MAX / blocks) {
    throw std::invalid_argument("with " + std::to_string(blocks) +
                                " blocks in each, a grid has at most " +
                                std::to_string(INT32_MAX / blocks) + " programs along axis 0");
  }
  launch.grid[0] *= blocks;
}

TensorMap::Geometry geometry_of(const TensorMap& map, std::span<const Scalar> types,
                                std::span<const uint64_t> arguments) {
  ensure(arguments.size() <= types.size(), "wrong number of arguments");
  thread_local std::vector<int64_t> numbers;
  numbers.resize(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) numbers[i] = sign_extended(arguments[i], types[i]);
  const TensorMap::Geometry geometry = map.evaluate(numbers);
  if (!geometry.is_valid) throw NeedsPlainKernel("no tensor map has such a stride or extent");
  return geometry;
}

}  // namespace despina::ir
