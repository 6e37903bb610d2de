// A program holds its columns only from its first use of them to its last, since other programs on
// its multiprocessor may be waiting for them.

#include <algorithm>
#include <map>
#include <set>

#include "gpu/layout/layout.h"
#include "gpu/queries.h"
#include "gpu/tensor_memory.h"

namespace despina::gpu {

using namespace ir;

namespace {

bool reaches_tensor_memory(const Op& op) {
  const auto holds_any = [](const Region& region) {
    return std::ranges::any_of(region.ops, reaches_tensor_memory);
  };
  // A wait ends the use by a product whose sums nobody loads.
  return (op.code >= Opcode::TmemStore && op.code <= Opcode::TmemCommit) ||
         op.code == Opcode::MmaWait || op.code == Opcode::PipeCommit ||
         // After this, neither block of a pair needs the other's.
         op.code == Opcode::ClusterWait || std::ranges::any_of(op.regions, holds_any);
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
        slot_(function.new_value(Type(Scalar::I32, {4}).shared(1, 0))) {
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

  void add_free(std::vector<Op>& ops, Location location) const {
    add_barrier(ops, location);
    ops.push_back({Opcode::TmemFree, location, {slot_}, {}, {columns_}});
  }

  void rewrite(Region& region, bool is_reserved) {
    std::vector<Op> old = std::move(region.ops);
    std::vector<Op>& ops = region.ops = {};
    const Op* last = &*std::ranges::find_if(old.rbegin(), old.rend(), reaches_tensor_memory);
    bool is_held = is_reserved;
    for (Op& op : old) {
      const Location location = op.location;
      const bool is_last = &op == last;
      if (!is_held && reaches_tensor_memory(op)) {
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
      for (Op& each : region.ops) add_while_held(std::move(each), inner);
      region.ops = std::move(inner);
    }
    ops.push_back(std::move(op));
  }

  Function& function_;
  const int columns_;
  const Value slot_;
  std::set<Value> sharers_;
};

}  // namespace

void allocate_tensor_memory(Function& function, const Context& /*context*/) {
  if (!contains(function.body, Opcode::TmemAlloc) || reserved_columns(function) != 0) return;
  const int columns = granted_columns(assign_columns(function));
  if (std::ranges::any_of(function.body.ops, reaches_tensor_memory))
    Reserver(function, columns).run();
}

}  // namespace despina::gpu
