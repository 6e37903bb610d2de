// A product or a copy by tcgen05 is over once a thread has waited for an mbarrier to which it was
// committed. Which phase a wait is for shows only at run time.

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "gpu/queries.h"
#include "gpu/roles.h"
#include "gpu/schedule/schedule.h"
#include "ir/authored.h"

namespace despina::gpu {

using namespace ir;

namespace {

class CommitKeeper {
 public:
  explicit CommitKeeper(const Function& function)
      : holders_(function.types.size()), is_true_(function.types.size()) {
    walk(function.body, [&](const Op& op) {
      if (is_window(op.code)) holders_[op.result().id] = op.operands[0];
      if (op.code == Opcode::Stage) holders_[op.result().id] = holders_[op.operands[0].id];
      if (op.code == Opcode::Constant) is_true_[op.result().id] = op.attribute(0) != 0;
    });
  }

  void visit(Region& region) {
    std::vector<Op> ops;
    for (Op& op : region.ops) {
      if (op.code != Opcode::Fork) {
        for (Region& inner : op.regions) visit_optional(inner);
      }
      if (op.code == Opcode::TmemMultiply || op.code == Opcode::TmemCopy) note_start(op);
      const std::set<Value> kept = op.code == Opcode::Signal ? follow(op) : std::set<Value>{};
      const Location location = op.location;
      ops.push_back(std::move(op));
      for (const Value each : kept) ops.push_back({Opcode::Keep, location, {each}});
    }
    region.ops = std::move(ops);
  }

  bool has_started_any() const { return started_ != 0; }
  bool has_any_running() const { return !running_.empty(); }

 private:
  /// One operation that may not have ended.
  struct Work {
    Values holders;
    std::set<Value> told;  ///< The words of all mbarriers that may hear of its end.
    std::set<std::pair<Value, Value>> surely_told;  ///< Words and offsets.
  };

  /// What a branch or a loop commits and waits for, of earlier work, it may never do.
  void visit_optional(Region& region) {
    const std::map<int, Work> before = running_;
    visit(region);
    for (const auto& [number, work] : before) {
      running_.try_emplace(number, work).first->second.surely_told = work.surely_told;
    }
  }

  void note_start(const Op& op) {
    Work& work = running_[started_++];
    for (const Value operand : op.operands) {
      if (holders_[operand.id]) work.holders.push_back(holders_[operand.id]);
    }
  }

  /// Returns what must last until this signal.
  std::set<Value> follow(const Op& signal) {
    const auto kind = signal.attribute<SignalKind>(0);
    const std::pair mbarrier(signal.operands[0], signal.operands[1]);
    const bool is_sure = is_true_[signal.operands[2].id];
    std::set<Value> kept;
    for (auto& [number, work] : running_) {
      if (kind == SignalKind::Commit) work.told.insert(mbarrier.first);
      if (kind == SignalKind::Commit && is_sure) work.surely_told.insert(mbarrier);
      if (kind == SignalKind::Wait && work.told.contains(mbarrier.first)) {
        kept.insert(work.holders.begin(), work.holders.end());
      }
    }
    // A wait for an earlier phase of the very mbarrier would hang if the commit came first.
    if (kind == SignalKind::Wait && is_sure) {
      std::erase_if(running_,
                    [&](const auto& entry) { return entry.second.surely_told.contains(mbarrier); });
    }
    return kept;
  }

  Values holders_;  ///< The words or columns of each window and view.
  std::vector<bool> is_true_;
  std::map<int, Work> running_;
  int started_ = 0;
};

}  // namespace

void add_tcgen05_wait(Function& function, std::vector<Op>& ops, Value words, int64_t offset,
                      Location location) {
  const auto constant = [&](Scalar scalar, int64_t number) {
    ops.push_back({Opcode::Constant, location, {}, {function.new_value(scalar)}, {number}});
    return ops.back().result();
  };
  const Values operands = {words, constant(Scalar::I32, offset), constant(Scalar::I1, 1),
                           constant(Scalar::I32, 0)};
  using enum SignalKind;
  for (const SignalKind kind : {Init, Commit, Wait, Invalidate}) {
    ops.push_back({Opcode::Signal, location, operands, {}, {static_cast<int>(kind), kind == Init}});
  }
}

bool may_leave_tcgen05_running(const Function& function, Region role) {
  CommitKeeper keeper(function);
  keeper.visit(role);
  return keeper.has_any_running() || (keeper.has_started_any() && contains(role, Opcode::Exit));
}

void keep_until_commits(Function& function, const Context& /*context*/) {
  if (!contains(function.body, Opcode::TmemAlloc)) return;
  for_each_role(function, [&] { CommitKeeper(function).visit(function.body); });
}

}  // namespace despina::gpu
