#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "gpu/buffers.h"
#include "gpu/mma/mma.h"
#include "gpu/schedule/schedule.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// The results of wgmmas that may still be running, in one region.
class Running {
 public:
  void start(Value result) { results_.push_back({result, ++started_}); }
  /// For a value that a wgmma before all that this region starts is computing.
  void inherit(Value result) { results_.push_back({result, started_}); }

  /// How many wgmmas may go on running once `value` is ready; negative if it is ready already.
  int allowed_for(Value value) const {
    const auto found = std::ranges::find(results_, value, &Entry::value);
    return found == results_.end() ? -1 : started_ - found->number;
  }

  void forget(Value value) {
    std::erase_if(results_, [&](const Entry& entry) { return entry.value == value; });
  }

  /// Removes and returns the results that are ready when at most `allowed` wgmmas are running.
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

/// One with a coarse limit adds up its own partial sums, and so waits by itself.
bool can_run_on(const Op& op) {
  return is_async_mma(op) && op.attribute(kMmaCoarseLimit) == 0;
}

class WaitPlacer {
 public:
  WaitPlacer(Function& function, const Tuning& tuning)
      : function_(function),
        tuning_(tuning),
        uses_(use_counts(function)),
        ready_(function.types.size()) {
    const Definitions defined = definitions(function);
    walk(function.body, [&](const Op& op) {
      if (!can_run_on(op)) return;
      for (const Value operand : std::span(op.operands).first(2)) {
        if (function.type(operand).kind() != Kind::View) continue;
        buffers_.emplace(operand,
                         *buffer_operand(function, *view_source(function, defined, operand)));
      }
    });
  }

  void place(Region& region, Running running) {
    std::vector<Op> ops;
    Values crossing;
    std::set<Value> filled;
    for (Op& op : region.ops) {
      if (op.code == Opcode::MmaWait) {
        ops.push_back(wait(running, op.attribute<int>(0), op.location));
        std::ranges::copy(op.operands, std::back_inserter(ops.back().operands));
        continue;
      }
      if (fills_own_buffer(op)) {
        make_room(filled, running, op.location, ops);
        filled.insert(*buffer_operand(function_, op));
      }
      if (const int allowed = allowed_before(op, running, crossing); allowed >= 0) {
        ops.push_back(wait(running, allowed, op.location));
      }
      for (Value& operand : op.operands) {
        if (ready_[operand.id]) operand = ready_[operand.id];
      }
      if (can_run_on(op)) start(op, running);
      if (can_run_on(op) && op.attribute<bool>(kMmaCrosses)) crossing.push_back(op.result());
      for (Region& inner : op.regions) place(inner, carry_crossing(op, inner, running, ops));
      if (op.code == Opcode::For) yield_as_carried(op);
      ops.push_back(std::move(op));
    }
    region.ops = std::move(ops);
  }

 private:
  void make_pending(Value sums) {
    function_.types[sums.id] = function_.type(sums).as(Kind::Pending);
  }

  void start(Op& mma, Running& running) {
    mma.code = Opcode::MmaAsync;
    make_pending(mma.result());
    running.forget(mma.operands[2]);
    running.start(mma.result());
    read_by_latest_.clear();
    for (const Value operand : mma.operands) {
      if (buffers_.contains(operand)) read_by_latest_.insert(buffers_.at(operand));
    }
    being_read_.insert(read_by_latest_.begin(), read_by_latest_.end());
  }

  bool fills_own_buffer(const Op& op) const {
    return (op.code == Opcode::SharedStore || op.code == Opcode::CopyAsync) &&
           function_.type(*buffer_operand(function_, op)).count() == 1;
  }

  /// An unrolled loop over K fills new buffers at each step. A chain of wgmmas that nothing waits
  /// for would keep them all.
  void make_room(const std::set<Value>& filled, Running& running, Location location,
                 std::vector<Op>& ops) {
    const auto is_too_much = [&](const std::set<Value>& buffers) {
      int64_t bytes = 0;
      for (const Value buffer : buffers) {
        if (filled.contains(buffer)) bytes += bytes_of(function_.type(buffer));
      }
      return bytes > tuning_.most_unawaited_bytes;
    };
    if (running.results().empty() || !is_too_much(being_read_)) return;
    const bool keeps_latest = !is_too_much(read_by_latest_);
    ops.push_back(wait(running, keeps_latest ? 1 : 0, location));
    if (keeps_latest) being_read_ = read_by_latest_;
  }

