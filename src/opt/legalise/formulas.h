#pragma once

#include "ir/folder.h"

namespace despina::opt::legalise {

/// `count` places along an axis: `first`, plus `offset` if there is one, and on by `step`.
struct Sampling {
  int64_t count = 1;
  int64_t first = 0;
  int64_t step = 1;
  ir::Value offset;
};

/// The tile at those places, which need not exist, if it is a cheap function of the place along
/// that axis; or none.
ir::Value resample(ir::Folder& out, ir::Value tile, int axis, const Sampling& sampling);

}  // namespace despina::opt::legalise
