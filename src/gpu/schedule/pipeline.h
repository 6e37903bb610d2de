#pragma once

#include "gpu/plan/plan.h"
#include "gpu/schedule/pipe.h"
#include "gpu/schedule/run_ahead.h"

namespace despina::gpu {

/// With S stages, a prologue fills S - 1. Each iteration then waits for its own stage, and refills
/// the one that the iteration before it read with the tiles of the iteration S - 1 ahead.
class Pipeliner : public RunAhead {
 public:
  Pipeliner(ir::Function& function, const Plan& plan) : RunAhead(function, plan.loops) {}

 protected:
  /// One loop while it is being rewritten.
  struct Pipeline {
    const LoopPlan& plan;
    const PipeBuilder& pipe;
    Progress progress;
    /// The state of the iteration to fetch next; empty if a producer does that.
    ir::Values ahead;
    /// It is in a tile loop, which has made the first release and begun the first turn.
    bool continues = false;
  };

  void rewrite(const ir::Op& op) override;

  void emit_loop(Pipeline& pipeline);
  void release(const Pipeline& pipeline, ir::Value condition);
  std::vector<TmaCorner> corners_of(const LoopPlan& plan);

 private:
  void emit_prologue(Pipeline& pipeline);
  void emit_body(Pipeline& pipeline);
  void consume(const Pipeline& pipeline, const ir::Op& op);
  void refill(Pipeline& pipeline);
  /// Starts fetching the iteration `pipeline.ahead` to the cursor, and moves on to the next.
  void produce(Pipeline& pipeline, ir::Value cursor, bool acquires);
  void start_copies(const Pipeline& pipeline, ir::Value cursor, ir::Value exists);
};

/// The same for a plan with producer warps, which do all the filling of the main loops' pipe.
void specialise_warps(ir::Function& function, const Plan& plan, const ProducerPlan& producers);

}  // namespace despina::gpu
