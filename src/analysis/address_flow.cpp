#include "analysis/address_flow.h"

#include <algorithm>
#include <unordered_set>

namespace despina::analysis {

using namespace ir;

AddressFlow::AddressFlow(const Function& function) : function_(function) {
  walk(function.body, [this](const Op& op) { record(op); });
  std::ranges::sort(edges_);
}

Values AddressFlow::from_parameter(size_t index) const {
  const Value parameter = function_.body.arguments[index];
  return function_.scalar(parameter) == Scalar::Ptr ? reached({parameter}) : Values{};
}

Values AddressFlow::reached(Values found) const {
  std::unordered_set<uint32_t> seen;
  for (size_t next = 0; next < found.size(); ++next) {
    const auto edges =
        std::ranges::equal_range(edges_, found[next], {}, &std::pair<Value, Value>::first);
    for (const auto& [from, to] : edges) {
      if (seen.insert(to.id).second) found.push_back(to);
    }
  }
  return found;
}

void AddressFlow::connect_pairs(Span targets, Span sources) {
  for (size_t i = 0; i < targets.size() && i < sources.size(); ++i) {
    edges_.emplace_back(sources[i], targets[i]);
  }
}

void AddressFlow::connect_all(Span targets, Span sources) {
  for (const Value target : targets) {
    for (const Value source : sources) edges_.emplace_back(source, target);
  }
}

void AddressFlow::record_loop(const Op& loop) {
  const size_t carried = loop.results.size();
  connect_pairs(loop.results, Span(loop.operands).last(carried));
  connect_pairs(loop.results, loop.regions.back().yielded());
  for (const Region& region : loop.regions) {
    connect_pairs(Span(region.arguments).last(carried), loop.results);
  }
  if (loop.code == Opcode::For) {
    connect_all(Span(loop.regions[0].arguments).first(1), Span(loop.operands).first(3));
  }
}

void AddressFlow::record(const Op& op) {
  const auto is_pointer = [&](Value value) { return function_.scalar(value) == Scalar::Ptr; };
  const bool reads = op.code == Opcode::InlineAsm || op.code == Opcode::Load ||
                     op.code == Opcode::Atomic || op.code == Opcode::AtomicCas;
  if (reads || (op.regions.empty() && std::ranges::none_of(op.operands, is_pointer))) {
    std::ranges::copy_if(op.results, std::back_inserter(strangers_), is_pointer);
  }
  switch (op.code) {
    case Opcode::Cmp: break;
    case Opcode::Gather: connect_all(op.results, Span(op.operands).first(1)); break;
    case Opcode::Load:
    case Opcode::Atomic:
    case Opcode::AtomicCas: connect_all(op.results, Span(op.operands).subspan(2)); break;
    case Opcode::For:
    case Opcode::While: record_loop(op); break;
    case Opcode::If:
      for (const Region& side : op.regions) connect_pairs(op.results, side.yielded());
      break;
    default:
      connect_all(op.results, op.operands);
      for (const Region& region : op.regions) {
        connect_all(region.arguments, op.results);
        connect_all(op.results, region.yielded());
      }
  }
}

}  // namespace despina::analysis
