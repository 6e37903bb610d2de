#pragma once

#include "backend/nvidia/code.h"
#include "backend/nvidia/driver.h"

namespace despina::backend::nvidia {

/// One program that tries out tensor maps, on words of memory that count from 1.
struct MapTrial {
  Code code;
  /// The first is the anchor, less the memory's address.
  std::vector<uint64_t> arguments;
  std::vector<uint32_t> expected;
};
MapTrial map_trial();

/// The address from which tensor maps count in the current context, which is one of the device's.
/// Zero if this driver and card do not copy TMA tiles as Despina's maps assume.
///
/// cuda.h describes maps whose every axis contains the one before. Despina's overlap, and their
/// addresses wrap at 2^64. The first call for a driver and a card tries that out.
Address map_anchor(Context context, int device);

}  // namespace despina::backend::nvidia
