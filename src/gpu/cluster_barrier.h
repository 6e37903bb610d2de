#pragma once

// The words of a ClusterBarrier: two mbarriers, which serve in turn, and a count of its uses.

namespace despina::gpu {

constexpr int kClusterBarrierWords = 4;
/// The count's offset in bytes.
constexpr int kClusterBarrierCount = 16;

}  // namespace despina::gpu
