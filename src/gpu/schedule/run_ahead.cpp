#include "gpu/schedule/run_ahead.h"

#include <algorithm>

namespace despina::gpu {

using namespace ir;

namespace {

Predicate precedes(const Op& loop) {
  return loop.attribute<bool>(kLoopCountsDown) ? Predicate::Gt : Predicate::Lt;
}

}  // namespace

Attributes with_role(Attributes attributes, LoopRole role) {
  attributes.resize(kLoopIsExact + 1);
  attributes[kLoopRole] = attribute(role);
  return attributes;
}

bool is_nested(const Folder& out) {
  return out.depth() > (out.function().producer_threads != 0 ? 1 : 0);
}

const LoopPlan* RunAhead::plan_of(const Op& op) const {
  if (op.code != Opcode::For) return nullptr;
  const auto found = std::ranges::find(plans_, &op, &LoopPlan::loop);
  return found == plans_.end() || found->loads.empty() ? nullptr : &*found;
}

Values RunAhead::first_carried(const LoopPlan& plan) const {
  Values carried;
  for (const size_t i : plan.addressing.carried) {
    carried.push_back(renamed(plan.loop->operands[kLoopBounds + i]));
  }
  return carried;
}

Values RunAhead::first_state(const LoopPlan& plan) {
  const Op& loop = *plan.loop;
  const Value start = renamed(loop.operands[0]);
  Values state = first_carried(plan);
  state.insert(state.begin(), start);
  state.push_back(out.compare(precedes(loop), start, renamed(loop.operands[1])));
  return state;
}

Values RunAhead::repeat(const Op& old, LoopRole role, const Values& carried,
                        const std::function<Values(const Values&)>& step) {
  Values operands = renamed(std::span(old.operands).first(kLoopBounds));
  operands.insert(operands.end(), carried.begin(), carried.end());
  out.set_location(old.location);
  return out.loop(std::move(operands), with_role(old.attributes, role), step);
}

/// The index from which one more step would reach the loop's end. It saturates.
Value RunAhead::last_start(const Op& loop) {
  const Value stop = renamed(loop.operands[1]);
  const Value step = renamed(loop.operands[2]);
  const Scalar scalar = function.scalar(loop.operands[1]);
  const int64_t lowest = sign_extended(uint64_t{1} << (bit_width(scalar) - 1), scalar);
  const Value bounded = loop.attribute<bool>(kLoopCountsDown)
                            ? out.binary(Opcode::MinS, stop, out.binary(Opcode::Add, step, ~lowest))
                            : out.binary(Opcode::MaxS, stop, out.binary(Opcode::Add, step, lowest));
  return out.binary(Opcode::Sub, bounded, step);
}

Values RunAhead::advance(const LoopPlan& plan, const Values& state,
                         const std::function<void(Value)>& fetch) {
  const Op& loop = *plan.loop;
  const Slice& slice = plan.addressing;
  const Region& body = loop.regions[0];
  Values borrowed = {body.arguments[0]};
  for (const size_t i : slice.carried) borrowed.push_back(body.arguments[i + 1]);
  for (const Op* op : slice.ops)
    borrowed.insert(borrowed.end(), op->results.begin(), op->results.end());
  const Values consumers = renamed(borrowed);
  bind(std::span(borrowed).first(state.size() - 1), state);

  const Value index = state.front();
  const Value exists = state.back();
  for (const Op* op : slice.ops) {
    out.set_location(op->location);
    Values operands = renamed(op->operands);
    if (op->code == Opcode::Load) operands[1] = only_if(exists, operands[1]);
    copy_with(*op, std::move(operands));
  }
  fetch(exists);

  // A step past the last iteration might overflow, so the index stays there or the end is kept.
  Value has_next = out.compare(precedes(loop), index, last_start(loop));
  const Value stepped = out.binary(Opcode::Add, index, renamed(loop.operands[2]));
  if (plan.index_runs_on) has_next = out.binary(Opcode::And, exists, has_next);
  Values next = {plan.index_runs_on ? stepped : out.select(has_next, stepped, index)};
  for (const size_t i : slice.carried) next.push_back(renamed(body.yielded()[i]));
  next.push_back(has_next);
  bind(borrowed, consumers);
  return next;
}

Value RunAhead::only_if(Value condition, Value mask) {
  // Of the tests of rows and of K, only the second changes, and a thread has far fewer of those.
  if (const Op* both = out.match(mask, Opcode::And)) {
    const Values parts = both->operands;
    for (size_t side = 0; side < 2; ++side) {
      if (out.invariant_depth({&parts[side], 1}) < out.invariant_depth({&parts[1 - side], 1})) {
        return out.binary(Opcode::And, parts[side], only_if(condition, parts[1 - side]));
      }
    }
  }
  return out.binary(Opcode::And, mask, out.broadcast(condition, out.type(mask)));
}

Value RunAhead::filled(const PipelinedLoad& load, Value tile) {
  if (load.fills_with_zero) return tile;
  return out.select(renamed(load.op->operands[1]), tile, renamed(load.op->operands[2]));
}

}  // namespace despina::gpu
