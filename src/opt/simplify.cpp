#include <algorithm>
#include <map>

#include "ir/rewriter.h"
#include "opt/passes.h"

namespace despina::opt {

using namespace ir;

namespace {

class Simplifier final : public Rewriter {
 public:
  explicit Simplifier(Function& function) : Rewriter(function), uses_(use_counts(function)) {}

 private:
  void rewrite(const Op& op) override {
    switch (op.code) {
      case Opcode::If: return rewrite_branch(op);
      case Opcode::For: return rewrite_loop(op);
      case Opcode::Hint: return rewrite_hint(op);
      case Opcode::Add:
      case Opcode::FAdd: return rewrite_sum(op);
      case Opcode::Reduce:
      case Opcode::Scan:
        ++combiner_depth_;
        copy(op);
        --combiner_depth_;
        return;
      case Opcode::Assert:
      case Opcode::Assume:
        if (out.constant_of(renamed(op.operands[0])).value_or(0) == 0) copy(op);
        return;
      default: return copy(op);
    }
  }

  void enter(const Region& /*region*/) override { unhinted_.emplace_back(); }

  void leave(const Region& /*region*/) override {
    for (const auto& [old, fresh] : unhinted_.back()) bind(old, fresh);
    unhinted_.pop_back();
  }

  /// A hint that stands alone as a statement applies to the later uses in its region. One about a
  /// parameter or a loop's variable does not, since Triton lets those be false.
  void rewrite_hint(const Op& op) {
    copy(op);
    if (uses_[op.result().id] != 0) return;
    Value subject = op.operands[0];
    while (const Op* inner = defined_by(subject, Opcode::Hint)) subject = inner->operands[0];
    if (definitions[subject.id] == nullptr) return;
    unhinted_.back().try_emplace(subject, renamed(subject));
    bind(subject, renamed(op.result()));
  }

  /// As in Triton, a hint about a carried value holds for the value that the loop starts with.
  Values with_hinted_starts(const Op& loop) {
    const Region& body = loop.regions[0];
    const auto carried = std::span(body.arguments).subspan(1);
    Values operands = renamed(loop.operands);
    for (const Op& op : body.ops) {
      if (op.code != Opcode::Hint) continue;
      const auto subject = std::ranges::find(carried, op.operands[0]);
      if (subject == carried.end()) continue;
      Value& start = operands[kLoopBounds + (subject - carried.begin())];
      start = out.make(Opcode::Hint, out.type(start), {start}, op.attributes);
    }
    return operands;
  }

  void rewrite_branch(const Op& op) {
    const Value condition = renamed(op.operands[0]);
    if (const auto known = out.constant_of(condition)) {
      return bind(op.results, inline_region(op.regions[*known != 0 ? 0 : 1], {}));
    }
    if (!is_cheap(op.regions[0]) || !is_cheap(op.regions[1])) return copy(op);
    const Values taken = inline_region(op.regions[0], {});
    const Values other = inline_region(op.regions[1], {});
    for (size_t i = 0; i < taken.size(); ++i) {
      const Value chosen = out.broadcast(condition, out.type(taken[i]));
      bind(op.results[i], out.select(chosen, taken[i], other[i]));
    }
  }

  /// Whether running the region needlessly costs less than a branch. In a combiner each thread
  /// would branch its own way, so there any pure scalar code does.
  bool is_cheap(const Region& region) const {
    constexpr size_t kFewOperations = 8;
    if (combiner_depth_ == 0 && region.ops.size() > kFewOperations) return false;
    const auto is_tile = [&](Value value) { return function.type(value).is_tile(); };
    return std::ranges::all_of(region.ops, [&](const Op& op) {
      if (std::ranges::any_of(op.operands, is_tile)) return false;
      if (op.code == Opcode::If) return is_cheap(op.regions[0]) && is_cheap(op.regions[1]);
      return op.code == Opcode::Yield || has(op.code, Pure);
    });
  }

  void rewrite_loop(const Op& op) {
    const Values operands = renamed(op.operands);
    const auto start = out.constant_of(operands[0]);
    const auto stop = out.constant_of(operands[1]);
    const auto step = out.constant_of(operands[2]);
    Values carried(operands.begin() + kLoopBounds, operands.end());
    if (!start || !stop || !step) return copy_loop(op);
    const bool down = op.attribute<bool>(kLoopCountsDown);
    if (down ? *start <= *stop : *start >= *stop) return bind(op.results, carried);
    int64_t second = 0;
    const bool runs_once = __builtin_add_overflow(*start, *step, &second) ||
                           (down ? second <= *stop : second >= *stop);
    if (!runs_once) return copy_loop(op);
    carried.insert(carried.begin(), operands[0]);
    bind(op.results, inline_region(op.regions[0], carried));
  }

  /// Uses the initial value wherever the loop carries one unchanged.
  void copy_loop(const Op& op) {
    const Region& body = op.regions[0];
    const Values operands = with_hinted_starts(op);
    const auto is_unchanged = [&](size_t i) { return body.yielded()[i] == body.arguments[i + 1]; };
    Values arguments = out.open_region(Folder::RegionKind::Loop, out.types_of(body.arguments));
    for (size_t i = 0; i < op.results.size(); ++i) {
      if (is_unchanged(i)) arguments[i + 1] = operands[kLoopBounds + i];
    }
    Op loop{.code = Opcode::For, .operands = operands, .attributes = op.attributes};
    loop.regions.push_back(out.close_region(inline_region(body, arguments)));
    out.set_location(op.location);
    const Values results = out.add(std::move(loop), out.types_of(op.results));
    for (size_t i = 0; i < results.size(); ++i) {
      bind(op.results[i], is_unchanged(i) ? operands[kLoopBounds + i] : results[i]);
    }
  }

  void rewrite_sum(const Op& op) {
    for (size_t side = 0; side < 2; ++side) {
      const Op* dot = defined_by(op.operands[side], Opcode::Dot);
      if (dot == nullptr || !may_accumulate(*dot)) continue;
      Values operands = renamed(dot->operands);
      operands[2] = renamed(op.operands[1 - side]);
      out.set_location(dot->location);
      return bind(op.result(),
                  out.make(Opcode::Dot, function.type(op.result()), operands, dot->attributes));
    }
    copy(op);
  }

  /// Tensor cores sum 8-bit floats coarsely, and kernels add outside the dot to avoid just that.
  bool may_accumulate(const Op& dot) const {
    const Scalar operand = function.scalar(dot.operands[0]);
    const bool is_coarse = is_float(operand) && bit_width(operand) == 8;
    const Values factors = {renamed(dot.operands[0]), renamed(dot.operands[1])};
    return uses_[dot.result().id] == 1 && !is_coarse &&
           out.constant_of(renamed(dot.operands[2])) == 0 &&
           out.invariant_depth(factors) == out.depth();
  }

  const std::vector<int> uses_;
  /// For each open region, what the values that it has hinted stood for before.
  std::vector<std::map<Value, Value>> unhinted_;
  int combiner_depth_ = 0;
};

}  // namespace

void simplify(Function& function) {
  Simplifier(function).run();
}

}  // namespace despina::opt
