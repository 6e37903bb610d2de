#include "gpu/schedule/run_ahead.h"

#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

Predicate precedes(const Op& loop) {
  return loop.attribute<bool>(kLoopCountsDown) ? Predicate::Gt : Predicate::Lt;
}

}  // namespace

RunAhead::RunAhead(Function& function, const Staging& staging, const Target& target, Block block,
                   const PipelineOptions& options)
    : Rewriter(function),
      uses_(use_counts(function)),
      facts_(function),
      order_(function),
      context_{function, definitions, uses_, facts_, order_, staging, target, block, options} {}

Values RunAhead::first_carried(const Op& loop, const Slice& slice) const {
  Values carried;
  for (const size_t i : slice.carried)
    carried.push_back(renamed(loop.operands[ir::kLoopBounds + i]));
  return carried;
}

Values RunAhead::first_state(const Op& loop, const Slice& slice) {
  const Value start = renamed(loop.operands[0]);
  Values state = first_carried(loop, slice);
  state.insert(state.begin(), start);
  state.push_back(out.compare(precedes(loop), start, renamed(loop.operands[1])));
  return state;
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

Values RunAhead::advance(const Op& loop, const Slice& slice, const Values& state,
                         const std::function<void(Value)>& fetch) {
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

  // The index stays at the last iteration's, since one more step might overflow.
  const Value has_next = out.compare(precedes(loop), index, last_start(loop));
  const Value stepped = out.binary(Opcode::Add, index, renamed(loop.operands[2]));
  Values next = {out.select(has_next, stepped, index)};
  for (const size_t i : slice.carried) next.push_back(renamed(body.yielded()[i]));
  next.push_back(has_next);
  bind(borrowed, consumers);
  return next;
}

Value RunAhead::only_if(Value condition, Value mask) {
  return out.binary(Opcode::And, mask, out.broadcast(condition, out.type(mask)));
}

Value RunAhead::filled(const PipelinedLoad& stream, Value tile) {
  if (stream.fills_with_zero) return tile;
  return out.select(renamed(stream.load->operands[1]), tile, renamed(stream.load->operands[2]));
}

}  // namespace despina::gpu
