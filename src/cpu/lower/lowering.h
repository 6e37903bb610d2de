#pragma once

#include <vector>

#include "analysis/access.h"
#include "analysis/memory_order.h"
#include "cpu/abi.h"
#include "cpu/lower/arithmetic.h"
#include "cpu/lower/plan.h"
#include "cpu/lower/prefetch.h"
#include "cpu/lower/scratch.h"
#include "cpu/lower/writer.h"
#include "cpu/target.h"
#include "despina/ir/function.h"
#include "despina/options.h"

namespace despina::cpu {

/// All that the parts of the lowering share while they write one kernel.
struct Lowering {
  Lowering(const ir::Function& function, const Options& options, const Target& target)
      : function(function),
        target(target),
        facts(function),
        definitions(ir::definitions(function)),
        fates(plan_fates(function)),
        order(function),
        arithmetic(writer, target, options.fp_fusion),
        scratch(writer, target),
        scalars(function.types.size()),
        tiles(function.types.size()) {}

  const ir::Function& function;
  const Target& target;
  const analysis::AccessAnalysis facts;
  const std::vector<const ir::Op*> definitions;
  const std::vector<Fate> fates;
  const analysis::MemoryOrder order;

  Writer writer;
  Arithmetic arithmetic;
  Scratch scratch;
  Prefetcher prefetcher;
  Manifest manifest;

  Operands scalars;         ///< By a value's id.
  std::vector<Tile> tiles;  ///< Likewise, for the tiles that are in scratch memory by now.
  /// Loads and kept tiles that no loop has computed yet, in the order of the program.
  ir::Values pending;

  const ir::Type& type(ir::Value value) const { return function.type(value); }
  const ir::Op& definition(ir::Value value) const { return *definitions[value.id]; }
};

}  // namespace despina::cpu
