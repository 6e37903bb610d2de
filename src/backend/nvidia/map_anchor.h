#pragma once

#include "backend/nvidia/driver.h"

namespace despina::backend::nvidia {

/// The address from which tensor maps count in the current context, which is one of the device's.
/// Zero if this driver and card do not copy TMA tiles as Despina's maps assume.
///
/// cuda.h describes maps whose every axis contains the one before. Despina's overlap, and their
/// addresses wrap at 2^64. The first call for a driver and a card tries that out.
Address map_anchor(Context context, int device);

}  // namespace despina::backend::nvidia
