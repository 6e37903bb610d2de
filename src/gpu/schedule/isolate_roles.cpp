// Simplifying shares operations between roles, and moves them out of their regions. But a worker
// sees none of the kernel's registers, and its tiles are spread over other warps.

#include <algorithm>
#include <map>
#include <set>

#include "despina/error.h"
#include "gpu/roles.h"
#include "gpu/schedule/schedule.h"
#include "ir/authored.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

class RoleIsolator {
 public:
  RoleIsolator(Function& function, const Definitions& outside, Values& captures)
      : function_(function), outside_(outside), captures_(captures) {}

  void run(Region& role) {
    for (const Value parameter : function_.body.arguments) own_[parameter] = parameter;
    walk(role, [&](Op& op) {
      for (Value& operand : op.operands) operand = own_version(operand, op.location);
      for (const Value result : op.results) own_[result] = result;
      for (const Region& inner : op.regions) {
        for (const Value argument : inner.arguments) own_[argument] = argument;
      }
    });
    role.ops.insert(role.ops.begin(), prologue_.begin(), prologue_.end());
  }

 private:
  /// Any scalar that it takes can be captured, if need be.
  bool can_repeat(Value value) {
    const Op* op = outside_[value.id];
    if (op == nullptr || !has(op->code, Pure) || !op->regions.empty()) return false;
    if (repeatable_.contains(value)) return true;
    const bool can = std::ranges::all_of(op->operands, [&](Value operand) {
      return !function_.type(operand).is_in_registers() || can_repeat(operand);
    });
    if (can) repeatable_.insert(value);
    return can;
  }

  Value own_version(Value value, Location location) {
    if (const auto found = own_.find(value); found != own_.end()) return found->second;
    if (function_.type(value).kind() == Kind::Words) return value;
    if (outside_[value.id] != nullptr && outside_[value.id]->code == Opcode::TmemAlloc)
      return value;
    if (!can_repeat(value)) return own_[value] = capture(value, location);
    Op copy = *outside_[value.id];
    for (Value& operand : copy.operands) operand = own_version(operand, location);
    for (Value& result : copy.results) {
      const Value fresh = function_.new_value(function_.type(result));
      own_[result] = fresh;
      result = fresh;
    }
    prologue_.push_back(std::move(copy));
    return own_.at(value);
  }

  Value capture(Value value, Location location) {
    if (function_.type(value).is_tile()) {
      throw CompileError("worker warps cannot take a tile from outside; pass it in shared memory",
                         function_.frames(location));
    }
    const int64_t number = std::ranges::find(captures_, value) - captures_.begin();
    if (number == std::ssize(captures_)) captures_.push_back(value);
    const Value captured = function_.new_value(function_.type(value));
    prologue_.push_back({Opcode::Captured, location, {}, {captured}, {number}});
    return captured;
  }

  Function& function_;
  const Definitions& outside_;
  Values& captures_;
  std::map<Value, Value> own_;
  std::set<Value> repeatable_;
  std::vector<Op> prologue_;
};

/// The first word tells the workers which Fork to run, and the others hold what they capture.
void add_mailbox(Function& function, size_t captures, Location location) {
  const Value words =
      function.new_value(Type::counted(Kind::Words, static_cast<int>(captures) + 1));
  walk(function.body, [&](Op& op) {
    if (op.code == Opcode::Fork) op.operands.insert(op.operands.begin(), words);
  });
  std::vector<Op>& ops = function.body.ops;
  const Op keep{Opcode::Keep, location, {words}};
  const Op alloc{Opcode::Alloc, location, {}, {words}, {}, "the arguments of worker warps"};
  ops.insert(ops.end() - 1, keep);
  ops.insert(ops.begin(), {alloc, keep});
}

void count_workers(Function& function, const Context& context) {
  constexpr int kMostThreads = 1024;
  constexpr int kRegisterStep = 8;
  int warps = 0;
  bool moves_registers = false;
  for (const Op* fork : forks_of(function)) {
    for (const WorkerRole& role : roles_of(function, *fork)) {
      warps = std::max(warps, role.end_warp());
      moves_registers |= role.registers != 0 && context.target.capability >= 90;
    }
  }
  // Only a whole warp group can pass registers on.
  if (moves_registers) warps = (warps + kGroupWarps - 1) / kGroupWarps * kGroupWarps;
  const int threads = warps * function.block.lanes();
  if (threads > kMostThreads) {
    throw OutOfResources("threads", threads, kMostThreads, "Use fewer worker warps.");
  }
  function.producer_threads = threads - function.block.threads();
  if (!moves_registers) return;
  const int asked = context.options.max_registers;
  const int most = std::min(kRegisterFile / threads, asked != 0 ? asked : kMostRegisters + 1);
  function.registers = most / kRegisterStep * kRegisterStep;
}

}  // namespace

void isolate_roles(Function& function, const Context& context) {
  if (context.target.wgmma) function.registers = context.options.max_registers;
  if (forks_of(function).empty()) return;
  const Function before = function;
  const Definitions outside = definitions(before);
  size_t most_captures = 0;
  walk(function.body, [&](Op& op) {
    if (op.code != Opcode::Fork) return;
    for (Region& role : op.regions) RoleIsolator(function, outside, op.operands).run(role);
    most_captures = std::max(most_captures, op.operands.size());
  });
  if (most_captures != 0 || !forks_once(function)) {
    add_mailbox(function, most_captures, forks_of(function).front()->location);
  }
  count_workers(function, context);
  opt::remove_dead_code(function);
}

}  // namespace despina::gpu
