// A program holds its columns only from its first use of them to its last, since other programs on
// its multiprocessor may be waiting for them.

#include <algorithm>
#include <map>
#include <set>

#include "despina/error.h"
#include "gpu/layout/layout.h"
#include "gpu/queries.h"
#include "gpu/schedule/schedule.h"
#include "gpu/tensor_memory.h"
#include "ir/authored.h"

namespace despina::gpu {

using namespace ir;

namespace {

bool reaches_tensor_memory(const Function& function, const Op& op) {
  const auto reaches = [&](const Op& inner) { return reaches_tensor_memory(function, inner); };
  const auto holds_any = [&](const Region& region) {
    return std::ranges::any_of(region.ops, reaches);
  };
  // Each block of a pair has it from their first meeting to their last.
  const bool is_meeting_of_pair =
      function.has_pairs && (op.code == Opcode::ClusterWait || op.code == Opcode::ClusterBarrier);
  // A wait ends the use by a product whose sums nobody loads, and a Rejoin that by workers.
  return (op.code >= Opcode::TmemStore && op.code <= Opcode::TmemCommit) ||
         op.code == Opcode::TmemMultiply || op.code == Opcode::TmemCopy ||
         op.code == Opcode::MmaWait || op.code == Opcode::PipeCommit || op.code == Opcode::Rejoin ||
         (op.code == Opcode::Keep && function.type(op.operands[0]).kind() == Kind::Tmem) ||
         is_meeting_of_pair || std::ranges::any_of(op.regions, holds_any);
}

/// An author may start a copy or a product that nothing needs, as in a loop's last turn. It must
/// not write to columns that another program has been given, so its role waits for it.
std::vector<const Region*> roles_to_drain(const Function& function) {
  std::vector<const Region*> roles = {&function.body};
  walk(function.body, [&](const Op& op) {
    if (op.code != Opcode::Fork) return;
    for (const Region& role : op.regions) roles.push_back(&role);
  });
  std::erase_if(roles,
                [&](const Region* role) { return !may_leave_tcgen05_running(function, *role); });
  return roles;
}

/// All of an author's shared memory is words. After the address, each drain has an mbarrier.
Type slot_type(const Function& function, size_t drains) {
  const bool is_authored = contains(function.body, Opcode::Keep);
  return is_authored ? Type::counted(Kind::Words, 1 + static_cast<int>(drains))
                     : Type(Scalar::I32, {4}).shared(1, 0);
}

void add_barrier(std::vector<Op>& ops, Location location) {
  if (ops.empty() || ops.back().code != Opcode::SyncShared) {
    ops.push_back({Opcode::SyncShared, location});
  }
}

class Reserver {
 public:
  Reserver(Function& function, int columns)
      : function_(function),
        columns_(columns),
        drained_(roles_to_drain(function)),
        slot_(function.new_value(slot_type(function, drained_.size()))) {
    find_sharers();
  }

  void run() {
    std::vector<Op>& ops = function_.body.ops;
    const auto roles = std::ranges::find(ops, Opcode::Specialise, &Op::code);
    if (roles == ops.end()) return rewrite(function_.body, false);
    const bool has_multiplier = roles->regions.size() > 2;
    rewrite(roles->regions.back(), has_multiplier);
    if (!has_multiplier) return;
    for (Region& role : std::span(roles->regions).subspan(1)) {
      role.ops.insert(role.ops.begin(), {Opcode::TmemOpen, roles->location, {slot_}});
    }
    const std::vector<Op> reservation = reserving(roles->location);
    ops.insert(roles, reservation.begin(), reservation.end());
  }

 private:
  /// With more than four warps, a word may pass from one to another when its buffer changes.
  void find_sharers() {
    if (function_.block.warps() == 4) return;
    std::map<Value, std::pair<int64_t, int64_t>> extents;
    walk(function_.body, [&](const Op& op) {
      if (op.code != Opcode::TmemAlloc) return;
      const int64_t first = op.attribute(0);
      const int64_t end = first + columns_of(function_.type(op.result()));
      for (const auto& [other, extent] : extents) {
        if (first < extent.second && extent.first < end) sharers_.insert({other, op.result()});
      }
      extents[op.result()] = {first, end};
    });
  }

