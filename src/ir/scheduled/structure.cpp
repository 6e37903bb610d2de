#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "ir/scheduled/rules.h"

namespace despina::ir {
namespace {

/// Who runs a region.
enum class Warps : uint8_t { All, First, Producer };

bool needs_one_warp(Opcode code) {
  return code == Opcode::TmaLoad || code == Opcode::TmaStore || code == Opcode::TmaPrefetch ||
         code == Opcode::PipeExpect || code == Opcode::TmemMma || code == Opcode::TmemCommit ||
         code == Opcode::PipeCommit;
}

bool is_barrier(Opcode code) {
  return code == Opcode::Barrier || code == Opcode::SyncShared;
}

class StructureRules {
 public:
  explicit StructureRules(const Function& function)
      : function_(function), definitions_(definitions(function)), uses_(use_counts(function)) {}

  Violation violation() {
    visit(function_.body, Warps::All, false);
    for (const Op* wait : waits_) {
      require(arrivals_.contains({wait->operands[0], wait->attribute(0)}), *wait,
              "no warp arrives at this mbarrier");
    }
    return found_;
  }

 private:
  void require(bool holds, const Op& op, std::string_view reason) {
    if (!holds && found_.reason.empty()) found_ = {reason, &op};
  }

  void visit(const Region& region, Warps warps, bool takes_turns) {
    for (const Op& op : region.ops) {
      require(warps != Warps::All || !needs_one_warp(op.code), op, "this is for one warp");
      require(warps == Warps::All || !needs_all_warps(op), op, "this needs all the consumer warps");
      require(!takes_turns || !is_barrier(op.code), op, "a barrier would deadlock a ping-pong");
      check_pending(op, op.results);
      if (op.code == Opcode::MbarrierWait) waits_.push_back(&op);
      if (op.code == Opcode::MbarrierArrive || op.code == Opcode::TmemCommit) {
        arrivals_.emplace(op.operands[0], op.attribute(0));
      }
      if (op.code == Opcode::Specialise) check_roles(op, region);
      for (const Region& inner : op.regions) {
        check_pending(op, inner.arguments);
        visit(inner, warps_of(op, inner, warps), takes_turns || role_of(op) == LoopRole::PingPong);
      }
    }
  }

  static Warps warps_of(const Op& op, const Region& region, Warps outside) {
    if (op.code == Opcode::Specialise && &region != &op.regions.back()) return Warps::Producer;
    return op.code == Opcode::FirstWarp ? Warps::First : outside;
  }

  bool needs_all_warps(const Op& op) const {
    const bool takes_scratch = own_operands(function_, op).size() != op.operands.size();
    return takes_scratch || is_barrier(op.code) || is_product(op.code) ||
           op.code == Opcode::SharedStore || op.code == Opcode::CopyAsync ||
           op.code == Opcode::PipeRelease || op.code == Opcode::FirstWarp ||
           op.code == Opcode::TmemLoad || op.code == Opcode::TmemStore;
  }

  void check_pending(const Op& op, const Values& defined) {
    for (const Value value : defined) {
      require(function_.type(value).kind() != Kind::Pending || uses_[value.id] == 1, op,
              "pending sums have exactly one use");
    }
  }

  void check_roles(const Op& roles, const Region& region) {
    require(&region == &function_.body && &roles == &region.ops.end()[-2], roles,
            "it is the last operation of the kernel");
    require(function_.producer_threads > 0, roles, "the kernel has no producer warps");
    const std::vector<const Op*> producers = scheduled_loops(roles.regions[0]);
    const std::vector<const Op*> consumers = scheduled_loops(roles.regions[1]);
    for (size_t i = 0; i < producers.size(); ++i) {
      require(i < consumers.size() && have_equal_bounds(*producers[i], *consumers[i]),
              *producers[i], "the consumers' loop has other bounds");
    }
    if (roles.regions.size() == 2 || producers.empty() || !is_tile_loop(*producers[0])) return;
    // Those were the multiplier's. The consumers have only the loop around them.
    const std::vector<const Op*> last = scheduled_loops(roles.regions.back());
    require(!last.empty() && have_equal_bounds(*producers[0], *last[0]), *producers[0],
            "the consumers' loop has other bounds");
  }

  /// Those that take steps along the roles' pipe, and the loop around them.
  static std::vector<const Op*> scheduled_loops(const Region& region) {
    std::vector<const Op*> loops;
    walk(region, [&](const Op& op) {
      const auto is_step = [&](const Op& inner) {
        return inner.code == Opcode::PipeAcquire || inner.code == Opcode::PipeWait;
      };
      if (is_tile_loop(op)) loops.push_back(&op);
      if (!is_pipelined(op)) return;
      const auto step = std::ranges::find_if(op.regions[0].ops, is_step);
      const auto makes_its_pipe = [&] {
        bool found = false;
        walk(region, [&](const Op& any) { found |= any.results == Values{step->operands[0]}; });
        return found;
      };
      if (step != op.regions[0].ops.end() && !makes_its_pipe()) loops.push_back(&op);
    });
    return loops;
  }

  /// Each role computes them for itself. What loops and branches give is taken on trust.
  bool have_equal_bounds(const Op& first, const Op& second) const {
    std::vector<std::pair<Value, Value>> open;
    for (size_t i = 0; i < kLoopBounds; ++i)
      open.emplace_back(first.operands[i], second.operands[i]);
    std::set<std::pair<Value, Value>> seen;
    const auto is_parameter = [&](Value value) {
      return std::ranges::count(function_.body.arguments, value) != 0;
    };
    while (!open.empty()) {
      const auto [a, b] = open.back();
      open.pop_back();
      if (a == b || !seen.emplace(a, b).second) continue;
      const Op* x = definitions_[a.id];
      const Op* y = definitions_[b.id];
      if (is_parameter(a) || is_parameter(b) || (x == nullptr) != (y == nullptr)) return false;
      if (x == nullptr || (x->code == y->code && !x->regions.empty())) continue;
      if (x->code != y->code || x->attributes != y->attributes ||
          x->operands.size() != y->operands.size()) {
        return false;
      }
      for (size_t i = 0; i < x->operands.size(); ++i)
        open.emplace_back(x->operands[i], y->operands[i]);
    }
    return true;
  }

  const Function& function_;
  const std::vector<const Op*> definitions_;
  const std::vector<int> uses_;
  std::vector<const Op*> waits_;
  std::set<std::pair<Value, int64_t>> arrivals_;
  Violation found_;
};

}  // namespace

Violation structure_violation(const Function& function) {
  return StructureRules(function).violation();
}

}  // namespace despina::ir
