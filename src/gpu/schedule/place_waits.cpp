#include <algorithm>

#include "gpu/mma/mma.h"
#include "gpu/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// The results of dots that may still be running, in one region.
class Running {
 public:
  void start(Value result) { results_.push_back({result, ++started_}); }
  /// For a value that a dot before all that this region starts is computing.
  void inherit(Value result) { results_.push_back({result, started_}); }

  /// How many dots may go on running once `value` is ready; negative if it is ready already.
  int allowed_for(Value value) const {
    const auto found = std::ranges::find(results_, value, &Entry::value);
    return found == results_.end() ? -1 : started_ - found->number;
  }

  void forget(Value value) {
    std::erase_if(results_, [&](const Entry& entry) { return entry.value == value; });
  }

  /// Removes and returns the results that are ready when at most `allowed` dots are running.
  Values finish(int allowed) {
    Values ready;
    for (const Entry& entry : results_) {
      if (entry.number <= started_ - allowed) ready.push_back(entry.value);
    }
    for (const Value value : ready) forget(value);
    return ready;
  }

  Values results() const {
    Values all;
    for (const Entry& entry : results_) all.push_back(entry.value);
    return all;
  }

 private:
  struct Entry {
    Value value;
    int number;
  };

  std::vector<Entry> results_;
  int started_ = 0;
};

class WaitPlacer {
 public:
  explicit WaitPlacer(Function& function)
      : function_(function), uses_(use_counts(function)), ready_(function.types.size()) {}

  void place(Region& region, Running running) {
    std::vector<Op> ops;
    Values crossing;
    for (Op& op : region.ops) {
      if (op.code == Opcode::WgmmaWait) {
        ops.push_back(wait(running, op.attribute<int>(0), op.location));
        continue;
      }
      if (const int allowed = allowed_before(op, running, crossing); allowed >= 0) {
        ops.push_back(wait(running, allowed, op.location));
      }
      for (Value& operand : op.operands) {
        if (ready_[operand.id]) operand = ready_[operand.id];
      }
      if (is_wgmma(op) && op.attribute(kDotCoarseLimit) == 0) {
        running.forget(op.operands[2]);
        running.start(op.result());
        if (op.attribute<bool>(kDotCrosses)) crossing.push_back(op.result());
      }
      place_inside(op, running);
      ops.push_back(std::move(op));
    }
    region.ops = std::move(ops);
  }

 private:
  /// How many dots may be running when `op` starts, or a negative number for any.
  int allowed_before(const Op& op, const Running& running, const Values& crossing) const {
    Values needed = op.operands;
    if (op.code == Opcode::Yield || op.code == Opcode::Exit || may_touch_results(op, running)) {
      needed = running.results();
    }
    if (op.code == Opcode::Yield) {
      std::erase_if(needed, [&](Value value) { return std::ranges::count(crossing, value) != 0; });
    }
    // Tensor cores add to a sum that they are still computing in the right order.
    if (is_wgmma(op) && op.attribute(kDotCoarseLimit) == 0 && uses_[needed[2].id] == 1) {
      needed.pop_back();
    }
    int allowed = -1;
    for (const Value value : needed) {
      const int own = running.allowed_for(value);
      if (own >= 0 && (allowed < 0 || own < allowed)) allowed = own;
    }
    return allowed;
  }

  /// A branch that works the copy engine is the one control operation that dots may outlast.
  static bool may_touch_results(const Op& op, const Running& running) {
    if (!has(op.code, Control)) return false;
    if (op.code != Opcode::If) return true;
    bool copies = false;
    bool interferes = false;
    const auto is_running = [&](Value value) { return running.allowed_for(value) >= 0; };
    for (const Region& region : op.regions) {
      walk(region, [&](const Op& inner) {
        copies |= inner.code == Opcode::TensorLoad || inner.code == Opcode::TensorStore;
        interferes |= inner.code == Opcode::Dot || inner.code == Opcode::Exit ||
                      std::ranges::any_of(inner.operands, is_running);
      });
    }
    return interferes || !copies;
  }

  void place_inside(Op& op, Running& outside) {
    for (Region& region : op.regions) {
      Running inherited;
      for (const Op& inner : region.ops) {
        if (!is_wgmma(inner) || !inner.attribute<bool>(kDotCrosses)) continue;
        const size_t i =
            std::ranges::find(region.yielded(), inner.result()) - region.yielded().begin();
        inherited.inherit(region.arguments[i + 1]);
        outside.inherit(op.results[i]);
      }
      place(region, inherited);
    }
  }

  Op wait(Running& running, int allowed, Location location) {
    Op op{Opcode::WgmmaWait, location, running.finish(allowed), {}, {allowed}};
    for (const Value operand : op.operands) {
      op.results.push_back(ready_[operand.id] = function_.new_value(function_.type(operand)));
    }
    return op;
  }

  Function& function_;
  const std::vector<int> uses_;
  /// For each dot's result, the value that stands for it after the wait.
  Values ready_;
};

}  // namespace

void place_waits(Function& function) {
  WaitPlacer(function).place(function.body, {});
}

}  // namespace despina::gpu
