#include "gpu/distribute/opaque_accesses.h"

#include <algorithm>
#include <utility>

#include "gpu/queries.h"

namespace despina::gpu {

using namespace ir;

namespace {

enum class Variance : uint8_t {
  Uniform,
  Polled,    ///< Each thread read it for itself, so they may disagree for a while.
  ByThread,  ///< It follows from the thread's number.
};

/// How far the threads' copies of each value may differ.
class Divergence {
 public:
  Divergence(const Function& function, const analysis::MemoryOrder& order)
      : function_(function), order_(order), variances_(function.types.size()) {
    while (std::exchange(changed_, false)) walk(function.body, [&](const Op& op) { visit(op); });
  }

  /// That of the values which decide where a loop or branch goes.
  Variance of_control(const Op& op) const {
    switch (op.code) {
      case Opcode::If: return widest(op.operands);
      case Opcode::For: return widest(std::span(op.operands).first(kLoopBounds));
      case Opcode::While: return widest(op.regions[0].yielded());
      default: return Variance::Uniform;
    }
  }

 private:
  Variance widest(std::span<const Value> values) const {
    Variance variance = Variance::Uniform;
    for (const Value value : values) variance = std::max(variance, variances_[value.id]);
    return variance;
  }

  Variance of_assembly(const Op& op) const {
    if (analysis::names_any(op, {"tid", "laneid", "warpid", "lanemask", "elect"})) {
      return Variance::ByThread;
    }
    const bool is_scalar = !op.results.empty() && !function_.type(op.result()).is_tile();
    return is_scalar && !order_.of(op).empty() ? Variance::Polled : Variance::Uniform;
  }

  void visit(const Op& op) {
    if (!has(op.code, Control)) {
      const Variance own = op.code == Opcode::InlineAsm ? of_assembly(op) : Variance::Uniform;
      for (const Value result : op.results) widen(result, std::max(own, widest(op.operands)));
      return;
    }
    const Variance control = of_control(op);
    if (op.code == Opcode::For) widen(op.regions[0].arguments[0], control);
    // In each list the carried values come last.
    for (size_t back = 1; back <= op.results.size(); ++back) {
      const auto at = [&](const Values& values) { return values[values.size() - back]; };
      const Values sources = {at(op.regions.back().yielded()),
                              at(op.code == Opcode::If ? op.regions[0].yielded() : op.operands)};
      const Variance variance = std::max(control, widest(sources));
      widen(at(op.results), variance);
      if (op.code == Opcode::If) continue;
      for (const Region& region : op.regions) widen(at(region.arguments), variance);
    }
  }

  void widen(Value value, Variance variance) {
    changed_ |= variances_[value.id] < variance;
    variances_[value.id] = std::max(variances_[value.id], variance);
  }

  const Function& function_;
  const analysis::MemoryOrder& order_;
  std::vector<Variance> variances_;
  bool changed_ = true;
};

class OpaqueFinder {
 public:
  OpaqueFinder(const Function& function, const analysis::MemoryOrder& order)
      : order_(order), divergence_(function, order) {
    visit(function.body, Variance::Uniform);
  }

  OpaqueAccesses found;

 private:
  /// Returns whether the region holds assembly that reaches memory.
  bool visit(const Region& region, Variance around) {
    bool holds_any = false;
    for (const Op& op : region.ops) {
      const Variance control = divergence_.of_control(op);
      bool holds = op.code == Opcode::InlineAsm && order_.of(op).reads != 0;
      for (const Region& inner : op.regions) holds |= visit(inner, std::max(around, control));
      const bool is_divergent = control == Variance::ByThread && !order_.of(op).empty();
      const bool is_whole = op.regions.empty() || control != Variance::Uniform;
      if (is_divergent) found.divergent.insert(&op);
      if (around == Variance::Uniform && (is_divergent || (holds && is_whole))) {
        found.fenced_in.insert(&op);
      }
      holds_any |= holds || is_divergent;
    }
    return holds_any;
  }

  const analysis::MemoryOrder& order_;
  const Divergence divergence_;
};

}  // namespace

OpaqueAccesses opaque_accesses(const Function& function, const analysis::MemoryOrder& order) {
  if (!contains(function.body, Opcode::InlineAsm)) return {};
  return OpaqueFinder(function, order).found;
}

}  // namespace despina::gpu
