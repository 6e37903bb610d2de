#pragma once

#include <string_view>

#include "despina/ir/function.h"

// The blocks of a cluster run at the same time, and reach each other's shared memory. None may do
// so before the other has started, or after it has ended.
//
// In a TensorLoad, a BoxLoad, a Tcgen05Commit or a Signal that commits, an i16 may take the place
// of the predicate. The operation then acts at the same addresses in each block whose bit is set.

namespace despina::ir {

constexpr int kMostRankBits = 4;
constexpr int kMostCluster = 1 << kMostRankBits;

/// In a window's offsets, and in those of a remote operation, the bits from here up are a rank.
constexpr int kRankShift = 25;

/// The text of a WordsGather, a WordsScatter, a Signal or a BoxLoad whose offsets name their block.
constexpr std::string_view kRemote = "remote";

inline bool is_remote(const Op& op) {
  return op.text == kRemote;
}

inline bool is_multicast(const Function& function, const Op& op) {
  return function.scalar(op.operands[op.code == Opcode::Signal ? 2 : 1]) == Scalar::I16;
}

/// How many blocks a launch starts for each program.
inline int blocks_in_program(const Function& function) {
  return function.joins_programs ? 1 : function.cluster;
}

/// The size of the clusters in a grid that has so many blocks along axis 0.
constexpr int cluster_for(int most, int32_t width) {
  int size = most;
  while (width % size != 0) size /= 2;
  return size;
}

}  // namespace despina::ir
