#include "runtime/effects.h"

#include <span>

namespace despina::runtime {
namespace {

using ir::Opcode;

/// For each value, the values that may pass an address on to it.
class AddressFlow {
 public:
  explicit AddressFlow(const ir::Function& function)
      : function_(function), sources_(function.types.size()), loaded_(function.types.size()) {
    ir::walk(function.body, [this](const ir::Op& op) { record(op); });
  }

  struct Origins {
    std::vector<bool> parameters;
    bool memory = false;
  };

  Origins origins(ir::Values pending) const {
    Origins found;
    std::vector<bool> seen(sources_.size());
    while (!pending.empty()) {
      const uint32_t id = pending.back().id;
      pending.pop_back();
      if (seen[id]) continue;
      seen[id] = true;
      found.memory = found.memory || loaded_[id];
      pending.insert(pending.end(), sources_[id].begin(), sources_[id].end());
    }
    for (const ir::Value parameter : function_.body.arguments) {
      found.parameters.push_back(seen[parameter.id]);
    }
    return found;
  }

 private:
  using Span = std::span<const ir::Value>;

  void connect_pairs(Span targets, Span sources) {
    for (size_t i = 0; i < targets.size() && i < sources.size(); ++i) {
      sources_[targets[i].id].push_back(sources[i]);
    }
  }

  void connect_all(Span targets, Span sources) {
    for (const ir::Value target : targets) {
      sources_[target.id].insert(sources_[target.id].end(), sources.begin(), sources.end());
    }
  }

  void record_loop(const ir::Op& loop) {
    const size_t carried = loop.results.size();
    connect_pairs(loop.results, Span(loop.operands).last(carried));
    connect_pairs(loop.results, loop.regions.back().yielded());
    for (const ir::Region& region : loop.regions) {
      connect_pairs(Span(region.arguments).last(carried), loop.results);
    }
    if (loop.code == Opcode::For) {
      connect_all(Span(loop.regions[0].arguments).first(1), Span(loop.operands).first(3));
    }
  }

  void record(const ir::Op& op) {
    switch (op.code) {
      case Opcode::AddPtr:
      case Opcode::Gather: connect_all(op.results, Span(op.operands).first(1)); break;
      case Opcode::Select: connect_all(op.results, Span(op.operands).last(2)); break;
      case Opcode::Load:
      case Opcode::Atomic:
      case Opcode::AtomicCas:
        loaded_[op.result().id] = true;
        connect_all(op.results, Span(op.operands).subspan(2));
        break;
      case Opcode::For:
      case Opcode::While: record_loop(op); break;
      case Opcode::If:
        for (const ir::Region& side : op.regions) connect_pairs(op.results, side.yielded());
        break;
      default:
        connect_all(op.results, op.operands);
        for (const ir::Region& region : op.regions) {
          connect_all(region.arguments, op.results);
          connect_all(op.results, region.yielded());
        }
    }
  }

  const ir::Function& function_;
  std::vector<ir::Values> sources_;
  std::vector<bool> loaded_;
};

}  // namespace

Effects effects_of(const ir::Function& function) {
  Effects effects;
  ir::Values read;
  ir::Values written;
  ir::walk(function.body, [&](const ir::Op& op) {
    const bool is_atomic = op.code == Opcode::Atomic || op.code == Opcode::AtomicCas;
    if (is_atomic || op.code == Opcode::Load) read.push_back(op.operands[0]);
    if (is_atomic || op.code == Opcode::Store) {
      written.push_back(op.operands[0]);
      ++effects.write_count;
    }
    if (op.code == Opcode::InlineAsm) {
      // Assembly may use any operand as an address, even if it claims to be pure.
      read.insert(read.end(), op.operands.begin(), op.operands.end());
      written.insert(written.end(), op.operands.begin(), op.operands.end());
    }
  });
  const AddressFlow flow(function);
  AddressFlow::Origins targets = flow.origins(std::move(written));
  effects.writes = std::move(targets.parameters);
  effects.writes_elsewhere = targets.memory;
  effects.reads = flow.origins(std::move(read)).parameters;
  return effects;
}

}  // namespace despina::runtime
