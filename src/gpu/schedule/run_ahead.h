#pragma once

#include <functional>

#include "gpu/plan/loop_plan.h"
#include "ir/rewriter.h"

namespace despina::gpu {

/// A loop's attributes, with that role.
ir::Attributes with_role(ir::Attributes attributes, ir::LoopRole role);

/// Whether the builder is within a loop or a branch of the kernel's own.
bool is_nested(const ir::Folder& out);

/// What the passes share that make a loop's loads run ahead of it. They carry one more copy of the
/// loop's state: the index of the iteration to fetch next, the carried values of its addressing,
/// and whether that iteration exists.
class RunAhead : public ir::Rewriter {
 protected:
  RunAhead(ir::Function& function, std::span<const LoopPlan> plans)
      : Rewriter(function), plans_(plans) {}

  /// Null unless the operation is a loop with loads to fetch ahead.
  const LoopPlan* plan_of(const ir::Op& op) const;

  ir::Values first_carried(const LoopPlan& plan) const;
  ir::Values first_state(const LoopPlan& plan);

  /// Computes the addressing for the iteration of `state`, and returns the next state. While
  /// `fetch` runs, those values are that iteration's. It is told whether the iteration exists.
  ir::Values advance(const LoopPlan& plan, const ir::Values& state,
                     const std::function<void(ir::Value exists)>& fetch);

  /// Emits a loop with the bounds of `old`, as `Folder::loop` does.
  ir::Values repeat(const ir::Op& old, ir::LoopRole role, const ir::Values& carried,
                    const std::function<ir::Values(const ir::Values&)>& step);

  ir::Value only_if(ir::Value condition, ir::Value mask);

  /// What a load gives, from its tile as it was fetched, with zeros where masked off.
  ir::Value filled(const PipelinedLoad& load, ir::Value tile);

 private:
  ir::Value last_start(const ir::Op& loop);

  const std::span<const LoopPlan> plans_;
};

}  // namespace despina::gpu
