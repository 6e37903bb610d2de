// Code generators take an address apart as if its sums were exact: they move its constants into
// instructions, load its neighbours together and give its strides to TMA. Where an offset
// is meant to wrap, a maximum that changes nothing stops them.

#include <utility>

#include "analysis/exact_offsets.h"
#include "opt/passes.h"

namespace despina::opt {

using namespace ir;
using namespace analysis;

namespace {

bool is_linear(Opcode code) {
  return code == Opcode::Add || code == Opcode::Sub || code == Opcode::Mul ||
         code == Opcode::SExt || code == Opcode::Bitcast || code == Opcode::Select ||
         code == Opcode::Extract || rearranges(code) || has(code, Control);
}

bool is_meant_to_wrap(const Function& function, const Op& op) {
  const bool cuts_a_tile = op.code == Opcode::Trunc && function.type(op.result()).is_tile();
  return (cuts_a_tile || is_marked(op, Arithmetic::Unsigned)) &&
         function.scalar(op.result()) == Scalar::I32;
}

/// For each value, whether it is a term of an address and the last step of arithmetic that wraps.
std::vector<bool> find_wrapped_terms(const Function& function) {
  const RangeAnalysis ranges(function);
  const ExactOffsets exact(function, ranges);
  const std::vector<const Op*> defined = definitions(function);
  Values open;
  walk(function.body, [&](const Op& op) {
    if (op.code == Opcode::AddPtr || makes_a_pointer(function, op))
      open.push_back(op.operands.back());
  });
  std::vector<bool> is_seen(defined.size());
  std::vector<bool> wraps(defined.size());
  while (!open.empty()) {
    const Value value = open.back();
    open.pop_back();
    if (is_seen[value.id]) continue;
    is_seen[value.id] = true;
    const Op* op = defined[value.id];
    if (op != nullptr && is_meant_to_wrap(function, *op) && !ranges.fits(value)) {
      wraps[value.id] = true;
    } else if (op == nullptr || is_linear(op->code)) {
      open.insert(open.end(), exact.inputs(value).begin(), exact.inputs(value).end());
    }
  }
  return wraps;
}

void fence_wrapped_terms(Function& function, Region& region, const std::vector<bool>& wraps) {
  std::vector<Op> ops;
  for (Op& op : region.ops) {
    for (Region& inner : op.regions) fence_wrapped_terms(function, inner, wraps);
    ops.push_back(std::move(op));
    if (ops.back().results.size() != 1 || !wraps[ops.back().result().id]) continue;
    const Value term = ops.back().result();
    const Type type = function.type(term);
    const Location location = ops.back().location;
    const Values operands = {function.new_value(type), function.new_value(type)};
    ops.back().results = {operands[0]};
    ops.push_back({Opcode::Constant, location, {}, {operands[1]}, {int64_t{1} << 31}});
    ops.push_back({Opcode::MaxS, location, operands, {term}});
  }
  region.ops = std::move(ops);
}

}  // namespace

void keep_wraps(Function& function) {
  bool may_wrap = false;
  walk(function.body, [&](const Op& op) { may_wrap |= is_meant_to_wrap(function, op); });
  if (may_wrap) fence_wrapped_terms(function, function.body, find_wrapped_terms(function));
}

void mark_intended_wraps(Function& function) {
  const RangeAnalysis ranges(function);
  const ExactOffsets exact(function, ranges);
  walk(function.body, [&](Op& op) {
    const bool takes_mark =
        op.code == Opcode::Add || op.code == Opcode::Sub || op.code == Opcode::Mul;
    if (takes_mark && !exact[op.result()]) op.attributes = {attribute(Arithmetic::Unsigned)};
  });
}

}  // namespace despina::opt