  std::vector<Op> reserving(Location location) const {
    return {{Opcode::Alloc, location, {}, {slot_}, {}, "the address of tensor memory"},
            {Opcode::TmemReserve, location, {slot_}, {}, {columns_}}};
  }

  void add_drain(const Region& role, std::vector<Op>& ops, Location location) const {
    const auto found = std::ranges::find(drained_, &role);
    if (found == drained_.end()) return;
    const int64_t offset = kWordsBytes * (found - drained_.begin() + 1);
    add_tcgen05_wait(function_, ops, slot_, offset, location);
  }

  void add_free(std::vector<Op>& ops, Location location) const {
    // A pair's first block writes to the other's columns too, so it drains before they last meet.
    std::vector<Op> drain;
    add_drain(function_.body, drain, location);
    const bool has_met = !ops.empty() && ops.back().code == Opcode::ClusterBarrier;
    ops.insert(ops.end() - (has_met ? 1 : 0), drain.begin(), drain.end());
    add_barrier(ops, location);
    ops.push_back({Opcode::TmemFree, location, {slot_}, {}, {columns_}});
  }

  void rewrite(Region& region, bool is_reserved) {
    std::vector<Op> old = std::move(region.ops);
    std::vector<Op>& ops = region.ops = {};
    const auto reaches = [&](const Op& op) { return reaches_tensor_memory(function_, op); };
    const Op* last = &*std::ranges::find_if(old.rbegin(), old.rend(), reaches);
    bool is_held = is_reserved;
    for (Op& op : old) {
      const Location location = op.location;
      const bool is_last = &op == last;
      if (!is_held && reaches(op)) {
        std::ranges::copy(reserving(location), std::back_inserter(ops));
        add_barrier(ops, location);
        ops.push_back({Opcode::TmemOpen, location, {slot_}});
        is_held = true;
      }
      if (is_held) {
        add_while_held(std::move(op), ops);
      } else {
        ops.push_back(std::move(op));
      }
      if (!is_last) continue;
      add_free(ops, location);
      is_held = false;
    }
  }

  void add_while_held(Op op, std::vector<Op>& ops) const {
    if (op.code == Opcode::Exit) add_free(ops, op.location);
    if (op.code == Opcode::TmemStore && sharers_.contains(op.operands[1])) {
      add_barrier(ops, op.location);
    }
    for (Region& region : op.regions) {
      std::vector<Op> inner;
      if (op.code == Opcode::Fork && contains(region, Opcode::TmemWindow)) {
        inner.push_back({Opcode::TmemOpen, op.location, {slot_}});
      }
      for (Op& each : region.ops) {
        if (each.code == Opcode::Yield) add_drain(region, inner, op.location);
        add_while_held(std::move(each), inner);
      }
      region.ops = std::move(inner);
    }
    ops.push_back(std::move(op));
  }

  Function& function_;
  const int columns_;
  const std::vector<const Region*> drained_;
  const Value slot_;
  std::set<Value> sharers_;
};

}  // namespace

void allocate_tensor_memory(Function& function, const Context& /*context*/) {
  if (!contains(function.body, Opcode::TmemAlloc) || reserved_columns(function) != 0) return;
  const int64_t needed = assign_columns(function);
  if (needed > kTmemColumns && contains(function.body, Opcode::TmemWindow)) {
    throw OutOfResources("tensor memory", needed, kTmemColumns, "It is counted in columns.");
  }
  const auto reaches = [&](const Op& op) { return reaches_tensor_memory(function, op); };
  if (std::ranges::any_of(function.body.ops, reaches)) {
    Reserver(function, granted_columns(needed)).run();
  }
}

}  // namespace despina::gpu
