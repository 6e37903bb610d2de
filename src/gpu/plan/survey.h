#pragma once

#include "analysis/memory_order.h"
#include "gpu/context.h"
#include "gpu/queries.h"

namespace despina::gpu {

/// The analyses that planning asks, made once for a function.
struct Survey {
  Survey(const ir::Function& function, const Context& context)
      : function(function),
        target(context.target),
        tuning(context.tuning()),
        options(context.options),
        definitions(ir::definitions(function)),
        uses(ir::use_counts(function)),
        facts(function),
        order(function) {}

  const ir::Function& function;
  const Target& target;
  const Tuning& tuning;
  const Options& options;
  const Definitions definitions;
  const std::vector<int> uses;
  const analysis::AccessAnalysis facts;
  const analysis::MemoryOrder order;
};

}  // namespace despina::gpu
