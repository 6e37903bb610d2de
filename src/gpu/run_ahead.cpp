#include "gpu/run_ahead.h"

#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

RunAhead::RunAhead(Function& function, const Staging& staging, const Target& target, Block block,
                   const PipelineOptions& options)
    : Rewriter(function),
      uses_(use_counts(function)),
      facts_(function),
      context_{function, definitions, uses_,   facts_,           staging,
               target,   block,       options, written_origins()} {}

uint64_t RunAhead::written_origins() const {
  uint64_t origins = 0;
  walk(function.body, [&](const Op& op) {
    if (op.code == Opcode::Store || op.code == Opcode::Atomic || op.code == Opcode::AtomicCas) {
      origins |= facts_[op.operands[0]].origins;
    }
  });
  return origins;
}

Values RunAhead::first_state(const Op& loop, const Slice& slice) const {
  Values state = {renamed(loop.operands[0])};
  for (const size_t i : slice.carried)
    state.push_back(renamed(loop.operands[opt::kLoopBounds + i]));
  return state;
}

Values RunAhead::advance(const Op& loop, const Slice& slice, const Values& state,
                         const std::function<void(Value)>& fetch) {
  const Region& body = loop.regions[0];
  Values borrowed = {body.arguments[0]};
  for (const size_t i : slice.carried) borrowed.push_back(body.arguments[i + 1]);
  for (const Op* op : slice.ops)
    borrowed.insert(borrowed.end(), op->results.begin(), op->results.end());
  const Values consumers = renamed(borrowed);
  bind(std::span(borrowed).first(state.size()), state);

  const Value index = state[0];
  const Value exists =
      out.compare(loop.attribute<bool>(kLoopCountsDown) ? Predicate::Gt : Predicate::Lt, index,
                  renamed(loop.operands[1]));
  for (const Op* op : slice.ops) {
    out.set_location(op->location);
    Values operands = renamed(op->operands);
    if (op->code == Opcode::Load) operands[1] = only_if(exists, operands[1]);
    copy_with(*op, std::move(operands));
  }
  fetch(exists);

  Values next = {
      out.select(exists, out.binary(Opcode::Add, index, renamed(loop.operands[2])), index)};
  for (const size_t i : slice.carried) next.push_back(renamed(body.yielded()[i]));
  bind(borrowed, consumers);
  return next;
}

Value RunAhead::only_if(Value condition, Value mask) {
  return out.binary(Opcode::And, mask, out.broadcast(condition, out.type(mask)));
}

Value RunAhead::filled(const Stream& stream, Value tile) {
  if (stream.fills_with_zero) return tile;
  return out.select(renamed(stream.load->operands[1]), tile, renamed(stream.load->operands[2]));
}

}  // namespace despina::gpu