  /// How many wgmmas may be running when `op` starts, or a negative number for any.
  int allowed_before(const Op& op, const Running& running, const Values& crossing) const {
    Values needed = op.operands;
    if (op.code == Opcode::Yield || op.code == Opcode::Exit || may_touch_results(op, running)) {
      needed = running.results();
    }
    if (op.code == Opcode::Yield) {
      std::erase_if(needed, [&](Value value) { return std::ranges::count(crossing, value) != 0; });
    }
    // Tensor cores add to a sum that they are still computing in the right order.
    if (can_run_on(op) && uses_[needed[2].id] == 1) needed.erase(needed.begin() + 2);
    int allowed = -1;
    for (const Value value : needed) {
      const int own = running.allowed_for(value);
      if (own >= 0 && (allowed < 0 || own < allowed)) allowed = own;
    }
    return allowed;
  }

  /// A branch that works TMA is the one control operation that wgmmas may outlast.
  static bool may_touch_results(const Op& op, const Running& running) {
    if (!has(op.code, Control)) return false;
    if (op.code != Opcode::If && op.code != Opcode::FirstWarp) return true;
    bool copies = false;
    bool interferes = false;
    const auto is_running = [&](Value value) { return running.allowed_for(value) >= 0; };
    for (const Region& region : op.regions) {
      walk(region, [&](const Op& inner) {
        copies |= inner.code == Opcode::TmaLoad || inner.code == Opcode::TmaStore;
        interferes |= is_mma(inner) || inner.code == Opcode::Exit ||
                      std::ranges::any_of(inner.operands, is_running);
      });
    }
    return interferes || !copies;
  }

  /// Replaces `sums` by the result of the MmaBegin that it returns.
  Op begin(Value& sums, Location location) {
    const Value begun = function_.new_value(function_.type(sums).as(Kind::Pending));
    return {Opcode::MmaBegin, location, {std::exchange(sums, begun)}, {begun}};
  }

  /// Sums that may cross have been waited for all the same, if a later wgmma's were needed.
  void yield_as_carried(Op& loop) {
    Region& body = loop.regions[0];
    for (size_t i = 0; i < loop.results.size(); ++i) {
      if (function_.type(body.yielded()[i]).kind() == function_.type(loop.results[i]).kind())
        continue;
      Op begun = begin(body.yielded()[i], loop.location);
      body.ops.insert(body.ops.end() - 1, std::move(begun));
    }
  }

  /// Makes a loop carry the sums that cross its iterations as pending, and returns those that are
  /// running when an iteration starts.
  Running carry_crossing(Op& loop, const Region& body, Running& outside, std::vector<Op>& before) {
    Running inherited;
    for (const Op& op : body.ops) {
      if (!can_run_on(op) || !op.attribute<bool>(kMmaCrosses)) continue;
      const size_t i = std::ranges::find(body.yielded(), op.result()) - body.yielded().begin();
      make_pending(body.arguments[i + 1]);
      make_pending(loop.results[i]);
      inherited.inherit(body.arguments[i + 1]);
      outside.inherit(loop.results[i]);
      before.push_back(begin(loop.operands[kLoopBounds + i], loop.location));
    }
    return inherited;
  }

  Op wait(Running& running, int allowed, Location location) {
    Op op{Opcode::MmaWait, location, running.finish(allowed), {}, {allowed}};
    for (const Value sums : op.operands) {
      op.results.push_back(ready_[sums.id] =
                               function_.new_value(function_.type(sums).as(Kind::Plain)));
    }
    op.operands.insert(op.operands.end(), being_read_.begin(), being_read_.end());
    if (allowed == 0) being_read_.clear();
    return op;
  }

  Function& function_;
  const Tuning& tuning_;
  const std::vector<int> uses_;
  /// For each wgmma's result, the value that stands for it after the wait.
  Values ready_;
  std::map<Value, Value> buffers_;  ///< For each view that a wgmma takes.
  std::set<Value> being_read_;      ///< Since the last full wait, in the order of the text.
  std::set<Value> read_by_latest_;
};

}  // namespace

void place_waits(Function& function, const Context& context) {
  if (contains(function.body, can_run_on))
    WaitPlacer(function, context.tuning()).place(function.body, {});
}

}  // namespace despina::gpu
