#pragma once

#include <utility>

#include "analysis/effects.h"
#include "despina/ir/function.h"
#include "despina/options.h"
#include "support/digest.h"
#include "target/target.h"

namespace despina::backend {

/// What a back end compiles: one kernel in Tile IR, with its options and the stages that back ends
/// share. It never changes, so any thread may ask for any stage.
class Program {
 public:
  /// Despina's own launch passes tensor maps, and holds each grid and its integers to the bounds of
  /// the offsets. Others do neither, but for an export, which only passes the maps.
  Program(ir::Function tiles, const Options& options, bool is_checked);
  Program(ir::Function tiles, const Options& options)
      : Program(std::move(tiles), options, options.tensor_maps) {}

  const ir::Function& tiles() const { return tiles_; }
  const Options& options() const { return options_; }
  /// Of the IR, its source positions and the options. It is the start of a key for the disk cache.
  const support::Digest& digest() const { return digest_; }

  analysis::Effects effects() const;
  ir::Function optimised() const;
  ir::Function threads(const Target& target) const;

 private:
  ir::Function tiles_;
  Options options_;
  analysis::OffsetBounds offset_bounds_;
  support::Digest digest_;
};

}  // namespace despina::backend
