#pragma once

#include <functional>

#include "gpu/plan/loop_plan.h"
#include "ir/rewriter.h"

namespace despina::gpu {

/// What the passes share that make a loop's loads run ahead of it. They carry one more copy of the
/// loop's state: the index of the iteration to fetch next, the carried values of its `Slice`, and
/// whether that iteration exists.
class RunAhead : public ir::Rewriter {
 protected:
  RunAhead(ir::Function& function, const Staging& staging, const Target& target, Block block,
           const PipelineOptions& options);

  ir::Values first_carried(const ir::Op& loop, const Slice& slice) const;
  ir::Values first_state(const ir::Op& loop, const Slice& slice);

  /// Computes the slice for the iteration of `state`, and returns the next state. While `fetch`
  /// runs, the slice's values are that iteration's. It is told whether the iteration exists.
  ir::Values advance(const ir::Op& loop, const Slice& slice, const ir::Values& state,
                     const std::function<void(ir::Value exists)>& fetch);

  ir::Value only_if(ir::Value condition, ir::Value mask);

  /// What a stream's load gives, from its tile as it was fetched, with zeros where masked off.
  ir::Value filled(const PipelinedLoad& stream, ir::Value tile);

  const PipelineContext& context() const { return context_; }

 private:
  ir::Value last_start(const ir::Op& loop);

  const std::vector<int> uses_;
  const analysis::AccessAnalysis facts_;
  const analysis::MemoryOrder order_;
  const PipelineContext context_;
};

}  // namespace despina::gpu
