#include <algorithm>
#include <unordered_map>

#include "gpu/finalise/finalise.h"
#include "gpu/footprint.h"
#include "gpu/queries.h"

namespace despina::gpu {

using namespace ir;

namespace {

struct SharedUse {
  enum class Kind : uint8_t { Read, Write, Add };

  int buffer;
  Kind kind;

  friend bool operator==(const SharedUse&, const SharedUse&) = default;
};

std::vector<SharedUse> shared_uses(const Op& op) {
  using Kind = SharedUse::Kind;
  std::vector<SharedUse> uses;
  const auto add = [&](Kind kind, size_t first, size_t end) {
    for (size_t i = first; i < end; ++i) {
      if (op.attribute(i) >= 0) uses.push_back({op.attribute<int>(i), kind});
    }
  };
  switch (op.code) {
    case Opcode::LoadShared:
    case Opcode::LoadMatrix:
    case Opcode::LoadTransposed:
    case Opcode::TensorStore: add(Kind::Read, 0, 1); break;
    case Opcode::StoreShared:
    case Opcode::StoreMatrix:
    case Opcode::CpAsync:
    case Opcode::TensorLoad:
    case Opcode::TensorDescribe:
    case Opcode::Tcgen05Alloc:
    case Opcode::CancelTry:
    case Opcode::MbarInit:
    case Opcode::MbarInvalidate: add(Kind::Write, 0, 1); break;
    case Opcode::AtomicShared:
    case Opcode::AddShared: add(Kind::Add, 0, 1); break;
    case Opcode::Wgmma: add(Kind::Read, kMmaBufferA, kMmaBufferB + 1); break;
    case Opcode::WgmmaWait: add(Kind::Read, 1, op.attributes.size()); break;
    case Opcode::TensorWait: add(Kind::Read, 2, op.attributes.size()); break;
    case Opcode::CpWait: add(Kind::Write, 1, op.attributes.size()); break;
    default: break;
  }
  return uses;
}

/// Accesses since the last barrier.
struct Pending {
  std::vector<SharedUse> shared;
  std::vector<const Footprint*> loads;
  std::vector<const Footprint*> writes;

  bool empty() const { return shared.empty() && loads.empty() && writes.empty(); }

  void add(const SharedUse& use) {
    if (std::ranges::count(shared, use) == 0) shared.push_back(use);
  }

  void add(const Footprint& access) { (access.only_reads() ? loads : writes).push_back(&access); }

  void add(const Pending& other) {
    for (const SharedUse& use : other.shared) add(use);
    loads.insert(loads.end(), other.loads.begin(), other.loads.end());
    writes.insert(writes.end(), other.writes.begin(), other.writes.end());
  }
};

bool is_wait(const Op& op) {
  return op.code == Opcode::CpWait || op.code == Opcode::WgmmaWait || op.code == Opcode::TensorWait;
}

class BarrierPlacer {
 public:
  explicit BarrierPlacer(const Function& function) : buffers_(function.buffers) {
    walk(function.body, [&](const Op& op) {
      if (op.code == Opcode::GlobalAccess) footprints_.emplace(op.attribute(0), Footprint::of(op));
    });
  }

  /// Orders the region's accesses among themselves, and returns those still pending at its end.
  Pending place(Region& region) const {
    Pending pending;
    std::vector<Op> ops;
    ops.reserve(region.ops.size());
    for (Op& op : region.ops) {
      if (has(op.code, Pure)) {
        ops.push_back(std::move(op));
        continue;
      }
      if (op.code != Opcode::Barrier && clashes(pending, op, true)) {
        ops.insert(ops.begin() + position_before(ops, ops.size()), {Opcode::Barrier, op.location});
        pending = {};
      }
      record(op, pending);
      ops.push_back(std::move(op));
    }
    region.ops = std::move(ops);
    return pending;
  }

 private:
  /// A barrier should not part a Wgmma from its fence.
  static ptrdiff_t position_before(const std::vector<Op>& ops, size_t position) {
    size_t earlier = position;
    while (earlier > 0 && has(ops[earlier - 1].code, Pure)) --earlier;
    const bool follows_fence = earlier > 0 && ops[earlier - 1].code == Opcode::WgmmaFence;
    return static_cast<ptrdiff_t>(follows_fence ? earlier - 1 : position);
  }

  void record(Op& op, Pending& pending) const {
    if (op.code == Opcode::Barrier) pending = {};
    if (op.code == Opcode::GlobalAccess) pending.add(footprints_.at(op.attribute(0)));
    for (const SharedUse& use : shared_uses(op)) pending.add(use);
    if (op.regions.empty()) return;

    Pending inside;
    for (Region& region : op.regions) inside.add(place(region));
    if (op.code != Opcode::If) {
      for (Region& region : op.regions) guard(region, inside);
    }
    ensure(role_of(op) != LoopRole::PingPong || !contains(op.regions[0], Opcode::Barrier),
           "a barrier would deadlock a ping-pong");
    pending.add(inside);
  }

  /// Orders the region's accesses after those that an earlier iteration left pending.
  void guard(Region& region, const Pending& earlier) const {
    for (size_t i = 0; i < region.ops.size() && region.ops[i].code != Opcode::Barrier; ++i) {
      const Op& op = region.ops[i];
      if (has(op.code, Pure) || !clashes(earlier, op, false)) continue;
      region.ops.insert(region.ops.begin() + position_before(region.ops, i),
                        {Opcode::Barrier, op.location});
      return;
    }
  }

  /// Whether the operation, or one inside it, must wait for what is pending.
  bool clashes(const Pending& pending, const Op& op, bool same_iteration) const {
    if (pending.empty() || is_wait(op)) return false;
    if (op.code == Opcode::GlobalAccess) {
      const Footprint& access = footprints_.at(op.attribute(0));
      const auto precedes = [&](const Footprint* earlier) {
        return must_order(*earlier, access, same_iteration);
      };
      return std::ranges::any_of(pending.writes, precedes) ||
             (!access.only_reads() && std::ranges::any_of(pending.loads, precedes));
    }
    for (const SharedUse& use : shared_uses(op)) {
      const auto precedes = [&](const SharedUse& earlier) {
        return must_order(earlier, use, same_iteration);
      };
      if (std::ranges::any_of(pending.shared, precedes)) return true;
    }
    return std::ranges::any_of(op.regions, [&](const Region& region) {
      for (const Op& inner : region.ops) {
        if (inner.code == Opcode::Barrier) return false;
        if (!has(inner.code, Pure) && clashes(pending, inner, same_iteration)) return true;
      }
      return false;
    });
  }

  bool must_order(const SharedUse& earlier, const SharedUse& later, bool same_iteration) const {
    if (earlier.buffer == later.buffer) {
      // The writes of one iteration fill a tile together, and those of the next replace it.
      const bool replaces = later.kind == SharedUse::Kind::Write && !same_iteration;
      return (earlier.kind != later.kind || replaces) && !buffers_[later.buffer].is_piped;
    }
    if (earlier.kind == SharedUse::Kind::Read && later.kind == SharedUse::Kind::Read) return false;
    const SharedBuffer& a = buffers_[earlier.buffer];
    const SharedBuffer& b = buffers_[later.buffer];
    return a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
  }

  static bool must_order(const Footprint& earlier, const Footprint& later, bool same_iteration) {
    // A release still publishes other atomics, such as the sums before a counter's increment.
    const bool commute =
        later.commuting_class != 0 && earlier.commuting_class == later.commuting_class;
    if (commute && (&earlier == &later || !later.accesses.releases)) return false;
    const bool has_many_readers = earlier.has_many_readers || later.has_many_readers;
    const bool one_thread = !has_many_readers && earlier.is_by_one_thread && later.is_by_one_thread;
    if (one_thread || analysis::may_pass(later.accesses, earlier.accesses)) return false;
    if (earlier.accesses.acquires || later.accesses.releases) return true;
    const bool same_threads = !has_many_readers && (same_iteration || later.keeps_owners) &&
                              later.owners != 0 && earlier.owners == later.owners;
    return !same_threads;
  }

  const std::vector<SharedBuffer>& buffers_;
  std::unordered_map<int64_t, Footprint> footprints_;
};

void remove_marks(Region& region) {
  std::erase_if(region.ops, [](const Op& op) { return op.code == Opcode::GlobalAccess; });
  for (Op& op : region.ops) {
    if (is_wait(op)) op.attributes.resize(op.code == Opcode::TensorWait ? 2 : 1);
    for (Region& inner : op.regions) remove_marks(inner);
  }
}

}  // namespace

void place_barriers(Function& threads, const Context& /*context*/) {
  BarrierPlacer(threads).place(threads.body);
  remove_marks(threads.body);
}

}  // namespace despina::gpu
